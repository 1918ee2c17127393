import pytest
import torch
from torch_geometric.data import HeteroData

from torch_geometric_wpm.datasets import cycle_graph, ring_of_trees
from torch_geometric_wpm.graph import sectional_curvature
from torch_geometric_wpm.transforms import AddSectionalCurvature


def append_curvature(x):
    data = cycle_graph(8)
    data.x = x
    data = AddSectionalCurvature(attr_name=None)(data)
    assert 'sectional_curvature' not in data
    return data.x


@pytest.mark.parametrize(
    ('x', 'dtype'),
    [
        (torch.ones(8, 2), torch.float32),
        (torch.ones(8), torch.float32),
        (torch.ones(8, 2).half(), torch.float16),
        (torch.ones(8, 2).double(), torch.float64),
        (torch.ones(8, 2).long(), torch.float32),
        (torch.ones(8, 2).bool(), torch.float32),
    ],
)
def test_append_to_x(x, dtype):
    expected = torch.cat([x.view(8, -1).float(), torch.full((8, 1), 1 / 5)], dim=1)
    torch.testing.assert_close(append_curvature(x), expected.to(dtype))


def test_append_to_no_x():
    torch.testing.assert_close(append_curvature(None), torch.full((8, 1), 1 / 5))


@pytest.mark.filterwarnings('ignore:Sparse')
@pytest.mark.parametrize('layout', [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_x_stays_sparse(layout):
    x = append_curvature(torch.eye(8).to_sparse(layout=layout))
    assert x.layout == layout
    assert torch.equal(x.to_dense(), append_curvature(torch.eye(8)))


def test_append_to_each_node_type():
    data = HeteroData()
    data['hub'].x, data['leaf'].num_nodes = torch.tensor([[5.0]]), 3
    data['hub', 'leaf'].edge_index = torch.tensor([[0, 0, 0], [0, 1, 2]])
    data = AddSectionalCurvature(attr_name=None)(data)
    assert data['hub'].x.tolist() == [[5, -1]]
    assert data['leaf'].x.tolist() == [[0], [0], [0]]


def test_sampling_options_and_name():
    data, options = ring_of_trees(), dict(max_exact_nodes=10, num_sources=5, seed=3)
    result = AddSectionalCurvature('curvature', **options)(data).curvature
    assert torch.equal(result, sectional_curvature(data.edge_index, **options))
    assert not torch.equal(result, sectional_curvature(data.edge_index))


def test_bad_input():
    with pytest.raises(ValueError, match="'x' must have shape"):
        append_curvature(torch.ones(8, 2, 2))
    with pytest.raises(ValueError, match='num_sources'):
        AddSectionalCurvature(num_sources=0)
