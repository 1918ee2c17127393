"""Random spaces, options and multigraphs. Float32 runs the kernels, and float64 plain torch."""

import copy
import functools
import random
import threading

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from torch_geometric_wpm import ProductSpace
from torch_geometric_wpm.nn import DistanceDecoder, ProductEmbedding, ProductGCN


def create_random_space(rng, curvatures=(1e-12, 1e-4, 0.3, 1, 4, 1e3)):
    """Each signature compiles its own kernels, so there are few."""
    signature, p = rng.choice([('H7 x S33 x E3', 2), ('(H2)^3 x (S1)^2', 3.5)])
    signs = ProductSpace(signature).curvature.tolist()
    return ProductSpace(signature, [sign * rng.choice(curvatures) for sign in signs], p=p)


def create_multigraphs(rng, sizes):
    """One-way edges with loops and repeats, among isolated nodes, in a batch of any order."""
    edges, first = [torch.empty(2, 0, dtype=torch.long)], 0
    for size in filter(None, sizes):
        edges.append(first + torch.randint(size, (2, rng.choice([0, size // 2, 4 * size]))))
        first += size
    order = torch.randperm(first)
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))[order]
    return order.argsort()[torch.cat(edges, 1)], batch


def randomize_strides(rng, tensor):
    """The same values with other strides, at an offset, or as int32."""
    if not tensor.is_floating_point() and rng.random() < 0.5:
        tensor = tensor.int()
    return rng.choice([tensor, tensor.t().contiguous().t(), torch.stack([tensor] * 2, -1)[..., 1]])


class Pipeline(torch.nn.Module):
    """The gate, the layers and the decoder with random options, on one random input."""

    def __init__(self, seed, sizes=None, space=None, **options):
        super().__init__()
        self.rng = rng = random.Random(seed)
        torch.manual_seed(seed)
        sizes = sizes or rng.choices([0, 1, 2, 9, 31, 33], k=rng.choice([1, 1, 4]))
        edge_index, batch = create_multigraphs(rng, sizes)
        self.edge_index = randomize_strides(rng, edge_index)
        self.graphs = (
            (randomize_strides(rng, batch), len(sizes)) if len(sizes) > 1 else (None, None)
        )
        switches = 'improved', 'normalize', 'bias', 'attention', 'root_weight', 'add_self_loops'
        options = {
            **{name: rng.random() < 0.5 for name in switches},
            'flow': rng.choice(['source_to_target', 'target_to_source']),
            'weighting': rng.choice(['gate', 'gate', 'free', 'uniform']),
            'gate_kwargs': {'in_channels': rng.choice([0, 4])},
            **options,
        }
        self.model = ProductGCN(4, space or create_random_space(rng), 2, act='tanh', **options)
        self.decoder = DistanceDecoder(self.model.space)
        for parameter in self.model.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
        self.inputs = torch.randn(len(batch), 4), torch.rand(edge_index.size(1)) + 0.1

    def forward(self, x, edge_weight):
        batch, count = self.graphs
        weight, loss = self.model.gate(x, self.edge_index, batch, count)
        z = self.model(x, self.edge_index, edge_weight, None, batch, count, factor_weight=weight)
        listed = self.decoder(z, self.edge_index, False, weight, batch)
        return z, listed, self.decoder.forward_all(z, False, weight, batch), weight, loss

    def loss(self, *inputs):
        return sum(out.sum() / max(out.numel(), 1) for out in self(*inputs))

    def differentiate(self, dtype, size=1):
        self.to(dtype)
        x, edge_weight = (randomize_strides(self.rng, tensor.to(dtype)) for tensor in self.inputs)
        inputs = (size * x).requires_grad_(), edge_weight.detach().requires_grad_()
        grads = torch.autograd.grad(
            self.loss(*inputs), [*inputs, *self.parameters()], materialize_grads=True
        )
        return [tensor.detach().double() for tensor in (*self(*inputs), *grads)]


def assert_near(ours, expected, tolerance):
    """Each tensor at its own scale, unless it is rounding noise beside the largest."""
    sizes = [reference.abs().max().item() if reference.numel() else 0 for reference in expected]
    for actual, reference, size in zip(ours, expected, sizes, strict=True):
        atol = tolerance * (size + 1e-3 * max(sizes))
        assert_close(actual.double(), reference.double(), rtol=0, atol=atol)


@pytest.mark.parametrize('seed', range(25))
def test_kernels_equal_torch(seed):
    pipeline = Pipeline(seed)
    assert_near(pipeline.differentiate(torch.float32), pipeline.differentiate(torch.float64), 2e-3)


@pytest.mark.parametrize('seed', range(100, 125))
def test_stays_finite(seed):
    rng = random.Random(seed)
    pipeline = Pipeline(seed, space=create_random_space(rng, (1e-30, 1e-7, 1, 1e6)))
    dtype = rng.choice([torch.float32, torch.float32, torch.float64])
    with torch.autocast('cpu', torch.bfloat16, enabled=rng.random() < 0.3):
        results = pipeline.differentiate(dtype, rng.choice([0, 1e-30, 1, 1e4, 1e8]))
    assert all(tensor.isfinite().all() for tensor in results)


def test_expanded_input_and_gradient():
    pipeline = Pipeline(0, [33], attention=True, weighting='gate')
    x, edge_weight = pipeline.inputs
    expanded = x[:1].expand_as(x), torch.ones(()).expand_as(edge_weight)
    results = []
    for inputs in expanded, [tensor.contiguous() for tensor in expanded]:
        out = pipeline.model(inputs[0], pipeline.edge_index, inputs[1])
        results.append([out, *torch.autograd.grad(out.sum(), pipeline.model.convs.parameters())])
    assert_near(*results, 1e-5)


@pytest.mark.parametrize('seed', range(200, 204))
def test_second_derivatives_and_torch_func(seed):
    """Each way to a product with the Hessian, in float32, against finite differences."""
    space = ProductSpace('H3 x S2 x E1 x H1')
    pipeline = Pipeline(seed, [7, 0, 4][: 1 + seed % 2 * 2], space, weighting='gate')
    parameters = dict(pipeline.named_parameters())
    point = tuple(tensor.detach().clone() for tensor in (*pipeline.inputs, *parameters.values()))
    direction = tuple(map(torch.randn_like, point))

    def loss(x, edge_weight, *values):
        state = dict(zip(parameters, values, strict=True))
        # With tied weights, torch does not restore a module that is shared, as the space is.
        outs = torch.func.functional_call(pipeline, state, (x, edge_weight), tie_weights=False)
        return sum(out.sin().sum() for out in outs)

    gradient = torch.func.grad(loss, tuple(range(len(point))))
    ways = (
        torch.autograd.functional.vhp(loss, point, direction)[1],
        torch.func.jvp(gradient, point, direction)[1],
    )
    pipeline.double()
    ahead, behind = (
        torch.autograd.functional.vjp(
            loss,
            tuple(a.double() + step * b.double() for a, b in zip(point, direction, strict=True)),
        )[1]
        for step in (1e-6, -1e-6)
    )
    for way in ways:
        assert_near(way, [(a - b) / 2e-6 for a, b in zip(ahead, behind, strict=True)], 5e-3)


def test_forward_mode_keeps_its_tangent():
    pipeline = Pipeline(0, [9], attention=False, root_weight=True, weighting='gate')
    x, direction = pipeline.inputs[0], torch.randn(9, 4)

    def run(x):
        return pipeline.model(x, pipeline.edge_index)

    with torch.no_grad(), forward_ad.dual_level():
        ours = forward_ad.unpack_dual(run(forward_ad.make_dual(x, direction))).tangent
    assert_near([ours], [torch.autograd.functional.jvp(run, x, direction)[1]], 1e-3)


def every_module():
    pipeline = Pipeline(1, [70], attention=True, cached=True, weighting='gate')
    embedding = ProductEmbedding(70, 'H2 x S3')
    embedding.set_graph(pipeline.edge_index)
    return pipeline.eval(), embedding.eval()


def evaluate(pipeline, embedding):
    outs = *pipeline(*pipeline.inputs), embedding.cdist()
    parameters = [*pipeline.parameters(), embedding.tangent]
    grads = torch.autograd.grad(sum(out.mean() for out in outs), parameters)
    return [tensor.detach() for tensor in (*outs, *grads)]


def test_threads_share_a_model_and_leave_the_settings_alone():
    modules = every_module()
    expected, results = evaluate(*copy.deepcopy(modules)), []
    state, count = torch.get_rng_state(), torch.get_num_threads()
    threads = [
        threading.Thread(target=lambda: results.extend(evaluate(*modules) for _ in range(3)))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results, [expected] * 12)
    assert torch.get_rng_state().equal(state) and torch.get_num_threads() == count


@pytest.mark.parametrize('method', ['fork', 'spawn'])
@pytest.mark.filterwarnings('ignore:.*fork')
def test_workers(method):
    """The model is the worker's `collate_fn`, since a spawned one cannot import this file."""
    model = ProductGCN(4, 'H3 x S2', 2, cached=True, attention=True)
    x, edge_index = torch.randn(40, 4), torch.randint(40, (2, 100))
    for _ in range(2):
        model(x, edge_index).sum().backward()
    model.eval().requires_grad_(False)
    loader = torch.utils.data.DataLoader(
        [x],
        batch_size=None,
        collate_fn=functools.partial(model, edge_index=edge_index),
        num_workers=1,
        multiprocessing_context=method,
        timeout=600,
    )
    assert_close(list(loader), [model(x, edge_index)])
