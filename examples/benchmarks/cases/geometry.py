"""`ProductSpace` compared with geoopt and the Gram form."""

import geoopt
import torch
from inputs import sample_points
from torch_peers import GeooptSpace, GramSpace, create_geoopt_manifold

import torch_geometric_wpm as wpm

from .table import Run, add_case, create_inference_call, create_training_step

SIGNATURE = 'H5 x S5'
ROW_COUNT = 256
# Each method's arguments: p is a point, v a tangent vector and w the weights.
WITH_BACKWARD = {
    'dist': 'ppw',
    'dist2': 'ppw',
    'factor_dist2': 'pp',
    'expmap0': 'v',
    'logmap0': 'p',
    'expmap': 'pv',
    'logmap': 'pp',
    'mobius_add': 'pp',
}
FORWARD_ONLY = {'transp': 'ppv', 'projx': 'p'}


def benchmark_pointwise(size, method):
    space, peer = wpm.ProductSpace(SIGNATURE), GeooptSpace(SIGNATURE)
    factories = {
        'p': lambda: sample_points(space, size),
        'v': lambda: 0.05 * torch.randn(size, space.dim),
        'w': lambda: torch.tensor([0.8, 0.2]),
    }
    inputs = [factories[kind]() for kind in {**WITH_BACKWARD, **FORWARD_ONLY}[method]]
    yield create_timed_call(space, method, inputs, method in WITH_BACKWARD)
    yield Run('geoopt', create_timed_call(peer, method, inputs, method in WITH_BACKWARD))


def create_timed_call(space, method, inputs, backward):
    forward = getattr(space, method)
    return (
        create_training_step(space, forward, *inputs)
        if backward
        else create_inference_call(forward, *inputs)
    )


for name in WITH_BACKWARD | FORWARD_ONLY:
    variant = 'with backward' if name in WITH_BACKWARD else ''
    add_case(f'ProductSpace.{name}', variant, 'points', 500, 50_000, method=name)(
        benchmark_pointwise
    )


@add_case('ProductSpace.cdist', f'{ROW_COUNT} rows', 'columns', 100, 4_000, backward=False)
@add_case('ProductSpace.cdist', f'{ROW_COUNT} rows, with backward', 'columns', 100, 4_000)
def benchmark_cdist(size, method='cdist', backward=True):
    space, weight = wpm.ProductSpace(SIGNATURE), torch.tensor([0.8, 0.2])
    inputs = [sample_points(space, ROW_COUNT), sample_points(space, size), weight]
    yield create_timed_call(space, method, inputs, backward)
    yield Run('Gram form', create_timed_call(GramSpace(SIGNATURE), method, inputs, backward))
    yield Run('geoopt', create_timed_call(GeooptSpace(SIGNATURE), method, inputs, backward))


@add_case('ProductSpace.edge_dist', '10 pairs a point, with backward', 'points', 100, 10_000)
def benchmark_edge_dist(size):
    space, weight = wpm.ProductSpace(SIGNATURE), torch.tensor([0.8, 0.2])
    inputs = [
        sample_points(space, size),
        sample_points(space, size),
        torch.randint(size, (2, 10 * size)),
        weight,
    ]
    yield create_timed_call(space, 'edge_dist', inputs, True)
    yield Run('geoopt', create_timed_call(GeooptSpace(SIGNATURE), 'edge_dist', inputs, True))


@add_case('ProductSpace.distortion_loss', f'{ROW_COUNT} rows, with backward', 'columns', 100, 4_000)
def benchmark_distortion_loss(size):
    space, target = wpm.ProductSpace(SIGNATURE), 1 + torch.rand(ROW_COUNT, size)
    inputs = sample_points(space, ROW_COUNT), sample_points(space, size), torch.tensor([0.8, 0.2])

    def create_loss_step(space):
        return create_training_step(
            space, lambda x, y, s: space.distortion_loss(x, y, target, s), *inputs
        )

    yield create_loss_step(space)
    yield Run('Gram form', create_loss_step(GramSpace(SIGNATURE)))
    yield Run('geoopt', create_loss_step(GeooptSpace(SIGNATURE)))


@add_case(
    'ProductSpace.retr ProductSpace.egrad2rgrad ProductSpace.inner ProductSpace.component_inner',
    'in a RiemannianAdam step',
    'points',
    500,
    50_000,
)
def benchmark_riemannian_adam(size):
    space = wpm.ProductSpace(SIGNATURE)
    initial_points, grad = sample_points(space, size), torch.randn(size, space.dim)

    def create_optimizer_step(manifold):
        x = geoopt.ManifoldParameter(initial_points.clone(), manifold)
        optimizer = geoopt.optim.RiemannianAdam([x], lr=0.01)

        def run_step():
            x.grad = grad.clone()
            optimizer.step()
            return x.detach()[:500].clone()

        return run_step

    yield create_optimizer_step(space)
    yield Run('geoopt', create_optimizer_step(create_geoopt_manifold(space)))


@add_case('ProductSpace.random', '', 'points', 500, 50_000)
def benchmark_random(size):
    space, peer = wpm.ProductSpace(SIGNATURE), GeooptSpace(SIGNATURE)
    yield create_inference_call(space.random, size, space.dim)
    yield Run('geoopt', create_inference_call(peer.random, size, space.dim))
