"""Extreme lengths, and requests that do not fit in memory."""

import math
from types import SimpleNamespace

import psutil
import pytest
import torch

from torch_geometric_wpm.datasets import cycle_graph
from torch_geometric_wpm.graph import Adjacency, hyperbolicity, sectional_curvature, shortest_paths
from torch_geometric_wpm.transforms import AddHyperbolicity

SQUARE = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]])
SIDES = torch.tensor([1, 0.5, 1, 0.5], dtype=torch.double)


@pytest.mark.parametrize('scale', [1e-300, 1e-46, 1e39, 1e308])
def test_lengths_beyond_float32(scale):
    lengths = SIDES * scale
    assert hyperbolicity(SQUARE, lengths).delta / scale == pytest.approx(0.5)
    with pytest.raises(ValueError, match='Scale the lengths'):
        shortest_paths(Adjacency.from_edge_index(SQUARE, lengths))
    with pytest.warns(UserWarning, match='Scale the lengths'):
        sectional_curvature(SQUARE, lengths)
    with pytest.warns(UserWarning, match='Scale the lengths'):
        AddHyperbolicity()(cycle_graph(4).update({'edge_index': SQUARE, 'edge_length': lengths}))


@pytest.mark.parametrize(('shortest', 'longest'), [(1e-17, 1), (1e-310, 1), (1e-300, 1e30)])
def test_lengths_that_span_more_than_float64_resolves(shortest, longest):
    pentagon = torch.tensor([[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]])
    lengths = torch.tensor([shortest] + [longest] * 4, dtype=torch.double)
    assert hyperbolicity(pentagon, lengths).delta == pytest.approx(longest)
    with pytest.warns(UserWarning, match='rounding errors'):
        curvature = sectional_curvature(pentagon, lengths)
    # Contracting the shortest edge gives a 4-cycle. Only its two endpoints lose precision.
    assert (curvature[2:] / longest).tolist() == pytest.approx([0.5, 1, 0.5])
    assert not curvature[:2].isnan().any()


def test_requests_beyond_memory(monkeypatch):
    edge_index = cycle_graph(20_000).edge_index
    monkeypatch.setattr(psutil, 'virtual_memory', lambda: SimpleNamespace(total=10**8))
    with pytest.raises(MemoryError, match='renumber'):
        sectional_curvature(SQUARE, num_nodes=10**7)
    with pytest.raises(MemoryError, match="fewer 'sources'"):
        shortest_paths(Adjacency.from_edge_index(edge_index))
    with pytest.raises(MemoryError, match="Lower 'max_memory'"):
        hyperbolicity(edge_index, max_memory=math.inf)
