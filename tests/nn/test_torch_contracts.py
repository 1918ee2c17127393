"""The space and the layers under torch's compilers, tracers and modes, on every device."""

import copy

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import torch_geometric_wpm as wpm

SIGNATURE = 'H3 x S2 x E1'


class Distances(torch.nn.Module):
    """Calls one operator of each shape."""

    def __init__(self):
        super().__init__()
        self.space = wpm.ProductSpace(SIGNATURE)

    def forward(self, x, edge_index):
        space, target = self.space, torch.ones_like(x @ x.T)
        points = space.expmap0(x)
        dist = space.cdist(points, points.flip(0) / 2).mean(1) + space.dist(points, points.flip(0))
        dist = dist + space.distortion_loss(points, points / 2, target * 9)
        return torch.cat([dist, space.edge_dist(points, points / 2, edge_index)])


class Autoencoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = wpm.nn.DiffPoolGate(6, 3)
        self.conv = wpm.nn.ProductGCNConv(6, SIGNATURE, attention=True)
        self.decoder = wpm.nn.DistanceDecoder(self.conv.space)
        torch.nn.init.normal_(self.conv.bias, std=0.2)

    def forward(self, x, edge_index):
        weight, *losses = self.gate(x, edge_index)
        z = self.conv(x, edge_index, factor_weight=weight)
        return self.decoder(z, edge_index, factor_weight=weight) + sum(losses)


@pytest.fixture(params=[Distances, Autoencoder])
def module(request, device):
    return request.param().to(device)


@pytest.fixture
def inputs(device):
    return torch.randn(12, 6, device=device) / 3, torch.randint(12, (2, 40), device=device)


def differentiate(function, module, x, edge_index):
    x = x.detach().requires_grad_()
    result = function(x, edge_index)
    leaves = [x, *(p for name, p in module.named_parameters() if name.endswith('space.log_scale'))]
    return result.detach(), *torch.autograd.grad(result.square().sum(), leaves[:2])


def assert_matches_reference(actual, module, x, edge_index):
    """The oracle is the module in float64 on the CPU."""
    oracle = copy.deepcopy(module).to('cpu', torch.float64)
    expected = differentiate(oracle, oracle, x.cpu().double(), edge_index.cpu())
    for value, reference in zip(actual, expected, strict=True):
        torch.testing.assert_close(value.cpu().double(), reference, rtol=1e-3, atol=1e-4)


@torch._inductor.config.patch({'cpp.simdlen': 1})  # Scalar C++ compiles several times faster.
def test_compile_with_inductor(module, inputs):
    compiled = torch.compile(module, fullgraph=True)
    assert_matches_reference(differentiate(compiled, module, *inputs), module, *inputs)


def test_export_then_backward(module, inputs):
    exported = torch.export.export(module, inputs).module()
    assert_matches_reference(differentiate(exported, exported, *inputs), module, *inputs)


@pytest.mark.parametrize('tracing_mode', ['real', 'symbolic'])
def test_make_fx_reads_the_curvature_when_it_runs(module, inputs, tracing_mode):
    def call(state, *inputs):
        return torch.func.functional_call(module, state, inputs, tie_weights=False)

    state = dict(module.named_parameters()) | dict(module.named_buffers())
    traced = make_fx(call, tracing_mode=tracing_mode)(state, *inputs)
    before = module(*inputs)
    next(value for name, value in state.items() if name.endswith('log_scale')).data.add_(0.5)
    torch.testing.assert_close(traced(state, *inputs), module(*inputs))
    assert not torch.allclose(before, module(*inputs))


def test_meta_device(module, inputs):
    expected = differentiate(module, module, *inputs)
    with torch.device('meta'):
        module = type(module)()
    actual = differentiate(module, module, *(x.to('meta') for x in inputs))
    assert [(x.shape, x.device.type) for x in actual] == [(x.shape, 'meta') for x in expected]


def test_checkpoint(module, inputs):
    def call(*inputs):
        return checkpoint(module, *inputs, use_reentrant=False)

    assert_matches_reference(differentiate(call, module, *inputs), module, *inputs)


def test_vectorized_jacobian(module, inputs):
    def compute_jacobian(vectorize):
        x, edge_index = inputs
        return torch.autograd.functional.jacobian(
            lambda x: module(x, edge_index)[:3], x, vectorize=vectorize
        )

    torch.testing.assert_close(
        compute_jacobian(True), compute_jacobian(False), rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize('backend', ['auto', 'reference'])
def test_geometry_ignores_autocast(inputs, device, backend):
    module = Distances().to(device)
    with torch.autocast(device.type, torch.bfloat16), wpm.use_backend(backend):
        x, edge_index = inputs
        space, points = module.space, module.space.expmap0(x)
        actual = space.cdist(points, points / 2), space.edge_dist(points, points, edge_index)
    points = space.expmap0(x.double())
    expected = space.cdist(points, points / 2), space.edge_dist(points, points, edge_index)
    assert actual[0].dtype == actual[1].dtype == torch.float32
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize('cls', [Distances, Autoencoder])
def test_cuda_graph(gpu, cls):
    module = cls().to(gpu)
    inputs = torch.randn(12, 6, device=gpu) / 3, torch.randint(12, (2, 40), device=gpu)
    differentiate(module, module, *inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = differentiate(module, module, *inputs)
    for _ in range(2):
        inputs[0].normal_(std=0.3)
        inputs[1].random_(12)
        graph.replay()
        assert_matches_reference(outputs, module, *inputs)


@pytest.mark.parametrize('cls', [Distances, Autoencoder])
def test_deterministic_mode(gpu, cls):
    module = cls().to(gpu)
    inputs = torch.randn(2000, 6, device=gpu) / 3, torch.randint(50, (2, 100_000), device=gpu)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (differentiate(module, module, *inputs) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))
