"""Geodesics, matrices, means and ambient coordinates, against geoopt and closed forms."""

import math

import geoopt
import pytest
import torch
from torch.testing import assert_close

from torch_geometric_wpm import ProductSpace

SIGNATURE, CURVATURE = 'H3 x S2 x H3 x E1', [-0.5, 2, -1.5, 0]


@pytest.fixture
def space():
    return ProductSpace(SIGNATURE, CURVATURE).double()


def sample_points(space, *shape, scale=0.15):
    return space.expmap0(scale * torch.randn(*shape, space.dim).double()).detach()


def apply_geoopt(space, function, *points):
    """Concatenates `function(manifold, *parts)` over the factors."""
    manifolds = [geoopt.Stereographic(kappa) for kappa in space.curvature.detach()]
    factors = zip(manifolds, *(x.split(space.dims, -1) for x in points), strict=True)
    return torch.cat([function(*arguments) for arguments in factors], -1)


@pytest.mark.parametrize('t', [0.3, -0.5, 1.5, torch.linspace(0, 1, 4).view(4, 1, 1)])
def test_geodesic_equals_geoopt(space, t):
    x, y = sample_points(space, 2, 10)
    expected = apply_geoopt(
        space, lambda m, x, y: m.geodesic(torch.as_tensor(t).double(), x, y), x, y
    )
    assert_close(space.geodesic(t, x, y), expected)


def test_geodesic_has_constant_speed(space):
    x, y = sample_points(space, 2, 10, scale=1)
    point = space.geodesic(0.25, x, y)
    assert_close(space.dist(x, point), space.dist(x, y) / 4)
    assert_close(space.dist(point, y), space.dist(x, y) * 0.75)


def test_block_diagonal_matvec_equals_geoopt(space):
    x, blocks = sample_points(space, 10), [torch.randn(d, d).double() for d in space.dims]
    remaining = iter(blocks)
    expected = apply_geoopt(space, lambda m, x: m.mobius_matvec(next(remaining), x), x)
    assert_close(space.mobius_matvec(torch.block_diag(*blocks), x), expected)


@pytest.mark.parametrize('shape', [(5, 3), (10, 2, 3)])
def test_matvec_of_one_factor_changes_the_dimension(shape):
    space = ProductSpace('H3').double()
    x, matrix = sample_points(space, 10), torch.randn(shape).double()
    expected = apply_geoopt(space, lambda m, x: m.mobius_matvec(matrix, x), x)
    assert_close(space.mobius_matvec(matrix, x), expected)


def test_matvec_composes_across_factors(space):
    x, (first, second) = sample_points(space, 10), 0.3 * torch.randn(2, 9, 9).double()
    composed = space.mobius_matvec(second, space.mobius_matvec(first, x))
    assert_close(composed, space.mobius_matvec(second @ first, x))


@pytest.mark.parametrize('weight_shape', [None, (4, 300), (300,), (4, 1)])
@pytest.mark.parametrize(
    'options', [{}, {'reducedim': [0]}, {'reducedim': [-2], 'keepdim': True}, {'lincomb': True}]
)
def test_midpoint_equals_geoopt(space, weight_shape, options):
    x = sample_points(space, 4, 300, scale=0.005 if 'lincomb' in options else 0.15)
    weights = weight_shape and torch.rand(weight_shape).double() / 100
    expected = apply_geoopt(space, lambda m, x: m.weighted_midpoint(x, weights, **options), x)
    assert_close(space.weighted_midpoint(x, weights, **options), expected)


@pytest.mark.parametrize('sign', [1, -1])
def test_midpoint_with_negative_weights_equals_geoopt(space, sign):
    x, weights = sample_points(space, 5), sign * torch.tensor([1, 2, -0.5, 1, 1]).double()
    expected = apply_geoopt(space, lambda m, x: m.weighted_midpoint(x, weights), x)
    assert_close(space.weighted_midpoint(x, weights), expected)
    # On a sphere, geoopt's own `posweight` pairs an antipode with the original conformal factor.
    flipped = apply_geoopt(space, lambda m, x: m.antipode(x), x).where(weights[:, None] < 0, x)
    expected = apply_geoopt(space, lambda m, x: m.weighted_midpoint(x, weights.abs()), flipped)
    assert_close(space.weighted_midpoint(x, weights, posweight=True), expected)


@pytest.mark.parametrize('method', ['weighted_midpoint', 'compute_frechet_mean'])
def test_mean_of_two_points_bisects_their_geodesic(space, method):
    x = sample_points(space, 2, 50, scale=0.8)  # Some of the means are in the far hemisphere.
    assert_close(getattr(space, method)(x, reducedim=0), space.geodesic(0.5, *x))


def test_midpoint_at_the_pole_is_finite():
    space, x = ProductSpace('S2').double(), torch.tensor([[2.0, 0], [-2, 0]]).double()
    dist = space.dist(space.weighted_midpoint(x), x)
    assert_close(dist, torch.full_like(dist, math.pi - 2 * math.atan(2)))


def test_float32_midpoint_is_accurate_far_from_the_origin(space):
    center = space.expmap0(torch.tensor([7.0, 0, 0, 1, 1, 0, 4, 0, 1000]).double())  # 10 in a ball.
    x = space.mobius_add(center, sample_points(space, 20_000)).detach().float()
    expected = space.weighted_midpoint(x.double())
    assert space.dist(space.weighted_midpoint(x).double(), expected) < 0.01


@pytest.mark.parametrize('method', ['weighted_midpoint', 'compute_frechet_mean'])
def test_mean_ignores_the_scale_of_weights_and_is_the_origin_without_any(space, method):
    x, weights, mean = sample_points(space, 6), torch.rand(6).double(), getattr(space, method)
    assert_close(mean(x, 1e-30 * weights), mean(x, weights))
    assert mean(x[:0]).tolist() == mean(x, 0 * weights).tolist() == [0] * 9


def test_frechet_mean_divides_a_geodesic_by_the_weights(space):
    x = sample_points(space, 2, 20, scale=0.8)
    mean = space.compute_frechet_mean(x, torch.tensor([[3.0], [1]]), reducedim=[0])
    assert_close(mean, space.geodesic(0.25, *x))


@pytest.mark.parametrize(('signature', 'scale'), [('H2 x H8', 1.5), ('S3 x E2', 0.2)])
def test_frechet_mean_is_stationary_for_geoopt_distances(signature, scale):
    space = ProductSpace(signature).double()
    x, weights = sample_points(space, 30, scale=scale).clamp(-0.99, 0.99), torch.rand(30).double()
    mean = space.compute_frechet_mean(x, weights).detach().requires_grad_()
    dist2 = apply_geoopt(space, lambda m, x, y: m.dist2(x, y, keepdim=True), mean, x).sum(1)
    assert torch.autograd.grad(weights @ dist2, mean)[0].abs().max() < 1e-4


@pytest.mark.parametrize('method', ['weighted_midpoint', 'compute_frechet_mean'])
def test_mean_passes_gradcheck(space, method):
    def compute_mean(x, weights, curvature):
        return getattr(space, method)(x, weights, curvature=curvature)

    inputs = sample_points(space, 4), torch.rand(4).double() + 0.1, space.curvature.detach()
    assert torch.autograd.gradcheck(
        compute_mean, [x.requires_grad_() for x in inputs], fast_mode=True
    )


def test_ambient_coordinates_give_the_distances(space):
    x = sample_points(space, 2, 30, scale=0.8)
    z = space.to_ambient(x)
    assert_close(space.from_ambient(z), x)
    dists = space.factor_dist2(*x).sqrt().unbind(1)
    for kappa, (first, second), dist in zip(
        CURVATURE, z.split([4, 3, 4, 2], -1), dists, strict=True
    ):
        if kappa == 0:
            assert_close((first - second).norm(dim=1), dist)
            assert (first[:, -1] == 1).all()
            continue
        metric = torch.tensor([1] * (first.size(1) - 1) + [math.copysign(1, kappa)]).double()
        angle = abs(kappa) ** 0.5 * dist
        assert_close(kappa * first.square() @ metric, torch.ones_like(dist))
        assert_close(kappa * (first * second) @ metric, angle.cos() if kappa > 0 else angle.cosh())


def test_ambient_coordinates_equal_geoopt():
    space = ProductSpace('H3 x S2', [-0.5, 2]).double()
    x = sample_points(space, 10)
    assert_close(space.to_ambient(x), apply_geoopt(space, lambda m, x: m.inv_sproj(x), x))


def test_from_ambient_at_and_near_the_pole():
    space, z = ProductSpace('S2').double(), torch.tensor([[0, 0, -1], [1e-9, 0, -1]]).double()
    x = space.from_ambient(z)
    assert_close(space.to_ambient(x), z, rtol=0, atol=1e-14)


CALLS = {
    'geodesic': lambda space, x, **options: space.geodesic(0.3, x, x.flip(-2), **options),
    'mobius_matvec': lambda space, x, **options: space.mobius_matvec(
        torch.ones(9, 9).tril(), x, **options
    ),
    'weighted_midpoint': lambda space, x, **options: space.weighted_midpoint(
        x, reducedim=-2, **options
    ),
    'compute_frechet_mean': lambda space, x, **options: space.compute_frechet_mean(
        x, reducedim=-2, **options
    ),
    'to_ambient': lambda space, x, **options: space.to_ambient(x, **options),
    'from_ambient': lambda space, x, **options: space.from_ambient(
        torch.cat([x, x[..., :4]], -1).abs(), **options
    ),
}


@pytest.mark.parametrize('call', CALLS.values(), ids=CALLS)
def test_curvature_argument_replaces_that_of_the_space(space, call):
    x, curvatures = sample_points(space, 2, 5), torch.tensor([[-1, 0.5, -0.25, 0], [-2, 1, -1, 0]])
    expected = [
        call(ProductSpace(SIGNATURE, c).double(), p) for c, p in zip(curvatures, x, strict=True)
    ]
    assert_close(call(space, x[0], curvature=curvatures[0].tolist()), expected[0])
    assert_close(call(space, x, curvature=curvatures[:, None]), torch.stack(expected))


@pytest.mark.parametrize('call', CALLS.values(), ids=CALLS)
def test_float32_under_autocast_matches_float64(space, call):
    x = sample_points(space, 5)
    with torch.autocast('cpu'):
        actual = call(ProductSpace(SIGNATURE, CURVATURE), x.float())
    assert_close(actual, call(space, x).float())


def test_bad_input(space):
    x = sample_points(space, 5)
    with pytest.raises(ValueError, match=r"'t' must .* got \[9\]"):
        space.geodesic(torch.rand(9), x, x)
    with pytest.raises(ValueError, match=r"'matrix' must have shape \[..., 9, 9\], got \[4, 9\]"):
        space.mobius_matvec(torch.rand(4, 9), x)
    with pytest.raises(ValueError, match="'weights' and curvatures do not broadcast"):
        space.weighted_midpoint(x, torch.rand(4))
    for reducedim in [-1], [1], [0, -2]:
        with pytest.raises(ValueError, match="'reducedim' must hold distinct axes"):
            space.weighted_midpoint(x, reducedim=reducedim)
    with pytest.raises(ValueError, match="'curvature' must not vary"):
        space.weighted_midpoint(x, curvature=torch.rand(5, 4))
    with pytest.raises(ValueError, match="'weights' must not be negative"):
        space.compute_frechet_mean(x, -torch.ones(5))
    with pytest.raises(ValueError, match=r"'z' must have shape \[..., 13\]"):
        space.from_ambient(x)
