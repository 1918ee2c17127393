"""`ProductRotH` and `HyperML` on a GPU, and under PyTorch's compilers and tracers."""

import os
import subprocess
import sys

import pytest
import torch
import torch._inductor.config
from torch.fx.experimental.proxy_tensor import make_fx

from torch_geometric_wpm.nn import HyperML, ProductRotH

MODELS = pytest.mark.parametrize('model_class', [ProductRotH, HyperML])


def create_case(model_class, weighting='free', batch_size=40, has_graph=True, **options):
    sizes = (50, 3, 50) if model_class is ProductRotH else (50, 60)
    model = model_class(*sizes[:2], 'H4 x S2', weighting, **options)
    batch = [torch.randint(size, (batch_size,)) for size in sizes]
    if has_graph:
        model.set_graph(torch.stack([batch[0], batch[-1]]))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model, batch


def compute_gradients(value, model):
    return torch.autograd.grad(value.sum(), [*model.parameters()], materialize_grads=True)


def record_step(cuda_probe, model, batch):
    """The launches of the second training step."""
    model, batch = cuda_probe.move(model), list(map(cuda_probe.move, batch))
    for _ in range(2):
        model.zero_grad()
        with cuda_probe.record() as launches:
            cuda_probe.run_backward(model.loss(*batch))
    return launches


@pytest.mark.parametrize('weighting', ['gate', 'free', 'uniform'])
@pytest.mark.parametrize('batch_size', [1000, 1001])
def test_rot_h_launches_at_most_60_kernels(cuda_probe, weighting, batch_size, monkeypatch):
    # Unlike real CUDA tensors, fake ones would make the gate run on every step.
    monkeypatch.setattr(
        'torch_geometric_wpm.nn.gate.factor_weights.can_branch_on_state', lambda _: True
    )
    model, batch = create_case(ProductRotH, weighting, batch_size)
    model.factor_weights.refresh_every = 100
    launches = record_step(cuda_probe, model, batch)
    assert len(launches) <= 60


@pytest.mark.parametrize(
    ('model_class', 'options'),
    [
        (ProductRotH, {'weighting': 'gate'}),
        (ProductRotH, {'objective': 'adversarial', 'relation_weights': True}),
        (ProductRotH, {'objective': 'logistic', 'reciprocal': False, 'self_negatives': False}),
        (ProductRotH, {'relation_curvatures': True, 'reciprocal': False}),
        (HyperML, {'weighting': 'gate'}),
        (HyperML, {'objective': 'pull_push'}),
        (HyperML, {'objective': 'pull_push', 'has_graph': False}),
    ],
)
def test_a_step_does_not_synchronize(cuda_probe, model_class, options):
    model, batch = create_case(model_class, batch_size=301, **options)
    launches = record_step(cuda_probe, model, batch)
    assert 'triton' in launches


@pytest.mark.parametrize(
    ('model_class', 'objective'),
    [
        (ProductRotH, 'softmax'),
        (ProductRotH, 'adversarial'),
        (HyperML, 'softmax'),
        (HyperML, 'pull_push'),
    ],
)
def test_a_cuda_graph_repeats_the_eager_step(gpu, model_class, objective):
    model, batch = create_case(model_class, objective=objective)
    model, batch = model.to(gpu), [ids.to(gpu) for ids in batch]
    compute_gradients(model.loss(*batch), model)  # Compiles the kernels.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = compute_gradients(model.loss(*batch), model)
    batch[0].random_(50)
    torch.manual_seed(1)
    graph.replay()
    torch.manual_seed(1)
    expected = compute_gradients(model.loss(*batch), model)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ('model_class', 'backend'), [(ProductRotH, 'inductor'), (HyperML, 'aot_eager')]
)
@torch._inductor.config.patch({'fallback_random': True, 'cpp.simdlen': 1})
def test_the_loss_compiles_to_one_graph(model_class, backend, device):
    model, batch = create_case(model_class)
    model, batch, results = model.to(device), [ids.to(device) for ids in batch], []
    compiled = torch.compile(model.loss, fullgraph=True, backend=backend)
    for compute_loss in model.loss, compiled:
        torch.manual_seed(1)
        loss = compute_loss(*batch)
        results.append((loss, compute_gradients(loss, model)))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


@MODELS
def test_an_exported_model_has_the_same_gradients(model_class):
    model, batch = create_case(model_class)
    exported = torch.export.export(model, tuple(batch)).module()
    results = []
    for module in exported, model:
        scores = module(*batch)
        names = [name for name, _ in module.named_parameters()]
        results.append((scores, dict(zip(names, compute_gradients(scores, module), strict=True))))
    torch.testing.assert_close(*results)


@MODELS
def test_make_fx_keeps_the_curvature_as_an_input(model_class):
    model, batch = create_case(model_class)

    def compute_scores(log_scale):
        return torch.func.functional_call(model, {'space.log_scale': log_scale}, tuple(batch))

    traced, log_scale = make_fx(compute_scores)(torch.zeros(2)), torch.ones(2)
    torch.testing.assert_close(traced(log_scale), compute_scores(log_scale))
    assert not traced(log_scale).allclose(traced(torch.zeros(2)), rtol=0.01)


@MODELS
def test_the_meta_device(model_class):
    model, batch = create_case(model_class, 'gate')
    model, batch = model.to('meta'), [ids.to('meta') for ids in batch]
    assert model(*batch).shape == (40,)
    assert all(grad.is_meta for grad in compute_gradients(model.loss(*batch), model))


def test_training_and_ranking_without_numba():
    script = """
import torch, torch_geometric_wpm as wpm
ids = torch.arange(6)
model, triples = wpm.nn.ProductRotH(6, 1, 'H2'), (ids, ids * 0, ids.roll(1))
model.set_graph(torch.stack(triples[::2]))
model.loss(*triples).backward()
model.node_emb.weight.data.zero_()
print(wpm.metrics.filtered_ranking(model, triples, []).mean_rank)
model, pairs = wpm.nn.HyperML(6, 6, 'H2'), torch.stack([ids, ids])
model.set_graph(pairs)
model.loss(ids, ids).backward()
model.item_bias.weight.data = ids[:, None].float()
print(wpm.metrics.held_out_ranking(model.score_items, pairs, k=3).hit_ratio)
"""
    environment = os.environ | {'NUMBA_DISABLE_JIT': '1'}
    output = subprocess.check_output([sys.executable, '-c', script], env=environment, text=True)
    assert output.split() == ['3.5', '0.5']
