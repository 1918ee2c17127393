"""Reverse-mode differentiation of a `Graph`."""

import collections
import functools
from collections.abc import Iterator, Sequence

from ..layout import Group
from .graph import BOOLEAN_OPS, ITEM_AXES, Graph, Node, Op


class Gradients:
    """Collects the terms of each node's gradient. The new nodes join the same graph."""

    def __init__(self, graph: Graph, inputs: Sequence[Node]) -> None:
        self._graph = graph
        self._active = set(inputs)  # The nodes that depend on `inputs`.
        self._nodes = graph.nodes
        for node in self._nodes:
            if node.op not in BOOLEAN_OPS and not self._active.isdisjoint(node.operands):
                self._active.add(node)
        # For each node, its terms by the item axes that they have.
        self._terms: dict[Node, dict[frozenset[str], list[Node]]] = {}

    def add_term(self, node: Node, term: Node, axes: frozenset[str], group: Group | None) -> None:
        """Adds to the gradient of `node`, which its user broadcast to `axes`."""
        if node not in self._active:
            return
        for axis in 'dk':
            if axis in axes - node.axes:
                term = self._graph.reduce(Op.SUM, term, axis, group)
        self._terms.setdefault(node, {}).setdefault(axes & ITEM_AXES, []).append(term)

    def propagate(self) -> None:
        for node in reversed(self._nodes):
            if node in self._terms and node.operands:
                for operand, term in _compute_vjp(self._graph, node, self.get_gradient(node)):
                    self.add_term(operand, term, node.loop_axes, node.group)

    def get_gradient(self, node: Node) -> Node:
        sums = []
        for items, terms in self._terms.get(node, {}).items():
            total = self._add_like_terms(terms)
            for axis in 'nm':
                if axis in items - node.axes:
                    total = self._graph.reduce(Op.SUM, total, axis, node.group, items)
                    items -= {axis}
            sums.append(total)
        return self._add_like_terms(sums)

    def _add_like_terms(self, terms: Sequence[Node]) -> Node:
        """Adds ax and bx as (a+b)x, which saves an operation for each coordinate."""
        apply = self._graph.apply
        coefficients: dict[Node, Node | float] = collections.defaultdict(float)
        for term in terms:
            vector, coefficient = term.split_product('d')
            coefficients[vector] = apply(Op.ADD, coefficients[vector], coefficient or 1)
        products = [apply(Op.MUL, *item) for item in coefficients.items()]
        return functools.reduce(functools.partial(apply, Op.ADD), products, self._graph.constant(0))


def _compute_vjp(graph: Graph, node: Node, grad: Node) -> Iterator[tuple[Node, Node]]:
    """Each operand, and its part of the gradient `grad` of `node`."""
    multiply = functools.partial(graph.apply, Op.MUL)
    first, *others = node.operands
    match node.op:
        case Op.ADD | Op.SUM:
            yield from ((operand, grad) for operand in node.operands)
        case Op.SUB:
            yield from ((first, grad), (others[0], multiply(grad, -1)))
        case Op.MUL:
            yield from ((first, multiply(grad, others[0])), (others[0], multiply(grad, first)))
        case Op.RECIPROCAL:
            yield first, multiply(multiply(grad, node), multiply(node, -1))
        case Op.SQRT:
            yield first, multiply(grad, multiply(graph.apply(Op.RECIPROCAL, node), 0.5))
        case Op.WHERE:
            yield others[0], graph.apply(Op.WHERE, first, grad, 0)
            yield others[1], graph.apply(Op.WHERE, first, 0, grad)
        case Op.SWAP:
            yield first, graph.apply(Op.SWAP, grad)
        case Op.CUSTOM:
            for argument, derivative in zip(others[::2], others[1::2], strict=True):
                yield argument, multiply(grad, derivative)
        case _:
            raise NotImplementedError(f'{node.op.name} has no derivative')
