import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score
from torch_geometric.data import Data

import torch_geometric_wpm as wpm
from torch_geometric_wpm.metrics import rank_ancestors

GRAPH = nx.DiGraph((v, u) for u, v in nx.gnp_random_graph(30, 0.15, seed=0).edges)
DATA = Data(edge_index=torch.tensor(list(GRAPH.edges)).T, num_nodes=30)


def rank_by_brute_force(dist, answers):
    precisions, ranks = [], []
    for node, positives in answers.items():
        negatives = list(set(range(30)) - nx.descendants(GRAPH, node) - {node})
        labels = [1] * len(positives) + [0] * len(negatives)
        precisions.append(average_precision_score(labels, -dist[node, positives + negatives]))
        ranks += [1 + int((dist[node, negatives] <= dist[node, each]).sum()) for each in positives]
    return np.mean(precisions), np.mean(ranks)


@pytest.mark.parametrize('signature', ['H3', 'S2', 'E2', 'H2 x S2'])
def test_ranks_match_scikit_learn(signature):
    space = wpm.ProductSpace(signature, learnable=False).double()
    points = space.expmap0(torch.randn(30, space.dim, dtype=torch.float64))
    dist = space.cdist(points, points)
    answers = {node: list(nx.descendants(GRAPH, node)) for node in GRAPH if GRAPH.out_degree(node)}
    assert rank_ancestors(DATA, points, space) == pytest.approx(rank_by_brute_force(dist, answers))

    held_out = {node: ancestors[::2] for node, ancestors in answers.items()}
    pairs = torch.tensor([(node, each) for node in held_out for each in held_out[node]]).T
    expected = rank_by_brute_force(dist, {n: held_out[n] for n in held_out if n < 20})
    actual = rank_ancestors(DATA, points, space, pairs=pairs, sources=torch.arange(20))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize('value', [0, torch.nan])
def test_ties_and_nan_count_against_the_ancestor(value):
    star = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 0]]), num_nodes=4)
    precision, rank = rank_ancestors(star, torch.full((4, 2), value).double(), 'H2')
    assert precision <= 1 / 3 and rank >= 3


def test_invalid_arguments():
    with pytest.raises(ValueError, match=r'shape \[30, dim\]'):
        rank_ancestors(DATA, torch.zeros(3, 2), 'H2')
    with pytest.raises(ValueError, match='no pair to score'):
        rank_ancestors(DATA, torch.zeros(30, 2), 'H2', sources=torch.tensor([0]))
