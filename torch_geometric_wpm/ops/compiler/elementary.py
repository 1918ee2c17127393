"""Elementary functions of a `Symbol` in float32, from the graph's operations, with their
derivatives. Every backend therefore computes the same approximations."""

import math
from typing import Any

from ..reference.stereographic import evaluate_polynomial
from .graph import Op

type Symbol = Any

# Minimax fits: log(1+f)/f on [√½−1, √2−1], and asin(√u)/√(u(1−u)) on [0, ½].
_LOG = (1.0, -0.500003234, 0.333347149, -0.249712284, 0.199068833, -0.172432259, 0.161804998,
        -0.100823724)  # fmt: skip
_ARC = (1.0, 0.666651738, 0.534271938, 0.437201299, 0.608078047, -0.733691119, 3.72359477,
        -5.26709049, 4.38864389)  # fmt: skip
# Taylor series: 2^f; atan(x)/x and tanh(x)/x in x²; the derivative of asin(√u)²/u.
_EXP2 = tuple(math.log(2) ** n / math.factorial(n) for n in range(7))
_ATAN = tuple((-1) ** n / (2 * n + 1) for n in range(9))
_TANH = (1, -1 / 3, 2 / 15, -17 / 315)
_SQUARED_ARC_DERIVATIVE = (1 / 3, 16 / 45, 12 / 35, 512 / 1575)
# π/2 as three terms, whose products with a small integer are exact.
_QUARTER_TURN = (1.5703125, 4.837512969970703e-4, 7.549789954891882e-8)


def exp(x: Symbol) -> Symbol:
    exponent = (x * (1 / math.log(2))).clamp(-125, 127)
    integer = _round(exponent)
    value = evaluate_polynomial(exponent - integer, _EXP2) * x.apply(Op.POWER_OF_TWO, integer)
    value = value.where(~(x < -86), 0)
    return value.with_derivatives(x, value)


def log(x: Symbol) -> Symbol:
    """For a normal x > 0."""
    return _add_exponent(x * x.apply(Op.NORMALIZER, x) - 1, x).with_derivatives(x, 1 / x)


def log1p(x: Symbol) -> Symbol:
    """For a finite x > −1."""
    normalizer = x.apply(Op.NORMALIZER, x + 1)
    return _add_exponent(x * normalizer + (normalizer - 1), x + 1).with_derivatives(x, 1 / (x + 1))


def power(x: Symbol, exponent: Symbol | float) -> Symbol:
    """For a normal x > 0. The exponent gets no gradient."""
    if isinstance(exponent, float) and exponent == 0.5:
        return x.sqrt()
    if isinstance(exponent, int | float) and exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    lower_power = exp(log(x) * (exponent - 1))
    return (lower_power * x).with_derivatives(x, lower_power * exponent)


def tan(x: Symbol) -> Symbol:
    """Lambert's continued fraction, after subtracting quarter turns."""
    turn_count, angle = _round(x * (2 / math.pi)), x
    for term in _QUARTER_TURN:
        angle = angle - turn_count * term
    # An argument too large for float32 must not land on the pole.
    angle = (x * 1e-15).where(angle == 0, angle.clamp(-1, 1))
    sine = angle * evaluate_polynomial(angle * angle, (945, -105, 1))
    cosine = evaluate_polynomial(angle * angle, (945, -420, 15))
    is_even = _round(turn_count * 0.5) == turn_count * 0.5
    value = sine.where(is_even, -cosine) / cosine.where(is_even, sine)
    return value.with_derivatives(x, 1 + value * value)


def sin(x: Symbol) -> Symbol:
    sine, cosine = _compute_sine_and_cosine(x)
    return sine.with_derivatives(x, cosine)


def cos(x: Symbol) -> Symbol:
    sine, cosine = _compute_sine_and_cosine(x)
    return cosine.with_derivatives(x, -sine)


def atan2(y: Symbol, x: Symbol | float) -> Symbol:
    """For x ≥ 0."""
    is_steep = y.abs() > x
    tangent = y.abs().where(~is_steep, x) / y.abs().where(is_steep, x)
    half = tangent / ((tangent * tangent + 1).sqrt() + 1)
    angle = 2 * half * evaluate_polynomial(half * half, _ATAN)
    value = (math.pi / 2 - angle).where(is_steep, angle) * y.sign()
    radius2 = y * y + x * x
    return value.with_derivatives(y, x / radius2, x, -y / radius2)


def atan(x: Symbol) -> Symbol:
    return atan2(x, 1)


def tanh(x: Symbol) -> Symbol:
    decay = exp(x.abs() * -2)
    value = (1 - 2 * decay / (decay + 1)) * x.sign()
    value = (x * evaluate_polynomial(x * x, _TANH)).where(x.abs() < 0.125, value)
    return value.with_derivatives(x, 1 - value * value)


def atanh(x: Symbol) -> Symbol:
    return (log1p(2 * x / (1 - x)) * 0.5).with_derivatives(x, 1 / ((1 - x) * (1 + x)))


def asinh(x: Symbol) -> Symbol:
    root = (x * x + 1).sqrt()
    return (log1p(x.abs() + x * x / (root + 1)) * x.sign()).with_derivatives(x, 1 / root)


def squared_arc(q: Symbol, kappa: Symbol, cosine2: Symbol, layout: Any) -> Symbol:
    """asin(√u)²/κ for u = κq, given `cosine2` = 1−u. With G = asin(√u)/√(u(1−u)) that is
    qG²(1−u), and its derivative in q is G."""
    u = q * kappa
    w = (q * -kappa).clamp_min(1e-12)
    root = (w * w + w).sqrt()
    hyperbolic = log1p((w + root) * 2) * (0.5 / root)
    # Past the equator the angle is measured from the antipode.
    near = evaluate_polynomial(u.clamp_max(cosine2), _ARC)
    spherical = (math.pi / 2 / (u * cosine2).sqrt() - near).where(u > cosine2, near)
    is_spherical = layout.is_spherical(kappa)
    slope = spherical.where(is_spherical, hyperbolic)
    value = (q * slope) * (slope * cosine2).where(is_spherical, slope * w + slope)
    series = q * q * evaluate_polynomial(u, _SQUARED_ARC_DERIVATIVE)
    kappa_slope = series.where(u * u < 0.0025, (q * slope - value) / kappa)
    return layout.simplify_flat(value.with_derivatives(q, slope, kappa, kappa_slope), q)


def _compute_sine_and_cosine(x: Symbol) -> tuple[Symbol, Symbol]:
    tangent = tan(x * 0.5)
    scale = 2 / (tangent * tangent + 1)
    return tangent * scale, scale - 1


def _round(x: Symbol) -> Symbol:
    return x.apply(Op.FLOOR, x + 0.5)


def _add_exponent(fraction: Symbol, x: Symbol) -> Symbol:
    """log(x), given that x = (1 + fraction)·2**e."""
    return fraction * evaluate_polynomial(fraction, _LOG) + x.apply(Op.EXPONENT, x) * math.log(2)
