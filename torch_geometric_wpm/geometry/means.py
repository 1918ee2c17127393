"""Weighted midpoints and Fréchet means, of segments and along the axes of a tensor."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..ops import Curvature, Layout
from ..ops.reference.ambient import compute_antipode, compute_transverse_hessian
from ..ops.reference.stereographic import scale_curvature
from ..utils.modes import has_values, is_eager

# Kernels add rows in sequence, so a long sum is split into blocks to limit its rounding error.
_BLOCK_SIZE = 256


class Groups(NamedTuple):
    """The operands of a reduction, as groups of equal size."""

    x: Tensor  # [group_count, count, dim]
    weight: Tensor  # [group_count, count]
    kappa: Curvature  # [num_factors] or [group_count, 1, num_factors]
    layout: Layout
    output_shape: list[int]


def group_points(
    x: Tensor,
    weights: Tensor | None,
    reducedim: Sequence[int] | int | None,
    keepdim: bool,
    kappa: Curvature,
    layout: Layout,
) -> Groups:
    """Broadcasts the operands, and merges the axes of `reducedim` and the remaining ones."""
    x = x if x.dtype == torch.float64 else x.float()
    weights = x.new_ones(()) if weights is None else torch.as_tensor(weights, dtype=x.dtype).to(x)
    try:
        shape = torch.broadcast_shapes(x.shape[:-1], weights.shape, kappa.initial.shape[:-1])
    except RuntimeError:
        given = ', '.join(str(list(tensor.shape)) for tensor in (x, weights, kappa.initial))
        raise ValueError(f"Points, 'weights' and curvatures do not broadcast: {given}") from None
    axes = range(len(shape))
    requested = axes if reducedim is None else reducedim
    requested = [requested] if isinstance(requested, int) else list(requested)
    reduced = [axis for axis in axes if axis in requested or axis - len(shape) - 1 in requested]
    if len(reduced) != len(requested):
        raise ValueError(
            f"'reducedim' must hold distinct axes of {[*shape, x.size(-1)]} other than the last, "
            f'got {requested}'
        )
    kept = [axis for axis in axes if axis not in reduced]
    group_count, count = (math.prod([shape[axis] for axis in part]) for part in (kept, reduced))
    collapsed = [1 if axis in reduced else shape[axis] for axis in axes]

    def regroup(tensor: Tensor, sizes: Sequence[int], row_count: int) -> Tensor:
        tensor = tensor.expand(*sizes, -1).permute(*kept, *reduced, -1)
        return tensor.reshape(group_count, row_count, tensor.size(-1))

    if kappa.initial.dim() > 1:
        if list(torch.broadcast_shapes(kappa.initial.shape[:-1], collapsed)) != collapsed:
            raise ValueError(
                f"'curvature' must not vary along the reduced axes {reduced}, "
                f'got the shape {list(kappa.initial.shape)}'
            )
        kappa = Curvature(regroup(kappa.initial, collapsed, 1), None)
    weights = regroup(weights.unsqueeze(-1), shape, count).squeeze(-1)
    output_shape = [*(collapsed if keepdim else [shape[axis] for axis in kept]), x.size(-1)]
    return Groups(regroup(x, shape, count), weights, kappa, layout, output_shape)


def compute_segment_midpoints(
    x: Tensor,
    weight: Tensor,
    index: Tensor,
    size: int,
    kappa: Curvature,
    layout: Layout,
    block_count: int = 1,
) -> Tensor:
    """The midpoints of `size` segments. `index` assigns each row of `x` to one of the `block_count`
    consecutive blocks of a segment. `kappa` is shared, or has a row for each segment."""

    def merge_blocks(sums: Tensor) -> Tensor:
        return sums if block_count == 1 else sums.unflatten(0, (size, block_count)).sum(1)

    row_kappa, total_block_count = kappa, size * block_count
    if kappa.initial.dim() > 1:
        row_kappa = Curvature(kappa.initial.index_select(0, index // block_count), None)
    sums = ops.first_moment(x, weight, row_kappa, layout, index=[index], size=total_block_count)
    first, mass = map(merge_blocks, sums)
    # The result does not depend on the center, which only limits the rounding error.
    center = layout.scale(first.detach(), 1 / mass.detach().clamp_min(1e-30))
    centers = center if block_count == 1 else center.repeat_interleave(block_count, 0)
    second = ops.second_moment(
        x, centers, weight, row_kappa, layout, index=[index], size=total_block_count
    )
    total = merge_blocks(weight.new_zeros(total_block_count).index_add(0, index, weight))
    return ops.normalize_moments(first, merge_blocks(second), center, total, kappa, layout)


def compute_group_midpoints(x: Tensor, weight: Tensor, kappa: Curvature, layout: Layout) -> Tensor:
    """The midpoints of the operands in `Groups`, as `[group_count, 1, dim]`."""
    group_count, count = weight.shape
    block_count = count // _BLOCK_SIZE + 1
    index = torch.arange(count, device=x.device) // _BLOCK_SIZE
    if group_count != 1:
        index = (
            torch.arange(group_count, device=x.device)[:, None] * block_count + index
        ).flatten()
    if kappa.initial.dim() > 1:
        kappa = Curvature(kappa.initial.squeeze(1), None)
    return compute_segment_midpoints(
        x.flatten(0, 1), weight.flatten(), index, group_count, kappa, layout, block_count
    ).unsqueeze(1)


def compute_weighted_midpoint(groups: Groups, lincomb: bool, posweight: bool) -> Tensor:
    x, weight, kappa, layout, output_shape = groups
    if posweight:
        antipode = compute_antipode(x, evaluate_curvature(kappa, x), layout)
        x, weight = antipode.where(weight.unsqueeze(-1) < 0, x), weight.abs()
    midpoint = compute_group_midpoints(x, _normalize_weight(weight), kappa, layout)
    if lincomb:
        tangent = ops.logmap0(midpoint, kappa, layout) * weight.sum(1)[:, None, None]
        midpoint = ops.expmap0(tangent, kappa, layout)
    return midpoint.reshape(output_shape)


def compute_frechet_mean(groups: Groups, max_iterations: int) -> Tensor:
    """Gradient descent from the midpoint, with a step size that the Hessian bounds."""
    x, weight, kappa, layout, output_shape = groups
    weight = _normalize_weight(weight).unsqueeze(-1)
    with torch.no_grad():
        curvature = evaluate_curvature(kappa, x)
        mean = compute_group_midpoints(x, weight.squeeze(-1), kappa, layout)
        for _ in range(max_iterations):
            terms = weight * ops.logmap(mean, x, kappa, layout)
            hessian = compute_transverse_hessian(
                ops.factor_dist2(mean, x, kappa, layout), curvature
            )
            bound = (weight * hessian).sum(1, keepdim=True).clamp_min(1)
            step = layout.scale(terms.sum(1, keepdim=True), 1 / bound)
            mean = ops.expmap(mean, step, kappa, layout)
            if is_eager() and has_values(x):
                magnitude = layout.max_magnitude(terms.abs().sum(1, keepdim=True) + mean.abs())
                if (layout.max_magnitude(step) <= 2 * torch.finfo(x.dtype).eps * magnitude).all():
                    break
    operands = [tensor for tensor in (x, weight, *kappa) if tensor is not None]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands):
        step = _compute_newton_step(mean, x, weight, kappa, layout)
        mean = mean + (step - step.detach())  # Implicit differentiation of the optimum.
    return mean.reshape(output_shape)


def evaluate_curvature(kappa: Curvature, like: Tensor) -> Tensor:
    """The operand as a tensor of the dtype and device of `like`."""
    initial, log_scale = kappa
    return initial.to(like) if log_scale is None else scale_curvature(initial, log_scale).to(like)


def _normalize_weight(weight: Tensor) -> Tensor:
    total = weight.abs().sum(1, keepdim=True)
    return weight / total.where(total > 0, 1)


def _compute_newton_step(
    mean: Tensor, x: Tensor, weight: Tensor, kappa: Curvature, layout: Layout
) -> Tensor:
    """The step for the weighted sum of squared distances, with a constant Hessian."""
    tangent = ops.logmap(mean, x, kappa, layout)
    descents = (weight * tangent).sum(1).split(layout.dims, -1)
    tangent, weight = tangent.detach(), weight.detach()
    with torch.no_grad():
        dist2 = ops.factor_dist2(mean, x, kappa, layout)
        transverse = compute_transverse_hessian(dist2, evaluate_curvature(kappa, x))
    steps = []
    for factor, (v, descent) in enumerate(
        zip(tangent.split(layout.dims, -1), descents, strict=True)
    ):
        unit, across = torch.nn.functional.normalize(v, dim=-1), transverse[..., factor, None]
        with torch.autocast(x.device.type, enabled=False):
            hessian = (unit * (weight * (1 - across))).mT @ unit
        # The last term keeps it invertible for a group without weight.
        hessian.diagonal(0, -2, -1).add_((weight * across).sum(1) + torch.finfo(x.dtype).eps)
        steps.append(torch.linalg.solve_ex(hessian, descent.unsqueeze(-1))[0].mT)
    return torch.cat(steps, -1)
