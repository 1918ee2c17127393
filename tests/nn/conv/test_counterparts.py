"""In a flat space each convolution equals PyG's, and in a curved one it ends with geoopt's maps."""

import geoopt
import pytest
import torch
from torch.nn import Linear, ReLU, Sequential
from torch.testing import assert_close
from torch_geometric.nn import GATConv, GCNConv, GINEConv, RGCNConv

from torch_geometric_wpm import ProductSpace
from torch_geometric_wpm.nn import ProductGATConv, ProductGCNConv, ProductGINEConv, ProductRGCNConv

NODES, EDGES, DIM = 12, 60, 6


def create_gine(in_channels, out_channels, **options):
    layers = Linear(in_channels, out_channels), ReLU(), Linear(out_channels, out_channels)
    return GINEConv(Sequential(*layers), **options)


CLASSES = {
    'gcn': (ProductGCNConv, GCNConv),
    'gat': (ProductGATConv, GATConv),
    'gine': (ProductGINEConv, create_gine),
    'rgcn': (ProductRGCNConv, RGCNConv),
}
# The layer, its input size, its options, and the kind of values on its edges.
CASES = [
    ('gcn', 4, {}, None),
    ('gcn', 4, {'improved': True}, 'weight'),
    ('gcn', 4, {'aggr': 'mean', 'normalize': False}, 'weight'),
    ('gat', 4, {}, None),
    ('gat', 4, {'heads': 3, 'residual': True, 'negative_slope': 0.5}, None),
    ('gat', 4, {'heads': 2, 'concat': False, 'add_self_loops': False, 'bias': False}, None),
    ('gat', 4, {'heads': 2, 'edge_dim': 4}, 'features'),
    ('gat', 4, {'edge_dim': 4, 'fill_value': 0.5, 'aggr': 'max'}, 'features'),
    ('gat', 4, {'edge_dim': 4, 'fill_value': 'max'}, 'features'),
    ('gat', (4, 3), {'heads': 2, 'residual': True, 'add_self_loops': True}, None),
    ('gine', 4, {}, 'features'),
    ('gine', 5, {'edge_dim': 4, 'eps': 0.3, 'train_eps': True}, 'features'),
    ('gine', 4, {'aggr': 'max', 'flow': 'target_to_source'}, 'features'),
    ('rgcn', 4, {'num_relations': 3}, 'type'),
    ('rgcn', 8, {'num_relations': 3, 'num_bases': 2, 'aggr': 'add'}, 'type'),
    ('rgcn', 8, {'num_relations': 3, 'num_blocks': 2, 'flow': 'target_to_source'}, 'type'),
    ('rgcn', 8, {'num_relations': 3, 'aggr': 'max', 'root_weight': False}, 'type'),
    ('rgcn', 8, {'num_relations': 11}, 'type'),
    ('rgcn', 4, {'num_relations': 11, 'num_blocks': 2}, 'type'),
    ('rgcn', 4, {'num_relations': 3, 'num_blocks': 2, 'aggr': 'max'}, 'type'),
    ('rgcn', (8, 3), {'num_relations': 3}, 'type'),
    ('rgcn', NODES, {'num_relations': 3, 'num_bases': 2}, 'type without features'),
    ('rgcn', NODES, {'num_relations': 3, 'aggr': 'max'}, 'type without features'),
]


def create_inputs(in_channels, kind):
    edge_index = torch.randint(NODES - 1, (2, EDGES))  # With loops, repeats and an isolated node.
    values = {
        None: None,
        'weight': torch.rand(EDGES).requires_grad_(),
        'features': torch.randn(EDGES, 4).requires_grad_(),
    }.get(kind, torch.randint(3, (EDGES,)))
    if kind == 'weight':  # PyG gives each repeated self-loop the gradient of the last.
        edge_index[1] = (edge_index[0] + torch.randint(1, NODES - 1, (EDGES,))) % (NODES - 1)
    if kind == 'type without features':
        return None, edge_index, values
    if isinstance(in_channels, int):
        return torch.randn(NODES, in_channels).requires_grad_(), edge_index, values
    sizes = zip((NODES + 2, NODES), in_channels, strict=True)
    return tuple(torch.randn(size).requires_grad_() for size in sizes), edge_index, values


def create_pair(name, in_channels, space, options):
    """Both layers hold the same parameters."""
    conv = CLASSES[name][0](in_channels, space, **options)
    peer = CLASSES[name][1](in_channels, DIM, **options)
    for key, parameter in peer.named_parameters():
        torch.nn.init.normal_(parameter, std=0.4)
        owner, _, attribute = key.replace('nn.2.bias', 'bias').rpartition('.')
        setattr(conv.get_submodule(owner), attribute, parameter)
    assert set(conv.parameters()) - set(peer.parameters()) == {conv.space.log_scale}
    return conv, peer


@pytest.mark.parametrize('name, in_channels, options, kind', CASES)
def test_a_flat_layer_equals_its_counterpart(name, in_channels, options, kind):
    conv, peer = create_pair(name, in_channels, f'E{DIM}', options)
    x, _, values = inputs = create_inputs(in_channels, kind)
    leaves = [*(x if isinstance(x, tuple) else [x]), values, *peer.parameters()]
    leaves = [leaf for leaf in leaves if leaf is not None and leaf.requires_grad]
    actual, expected = conv(*inputs), peer(*inputs)
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    upstream = torch.randn_like(expected)
    grads = (torch.autograd.grad(out, leaves, upstream) for out in (actual, expected))
    assert_close(*grads, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize('name, in_channels, options, kind', [CASES[i] for i in (0, 4, 11, 13)])
def test_a_curved_layer_adds_its_bias_as_geoopt_does(name, in_channels, options, kind):
    space = ProductSpace('H3 x S3', [-0.5, 0.3]).double()
    conv, peer = (layer.double() for layer in create_pair(name, in_channels, space, options))
    x, edge_index, values = create_inputs(in_channels, kind)
    inputs = x.double(), edge_index, values.double() if kind == 'features' else values
    bias, weight = conv.bias.detach().view(-1, 2, 3), torch.tensor([0.8, 0.2]).double()
    v = (peer(*inputs) - conv.bias).view(NODES, -1, 2, 3) * (2 * weight).sqrt().unsqueeze(1)

    def map_bounded(manifold, u, limit):
        square = manifold.k.abs() * u.square().sum(-1, keepdim=True)
        return manifold.expmap0(u / (1 + square / limit**2).sqrt())

    parts = []
    for factor, (kappa, limit) in enumerate(zip(space.curvature, (3.75, 1.125), strict=True)):
        manifold = geoopt.Stereographic(kappa.detach())
        point = map_bounded(manifold, v[:, :, factor], limit)
        shift = map_bounded(manifold, bias[:, factor], limit / 3)
        parts.append(manifold.logmap0(manifold.mobius_add(point, shift)))
    expected = torch.stack(parts, 2).flatten(1)
    assert_close(conv(*inputs, factor_weight=weight), expected)


def test_attention_weights_equal_those_of_gat_conv():
    conv, peer = create_pair('gat', 4, f'E{DIM}', {'heads': 2})
    x, edge_index, _ = create_inputs(4, None)
    results = (layer(x, edge_index, return_attention_weights=True)[1] for layer in (conv, peer))
    assert_close(*results)


def test_attention_dropout_acts_only_in_training():
    conv = ProductGATConv(4, f'E{DIM}', dropout=0.5)
    x, edge_index, _ = create_inputs(4, None)
    dropped, kept = (
        conv.train(is_training)(x, edge_index, return_attention_weights=True)[1][1]
        for is_training in (True, False)
    )
    assert 0.3 < (dropped == 0).float().mean() < 0.7 and kept.all()
    assert_close(dropped, 2 * kept * (dropped != 0))


@pytest.mark.parametrize('edge_dim', [1, 4])
def test_gine_maps_few_edge_features_in_its_kernel(edge_dim, monkeypatch):
    monkeypatch.setattr('torch_geometric_wpm.nn.conv.product_gine_conv._MIN_FUSED_VALUES', 0)
    conv, peer = create_pair('gine', 5, f'E{DIM}', {'edge_dim': edge_dim})
    monkeypatch.setattr(conv, '_project', None)
    x, edge_index, values = create_inputs(5, 'features')
    results = [layer(x, edge_index, values[:, :edge_dim]) for layer in (conv, peer)]
    grads = (torch.autograd.grad(out.sum(), [x, values, *peer.parameters()]) for out in results)
    assert_close(*results, rtol=1e-4, atol=1e-5)
    assert_close(*grads, rtol=1e-4, atol=1e-4)


def test_gine_takes_a_network():
    network = Sequential(Linear(5, 7), ReLU(), Linear(7, DIM))
    conv, peer = ProductGINEConv(network, f'E{DIM}', 4), GINEConv(network, edge_dim=4)
    conv.lin.load_state_dict(peer.lin.state_dict())
    inputs = create_inputs(5, 'features')
    assert_close(conv(*inputs), peer(*inputs))


def test_a_state_dict_restores_the_position_of_the_bias():
    conv = ProductGCNConv(4, 'E3')
    for bias_first in True, False:
        conv.load_state_dict(ProductGCNConv(4, 'E3', bias_first=bias_first).state_dict())
        assert conv.bias_first is bias_first
    conv.load_state_dict(GCNConv(4, 3).state_dict(), strict=False)
    assert not conv.bias_first


@pytest.mark.parametrize(
    'conv, arguments, error, message',
    [
        (ProductGINEConv(4, 'H3'), [None], ValueError, "'edge_attr' must be a tensor .* got None"),
        (ProductGINEConv(4, 'H3'), [torch.ones(2, 4)], ValueError, r'\[3, channels\], got \[2, 4'),
        (ProductGINEConv(4, 'H3'), [torch.ones(3, 5)], ValueError, "4 channels, .* 5.*'edge_dim'"),
        (ProductGINEConv(4, 'H3', 2), [torch.ones(3, 5)], ValueError, r'\[3, 2\], got \[3, 5\]'),
        (ProductGINEConv(4, 'H3'), [torch.ones(3, 4).long()], ValueError, 'got torch.int64'),
        (ProductGATConv(4, 'H3', edge_dim=2), [None], ValueError, "'edge_attr' must be a tensor"),
        (ProductGATConv(4, 'H3'), [torch.ones(3, 2)], ValueError, "needs the argument 'edge_dim'"),
        (ProductGATConv(5, 'H3'), [], ValueError, r"'in_channels' is 5, .* \[2, 4\]"),
        (ProductRGCNConv(4, 'H3', 2), [None], TypeError, "'edge_type' must be a tensor"),
        (ProductRGCNConv(4, 'H3', 2), [torch.arange(3)], IndexError, "'edge_type' .* 1, got 2"),
        (ProductRGCNConv(4, 'H3', 2), [-torch.arange(3)], IndexError, "'edge_type' .* got -2"),
        (ProductRGCNConv(4, 'H3', 2), [torch.arange(2)], ValueError, r'shape \[3\], got \[2\]'),
        (ProductRGCNConv(5, 'H3', 3), [torch.arange(3)], ValueError, r'num_nodes, 5\].*\[2, 4\]'),
    ],
)
def test_bad_input(conv, arguments, error, message):
    with pytest.raises(error, match=message):
        conv(torch.zeros(2, 4), torch.tensor([[0, 1, 1], [1, 0, 1]]), *arguments)
