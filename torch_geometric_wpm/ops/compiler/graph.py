"""The intermediate representation: scalar operations, each labelled with the axes it varies on.

The axes are those of `operands`. Factors of one kind and dimension form a `Group`, and a node
that varies on k belongs to one group. The builder folds constants, merges equal nodes, and moves
multipliers out of the loops that they do not depend on.
"""

import dataclasses
import enum
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..layout import Group

ITEM_AXES = frozenset('nm')


class Op(enum.Enum):
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    CONSTANT = enum.auto()
    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    RECIPROCAL = enum.auto()
    SQRT = enum.auto()
    FLOOR = enum.auto()
    EXPONENT = enum.auto()  # The integer e that brings x / 2**e into [√½, √2), for a normal x > 0.
    NORMALIZER = enum.auto()  # 2**-e for that e.
    POWER_OF_TWO = enum.auto()  # 2**x for an integer x within ±126.
    LESS = enum.auto()
    EQUAL = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    NOT = enum.auto()
    WHERE = enum.auto()
    SWAP = enum.auto()  # `Layout.swap_pairs`.
    SUM = enum.auto()
    MAX = enum.auto()
    CUSTOM = enum.auto()  # A value, then pairs of an argument and the derivative in it.


BOOLEAN_OPS = Op.LESS, Op.EQUAL, Op.AND, Op.OR, Op.NOT
REDUCTION_OPS = Op.SUM, Op.MAX

_FOLDING_RULES: dict[Op, Callable[..., float]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.RECIPROCAL: lambda value: 1 / value if value else math.inf,
    Op.SQRT: math.sqrt,
    Op.LESS: operator.lt,
    Op.EQUAL: operator.eq,
    Op.NOT: operator.not_,
}


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    op: Op
    operands: tuple['Node', ...]
    axes: frozenset[str]
    group: Group | None
    attribute: Any  # A constant's value, an operand's number, or a reduction's axis.

    @property
    def loop_axes(self) -> frozenset[str]:
        """The axes that computing it iterates over."""
        return self.axes | {self.attribute} if self.op in REDUCTION_OPS else self.axes

    def is_constant(self, value: float) -> bool:
        return self.op is Op.CONSTANT and self.attribute == value

    def split_product(self, axis: str) -> tuple['Node', 'Node | None']:
        """Its part that varies on `axis` and, for such a product, the part that does not."""
        if self.op is Op.MUL:
            for varying, invariant in self.operands, self.operands[::-1]:
                if axis in varying.axes and axis not in invariant.axes:
                    return varying, invariant
        return self, None


class Graph:
    """Nodes in topological order. Sums of pairs over `skipped_axis` count as 0: a backend that
    cannot reduce over both item axes in one kernel adds the results of two."""

    def __init__(self, skipped_axis: str | None = None) -> None:
        self.skipped_axis = skipped_axis
        self._nodes: dict[tuple[Any, ...], Node] = {}

    @property
    def nodes(self) -> list[Node]:
        return list(self._nodes.values())

    def insert(
        self,
        op: Op,
        operands: Sequence[Node],
        axes: Iterable[str],
        group: Group | None = None,
        attribute: Any = None,
    ) -> Node:
        """Adds a node without simplifying it, unless an equal one exists."""
        fields = op, tuple(operands), frozenset(axes), group, attribute
        key = (*fields, isinstance(attribute, bool))
        if key not in self._nodes:
            self._nodes[key] = Node(*fields)
        return self._nodes[key]

    def constant(self, value: float) -> Node:
        value = value if isinstance(value, bool) else float(value)
        return self.insert(Op.CONSTANT, (), (), None, value)

    def apply(self, op: Op, *arguments: Node | float) -> Node:
        """Adds an element-wise operation."""
        operands = [each if isinstance(each, Node) else self.constant(each) for each in arguments]
        if op in _FOLDING_RULES and all(each.op is Op.CONSTANT for each in operands):
            return self.constant(_FOLDING_RULES[op](*(each.attribute for each in operands)))
        if simplified := self._simplify(op, *operands):
            return simplified
        axes = frozenset().union(*(each.axes for each in operands))
        group = next((each.group for each in operands if 'k' in each.axes), None)
        return self.insert(op, operands, axes, group)

    def reduce(
        self, op: Op, value: Node, axis: str, group: Group | None, items: Iterable[str] = ()
    ) -> Node:
        """Reduces over one axis. `items` are the item axes that `value` is broadcast to."""
        axes = value.axes.union(items)
        if axis not in axes:
            assert group is not None
            size = group.dim if axis == 'd' else group.size
            return self.apply(Op.MUL, value, size if op is Op.SUM else 1)
        if value.is_constant(0) or (axis == self.skipped_axis and axes >= ITEM_AXES):
            return self.constant(0)
        if op is Op.SUM and value.op is Op.MUL:
            varying, invariant = value.split_product(axis)
            if invariant is None and axis == 'd':  # ⟨ax, by⟩ = ab⟨x, y⟩
                (x, a), (y, b) = (each.split_product(axis) for each in value.operands)
                if a or b:
                    varying, invariant = (
                        self.apply(Op.MUL, x, y),
                        self.apply(Op.MUL, a or 1, b or 1),
                    )
            if invariant is not None:
                return self.apply(Op.MUL, self.reduce(op, varying, axis, group, items), invariant)
        return self.insert(op, [value], axes - {axis}, group if 'k' in axes else None, axis)

    def _simplify(self, op: Op, first: Node, *others: Node) -> Node | None:
        if op is Op.WHERE:
            if first.op is Op.NOT:
                return self.apply(op, first.operands[0], *others[::-1])
            if first.op is Op.CONSTANT or others[0] is others[1]:
                return others[0] if first.attribute else others[1]
        elif op is Op.NOT and first.op is Op.NOT:
            return first.operands[0]
        elif (op is Op.SWAP and 'd' not in first.axes) or (
            op is Op.SUB and others[0].is_constant(0)
        ):
            return first
        elif op is Op.CUSTOM and first.op is Op.CONSTANT:
            if all(argument.op is Op.CONSTANT for argument in others[::2]):
                return first
        elif op in (Op.ADD, Op.MUL, Op.AND, Op.OR):
            for a, b in (first, others[0]), (others[0], first):
                if a.is_constant(op in (Op.MUL, Op.AND)):  # The identity element.
                    return b
                if op is not Op.ADD and a.is_constant(op is Op.OR):  # The absorbing element.
                    return a
                if op is Op.MUL:  # (va)b = v(ab), where ab can leave a loop that v is in.
                    for axis in sorted((a.axes - b.axes) & set('d' if 'd' in a.axes else 'nmk')):
                        varying, invariant = a.split_product(axis)
                        if invariant and (axis == 'd' or invariant.axes | b.axes < varying.axes):
                            return self.apply(op, varying, self.apply(op, invariant, b))
        return None


def eliminate_dead_nodes(nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """The nodes that `outputs` need, with each CUSTOM node replaced by its value."""
    live = set(outputs)
    for node in reversed(nodes):
        if node in live:
            live.update(node.operands[:1] if node.op is Op.CUSTOM else node.operands)
    graph, copies = Graph(), dict[Node, Node]()
    for node in filter(live.__contains__, nodes):
        if node.op is Op.CUSTOM:
            copies[node] = copies[node.operands[0]]
        else:
            operands = [copies[each] for each in node.operands]
            copies[node] = graph.insert(node.op, operands, node.axes, node.group, node.attribute)
    return graph.nodes


def find_reduced_nodes(nodes: Sequence[Node]) -> set[Node]:
    """The reductions over an item axis, and the nodes that depend on one."""
    reduced: set[Node] = set()
    for node in nodes:
        is_reduction = node.op in REDUCTION_OPS and node.attribute in ITEM_AXES
        if is_reduction or not reduced.isdisjoint(node.operands):
            reduced.add(node)
    return reduced
