"""`embed`, and the calls of its result."""

import dataclasses
import functools
import importlib

import torch
from graph_peers import create_path_solvers, create_sparse_matrix
from inputs import generate_simple_graph, sample_points
from torch_peers import GeooptSpace, GramSpace, embed_with_geoopt, select_top_unknown

import torch_geometric_wpm as wpm

from .table import Run, add_case, create_inference_call, ids_match

SIGNATURE, ROW_COUNT, QUERY_COUNT = 'H5 x S5', 64, 1_000


def create_embed_run(data, **options):
    def describe_result(emb):
        return f'D_avg {emb.distortion:.4f}, mAP {emb.mean_average_precision:.2f}'

    return Run('ours', lambda: wpm.embed(data, progress=False, **options), describe=describe_result)


# At this effort our distortion is still below the peer's.
@add_case('embed', f'{SIGNATURE}, effort 0.2', 'nodes', 40, 600, power=2, effort=0.2)
@add_case('embed', SIGNATURE, 'nodes', 40, 600, power=2)
def benchmark_embed(size, effort=1):
    data = generate_simple_graph(size)
    yield create_embed_run(data, space=SIGNATURE, effort=effort)
    compute_paths, steps = next(create_path_solvers(data))[1], min(12 * size, 2_000)

    def describe_result(fit):
        distortion = wpm.metrics.distortion(data, *fit)
        return (
            f'the peer reaches D_avg {distortion:.4f} in {steps:,} steps of up to {ROW_COUNT} rows'
        )

    def fit_peer():
        return embed_with_geoopt(
            torch.from_numpy(compute_paths()).float(), SIGNATURE, steps, ROW_COUNT
        )

    yield Run('geoopt and Gram form', fit_peer, None, describe_result, power=1)


@add_case('embed', 'node weights', 'nodes', 20, 150, power=2, space=SIGNATURE, weighting='node')
@add_case('embed', 'ranking in E4', 'nodes', 20, 150, power=2, space='E4', objective='ranking')
@add_case('embed', 'best space of dimension 4', 'nodes', 20, 150, power=2, dim=4)
def benchmark_embed_variants(size, **options):
    yield create_embed_run(generate_simple_graph(size), **options)


@add_case('embed_distances', 'E3, effort 0.1', 'items', 100, 1_000, power=2)
def benchmark_embed_distances(size):
    points = torch.rand(size, 8)
    matrix = torch.cdist(points.double(), points.double()).fill_diagonal_(0).numpy()
    yield lambda: wpm.embed_distances(matrix, 'E3', effort=0.1, progress=False)
    manifold = importlib.import_module('sklearn.manifold')
    peer = manifold.MDS(3, metric='precomputed', init='classical_mds', n_init=1)
    yield Run('scikit-learn', lambda: peer.fit(matrix), None)


@add_case('Embedding.extend', 'a tenth of the nodes', 'nodes', 100, 1_000, power=2)
def benchmark_extend(size):
    data = generate_simple_graph(size)
    emb = wpm.embed(data.subgraph(torch.arange(size - size // 10)), SIGNATURE, effort=0.01)
    yield lambda: emb.extend(data, progress=False)


@functools.cache
def fit_template():
    return wpm.embed(generate_simple_graph(20), SIGNATURE, effort=0.01, progress=False)


def create_embedding(size):
    """Random points, since fitting them would take far longer than any of these calls."""
    space = wpm.ProductSpace(SIGNATURE, learnable=False)
    edges = generate_simple_graph(size).edge_index
    edges = edges[:, edges[0] < edges[1]]
    return dataclasses.replace(
        fit_template(), space=space, points=sample_points(space, size), edge_index=edges
    )


@add_case('Embedding.dist Embedding.index', '', 'pairs', 100, 100_000)
def benchmark_dist(size):
    emb, (src, dst) = create_embedding(size), torch.randint(size, (2, size))
    peer = GeooptSpace(SIGNATURE, learnable=False)
    yield lambda: emb.dist(src, dst)
    yield Run('geoopt', lambda: peer.dist(emb.points[src], emb.points[dst], emb.weight))


@add_case('Embedding.nearest', f'{QUERY_COUNT:,} queries', 'nodes', 100, 10_000)
def benchmark_nearest(size):
    emb = create_embedding(size)
    nodes = torch.randint(size, (QUERY_COUNT,))
    peer = GramSpace(SIGNATURE)
    self_mask = create_sparse_matrix(
        torch.stack([torch.arange(QUERY_COUNT), nodes]), (QUERY_COUNT, size)
    )

    def compute_scores(rows):
        return peer.cdist(emb.points[nodes[rows]], emb.points, emb.weight, squared=True).neg_()

    yield lambda: emb.nearest(nodes)[1]
    yield Run(
        'Gram form',
        create_inference_call(select_top_unknown, compute_scores, QUERY_COUNT, self_mask),
        ids_match,
    )


@add_case('Embedding.to_dataframe', '', 'nodes', 100, 100_000)
def benchmark_to_dataframe(size):
    importlib.import_module('pandas')
    yield create_embedding(size).to_dataframe


def get_tensors(emb):
    return {name: value for name, value in vars(emb).items() if torch.is_tensor(value)}


@add_case('Embedding.save', '', 'nodes', 100, 100_000)
def benchmark_save(size):
    emb = create_embedding(size)
    yield lambda: emb.save('ours')
    yield Run('torch.save', lambda: torch.save(get_tensors(emb), 'peer'), None)


@add_case('Embedding.load', '', 'nodes', 100, 100_000)
def benchmark_load(size):
    emb = create_embedding(size)
    emb.save('ours')
    torch.save(get_tensors(emb), 'peer')
    yield lambda: wpm.Embedding.load('ours').points
    yield Run('torch.load', lambda: torch.load('peer')['points'])


@add_case('Embedding.plot', 'to a PNG file', 'nodes', 100, 3_000)
def benchmark_plot(size):
    pyplot, emb = importlib.import_module('matplotlib.pyplot'), create_embedding(size)
    yield lambda: pyplot.close(emb.plot(path='plot.png'))
