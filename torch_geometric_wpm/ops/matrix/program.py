"""The intermediate representation of a formula on matrices, and its differentiation."""

import enum
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ..compiler.autodiff import _compute_vjp
from ..compiler.graph import BOOLEAN_OPS, Graph, Node, Op

type Shape = tuple[int, int]

NODE_COUNT = 2**62  # In a shape, the number of nodes, which differs between graphs.


class MatrixOp(enum.Enum):
    BROADCAST = enum.auto()
    SHIFT = enum.auto()  # Column j is the operand's column j + option, or 0 if there is none.
    ROW_REDUCTION = enum.auto()  # The option is `Op.SUM` or `Op.MAX`.
    COLUMN_REDUCTION = enum.auto()
    TRANSPOSE = enum.auto()
    PRODUCT = enum.auto()
    TRANSPOSED_PRODUCT = enum.auto()  # AᵀB
    NEIGHBOUR_SUM = enum.auto()
    DEGREE = enum.auto()


class Program(Graph):
    """Each node is a matrix. The attribute of a `MatrixOp`, an input or an output is its shape and
    an option. The other operations broadcast their operands."""

    def __init__(self) -> None:
        super().__init__()
        self._shapes: dict[Node, Shape] = {}

    def add(self, op: Any, operands: Sequence[Node], shape: Shape, option: Any = None) -> Node:
        return self.insert(op, operands, (), None, (shape, option))

    def get_shape(self, node: Node) -> Shape:
        if isinstance(node.attribute, tuple):
            return node.attribute[0]
        if node not in self._shapes:
            operands = node.operands[:1] if node.op is Op.CUSTOM else node.operands
            rows, columns = zip((1, 1), *map(self.get_shape, operands), strict=True)
            self._shapes[node] = max(rows), max(columns)
        return self._shapes[node]

    def broadcast(self, node: Node, shape: Shape) -> Node:
        if self.get_shape(node) == shape:
            return node
        return self.add(MatrixOp.BROADCAST, [node], shape)

    def reduce_axis(self, op: Op, node: Node, axis: int) -> Node:
        rows, columns = shape = self.get_shape(node)
        if shape[axis] == 1:
            return node
        if axis == -1:
            return self.add(MatrixOp.ROW_REDUCTION, [node], (rows, 1), op)
        return self.add(MatrixOp.COLUMN_REDUCTION, [node], (1, columns), op)

    def transpose(self, node: Node) -> Node:
        if node.op is MatrixOp.TRANSPOSE:
            return node.operands[0]
        rows, columns = self.get_shape(node)
        return self.add(MatrixOp.TRANSPOSE, [node], (columns, rows))

    def multiply(self, left: Node, right: Node) -> Node:
        shape = self.get_shape(left)[0], self.get_shape(right)[1]
        if self.get_shape(left)[1] != self.get_shape(right)[0]:  # Kernels do not check shapes.
            raise ValueError(
                f'A layer takes {self.get_shape(right)[0]} channels, but its input has '
                f'{self.get_shape(left)[1]}'
            )
        if left.op is MatrixOp.TRANSPOSE:
            return self.add(MatrixOp.TRANSPOSED_PRODUCT, [left.operands[0], right], shape)
        return self.add(MatrixOp.PRODUCT, [left, right], shape)

    def shift(self, node: Node, offset: int, column_count: int) -> Node:
        return self.add(MatrixOp.SHIFT, [node], (self.get_shape(node)[0], column_count), offset)

    def differentiate(
        self, results: Sequence[Node], upstream: Sequence[Node], inputs: Sequence[Node]
    ) -> list[Node]:
        """The gradient of each of `inputs`, given the `upstream` gradients of `results`."""
        nodes, terms = self.nodes, {node: list[Node]() for node in inputs}
        for node in nodes:
            if node.op not in BOOLEAN_OPS and any(each in terms for each in node.operands):
                terms[node] = []

        def add_term(node: Node, term: Node) -> None:
            for axis in -2, -1:
                if self.get_shape(node)[axis] == 1:
                    term = self.reduce_axis(Op.SUM, term, axis)
            terms.get(node, []).append(term)

        def get_gradient(node: Node) -> Node:
            add = functools.partial(self.apply, Op.ADD)
            total = functools.reduce(add, terms[node], self.constant(0))
            return self.broadcast(total, self.get_shape(node))

        for result, term in zip(results, upstream, strict=True):
            add_term(result, term)
        for node in reversed(nodes):
            if node.operands and terms.get(node):
                for operand, term in self._compute_vjp(node, get_gradient(node)):
                    add_term(operand, term)
        return list(map(get_gradient, inputs))

    def _compute_vjp(self, node: Node, grad: Node) -> Iterator[tuple[Node, Node]]:
        first, last = node.operands[0], node.operands[-1]
        match node.op:
            case MatrixOp.BROADCAST | MatrixOp.ROW_REDUCTION | MatrixOp.COLUMN_REDUCTION:
                yield first, grad
            case MatrixOp.SHIFT:
                yield first, self.shift(grad, -node.attribute[1], self.get_shape(first)[1])
            case MatrixOp.TRANSPOSE:
                yield first, self.transpose(grad)
            case MatrixOp.PRODUCT:
                yield first, self.multiply(grad, self.transpose(last))
                if last.op is MatrixOp.TRANSPOSE:  # This order saves a transposition.
                    yield last.operands[0], self.multiply(self.transpose(grad), first)
                else:
                    yield last, self.multiply(self.transpose(first), grad)
            case MatrixOp.TRANSPOSED_PRODUCT:
                yield first, self.multiply(last, self.transpose(grad))
                yield last, self.multiply(first, grad)
            case MatrixOp.NEIGHBOUR_SUM:
                yield first, self.add(node.op, [grad], self.get_shape(node))
            case _:
                yield from _compute_vjp(self, node, grad)
