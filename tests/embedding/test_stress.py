"""`embed` over irregular graphs and from other processes."""

import math
import multiprocessing
import random

import networkx as nx
import pytest
import torch
from torch_geometric.data import Data

import torch_geometric_wpm as wpm


@pytest.mark.parametrize('seed', range(24))
def test_irregular_graphs_in_random_spaces(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    nodes = rng.choice([2, 3, 9, 33, 65])
    pairs = torch.randint(nodes, (rng.choice([1, nodes, 4 * nodes]), 2))
    pairs[0] = torch.tensor([1, 0])
    data = Data(
        edge_index=pairs.to(rng.choice([torch.int32, torch.int64])).T,
        num_nodes=nodes + rng.choice([0, 3]),
    )
    lengths = torch.ones(len(pairs))
    if rng.random() < 0.6:
        dtype = rng.choice([torch.int64, torch.float16, torch.float32, torch.float64])
        data.edge_length = lengths = (1 + 99 * torch.rand(len(pairs), 2)).to(dtype)[:, 1]
    # Each space compiles its own kernels, so there are few.
    signature, p = rng.choice(
        [('E1', 2), ('H2 x S1', 2), ('H9 x S1 x E2', 3.5), ('(S1)^5', math.inf), ('(H1)^2', 1)]
    )
    emb = wpm.embed(
        data,
        signature,
        p=p,
        weighting=rng.choice(['gate', 'free', 'uniform']),
        objective=rng.choice(['distortion', 'squared_distortion', 'ranking']),
        effort=0.02,
        seed=seed,
    )

    assert emb.space.check_point_on_manifold(emb.points)
    assert emb.weight.sum().item() == pytest.approx(1) and 'nan' not in repr(emb)
    graph = nx.MultiGraph()
    graph.add_weighted_edges_from(zip(*pairs.T.tolist(), lengths.tolist(), strict=True))
    errors = [
        abs(emb.dist(source, target).item() / length - 1)
        for source, row in nx.all_pairs_dijkstra_path_length(graph)
        for target, length in row.items()
        if source < target
    ]
    assert emb.distortion == pytest.approx(sum(errors) / len(errors), rel=1e-2, abs=1e-4)


METHODS = [name for name in multiprocessing.get_all_start_methods() if name != 'forkserver']
# A string, because a spawned worker cannot import a test module.
JOB = """(
    __import__('torch').set_num_threads(2),
    (wpm := __import__('torch_geometric_wpm')).embed(
        wpm.datasets.ring_of_trees(), 'H2 x S1', effort=0.05
    ).points.tolist()
)"""


@pytest.mark.parametrize('method', METHODS)
def test_a_worker_gives_its_parents_result(method, threads):
    expected = eval(JOB)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(eval, [JOB]).get(timeout=120) == expected
