"""The distance with which `embed_hierarchy` trains."""

import torch
from torch import Tensor

from ..layout import Layout
from .distance import safe_power, squared_norm
from .stereographic import arcsin_ratio


def scaled_dist(
    x: Tensor, y: Tensor, x_scale: Tensor, y_scale: Tensor, kappa: Tensor, layout: Layout, p: float
) -> Tensor:
    """`dist`, given each point's scale 1/(1+κ‖x‖²). Computed from float32 coordinates, the scale is
    lost beyond a hyperbolic radius of 16. As an argument, it keeps its relative precision."""
    q = layout.square(y - x) * x_scale * y_scale
    cosine2 = (1 - kappa * q).clamp_min(torch.finfo(q.dtype).eps)
    parts = 4 * q * arcsin_ratio(kappa * q, cosine2, kappa, layout).square()
    return safe_power(squared_norm(parts, layout, p), 0.5)
