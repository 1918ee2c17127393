"""Formulas that are linear on the hyperboloid and the sphere: midpoints and hyperplanes.

With a = 1+κ‖x‖², the point x has the ambient coordinates (2x/a, (2/a − 1)/√|κ|). A weighted
midpoint is the sum of those, scaled back to the surface. With u = w/a, that sum is (2P, 2U − W)
for P = Σux, U = Σu and W = Σw. Far out in a ball its Minkowski norm cancels entirely, so it is
computed from the second moment of the points about a center near them.
"""

import torch
from torch import Tensor

from ..layout import Layout
from .layers import bounded_expmap0, compute_weight_root
from .stereographic import arcsin_ratio, conformal_factor, project

# Of the limit of `bounded_expmap0`. It keeps points in one hemisphere, where midpoints are unique.
HEMISPHERE_FRACTION = 0.5


def to_ambient(x: Tensor, kappa: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """The spatial coordinates, and each factor's height: its last coordinate times √|κ|."""
    scale = 2 / conformal_factor(x, kappa, layout)
    return layout.scale(x, scale), scale - 1


def from_ambient(
    spatial: Tensor, height: Tensor, norm: Tensor | float, kappa: Tensor, layout: Layout
) -> Tensor:
    """The inverse of `to_ambient`, for coordinates that were multiplied by `norm`. Rounding may
    leave the result just outside a ball."""
    if not layout.has_sphere:
        return layout.scale(spatial, 1 / (norm + height))
    # The sum `norm + height` cancels near a sphere's pole, which itself has no finite coordinates.
    eps, is_far = torch.finfo(spatial.dtype).eps, layout.is_spherical(kappa) & (height < 0)
    square = kappa * layout.square(spatial)
    is_pole = is_far & (square < eps**2)
    shift = eps * kappa.where(is_pole, 1).rsqrt() * is_pole.to(spatial.dtype)
    denominator = square.clamp_min(eps**2) / (norm - height).where(is_far, 1)
    return layout.scale(
        spatial + layout.spread(shift), 1 / denominator.where(is_far, norm + height)
    )


def compute_spatial_coordinates(x: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    return to_ambient(x, kappa, layout)[0]


def compute_last_coordinate(x: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    return to_ambient(x, kappa, layout)[1] / _compute_inverse_radius(kappa, layout)


def project_from_ambient(spatial: Tensor, last: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """The point with these ambient coordinates. A flat factor ignores `last`."""
    height = (last * _compute_inverse_radius(kappa, layout)).where(layout.is_curved(kappa), 1)
    return project(from_ambient(spatial, height, 1, kappa, layout), kappa, layout)


def _compute_inverse_radius(kappa: Tensor, layout: Layout) -> Tensor:
    """√|κ|, or 1 for a flat factor."""
    return kappa.abs().where(layout.is_curved(kappa), 1).sqrt()


def compute_antipode(x: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """The opposite point of a sphere, and −x in other factors."""
    spatial, height = to_ambient(x, kappa, layout)
    is_spherical = layout.is_spherical(kappa)
    return from_ambient(-spatial, (-height).where(is_spherical, height), 1, kappa, layout)


def compute_first_moment(
    x: Tensor, weight: Tensor, kappa: Tensor, layout: Layout
) -> tuple[Tensor, Tensor]:
    """A point's terms of P and of Σ|u|, whose quotient is the center."""
    u = weight / conformal_factor(x, kappa, layout)
    return layout.scale(x, u), u.abs()


def compute_second_moment(
    x: Tensor, center: Tensor, weight: Tensor, kappa: Tensor, layout: Layout
) -> Tensor:
    """A point's term of Σu‖x − center‖²."""
    square = layout.square(x - _restrict_center(center, kappa, layout))
    return square * weight / conformal_factor(x, kappa, layout)


def normalize_moments(
    first: Tensor, second: Tensor, center: Tensor, total: Tensor, kappa: Tensor, layout: Layout
) -> Tensor:
    """The midpoint, from the moments and W, which is `total`. An empty sum gives the origin."""
    center, is_spherical = _restrict_center(center, kappa, layout), layout.is_spherical(kappa)
    mass = total - kappa * (second + 2 * layout.dot(center, first))
    mass = mass / (1 - kappa * layout.square(center))  # U, from W = Σu(1+κ‖x‖²).
    height = 2 * mass - total
    residual = kappa * layout.square(first - layout.scale(center, mass))
    norm2 = (height.square() + 4 * residual).where(
        is_spherical, total.square() + 4 * (residual - kappa * mass * second)
    )
    norm = norm2.clamp_min(torch.finfo(norm2.dtype).eps ** 2).sqrt()
    # Negating all weights does not move the midpoint.
    sign = 1 - 2 * (total.where(is_spherical, height) < 0).to(norm.dtype)
    midpoint = from_ambient(layout.scale(first, 2 * sign), height * sign, norm, kappa, layout)
    return project(midpoint, kappa, layout)


def compute_transverse_hessian(dist2: Tensor, kappa: Tensor) -> Tensor:
    """The second derivative of d²/2 at right angles to the geodesic. Along it, that is 1."""
    angle = (kappa.abs() * dist2).sqrt().clamp_min(torch.finfo(dist2.dtype).eps)
    return angle / angle.tan().where(kappa > 0, angle.tanh())


def score_hyperplane(
    x: Tensor, normal: Tensor, offset: Tensor, weight: Tensor | None, kappa: Tensor, layout: Layout
) -> Tensor:
    """Σ_k √weight_k · ‖normal_k‖ · d_k/2, where d_k is the signed distance from x to the hyperplane
    that crosses the ray along `normal` at right angles, at `bounded_expmap0` of `offset`."""
    length = layout.square(normal).clamp_min(1e-20).sqrt()
    direction = layout.scale(normal, 1 / length).clone()
    anchor = layout.dot(bounded_expmap0(layout.scale(direction, offset), kappa, layout), direction)
    a, square = conformal_factor(x, kappa, layout), kappa * anchor.square()
    # Half the sine of the distance, which is an inner product of ambient coordinates.
    sine = (layout.dot(x, direction) * (1 - square) - anchor * (2 - a)) / (a * (1 + square))
    u = 4 * kappa * sine.square()
    ratio = arcsin_ratio(u, (1 - u).clamp_min(torch.finfo(u.dtype).eps), kappa, layout)
    if weight is not None:
        length = length * compute_weight_root(weight)
    return layout.sum_factors(length * sine * layout.simplify_flat(ratio, 1))


def _restrict_center(center: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """The origin serves on a sphere, where 1−κ‖center‖² could vanish."""
    return center.where(layout.spread(~layout.is_spherical(kappa)), 0)
