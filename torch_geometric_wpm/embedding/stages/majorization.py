"""Stress majorization in float64, for edge lengths that span many orders of magnitude.

Float32 cannot resolve the short edges. They also make the loss ill-conditioned: their gradients
dominate, so first-order steps can neither translate nor reorient a cluster of close nodes.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..problem import Problem
from ..state import Fit

_STEPS = 40


def majorize_stress(problem: Problem, fit: Fit, fixed_points: Tensor | None = None) -> Tensor:
    """Returns the float64 iterate with the lowest loss, or `fit.points` if none is 1% better.
    `fixed_points` replace the first points in full precision, and do not move."""
    if not problem.distances.allows_float64:
        return fit.points
    fit = fit.to('cpu')
    space, points, radius = fit.space, fit.points.double(), fit.radius.double()
    free = slice(0 if fixed_points is None else len(fixed_points), None)
    if fixed_points is not None:
        points = torch.cat([fixed_points, points[free]])
    targets = torch.from_numpy(problem.distances.compute_exact_matrix()).nan_to_num(posinf=0)
    mask = targets > 0
    node_weight = None if fit.node_weight is None else fit.node_weight.double()
    weight = radius**2 if node_weight is None else node_weight * radius**2
    options: dict[str, Any] = {'weight' if node_weight is None else 'node_weight': weight}

    def compute_residuals(points: Tensor) -> Tensor:
        return (space.cdist(points, points, **options) - targets) * mask

    def compute_errors(residuals: Tensor) -> Tensor:
        return ((1 + residuals[mask] / targets[mask]) ** (2 if problem.squared else 1) - 1).abs()

    is_extreme = ((targets < max(0.03, 1e-4 * targets.max().item())) | (targets > 1e4))[mask]
    if not is_extreme.any():
        return fit.points
    errors = compute_errors(compute_residuals(points))
    best, best_loss = fit.points, 0.99 * errors.mean()
    # The cost is quadratic, so a large graph needs a tenth of its loss in extreme distances.
    if best_loss < 1e-4 or (len(points) > 100 and errors[is_extreme].sum() < errors.sum() / 10):
        return fit.points
    # Errors are relative to `max(target, floor)`. Under a high floor the distant nodes orient each
    # cluster; lowering it then fits one scale after the other.
    floors = np.geomspace(targets.max().item(), targets[mask].min().item(), _STEPS)
    for floor in [*floors, *floors[-1:].repeat(_STEPS // 2)]:
        with torch.enable_grad():
            residuals = compute_residuals(variable := points.clone().requires_grad_())
        scale = targets.clamp_min(floor)
        weights = mask / (scale * residuals.abs().maximum(0.01 * scale))  # Reweighted for L1.
        grad = torch.autograd.grad(residuals, variable, weights * residuals / 2)[0]
        # The Laplacian is the Hessian bound in flat space. Damping accounts for the curvature.
        damping = (targets**2 * (space.curvature.abs() / weight).max()).clamp(1e-12, 1)
        laplacian = (weights * (1 + damping)).sum(1).clamp_min(1e-30).diag() - weights
        frame = (1 + space.curvature * space.layout.square(points)) / (2 * weight.sqrt())
        step, scaled_grad = torch.zeros_like(points), space.layout.scale(grad, frame)
        step[free] = torch.linalg.solve(laplacian[free, free], scaled_grad[free])
        for step_size in 1, 1 / 4, 1 / 16:
            candidate = space.expmap(points, space.layout.scale(step, -step_size * frame))
            new_residuals = compute_residuals(candidate)
            if (weights * (new_residuals**2 - residuals**2)).sum() < 0:
                points = candidate
                if (loss := compute_errors(new_residuals).mean()) < best_loss:
                    best, best_loss = points, loss
                break
    return best
