"""Times product distances and their gradients in H5 x S5 against geoopt and a Gram form."""

import argparse

import geoopt
import torch
from inputs import sample_points
from timing import measure_min_time
from torch_peers import GeooptSpace, compute_gram_dist2

import torch_geometric_wpm as wpm

space, stereographic = wpm.ProductSpace('H5 x S5'), GeooptSpace('H5 x S5')
weight = torch.tensor([0.8, 0.2], requires_grad=True)
lorentz, sphere = geoopt.Lorentz(), geoopt.Sphere()


def compute_ambient_dist(x, y):
    hyperbolic = lorentz.dist(x[:, None, :6], y[:, :6])
    spherical = sphere.dist(x[:, None, 6:], y[:, 6:])
    return (weight[0] * hyperbolic**2 + weight[1] * spherical**2 + 1e-12).sqrt()


def compute_gram_dist(x, y):
    hyperbolic = compute_gram_dist2(x[:, :6], y[:, :6], hyperbolic=True)
    spherical = compute_gram_dist2(x[:, 6:], y[:, 6:], hyperbolic=False)
    return (weight[0] * hyperbolic + weight[1] * spherical).sqrt()


def create_distortion_loss(dist):
    return lambda x, y, target: (dist(x, y) / target - 1).abs().mean()


def sample_leaf_points(count):
    return sample_points(space, count).requires_grad_()


def sample_ambient_points(count):
    parts = lorentz.projx(torch.randn(count, 6) / 3), sphere.projx(torch.randn(count, 6))
    return torch.cat(parts, 1).detach().requires_grad_()


def print_timings(title, pair_count, runs):
    print(title)
    baseline_seconds = None
    for name, run in runs.items():
        seconds = measure_min_time(run, repeats=3 if 'geoopt' in name and pair_count > 1e6 else 30)
        baseline_seconds = baseline_seconds or seconds
        nanoseconds, ratio = seconds / pair_count * 1e9, seconds / baseline_seconds
        print(f'  {name:<32}{nanoseconds:8.2f} ns per pair {ratio:7.1f}x')


def compare_blocks(row_count, column_count, with_compiled):
    x = sample_leaf_points(row_count)
    y = sample_leaf_points(column_count)
    target = torch.rand(row_count, column_count) + 1
    ambient_inputs = sample_ambient_points(row_count), sample_ambient_points(column_count), target
    ambient_loss, gram_loss = map(create_distortion_loss, [compute_ambient_dist, compute_gram_dist])
    runs = {
        'distortion_loss': lambda: space.distortion_loss(x, y, target, weight).backward(),
        'geoopt Lorentz and Sphere': lambda: ambient_loss(*ambient_inputs).backward(),
        'Gram form': lambda: gram_loss(*ambient_inputs).backward(),
    }
    if with_compiled:
        compiled = torch.compile(gram_loss, dynamic=False)
        runs['Gram form, compiled'] = lambda: compiled(*ambient_inputs).backward()
    print_timings(f'Loss and gradient, {row_count} x {column_count}', target.numel(), runs)
    runs = {
        'cdist': lambda: space.cdist(x, y, weight).backward(target),
        'geoopt Stereographic': lambda: stereographic.cdist(x, y, weight).backward(target),
    }
    print_timings(
        f'Distances, forward and backward, {row_count} x {column_count}', target.numel(), runs
    )


def compare_pairs(count):
    x, y = sample_leaf_points(count), sample_leaf_points(count)
    runs = {
        'dist': lambda: space.dist(x, y, weight).sum().backward(),
        'geoopt Stereographic': lambda: stereographic.dist(x, y, weight).sum().backward(),
    }
    print_timings(f'Paired distances, forward and backward, {count}', count, runs)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--small', action='store_true', help='skip the large inputs')
    parser.add_argument(
        '--no-compile', action='store_true', help='skip torch.compile, which needs a C++ compiler'
    )
    args = parser.parse_args()
    for row_count, column_count in [(512, 4941), (64, 300)][args.small :]:
        compare_blocks(row_count, column_count, not args.no_compile)
    for count in [100_000, 500][args.small :]:
        compare_pairs(count)
