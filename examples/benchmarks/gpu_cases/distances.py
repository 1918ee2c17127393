"""Distances and the distortion loss, forward and backward."""

import torch
from inputs import sample_points
from torch_peers import GeooptSpace, compute_gram_dist2

import torch_geometric_wpm as wpm

SIGNATURES = 'H5 x S5', 'H16 x H16 x S16 x S16'
PAIR_COUNTS = 1000, 1_000_000
BLOCK_SHAPES = (64, 300), (512, 4941), (6000, 6000)


def create_cases(args):
    for signature in SIGNATURES[: 1 if args.tiny else None]:
        space, peer = (cls(signature).to(args.device) for cls in (wpm.ProductSpace, GeooptSpace))
        weight = torch.rand(space.num_factors, device=args.device).add(0.5).requires_grad_()
        for count in PAIR_COUNTS[: 1 if args.tiny else None]:
            yield f'dist, {signature}, {count:,} pairs', compare_pairs(space, peer, weight, count)
        for shape in BLOCK_SHAPES[: 1 if args.tiny else None]:
            for name in 'cdist', 'distortion_loss':
                title = f'{name}, {signature}, {shape[0]:,} x {shape[1]:,}'
                yield title, compare_blocks(name, space, peer, weight, shape, not args.tiny)


def compare_pairs(space, peer, weight, count):
    x, y = (sample_points(space, count).requires_grad_() for _ in range(2))
    upstream = torch.rand(count, device=x.device)
    ours = create_step(lambda: space.dist(x, y, weight), [x, y, weight, space.log_scale], upstream)
    return {
        'ours': ours,
        'our reference': wpm.use_backend('reference')(ours),
        'geoopt': create_step(
            lambda: peer.dist(x, y, weight), [x, y, weight, peer.log_scale], upstream
        ),
    }


def compare_blocks(name, space, peer, weight, shape, with_compiled):
    x, y = (sample_points(space, count).requires_grad_() for count in shape)
    target = torch.rand(shape, device=x.device) + 1
    is_loss = name == 'distortion_loss'
    arguments, upstream = ((target, weight), None) if is_loss else ((weight,), target)

    def create_space_step(space):
        method = getattr(space, name)
        return create_step(
            lambda: method(x, y, *arguments), [x, y, weight, space.log_scale], upstream
        )

    def compute_gram(x_parts, y_parts):
        factors = zip(weight, x_parts, y_parts, space.signature.kinds, strict=True)
        dist = sum(s * compute_gram_dist2(a, b, kind == 'H') for s, a, b, kind in factors).sqrt()
        return (dist / target - 1).abs().mean() if is_loss else dist

    ours = create_space_step(space)
    functions = {'ours': ours, 'our reference': wpm.use_backend('reference')(ours)}
    functions['geoopt'] = create_space_step(peer)
    if with_compiled:
        # This peer is given points on the hyperboloid and the sphere, and learns no curvature.
        torch.compiler.reset()
        compiled = torch.compile(compute_gram, dynamic=False)
        lifted = [lift(space, p) for p in (x, y)]
        leaves = [*lifted[0], *lifted[1], weight]
        functions['Gram form, compiled'] = create_step(lambda: compiled(*lifted), leaves, upstream)
    return functions


def lift(space, x):
    parts = []
    for kappa, part in zip(space.curvature.detach(), x.detach().split(space.dims, 1), strict=True):
        square = kappa * part.square().sum(1, keepdim=True)
        parts.append((torch.cat([1 - square, 2 * part], 1) / (1 + square)).requires_grad_())
    return parts


def create_step(function, leaves, upstream):
    return lambda: torch.autograd.grad(function(), leaves, upstream)
