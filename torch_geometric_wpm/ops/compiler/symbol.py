"""The stand-ins for a tensor and a `Layout` while a formula is traced."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from ..layout import Group, Layout
from . import elementary
from .graph import Graph, Node, Op


def _define_method(op: Op, reflected: bool = False) -> Any:
    return lambda *operands: operands[0].apply(op, *(operands[::-1] if reflected else operands))


class Symbol:
    """Has the part of `torch.Tensor`'s interface that a formula may use. It holds one node for
    each group of factors, and they are the same node if it does not vary between factors."""

    dtype = torch.float32

    def __init__(self, graph: Graph, nodes: Iterable[Node]) -> None:
        self.graph, self.nodes = graph, tuple(nodes)

    def apply(self, op: Op, *operands: 'Symbol | float') -> 'Symbol':
        count = len(self.nodes)
        columns = [each.nodes if isinstance(each, Symbol) else [each] * count for each in operands]
        return Symbol(self.graph, map(functools.partial(self.graph.apply, op), *columns))

    __add__ = __radd__ = _define_method(Op.ADD)
    __mul__ = __rmul__ = _define_method(Op.MUL)
    __sub__, __rsub__ = _define_method(Op.SUB), _define_method(Op.SUB, reflected=True)
    __lt__, __gt__ = _define_method(Op.LESS), _define_method(Op.LESS, reflected=True)
    __eq__, __invert__ = _define_method(Op.EQUAL), _define_method(Op.NOT)
    __and__, __or__ = _define_method(Op.AND), _define_method(Op.OR)
    sqrt, reciprocal = _define_method(Op.SQRT), _define_method(Op.RECIPROCAL)
    floor = _define_method(Op.FLOOR)
    # `with_derivatives(x, dx, y, dy, ...)` states a value's derivative in each argument.
    with_derivatives = detach = _define_method(Op.CUSTOM)

    exp, log, log1p, pow = elementary.exp, elementary.log, elementary.log1p, elementary.power
    sin, cos = elementary.sin, elementary.cos
    tan, atan, atan2 = elementary.tan, elementary.atan, elementary.atan2
    tanh, atanh, asinh = elementary.tanh, elementary.atanh, elementary.asinh
    squared_arc = elementary.squared_arc

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], _: Any, args: Any = ()) -> Any:
        return getattr(cls, function.__name__)(*args)

    def __bool__(self) -> bool:
        raise TypeError('A formula must not branch on the value of a tensor')

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __neg__(self) -> 'Symbol':
        return self * -1

    def __truediv__(self, other: 'Symbol | float') -> 'Symbol':
        return self * self.apply(Op.RECIPROCAL, other)

    def __rtruediv__(self, other: float) -> 'Symbol':
        return self.reciprocal() * other

    def where(self, condition: 'Symbol', other: 'Symbol | float') -> 'Symbol':
        return self.apply(Op.WHERE, condition, self, other)

    def to(self, dtype: torch.dtype) -> 'Symbol':
        """Converts a mask to 0 and 1."""
        return self.apply(Op.WHERE, self, 1, 0)

    def clone(self) -> 'Symbol':
        """A copy. Products are not reassociated across it, so it can guard against overflow."""
        return self.with_derivatives(self, 1)

    def clamp_min(self, bound: 'Symbol | float') -> 'Symbol':
        return self.where(~(self < bound), bound)

    def clamp_max(self, bound: 'Symbol | float') -> 'Symbol':
        return self.where(~(self > bound), bound)

    def clamp(self, lower: 'Symbol | float', upper: 'Symbol | float') -> 'Symbol':
        return self.clamp_min(lower).clamp_max(upper)

    def sign(self) -> 'Symbol':
        return self.apply(Op.WHERE, self < 0, -1, (self > 0).to(self.dtype))

    def abs(self) -> 'Symbol':
        # Unlike a negation, the subtraction turns −0 into +0.
        return self.where(self > 0, 0 - self).with_derivatives(self, self.sign())

    def square(self) -> 'Symbol':
        return self * self

    def rsqrt(self) -> 'Symbol':
        value = self.sqrt().reciprocal()
        return value.with_derivatives(self, value * value * value * -0.5)


class SymbolicLayout:
    """Has the interface of `Layout`."""

    def __init__(self, graph: Graph, layout: Layout, groups: Sequence[Group]) -> None:
        self.kinds, self.dims, self.has_sphere = layout.kinds, layout.dims, layout.has_sphere
        self._graph, self._groups = graph, groups

    def dot(self, x: Symbol, y: Symbol) -> Symbol:
        return self.sum_coordinates(x * y)

    def sum_coordinates(self, x: Symbol) -> Symbol:
        return self._reduce(Op.SUM, x, 'd')

    def square(self, x: Symbol) -> Symbol:
        return self.dot(x, x)

    def max_magnitude(self, x: Symbol) -> Symbol:
        return self._reduce(Op.MAX, x.abs(), 'd').detach()

    def sum_factors(self, values: Symbol) -> Symbol:
        return functools.reduce(Symbol.__add__, self._reduce_groups(Op.SUM, values))

    def max_factors(self, values: Symbol) -> Symbol:
        return functools.reduce(Symbol.clamp_min, self._reduce_groups(Op.MAX, values)).detach()

    def spread(self, values: Symbol) -> Symbol:
        return values

    def scale(self, x: Symbol, values: Symbol) -> Symbol:
        return x * values

    def swap_pairs(self, x: Symbol) -> Symbol:
        return x.apply(Op.SWAP, x)

    def is_spherical(self, kappa: Symbol) -> Symbol:
        return self.has_kind('S') | (self.has_kind('?') & (kappa > 0))

    def is_curved(self, kappa: Symbol) -> Symbol:
        return ~self.has_kind('E') & (kappa != 0)

    def simplify_flat(self, value: Symbol, flat_value: Symbol | float) -> Symbol:
        return value.where(~self.has_kind('E'), flat_value)

    def has_kind(self, kinds: str) -> Symbol:
        return Symbol(self._graph, (self._graph.constant(g.kind in kinds) for g in self._groups))

    def _reduce(self, op: Op, x: Symbol, axis: str) -> Symbol:
        pairs = zip(x.nodes, self._groups, strict=True)
        return Symbol(self._graph, (self._graph.reduce(op, node, axis, g) for node, g in pairs))

    def _reduce_groups(self, op: Op, values: Symbol) -> list[Symbol]:
        nodes = self._reduce(op, values, 'k').nodes
        return [Symbol(self._graph, [node] * len(nodes)) for node in nodes]
