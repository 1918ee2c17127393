"""The generated inputs of the benchmarks."""

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from torch_geometric_wpm.datasets import random_tree


def get_mixed_signature(dim):
    return f'H{dim // 3} x S{dim // 3} x E{dim - dim // 3 * 2}'


def sample_points(space, count):
    return space.random(count, space.dim).detach().as_subclass(torch.Tensor)


def generate_random_edges(num_nodes, num_edges, num_graphs=1):
    size = num_nodes // num_graphs
    node_offset = torch.randint(num_graphs, (num_edges // 2,)) * size
    return to_undirected(node_offset + torch.randint(size, (2, num_edges // 2)))


def generate_small_world(num_nodes=10**6, seed=0):
    """The union of three random trees, which has hubs, a small diameter and one block."""
    trees = [random_tree(num_nodes, 3 * seed + tree).edge_index for tree in range(3)]
    return Data(edge_index=torch.cat(trees, dim=1), num_nodes=num_nodes)


def generate_road_graph(side=1000):
    """A grid without 20% of its edges. Its diameter is large, so searches share no work."""
    ids = torch.arange(side * side).view(side, side)
    pairs = [torch.stack([ids[:-1], ids[1:]]), torch.stack([ids[:, :-1], ids[:, 1:]])]
    edges = torch.cat([pair.flatten(1) for pair in pairs], dim=1)
    is_kept = torch.rand(edges.size(1), generator=torch.Generator().manual_seed(0)) < 0.8
    return Data(edge_index=edges[:, is_kept], num_nodes=side * side)


def generate_with_lengths(generate_graph, *arguments):
    data = generate_graph(*arguments)
    data.edge_length = 1 + torch.rand(data.num_edges, generator=torch.Generator().manual_seed(1))
    return data


def generate_simple_graph(num_nodes, lengths=False, seed=0):
    """A small-world graph without duplicate edges, which all libraries interpret identically."""
    data = generate_small_world(num_nodes, seed).coalesce()
    if lengths:
        node_term = 0.5 + torch.rand(num_nodes) / 2
        data.edge_length = node_term[data.edge_index].sum(0)
    return data


def generate_triples(num_nodes, num_relations, count):
    sizes = num_nodes, num_relations, num_nodes
    return torch.stack([torch.randint(size, (count,)) for size in sizes])


def generate_interactions(num_users, num_items, items_per_user=20):
    keys = torch.arange(num_users).unsqueeze(1) * num_items
    keys = (keys + torch.randint(num_items, (num_users, items_per_user))).unique()
    return torch.stack([keys // num_items, keys % num_items])


def write_text(path, num_tokens):
    """Writes lines of 20 words whose frequencies follow Zipf's law."""
    ranks = np.exp(np.random.default_rng(0).random(num_tokens) * np.log(num_tokens / 10))
    lines = ranks.astype(int)[: num_tokens // 20 * 20].reshape(-1, 20).tolist()
    path.write_text('\n'.join(' '.join(f'w{rank}' for rank in line) for line in lines))
    return str(path)
