"""A matrix of distances, as the targets of an embedding."""

import functools
import math
import warnings

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..graph import Adjacency, shortest_paths
from ..metrics.reconstruction import select_rows
from ..utils.queries import query_batches
from .state import Geometry
from .targets import FLOAT32_RANGE, MAX_FLOAT64_NODES, SAMPLE_SIZES, Distances

_NEIGHBOUR_COUNT = 10  # The closest items that the mean average precision looks for.
_MIN_SAMPLED_DEGREE = 32  # With fewer known pairs for each item, a sample has no rigid shape.


class MatrixDistances(Distances):
    """`matrix` is a result of `read_distance_matrix`."""

    def __init__(self, matrix: np.ndarray, rng: np.random.Generator, device: torch.device) -> None:
        self._matrix, self._edges = matrix, _find_spanning_forest(matrix)
        forest = scipy.sparse.coo_array((np.ones(self._edges.shape[1]), self._edges), matrix.shape)
        super().__init__(connected_components(forest, directed=False)[1], rng, device)
        is_counted = (matrix > 0) & (matrix < math.inf)
        rows = self.sources[is_counted.any(1)[self.sources]][: SAMPLE_SIZES[0]]
        self._set_unit(float(np.median(matrix[rows][is_counted[rows]])))
        shortest = matrix.min(initial=math.inf, where=is_counted) / self.unit
        longest = matrix.max(initial=0, where=is_counted) / self.unit
        self.min_length = max(shortest, 1 / FLOAT32_RANGE)
        self.allows_float64 = self.num_nodes <= MAX_FLOAT64_NODES
        if not self.allows_float64 and max(1 / shortest, longest) > FLOAT32_RANGE:
            warnings.warn(
                'Some distances are over a million times shorter or longer than the median. They '
                'are clamped to that range, and may dominate D_avg',
                stacklevel=3,
            )
        sampled_degree = is_counted.mean() * SAMPLE_SIZES[0]
        self._is_sparse = self.num_nodes > SAMPLE_SIZES[0] and sampled_degree < _MIN_SAMPLED_DEGREE

    @property
    def arrays(self) -> list[np.ndarray | None]:
        return [self._matrix]

    @property
    def edge_index(self) -> Tensor:
        return torch.from_numpy(np.sort(self._edges, axis=0))

    def compute_rows(self, sources: np.ndarray) -> Tensor:
        rows = torch.empty(len(sources), self.num_nodes, dtype=torch.float32, device=self.device)
        for batch in query_batches(len(sources), self.num_nodes):
            rows[batch] = torch.from_numpy(self._normalize(self._matrix[sources[batch]]))
        return rows

    def compute_component_matrix(self, nodes: np.ndarray) -> np.ndarray:
        return self._normalize(self._matrix[np.ix_(nodes, nodes)])

    def compute_exact_matrix(self) -> np.ndarray:
        return self._matrix / self.unit

    def find_nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        block = self._matrix[count:, :count]
        dist = block.min(1) / self.unit
        return np.where(dist < math.inf, block.argmin(1), -1), dist

    def estimate_first_sample(self) -> np.ndarray:
        targets = self.samples.targets[0]
        if (targets < math.inf).all():
            return targets
        return np.where(targets < math.inf, targets, shortest_paths(_build_graph(targets)))

    def _compute_sample_rows(self, sources: np.ndarray) -> Tensor:
        rows = self.compute_rows(sources)
        if not self._is_sparse:
            return rows
        paths = shortest_paths(_build_graph(self._normalize(self._matrix)), sources)
        return rows.where(rows < math.inf, torch.from_numpy(paths).to(self.device))

    def _normalize(self, distances: np.ndarray) -> np.ndarray:
        values = distances / self.unit
        is_counted = (values > 0) & (values < math.inf)
        values.clip(1 / FLOAT32_RANGE, FLOAT32_RANGE, out=values, where=is_counted)
        return values.astype(np.float32)

    @functools.cached_property
    def representatives(self) -> np.ndarray:
        first = (self._matrix == 0).argmax(1)
        for index in np.flatnonzero(first != np.arange(self.num_nodes)):
            if (self._matrix[index] != self._matrix[first[index]]).any():
                first[index] = index
        return first

    def compute_metrics(self, geometry: Geometry) -> tuple[float, float]:
        """The neighbours of an item are its closest ones in the matrix. Other items count against
        them only if their distance is known and greater."""
        points, space, weight, node_weight = geometry
        error, pair_count, precisions = 0.0, 0, []
        count = min(_NEIGHBOUR_COUNT, self.num_nodes - 1)
        for batch in query_batches(self.num_nodes, 4 * self.num_nodes):
            rows = np.arange(self.num_nodes)[batch]
            x, pair = select_rows(points, node_weight, rows)
            dist = space.cdist(x, points, weight, node_weight=pair)
            target = torch.tensor(self._matrix[batch], device=points.device)
            is_counted = (target > 0) & (target < math.inf)
            error += float((dist / target - 1).abs_().where(is_counted, 0).sum())
            pair_count += int(is_counted.sum())

            target.diagonal(batch.start).fill_(math.inf)
            true_dist, neighbours = target.topk(count, largest=False)
            is_known = true_dist < math.inf
            hits = dist.gather(1, neighbours).where(is_known, math.inf).sort().values
            is_miss = (target > true_dist[:, -1:]) & (target < math.inf)
            misses = dist.where(is_miss, math.inf)
            rank = torch.arange(1, count + 1, device=points.device)
            miss_count = torch.stack([(misses <= hit[:, None]).sum(1) for hit in hits.T], 1)
            precision = (rank / (rank + miss_count)).where(is_known, 0).sum(1) / is_known.sum(1)
            precisions.append(precision[is_known[:, 0]])
        return error / pair_count, float(torch.cat(precisions).mean())


def _build_graph(targets: np.ndarray) -> Adjacency:
    edges = np.argwhere((targets > 0) & (targets < math.inf)).T
    lengths = torch.from_numpy(targets[edges[0], edges[1]])
    return Adjacency.from_edge_index(torch.from_numpy(edges), lengths, len(targets))


def _find_spanning_forest(matrix: np.ndarray) -> np.ndarray:
    """The edges of a minimum spanning forest, by Prim's algorithm. SciPy's sorts all pairs."""
    count = len(matrix)
    cost, parent, is_open = np.full(count, math.inf), np.full(count, -1), np.ones(count, bool)
    for _ in range(count):
        node = cost.argmin()
        node = node if cost[node] < math.inf else is_open.argmax()
        is_open[node], cost[node] = False, math.inf
        is_closer = is_open & (matrix[node] < cost)
        cost[is_closer], parent[is_closer] = matrix[node, is_closer], node
    children = np.flatnonzero(parent >= 0)
    return np.stack([parent[children], children])
