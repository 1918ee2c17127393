"""Times ProductGCNConv against GCNConv and geoopt.

python examples/benchmarks/convolution.py [--max-edges 1000000]
"""

import argparse
import warnings

import torch
from inputs import generate_random_edges, get_mixed_signature
from timing import measure_min_time
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_torch_csr_tensor
from torch_peers import GeooptConv

from torch_geometric_wpm import ProductSpace
from torch_geometric_wpm.nn import ProductGCNConv

GRAPH_SIZES = [(2_708, 10_556), (10_000, 100_000), (75_000, 1_000_000)]  # Nodes and directed edges.


def measure_milliseconds(step, work):
    return 1e3 * measure_min_time(step, repeats=max(2, min(40, int(3e7 / work))))


def time_layer(conv, x, adj, work):
    grad_output = torch.randn_like(x)
    return measure_milliseconds(lambda: conv(x, adj).backward(grad_output), work)


def benchmark_layers(graph_sizes):
    print('Forward and backward, in ms')
    print('    edges  space             GCNConv    ours  geoopt | cached CSR: GCNConv    ours')
    for num_nodes, num_edges in graph_sizes:
        edge_index = generate_random_edges(num_nodes, num_edges)
        csr = to_torch_csr_tensor(edge_index, size=num_nodes)
        for signature in (
            get_mixed_signature(16),
            '(H2)^4 x (S2)^4',
            get_mixed_signature(64),
            get_mixed_signature(256),
        ):
            dim = ProductSpace(signature).dim
            x = torch.randn(num_nodes, dim).mul(dim**-0.5).requires_grad_()
            times = [
                time_layer(conv, x, adj, num_edges * dim)
                for conv, adj in [
                    (GCNConv(dim, dim), edge_index),
                    (ProductGCNConv(dim, signature), edge_index),
                    (GeooptConv(dim, signature), edge_index),
                    (GCNConv(dim, dim, cached=True), csr),
                    (ProductGCNConv(dim, signature, cached=True), csr),
                ]
            ]
            row = '{:9,}  {:17}{:8.2f}{:8.2f}{:8.2f} |{:20.2f}{:8.2f}'
            print(row.format(num_edges, signature, *times), flush=True)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--max-edges', type=int, default=1_000_000)
    args = parser.parse_args()
    warnings.filterwarnings('ignore', 'Sparse')
    graph_sizes = GRAPH_SIZES[:1] + [
        graph for graph in GRAPH_SIZES[1:] if graph[1] <= args.max_edges
    ]
    print(f'{torch.get_num_threads()} threads')
    benchmark_layers(graph_sizes)
