"""Means and maps of `ProductSpace` beside geoopt, and the node-wise layers beside torch and PyG."""

import torch
from geoopt.manifolds.stereographic import math as geoopt_math
from inputs import get_mixed_signature, sample_points
from torch_geometric.nn import MeanAggregation
from torch_peers import GeooptSpace

import torch_geometric_wpm as wpm

from .geometry import SIGNATURE
from .layers import CHANNELS, GRAPH_SIZE, create_module_step
from .table import Run, add_case, create_inference_call, create_training_step

CLASS_COUNT = 10


def apply_geoopt(space, function, *points, sizes=None):
    factors = zip(space.curvature, *(x.split(sizes or space.dims, -1) for x in points), strict=True)
    return torch.cat([function(*parts, k=k) for k, *parts in factors], -1)


def compare_with_geoopt(space, ours, peer, *points, sizes=None):
    yield create_training_step(space, ours, *points)
    yield Run(
        'geoopt',
        create_training_step(space, lambda *x: apply_geoopt(space, peer, *x, sizes=sizes), *points),
    )


def create_points(size):
    space = wpm.ProductSpace(SIGNATURE)
    return space, sample_points(space, size)


@add_case('ProductSpace.geodesic', 'with backward', 'points', 500, 50_000)
def benchmark_geodesic(size):
    (space, x), t = create_points(size), torch.rand(size, 1)
    yield from compare_with_geoopt(
        space,
        lambda x, y: space.geodesic(t, x, y),
        lambda x, y, k: geoopt_math.geodesic(t, x, y, k=k),
        x,
        sample_points(space, size),
    )


@add_case('ProductSpace.mobius_matvec', 'with backward', 'points', 500, 50_000)
def benchmark_matvec(size):
    (space, x), block = create_points(size), 0.3 * torch.randn(5, 5)
    matrix = torch.block_diag(block, block)
    yield from compare_with_geoopt(
        space,
        lambda x: space.mobius_matvec(matrix, x),
        lambda x, k: geoopt_math.mobius_matvec(block, x, k=k),
        x,
    )


@add_case('ProductSpace.weighted_midpoint', 'with backward', 'points', 500, 50_000)
def benchmark_midpoint(size):
    (space, x), weights = create_points(size), torch.rand(size)
    yield from compare_with_geoopt(
        space,
        lambda x: space.weighted_midpoint(x, weights),
        lambda x, k: geoopt_math.weighted_midpoint(x, weights, k=k),
        x,
    )


@add_case('ProductSpace.compute_frechet_mean', '', 'points', 500, 50_000)
def benchmark_frechet_mean(size):
    (space, x), peer = create_points(size), GeooptSpace(SIGNATURE)

    def iterate_with_geoopt():
        mean = apply_geoopt(space, geoopt_math.weighted_midpoint, x)
        for _ in range(200):
            step = peer.logmap(mean, x).mean(0)
            mean = peer.expmap(mean, step)
            if step.abs().max() < 1e-7:
                break
        return mean

    yield create_inference_call(space.compute_frechet_mean, x)
    yield Run('geoopt', create_inference_call(iterate_with_geoopt))


@add_case('ProductSpace.to_ambient', 'with backward', 'points', 500, 50_000)
def benchmark_to_ambient(size):
    space, x = create_points(size)
    yield from compare_with_geoopt(space, space.to_ambient, geoopt_math.inv_sproj, x)


@add_case('ProductSpace.from_ambient', 'with backward', 'points', 500, 50_000)
def benchmark_from_ambient(size):
    space, x = create_points(size)
    z, sizes = space.to_ambient(x).detach(), [dim + 1 for dim in space.dims]
    yield from compare_with_geoopt(space, space.from_ambient, geoopt_math.sproj, z, sizes=sizes)


def generate_features(size):
    return torch.randn(size, CHANNELS) / CHANNELS**0.5


@add_case('ProductLinear.forward', '', 'nodes', 100, 10_000)
def benchmark_linear(size):
    x = generate_features(size)
    yield create_module_step(wpm.nn.ProductLinear(CHANNELS, get_mixed_signature(CHANNELS)), x)
    yield Run('Linear', create_module_step(torch.nn.Linear(CHANNELS, CHANNELS), x), None)


@add_case('ProductBatchNorm.forward', '', 'nodes', 100, 10_000)
def benchmark_batch_norm(size):
    x = generate_features(size)
    yield create_module_step(wpm.nn.ProductBatchNorm(get_mixed_signature(CHANNELS)), x)
    yield Run('BatchNorm1d', create_module_step(torch.nn.BatchNorm1d(CHANNELS), x), None)


@add_case('HyperplaneClassifier.forward', f'{CLASS_COUNT} classes', 'nodes', 100, 10_000)
def benchmark_classifier(size):
    x, layer = (
        generate_features(size),
        wpm.nn.HyperplaneClassifier(get_mixed_signature(CHANNELS), CLASS_COUNT),
    )

    def score_factor(v, normal, anchor, k):
        points = geoopt_math.expmap0(v, k=k).unsqueeze(1)
        return geoopt_math.dist2plane(
            points, anchor, normal, k=k, signed=True, scaled=True, keepdim=True
        )

    def classify_with_geoopt(x, anchor):
        return apply_geoopt(layer.space, score_factor, x, layer.weight, anchor).sum(-1)

    yield create_module_step(layer, x)
    yield Run('Linear', create_module_step(torch.nn.Linear(CHANNELS, CLASS_COUNT), x), None)
    anchor = 0.1 * generate_features(CLASS_COUNT)
    yield Run('geoopt', create_training_step(layer, classify_with_geoopt, x, anchor), None)


@add_case('MidpointAggregation.forward', '', f'graphs of {GRAPH_SIZE}', 8, 256)
def benchmark_aggregation(size):
    inputs = generate_features(size * GRAPH_SIZE), torch.arange(size * GRAPH_SIZE) // GRAPH_SIZE
    yield create_module_step(wpm.nn.MidpointAggregation(get_mixed_signature(CHANNELS)), *inputs)
    yield Run('MeanAggregation', create_module_step(MeanAggregation(), *inputs), None)
