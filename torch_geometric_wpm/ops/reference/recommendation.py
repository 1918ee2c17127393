"""The chordal distance as an inner product.

The chord is the straight line between two points of the hyperboloid or the sphere. With
a = 1+κ‖x‖², a point has the spatial coordinates s = 2x/a, and lies g = 2‖x‖²/a below the tangent
plane at the origin, in units of 1/κ. The squared chord is then 2(g + g′ − s·s′ − κgg′).
"""

from torch import Tensor

from ..layout import Layout
from .stereographic import conformal_factor, expmap0


def compute_chord_spatial(v: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """s at `expmap0(v)`."""
    x = expmap0(v, kappa, layout)
    return layout.scale(x, 2 / conformal_factor(x, kappa, layout))


def compute_chord_depth(v: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """g at `expmap0(v)`, in each factor."""
    x = expmap0(v, kappa, layout)
    return 2 * layout.square(x) / conformal_factor(x, kappa, layout)


def compute_inner_product(x: Tensor, y: Tensor, layout: Layout) -> Tensor:
    return layout.sum_factors(layout.dot(x, y))
