import math
from collections.abc import Sequence
from typing import Any

import geoopt
import torch
from geoopt.manifolds.base import ScalingInfo
from torch import Tensor

from .. import ops
from ..ops import Curvature, Layout, Operator
from ..ops.reference.distance import combine_weights
from ..ops.reference.stereographic import scale_curvature
from ..utils.memory import check_tensor_memory
from ..utils.validation import check_integer, check_nonnegative, check_number, to_plain_edge_index
from . import maps, means, optimizer_hook
from .signature import CURVATURE_SIGN, Signature

PerFactor = Tensor | Sequence[float] | None
NodeWeight = Tensor | tuple[Tensor, Tensor] | None


class ProductSpace(geoopt.Manifold):
    r"""A product of hyperbolic, spherical and Euclidean spaces.

    It has the weighted distance

    .. math::
        d(\mathbf{x}, \mathbf{y}) = \Big\lVert \big( \sqrt{s_k} \,
        d_{\kappa_k}(\mathbf{x}_k, \mathbf{y}_k) \big)_k \Big\rVert_p,

    which at :math:`p = 2` is the paper's :math:`d^2 = \sum_k s_k d_k^2`.

    Points are :obj:`[..., dim]` tensors in :math:`\kappa`-stereographic coordinates, as in
    :class:`geoopt.Stereographic`, so a flat factor has the distance
    :math:`2 \lVert \mathbf{x} - \mathbf{y} \rVert`. It is a :class:`geoopt.Manifold`, and works
    with geoopt's parameters and optimisers.

    The weights :math:`s_k \ge 0` are an argument, :obj:`weight`, and :obj:`None` means all ones.
    A :obj:`curvature` argument stands in for the space's own. Both are :obj:`[num_factors]`, or
    :obj:`[..., num_factors]` to give each point its own. Half-precision input is computed and
    returned in :obj:`float32`.

    In place of :obj:`weight`, the distances take :obj:`node_weight`: a pair of tensors with a row
    of weights for each point of :obj:`x` and of :obj:`y`, or one tensor that serves both. The
    points :math:`i` and :math:`j` then have the weights :math:`\sqrt{s_{ik} s_{jk}}`. That
    distance is symmetric, but need not obey the triangle inequality.

    Args:
        signature (str): The factors, such as :obj:`'H5 x S5 x E6'` or :obj:`'(H2)^5'`.
        curvature ([float] or torch.Tensor, optional): The initial curvature of each factor.
            (default: :obj:`-1` for H, :obj:`1` for S, :obj:`0` for E)
        learnable (bool, optional): Whether the curvatures are trained. Each keeps its sign, and
            E stays flat. (default: :obj:`True`)
        p (float, optional): The norm that combines the factors, from 1 to :obj:`math.inf`. It acts
            on distances only: maps and transport work factor by factor. (default: :obj:`2`)
    """

    name = 'ProductSpace'
    ndim = 1
    reversible = False
    __scaling__ = geoopt.Manifold.__scaling__.copy()

    initial_curvature: Tensor
    log_scale: Tensor

    def __init__(
        self,
        signature: str | Signature,
        curvature: PerFactor = None,
        learnable: bool = True,
        p: float = 2,
    ) -> None:
        super().__init__()
        if not isinstance(signature, Signature):
            signature = Signature.parse(signature)
        check_number('p', p, 1, finite=False)
        self.signature = signature
        self.p = float(p)
        self.dims = signature.dims
        self.dim = sum(self.dims)
        self.num_factors = len(self.dims)
        self.learnable = learnable
        self.layout = Layout(''.join(signature.kinds), self.dims)

        initial = _convert_curvature(signature, curvature)
        self.register_buffer('initial_curvature', initial)
        if learnable:
            self.log_scale = torch.nn.Parameter(torch.zeros_like(initial))
        else:
            self.register_buffer('log_scale', torch.zeros_like(initial))

    def reset_parameters(self) -> None:
        r"""Returns the curvatures to their initial values."""
        torch.nn.init.zeros_(self.log_scale)

    @property
    def curvature(self) -> Tensor:
        r"""The curvature of each factor."""
        return scale_curvature(*self.curvature_operand)

    @property
    def curvature_operand(self) -> Any:
        """The curvature as an operator's `kappa`, which costs no operation of its own.

        :meta private:
        """
        return Curvature(self.initial_curvature, self.log_scale)

    def dist(
        self,
        x: Tensor,
        y: Tensor,
        weight: PerFactor = None,
        *,
        node_weight: NodeWeight = None,
        curvature: PerFactor = None,
        keepdim: bool = False,
    ) -> Tensor:
        r"""The distances between points that broadcast. The gradient at :obj:`x == y` is 0."""
        dist = self._compute_dist(x, y, weight, node_weight, curvature, squared=False)
        return dist.unsqueeze(-1) if keepdim else dist

    def dist2(
        self,
        x: Tensor,
        y: Tensor,
        weight: PerFactor = None,
        *,
        node_weight: NodeWeight = None,
        curvature: PerFactor = None,
        keepdim: bool = False,
    ) -> Tensor:
        r"""The squares of :meth:`dist`, which are smooth at :obj:`x == y`."""
        dist2 = self._compute_dist(x, y, weight, node_weight, curvature, squared=True)
        return dist2.unsqueeze(-1) if keepdim else dist2

    @__scaling__(ScalingInfo(2))
    def factor_dist2(self, x: Tensor, y: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""The unweighted squared distance in each factor, as :obj:`[..., num_factors]`."""
        return self._map(ops.factor_dist2, x, y, curvature=curvature)

    @__scaling__(ScalingInfo(scale=1))
    def cdist(
        self,
        x: Tensor,
        y: Tensor,
        weight: PerFactor = None,
        *,
        node_weight: NodeWeight = None,
        curvature: PerFactor = None,
        squared: bool = False,
        scale: Tensor | float = 1.0,
    ) -> Tensor:
        r"""The distances from each row of :obj:`x` to each row of :obj:`y`, as
        :obj:`[..., len(x), len(y)]`. Memory grows with that result alone.

        Args:
            x (torch.Tensor): Points of shape :obj:`[..., num_rows, dim]`.
            y (torch.Tensor): Points of shape :obj:`[..., num_columns, dim]`.
            weight (torch.Tensor, optional): The weights, shared or for each row of :obj:`x`.
            node_weight (torch.Tensor or tuple, optional): The weights of each point.
            curvature (torch.Tensor, optional): The curvatures, likewise.
            squared (bool, optional): Whether to return squared distances. (default: :obj:`False`)
            scale (float, optional): Multiplies the distances, as :class:`geoopt.Scaled` does.
                (default: :obj:`1.0`)
        """
        weights, kappa, layout = self._prepare_block(x, y, weight, node_weight, curvature, scale)
        _check_pair_memory(x, y, *weights, kappa[0])
        return ops.cdist(x, y, *weights, kappa, layout, self.p, squared)

    @__scaling__(ScalingInfo(scale=1))
    def edge_dist(
        self,
        x: Tensor,
        y: Tensor,
        edge_index: Tensor,
        weight: PerFactor = None,
        *,
        node_weight: NodeWeight = None,
        curvature: PerFactor = None,
        squared: bool = False,
        scale: Tensor | float = 1.0,
    ) -> Tensor:
        r"""The distances from :obj:`x[edge_index[0]]` to :obj:`y[edge_index[1]]`. The
        kernels copy out neither, so memory grows with the result alone.

        Args:
            x (torch.Tensor): Points of shape :obj:`[..., num_sources, dim]`.
            y (torch.Tensor): Points of shape :obj:`[..., num_targets, dim]`.
            edge_index (torch.Tensor): The pairs, of shape :obj:`[2, num_pairs]`.
            weight (torch.Tensor, optional): The weights, shared or for each pair.
            node_weight (torch.Tensor or tuple, optional): The weights of each point.
            curvature (torch.Tensor, optional): The curvatures, likewise.
            squared (bool, optional): Whether to return squared distances. (default: :obj:`False`)
            scale (float, optional): Multiplies the distances, as :class:`geoopt.Scaled` does.
                (default: :obj:`1.0`)
        """
        index = to_plain_edge_index(edge_index)
        weights, kappa, layout = self._prepare_block(
            x, y, weight, node_weight, curvature, scale, index
        )
        return ops.edge_dist(x, y, *weights, kappa, layout, self.p, squared, index=index.unbind())

    @__scaling__(ScalingInfo(scale=1))
    def distortion_loss(
        self,
        x: Tensor,
        y: Tensor,
        target: Tensor,
        weight: PerFactor = None,
        *,
        node_weight: NodeWeight = None,
        curvature: PerFactor = None,
        squared: bool = False,
        smoothing: float = 0.0,
        scale: Tensor | float = 1.0,
    ) -> Tensor:
        r"""The mean of :obj:`|cdist(x, y, weight) / target - 1|`. The loss and its gradient take
        one pass. Targets of 0 (a node and itself) and :obj:`inf` (no path) are left out.

        Args:
            x (torch.Tensor): Points of shape :obj:`[num_rows, dim]`.
            y (torch.Tensor): Points of shape :obj:`[num_columns, dim]`.
            target (torch.Tensor): The true distances, of shape :obj:`[num_rows, num_columns]`.
            weight (torch.Tensor, optional): The weights, shared or for each row of :obj:`x`.
            node_weight (torch.Tensor or tuple, optional): The weights of each point.
            curvature (torch.Tensor, optional): The curvatures, likewise.
            squared (bool, optional): Whether to square the ratio, as the paper's equation 4 does.
                (default: :obj:`False`)
            smoothing (float, optional): Errors below this count quadratically, as in
                :func:`torch.nn.functional.smooth_l1_loss`. (default: :obj:`0.0`)
            scale (float, optional): Multiplies the distances, as :class:`geoopt.Scaled` does.
                (default: :obj:`1.0`)
        """
        weights, kappa, layout = self._prepare_block(x, y, weight, node_weight, curvature, scale)
        if not isinstance(target, Tensor):
            target = torch.as_tensor(target, dtype=torch.float64)
        if target.shape[-2:] != (x.size(-2), y.size(-2)):
            raise ValueError(
                f"'target' must have shape [{x.size(-2)}, {y.size(-2)}], got {list(target.shape)}"
            )
        check_number('smoothing', smoothing, 0)
        _check_pair_memory(x, y, *weights, kappa[0], target)
        width = x.new_full((), smoothing, dtype=_promote_dtype(x, y)) if smoothing else None
        total, count = ops.distortion(x, y, *weights, target, width, kappa, layout, self.p, squared)
        return total / count.clamp_min(1)

    @__scaling__(ScalingInfo(u=-1))
    def expmap0(self, u: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""Maps tangent vectors at the origin to points, which lie :obj:`2 * u.norm()` from it."""
        return self._map(ops.expmap0, u, curvature=curvature)

    @__scaling__(ScalingInfo(1))
    def logmap0(self, x: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""The inverse of :meth:`expmap0`."""
        return self._map(ops.logmap0, x, curvature=curvature)

    def expmap(self, x: Tensor, u: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""Follows the geodesic that leaves :obj:`x` with velocity :obj:`u`."""
        return self._map(ops.expmap, x, u, curvature=curvature)

    def logmap(self, x: Tensor, y: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""The velocity at :obj:`x` that reaches :obj:`y`; for antipodes, one of the many."""
        return self._map(ops.logmap, x, y, curvature=curvature)

    def mobius_add(self, x: Tensor, y: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""Moves :obj:`y` by the translation that takes the origin to :obj:`x`."""
        return self._map(ops.mobius_add, x, y, curvature=curvature)

    def transp(self, x: Tensor, y: Tensor, v: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""Transports the vector :obj:`v` in parallel from :obj:`x` to :obj:`y`."""
        return self._map(ops.transport, x, y, v, curvature=curvature)

    def geodesic(
        self, t: Tensor | float, x: Tensor, y: Tensor, *, curvature: PerFactor = None
    ) -> Tensor:
        r"""The point at the fraction :obj:`t` of the shortest path from :obj:`x` to :obj:`y`.
        :obj:`t` is a number or :obj:`[..., 1]`, and extrapolates outside :math:`[0, 1]`."""
        kappa, layout = self._prepare_curvature(curvature, x, y)
        _check_broadcast(x, y, kappa[0], t if isinstance(t, Tensor) else None)
        return maps.follow_geodesic(t, x, y, kappa, layout)

    def mobius_matvec(self, matrix: Tensor, x: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""Applies a :obj:`[..., dim, dim]` matrix to :obj:`logmap0(x)` and maps the result back.
        A block-diagonal matrix acts factor by factor. With one factor, it need not be square."""
        return maps.multiply_matrix(matrix, x, *self._prepare_curvature(curvature, x))

    def weighted_midpoint(
        self,
        xs: Tensor,
        weights: Tensor | None = None,
        *,
        reducedim: Sequence[int] | int | None = None,
        keepdim: bool = False,
        lincomb: bool = False,
        posweight: bool = False,
        curvature: PerFactor = None,
    ) -> Tensor:
        r"""The gyromidpoint: in each factor, the weighted sum of the points on the hyperboloid or
        the sphere, scaled back to that surface. In a flat factor it is the weighted mean.

        Args:
            xs (torch.Tensor): Points of shape :obj:`[..., dim]`.
            weights (torch.Tensor, optional): The weight of each point, which broadcasts with
                :obj:`xs.shape[:-1]`. (default: all ones)
            reducedim ([int], optional): The axes to reduce. (default: all but the last)
            keepdim (bool, optional): Whether to keep them with size 1. (default: :obj:`False`)
            lincomb (bool, optional): Whether to scale the result by the sum of the weights, which
                gives the weighted sum in a flat factor. (default: :obj:`False`)
            posweight (bool, optional): Whether to replace a point of negative weight by its
                antipode with a positive one. (default: :obj:`False`)
            curvature (torch.Tensor, optional): The curvatures, constant along :obj:`reducedim`.
        """
        geometry = self._prepare_curvature(curvature, xs)
        groups = means.group_points(xs, weights, reducedim, keepdim, *geometry)
        return means.compute_weighted_midpoint(groups, lincomb, posweight)

    def compute_frechet_mean(
        self,
        x: Tensor,
        weights: Tensor | None = None,
        *,
        reducedim: Sequence[int] | int | None = None,
        keepdim: bool = False,
        max_iterations: int = 200,
        curvature: PerFactor = None,
    ) -> Tensor:
        r"""The point with the least weighted sum of squared distances to :obj:`x` in each factor.
        It iterates from :meth:`weighted_midpoint`, whose arguments it shares, until convergence or
        :obj:`max_iterations`. The weights must not be negative. Points that do not fit in a
        hemisphere may give a local minimum. Only its first derivative is exact."""
        check_integer('max_iterations', max_iterations, 1)
        geometry = self._prepare_curvature(curvature, x)
        groups = means.group_points(x, weights, reducedim, keepdim, *geometry)
        check_nonnegative('weights', groups.weight)
        return means.compute_frechet_mean(groups, max_iterations)

    def to_ambient(self, x: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""The points on the hyperboloid or the sphere of radius :math:`1 / \sqrt{|\kappa|}`, as
        :obj:`[..., dim + num_factors]`. Each factor gains a last coordinate, which is the radius at
        the origin. A flat factor gives :obj:`(2 * x, 1)`, which preserves its distances."""
        return maps.convert_to_ambient(x, *self._prepare_curvature(curvature, x))

    def from_ambient(self, z: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""The inverse of :meth:`to_ambient`. It ignores the last coordinate of a flat factor."""
        if curvature is not None:
            curvature = self._convert_per_factor('curvature', curvature, z)
        return maps.convert_from_ambient(z, *self._prepare_curvature(curvature))

    def projx(self, x: Tensor, *, curvature: PerFactor = None) -> Tensor:
        r"""Brings points back inside the ball of each hyperbolic factor."""
        return self._map(ops.project, x, curvature=curvature)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        r"""The exact :meth:`expmap`, as in the paper's algorithm 1."""
        return self.expmap(x, u)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return u.expand(torch.broadcast_shapes(x.shape, u.shape))

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        if self.learnable:
            optimizer_hook.register_hook()
        return self._map(ops.riemannian_gradient, x, u)

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        return self._factor_inner(x, u, v).sum(-1, keepdim=keepdim)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        return self.layout.spread(self._factor_inner(x, u, v))

    @__scaling__(ScalingInfo(std=-1))
    def random(self, *size: Any, std: float = 1.0, **kwargs: Any) -> Tensor:
        r"""Random points about :obj:`std` from the origin. The last size must be :obj:`dim`."""
        tangent = torch.randn(*size, **self._like_curvature(kwargs)) * (std / 2 / self.dim**0.5)
        return geoopt.ManifoldTensor(self.expmap0(tangent), manifold=self)

    def origin(self, *size: Any, seed: int | None = None, **kwargs: Any) -> Tensor:
        r"""Points at the origin. The last size must be :obj:`dim`."""
        zeros = torch.zeros(*size, **self._like_curvature(kwargs))
        return geoopt.ManifoldTensor(zeros, manifold=self)

    def get_extra_state(self) -> Tensor:
        """The sign and the dimension of each factor, and 1/p.

        :meta private:
        """
        signs = [CURVATURE_SIGN[kind] for kind in self.signature.kinds]
        rows = [signs, self.dims, [1 / self.p] * self.num_factors]
        return torch.tensor(rows, dtype=torch.float32, device='cpu')

    def set_extra_state(self, state: Tensor) -> None:
        """`_load_from_state_dict` has checked it.

        :meta private:
        """

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        kinds = {sign: kind for kind, sign in CURVATURE_SIGN.items()}
        key, saved = f'{prefix}_extra_state', None
        if key in state_dict:
            signs, dims = state_dict[key][:2].float().round().int().tolist()
            if not kinds.keys() >= set(signs):
                raise RuntimeError(f'{key!r} must start with the signs -1, 0 or 1, got {signs}')
            signature = Signature(tuple(map(kinds.__getitem__, signs)), tuple(dims))
            saved = None if signature == self.signature else str(signature)
            inverse_p = float(state_dict[key][2, 0])
            if self.num_factors > 1 and not math.isclose(inverse_p, 1 / self.p, rel_tol=0.01):
                p = 1 / inverse_p if inverse_p else math.inf
                raise RuntimeError(f'The state_dict has p={p:g}, but the space has p={self.p:g}')
        elif (curvature := state_dict.get(f'{prefix}initial_curvature')) is not None:
            # Version 0.2.0 saved no signature, but the curvatures have its signs.
            found = [kinds[sign] for sign in curvature.sign().tolist()]
            if any(a not in (b, 'E') for a, b in zip(found, self.signature.kinds, strict=False)):
                saved = ' x '.join(found)
        if saved is not None:
            name = prefix.rstrip('.') or 'the module'
            raise RuntimeError(
                f"The state_dict is of the space '{saved}', but {name} is '{self.signature}'"
            )
        state_dict.setdefault(key, None)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _check_shape(self, shape: Sequence[int], name: str) -> tuple[bool, str | None]:
        if tuple(shape[-1:]) == (self.dim,):
            return True, None
        return False, f"'{name}' must have shape [..., {self.dim}], got {list(shape)}"

    def _check_point_on_manifold(self, x: Tensor, **_: float) -> tuple[bool, str | None]:
        self._check_points(x)
        x = x.to(_promote_dtype(x))
        if (1 + self.curvature.to(x) * self.layout.square(x) > 0).all() and x.isfinite().all():
            return True, None
        return False, "'x' is not finite, or lies outside the ball of a hyperbolic factor"

    def _check_vector_on_tangent(self, x: Tensor, u: Tensor, **_: float) -> tuple[bool, None]:
        return True, None

    def _like_curvature(self, options: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in options.items() if value is not None}
        return {'dtype': self.log_scale.dtype, 'device': self.log_scale.device, **given}

    def _factor_inner(self, x: Tensor, u: Tensor, v: Tensor | None) -> Tensor:
        return self._map(ops.inner, x, u, u if v is None else v)

    def _check_points(self, *points: Tensor) -> None:
        for x in points:
            if not isinstance(x, Tensor):
                raise TypeError(f'Points and vectors must be tensors, got {type(x).__name__}')
            if x.shape[-1:] != (self.dim,):
                raise ValueError(
                    f'Points of {self.signature} have shape [..., {self.dim}], got {list(x.shape)}'
                )

    def _convert_per_factor(self, name: str, values: Any, *points: Tensor) -> Tensor:
        if not isinstance(values, Tensor):
            values = points[0].new_tensor(values, dtype=_promote_dtype(*points))
        if values.shape[-1:] != (self.num_factors,):
            raise ValueError(
                f"'{name}' must have shape [..., {self.num_factors}], one for each factor of "
                f'{self.signature}, got {list(values.shape)}'
            )
        return values

    def _prepare_curvature(self, curvature: PerFactor, *points: Tensor) -> tuple[Curvature, Layout]:
        self._check_points(*points)
        if curvature is None:
            return self.curvature_operand, self.layout
        kappa = self._convert_per_factor('curvature', curvature, *points)
        return Curvature(kappa, None), Layout('?' * self.num_factors, self.dims)

    def _prepare_weight(self, weight: PerFactor, x: Tensor, y: Tensor) -> Tensor | None:
        if weight is None:
            return None
        weight = self._convert_per_factor('weight', weight, x, y)
        check_nonnegative('weight', weight)
        return weight

    def _prepare_node_weight(
        self, node_weight: NodeWeight, weight: PerFactor, x: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor] | tuple[None, None]:
        if node_weight is None:
            return None, None
        if weight is not None:
            raise ValueError("'node_weight' replaces 'weight': pass only one of them")
        pair = (node_weight, node_weight) if isinstance(node_weight, Tensor) else tuple(node_weight)
        if len(pair) != 2 or not all(isinstance(values, Tensor) for values in pair):
            raise TypeError("'node_weight' must be a tensor, or a pair of tensors for 'x' and 'y'")
        for name, points, values in zip('xy', (x, y), pair, strict=True):
            if values.shape != (expected := (*points.shape[:-1], self.num_factors)):
                raise ValueError(
                    f"'node_weight' must have shape {list(expected)}, a weight for each point of "
                    f"'{name}' and each factor of {self.signature}, got {list(values.shape)}"
                )
            check_nonnegative('node_weight', values)
        return pair[0], pair[1]

    def _map(self, operator: Operator, *points: Tensor, curvature: PerFactor = None) -> Tensor:
        kappa, layout = self._prepare_curvature(curvature, *points)
        _check_broadcast(*points, kappa[0])
        return operator(*points, kappa, layout)

    def _compute_dist(
        self,
        x: Tensor,
        y: Tensor,
        weight: PerFactor,
        node_weight: NodeWeight,
        curvature: PerFactor,
        squared: bool,
    ) -> Tensor:
        kappa, layout = self._prepare_curvature(curvature, x, y)
        weight = self._prepare_weight(weight, x, y)
        _check_broadcast(x, y, weight, kappa[0])
        if node_weight is not None:  # Each pair is a row, which has a weight of its own.
            weight = combine_weights(None, *self._prepare_node_weight(node_weight, weight, x, y))
        return ops.dist(x, y, weight, kappa, layout, self.p, squared)

    def _prepare_block(
        self,
        x: Tensor,
        y: Tensor,
        weight: PerFactor,
        node_weight: NodeWeight,
        curvature: PerFactor,
        scale: Tensor | float,
        index: Tensor | None = None,
    ) -> tuple[tuple[Tensor | None, ...], Curvature, Layout]:
        kappa, layout = self._prepare_curvature(curvature, x, y)
        node_weights = self._prepare_node_weight(node_weight, weight, x, y)
        weight = self._prepare_weight(weight, x, y)
        if min(x.dim(), y.dim()) < 2:
            raise ValueError(f'Expected rows of points, got {list(x.shape)} and {list(y.shape)}')
        owner, row_count = ('x', x.size(-2)) if index is None else ('edge_index', index.size(1))
        for name, values in ('weight', weight), ('curvature', kappa[0]):
            if values is not None and values.dim() > 1 and values.size(-2) not in (1, row_count):
                raise ValueError(
                    f"'{name}' has {values.size(-2)} rows, but '{owner}' has {row_count}"
                )
        if isinstance(scale, Tensor) or scale != 1:
            weight = (torch.ones_like(self.log_scale) if weight is None else weight) * scale**2
        return (weight, *node_weights), kappa, layout

    def __repr__(self) -> str:
        curvature = ', '.join(f'{kappa:.4g}' for kappa in self.curvature.tolist())
        norm = '' if self.p == 2 else f', p={self.p:g}'
        return f"{type(self).__name__}('{self.signature}', curvature=[{curvature}]{norm})"


SpaceLike = ProductSpace | str


def as_space(space: SpaceLike) -> ProductSpace:
    """What every `space` argument goes through: a space is kept, a signature becomes one."""
    return space if isinstance(space, ProductSpace) else ProductSpace(space)


def copy_space(space: ProductSpace) -> ProductSpace:
    """A new space on the CPU, whose initial curvatures are the current ones of `space`."""
    return ProductSpace(space.signature, space.curvature.cpu(), space.learnable, space.p)


def create_nearly_flat_space(
    signature: str, effective_curvature: float, p: float = 2
) -> ProductSpace:
    """Under uniform weights, each curved factor has this ratio of |curvature| to weight."""
    signs = ProductSpace(signature).initial_curvature
    return ProductSpace(signature, signs * (effective_curvature / len(signs)), p=p)


def _promote_dtype(*points: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in [x.dtype for x in points] else torch.float32


def _check_broadcast(x: Tensor, *others: Tensor | None) -> None:
    """Inputs that broadcast are copied out to their common shape."""
    tensors = [tensor for tensor in (x, *others) if tensor is not None and tensor.dim() > 1]
    shapes = [tensor.shape[:-1] for tensor in tensors]
    if torch.compiler.is_compiling() or shapes[1:] == shapes[:-1]:
        return
    try:
        count = torch.broadcast_shapes(*shapes).numel()
    except RuntimeError:
        given = ', '.join(str(list(tensor.shape)) for tensor in tensors)
        raise ValueError(f'Points, weights and curvatures do not broadcast: {given}') from None
    remedy = "Take them in batches, or use 'cdist' for the distances of all pairs"
    check_tensor_memory(2 * count * x.size(-1), x, 'Broadcasting the points', remedy)


def _check_pair_memory(x: Tensor, y: Tensor, *others: Tensor | None) -> None:
    batches = [t.shape[:-2] for t in (x, y, *others) if t is not None and t.dim() > 2]
    count = math.prod(torch.broadcast_shapes(*batches) if batches else ()) * x.size(-2) * y.size(-2)
    check_tensor_memory(count, x, 'The distances of all pairs', 'Take the rows in batches')


def _convert_curvature(signature: Signature, curvature: PerFactor) -> Tensor:
    signs = [CURVATURE_SIGN[kind] for kind in signature.kinds]
    device = curvature.device if isinstance(curvature, Tensor) else torch.get_default_device()
    values = torch.as_tensor(signs if curvature is None else curvature, device='cpu').detach()
    values = values if values.dtype == torch.float64 else values.to(torch.get_default_dtype())
    if values.shape != (len(signs),):
        raise ValueError(
            f"'curvature' needs one value for each of the {len(signs)} factors of {signature}, "
            f'got {values.tolist()}'
        )
    for name, sign, kappa in zip(signature.names, signs, values.tolist(), strict=True):
        if not (kappa == 0 or 0 < kappa * sign < torch.inf):
            expected = {-1: 'finite and negative', 0: '0', 1: 'finite and positive'}[int(sign)]
            raise ValueError(f'The curvature of {name} must be {expected}, got {kappa:g}')
    return values.to(device, copy=True)
