"""The read-only input of every stage."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..geometry import ProductSpace
from ..training import WorkerGroup
from .state import Fit
from .targets import Distances

Weighting = Literal['gate', 'free', 'uniform', 'node']
Objective = Literal['distortion', 'squared_distortion', 'balanced', 'ranking']
RANKING_OBJECTIVES = 'balanced', 'ranking'
# The kernel limits the radii. Above 400 median distances, the curvature has no effect.
RADIUS_RANGE = 2e-4, 400


@dataclass(frozen=True)
class Problem:
    spaces: Sequence[ProductSpace]  # The candidates, at unit curvature.
    fixed_space: ProductSpace | None  # The caller's space, if its curvature is not learnable.
    distances: Distances
    weighting: Weighting
    objective: Objective
    requested_effort: float
    workers: WorkerGroup
    backend: str  # Of the steps on all nodes, which run on `distances.device`.
    fixed_count: int = 0  # The first nodes, whose points must not move.

    @property
    def squared(self) -> bool:
        return self.objective == 'squared_distortion'

    @property
    def ranks_neighbours(self) -> bool:
        return self.objective in RANKING_OBJECTIVES

    @property
    def effort(self) -> float:
        """Of the stages that minimise the distortion, which only initialise a ranking."""
        return self.requested_effort / (4 if self.objective == 'ranking' else 1)

    @property
    def learns_factor_weights(self) -> bool:
        return self.weighting in ('gate', 'free')

    @property
    def cpu_backend(self) -> str:
        """The backend of the steps on a few nodes, which a CPU takes faster than a GPU."""
        return 'reference' if self.backend == 'reference' else 'cpu'

    @property
    def relative_cost(self) -> float:
        """The median kernel time for a pair, relative to H5 x S5 and at least 1."""
        costs = [
            space.dim
            + 4 * sum(kind != 'E' for kind in space.signature.kinds)
            + (1.5 if space.p in (2, math.inf) else 2.5) * space.num_factors
            for space in self.spaces
        ]
        return max(float(np.median(costs)) / 21, 1)

    @functools.cached_property
    def all_targets(self) -> Tensor:
        """The distances from each source to each trained node, which all refinements share."""
        distances = self.distances
        if not self.fixed_count:
            return distances.compute_rows(distances.sources)
        rows = distances.compute_rows(np.arange(self.fixed_count, distances.num_nodes))
        return rows.T[distances.sources].contiguous()

    @property
    def fixed_radius(self) -> Tensor | None:
        """Under a fixed curvature, each factor's radius at weight 1."""
        if self.fixed_space is None:
            return None
        curvature = self.fixed_space.curvature.double()
        return (curvature.abs().rsqrt() / self.distances.unit).where(curvature != 0, 1)

    def project_radius(self, fit: Fit) -> Fit:
        """Under a fixed curvature, rescales `fit` so that its radii imply valid weights."""
        if (fixed_radius := self.fixed_radius) is None:
            return fit
        weight, is_flat = (fit.radius / fixed_radius) ** 2, fit.space.curvature == 0
        if not self.learns_factor_weights:
            weight = torch.ones_like(weight)
        elif is_flat.any():  # Any weight suits a flat factor, so these take the remainder.
            total = weight[~is_flat].sum()
            weight[is_flat] = (1 - total).clamp_min(1e-3 * total) / is_flat.sum()
        weight = weight / weight.sum() if fit.node_weight is None else weight
        radius = fixed_radius * weight.sqrt()
        return fit.scale_radius(radius.clamp(*RADIUS_RANGE).float() / fit.radius)
