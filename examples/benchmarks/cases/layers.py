"""The convolutions and the decoder, forward and backward."""

import torch
from inputs import generate_random_edges, get_mixed_signature
from torch_geometric.nn import GAT, GCN, GATConv, GCNConv, GINEConv, RGCNConv, Sequential
from torch_geometric.utils import to_torch_csr_tensor
from torch_peers import GeooptConv, GramSpace

from torch_geometric_wpm import nn

from .table import Run, add_case, create_training_step

CHANNELS, GRAPH_SIZE, EDGE_DIM, RELATIONS = 64, 40, 4, 4


def create_module_step(module, *inputs):
    return create_training_step(module, module, *inputs)


def generate_inputs(size):
    return torch.randn(size, CHANNELS) / CHANNELS**0.5, generate_random_edges(size, 10 * size)


@add_case('ProductGCNConv.forward', '', 'nodes', 100, 10_000)
def benchmark_conv(size):
    inputs = generate_inputs(size)
    yield create_module_step(nn.ProductGCNConv(CHANNELS, get_mixed_signature(CHANNELS)), *inputs)
    yield Run('GCNConv', create_module_step(GCNConv(CHANNELS, CHANNELS), *inputs), None)
    yield Run(
        'geoopt',
        create_module_step(GeooptConv(CHANNELS, get_mixed_signature(CHANNELS)), *inputs),
        None,
    )


@add_case('ProductGCNConv.forward', 'cached CSR', 'nodes', 100, 10_000)
def benchmark_cached_conv(size):
    x, edge_index = generate_inputs(size)
    csr = to_torch_csr_tensor(edge_index, size=size)
    ours = nn.ProductGCNConv(CHANNELS, get_mixed_signature(CHANNELS), cached=True)
    peer = GCNConv(CHANNELS, CHANNELS, cached=True)
    yield create_training_step(ours, lambda x: ours(x, csr), x)
    yield Run('GCNConv', create_training_step(peer, lambda x: peer(x, csr), x), None)


@add_case('ProductGCNConv.forward', 'attention', 'nodes', 100, 10_000)
def benchmark_attention(size):
    inputs = generate_inputs(size)
    yield create_module_step(
        nn.ProductGCNConv(CHANNELS, get_mixed_signature(CHANNELS), attention=True), *inputs
    )
    yield Run('GATConv', create_module_step(GATConv(CHANNELS, CHANNELS), *inputs), None)


@add_case('ProductGATConv.forward', '4 heads', 'nodes', 100, 10_000)
def benchmark_gat_conv(size):
    inputs, width = generate_inputs(size), CHANNELS // 4
    yield create_module_step(nn.ProductGATConv(CHANNELS, get_mixed_signature(width), 4), *inputs)
    yield Run('GATConv', create_module_step(GATConv(CHANNELS, width, 4), *inputs), None)


def create_gine_conv():
    layers = [torch.nn.Linear(CHANNELS, CHANNELS) for _ in range(2)]
    return GINEConv(torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1]), edge_dim=EDGE_DIM)


@add_case('ProductGINEConv.forward', f'{EDGE_DIM} edge features', 'nodes', 100, 10_000)
def benchmark_gine_conv(size):
    x, edge_index = generate_inputs(size)
    edge_attr = torch.randn(edge_index.size(1), EDGE_DIM)
    conv, peer = (
        nn.ProductGINEConv(CHANNELS, get_mixed_signature(CHANNELS), EDGE_DIM),
        create_gine_conv(),
    )
    yield create_training_step(conv, lambda x: conv(x, edge_index, edge_attr), x)
    yield Run(
        'GINEConv', create_training_step(peer, lambda x: peer(x, edge_index, edge_attr), x), None
    )


@add_case('ProductRGCNConv.forward', f'{RELATIONS} relations', 'nodes', 100, 10_000)
def benchmark_rgcn_conv(size):
    x, edge_index = generate_inputs(size)
    inputs = x, edge_index, torch.randint(RELATIONS, edge_index.shape[1:])
    yield create_module_step(
        nn.ProductRGCNConv(CHANNELS, get_mixed_signature(CHANNELS), RELATIONS), *inputs
    )
    yield Run(
        'RGCNConv', create_module_step(RGCNConv(CHANNELS, CHANNELS, RELATIONS), *inputs), None
    )


def create_stack(create_conv, arguments):
    call = f'{arguments} -> x'
    return Sequential(arguments, [(create_conv(), call), torch.nn.ReLU(), (create_conv(), call)])


def benchmark_molecules(size, conv):
    """Molecules of 25 atoms and 27 bonds."""
    x, edge_index = (
        torch.randn(25 * size, CHANNELS),
        generate_random_edges(25 * size, 54 * size, size),
    )
    edge_count, signature = (
        edge_index.size(1),
        get_mixed_signature(CHANNELS // (4 if conv == 'gat' else 1)),
    )
    options, values, peer = {
        'gcn': lambda: ({}, {}, GCN(CHANNELS, CHANNELS, 2)),
        'gat': lambda: ({'heads': 4}, {}, GAT(CHANNELS, CHANNELS, 2, heads=4)),
        'gine': lambda: (
            {'edge_dim': EDGE_DIM},
            {'edge_attr': torch.randn(edge_count, EDGE_DIM)},
            create_stack(create_gine_conv, 'x, edge_index, values'),
        ),
        'rgcn': lambda: (
            {'num_relations': RELATIONS},
            {'edge_type': torch.randint(RELATIONS, (edge_count,))},
            create_stack(lambda: RGCNConv(CHANNELS, CHANNELS, RELATIONS), 'x, edge_index, values'),
        ),
    }[conv]()
    model = nn.ProductGCN(CHANNELS, signature, 2, weighting='uniform', conv=conv, **options)
    yield create_training_step(model, lambda x: model(x, edge_index, **values), x)
    yield Run(
        'PyG', create_training_step(peer, lambda x: peer(x, edge_index, *values.values()), x), None
    )


for name in 'gcn', 'gat', 'gine', 'rgcn':
    add_case('ProductGCN.forward', f'2 layers of {name}, uniform', 'molecules', 32, 128, conv=name)(
        benchmark_molecules
    )


@add_case('ProductGCN.forward', '2 layers, gate', 'nodes', 100, 10_000, weighting='gate')
@add_case('ProductGCN.forward', '2 layers, uniform', 'nodes', 100, 10_000, weighting='uniform')
def benchmark_gcn(size, weighting):
    inputs = generate_inputs(size)
    yield create_module_step(
        nn.ProductGCN(CHANNELS, get_mixed_signature(CHANNELS), 2, weighting=weighting), *inputs
    )
    yield Run('GCN', create_module_step(GCN(CHANNELS, CHANNELS, 2), *inputs), None)


@add_case('DistanceDecoder.forward', '10 pairs a node', 'nodes', 100, 10_000)
def benchmark_decoder(size):
    inputs = 0.1 * torch.randn(size, 16), torch.randint(size, (2, 10 * size))
    yield create_module_step(nn.DistanceDecoder(get_mixed_signature(16)), *inputs)
    yield Run(
        'geoopt',
        create_module_step(nn.DistanceDecoder(GramSpace(get_mixed_signature(16))), *inputs),
    )


@add_case('DistanceDecoder.forward_all', '', 'nodes', 100, 500, power=2)
def benchmark_decoder_all_pairs(size):
    z = 0.1 * torch.randn(size, 16)
    ours = nn.DistanceDecoder(get_mixed_signature(16))
    peer = nn.DistanceDecoder(GramSpace(get_mixed_signature(16)))
    yield create_training_step(ours, ours.forward_all, z)
    yield Run('Gram form', create_training_step(peer, peer.forward_all, z))
