"""Converts between a fit and the units of the input, and computes the figures of a result."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...geometry import ProductSpace
from ...geometry.summary import compute_factor_shares
from ...graph.kernels import BFS_BATCH_SIZE
from ...ops import use_backend
from ..problem import RADIUS_RANGE, Problem
from ..state import Fit, Geometry
from ..targets import Distances

_SAMPLED_PAIRS = 4000


def convert_to_geometry(problem: Problem, fit: Fit, points: Tensor, weights: Any) -> Geometry:
    """`points` are those of `fit`, in the precision that they need. `weights` are those of the
    factors, which node weights replace."""
    distances, fixed_space = problem.distances, problem.fixed_space
    points = points.to(distances.device)
    # Squares of very large or small lengths exceed the range of float32.
    dtype = points.dtype if 1e-8 < distances.unit < 1e8 else torch.float64
    weight = torch.tensor(weights if fit.node_weight is None else 1, dtype=torch.float64)
    scale = fit.radius.double() * distances.unit / weight.sqrt()
    signature, curvature = fit.space.signature, fit.space.curvature.double() / scale**2
    if fixed_space is not None:
        signature, curvature = fixed_space.signature, fixed_space.curvature
        dtype = torch.promote_types(dtype, curvature.dtype)
    space = ProductSpace(signature, curvature.double(), learnable=False, p=fit.space.p).to(dtype)
    space = space.to(points.device)
    tangent = space.layout.scale(fit.space.logmap0(points.double()), scale.to(points.device))
    points = fit.space.expmap0(tangent, curvature=curvature).to(dtype)
    with use_backend('reference'):  # A single call does not repay the compilation of a kernel.
        points = space.projx(points)[distances.representatives]
    if fit.node_weight is None:
        return Geometry(points, space, weight.to(points), None)
    return Geometry(points, space, None, fit.node_weight.to(points)[distances.representatives])


def convert_to_fit(problem: Problem, geometry: Geometry) -> tuple[Fit, Tensor]:
    """The inverse of `convert_to_geometry`, for a geometry on the CPU. Also returns the points of
    the fit in float64."""
    (points, space, weight, node_weight), unit_space = geometry, problem.spaces[0]
    root = 1 if weight is None else weight.double().sqrt()
    assert problem.fixed_radius is not None
    radius = (problem.fixed_radius * root).clamp(*RADIUS_RANGE).float().double()
    scale = root / (radius * problem.distances.unit)
    exact_points = unit_space.expmap0(space.layout.scale(space.logmap0(points.double()), scale))
    node_weight = None if node_weight is None else node_weight.float()
    with use_backend('reference'):
        points = unit_space.projx(exact_points.float())
    return Fit.from_points(unit_space, points, radius, node_weight), exact_points


def describe_geometry(distances: Distances, geometry: Geometry) -> dict[str, Any]:
    """The fields of an `Embedding` that follow from the points."""
    points, space, weight, node_weight = geometry
    src, dst, true_dist = (tensor.to(points.device) for tensor in _sample_pairs(distances))
    pair_weight = geometry.compute_pair_weight(src, dst)
    with use_backend('reference'):
        embedded = space.dist(points[src].double(), points[dst], pair_weight)
        factor_dist2 = space.factor_dist2(points[src], points[dst])
    distortion, precision = distances.compute_metrics(geometry)
    return {
        'points': points,
        'space': space,
        'weight': weight if node_weight is None else node_weight.mean(0),
        'node_weight': node_weight,
        'share': compute_factor_shares(pair_weight * factor_dist2, space.p),
        'distortion': distortion,
        'mean_average_precision': precision,
        'estimated': distances.held_out is not None,
        'edge_index': distances.edge_index,
        'sampled_distances': torch.stack([true_dist, embedded]).to(points.dtype),
    }


def _sample_pairs(distances: Distances) -> tuple[Tensor, ...]:
    candidates = distances.sources if distances.held_out is None else distances.held_out
    sources = candidates[:BFS_BATCH_SIZE]
    pairs, rng = [], np.random.default_rng(0)
    for source, row in zip(sources, distances.compute_rows(sources).cpu().numpy(), strict=True):
        reachable = np.flatnonzero((row > 0) & (row < np.inf))
        count = min(len(reachable), _SAMPLED_PAIRS // len(sources))
        dst = rng.choice(reachable, count, replace=False)
        pairs.append((np.full(count, source), dst, row[dst].astype(np.float64) * distances.unit))
    return tuple(torch.from_numpy(np.concatenate(part)) for part in zip(*pairs, strict=True))
