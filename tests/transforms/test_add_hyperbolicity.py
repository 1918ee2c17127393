import pytest
from torch_geometric.data import Batch

from torch_geometric_wpm.datasets import cycle_graph, ring_of_trees, tree_graph
from torch_geometric_wpm.transforms import AddHyperbolicity


@pytest.mark.parametrize('limit', ['max_work', 'max_memory'])
def test_each_graph_reports_whether_it_is_exact(limit):
    transform = AddHyperbolicity('delta', **{limit: 0})
    batch = Batch.from_data_list([transform(graph) for graph in [tree_graph(), cycle_graph(9)]])
    assert batch.delta.tolist() == [0, 1.5]
    assert batch.delta_upper.tolist() == [0, 2]
    assert batch.delta_exact.tolist() == [True, False]


def test_trees_on_a_ring_do_not_change_delta():
    assert AddHyperbolicity()(ring_of_trees(ring_size=12)).hyperbolicity.tolist() == [3]


def test_bad_options():
    with pytest.raises(TypeError, match='attr_name'):
        AddHyperbolicity(attr_name=None)
    with pytest.raises(ValueError, match='max_work'):
        AddHyperbolicity(max_work=-1)
