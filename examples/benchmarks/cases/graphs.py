"""The graph functions and the transforms, on small-world graphs."""

import graph_peers as peers
import scipy.sparse.csgraph
import torch
from inputs import generate_simple_graph

from torch_geometric_wpm import graph, transforms

from .table import Run, add_case


def build_adjacency(data):
    return graph.Adjacency.from_edge_index(data.edge_index, data.get('edge_length'), data.num_nodes)


@add_case('Adjacency.from_edge_index', '', 'nodes', 100, 100_000)
def benchmark_from_edge_index(size):
    data = generate_simple_graph(size)
    yield lambda: build_adjacency(data).indices

    def symmetrize_matrix():
        matrix = peers.to_scipy_graph(data)
        return matrix.maximum(matrix.T).indices

    yield Run('scipy', symmetrize_matrix)


@add_case('connected_components', '', 'nodes', 100, 100_000)
def benchmark_connected_components(size):
    data = generate_simple_graph(size)
    ours, matrix = build_adjacency(data), peers.to_scipy_graph(data)
    yield lambda: graph.connected_components(ours)
    # On a symmetric matrix this is faster than the undirected search.
    yield Run('scipy', lambda: scipy.sparse.csgraph.connected_components(matrix, True, 'strong')[1])


@add_case('shortest_paths', 'all, by lengths', 'nodes', 100, 500, power=2, lengths=True)
@add_case('shortest_paths', 'all, by hops', 'nodes', 100, 800, power=2, lengths=False)
def benchmark_shortest_paths(size, lengths):
    data = generate_simple_graph(size, lengths)
    ours = build_adjacency(data)
    yield lambda: graph.shortest_paths(ours)
    yield from (Run(*solver) for solver in peers.create_path_solvers(data))


@add_case('structural_features', '', 'nodes', 100, 40_000)
def benchmark_structural_features(size):
    data = generate_simple_graph(size)
    yield lambda: graph.structural_features(data.edge_index, size)


def create_distance_matrix_runs(data, function, **options):
    matrix = peers.to_scipy_graph(data)
    for name, compute_paths in peers.create_path_solvers(data):
        yield Run(
            f'{name} and numpy',
            lambda compute_paths=compute_paths: function(matrix, compute_paths()),
            **options,
        )


@add_case('sectional_curvature', 'exact', 'nodes', 100, 800, power=2)
def benchmark_sectional_curvature(size):
    data = generate_simple_graph(size)
    yield lambda: graph.sectional_curvature(data.edge_index)
    yield from create_distance_matrix_runs(data, peers.compute_sectional_curvature)


@add_case('sectional_curvature', 'sampled, by lengths', 'nodes', 200, 5_000, lengths=True, limit=0)
@add_case('sectional_curvature', 'sampled', 'nodes', 200, 40_000, lengths=False, limit=0)
@add_case(
    'sectional_curvature', 'exact, by lengths', 'nodes', 100, 500, 2, lengths=True, limit=10**9
)
def benchmark_curvature_variants(size, lengths, limit):
    data = generate_simple_graph(size, lengths)
    yield lambda: graph.sectional_curvature(
        data.edge_index, data.get('edge_length'), max_exact_nodes=limit
    )


# The worst case is O(n⁴). The exponent 2 is that of the distance matrix.
@add_case('hyperbolicity', 'exact', 'nodes', 100, 500, power=2)
def benchmark_hyperbolicity(size):
    data = generate_simple_graph(size)
    yield lambda: graph.hyperbolicity(data.edge_index).delta
    yield from create_distance_matrix_runs(data, peers.compute_hyperbolicity, power=4)


@add_case('hyperbolicity', 'bounds', 'nodes', 200, 20_000)
def benchmark_hyperbolicity_bounds(size):
    data = generate_simple_graph(size)
    yield Run(
        'ours',
        lambda: graph.hyperbolicity(data.edge_index, max_memory=0),
        describe=lambda result: f'δ in [{result.delta:g}, {result.upper:g}]',
    )


@add_case('AddHyperbolicity.forward', '', 'graphs of 40', 4, 100, transform='AddHyperbolicity')
@add_case(
    'AddSectionalCurvature.forward', '', 'graphs of 40', 4, 100, transform='AddSectionalCurvature'
)
def benchmark_transform(size, transform):
    graphs = [generate_simple_graph(40, seed=seed) for seed in range(size)]
    transform = getattr(transforms, transform)()
    yield lambda: torch.cat([transform(data)[transform.attr_name] for data in graphs])

    def run_peer(data):
        matrix = peers.to_scipy_graph(data)
        dist = scipy.sparse.csgraph.shortest_path(matrix, unweighted=True)
        return torch.tensor(getattr(peers, f'compute_{transform.attr_name}')(matrix, dist)).view(-1)

    yield Run('scipy and numpy', lambda: torch.cat(list(map(run_peer, graphs))))
