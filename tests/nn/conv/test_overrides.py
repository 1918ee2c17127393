"""The fused path gives way to whatever a user replaces, and caches only what `GCNConv` does."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GCNConv, MaxAggregation, MessagePassing

from torch_geometric_wpm.nn import ProductGCNConv

X, EDGES = torch.linspace(-1, 1, 20).view(5, 4), torch.tensor([[0, 1, 2, 4, 3], [1, 2, 1, 1, 2]])


def create_pair(**options):
    """In a flat space, without a bias, the two layers are equal."""
    conv, peer = (
        ProductGCNConv(4, 'E3', bias=False, **options),
        GCNConv(4, 3, bias=False, **options),
    )
    peer.lin.weight = conv.lin.weight
    return conv, peer


@pytest.mark.parametrize('normalize', [False, True])
def test_cached_layer_on_a_second_graph(normalize):
    conv, peer = create_pair(cached=True, normalize=normalize)
    for edge_index in EDGES, EDGES.flip(0):
        assert_close(conv(X, edge_index), peer(X, edge_index))


def replace_aggregation(layer):
    layer.aggr_module = MaxAggregation()


def hook_aggregation(layer):
    layer.aggr_module.register_forward_hook(lambda module, inputs, output: 2 * output)


def replace_aggregation_forward(layer):
    layer.aggr_module.forward = MaxAggregation().forward


def replace_propagate(layer):
    propagate = layer.propagate
    layer.propagate = lambda *args, **kwargs: 2 * propagate(*args, **kwargs)


def replace_message(layer):
    layer.message = lambda x_j, edge_weight: x_j.square()


def replace_update(layer):
    layer.update = lambda inputs: inputs + 1


@pytest.mark.parametrize(
    'modify',
    [
        replace_aggregation,
        hook_aggregation,
        replace_aggregation_forward,
        replace_propagate,
        replace_message,
        replace_update,
    ],
)
def test_a_replaced_attribute_is_used(modify):
    conv, peer = create_pair()
    before = conv(X, EDGES)
    modify(conv)
    modify(peer)
    assert_close(conv(X, EDGES), peer(X, EDGES))
    assert not torch.allclose(conv(X, EDGES), before)


class DoublingConv(ProductGCNConv):
    def propagate(self, edge_index, size=None, **kwargs):
        return 2 * MessagePassing.propagate(self, edge_index, size, **kwargs)


def test_the_propagate_of_a_subclass_is_used():
    conv, subclass = ProductGCNConv(4, 'E3'), DoublingConv(4, 'E3')
    subclass.load_state_dict(conv.state_dict())
    assert_close(subclass(X, EDGES), 2 * conv(X, EDGES))


def test_a_message_that_is_patched_on_the_class_is_used(monkeypatch):
    conv = ProductGCNConv(4, 'E3')
    expected = 2 * conv(X, EDGES)
    message = ProductGCNConv.message
    monkeypatch.setattr(ProductGCNConv, 'message', lambda *args, **kw: 2 * message(*args, **kw))
    assert_close(conv(X, EDGES), expected)
