import pytest
import torch
from torch_geometric import inspector
from torch_geometric.nn import Sequential, sequential

from torch_geometric_wpm.nn import ProductGCNConv
from torch_geometric_wpm.utils.pyg_compatibility import patch_eval_type


@pytest.fixture
def set_eval_type(monkeypatch):
    def set_function(function):
        for module in inspector, sequential:
            monkeypatch.setattr(module, 'eval_type', function)

    return set_function


def test_a_failing_eval_type_is_replaced(set_eval_type):
    def raise_type_error(value, _globals):
        raise TypeError("_eval_type() missing 1 required positional argument: 'type_params'")

    set_eval_type(raise_type_error)
    patch_eval_type()
    assert inspector.eval_type('list[Tensor]', {'Tensor': torch.Tensor}) == list[torch.Tensor]
    model = Sequential('x, edge_index', [(ProductGCNConv(3, 'H2'), 'x, edge_index -> x')])
    assert model(torch.ones(2, 3), torch.tensor([[0], [1]])).shape == (2, 2)


def test_a_working_eval_type_is_kept(set_eval_type):
    set_eval_type(eval)
    patch_eval_type()
    assert inspector.eval_type is sequential.eval_type is eval
