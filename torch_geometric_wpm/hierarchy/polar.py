"""Points as a direction and a radius in each factor, for curvatures of −1, 0 and 1.

A hierarchy needs hyperbolic radii of 20 and more, where float32 coordinates round to the boundary
of the ball. Its angles are about exp(−radius / 2), which float32 still resolves.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..geometry import ProductSpace

# Here the angles reach the resolution of float32, and the result's coordinates that of float64.
MAX_RADIUS = 28.0
_MAX_SPHERE_RADIUS = 3.0


class PolarPoints(NamedTuple):
    direction: Tensor  # [num_nodes, dim], of norm 1 in each factor.
    radius: Tensor  # [num_nodes, num_factors], the distance from the origin.


def get_max_radii(space: ProductSpace) -> Tensor:
    return torch.where(space.curvature > 0, _MAX_SPHERE_RADIUS, MAX_RADIUS)


def get_length_units(space: ProductSpace) -> Tensor:
    """The scale of lengths in each factor. A unit sphere is far smaller than the other factors."""
    return torch.where(space.curvature > 0, 0.25, 1.0)


def normalize_factors(vectors: Tensor, space: ProductSpace) -> Tensor:
    return space.layout.scale(vectors, space.layout.square(vectors).clamp_min(1e-30).rsqrt())


def convert_from_polar(points: PolarPoints, space: ProductSpace) -> tuple[Tensor, Tensor]:
    """The stereographic coordinates `x`, and 1/(1+κ‖x‖²) without cancellation."""
    kappa, half = space.curvature, points.radius / 2
    sine = torch.where(kappa < 0, half.sinh(), half.sin().where(kappa > 0, half))
    cosine = torch.where(kappa < 0, half.cosh(), half.cos().where(kappa > 0, 1))
    return space.layout.scale(points.direction, sine / cosine), cosine.square()


def convert_to_polar(x: Tensor, space: ProductSpace) -> PolarPoints:
    radius = 2 * space.layout.square(space.logmap0(x)).sqrt()
    return PolarPoints(normalize_factors(x, space), radius)
