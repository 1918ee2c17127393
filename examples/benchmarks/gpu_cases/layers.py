"""The convolution and the gate, forward and backward."""

import torch
from inputs import generate_random_edges
from torch_geometric.nn import GATConv, GCNConv, GINEConv, RGCNConv
from torch_geometric.utils import to_undirected
from torch_peers import DenseGate

import torch_geometric_wpm as wpm

GRAPH_SIZES = (2_708, 10_556), (75_000, 1_000_000), (500_000, 10_000_000)  # Nodes and edges.
SIGNATURES = {64: 'H32 x S16 x E16', 256: 'H128 x S64 x E64'}


def create_cases(args):
    with args.device:
        graphs = [
            ('uniform', n, generate_random_edges(n, e))
            for n, e in GRAPH_SIZES[: 1 if args.tiny else 3]
        ]
        if not args.tiny:
            graphs.append(('with hubs', 200_000, create_hub_edges(200_000, 2_000_000)))
    for kind, node_count, edge_index in graphs:
        for dim, signature in list(SIGNATURES.items())[: 1 if args.tiny else 2]:
            x = torch.randn(node_count, dim, device=args.device).mul(dim**-0.5).requires_grad_()
            size = f'width {dim}, {edge_index.size(1):,} edges, {kind}'
            for name, (conv, peer, arguments) in create_layers(dim, signature, edge_index).items():
                functions = {'ours': create_step(conv, x, edge_index, *arguments)}
                functions[type(peer).__name__] = create_step(peer, x, edge_index, *arguments)
                if edge_index.size(1) <= 1_000_000:
                    functions['our reference'] = wpm.use_backend('reference')(functions['ours'])
                yield f'{name}, {size}', functions
    for graph_count in (32, 1024)[: 1 if args.tiny else 2]:
        with args.device:
            node_count = 39 * graph_count  # As PROTEINS.
            x, batch = torch.randn(node_count, 16), torch.arange(node_count) // 39
            edge_index = generate_random_edges(node_count, 146 * graph_count, graph_count)
        functions = {
            'ours': create_step(wpm.nn.DiffPoolGate(16, 3), x, edge_index, batch, graph_count),
            'dense_diff_pool': create_step(DenseGate(16, 3), x, edge_index, batch),
        }
        yield f'DiffPoolGate, {graph_count:,} graphs', functions


def create_layers(dim, signature, edge_index):
    """Each layer, its counterpart, and their further arguments."""
    edge_attr = torch.randn(edge_index.size(1), 4, device=edge_index.device)
    gine = wpm.nn.ProductGINEConv(dim, signature, edge_dim=4)
    return {
        'ProductGCNConv': (wpm.nn.ProductGCNConv(dim, signature), GCNConv(dim, dim), []),
        'ProductGATConv': (wpm.nn.ProductGATConv(dim, signature), GATConv(dim, dim), []),
        'ProductGINEConv': (gine, GINEConv(gine.nn, edge_dim=4), [edge_attr]),
        'ProductRGCNConv': (
            wpm.nn.ProductRGCNConv(dim, signature, 4),
            RGCNConv(dim, dim, 4),
            [edge_attr.argmax(1)],
        ),
    }


def create_hub_edges(node_count, edge_count):
    """Degrees follow a power law, and the edges are shuffled."""
    hubs = (node_count ** torch.rand(edge_count // 2)).long() - 1
    edge_index = to_undirected(torch.stack([hubs, torch.randint(node_count, hubs.shape)]))
    return edge_index[:, torch.randperm(edge_index.size(1))]


def create_step(module, x, edge_index, *arguments):
    module.to(x.device)
    leaves = [tensor for tensor in (x, *module.parameters()) if tensor.requires_grad]

    def step():
        result = module(x, edge_index, *arguments)
        outputs = list(result) if isinstance(result, tuple) else [result]
        torch.autograd.grad(outputs, leaves, [out.detach() for out in outputs], allow_unused=True)

    return step
