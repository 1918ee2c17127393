"""Projects the factors of a space to the plane."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...geometry import ProductSpace
from .protocol import Plottable, is_hierarchy

_MAX_FACTORS = 10  # Two one-dimensional factors share a panel.
_MAX_TANGENT_NORM = 1.8  # Points further out would be drawn on the boundary of the disc.


class Projection(NamedTuple):
    xy: np.ndarray  # [num_nodes, 2]
    arcs: np.ndarray  # [num_edges, point_count, 2]
    title: str
    is_round: bool  # Whether it lies in the unit disc.


def group_factors(emb: Plottable) -> list[list[int]]:
    """The factors with the largest shares, in order, as one list for each panel."""
    shown = emb.share.argsort(descending=True, stable=True)[:_MAX_FACTORS].sort().values.tolist()
    lines = [k for k in shown if emb.space.dims[k] == 1 and emb.space.signature.kinds[k] != 'S']
    pairs = [lines[start : start + 2] for start in range(0, len(lines), 2)]
    return sorted([[k] for k in shown if k not in lines] + pairs)


def project_factors(emb: Plottable, factors: list[int], edges: Tensor) -> Projection:
    signature, k = emb.space.signature, factors[0]
    kind, dim, kappa = signature.kinds[k], signature.dims[k], float(emb.space.curvature[k])
    title = ', '.join(f'{signature.names[k]} ({emb.share[k]:.0%})' for k in factors)
    title = title if emb.space.num_factors > 1 else signature.names[k]
    title += ', projected' if dim > 2 and kind != 'S' else ''
    if kappa == 0 or (kind == 'H' and dim == 1):
        tangent = emb.space.logmap0(emb.points).double().split(signature.dims, dim=1)
        flat = torch.cat([2 * emb.weight[k].sqrt() * tangent[k] for k in factors], dim=1)
        xy = _project_to_plane(flat - flat.mean(0))
        return Projection(xy.numpy(), xy[edges.T].numpy(), title, False)

    unit = emb.points.double().split(signature.dims, dim=1)[k] * abs(kappa) ** 0.5
    step_count = 24 if edges.size(1) < 2000 else 10
    steps = torch.linspace(0, 1, step_count, dtype=unit.dtype)[:, None, None]
    if kind == 'H':
        xy, shrinkage = _project_to_disc(unit, is_centered=is_hierarchy(emb))
        arcs = ProductSpace('H2', learnable=False).geodesic(steps, xy[edges[0]], xy[edges[1]])
        title += '\nPoincaré disc' + (f', radii shrunk {shrinkage:.1f}x' if shrinkage > 1 else '')
    else:
        square = unit.square().sum(1, keepdim=True)
        ambient = torch.cat([2 * unit, 1 - square], dim=1) / (1 + square)
        # Projects along the mean direction or, if there is none, onto the principal axes.
        mean, view = ambient.mean(0), ambient
        if dim > 1 and mean.norm() >= 0.3:
            view = ambient - (ambient @ mean / mean.dot(mean))[:, None] * mean
        xy = _project_to_plane(view)
        chords = ambient[edges[0]].lerp(ambient[edges[1]], steps).norm(dim=2, keepdim=True)
        arcs = xy[edges[0]].lerp(xy[edges[1]], steps) / chords.clamp_min(1e-9)
        title += '\ncircle' if dim == 1 else '\nsphere, seen from outside'
    return Projection(xy.numpy(), arcs.transpose(0, 1).numpy(), title, True)


def _project_to_disc(points: Tensor, is_centered: bool) -> tuple[Tensor, float]:
    """Centres points of a unit ball and projects them to a disc. Distances from the centre are
    divided by the returned factor."""
    ball = ProductSpace(f'H{points.size(1)}', learnable=False)
    sample, center = points[:: 1 + len(points) // 2000], torch.zeros_like(points[0])
    for _ in range(0 if is_centered else 30):
        center = ball.expmap(center, ball.logmap(center, sample).mean(0) / 8)
    tangent = ball.logmap0(ball.mobius_add(-center, points))
    norm = tangent.norm(dim=1, keepdim=True)
    shrinkage = max(1, float(norm.max()) / _MAX_TANGENT_NORM)
    direction = torch.nn.functional.normalize(_project_to_plane(tangent), dim=1)
    return direction * (norm / shrinkage).tanh(), shrinkage


def _project_to_plane(vectors: Tensor) -> Tensor:
    """The coordinates along the two principal axes through the origin."""
    if vectors.size(1) <= 2:
        return torch.nn.functional.pad(vectors, (0, 2 - vectors.size(1)))
    return vectors @ torch.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -2:].flip(1)
