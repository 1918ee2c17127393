"""The gate under PyTorch's checkpointing, tracing and shape-only execution."""

import copy

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd.functional import jacobian
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from torch_geometric_wpm.nn import DiffPoolGate, FactorWeights, GraphWeights, ProductGCN
from torch_geometric_wpm.nn.gate._sparse_graphs import _mask_redundant_edges

all_gates = pytest.mark.parametrize('kind', ['gate', 'structural', 'graph', 'cached', 'factor'])
scheduled_gates = pytest.mark.parametrize('kind', ['cached', 'factor'])


def make_inputs(kind):
    """Random edges within two graphs of 6 nodes, with duplicates and self-loops."""
    x, edge_index = torch.randn(12, 4), torch.randint(6, (2, 30)) + 6 * (torch.arange(30) % 2)
    batch = torch.arange(12) // 6
    return {
        'gate': (x, edge_index, batch, 2),
        'structural': (None, edge_index, batch, 2),
        'graph': (x, edge_index, batch, 2),
        'cached': (x, edge_index),
        'factor': (),
    }[kind]


def make_module(kind):
    if kind == 'factor':
        module = FactorWeights(3, refresh_every=3)
        module.set_graph(make_inputs('graph')[1], 12)
    elif kind in ('graph', 'cached'):
        module = GraphWeights(4, 3, cached=kind == 'cached', refresh_every=3)
    else:
        module = DiffPoolGate(4 if kind == 'gate' else 0, 3, num_clusters=(4,))
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module


def compute_loss(outputs):
    return outputs[0][..., 0].square().sum() + sum(outputs[1:])


def compute_gradients(module, inputs):
    outputs = module(*inputs)
    names, parameters = zip(*module.named_parameters(), strict=True)
    grads = torch.autograd.grad(compute_loss(outputs), parameters)
    return outputs, dict(zip(names, grads, strict=True))


def test_masked_edges_equal_the_dense_simple_graph():
    edge_index = torch.randint(7, (2, 40), dtype=torch.int32)
    expected = torch.zeros(8, 8)
    expected[*edge_index] = expected[*edge_index.flip(0)] = 1
    expected.fill_diagonal_(0)
    source, degree, target, weight = _mask_redundant_edges(edge_index, 8)
    assert torch.zeros(8, 8).index_put((target, source), weight, accumulate=True).equal(expected)
    assert degree.equal(expected.sum(1).long())
    assert _mask_redundant_edges(edge_index[:, :0], 2)[1].tolist() == [0, 0]


@scheduled_gates
@pytest.mark.parametrize('use_reentrant', [False, True])
@pytest.mark.parametrize('calls_per_step', [1, 2])
def test_checkpoint_does_not_change_training(kind, use_reentrant, calls_per_step):
    module, inputs = make_module(kind), make_inputs(kind)

    def train(module, call):
        optimizer, history = torch.optim.SGD(module.parameters(), 0.5), []
        for _ in range(7):
            optimizer.zero_grad()
            scale = torch.ones((), requires_grad=True)
            loss = sum(
                call(lambda scale: compute_loss(module(*inputs)) * scale, scale)
                for _ in range(calls_per_step)
            )
            loss.backward()
            optimizer.step()
            history.append((loss, scale.grad, [p.grad for p in module.parameters()]))
        return history

    expected = train(copy.deepcopy(module), lambda function, scale: function(scale))
    actual = train(module, lambda *args: checkpoint(*args, use_reentrant=use_reentrant))
    assert_close(actual, expected)
    assert [grads[0] is not None for *_, grads in actual] == [i % 3 == 0 for i in range(7)]


@all_gates
def test_vectorized_jacobian_matches_finite_differences(kind):
    module, inputs = make_module(kind), make_inputs(kind)
    compute_loss(module(*inputs)).backward()  # A scheduled gate would skip the next step.
    name, bias = next(item for item in module.named_parameters() if 'bias' in item[0])

    def compute_weights(bias):
        return torch.func.functional_call(module, {name: bias}, inputs)[0]

    actual = jacobian(compute_weights, bias.detach(), vectorize=True)
    module.double()
    steps = 1e-6 * torch.eye(len(bias), dtype=torch.float64)
    expected = [(compute_weights(bias + h) - compute_weights(bias - h)) / 2e-6 for h in steps]
    assert actual.abs().max() > 1e-5
    assert_close(actual, torch.stack(expected, dim=-1).float(), rtol=1e-2, atol=1e-6)


@all_gates
@pytest.mark.parametrize('device', ['meta', 'fake'])
@pytest.mark.parametrize('training', [True, False])
def test_a_step_reads_no_values(kind, device, training):
    module, inputs = make_module(kind).train(training), make_inputs(kind)
    expected = copy.deepcopy(module)(*inputs)
    if device == 'meta':
        inputs = [value.to('meta') if torch.is_tensor(value) else value for value in inputs]
        outputs = module.to('meta')(*inputs)
    else:
        with FakeTensorMode(allow_non_fake_inputs=True):
            outputs = module(*inputs)
        assert_close(module(*inputs), expected)  # No fake tensor was cached.
    assert [out.shape for out in outputs] == [out.shape for out in expected]
    if training and device == 'meta':
        compute_loss(outputs).backward()
        assert all(parameter.grad.is_meta for parameter in module.parameters())


@all_gates
@pytest.mark.parametrize('tracer', ['make_fx', 'export', 'compile'])
def test_a_traced_gate_uses_new_inputs_and_parameters(kind, tracer):
    module, inputs = make_module(kind), make_inputs(kind)
    reference = copy.deepcopy(module)
    reference.refresh_every = 3 if kind == 'factor' else 1
    if tracer == 'make_fx':
        graph = make_fx(lambda *inputs: module(*inputs))(*inputs)
    elif tracer == 'export':
        graph = module = torch.export.export(module, inputs).module()
    else:
        torch.compiler.reset()
        graph = torch.compile(module, fullgraph=True, backend='aot_eager')
    for parameter in *module.parameters(), *reference.parameters():
        parameter.data.mul_(0.8)
    inputs = make_inputs(kind)
    expected, expected_grads = compute_gradients(reference, inputs)
    outputs = graph(*inputs)
    compute_loss(outputs).backward()
    assert_close(outputs, expected)
    assert_close({name: p.grad for name, p in module.named_parameters()}, expected_grads)


def test_compiled_evaluation_with_and_without_the_graph():
    module, loaded = make_module('factor').eval(), FactorWeights(3, refresh_every=3).eval()
    loaded.load_state_dict(module.state_dict())
    torch.compiler.reset()
    for weights in module, loaded:
        assert_close(torch.compile(weights, fullgraph=True, backend='eager')(), module())


def test_compile_keeps_the_schedule_where_it_may_break_the_graph():
    torch.compiler.reset()
    compiled = torch.compile(make_module('factor'), backend='eager')
    has_gate_loss = []
    for _ in range(4):
        weight, loss = compiled()
        weight[0].backward()
        has_gate_loss.append(loss.item() > 0)
    assert has_gate_loss == [True, False, False, True]


def test_product_gcn_trains_on_the_meta_device():
    model = ProductGCN(4, 'H2 x S2', 2, normalize=False).to('meta')
    x, edge_index, batch = (tensor.to('meta') for tensor in make_inputs('graph')[:3])
    model(x, edge_index, batch=batch, batch_size=2).sum().backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
