import copy
import math
import pickle

import geoopt
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from torch_geometric_wpm import ProductSpace, use_backend
from torch_geometric_wpm.nn import ProductGCNConv

SPACES = [
    ('H3 x S2 x E4', [-1.0, 1.0, 0.0]),
    ('H2 x S1 x H5', [-2.5, 0.3, -0.04]),
    ('(S3)^2', [4.0, 0.01]),
    ('(H2)^3', [-0.5, -1.0, -3.0]),
]
# The number of points, and then of vectors, that each operation takes.
OPERATIONS = {
    'expmap0': (0, 1),
    'logmap0': (1, 0),
    'mobius_add': (2, 0),
    'expmap': (1, 1),
    'logmap': (2, 0),
    'transp': (2, 1),
}


@pytest.fixture(params=SPACES, ids=lambda case: case[0])
def space(request):
    signature, curvature = request.param
    return ProductSpace(signature, torch.tensor(curvature, dtype=torch.float64))


def points(space, count=50, spread=0.4):
    return space.expmap0(torch.randn(count, space.dim).double() * spread).detach()


def operands(space, name, count=50):
    num_points, num_vectors = OPERATIONS[name]
    vectors = [torch.randn(count, space.dim).double() * 0.02 for _ in range(num_vectors)]
    return [points(space, count, 0.3) for _ in range(num_points)] + vectors


def by_geoopt(space, name, *tensors, **options):
    parts = zip(space.curvature.detach(), *(t.split(space.dims, -1) for t in tensors), strict=True)
    return torch.cat(
        [getattr(geoopt.Stereographic(k), name)(*part, **options) for k, *part in parts], -1
    )


@pytest.mark.parametrize('name', OPERATIONS)
@pytest.mark.parametrize('dtype, tolerance', [(torch.float64, 1e-9), (torch.float32, 2e-4)])
def test_operations_match_geoopt(space, name, dtype, tolerance):
    args = operands(space, name)
    out = getattr(space, name)(*(arg.to(dtype) for arg in args))
    assert out.dtype == dtype
    assert_close(out.double(), by_geoopt(space, name, *args), rtol=tolerance, atol=tolerance)


def test_distances_match_geoopt(space):
    x, y = points(space), points(space)
    factors = by_geoopt(space, 'dist', x, y, keepdim=True).square()
    assert_close(space.factor_dist2(x, y), factors)
    assert_close(space.dist(x, y), factors.sum(-1).sqrt())
    for weight in torch.rand(space.num_factors), torch.rand(len(x), space.num_factors):
        assert_close(space.dist2(x, y, weight), (weight * factors).sum(-1))
    assert space.dist(x, y, keepdim=True).shape == (len(x), 1)


@pytest.mark.parametrize('p', [1, 1.5, 7, 1000, math.inf])
def test_other_norms(p):
    space = ProductSpace(*SPACES[1]).double()
    normed = ProductSpace(space.signature, space.curvature, p=p)
    x, y, weight = points(space), points(space), torch.rand(space.num_factors).double()
    parts = by_geoopt(space, 'dist', x, y, keepdim=True) * weight.sqrt()
    top = parts.amax(1)
    assert_close(normed.dist(x, y, weight), (parts / top[:, None]).norm(p, dim=1) * top)
    assert gradcheck(normed.dist, [t.requires_grad_() for t in (x, y, weight)], fast_mode=True)
    for same in x, x.float():
        for dist in normed.dist(same, same.detach()), normed.cdist(same, same.detach()).diagonal():
            assert not dist.any() and not torch.autograd.grad(dist.sum(), same)[0].any()


@pytest.mark.parametrize('p', [0.5, -math.inf, math.nan])
def test_refuses_what_is_no_norm(p):
    with pytest.raises(ValueError, match="'p' must be"):
        ProductSpace('H2', p=p)


def test_metric_matches_geoopt(space):
    x, u = points(space), torch.randn(50, space.dim).double()
    assert_close(space.egrad2rgrad(x, u), by_geoopt(space, 'egrad2rgrad', x, u))
    assert_close(space.inner(x, u), by_geoopt(space, 'inner', x, u, keepdim=True).sum(-1))


def test_curvature_per_row(space):
    x, y = points(space, 4, 0.1), points(space, 4, 0.1)
    curvature = space.curvature.detach() * torch.rand(4, space.num_factors)
    each = [
        ProductSpace(space.signature, k).dist(a, b) for k, a, b in zip(curvature, x, y, strict=True)
    ]
    assert_close(space.dist(x, y, curvature=curvature), torch.stack(each))


def test_identities(space):
    x, y, z = (points(space, spread=0.7) for _ in range(3))
    assert_close(space.dist(x, y), space.dist(y, x))
    assert (space.dist(x, z) <= space.dist(x, y) + space.dist(y, z) + 1e-12).all()
    assert_close(space.dist(space.mobius_add(z, x), space.mobius_add(z, y)), space.dist(x, y))
    heading = space.logmap(x, y)
    assert_close(space.expmap(x, heading), y)
    assert_close(space.norm(x, heading), space.dist(x, y))
    assert_close(space.transp(x, y, heading), -space.logmap(y, x))
    assert_close(space.expmap0(space.logmap0(x)), x)


@pytest.mark.parametrize('name', [*OPERATIONS, 'dist2'])
@pytest.mark.parametrize('case', ['apart', 'equal', 'origin', 'flat'])
def test_gradcheck(name, case):
    space = ProductSpace('H2 x S3 x E1').double()
    args = operands(space, 'logmap' if name == 'dist2' else name, count=3)
    curvature = torch.tensor([-0.7, 2.0, 0.0]).double() * (case != 'flat')
    if case == 'equal':
        args = [args[0].clone() for _ in args]
    elif case == 'origin':
        args = [torch.zeros_like(arg) for arg in args]

    def function(kappa, *args):
        return getattr(space, name)(*args, curvature=kappa)

    inputs = [tensor.requires_grad_() for tensor in (curvature, *args)]
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_equal_points_have_no_distance_and_no_gradient(space, dtype):
    x = points(space).to(dtype).requires_grad_()
    dist = space.dist(x, x.detach())
    dist.sum().backward()
    assert not dist.any() and not x.grad.any() and not space.log_scale.grad.any()


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
@pytest.mark.parametrize('kappa', [1.0, 4.0])
@pytest.mark.parametrize('gap', [0.0, 1e-4, 1e-2])
def test_antipodes(dtype, kappa, gap):
    space, radius = ProductSpace('S2', [kappa]), kappa**-0.5
    angle = torch.tensor([0.3, 1.0, math.pi / 2, 2.5]).double()

    def on_meridian(angle):
        return torch.stack([(angle / 2).tan() * radius, angle * 0], -1).to(dtype)

    x, y = on_meridian(angle).requires_grad_(), on_meridian(angle - math.pi + gap)
    expected = torch.full((4,), (math.pi - gap) * radius, dtype=dtype)
    for dist in space.dist(x, y), space.cdist(x, y).diagonal():
        assert_close(dist, expected, rtol=0, atol=2e-6)
        slope = space.norm(x, space.egrad2rgrad(x, torch.autograd.grad(dist.sum(), x)[0]))
        assert (slope - 1).abs().max() < 0.01 if gap else slope.max() < 3

    heading, v = space.logmap(x, y), torch.randn(4, 2, dtype=dtype)
    assert_close(space.norm(x, heading), expected, rtol=0, atol=1e-5)
    assert space.dist(space.expmap(x, heading), y).max() < 1e-4
    assert_close(space.norm(y, space.transp(x, y, v)), space.norm(x, v))


def test_float32_is_accurate_near_the_pole():
    space = ProductSpace('S3')
    x, y, v = torch.randn(3, 200, 3) * 10 ** (5 * torch.rand(3, 200, 1))
    exact = [tensor.double() for tensor in (x, y, v)]
    assert space.dist(space.mobius_add(x, y), space.mobius_add(*exact[:2])).max() < 1e-5
    assert space.norm(x, space.logmap(x, y) - space.logmap(*exact[:2])).max() < 1e-4
    error = space.transp(x, y, v) - space.transp(*exact)
    assert (space.norm(y, error) / space.norm(x, v)).max() < 1e-4


def test_steps_onto_the_pole():
    space, x = ProductSpace('S1'), torch.ones(1)
    assert_close(space.dist(space.mobius_add(x, x), 0 * x), torch.tensor(math.pi))


@pytest.mark.parametrize(
    'dtype, reach, error', [(torch.float32, 11, 0.02), (torch.float64, 28, 1e-3)]
)
def test_far_from_the_origin(dtype, reach, error):
    space = ProductSpace('H2')
    u = torch.tensor([[reach / 2, 0.0]], dtype=dtype, requires_grad=True)
    x, y = space.expmap0(u), space.expmap0(-u).detach()
    for dist in space.dist(x, y), space.cdist(x, y):
        assert dist.item() == pytest.approx(2 * reach, abs=error)
        (grad,) = torch.autograd.grad(dist.sum(), u, retain_graph=True)
        assert grad[0].tolist() == pytest.approx([2, 0], abs=5 * error)
    assert space.norm(x, space.logmap(x, y)).item() == pytest.approx(2 * reach, abs=error)
    near = space.expmap(x, space.egrad2rgrad(x, torch.ones_like(x)) * math.exp(reach) / 4)
    v = torch.randn(1, 2, dtype=dtype)
    assert_close(space.norm(near, space.transp(x, near, v)), space.norm(x, v), rtol=1e-3, atol=0)


@pytest.mark.parametrize('kappa', [-1e-3, -1e-7, 0.0, 1e-7, 1e-3])
def test_curvature_gradient_through_zero(kappa):
    space, x, y = ProductSpace('E3'), torch.randn(1, 3) / 3, torch.randn(1, 3) / 3
    e = (x - y).square().sum()
    at_zero = 4 * e * (e / 3 - x.square().sum() - y.square().sum())
    curvature = torch.tensor([kappa], requires_grad=True)
    for dist2 in (
        space.dist2(x, y, curvature=curvature),
        space.cdist(x, y, curvature=curvature, squared=True),
    ):
        (grad,) = torch.autograd.grad(dist2.sum(), curvature)
        assert_close(grad[0], at_zero, rtol=1e-5 + 5 * abs(kappa), atol=0)


def test_points_outside_the_ball_are_led_back():
    space, x = ProductSpace('H2'), torch.tensor([[1.5, 0.0]], requires_grad=True)
    assert not space.check_point_on_manifold(x)
    assert space.check_point_on_manifold(space.projx(x))
    for dist in space.dist(x, torch.zeros(1, 2)), space.cdist(x, torch.zeros(1, 2)):
        assert 0 < torch.autograd.grad(dist.sum(), x)[0][0, 0] < math.inf


def test_autocast_and_half_precision():
    space = ProductSpace('H3 x S2')
    x, y = points(space).float(), points(space).float()
    with torch.autocast('cpu', torch.bfloat16):
        inside = space.dist(x, y), space.cdist(x, y), space.mobius_add(x, y)
    assert_close(inside, (space.dist(x, y), space.cdist(x, y), space.mobius_add(x, y)))
    x, y = x.bfloat16(), y.bfloat16()
    assert_close(space.dist(x, y), space.dist(x.float(), y.float()))


def test_compiles_to_one_graph():
    space = ProductSpace('H3 x S2')

    def function(x, y, target):
        moved = space.mobius_add(space.expmap0(x), y)
        blocks = space.cdist(moved, y).sum() + space.distortion_loss(moved, y, target)
        return blocks + space.dist(moved, y).sum()

    args = torch.randn(4, 5, requires_grad=True), torch.rand(4, 5) / 3, torch.rand(4, 4) + 1
    results = []
    for version in function, torch.compile(function, fullgraph=True, backend='aot_eager'):
        out = version(*args)
        results.append((out, torch.autograd.grad(out, [args[0], space.log_scale])))
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    'optimizer, lr', [(geoopt.optim.RiemannianSGD, 0.3), (geoopt.optim.RiemannianAdam, 0.05)]
)
def test_riemannian_optimisers_fit_distances(optimizer, lr):
    space = ProductSpace('H2 x S2 x E1')
    with torch.no_grad():
        target = space.cdist(*[space.random(8, 5, std=1.5)] * 2)
    x = geoopt.ManifoldParameter(space.random(8, 5))
    step = optimizer([x, *space.parameters()], lr=lr)
    for _ in range(150):
        step.zero_grad()
        loss = space.distortion_loss(x, x, target, smoothing=0.2)
        loss.backward()
        step.step()
    assert space.distortion_loss(x, x, target) < 0.05
    assert space.curvature.sign().tolist() == [-1, 1, 0] and space.curvature[0] != -1


def test_a_curvature_step_strands_no_point():
    space = ProductSpace('H2')
    x = geoopt.ManifoldParameter(torch.tensor([[0.99, 0.0]]), manifold=space)
    optimisers = geoopt.optim.RiemannianSGD([x], 0.01), torch.optim.Adam(space.parameters(), 1.0)
    for _ in range(5):
        (space.dist(x, torch.zeros(2)).sum() + 1e9 * space.curvature.sum()).backward()
        for optimiser in optimisers:
            optimiser.step()
            assert space.check_point_on_manifold(x)
    assert space.curvature < -10


def test_attributes_and_copies():
    space = ProductSpace('H5 x S5 x E6', curvature=[-2, 0.5, 0])
    assert (space.dim, space.dims, space.num_factors) == (16, (5, 5, 6), 3)
    assert repr(space) == "ProductSpace('H5 x S5 x E6', curvature=[-2, 0.5, 0])"
    assert not list(ProductSpace('H2', learnable=False).parameters())
    torch.nn.init.normal_(space.log_scale)
    loaded = ProductSpace('H5 x S5 x E6', learnable=False)
    loaded.load_state_dict(space.state_dict())
    for other in loaded, copy.deepcopy(space), pickle.loads(pickle.dumps(space)):
        assert other.curvature.equal(space.curvature)


@pytest.mark.parametrize('curvature', [[1, 1], [-1, -1], [-1], [math.nan, 1], [-math.inf, 1]])
def test_refuses_curvatures_that_do_not_fit(curvature):
    with pytest.raises(ValueError, match='curvature'):
        ProductSpace('H2 x S2', curvature)


def test_refuses_shapes_that_do_not_fit():
    space, x = ProductSpace('H2 x S2'), torch.zeros(3, 4)
    for message, call in {
        r'shape \[..., 4\]': lambda: space.dist(x, torch.zeros(3, 5)),
        "'weight' must have shape": lambda: space.dist(x, x, torch.ones(3)),
        "'weight' has 2 rows": lambda: space.cdist(x, x, torch.ones(2, 2)),
        'rows of points': lambda: space.cdist(x[0], x),
        "'target' must have shape": lambda: space.distortion_loss(x, x, torch.ones(3, 2)),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize('backend', ['cpu', 'reference'])
@pytest.mark.parametrize('length', [1e10, 1e25, 3e38])
def test_a_long_vector_maps_to_the_boundary(backend, length):
    space, u = (
        ProductSpace('H2', [-4.0]),
        torch.tensor([[length, 0], [-0.6 * length, 0.8 * length]]),
    )
    with use_backend(backend):
        for x in space.expmap0(u), space.projx(u), space.expmap(torch.zeros(2), u):
            assert_close(x, torch.tensor([[0.5, 0], [-0.3, 0.4]]))
            assert space.check_point_on_manifold(x)


@pytest.mark.parametrize('saved, loaded', [('H3 x S3', 'S3 x H3'), ('H2 x H4', 'H4 x H2')])
def test_a_state_dict_of_another_signature_is_refused(saved, loaded):
    conv = ProductGCNConv(8, loaded)
    with pytest.raises(RuntimeError, match=f"of the space '{saved}', but space is '{loaded}'"):
        conv.load_state_dict(ProductGCNConv(8, saved).state_dict())


def test_a_state_dict_without_a_signature_is_checked_by_its_signs():
    state = ProductSpace('H3 x S3', [-2, 3]).state_dict()
    del state['_extra_state']
    with pytest.raises(RuntimeError, match=r"'H x S', but the module is 'S3 x H3'"):
        ProductSpace('S3 x H3').load_state_dict(state)
    space = ProductSpace('H3 x S3')
    space.load_state_dict(state)
    assert space.curvature.tolist() == [-2, 3]


def test_a_state_dict_of_another_norm_is_refused():
    with pytest.raises(RuntimeError, match='has p=inf, but the space has p=2'):
        ProductSpace('(H2)^2').load_state_dict(ProductSpace('(H2)^2', p=math.inf).state_dict())
