"""Divides a program into loops over rows, and gives a buffer to each value that crosses loops."""

import collections
from collections.abc import Sequence

from ..compiler.graph import BOOLEAN_OPS, Node, Op, eliminate_dead_nodes
from .program import NODE_COUNT, MatrixOp, Program, Shape

# These are complete only after their last row, so each is a loop of its own.
_ACCUMULATED_OPS = MatrixOp.COLUMN_REDUCTION, MatrixOp.TRANSPOSED_PRODUCT, MatrixOp.TRANSPOSE
# These read single entries or other rows of their operands.
_BUFFERED_OPS = (
    MatrixOp.PRODUCT,
    MatrixOp.TRANSPOSED_PRODUCT,
    MatrixOp.TRANSPOSE,
    MatrixOp.NEIGHBOUR_SUM,
)
_RECOMPUTED_OPS = Op.CONSTANT, MatrixOp.DEGREE, MatrixOp.BROADCAST, MatrixOp.SHIFT, *BOOLEAN_OPS


class Schedule:
    """Each of `loops` is the node that one loop computes. `owners` has the loop that computes each
    value first, and `offsets` the buffer of each value that another loop reads. Offsets of values
    with a row for each node are in units of the node count. The first `invariant_count` loops
    transpose shared inputs, so they need to run only once for all graphs."""

    def __init__(
        self, program: Program, outputs: Sequence[Node], is_shared: Sequence[bool]
    ) -> None:
        self._get_shape = program.get_shape
        nodes = eliminate_dead_nodes(program.nodes, outputs)
        roots = {each for node in nodes for each in node.operands if self._needs_buffer(each, node)}
        self.loops = [node for node in nodes if node in roots or node.op is Op.OUTPUT]
        invariant = {
            node
            for node in self.loops
            if node.op is MatrixOp.TRANSPOSE
            and node.operands[0].op is Op.INPUT
            and is_shared[node.operands[0].attribute[1]]
        }
        self.loops.sort(key=lambda node: node not in invariant)
        self.invariant_count = len(invariant)
        self.owners: dict[Node, Node] = {}
        self._readers: dict[Node, set[Node]] = collections.defaultdict(set)
        for loop in self.loops:
            self.owners[loop] = loop
            self._visit_operands(loop, loop)
        self.offsets: dict[Node, int] = {}
        self.fixed_size = self.size_per_node = 0
        self._allocate_buffers()

    def _needs_buffer(self, operand: Node, user: Node) -> bool:
        if operand.op is Op.INPUT:
            return False
        if user.op in _BUFFERED_OPS or operand.op in _ACCUMULATED_OPS:
            return True
        is_broadcast = self._get_shape(operand)[0] < self._get_shape(user)[0]
        return is_broadcast and operand.op is not Op.CONSTANT

    def _visit_operands(self, node: Node, loop: Node) -> None:
        for operand in node.operands:
            if operand in self.owners:
                if self.owners[operand] is not loop:
                    self._readers[operand].add(loop)
            elif operand.op is not Op.INPUT:
                if operand.op not in _RECOMPUTED_OPS:
                    self.owners[operand] = loop
                self._visit_operands(operand, loop)

    def _allocate_buffers(self) -> None:
        """Reuses a buffer after its last reader."""
        positions = {loop: index for index, loop in enumerate(self.loops)}
        written, released = collections.defaultdict(list), collections.defaultdict(list)
        for node, readers in self._readers.items():
            written[self.owners[node]].append(node)
            if positions[self.owners[node]] >= self.invariant_count:
                released[max(readers, key=positions.__getitem__)].append(node)
        free: dict[Shape, list[int]] = collections.defaultdict(list)
        for loop in self.loops:
            for node in written[loop]:
                rows, columns = shape = self._get_shape(node)
                if free[shape]:
                    self.offsets[node] = free[shape].pop()
                elif rows == NODE_COUNT:
                    self.offsets[node] = self.size_per_node
                    self.size_per_node += columns
                else:
                    self.offsets[node] = self.fixed_size
                    self.fixed_size += -(-rows * columns // 16) * 16
            for node in released[loop]:
                free[self._get_shape(node)].append(self.offsets[node])
