"""What the stages need from the distances that they fit."""

import abc
import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..graph.kernels import BFS_BATCH_SIZE
from .state import Geometry

MAX_FLOAT64_NODES = 512  # Each step of `majorize_stress` solves a dense linear system.
SAMPLE_SIZES = 512, 1536
FLOAT32_RANGE = 1e6  # The ratio to the median distance beyond which lengths are clamped.
_MAX_STREAMED_DISTANCES = 2**26
_MAX_UNIT = 1e100


class Samples(NamedTuple):
    targets: list[np.ndarray]  # The distance matrix of each sample, by increasing size.
    nearest: np.ndarray  # For each node, the closest index in the last sample, or −1.


class Distances(abc.ABC):
    """Distances in units of `unit`, their median. ∞ marks a pair without one.

    Attributes:
        labels: The component of each node.
        sources: The nodes whose rows are trained on, in random order. Samples are its prefixes.
        streamed: Whether all rows together are too large to be stored.
        held_out: The nodes whose rows only estimate the metrics, if the rows are streamed.
        allows_float64: Whether `majorize_stress` may run.
        device: Where the rows are stored.
    """

    unit: float
    min_length: float
    allows_float64: bool
    streamed: bool = False
    held_out: np.ndarray | None = None

    def __init__(self, labels: np.ndarray, rng: np.random.Generator, device: torch.device) -> None:
        self.labels, self.num_nodes, self.device = labels, len(labels), device
        pair_counts = np.bincount(labels)[labels] - 1
        self.sources = _sample_order(labels, pair_counts, rng)[: np.count_nonzero(pair_counts)]
        self.max_rows = max(
            BFS_BATCH_SIZE,
            _MAX_STREAMED_DISTANCES // self.num_nodes // BFS_BATCH_SIZE * BFS_BATCH_SIZE,
        )

    @property
    def sample_sizes(self) -> list[int]:
        return sorted({min(size, len(self.sources)) for size in SAMPLE_SIZES})

    @functools.cached_property
    def samples(self) -> Samples:
        sample = self.sources[: SAMPLE_SIZES[-1]]
        targets = np.empty((len(sample), len(sample)), np.float32)
        nearest = torch.full((self.num_nodes,), -1, device=self.device)
        min_dist = torch.full_like(nearest, math.inf, dtype=torch.float32)
        for start in range(0, len(sample), self.max_rows):
            block = self._compute_sample_rows(sample[start:][: self.max_rows])
            targets[start:][: len(block)] = block[:, sample].cpu().numpy()
            dist, index = block.min(0)
            nearest = nearest.where(min_dist <= dist, start + index)
            min_dist = dist.minimum(min_dist)
        matrices = [np.ascontiguousarray(targets[:size, :size]) for size in self.sample_sizes]
        return Samples(matrices, nearest.cpu().numpy())

    @functools.cached_property
    def representatives(self) -> np.ndarray | slice:
        """For each node, the first node that has the same distances, whose point it shares."""
        return slice(None)

    def estimate_first_sample(self) -> np.ndarray:
        """The first sample's matrix, with an estimate for each missing pair of a component."""
        return self.samples.targets[0]

    def _compute_sample_rows(self, sources: np.ndarray) -> Tensor:
        return self.compute_rows(sources)

    def _set_unit(self, unit: float) -> None:
        self.unit = unit
        if not 1 / _MAX_UNIT < unit < _MAX_UNIT:
            raise ValueError(
                f'Distances of about {unit:.0e} cannot be squared in float64. Scale the '
                f'lengths to between {1 / _MAX_UNIT:.0e} and {_MAX_UNIT:.0e}'
            )

    @property
    @abc.abstractmethod
    def arrays(self) -> list[np.ndarray | None]:
        """What identifies the input."""

    @property
    @abc.abstractmethod
    def edge_index(self) -> Tensor:
        """Edges that connect each component, each once."""

    @abc.abstractmethod
    def compute_rows(self, sources: np.ndarray) -> Tensor:
        """The distances from `sources` to all nodes, in a new tensor."""

    @abc.abstractmethod
    def compute_component_matrix(self, nodes: np.ndarray) -> np.ndarray:
        """The distances between `nodes`, which are whole components."""

    @abc.abstractmethod
    def compute_exact_matrix(self) -> np.ndarray:
        """All distances in float64, without clamping."""

    @abc.abstractmethod
    def find_nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each later node, the closest of the first `count` nodes or −1, and its distance."""

    @abc.abstractmethod
    def compute_metrics(self, geometry: Geometry) -> tuple[float, float]:
        """The distortion and the mean average precision."""


def _sample_order(labels: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A weighted random permutation of the nodes. It consists of blocks from one component, so
    that a prefix has connected pairs however small the components are."""
    shuffled = np.lexsort((rng.random(len(labels)), labels))
    position = np.arange(len(labels))
    rank = position - np.searchsorted(labels[shuffled], labels[shuffled])
    block_size = np.clip(labels.max() + 1, 2, 32)
    with np.errstate(divide='ignore'):
        keys = rng.exponential(size=len(labels))[position - rank % block_size] / weights[shuffled]
    return shuffled[np.argsort(keys, kind='stable')]
