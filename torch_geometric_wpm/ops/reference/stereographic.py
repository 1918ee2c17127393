"""The κ-stereographic model, for all factors of a product at once.

With a = 1+κ‖x‖², b = 1+κ‖y‖², q = ‖x−y‖²/(ab) and u = κq, two points lie
d = 2√q · asin(√u)/√u apart. On a sphere, u and 1−u are the squared sine and cosine of half
their angle. No function branches on a value, so the compiler can trace each one.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..layout import Layout

# Training may change a curvature by a factor of e^12 either way, which keeps it finite.
MAX_LOG_SCALE = 12.0
_POLE = 1e12  # The largest κ‖x‖² that a step on a sphere reaches.

# Taylor series in t of asin(√t)/√t, tan(√t)/√t and atan(√t)/√t.
_ASIN = (1, 1 / 6, 3 / 40, 5 / 112, 35 / 1152, 63 / 2816)
_TAN = (1, 1 / 3, 2 / 15, 17 / 315, 62 / 2835, 1382 / 155925)
_ATAN = (1, -1 / 3, 1 / 5, -1 / 7, 1 / 9, -1 / 11)

type UnaryFunction = Callable[[Tensor], Tensor]


def scale_curvature(kappa: Tensor, log_scale: Tensor) -> Tensor:
    """κ·exp(`log_scale`), which keeps the sign of κ."""
    # A flat factor's gradient overflows for distant points, and 0 · ∞ would be NaN.
    return kappa * log_scale.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).where(kappa != 0, 0).exp()


def conformal_factor(x: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """1+κ‖x‖², which is 2/λ. Outside the ball it has its minimum value, but keeps its gradient,
    which points inwards."""
    a = 1 + kappa * layout.square(x)
    return a.detach().clamp_min(torch.finfo(a.dtype).eps) + (a - a.detach())


def rescale_radially(x: Tensor, kappa: Tensor, layout: Layout, get_ratio: UnaryFunction) -> Tensor:
    """x·get_ratio(κ‖x‖²), where get_ratio(0) = 1. A vector so long that only its direction
    matters is shortened first, so that its square cannot overflow."""
    finfo = torch.finfo(x.dtype)
    limit = (kappa.detach().abs().rsqrt() / finfo.eps).clamp_max(finfo.max**0.5 / 1024)
    magnitude = layout.max_magnitude(x).clamp_max(finfo.max / 8)  # Its reciprocal stays normal.
    shrink = (limit / magnitude).clamp_max(1)
    bounded = layout.scale(x, shrink).clone()
    ratio = get_ratio(kappa * layout.square(bounded)) / shrink.where(~layout.is_curved(kappa), 1)
    return layout.simplify_flat(layout.scale(bounded, ratio), x)


def projection_ratio(t: Tensor) -> Tensor:
    """What projection multiplies a point with κ‖x‖² = t by. The margin of 32 eps is wide enough
    that rounding cannot take the result outside the ball."""
    return (-t / (1 - 32 * torch.finfo(t.dtype).eps)).clamp_min(1).rsqrt()


def expmap0_ratio(t: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """What `expmap0` multiplies a vector with κ‖v‖² = t by."""
    ratio = _divide_by_root(t, _TAN, layout.is_spherical(kappa), torch.tan, torch.tanh)
    return ratio * projection_ratio(t * ratio.square())


def logmap0_ratio(t: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """What `logmap0` multiplies a point with κ‖x‖² = t by."""

    def atanh(root: Tensor) -> Tensor:
        return root.clamp_max(1 - torch.finfo(root.dtype).eps).atanh()

    return _divide_by_root(t, _ATAN, layout.is_spherical(kappa), torch.atan, atanh)


def arcsin_ratio(u: Tensor, cosine2: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """asin(√u)/√u, or with asinh for u < 0. `cosine2` is 1−u, and positive."""

    def asin(sine: Tensor) -> Tensor:
        return sine.atan2(cosine2.sqrt())

    return _divide_by_root(u, _ASIN, layout.is_spherical(kappa), asin, torch.asinh)


def project(x: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    return rescale_radially(x, kappa, layout, projection_ratio)


def expmap0(v: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    return rescale_radially(v, kappa, layout, lambda t: expmap0_ratio(t, kappa, layout))


def logmap0(x: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    return rescale_radially(x, kappa, layout, lambda t: logmap0_ratio(t, kappa, layout))


def factor_dist2(x: Tensor, y: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """The squared distance in each factor."""
    pair = _measure_pair(x, y, kappa, layout, far_threshold=0.99)  # Kernels skip the rare case.
    if not isinstance(x, Tensor):  # The compiler has a faster approximation of the line below.
        return 4 * pair.q.squared_arc(kappa, pair.cosine2, layout)
    return 4 * pair.q * _arc_ratio(pair, kappa, layout).square()


def mobius_add(
    x: Tensor, y: Tensor, kappa: Tensor, layout: Layout, *, near_origin: bool = False
) -> Tensor:
    """x ⊕ y. With `near_origin`, the caller guarantees that neither the operands nor the sum are
    close to a sphere's pole, which saves the corrections for it."""
    pair = _measure_pair(-x, y, kappa, layout, near_origin)
    # Near the boundary of a large ball, the square of the unscaled direction would overflow.
    total = layout.scale(_direction(-x, y, pair, kappa, layout), 1 / pair.cosine2).clone()
    return layout.scale(total, projection_ratio(kappa * layout.square(total)))


def mobius_step(x: Tensor, y: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """x ⊕ y for a short y, as x plus an increment. `mobius_add` rounds x even if y is 0, and near
    the boundary that error accumulates over the steps of an optimiser."""
    x2, y2 = kappa * layout.square(x), kappa * layout.square(y)
    denominator = (1 - 2 * kappa * layout.dot(x, y) + x2 * y2).clamp_min(torch.finfo(x.dtype).eps)
    total = x + layout.scale(y - layout.scale(x, y2), (1 + x2) / denominator)
    t = kappa * layout.square(total)
    return layout.scale(total, projection_ratio((t / -_POLE).where(layout.is_spherical(kappa), t)))


def expmap(x: Tensor, v: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    x = project(x, kappa, layout)
    step = expmap0(layout.scale(v, 1 / conformal_factor(x, kappa, layout)), kappa, layout)
    return mobius_add(x, step, kappa, layout)


def logmap(x: Tensor, y: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    pair = _measure_pair(x, y, kappa, layout)
    length_ratio = pair.a * _arc_ratio(pair, kappa, layout) * pair.cosine2.rsqrt()
    return layout.scale(_direction(x, y, pair, kappa, layout), length_ratio)


def transport(x: Tensor, y: Tensor, v: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """Reflects `v` along the geodesic's direction and then along the chord, multiplied out so that
    it is smooth at x = y. Unlike the usual gyration, it does not cancel near the boundary."""
    pair = _measure_pair(x, y, kappa, layout)
    c, chord_v = kappa / pair.a, layout.dot(pair.chord, v)
    x_v, x_chord = c * layout.dot(x, v), c * layout.dot(x, pair.chord)
    scale = 2 * pair.a / (pair.b * pair.cosine2)
    chord_scale = (x_v * (1 + 2 * x_chord) - chord_v * c * c * layout.square(x)) * scale
    x_scale = c * (chord_v + pair.q * pair.a * pair.b * x_v) * scale
    rotated = v + layout.scale(pair.chord, chord_scale) - layout.scale(x, x_scale)
    if pair.is_far is not None:
        # The expansion cancels near the antipode and the pole, where x and y are well separated.
        is_separated = pair.is_far | _is_near_pole(pair, kappa, layout)
        for normal in _direction(x, y, pair, kappa, layout), pair.chord:
            component = layout.dot(normal, v) / layout.square(normal).where(is_separated, 1)
            v = v - layout.scale(normal, 2 * component)
        rotated = v.where(layout.spread(is_separated), rotated)
    return layout.scale(rotated, pair.b / pair.a)


def riemannian_gradient(x: Tensor, grad: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    return layout.scale(grad, conformal_factor(x, kappa, layout).square() / 4)


def inner(x: Tensor, u: Tensor, v: Tensor, kappa: Tensor, layout: Layout) -> Tensor:
    """The inner product of two vectors at `x`, in each factor."""
    return 4 / conformal_factor(x, kappa, layout).square() * layout.dot(u, v)


def evaluate_polynomial(t: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Horner's rule, with the constant term first."""
    value = t * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        value = value * t + coefficient
    return value


class _Pair(NamedTuple):
    chord: Tensor
    a: Tensor
    b: Tensor
    q: Tensor
    u: Tensor
    cosine2: Tensor  # 1−u
    is_far: Tensor | None  # Whether u is above the threshold. None where that is impossible.


def _measure_pair(
    x: Tensor,
    y: Tensor,
    kappa: Tensor,
    layout: Layout,
    near_origin: bool = False,
    far_threshold: float = 0.5,
) -> _Pair:
    chord, a, b = y - x, conformal_factor(x, kappa, layout), conformal_factor(y, kappa, layout)
    q = layout.square(chord) / a / b
    u = kappa * q
    cosine2, is_far = 1 - u, None
    if layout.has_sphere and not near_origin:
        # 1−u cancels near the antipode. Half the sum of the two unit vectors does not.
        is_far = layout.is_spherical(kappa) & (u > far_threshold)
        squares = (layout.scale(x, 1 / a) + layout.scale(y, 1 / b)).square()
        midpoint = layout.sum_coordinates(squares.where(layout.spread(is_far), 0))
        cosine2 = (kappa * midpoint + (1 / a + (1 / b - 1)).square()).where(is_far, cosine2)
    return _Pair(chord, a, b, q, u, cosine2.clamp_min(torch.finfo(u.dtype).eps ** 2), is_far)


def _arc_ratio(pair: _Pair, kappa: Tensor, layout: Layout) -> Tensor:
    return arcsin_ratio(pair.u, pair.cosine2, kappa, layout)


def _direction(x: Tensor, y: Tensor, pair: _Pair, kappa: Tensor, layout: Layout) -> Tensor:
    """(1−u)·(−x ⊕ y), which points from x to y and has the squared length q(1−u)."""
    direction = layout.scale(pair.chord, 1 / pair.b) + layout.scale(x, pair.u)
    if pair.is_far is None:
        return direction
    x_scale = (pair.b - 2 - 2 * kappa * layout.dot(x, y)) / pair.a
    without_chord = layout.scale(y + layout.scale(x, x_scale), 1 / pair.b)
    direction = without_chord.where(layout.spread(_is_near_pole(pair, kappa, layout)), direction)
    # Near the antipode the length has a large rounding error. At it, any direction is valid.
    length2 = layout.square(direction)
    is_antipodal = pair.is_far & (length2 == 0)
    direction = direction.where(layout.spread(~is_antipodal), 1)
    expected = (pair.q * pair.cosine2).where(pair.is_far, 1)
    return layout.scale(
        direction, (expected / layout.square(direction).where(pair.is_far, 1)).sqrt()
    )


def _is_near_pole(pair: _Pair, kappa: Tensor, layout: Layout) -> Tensor:
    """Where x is so much longer than y, on a sphere, that their chord loses y to rounding."""
    return layout.is_spherical(kappa) & (pair.a > 2 * pair.b)


def _divide_by_root(
    t: Tensor,
    series: Sequence[float],
    is_spherical: Tensor,
    spherical: UnaryFunction,
    hyperbolic: UnaryFunction,
) -> Tensor:
    """f(√|t|)/√|t|. Each branch gets finite input where it is not taken, or its NaN would reach
    the gradient."""
    is_small = t.abs() < torch.finfo(t.dtype).eps ** (1 / len(series)) / 2
    root = t.abs().where(~is_small, 0.25).sqrt()
    closed_form = spherical(root).where(is_spherical, hyperbolic(root)) / root
    return evaluate_polynomial(t.where(is_small, 0), series).where(is_small, closed_form)
