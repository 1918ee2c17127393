"""Every operation over random spaces, curvatures, scales and memory layouts."""

import math
import random

import pytest
import torch
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian
from torch.testing import assert_close

from torch_geometric_wpm import ProductSpace, ops, use_backend


def get_geometry(space, curvature=None):
    return space._prepare_curvature(curvature)


# Of the space, two points, a vector, the weights and the keyword `curvature`.
OPERATIONS = {
    'expmap0': lambda s, x, y, v, w, **k: s.expmap0(v, **k),
    'logmap0': lambda s, x, y, v, w, **k: s.logmap0(x, **k),
    'projx': lambda s, x, y, v, w, **k: s.projx(3 * v, **k),
    'expmap': lambda s, x, y, v, w, **k: s.expmap(x, v / 4, **k),
    'logmap': lambda s, x, y, v, w, **k: s.logmap(x, y, **k),
    'mobius_add': lambda s, x, y, v, w, **k: s.mobius_add(x, y, **k),
    'transp': lambda s, x, y, v, w, **k: s.transp(x, y, v, **k),
    'egrad2rgrad': lambda s, x, y, v, w, **k: ops.riemannian_gradient(x, v, *get_geometry(s, **k)),
    'inner': lambda s, x, y, v, w, **k: ops.inner(x, v, y, *get_geometry(s, **k)),
    'factor_dist2': lambda s, x, y, v, w, **k: s.factor_dist2(x, y, **k),
    'dist': lambda s, x, y, v, w, **k: s.dist(x, y, w, **k),
    'dist2': lambda s, x, y, v, w, **k: s.dist2(x, y, w, **k),
    'cdist': lambda s, x, y, v, w, **k: s.cdist(x, y, w, **k),
    'edge_dist': lambda s, x, y, v, w, **k: s.edge_dist(
        x, y, torch.stack([torch.arange(len(x)), torch.arange(len(x)).square() % len(y)]), w, **k
    ),
    'distortion_loss': lambda s, x, y, v, w, **k: s.distortion_loss(
        x, y, torch.ones(len(x), len(y)), w, smoothing=0.5, **k
    ),
}


def create_random_space(rng, sizes):
    """A `curvature` argument selects kernels for any sign, so these spaces share them."""
    kinds = rng.choices('HSE', k=3)
    signature = ' x '.join(f'{kind}{dim}' for kind, dim in zip(kinds, (7, 33, 7), strict=True))
    curvature = [{'H': -1, 'S': 1, 'E': 0}[kind] * rng.choice(sizes) for kind in kinds]
    return ProductSpace(signature, curvature, p=rng.choice([2, 50]))


def randomize_strides(rng, tensor):
    """The same values: as they are, column by column, or strided at an offset."""
    strided = torch.stack([tensor, tensor], dim=-1)[..., 1]
    return rng.choice([tensor, tensor.t().contiguous().t(), strided])


def differentiate(operation, space, inputs, dtype):
    *inputs, kappa = leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
    out = operation(space, *inputs, curvature=kappa)
    upstream = torch.linspace(1, 2, out.numel(), dtype=dtype).view_as(out)
    return out, *torch.autograd.grad(out, leaves, upstream, materialize_grads=True)


@pytest.mark.parametrize('name', OPERATIONS)
def test_kernel_equals_torch(name):
    rng = random.Random(name)
    for _ in range(25):
        space, rows = (
            create_random_space(rng, [0, 1e-9, 1e-3, 1, 1, 4]),
            rng.choice([2, 7, 32, 33, 150]),
        )
        v = torch.randn(3, rows, space.dim) * 0.3
        v = space.layout.scale(v, torch.tensor(space.dims).rsqrt())
        x, y = space.expmap0(v[:2].double()).float()
        weight, scale = torch.rand(2, rows, space.num_factors) * 0.8 + 0.2
        inputs = x, y, v[2], weight, space.curvature * scale
        inputs = [randomize_strides(rng, tensor) for tensor in inputs]
        results = (
            differentiate(OPERATIONS[name], space, inputs, t)
            for t in (torch.float32, torch.float64)
        )
        for kernel, exact in zip(*results, strict=True):
            tolerance = 1e-5 + 1e-3 * exact.abs().max().item()
            assert_close(kernel.double(), exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64, torch.bfloat16])
def test_extremes_give_no_nan(dtype):
    rng = random.Random(0)
    for _ in range(30):
        space = create_random_space(rng, [0, 1e-12, 1e-2, 1, 30, 1e5])
        u, other, v = torch.randn(3, 5, space.dim) * rng.choice([0, 1e-25, 1e-4, 1, 10, 1e4])
        tangents = torch.stack([u, rng.choice([other, u, -u, u * (1 + 1e-6)])])
        with use_backend('reference'):
            x, y = space.expmap0(tangents)
        weight, kappa = torch.rand(5, 3).round(decimals=1), space.curvature.expand(5, 3)
        if dtype == torch.bfloat16:  # Rounding would put points on the very edge of their ball.
            x, y = 0.98 * x, 0.98 * y
        for name, operation in OPERATIONS.items():
            results = differentiate(operation, space, (x, y, v, weight, kappa), dtype)
            assert all(result.isfinite().all() for result in results), (name, space)


@pytest.mark.parametrize('name', OPERATIONS)
def test_every_kind_of_derivative(name):
    space = ProductSpace('H2 x S2 x E1')
    x, y, v = torch.randn(3, 2, 5) * 0.2

    def function(both):
        x, v = both
        return OPERATIONS[name](space, x, y.to(x), v, [0.5, 0.3, 0.2]).square().sum()

    both = torch.stack([x, v])
    gradient, second_derivative = (
        jacobian(function, both.double()),
        hessian(function, both.double()),
    )
    with forward_ad.dual_level():
        dual = function(forward_ad.make_dual(both, torch.ones_like(both)))
        directional = forward_ad.unpack_dual(dual).tangent
    for actual, expected in [
        (directional, gradient.sum()),
        (torch.func.jacrev(function)(both), gradient),
        (jacobian(function, both, vectorize=True), gradient),
        (hessian(function, both), second_derivative),
    ]:
        assert_close(actual.double(), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize('name', OPERATIONS)
def test_nan_stays_in_its_row(name):
    space, points = ProductSpace('H2 x S2'), torch.rand(3, 2, 4) / 3
    points[:, 1] = math.nan
    out = OPERATIONS[name](space, *points, None)
    assert out.flatten()[-1].isnan() and out.flatten()[0].isnan() == (out.dim() == 0)


def test_maps_of_batches_empty_ones_and_threads(threads):
    threads(3)
    space = ProductSpace('H9 x S4')
    for shapes in [(), ()], [(0,), ()], [(2, 0), (1,)], [(4, 1), (3,)], [(9000,), (9000,)]:
        inputs = [torch.rand(*shape, 13) / 5 for shape in shapes]
        inputs += [inputs[0], torch.ones(2), space.curvature]
        kernel, exact = (
            differentiate(OPERATIONS['transp'], space, inputs, t)
            for t in (torch.float32, torch.float64)
        )
        assert_close(kernel, exact, check_dtype=False, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize('num_pairs', [0, 5, 40_000])
def test_edge_dist_equals_dist_of_gathered_rows(num_pairs, threads):
    threads(3)
    space = ProductSpace('H3 x S2')
    x, y = (torch.rand(rows, 5).div(4).requires_grad_() for rows in (7, 300))
    edge_index = torch.stack([torch.randint(7, (num_pairs,)), torch.randint(300, (num_pairs,))])
    actual = space.edge_dist(x, y, edge_index.int(), squared=True)
    expected = space.dist2(x.double()[edge_index[0]], y.double()[edge_index[1]])
    for leaf in (x, y, space.log_scale):
        grads = (torch.autograd.grad(d.sum(), leaf, retain_graph=True) for d in (actual, expected))
        assert_close(*grads, rtol=1e-3, atol=1e-4)
    assert_close(actual, expected.float())


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_edge_dist_checks_its_ids(dtype):
    space, x = ProductSpace('H2'), torch.zeros(5, 2, dtype=dtype)
    for edge_index in [[5], [0]], [[0], [3]], [[-1], [0]]:
        with pytest.raises(IndexError, match='edge_index'):
            space.edge_dist(x, x[:3], torch.tensor(edge_index))
    with pytest.raises(ValueError, match=r'\[2, num_edges\] integers'):
        space.edge_dist(x, x, torch.zeros(2, 4))
    with pytest.raises(ValueError, match="'weight' has 5 rows"):
        space.edge_dist(x, x, torch.zeros(2, 4).long(), torch.ones(5, 1))


def test_ids_that_change_before_the_backward_pass_are_checked_again():
    x, edge_index = torch.zeros(5, 2, requires_grad=True), torch.zeros(2, 4).long()
    dist = ProductSpace('H2').edge_dist(x, x, edge_index)
    edge_index.numpy()[0] = 10**9
    with pytest.raises(IndexError, match='edge_index'):
        dist.sum().backward()


def test_the_kernel_projects_points_at_the_edge_as_torch_does():
    space, results = ProductSpace('H4'), []
    tangent, upstream = (torch.randn(50, 4) * 100).requires_grad_(), torch.randn(50, 4)
    for backend in 'cpu', 'reference':
        with use_backend(backend):
            out = space.expmap0(tangent)
        results.append((out, *torch.autograd.grad(out, [tangent, space.log_scale], upstream)))
    assert_close(*results, rtol=1e-4, atol=1e-5)


def test_many_turns_round_a_sphere():
    angle = torch.linspace(-300, 300, 20_001)[:, None]
    arc = ProductSpace('S1').expmap0(angle).double().atan()
    assert (arc - angle.double()).sin().abs().max() < 1e-4


def test_distant_points_leave_a_flat_factor_flat():
    space = ProductSpace('H2 x E2')
    x = torch.tensor([[0.1, 0, 1e12, 0], [0, 0.2, 0, 1e12]])
    space.dist2(*x).backward()
    assert space.log_scale.grad[0].isfinite() and space.log_scale.grad[1] == 0


def test_refuses_negative_weights():
    space, x = ProductSpace('H2 x S2', p=1), torch.zeros(3, 4)
    for method in space.dist, space.cdist:
        with pytest.raises(ValueError, match="'weight' must not be negative, got -1"):
            method(x, x, [-1, 1])


def test_refuses_what_cannot_fit():
    space, many = ProductSpace('H2'), torch.zeros(1, 2).expand(10**7, 2)
    with pytest.raises(MemoryError, match='in batches'):
        space.cdist(many, many)
    batches = many[:400].expand(3000, 1, 400, 2)
    for call in [
        lambda: space.cdist(batches, batches.transpose(0, 1)),
        lambda: space.distortion_loss(many, many, torch.ones(1, 1).expand(10**7, 10**7)),
        lambda: space.edge_dist(
            many[:5], many[:5].expand(10**7, 5, 2), torch.zeros(2, 10**5).long()
        ),
    ]:
        with pytest.raises(MemoryError, match=r'in (batches|parts)'):
            call()
    for method in space.dist, space.logmap:
        with pytest.raises(MemoryError, match="'cdist'"):
            method(many[:, None], many)
        with pytest.raises(ValueError, match=r'do not broadcast: \[3, 2\], \[4, 2\]'):
            method(many[:3], many[:4])
        with pytest.raises(TypeError, match='must be tensors'):
            method(many[:3].numpy(), many[:3])
