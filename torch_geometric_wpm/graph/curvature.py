"""Sectional curvature: source selection, and dispatch on whether edges have lengths."""

import warnings

import numpy as np
import torch
from torch import Tensor

from ..utils.validation import check_integer, check_number
from .adjacency import Adjacency
from .components import traverse_components
from .hop_curvature import compute_clustering, compute_hop_curvature
from .length_curvature import compute_length_curvature
from .precision import describe_range_violation, describe_span_violation

MAX_EXACT_NODES = 100_000
NUM_SOURCES = 128
# The nodes and arcs that Dijkstra's searches visit in one component by default: about a second.
_MAX_LENGTH_WORK = 10**8


def sectional_curvature(
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    *,
    max_exact_nodes: float | None = None,
    num_sources: int = NUM_SOURCES,
    seed: int = 0,
) -> Tensor:
    r"""Returns the sectional curvature of each node :math:`v` (Gu et al. 2019): the mean of

    .. math::
        \frac{1}{2 d(a,v)} \left( d(a,v)^2 + \frac{pq \, d(b,c)^2}{(p+q)^2}
        - \frac{q \, d(a,b)^2 + p \, d(a,c)^2}{p+q} \right)

    over the pairs :math:`\{b, c\}` of its neighbours and the other nodes :math:`a` of its
    component, where :math:`p = d(v,b)` and :math:`q = d(v,c)`. It is negative where the graph
    branches like a tree, 0 along a path and positive on a cycle, in the unit of the edge lengths.
    It is 0 where undefined: at a degree below 2, and in a component of fewer than 4 nodes.

    Args:
        edge_index (torch.Tensor): The edges, read as undirected.
        edge_weight (torch.Tensor, optional): Their lengths, not strengths. (default: :obj:`None`)
        num_nodes (int, optional): The number of nodes. (default: the largest id plus one)
        max_exact_nodes (int, optional): Components of up to this size are exact, and larger ones
            are estimated. :obj:`math.inf` disables the limit. By default it is 100,000 for hop
            counts. With lengths, each component instead gets as many nodes :math:`a` as take about
            a second, which are all of up to 3,000 to 5,000 nodes in a sparse graph.
        num_sources (int, optional): The nodes :math:`a` that an estimate samples from each
            component, or their minimum under that time limit. (default: :obj:`128`)
        seed (int, optional): The seed of that sample. (default: :obj:`0`)

    Returns:
        A tensor of shape :obj:`[num_nodes]` and torch's default floating-point type, on the device
        of :obj:`edge_index`.
    """
    check_sampling(max_exact_nodes, num_sources, seed)
    adjacency = Adjacency.from_edge_index(edge_index, edge_weight, num_nodes)
    dtype = torch.get_default_dtype()
    if message := (
        describe_range_violation(adjacency, dtype) or describe_span_violation(adjacency)
    ):
        warnings.warn(message, stacklevel=2)
    adjacency, unit = adjacency.rescaled()
    labels, order = traverse_components(adjacency)
    source_count = count_sources(adjacency, labels, max_exact_nodes, num_sources)
    component_size = np.bincount(labels)[labels]
    is_sampled = component_size > source_count[labels]
    is_source = ~is_sampled
    if is_sampled.any():
        is_source[_sample_sources(np.flatnonzero(is_sampled), labels, source_count, seed)] = True
    sources = order[is_source[order]]

    if adjacency.lengths is None:
        clustering = compute_clustering(adjacency)
        curvature = compute_hop_curvature(adjacency, sources, component_size, clustering)
    else:
        curvature = compute_length_curvature(adjacency, sources, labels, is_sampled, seed)
    return torch.from_numpy(curvature * unit).to(edge_index.device, dtype)


def count_sources(
    adjacency: Adjacency,
    labels: np.ndarray,
    max_exact_nodes: float | None = None,
    num_sources: int = NUM_SOURCES,
) -> np.ndarray:
    """The number of sources of each component, which is its size if its curvature is exact."""
    size = np.bincount(labels)
    if max_exact_nodes is None and adjacency.lengths is not None:
        count = _MAX_LENGTH_WORK // np.bincount(labels, adjacency.degree + 1).astype(np.int64)
    else:
        count = size * (size <= (MAX_EXACT_NODES if max_exact_nodes is None else max_exact_nodes))
    return np.minimum(size, np.maximum(count, min(num_sources, len(labels))))


def check_sampling(max_exact_nodes: float | None, num_sources: int, seed: int) -> None:
    if max_exact_nodes is not None:
        check_number('max_exact_nodes', max_exact_nodes, 0, finite=False)
    check_integer('num_sources', num_sources, 2)  # A source cannot estimate its own curvature.
    check_integer('seed', seed, 0)


def _sample_sources(
    nodes: np.ndarray, labels: np.ndarray, counts: np.ndarray, seed: int
) -> np.ndarray:
    """Samples `counts[i]` of the `nodes` of component i, uniformly and without replacement."""
    nodes = np.random.default_rng(seed).permutation(nodes)
    nodes = nodes[labels[nodes].argsort(kind='stable')]
    component = labels[nodes]
    return nodes[np.arange(len(nodes)) - component.searchsorted(component) < counts[component]]
