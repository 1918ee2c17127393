"""The initial layout: each subtree of a spanning forest gets a cone inside that of its parent.

A cone's angle is a power of its share of the nodes. So the precision that the layout needs grows
with the logarithm of the node count, and not with the depth. A node's radius is −2·log(angle),
which puts all ancestors of a node at about one distance from it, and other nodes further away.
"""

import numpy as np
import torch

from ..geometry import ProductSpace
from ..graph.closure import Closure
from .polar import PolarPoints, get_length_units, get_max_radii, normalize_factors

_ROOT_RADIUS, _MAX_INITIAL_RADIUS = 1.0, 22.0
_ANGLE_EXPONENT, _LEAF_OFFSET = 0.7, 2.0


def create_layout(
    closure: Closure, space: ProductSpace, rng: np.random.Generator, fixed: PolarPoints | None
) -> PolarPoints:
    """Lays out all nodes in float32. The first ones keep the positions `fixed`."""
    parents = closure.get_tree_parents()
    size = 1.0 + np.bincount(closure.pairs[1], minlength=len(parents))
    share = size / (1 + np.bincount(parents, size))[parents]
    log_share = _sum_over_paths(parents, np.log(share))
    exponent = min(_ANGLE_EXPONENT, (_MAX_INITIAL_RADIUS - _ROOT_RADIUS) / (-2 * log_share.min()))
    log_ratio = exponent * np.log(share)[:, None].repeat(space.num_factors, axis=1)
    if fixed is not None:  # A fixed node becomes a root, whose terms are its position.
        parents[: len(fixed.radius)] = len(parents)
        log_ratio[: len(fixed.radius)] = (_ROOT_RADIUS - fixed.radius.numpy()) / 2
    log_angle = _sum_over_paths(parents, log_ratio)

    # Cones need a hyperbolic factor. In the others, the offsets are lengths that sum to the point.
    is_hyperbolic = space.curvature < 0
    angle_gap = torch.from_numpy(np.exp(log_angle) * np.expm1(-log_ratio))
    length = _LEAF_OFFSET * get_length_units(space) * torch.from_numpy(size[:, None]).rsqrt()
    noise = normalize_factors(torch.from_numpy(rng.normal(size=(len(parents), space.dim))), space)
    offsets = space.layout.scale(noise, angle_gap.where(is_hyperbolic, length))
    if fixed is not None:
        norm = fixed.radius.where(~is_hyperbolic, 1)
        offsets[: len(norm)] = space.layout.scale(fixed.direction, norm)
    vectors = torch.from_numpy(_sum_over_paths(parents, offsets.numpy()))
    radius = torch.from_numpy(_ROOT_RADIUS - 2 * log_angle)
    radius = radius.where(is_hyperbolic, space.layout.square(vectors).sqrt())
    for factor, block in enumerate(vectors.split(space.dims, dim=1)):
        # On a circle, random cones would overlap, and training cannot move one past another.
        if fixed is None and is_hyperbolic[factor] and block.size(1) == 2:
            block.copy_(_assign_arcs(parents, share, np.exp(log_share), rng))
    radius = radius.clamp_max(get_max_radii(space))
    return PolarPoints(normalize_factors(vectors, space).float(), radius.float())


def _assign_arcs(
    parents: np.ndarray, share: np.ndarray, width: np.ndarray, rng: np.random.Generator
) -> torch.Tensor:
    """Divides each node's arc among its children, and returns the direction of its middle."""
    order = np.lexsort((rng.random(len(parents)), parents))
    preceding = np.cumsum(share[order]) - share[order]
    offset = np.empty(len(parents))
    offset[order] = preceding - preceding[parents[order].searchsorted(parents[order])]
    angle = 2 * np.pi * (_sum_over_paths(parents, offset * width / share) + width / 2)
    return torch.from_numpy(np.stack([np.cos(angle), np.sin(angle)], axis=1))


def _sum_over_paths(parents: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sums `values` from each node to its root, by pointer jumping."""
    sentinel = len(parents)
    parents, sums = np.append(parents, sentinel), np.concatenate([values, 0 * values[:1]])
    while (parents < sentinel).any():
        sums, parents = sums + sums[parents], parents[parents]
    return sums[:-1]
