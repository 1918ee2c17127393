"""The data that each stage passes to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import training
from ..geometry import ProductSpace, Signature
from ..ops.reference.distance import combine_weights


def make_unit_space(signature: str | Signature, p: float) -> ProductSpace:
    return ProductSpace(signature, learnable=False, p=p).float()


@dataclass
class Fit:
    """Points in factors of curvature −1, 0 or 1, each scaled by a radius. Since `radius² =
    weight / |curvature|`, it represents both, and changing it keeps the points in their ball."""

    space: ProductSpace
    points: Tensor
    mean_square_grad: Tensor  # RMSprop's state for each point, on the same device.
    radius_state: np.ndarray  # Rows: the log radii, Adam's two moments, and its step count.
    loss: np.ndarray  # One element, in an array so that workers can broadcast it.
    node_weight: Tensor | None = None  # Rows on the simplex, which multiply the squared radii.

    @classmethod
    def from_points(
        cls, space: ProductSpace, points: Tensor, radius: Tensor, node_weight: Tensor | None = None
    ) -> 'Fit':
        points = points.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        radius_state = np.zeros((4, space.num_factors))
        radius_state[0] = radius.log()
        loss, node_weight = np.full(1, np.inf), _clone(node_weight)
        return cls(space, points, points.new_zeros(len(points)), radius_state, loss, node_weight)

    @property
    def radius(self) -> Tensor:
        return torch.from_numpy(np.exp(self.radius_state[0])).float()

    @property
    def arrays(self) -> list[np.ndarray]:
        """The layout of a checkpoint. For a fit on the CPU, the arrays are views."""
        points, mean_square_grad = self.points.cpu().numpy(), self.mean_square_grad.cpu().numpy()
        arrays = [points.T, mean_square_grad[None], self.radius_state, self.loss]
        return arrays if self.node_weight is None else [*arrays, self.node_weight.cpu().numpy()]

    def compute_weights(self) -> tuple[Tensor | None, Tensor | None]:
        """The `weight` and `node_weight` for `space`, of which one is `None`."""
        weight = self.radius.to(self.points) ** 2
        return (weight, None) if self.node_weight is None else (None, self.node_weight * weight)

    def copy(self) -> 'Fit':
        tensors = self.points.clone(), self.mean_square_grad.clone()
        arrays = self.radius_state.copy(), self.loss.copy()
        return Fit(self.space, *tensors, *arrays, _clone(self.node_weight))

    def select(self, nodes: np.ndarray | slice) -> 'Fit':
        """Returns a fit of these nodes, with a new state of the optimiser."""
        node_weight = None if self.node_weight is None else self.node_weight[nodes]
        return Fit.from_points(self.space, self.points[nodes], self.radius, node_weight)

    def assign(self, nodes: np.ndarray | slice, other: 'Fit') -> None:
        """Copies the points and any node weights of `other` to these nodes."""
        self.points[nodes] = other.points
        if self.node_weight is not None and other.node_weight is not None:
            self.node_weight[nodes] = other.node_weight

    def add_node_weights(self) -> 'Fit':
        """Returns a fit with the same distances, in which each node has uniform weights."""
        count = self.space.num_factors
        node_weight = self.points.new_full((len(self.points), count), 1 / count)
        fit = Fit.from_points(self.space, self.points, self.radius * count**0.5, node_weight)
        return replace(fit, loss=self.loss.copy())

    def to(self, device: torch.device | str) -> 'Fit':
        points, mean_square_grad = self.points.to(device), self.mean_square_grad.to(device)
        node_weight = None if self.node_weight is None else self.node_weight.to(device)
        return Fit(self.space, points, mean_square_grad, self.radius_state, self.loss, node_weight)

    def scale_radius(self, multiplier: Tensor) -> 'Fit':
        """Returns a fit with other radii, in which each point keeps its distance to the origin."""
        space, points = self.space, self.points
        scaled = space.expmap0(space.layout.scale(space.logmap0(points), 1 / multiplier))
        points = scaled.where(space.layout.spread(multiplier != 1), points)
        return Fit.from_points(space, points, self.radius * multiplier, self.node_weight)


def _clone(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.clone()


class Trial(NamedTuple):
    r"""A space that was tried, its lowest loss, and its number of runs. The loss is the
    distortion on a sample of the nodes or, among spaces for ranking, one minus mAP."""

    signature: str
    p: float
    loss: float
    runs: int


class State(NamedTuple):
    fits: Sequence[Fit] = ()  # The first is the current result.
    trials: Sequence[Trial] = ()
    weight: Sequence[float] = ()
    baselines: Sequence[Fit] = ()  # Earlier results, in case the later stages do not improve.


Task = training.Task[State]


class Geometry(NamedTuple):
    """Points in the units of the input. Exactly one of the two weights is given."""

    points: Tensor
    space: ProductSpace
    weight: Tensor | None
    node_weight: Tensor | None

    def compute_pair_weight(self, src: Tensor, dst: Tensor) -> Tensor:
        """The weights of the factors for these pairs of nodes, shared or for each pair."""
        rows = (None if self.node_weight is None else self.node_weight[i] for i in (src, dst))
        return combine_weights(self.weight, *rows)
