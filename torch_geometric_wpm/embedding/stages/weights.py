"""Trains the weights of the factors."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...nn import DiffPoolGate
from ...ops import use_backend
from ..problem import Problem
from ..state import State

_STEPS, _NODES = 80, 256
_TOLERANCE = 1.02
_LR = {'gate': 0.03, 'free': 0.3}


def train_weights(
    problem: Problem, device: torch.device, state: State, rng: np.random.Generator
) -> State:
    """Learnable curvatures could cancel any weights. So that the weights are identifiable, every
    factor is first normalised to the same mean squared distance."""
    fit, fixed_radius = state.fits[0].copy(), problem.fixed_radius
    space, num_factors = fit.space, fit.space.num_factors
    if not problem.learns_factor_weights or num_factors == 1:
        return state._replace(weight=[1 / num_factors] * num_factors)

    targets = torch.from_numpy(problem.distances.samples.targets[0][:_NODES, :_NODES].copy())
    points = fit.points[: len(targets)]
    rows, columns = ((targets > 0) & (targets < math.inf)).nonzero()[:: 1 + len(points) // 64].T
    with use_backend('reference'):  # A single call does not repay the compilation of a kernel.
        mean_dist2 = space.factor_dist2(points[rows], points[columns]).mean(0).clamp_min(1e-12)
    scale = (fit.radius**2 * mean_dist2).sum() / mean_dist2
    if fixed_radius is not None:
        scale = fixed_radius.clamp(1e-6, 1e6).float() ** 2

    def compute_loss(weight: Tensor, smoothing: float = 0.0) -> Tensor:
        return space.distortion_loss(
            points, points, targets, weight, squared=problem.squared, smoothing=smoothing
        )

    parameters, forward = _create_model(problem, num_factors, device, rng)
    optimizer = torch.optim.Adam(parameters, betas=(0.7, 0.9), fused=True)
    with torch.enable_grad():
        for step in range(_STEPS):
            optimizer.param_groups[0]['lr'] = _LR[problem.weighting] * (1 - step / _STEPS) ** 2
            optimizer.zero_grad()
            weight, auxiliary_loss = forward()
            (compute_loss(weight * scale, smoothing=0.02) + auxiliary_loss).backward()
            optimizer.step()

    weight = forward()[0].clamp_min(1e-12)
    # A softmax cannot reach the 0 of an unused factor. Then the radii of the search are kept: the
    # curvatures compensate for the weights or, if they are fixed, the radii determine the weights.
    if compute_loss(weight * scale) < _TOLERANCE * compute_loss(fit.radius**2):
        fit.radius_state[0] = (weight * scale).log() / 2
    if fixed_radius is not None:
        weight = (2 * (fit.radius / fixed_radius).log()).softmax(0).clamp_min(1e-30)
    return state._replace(fits=[fit], weight=weight.tolist())


def _create_model(
    problem: Problem, num_factors: int, device: torch.device, rng: np.random.Generator
) -> tuple[list[Tensor], Callable[[], tuple[Tensor, Tensor | float]]]:
    """Returns the parameters, and a function that computes the weights and an auxiliary loss."""
    if problem.weighting == 'free':
        logits = torch.zeros(num_factors, dtype=torch.float32, requires_grad=True)
        return [logits], lambda: (logits.softmax(0), 0.0)

    with torch.device('meta'):  # Leaves the global random state unchanged.
        gate = DiffPoolGate(0, num_factors)
    for parameter in gate.to_empty(device=device).float().parameters():
        std = parameter.size(1) ** -0.5 / 2 if parameter.dim() == 2 else 0
        parameter.copy_(torch.from_numpy(rng.normal(size=parameter.shape) * std))
    edge_index = problem.distances.edge_index.to(device)
    edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
    graph = gate.prepare(None, edge_index, num_nodes=problem.distances.num_nodes)

    @use_backend('reference')  # So few steps do not repay the compilation of a kernel.
    def forward() -> tuple[Tensor, Tensor]:
        weight, link, entropy = gate.weigh(*graph)
        return weight[0].cpu(), (link + entropy).cpu()

    return list(gate.parameters()), forward
