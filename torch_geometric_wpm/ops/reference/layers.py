"""The node-wise and edge-wise steps of the layers."""

from torch import Tensor

from ..layout import Layout
from .stereographic import expmap0_ratio, logmap0_ratio, mobius_add

# The largest √|κ|·‖v‖. A sphere wraps around at π/2, and float32 resolves a ball out to about 6.
SPHERE_LIMIT, BALL_LIMIT = 1.5, 5.0
# Features and bias split the limit, so that their Möbius sum stays within it.
FEATURE_FRACTION, BIAS_FRACTION = 0.75, 0.25
MAX_COORDINATE = 1e8  # So that squares, distances and their gradients stay finite.


def bounded_expmap0(v: Tensor, kappa: Tensor, layout: Layout, fraction: float = 1.0) -> Tensor:
    """`expmap0`, after √|κ|·‖v‖ is compressed smoothly below a `fraction` of the limit."""
    v = v.clamp(-MAX_COORDINATE, MAX_COORDINATE)
    t = kappa * layout.square(v)
    excess = (t / SPHERE_LIMIT**2).where(layout.is_spherical(kappa), -t / BALL_LIMIT**2)
    compression = (1 + excess / fraction**2).rsqrt()
    # In this order, the backward pass never multiplies by t, which could overflow.
    ratio = compression * expmap0_ratio(t * compression * compression, kappa, layout)
    return layout.simplify_flat(layout.scale(v, ratio), v)


def compute_weight_root(weight: Tensor) -> Tensor:
    """√`weight`, with a finite gradient for a factor of weight 0."""
    return weight.clamp_min(1e-12).sqrt()


def mobius_bias(
    v: Tensor, weight: Tensor | None, bias: Tensor | None, kappa: Tensor, layout: Layout
) -> Tensor:
    """`logmap0(expmap0(√weight · v) ⊕ expmap0(bias))`, with both vectors bounded."""
    if weight is not None:
        v = layout.scale(v, compute_weight_root(weight))
    # Flat factors only add, so that they are exact at any magnitude.
    is_curved = layout.spread(layout.is_curved(kappa))
    x = bounded_expmap0(v.where(is_curved, 0), kappa, layout, FEATURE_FRACTION)
    if bias is not None:
        y = bounded_expmap0(bias.where(is_curved, 0), kappa, layout, BIAS_FRACTION)
        x, v = mobius_add(x, y, kappa, layout, near_origin=True), v + bias
    curved = layout.scale(x, logmap0_ratio(kappa * layout.square(x), kappa, layout))
    return curved.where(is_curved, v)


def weight_message(x: Tensor, weight: Tensor | None, layout: Layout) -> Tensor:
    return x if weight is None else layout.scale(x, weight)


def add_edge_features(x: Tensor, edge_attr: Tensor, layout: Layout | None) -> Tensor:
    """ReLU(x + edge_attr)."""
    return _leaky_relu(x + edge_attr, 0)


def add_projected_edge_features(
    x: Tensor,
    bias: Tensor,
    feature0: Tensor,
    weight0: Tensor,
    feature1: Tensor | None,
    weight1: Tensor,
    feature2: Tensor | None,
    weight2: Tensor,
    feature3: Tensor | None,
    weight3: Tensor,
    layout: Layout,
) -> Tensor:
    """`add_edge_features` with a linear map of up to four features, given by its columns."""
    terms = (feature0, weight0), (feature1, weight1), (feature2, weight2), (feature3, weight3)
    products = (weight * feature for feature, weight in terms if feature is not None)
    return add_edge_features(x, sum(products, bias), layout)


def attention_logit(
    source: Tensor, target: Tensor | None, edge: Tensor | None, layout: Layout, slope: float = 0.2
) -> Tensor:
    return _leaky_relu(sum((term for term in (target, edge) if term is not None), source), slope)


def exponentiate_logit(
    logit: Tensor, weight: Tensor | None, peak: Tensor, layout: Layout
) -> Tensor:
    """An edge's term in the denominator of a weighted softmax. `peak` is the segment's largest
    logit among the edges whose weight is not 0."""
    if weight is None:
        return (logit - peak).exp()
    return weight.abs() * (logit - peak).where(weight != 0, 0).exp()


def normalize_logit(
    logit: Tensor,
    weight: Tensor | None,
    peak: Tensor,
    denominator: Tensor,
    total: Tensor | None,
    layout: Layout,
) -> Tensor:
    """An edge's part of its segment's `total`, with the sign of its weight."""
    part = exponentiate_logit(logit, weight, peak, layout) / denominator.where(denominator > 0, 1)
    part = part if weight is None else part * weight.detach().sign()
    return part if total is None else part * total


def _leaky_relu(x: Tensor, slope: float) -> Tensor:
    """As torch's, it keeps a NaN and has the lower derivative at 0."""
    return x.where(~((x < 0) | (x == 0)), x * slope if slope else 0)
