"""The shortest paths of a graph, as the targets of an embedding."""

import functools
import math
import warnings

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from ..graph import Adjacency, connected_components, shortest_paths
from ..graph.kernels import BFS_BATCH_SIZE
from ..graph.paths import fill_distances
from ..metrics.reconstruction import compute_distortion, compute_mean_average_precision
from .state import Geometry
from .targets import FLOAT32_RANGE, MAX_FLOAT64_NODES, SAMPLE_SIZES, Distances

MAX_DENSE_NODES = 10_000  # Above this, rows of distances are computed on demand.
_HELD_OUT_COUNT = 256
_MAX_RELAXATIONS = 256  # For paths of more edges, a search on the CPU does far less work.
_MAX_RELAXED_VALUES = 2**29  # Arcs times sources, which are held on the device at once.


class GraphDistances(Distances):
    """`adjacency` has the lengths in units of the median distance."""

    def __init__(
        self, adjacency: Adjacency, rng: np.random.Generator, ranking: bool, device: torch.device
    ) -> None:
        super().__init__(connected_components(adjacency), rng, device)
        self.streamed = self.num_nodes > MAX_DENSE_NODES
        self._relaxes = self.streamed and _is_accelerator(device)
        # Ranking trains on every node, so none can be held out.
        if not ranking and self.streamed and len(self.sources) > SAMPLE_SIZES[-1] + _HELD_OUT_COUNT:
            self.held_out = np.sort(rng.choice(np.sort(self.sources), _HELD_OUT_COUNT, False))
            self.sources = self.sources[~np.isin(self.sources, self.held_out)]

        self._input, (self._unclamped, unit) = adjacency, adjacency.rescaled()
        rows = shortest_paths(self._unclamped, self.sources[:BFS_BATCH_SIZE])
        self._median = float(np.median(rows[(rows > 0) & (rows < np.inf)]))
        self._set_unit(unit * self._median)
        self.adjacency = self._unclamped
        fits_float64 = not ranking and self.num_nodes <= MAX_FLOAT64_NODES
        self.allows_float64 = fits_float64 and self.adjacency.lengths is not None
        if self.adjacency.lengths is not None:
            lengths = self.adjacency.lengths / self._median
            clamped = lengths.clip(1 / FLOAT32_RANGE, FLOAT32_RANGE)
            self.adjacency = Adjacency(adjacency.indptr, adjacency.indices, clamped)
            if not self.allows_float64 and (clamped != lengths).any():
                warnings.warn(
                    'Some edges are over a million times shorter or longer than the median '
                    'distance. Their lengths are clamped to that range, and may dominate D_avg',
                    stacklevel=3,
                )
        self.min_length = float(self.get_edge_lengths(slice(None)).min())

    @property
    def arrays(self) -> list[np.ndarray | None]:
        return [self._input.indptr, self._input.indices, self._input.lengths]

    @property
    def edge_index(self) -> Tensor:
        graph = self.adjacency
        arcs = np.stack([np.arange(graph.num_nodes).repeat(graph.degree), graph.indices])
        return torch.from_numpy(arcs[:, arcs[0] < arcs[1]])

    @functools.cached_property
    def device_graph(self) -> tuple[Tensor, Tensor, Tensor]:
        """The `indptr`, `indices` and lengths of `adjacency`, on `device`."""
        to_device = functools.partial(torch.tensor, device=self.device)
        lengths = self.get_edge_lengths(slice(None)).astype(np.float32)
        return (
            to_device(self.adjacency.indptr),
            to_device(self.adjacency.indices),
            to_device(lengths),
        )

    def compute_rows(self, sources: np.ndarray) -> Tensor:
        rows = self._relax_edges(sources) if self._relaxes else None
        if rows is None:
            self._relaxes = False
            rows = torch.from_numpy(shortest_paths(self.adjacency, sources)).to(self.device)
        return rows.mul_(1 / self._median) if self.adjacency.lengths is None else rows

    def _relax_edges(self, sources: np.ndarray) -> Tensor | None:
        """Bellman-Ford from many sources at once, or `None` if it does not converge in time."""
        indptr, indices, lengths = self.device_graph
        if self.adjacency.lengths is None:  # Hop counts are exact in float16.
            lengths = lengths.new_ones(1, dtype=torch.float16)
        blocks = []
        for nodes in torch.tensor(sources).split(max(_MAX_RELAXED_VALUES // len(indices), 1)):
            dist = lengths.new_full((self.num_nodes, len(nodes)), math.inf)
            dist.scatter_(0, nodes[None].to(self.device), 0)
            for _ in range(_MAX_RELAXATIONS):
                candidates = dist.index_select(0, indices).add_(lengths[:, None])
                shortest = torch.segment_reduce(candidates, 'min', offsets=indptr, initial=math.inf)
                dist, previous = shortest.minimum(dist), dist
                if dist.equal(previous):
                    break
            else:
                return None
            blocks.append(dist.T)
        return torch.cat(blocks).float().contiguous()

    def compute_exact_matrix(self) -> np.ndarray:
        matrix = np.empty((self.num_nodes, self.num_nodes))
        fill_distances(self._unclamped, np.arange(self.num_nodes), matrix)
        return matrix / self._median

    def compute_component_matrix(self, nodes: np.ndarray) -> np.ndarray:
        (src, entries), order = self.adjacency.entries_of(nodes), nodes.argsort()
        dst = order[nodes[order].searchsorted(self.adjacency.indices[entries])]
        edge_index = torch.from_numpy(np.stack([src, dst]))
        lengths = torch.from_numpy(self.get_edge_lengths(entries))
        subgraph, unit = Adjacency.from_edge_index(edge_index, lengths).rescaled()
        return shortest_paths(subgraph) * np.float32(unit)

    def find_nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        arrays = self.get_edge_lengths(slice(None)), self.adjacency.indices, self.adjacency.indptr
        matrix = scipy.sparse.csr_array(arrays, (self.num_nodes, self.num_nodes))
        dist, _, nearest = dijkstra(
            matrix, indices=range(count), return_predecessors=True, min_only=True
        )
        return nearest[count:].clip(-1), dist[count:]

    def compute_metrics(self, geometry: Geometry) -> tuple[float, float]:
        inputs = self._input, *geometry, self.held_out
        return compute_distortion(*inputs), compute_mean_average_precision(*inputs)

    def get_edge_lengths(self, entries: np.ndarray | slice) -> np.ndarray:
        if self.adjacency.lengths is None:
            return np.full(len(self.adjacency.indices[entries]), 1 / self._median)
        return self.adjacency.lengths[entries]


def _is_accelerator(device: torch.device) -> bool:
    return device.type != 'cpu'
