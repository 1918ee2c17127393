"""The kernels as plain Python, where NumPy's scalar rules replace numba's."""

import os
import subprocess
import sys

SCRIPT = """
import warnings
import numpy as np, torch
from scipy.sparse.csgraph import shortest_path
from torch_geometric_wpm import graph
from torch_geometric_wpm.graph.kernels import bfs

assert not hasattr(bfs.label_components, 'signatures')
warnings.simplefilter('error', RuntimeWarning)

# A cycle of 72 nodes, which needs two BFS batches, and a star with 4 leaves.
ring = torch.arange(72)
star = torch.tensor([[72] * 4, [73, 74, 75, 76]])
edge_index = torch.cat([torch.stack([ring, ring.roll(1)]), star], dim=1)
curvature = np.array([1 / 69] * 72 + [-1] + [0] * 4)
np.testing.assert_allclose(graph.structural_features(edge_index, 77)[:, 2], curvature, 1e-5)

for lengths in None, torch.tensor([1.0] * 72 + [2.0] * 4):
    adjacency = graph.Adjacency.from_edge_index(edge_index, lengths)
    assert graph.connected_components(adjacency).tolist() == [0] * 72 + [1] * 5
    matrix = np.zeros((77, 77))
    matrix[*edge_index.numpy()] = 1 if lengths is None else lengths
    np.testing.assert_equal(graph.shortest_paths(adjacency), shortest_path(matrix, directed=False))

    curvature[72] = -1 if lengths is None else -2
    np.testing.assert_allclose(graph.sectional_curvature(edge_index, lengths), curvature, 1e-5)
    sampled = graph.sectional_curvature(edge_index, lengths, max_exact_nodes=0, num_sources=71)
    np.testing.assert_allclose(sampled, curvature, atol=0.02)
    result = graph.hyperbolicity(edge_index, lengths)
    assert (result.delta, result.upper, result.diameter) == (18, 18, 36), result
    bounds = graph.hyperbolicity(edge_index, lengths, max_work=0)
    assert bounds.delta == 18 <= bounds.upper <= 36, bounds
    assert type(result.delta) is type(bounds.upper) is type(bounds.diameter) is float

triangle = torch.tensor([[0, 1, 2, 2], [1, 2, 0, 3]])
np.testing.assert_allclose(graph.structural_features(triangle, 4)[:, 1], [1, 1, 1 / 3, 0])

# The operators do not use numba, but the gate and `embed` call graph kernels.
import torch_geometric_wpm as wpm
model = wpm.nn.ProductGCN(2, 'H2 x S2', 1, 2)
model(torch.randn(4, 2), triangle).sum().backward()
assert all(parameter.grad.isfinite().all() for parameter in model.gate.parameters())
path = wpm.datasets.random_tree(2)
assert wpm.embed(path, 'E1', effort=0.1, progress=False).distortion < 0.01
"""


def test_results_without_compilation():
    environment = {**os.environ, 'NUMBA_DISABLE_JIT': '1'}
    subprocess.run([sys.executable, '-c', SCRIPT], env=environment, check=True)
