"""Weighted product distances, and the losses and scores that are built on them."""

import math
from typing import Any

import torch
from torch import Tensor

from ..layout import Layout
from .stereographic import factor_dist2


def dist(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None,
    kappa: Tensor,
    layout: Layout,
    p: float,
    squared: bool,
) -> Tensor:
    """‖(√weight_k · d_k)_k‖_p, or its square."""
    parts = factor_dist2(x, y, kappa, layout)
    dist2 = squared_norm(parts if weight is None else parts * weight, layout, p)
    return dist2 if squared else safe_power(dist2, 0.5)


def combine_weights(weight: Tensor | None, x_weight: Tensor | None, y_weight: Tensor | None) -> Any:
    """The weight of a pair: `weight` times the geometric mean of its two node weights."""
    if x_weight is None or y_weight is None:
        return weight
    x_root = safe_power(x_weight, 0.5)
    return (x_root if weight is None else x_root * weight).clone() * safe_power(y_weight, 0.5)


def node_dist(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None,
    x_weight: Tensor | None,
    y_weight: Tensor | None,
    kappa: Tensor,
    layout: Layout,
    p: float,
    squared: bool,
) -> Tensor:
    """`dist` between points that may have weights of their own."""
    return dist(x, y, combine_weights(weight, x_weight, y_weight), kappa, layout, p, squared)


def distortion(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None,
    x_weight: Tensor | None,
    y_weight: Tensor | None,
    target: Tensor,
    smoothing: Tensor | None,
    kappa: Tensor,
    layout: Layout,
    p: float,
    squared: bool,
) -> tuple[Tensor, Tensor]:
    """The Huber loss of `dist / target - 1`, and 1 for a pair that counts: one whose target is
    neither 0 nor ∞."""
    is_counted = (target != 0) & (target != math.inf)
    target = target.where(is_counted, 1)
    weight = combine_weights(weight, x_weight, y_weight)
    ratio = dist(x, y, weight, kappa, layout, p, squared) / (target.square() if squared else target)
    error = (ratio - 1).where(is_counted, 0)
    loss = error.abs() if smoothing is None else _huber(error, smoothing)
    return loss, is_counted.to(loss.dtype)


def score(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None,
    x_bias: Tensor | None,
    y_bias: Tensor | None,
    kappa: Tensor,
    layout: Layout,
    p: float,
) -> Tensor:
    """`x_bias + y_bias - dist²`."""
    value = -dist(x, y, weight, kappa, layout, p, True)
    for bias in y_bias, x_bias:
        value = value if bias is None else value + bias
    return value


def _huber(error: Tensor, smoothing: Tensor) -> Tensor:
    slope = (error / smoothing).clamp(-1, 1)
    loss = slope * (error - slope * (smoothing / 2))
    if isinstance(loss, Tensor):
        return loss
    return loss.with_derivatives(error, slope, smoothing, slope.square() * -0.5)


def squared_norm(squares: Tensor, layout: Layout, p: float) -> Tensor:
    """The squared p-norm, from the squares of its entries."""
    if len(layout.dims) == 1 or p == 2:
        return layout.sum_factors(squares)
    if p == 1:
        return layout.sum_factors(safe_power(squares, 0.5)).square()
    largest = layout.max_factors(squares)
    if p == math.inf:
        is_largest = (squares == largest).to(squares.dtype)
        return layout.sum_factors(squares * is_largest) / layout.sum_factors(is_largest)
    unit = largest.clamp_min(torch.finfo(largest.dtype).tiny ** 0.75)  # So that no power overflows.
    powers = safe_power((squares / unit).clone(), p / 2)
    return unit * safe_power(layout.sum_factors(powers), 2 / p)


def safe_power(base: Tensor, exponent: float) -> Tensor:
    """A power with gradient 0 at 0: between equal points, the only symmetric subgradient."""
    is_zero = base < torch.finfo(base.dtype).tiny
    return base.where(~is_zero, 1).pow(exponent).where(~is_zero, 0)
