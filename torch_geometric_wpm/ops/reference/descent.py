"""The step of `embed`, for points in factors of curvature −1, 0 or 1. The weight of a factor is
its squared radius, and `average_rate` is the weight of the newest term in a mean square."""

import math

from torch import Tensor

from ..layout import Layout
from .distance import combine_weights, distortion
from .stereographic import conformal_factor, factor_dist2, mobius_step

_MAX_STEP = 0.5  # In the coordinates of a curved factor, at its origin.
_MOMENTUM = 0.9
_MAX_RADIUS_GRAD = 1e18  # Its square is finite in float32.
_LOG_RADIUS_RANGE = -9.0, 6.0
_MIN_ROOT = 0.02  # Of a node weight. At 0 its gradient would vanish.


def batch_distortion(
    x: Tensor,
    y: Tensor,
    weight: Tensor,
    x_weight: Tensor | None,
    y_weight: Tensor | None,
    target: Tensor,
    min_target: Tensor,
    smoothing: Tensor,
    softness: Tensor | None,
    kappa: Tensor,
    layout: Layout,
    p: float,
    squared: bool,
) -> Tensor:
    """`distortion`, with nonzero targets clamped to `min_target`. If `softness` is given and `p`
    is above 2, only the gradient of the result has a meaning: see `_spread_gradient`."""
    target = target.clamp_min(min_target).where(target != 0, 0)
    if softness is None or p <= 2:
        weights = weight, x_weight, y_weight
        return distortion(x, y, *weights, target, smoothing, kappa, layout, p, squared)[0]
    if set(layout.kinds) == {'E'}:  # The points can take any scale, and this saves a sum.
        weight = weight.detach()
    squares = factor_dist2(x, y, kappa, layout) * combine_weights(weight, x_weight, y_weight)
    return _spread_gradient(squares, target, smoothing, softness, layout, squared)


def _spread_gradient(
    squares: Tensor,
    target: Tensor,
    smoothing: Tensor,
    softness: Tensor,
    layout: Layout,
    squared: bool,
) -> Tensor:
    """A surrogate of the distortion under p = ∞, whose exact gradient reaches only the largest of
    `squares` and so has many local minima. Here every factor gets a part of that gradient if it
    is within the fraction `softness` of the largest, or exceeds the target by itself."""
    is_counted = (target != 0) & (target != math.inf)
    target2 = target.where(is_counted, 1).square()
    largest = layout.max_factors(squares).clamp_min(1e-18)
    ratio = largest / target2 if squared else (largest / target2).sqrt()
    slope = ((ratio - 1) / smoothing).clamp(-1, 1).where(is_counted, 0)
    threshold = (largest * (1 - softness)).clamp_max(target2)
    scale = slope * ratio * (1 if squared else 0.5) / (largest * (largest - threshold))
    return layout.sum_factors(
        ((squares - threshold).clamp_min(0) * scale.clone()).detach() * squares
    )


def update_points(
    x: Tensor,
    grad: Tensor,
    mean_square: Tensor,
    weight: Tensor,
    lr: Tensor,
    average_rate: Tensor,
    kappa: Tensor,
    layout: Layout,
) -> tuple[Tensor, Tensor]:
    """Riemannian RMSprop. The gradient is taken in an orthonormal frame of the weighted product,
    so that `lr` is a distance in every factor."""
    inverse_radius = weight.rsqrt()
    grad = layout.scale(grad, conformal_factor(x, kappa, layout) * inverse_radius)
    norm2 = layout.square(grad)
    mean_square = _average(mean_square, layout.sum_factors(norm2), average_rate).clamp_min(1e-20)
    scale = mean_square.rsqrt() * (inverse_radius * lr * -0.5)
    excess = (norm2 * scale * scale / _MAX_STEP**2).clamp_min(1).where(layout.is_curved(kappa), 1)
    return mobius_step(x, layout.scale(grad, scale * excess.rsqrt()), kappa, layout), mean_square


def update_node_weights(
    node_weight: Tensor,
    grad: Tensor,
    mean_square: Tensor,
    lr: Tensor,
    average_rate: Tensor,
    layout: Layout,
) -> tuple[Tensor, Tensor]:
    """RMSprop on the square roots of a node's weights, which form a unit vector."""
    root = node_weight.sqrt()
    grad = root * (grad - layout.sum_factors(grad * node_weight))
    norm2 = layout.sum_factors(grad.square())
    mean_square = _average(mean_square, norm2, average_rate).clamp_min(1e-20)
    squares = (root - grad * (lr * mean_square.rsqrt())).clamp_min(_MIN_ROOT).square()
    return squares / layout.sum_factors(squares), mean_square


def update_radii(
    log_radius: Tensor,
    momentum: Tensor,
    mean_square: Tensor,
    weight_grad: Tensor,
    lr: Tensor,
    average_rate: Tensor,
    layout: Layout,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Adam on the log radii. Returns its new state, and the new weights."""
    grad = (weight_grad * (2 * log_radius).exp()).clamp(-_MAX_RADIUS_GRAD, _MAX_RADIUS_GRAD)
    momentum = _average(momentum, grad, 1 - _MOMENTUM)
    mean_square = _average(mean_square, grad.square(), average_rate)
    step = lr * momentum * mean_square.clamp_min(1e-20).rsqrt()
    log_radius = (log_radius - step).clamp(*_LOG_RADIUS_RANGE)
    return log_radius, momentum, mean_square, (2 * log_radius).exp()


def _average(mean: Tensor, value: Tensor, rate: Tensor | float) -> Tensor:
    return mean * (1 - rate) + value * rate
