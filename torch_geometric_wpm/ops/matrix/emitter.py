"""Writes the LLVM function of a program. A row of a matrix is one vector."""

from collections.abc import Callable, Sequence
from functools import partial

from ..compiler.graph import BOOLEAN_OPS, Node, Op
from ..cpu.builder import Builder
from ..cpu.instructions import emit_operation, format_constant, get_type
from .program import NODE_COUNT, MatrixOp, Program
from .schedule import Schedule

_BLOCK_ROWS = 256  # Columns are summed in blocks, which bounds the rounding error.
_ACCUMULATOR_FLOATS = 64  # What fits in half of the registers.
_IDENTITIES = {Op.SUM: 0.0, Op.MAX: -3e38}


class Emitter:
    """The kernel's arguments are the first and the end of its graphs, the addresses of the graphs'
    node offsets and of the adjacency's offsets and indices, and then the address of each array.

    An array of `NODE_COUNT` rows holds all graphs' nodes. Otherwise there is a matrix for each
    graph, unless `is_shared`: a shared input serves all graphs, and a shared output is their sum.
    The kernel returns 1 if an edge leaves its graph.
    """

    def __init__(
        self, program: Program, outputs: Sequence[Node], is_shared: Sequence[bool]
    ) -> None:
        self._get_shape, self._is_shared = program.get_shape, is_shared
        self.schedule = Schedule(program, outputs, is_shared)
        b = self._builder = Builder()
        start, stop = (b.load_integer('%arguments', index) for index in range(2))
        graph_offsets, self._edge_offsets, self._neighbours, *self._arrays = (
            b.assign(f'load ptr, ptr {b.offset_pointer("%arguments", index, "i64")}')
            for index in range(2, 5 + len(is_shared))
        )
        self._node_scratch = self._advance('%scratch', self.schedule.fixed_size, 1)
        loops, invariant_count = self.schedule.loops, self.schedule.invariant_count
        for node in loops[:invariant_count]:
            self._emit_loop(node)
        with b.loop(start, stop) as scope:
            self._graph = scope.counter
            self._first_node, node_stop = self._load_range(graph_offsets, self._graph)
            self._node_count = b.assign(f'sub i64 {node_stop}, {self._first_node}')
            for node in loops[invariant_count:]:
                self._emit_loop(node)
        header = 'i32 @kernel(ptr noalias %arguments, ptr noalias %scratch)'
        kernel = b.render(header, 'ret i32 0\ninvalid:\nret i32 1')
        self.source = '\n'.join([*sorted(b.declarations), kernel])

    def _emit_loop(self, node: Node) -> None:
        b, (rows, columns) = self._builder, self._get_shape(node)
        self._loop, first = node, node.operands[0] if node.operands else node
        if node.op is MatrixOp.COLUMN_REDUCTION:
            self._accumulate(node, node.attribute[1], lambda _, row: self._get_row(first, row))
        elif node.op is MatrixOp.TRANSPOSED_PRODUCT:

            def compute_term(column: int, row: str) -> str:
                right = self._get_row(node.operands[1], row)
                return self._scale_row(self._locate(first, row, column), right, columns)

            self._accumulate(node, Op.SUM, compute_term)
        elif node.op is MatrixOp.TRANSPOSE:
            with b.loop(0, rows) as scope:
                for column in range(columns):
                    entry = self._load(self._locate(first, column, scope.counter), 1)
                    self._store(entry, self._locate(node, scope.counter, column), 1)
        else:
            with b.loop(0, self._count_rows(node)) as scope:
                self._get_row(node, scope.counter)

    def _accumulate(self, node: Node, op: Op, compute_term: Callable[[int, str], str]) -> None:
        """Row r of the result reduces `compute_term(r, i)` over the operands' rows i."""
        b, (rows, columns) = self._builder, self._get_shape(node)
        identity, step = format_constant(_IDENTITIES[op], columns), _ACCUMULATOR_FLOATS // columns
        with b.loop(0, rows) as scope:
            self._store(identity, self._locate(node, scope.counter), columns)
        row_count, step = self._count_rows(node.operands[0]), min(max(step, 1), 8)
        with b.loop(0, row_count, _BLOCK_ROWS) as block:
            stop = b.minimum(b.assign(f'add i64 {block.counter}, {_BLOCK_ROWS}'), row_count)
            for first in range(0, rows, step):
                totals = {
                    row: self._create_variable(identity, columns)
                    for row in range(first, min(first + step, rows))
                }
                with b.loop(block.counter, stop) as scope:
                    for row, total in totals.items():
                        self._update(op, total, compute_term(row, scope.counter), columns)
                for row, total in totals.items():
                    self._update(op, self._locate(node, row), self._load(total, columns), columns)

    def _get_row(self, node: Node, row: str) -> str:
        values, (rows, columns) = self._builder.scopes[-1].values, self._get_shape(node)
        if node not in values:
            if node.op is Op.INPUT or self.schedule.owners.get(node, self._loop) is not self._loop:
                values[node] = self._load(self._locate(node, 0 if rows == 1 else row), columns)
            else:
                values[node] = self._compute_row(node, row, columns)
                if node in self.schedule.offsets and self.schedule.owners[node] is self._loop:
                    self._store(values[node], self._locate(node, row), columns)
        return values[node]

    def _compute_row(self, node: Node, row: str, columns: int) -> str:
        b, first = self._builder, node.operands[0] if node.operands else node
        width = self._get_shape(first)[1]
        match node.op:
            case Op.CONSTANT:
                return format_constant(node.attribute, 1)
            case Op.OUTPUT:
                value, pointer = self._get_row(first, row), self._locate(node, row)
                if self._is_shared[node.attribute[1]]:
                    self._update(Op.SUM, pointer, value, columns)
                else:
                    self._store(value, pointer, columns)
                return value
            case MatrixOp.BROADCAST:
                return self._get_broadcast_row(first, row, columns)
            case MatrixOp.SHIFT:
                sources = range(node.attribute[1], node.attribute[1] + columns)
                order = [source if 0 <= source < width else width for source in sources]
                value = self._get_row(first, row)
                return b.shuffle(value, 'zeroinitializer', get_type('float', width), order)
            case MatrixOp.ROW_REDUCTION:
                return self._reduce_row(node.attribute[1], self._get_row(first, row), width)
            case MatrixOp.PRODUCT:
                return self._multiply_row(first, node.operands[1], row, columns)
            case MatrixOp.NEIGHBOUR_SUM:
                return self._sum_neighbours(first, row, columns)
            case MatrixOp.DEGREE:
                start, stop = self._load_edge_range(row)
                degree = b.assign(f'sitofp i64 {b.assign(f"sub i64 {stop}, {start}")} to float')
                return b.splat(degree, 'float', 1)
        operands = [self._get_broadcast_row(each, row, columns) for each in node.operands]
        return emit_operation(b, node.op, operands, columns)

    def _get_broadcast_row(self, node: Node, row: str, columns: int) -> str:
        if node.op is Op.CONSTANT:
            return format_constant(node.attribute, columns)
        value = self._get_row(node, row)
        if self._get_shape(node)[1] == columns:
            return value
        element = 'i1' if node.op in BOOLEAN_OPS else 'float'
        return self._builder.shuffle(value, 'poison', get_type(element, 1), [0] * columns)

    def _reduce_row(self, op: Op, value: str, width: int) -> str:
        b = self._builder
        while width > 1:
            half = 1 << (width - 1).bit_length() - 1
            padding = format_constant(_IDENTITIES[op], width)
            halves = [
                b.shuffle(value, padding, get_type('float', width), (min(i, width) for i in part))
                for part in (range(half), range(half, 2 * half))
            ]
            value, width = emit_operation(b, op, halves, half), half
        return value

    def _multiply_row(self, left: Node, right: Node, row: str, columns: int) -> str:
        # Two chains of additions, since each waits for the previous one.
        totals, entries = list[str](), self._locate(left, row)
        add = partial(emit_operation, self._builder, Op.ADD, lanes=columns)
        for index in range(self._get_shape(left)[1]):
            entry = self._builder.offset_pointer(entries, index)
            term = self._scale_row(entry, self._load(self._locate(right, index), columns), columns)
            totals.append(term if index < 2 else add([totals.pop(0), term]))
        return add(totals) if len(totals) == 2 else totals[0]

    def _sum_neighbours(self, node: Node, row: str, columns: int) -> str:
        b, total = self._builder, self._create_variable('zeroinitializer', columns)
        with b.loop(*self._load_edge_range(row)) as scope:
            neighbour = b.load_integer(self._neighbours, scope.counter)
            neighbour, label = b.assign(f'sub i64 {neighbour}, {self._first_node}'), b.new_name()
            is_valid = b.assign(f'icmp ult i64 {neighbour}, {self._node_count}')
            b.emit(f'br i1 {is_valid}, label {label}, label %invalid\n{label[1:]}:')
            self._update(Op.SUM, total, self._load(self._locate(node, neighbour), columns), columns)
        return self._load(total, columns)

    def _scale_row(self, pointer: str, value: str, columns: int) -> str:
        factor = self._builder.splat(
            self._builder.assign(f'load float, ptr {pointer}'), 'float', columns
        )
        return emit_operation(self._builder, Op.MUL, [factor, value], columns)

    def _count_rows(self, node: Node) -> str | int:
        rows = self._get_shape(node)[0]
        return self._node_count if rows == NODE_COUNT else rows

    def _locate(self, node: Node, row: str | int, column: str | int = 0) -> str:
        """The address of an entry of an array or a buffer."""
        rows, columns = self._get_shape(node)
        if node.op in (Op.INPUT, Op.OUTPUT):
            pointer = self._arrays[node.attribute[1]]
            if rows == NODE_COUNT:
                pointer = self._advance(pointer, self._first_node, columns)
            elif not self._is_shared[node.attribute[1]]:
                pointer = self._advance(pointer, self._graph, rows * columns)
        elif rows == NODE_COUNT:
            pointer = self._advance(
                self._node_scratch, self._node_count, self.schedule.offsets[node]
            )
        else:
            pointer = self._advance('%scratch', self.schedule.offsets[node], 1)
        return self._advance(self._advance(pointer, row, columns), column, 1)

    def _advance(self, pointer: str, count: str | int, stride: int) -> str:
        """Adds `count` times `stride` floats, and reuses an equal address of an enclosing loop."""
        key, scopes = (pointer, count, stride), self._builder.scopes
        address = next((scope.values[key] for scope in scopes if key in scope.values), None)
        if address is None and count and stride:
            address = self._builder.offset_pointer(pointer, count, f'[{stride} x float]')
            scopes[-1].values[key] = address
        return address or pointer

    def _load_range(self, offsets: str, index: str) -> tuple[str, str]:
        pointer = self._builder.offset_pointer(offsets, index, 'i64')
        return self._builder.load_integer(pointer, 0), self._builder.load_integer(pointer, 1)

    def _load_edge_range(self, row: str) -> tuple[str, str]:
        node = self._builder.assign(f'add i64 {self._first_node}, {row}')
        return self._load_range(self._edge_offsets, node)

    def _create_variable(self, value: str, columns: int) -> str:
        pointer = self._builder.assign_at_entry(f'alloca {get_type("float", columns)}')
        self._store(value, pointer, columns)
        return pointer

    def _load(self, pointer: str, columns: int) -> str:
        return self._builder.assign(f'load {get_type("float", columns)}, ptr {pointer}, align 4')

    def _store(self, value: str, pointer: str, columns: int) -> None:
        self._builder.emit(f'store {get_type("float", columns)} {value}, ptr {pointer}, align 4')

    def _update(self, op: Op, pointer: str, value: str, columns: int) -> None:
        total = emit_operation(self._builder, op, [self._load(pointer, columns), value], columns)
        self._store(total, pointer, columns)
