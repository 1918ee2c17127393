"""Vectors whose inner product is an item's bias minus its squared chordal distance from a user.
`ops/reference/recommendation.py` derives them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops
from ...geometry import ProductSpace


def compute_user_vectors(tangent: Tensor, space: ProductSpace, weight: Tensor) -> Tensor:
    """`[..., dim + num_factors + 2]`, from tangent vectors at the origin."""
    spatial, depth = _compute_coordinates(tangent, space)
    weight = 2 * weight
    parts = [
        space.layout.scale(spatial, weight),
        (depth * space.curvature - 1) * weight,
        -(depth * weight).sum(-1, keepdim=True),
    ]
    return F.pad(torch.cat(parts, -1), (0, 1), value=1)


def compute_item_vectors(tangent: Tensor, space: ProductSpace, bias: Tensor) -> Tensor:
    """The item side of `compute_user_vectors`. `bias` is `[..., 1]`, and is the last column."""
    return torch.cat([*_compute_coordinates(tangent, space), torch.ones_like(bias), bias], -1)


def _compute_coordinates(tangent: Tensor, space: ProductSpace) -> tuple[Tensor, Tensor]:
    arguments = tangent, space.curvature_operand, space.layout
    return ops.chord_spatial(*arguments), ops.chord_depth(*arguments)
