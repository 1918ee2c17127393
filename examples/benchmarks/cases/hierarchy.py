"""Embeddings of hierarchies. examples/benchmarks/hierarchy.py compares their quality."""

import torch
from torch_geometric.data import Data

import torch_geometric_wpm as wpm

from .table import Run, add_case

UNTIMED = {
    'only stores a result': 'AncestorRanking',
    'is the method of Embedding': 'HierarchyEmbedding.dist HierarchyEmbedding.index '
    'HierarchyEmbedding.load HierarchyEmbedding.nearest HierarchyEmbedding.plot '
    'HierarchyEmbedding.save HierarchyEmbedding.to*',
}


def generate_tree(size):
    children = torch.arange(1, size)
    return Data(edge_index=torch.stack([children, (children - 1) // 4]), num_nodes=size)


def embed_briefly(size):
    return wpm.embed_hierarchy(generate_tree(size), effort=0.04, progress=False)


def describe_precision(emb):
    return f'mAP {emb.mean_average_precision:.3f}'


@add_case('embed_hierarchy', 'ten steps', 'nodes', 100, 5_000)
def benchmark_embed_hierarchy(size):
    yield Run('ours', lambda: embed_briefly(size), describe=describe_precision)


@add_case('HierarchyEmbedding.extend', 'a tenth more nodes, ten steps', 'nodes', 100, 5_000)
def benchmark_extend(size):
    emb, larger = embed_briefly(size), generate_tree(size + size // 10)
    yield Run(
        'ours', lambda: emb.extend(larger, effort=0.1, progress=False), describe=describe_precision
    )


@add_case('HierarchyEmbedding.predict_ancestors', 'of one node', 'nodes', 100, 5_000)
def benchmark_predict_ancestors(size):
    emb = embed_briefly(size)
    emb.node_names = names = list(map(str, range(size)))
    yield lambda: [int(name) for name, _ in emb.predict_ancestors(names[-1], 3)]
    from gensim.models.poincare import PoincareKeyedVectors

    peer = PoincareKeyedVectors(emb.space.dim, 0, dtype='float64')
    peer.add_vectors(names, emb.points.numpy())
    yield Run('gensim', lambda: [int(name) for name, _ in peer.most_similar(names[-1], 3)])


@add_case('rank_ancestors', '', 'nodes', 100, 1_000, power=2)
def benchmark_rank_ancestors(size):
    data, emb = generate_tree(size), embed_briefly(size)
    yield lambda: wpm.metrics.rank_ancestors(data, emb.points, emb.space).mean_average_precision
