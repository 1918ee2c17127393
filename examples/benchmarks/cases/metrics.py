"""The metrics, compared with typical evaluation loops on the same scores."""

import torch
from graph_peers import create_path_solvers
from inputs import generate_simple_graph, generate_triples, sample_points
from torch_geometric.utils import scatter
from torch_peers import GramSpace, iterate_masked_scores

import torch_geometric_wpm as wpm

from .models import (
    QUERY_COUNT,
    RELATION_COUNT,
    build_known_tail_mask,
    create_rot_h_pair,
)
from .table import Run, add_case, create_inference_call

SIGNATURE = 'H5 x S5'


@add_case('distortion', '', 'nodes', 100, 700, power=2)
def benchmark_distortion(size):
    data = generate_simple_graph(size)
    space = wpm.ProductSpace(SIGNATURE)
    peer = GramSpace(SIGNATURE)
    x = sample_points(space, size)
    yield lambda: wpm.metrics.distortion(data, x, space)

    def compute_distortion(compute_paths):
        return peer.distortion_loss(x, x, torch.from_numpy(compute_paths()).float())

    for name, compute_paths in create_path_solvers(data):
        yield Run(f'{name} and Gram form', create_inference_call(compute_distortion, compute_paths))


@add_case('mean_average_precision', '', 'nodes', 100, 700, power=2)
def benchmark_mean_average_precision(size):
    data = generate_simple_graph(size)
    space = wpm.ProductSpace(SIGNATURE)
    peer = GramSpace(SIGNATURE)
    x, (node, neighbour) = sample_points(space, size), data.edge_index
    yield lambda: wpm.metrics.mean_average_precision(data, x, space)

    def compute_precision():
        dist = peer.cdist(x, x, squared=True).fill_diagonal_(torch.inf).numpy()
        neighbour_dist = dist[node, neighbour]
        dist.sort()
        bounds = torch.searchsorted(node, torch.arange(size + 1)).tolist()
        ranks = [
            row.searchsorted(sorted(neighbour_dist[start:stop]), 'right').tolist()
            for row, start, stop in zip(dist, bounds, bounds[1:], strict=False)
        ]
        precision = [hits / rank for row in ranks for hits, rank in enumerate(row, 1)]
        return scatter(torch.tensor(precision), node, reduce='mean').mean()

    yield Run('Gram form and numpy', create_inference_call(compute_precision))


@add_case('filtered_ranking', f'{QUERY_COUNT} tails', 'entities', 200, 20_000)
def benchmark_filtered_ranking(size):
    model, known = create_rot_h_pair(size)[0], generate_triples(size, RELATION_COUNT, 3 * size)
    head, rel, tail = queries = known[:, :QUERY_COUNT]
    yield lambda: wpm.metrics.filtered_ranking(model, (*queries,), (*known,), side='tail').mean_rank

    def compute_mean_rank():
        scores, true_index = model.score_tails(head, rel), (torch.arange(QUERY_COUNT), tail)
        true_scores = scores[true_index].unsqueeze(1)
        mask = build_known_tail_mask(head, rel, known, size)
        blocks = iterate_masked_scores(scores.__getitem__, QUERY_COUNT, mask)
        higher_count = sum((block > true_scores[rows]).count_nonzero() for rows, block in blocks)
        return 1 + higher_count / QUERY_COUNT

    yield Run('torch', create_inference_call(compute_mean_rank))
