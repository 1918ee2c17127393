"""Builds the problem of an embedding from a user's graph or matrix."""

from collections.abc import Sequence

import numpy as np
import torch
from torch_geometric.data import Data

from ..geometry import ProductSpace
from ..graph import Adjacency, edge_lengths
from ..training import WorkerGroup
from .distances import GraphDistances
from .matrix_distances import MatrixDistances
from .pipeline import select_training_backend
from .problem import RANKING_OBJECTIVES, Objective, Problem, Weighting
from .stages.ranking import MAX_RANKED_NODES
from .targets import Distances


def build_adjacency(data: Data, length_attr: str | None) -> Adjacency:
    if data.edge_index is None:
        raise ValueError("The graph is empty: it has no 'edge_index'")
    lengths = edge_lengths(data, length_attr)
    adjacency = Adjacency.from_edge_index(data.edge_index, lengths, data.num_nodes)
    if not adjacency.num_edges:
        raise ValueError("The graph is empty: no edge of 'edge_index' joins two nodes")
    return adjacency


def create_problem(
    source: Adjacency | np.ndarray,
    spaces: Sequence[ProductSpace],
    fixed_space: ProductSpace | None,
    weighting: Weighting,
    objective: Objective,
    seed: int,
    effort: float,
    device: torch.device,
    distributed: bool,
    fixed_count: int = 0,
) -> Problem:
    """`source` is a graph, or a result of `read_distance_matrix`."""
    node_count = source.num_nodes if isinstance(source, Adjacency) else len(source)
    ranking = objective in RANKING_OBJECTIVES
    if ranking and node_count > MAX_RANKED_NODES:
        raise ValueError(
            f'objective={objective!r} compares all pairs, and takes at most {MAX_RANKED_NODES:,} '
            f"nodes, got {node_count:,}. Use objective='distortion'"
        )
    backend, device = select_training_backend(device, spaces, node_count)
    rng = np.random.default_rng([seed, 0])
    distances: Distances
    if isinstance(source, Adjacency):
        distances = GraphDistances(source, rng, ranking, device)
    else:
        distances = MatrixDistances(source, rng, device)
    options = weighting, objective, effort, WorkerGroup(distributed), backend, fixed_count
    return Problem(spaces, fixed_space, distances, *options)
