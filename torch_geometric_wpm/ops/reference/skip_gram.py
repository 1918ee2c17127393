"""The skip-gram loss, and the update of the points that `embed_words` trains with it."""

import math

from torch import Tensor

from ..layout import Layout
from .distance import dist
from .stereographic import projection_ratio, riemannian_gradient

# Beyond this distance cosh is extrapolated linearly, so it cannot overflow and keeps a gradient.
COSH_LIMIT = 5.0
_MAX_EXPONENT = 40.0  # Keeps the gradients clear of overflow and of subnormal numbers.

# Training keeps κ‖x‖² in this range: away from the boundary of a ball and the pole of a sphere.
_BALL_LIMIT, _SPHERE_LIMIT = -0.9999, 100.0
# The fraction of the radial component that a step drops. That component only encodes the frequency
# of a word, and its gradient is by far the largest and noisiest.
RADIAL_DAMPING = 0.9
# No step is longer than lr/√GRADIENT_NORM_WEIGHT, or adds more than MAX_ACCUMULATOR_GROWTH times
# the accumulator to it. So one large gradient can neither displace a point far nor stall it.
GRADIENT_NORM_WEIGHT, MAX_ACCUMULATOR_GROWTH = 8.0, 0.1


def compute_logit(distance: Tensor, theta: Tensor | float) -> Tensor:
    """θ − cosh(distance)."""
    clamped = distance.clamp_max(COSH_LIMIT)
    exponential = clamped.exp()
    cosh = (exponential + 1 / exponential) * 0.5
    return theta - cosh - (distance - clamped) * math.sinh(COSH_LIMIT)


def pair_loss(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None,
    positive_weight: Tensor | None,
    x_line: Tensor | None,
    y_line: Tensor | None,
    x_noise_weight: Tensor | None,
    y_noise_weight: Tensor | None,
    theta: Tensor,
    kappa: Tensor,
    layout: Layout,
    p: float,
) -> Tensor:
    """The cross-entropy of a pair. It counts `positive_weight` times as a true pair, unless its
    lines differ, and `x_noise_weight · y_noise_weight` times as a negative."""
    logit = compute_logit(dist(x, y, weight, kappa, layout, p, False), theta)
    softplus = logit.clamp(-_MAX_EXPONENT, _MAX_EXPONENT).exp().log1p()
    softplus = softplus.where(logit < _MAX_EXPONENT, logit)
    loss = softplus * 0
    if positive_weight is not None:
        if x_line is not None and y_line is not None:
            positive_weight = positive_weight.where(x_line == y_line, 0)
        loss = loss + positive_weight * (softplus - logit)
    if x_noise_weight is not None and y_noise_weight is not None:
        loss = loss + softplus * (x_noise_weight * y_noise_weight)
    return loss


def clamp_points(x: Tensor, kappa: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """The points within the limits of training, and the number of factors that exceeded them."""
    t = kappa * layout.square(x)
    ratio = projection_ratio(
        -(t / _SPHERE_LIMIT).where(layout.is_spherical(kappa), t / _BALL_LIMIT)
    )
    return layout.scale(x, ratio), layout.sum_factors((ratio < 1).to(x.dtype))


def damped_adagrad_step(
    x: Tensor,
    grad: Tensor,
    radial_grad: Tensor,
    accumulator: Tensor,
    lr: Tensor,
    kappa: Tensor,
    layout: Layout,
) -> tuple[Tensor, Tensor]:
    """The increments of a point and of its accumulator in Riemannian Adagrad, in the metric of
    uniform weights. The step is damped along `radial_grad`, the gradient of a distance."""

    def dot(u: Tensor, v: Tensor) -> Tensor:
        return layout.sum_factors(layout.dot(u, v))

    direction, radial = (
        riemannian_gradient(x, each, kappa, layout) * len(layout.dims)
        for each in (grad, radial_grad)
    )
    overlap = dot(radial, grad)
    coefficient = RADIAL_DAMPING * overlap / (dot(radial, radial_grad) + 1e-12)
    norm2 = dot(direction, grad) - coefficient * overlap
    step_size = lr * (accumulator + GRADIENT_NORM_WEIGHT * norm2).rsqrt()
    step = (radial * coefficient - direction) * step_size
    return step, norm2.clamp_max(accumulator * MAX_ACCUMULATOR_GROWTH)
