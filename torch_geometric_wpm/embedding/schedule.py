"""Learning rate schedules. Lengths are in units of the median distance."""

import math
from typing import NamedTuple

import numpy as np

LOSS_RANGE = 0.002, 0.04  # In which the step size of fine-tuning follows the loss.
_MAX_EXACT_P = 16  # Up to it, the exact loss is smooth enough.
_FINAL_SOFTNESS = 0.004
_NODE_LR_RATIO = 0.4  # The step of the node weights, relative to that of the points.


class Schedule(NamedTuple):
    step_count: int
    lr: float
    radius_lr: float
    smoothing: tuple[float, float]
    radius_delay: float  # Large steps bias points outwards, so radii are frozen for this fraction.
    initial_p: float  # A large p has many local minima, so it is approached as if from this one.

    def to_array(self, p: float, min_length: float, learns_radius: bool) -> np.ndarray:
        """One row for each step: the learning rates of points and radii, the smoothing, the
        softness of a large p, the minimum target and the learning rate of the node weights.
        Targets below the step size cause oscillation, so they are clamped to it."""
        t = (np.arange(self.step_count) + 0.5) / self.step_count
        decay = (1 + np.cos(np.pi * t)) / 2
        first, last = self.smoothing
        annealed_p = self.initial_p * 4 ** (t / 0.8)
        is_soft = (t < (1 if p == math.inf else 0.8)) & is_annealed_norm(p)
        lr = self.lr * decay ** max(1.5, -0.75 * math.log10(min_length))
        columns = [
            lr * np.minimum(1, 50 * t),
            self.radius_lr * decay**0.5 * (t > self.radius_delay) * learns_radius,
            first * (last / first) ** t,
            np.where(t < 0.8, 2.5 / annealed_p, _FINAL_SOFTNESS) * is_soft,
            np.where(lr > min_length, lr, 0),
            lr * np.minimum(1, 50 * t) * _NODE_LR_RATIO,
        ]
        return np.stack(columns, axis=1)


def is_annealed_norm(p: float) -> bool:
    """Whether the loss is so rough that one long run with large steps beats many restarts."""
    return p > _MAX_EXACT_P


def make_finetuning_schedule(step_count: int, loss: float, p: float, lr_scale: float) -> Schedule:
    """Stays near the current local minimum: step size and smoothing are proportional to `loss`.
    An `lr_scale` above 1 also lets nodes swap positions."""
    loss = min(max(loss, LOSS_RANGE[0]), LOSS_RANGE[1])
    lr, smoothing, initial_p = lr_scale * loss, min(2 * lr_scale, 4) * loss, 16
    if is_annealed_norm(p) and lr_scale > 1:
        lr, smoothing, initial_p = min(12 * lr, 0.08), min(3 * smoothing, 0.08), 11
    radius_lr = min(10 / step_count, 0.002)
    return Schedule(step_count, lr, radius_lr, (smoothing, loss / 16), 0.75, initial_p)
