"""Initial points: from classical scaling, from an earlier fit, or from a fit of fewer nodes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..geometry import ProductSpace, Signature
from ..ops import use_backend
from .state import Fit, make_unit_space

_LANDMARK_COUNT = 128
_RADIUS_RANGE = {'H': (0.1, 0.5), 'S': (0.3, 0.8), 'E': (1.0, 1.0)}


class InitialFit(NamedTuple):
    fit: Fit
    lr_scale: float


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def compute_classical_scaling(targets: np.ndarray) -> np.ndarray:
    """Euclidean coordinates (`mds`) from the distances to landmarks, by descending variance."""
    dist = targets[:, :_LANDMARK_COUNT].astype(np.float64)
    squares = np.minimum(dist, dist[dist < np.inf].max()) ** 2
    squares -= squares[:_LANDMARK_COUNT].mean(0)
    squares -= squares.mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(-0.5 * squares[:_LANDMARK_COUNT])
    kept = np.flatnonzero(values > 1e-9 * abs(values[-1]))[::-1]
    # The sign of an eigenvector depends on the LAPACK implementation.
    axes = vectors[:, kept] * np.where(vectors[0, kept] < 0, -1, 1) / np.sqrt(values[kept])
    return (-0.5 * squares @ axes).round(6)


def init_curved(space: ProductSpace, mds: np.ndarray, rng: np.random.Generator) -> InitialFit:
    radius = [sample_log_uniform(rng, *_RADIUS_RANGE[kind]) for kind in space.signature.kinds]
    return InitialFit(_map_to_space(space, mds, _to_tensor(radius), 0.1, rng), 1)


def init_flat(space: ProductSpace, mds: np.ndarray, rng: np.random.Generator) -> InitialFit:
    """Uses large radii and little noise, for a graph that is almost Euclidean."""
    radius = [sample_log_uniform(rng, 2, 5) for _ in space.dims]
    return InitialFit(_map_to_space(space, mds, _to_tensor(radius), 0.005, rng), 0.08)


def init_subspace(space: ProductSpace, mds: np.ndarray, rng: np.random.Generator) -> InitialFit:
    """Uses a few coordinates of a few factors. The others are 0, and so is their gradient."""
    size = int(rng.choice([2, 3, 5]))
    factors = rng.permutation(space.num_factors)[: rng.integers(1, 10 // size + 1)].tolist()
    dims = tuple(min(space.dims[k], size) for k in factors)
    signature = Signature(tuple(space.signature.kinds[k] for k in factors), dims)
    init = init_flat if rng.random() < 0.3 else init_curved
    fit, lr_scale = init(make_unit_space(signature, space.p), mds, rng)
    points, radius = (
        _to_tensor(np.zeros((len(mds), space.dim))),
        _to_tensor([0.3] * len(space.dims)),
    )
    for k, block in zip(factors, fit.points.split(dims, dim=1), strict=True):
        points.narrow(1, space.signature.bounds[k], block.size(1)).copy_(block)
    radius[factors] = fit.radius
    return InitialFit(Fit.from_points(space, points, radius), lr_scale)


@use_backend('reference')  # A kernel for each candidate space would delay the first call.
def _map_to_space(
    space: ProductSpace, mds: np.ndarray, radius: Tensor, noise: float, rng: np.random.Generator
) -> Fit:
    rotation = np.linalg.qr(rng.normal(size=(space.dim, min(space.dim, mds.shape[1]))))[0]
    flat = mds[:, : rotation.shape[1]] @ rotation.T * space.num_factors ** (0.5 - 1 / space.p)
    flat += rng.normal(size=flat.shape) * noise / space.dim**0.5
    points = space.expmap0(space.layout.scale(_to_tensor(flat), 0.5 / radius))
    return Fit.from_points(space, points, radius)


def init_spherical(space: ProductSpace, mds: np.ndarray, rng: np.random.Generator) -> InitialFit:
    """Projects the principal axes onto the spheres, since descent cannot wind a cycle round one."""
    fit = init_curved(space, mds * 0.1, rng).fit
    points, radius, first_axis = fit.points, fit.radius, 0
    for k in rng.permutation([k for k, kind in enumerate(space.signature.kinds) if kind == 'S']):
        dim, start = space.dims[k], space.signature.bounds[k]
        axes = rng.normal(size=(len(mds), dim + 1)) * 1e-3
        principal = mds[:, first_axis : first_axis + dim + 1]
        axes[:, : principal.shape[1]] += principal
        norm = np.linalg.norm(axes, axis=1, keepdims=True)
        points[:, start : start + dim] = _to_tensor(axes[:, :-1] / (norm + axes[:, -1:] + 1e-6))
        radius[k] = 0.7 * float(norm.mean())
        first_axis += dim + 1
    return InitialFit(Fit.from_points(space, points, radius), 0.5)


def mutate_fit(fit: Fit, rng: np.random.Generator) -> InitialFit:
    """Copies `fit`: unchanged, flattened in one or all factors, or with one reinitialised."""
    space, k = fit.space, rng.integers(fit.space.num_factors)
    lr_scale = sample_log_uniform(rng, min(max(0.03, fit.loss[0] / 0.04), 1), 1)
    mutation, growth = rng.choice(['none', 'reset', 'one', 'all']), sample_log_uniform(rng, 1.1, 3)
    if mutation in ('one', 'all'):
        mask = (torch.arange(space.num_factors) == k) | (mutation == 'all')
        return InitialFit(flatten_fit(fit, torch.where(mask, growth, 1.0)), lr_scale)
    points, radius, kind = fit.points.clone(), fit.radius, space.signature.kinds[k]
    if mutation == 'reset' and space.num_factors > 1:
        block = points[:, space.signature.bounds[k] : space.signature.bounds[k + 1]]
        block[:] = _to_tensor(rng.normal(size=block.shape) * 0.03)
        low, high = _RADIUS_RANGE[kind]
        radius[k] = sample_log_uniform(rng, low / 3 if kind == 'H' else low, high)
    return InitialFit(Fit.from_points(space, points, radius, fit.node_weight), lr_scale)


def flatten_fit(fit: Fit, growth: Tensor | float) -> Fit:
    """Multiplies the hyperbolic radii, which noisy steps shrink, so that subtrees can reorder."""
    return fit.scale_radius(torch.where(fit.space.curvature < 0, growth, 1.0).float())


def extend_fit(fit: Fit, nearest: np.ndarray, rng: np.random.Generator) -> Fit:
    """Initialises node `i` next to point `nearest[i]` of `fit`, or next to the origin for −1."""
    space = fit.space
    anchors = torch.cat([fit.points, fit.points.new_zeros(1, space.dim)])
    points = anchors[nearest]
    for chunk in points.split(2**16):
        noise = _to_tensor(rng.normal(size=chunk.shape) * 1e-4)  # Equal points have no gradient.
        chunk[:] = space.mobius_add(chunk, space.expmap0(space.layout.scale(noise, 1 / fit.radius)))
    node_weight = fit.node_weight
    if node_weight is not None:
        node_weight = torch.cat([node_weight, node_weight.mean(0, keepdim=True)])[nearest]
    return Fit.from_points(space, points, fit.radius, node_weight)


def _to_tensor(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
