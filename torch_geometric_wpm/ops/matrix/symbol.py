"""The stand-ins for a tensor and for the graphs while a formula on matrices is traced."""

from collections.abc import Callable, Sequence
from typing import Any

from ..compiler.graph import Node, Op
from ..compiler.symbol import Symbol
from .program import NODE_COUNT, MatrixOp, Program


class Matrix(Symbol):
    """Adds the matrix methods and functions of torch. Axes are -2 and -1, and are always kept."""

    graph: Program

    def __init__(self, program: Program, node: Node) -> None:
        super().__init__(program, [node])
        self.node, self.shape = node, program.get_shape(node)

    @classmethod
    def __torch_function__(  # type: ignore[override]
        cls, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return getattr(cls, function.__name__)(*args, **(kwargs or {}))

    def apply(self, op: Op, *operands: Symbol | float) -> Any:
        return Matrix(self.graph, super().apply(op, *operands).nodes[0])

    def size(self, axis: int) -> int:
        return self.shape[axis]

    @property
    def mT(self) -> Any:
        return Matrix(self.graph, self.graph.transpose(self.node))

    def __matmul__(self, other: 'Matrix') -> Any:
        return Matrix(self.graph, self.graph.multiply(self.node, other.node))

    def sum(self, axis: int, keepdim: bool = True) -> Any:
        return Matrix(self.graph, self.graph.reduce_axis(Op.SUM, self.node, axis))

    def mean(self, axis: int, keepdim: bool = True) -> Any:
        return self.sum(axis) / self.shape[axis]

    def subtract_maximum(self, axis: int) -> Any:
        return self - Matrix(self.graph, self.graph.reduce_axis(Op.MAX, self.node, axis)).detach()

    def softmax(self, axis: int) -> Any:
        scores = self.subtract_maximum(axis).exp()
        return scores / scores.sum(axis)

    def log_softmax(self, axis: int) -> Any:
        shifted = self.subtract_maximum(axis)
        return shifted - shifted.exp().sum(axis).log()

    def layer_norm(self, shape: Sequence[int], weight: None, bias: None, eps: float) -> Any:
        centered = self - self.mean(-1)
        return centered * (centered.square().mean(-1) + eps).rsqrt()

    def silu(self, inplace: bool) -> Any:
        negated: Any = -self
        sigmoid = 1 / (1 + negated.exp())
        value = self * sigmoid
        return value.with_derivatives(self, sigmoid + value * (1 - sigmoid))

    def linear(self, weight: 'Matrix', bias: 'Matrix | None' = None) -> Any:
        return self @ weight.mT if bias is None else self @ weight.mT + bias

    def chunk(self, count: int, axis: int) -> list['Matrix']:
        """Splits the columns."""
        width = self.shape[1] // count
        return [self._shift(index * width, width) for index in range(count)]

    @staticmethod
    def cat(parts: Sequence['Matrix'], axis: int) -> Any:
        """Joins the columns of two matrices."""
        left, right = parts
        width = left.shape[1] + right.shape[1]
        return left._shift(0, width) + right._shift(-left.shape[1], width)

    def _shift(self, offset: int, column_count: int) -> 'Matrix':
        return Matrix(self.graph, self.graph.shift(self.node, offset, column_count))


class SymbolicGraph:
    """Has the interface `reference.gate.Graphs`, for one graph."""

    def count_neighbours(self, like: Matrix) -> Matrix:
        return Matrix(like.graph, like.graph.add(MatrixOp.DEGREE, [], (NODE_COUNT, 1)))

    def sum_neighbours(self, x: Matrix) -> Matrix:
        return Matrix(x.graph, x.graph.add(MatrixOp.NEIGHBOUR_SUM, [x.node], x.shape))

    def sum_nodes(self, x: Matrix) -> Matrix:
        return x.sum(-2)

    def subtract_maximum(self, x: Matrix) -> Matrix:
        return x.subtract_maximum(-2)

    def pool(self, s: Matrix, *values: Matrix) -> list[Matrix]:
        return [s.mT @ x for x in values]
