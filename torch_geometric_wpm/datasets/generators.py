"""Small graphs of known geometry."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from ..utils.memory import check_memory
from ..utils.validation import check_integer

_BYTES_PER_NODE = 160  # Peak usage, in `to_undirected`.


def cycle_graph(num_nodes: int = 40) -> Data:
    r"""A cycle, which embeds in a circle without distortion.

    Args:
        num_nodes (int, optional): The number of nodes, at least 3. (default: :obj:`40`)
    """
    check_integer('num_nodes', num_nodes, 3)
    _check_graph_memory(num_nodes, "'num_nodes'")
    return _build_undirected_graph(_build_cycle_edges(num_nodes), num_nodes)


def tree_graph(branching: int = 3, depth: int = 3) -> Data:
    r"""A balanced tree, numbered level by level from its root, node 0.
    The defaults give the paper's tree of 40 nodes.

    Args:
        branching (int, optional): The children of each inner node. (default: :obj:`3`)
        depth (int, optional): The edges between the root and a leaf. (default: :obj:`3`)
    """
    edges = _build_tree_edges(branching, depth)
    return _build_undirected_graph(edges, edges.size(1) + 1)


def ring_of_trees(ring_size: int = 5, branching: int = 2, depth: int = 2) -> Data:
    r"""A cycle in which each node is joined to the root of a balanced tree of its own.
    The ring's nodes come first, then each tree's. The defaults give 40 nodes.

    Args:
        ring_size (int, optional): The nodes of the ring, at least 3. (default: :obj:`5`)
        branching (int, optional): The children of each inner tree node. (default: :obj:`2`)
        depth (int, optional): The edges between a root and a leaf. (default: :obj:`2`)
    """
    check_integer('ring_size', ring_size, 3)
    tree = _build_tree_edges(branching, depth)
    tree_size = tree.size(1) + 1
    num_nodes = int(ring_size) * (1 + tree_size)
    _check_graph_memory(num_nodes, "'ring_size', 'branching' or 'depth'")
    ring = torch.arange(ring_size)
    roots = ring_size + ring * tree_size
    trees = (tree.unsqueeze(1) + roots.unsqueeze(1)).flatten(1)
    edges = [_build_cycle_edges(ring_size), torch.stack([ring, roots]), trees]
    return _build_undirected_graph(torch.cat(edges, dim=1), num_nodes)


def random_tree(num_nodes: int, seed: int = 0) -> Data:
    r"""A random recursive tree: each node is the child of a uniformly sampled earlier one, so the
    depth grows with the logarithm of the size.

    Args:
        num_nodes (int): The number of nodes.
        seed (int, optional): The random seed. (default: :obj:`0`)
    """
    check_integer('num_nodes', num_nodes, 1)
    check_integer('seed', seed, 0)
    _check_graph_memory(num_nodes, "'num_nodes'")
    generator = torch.Generator().manual_seed(int(seed))
    child = torch.arange(1, num_nodes)
    parent = torch.randint(2**62, child.shape, generator=generator) % child
    return _build_undirected_graph(torch.stack([parent, child]), num_nodes)


def _build_cycle_edges(num_nodes: int) -> Tensor:
    nodes = torch.arange(num_nodes)
    return torch.stack([nodes, nodes.roll(1)])


def _build_tree_edges(branching: int, depth: int) -> Tensor:
    check_integer('branching', branching, 1)
    check_integer('depth', depth, 0)
    if branching == 1:
        num_nodes = depth + 1
    else:  # A depth of 64 already exceeds any memory, and larger powers are slow to compute.
        num_nodes = sum(int(branching) ** level for level in range(min(depth, 64) + 1))
    _check_graph_memory(num_nodes, "'branching' or 'depth'")
    child = torch.arange(1, num_nodes)
    return torch.stack([(child - 1) // branching, child])


def _check_graph_memory(num_nodes: int, arguments: str) -> None:
    num_nodes = min(int(num_nodes), 10**18)
    request = f'A graph of {"over " * (num_nodes == 10**18)}{num_nodes:,} nodes'
    check_memory(_BYTES_PER_NODE * num_nodes, request, f'Lower {arguments}')


def _build_undirected_graph(edges: Tensor, num_nodes: int) -> Data:
    return Data(edge_index=to_undirected(edges, num_nodes=num_nodes), num_nodes=num_nodes)
