"""Generates the LLVM module of a program.

One axis is vectorised: the columns of a pairwise program, the coordinates of one that only moves
rows, and else the rows. The kernel takes the items in chunks. It transposes each chunk into
tiles, runs the scheduled loops, and transposes the results back. A value that crosses from one
loop to another goes through the scratch buffer.

The kernel is `i32 kernel(i64* arguments, float* scratch)`. The arguments are the ranges of rows,
of columns and of owned index values; a pointer and a row stride for each input and output; and
for each index a pointer and its exclusive bound. It returns 1 if an index is out of range.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..compiler.graph import BOOLEAN_OPS, ITEM_AXES, REDUCTION_OPS, Node, Op, find_reduced_nodes
from ..compiler.trace import Program
from ..operands import Operand
from .builder import Builder, Scope
from .instructions import emit_lane_reduction, emit_operation, format_constant, get_type
from .schedule import Loop, find_loop_condition, schedule_nodes
from .tiles import generate_tile_function

RANGE_ARGUMENT_COUNT = 6
_ITEM_LANES = 32  # Several registers wide, to hide the latency of polynomials.
_CHUNK_COLUMNS, _CHUNK_VALUES = 256, 2**13  # So that a chunk of columns stays in the L1 cache.
_CHUNK_EDGES = 1024
_PREFETCH_DISTANCE, _MAX_PREFETCHED_VALUES = 12, 128
_MAX_SCALAR_OPERATIONS = 16  # For each row, in a program that is vectorised over coordinates.


class _Slot(NamedTuple):
    """Memory that is indexed by the counters of the loops over `axes`."""

    pointer: str
    axes: str
    sizes: list[int]
    lanes: int | None


class Emitter:
    """With `is_column_major`, matrices of points are transposed in memory, and need no tile. Their
    stride is then that of a coordinate."""

    def __init__(self, program: Program, is_column_major: bool = False) -> None:
        self.program, self._is_column_major = program, is_column_major
        self.arrays = [*program.inputs, *program.outputs]
        self.scratch_size = 0
        indices = [a.gather_index for a in self.arrays if a and a.gather_index is not None]
        self.index_count = max(indices, default=-1) + 1
        dim = sum(program.layout.dims)
        scalar_count = sum('n' in n.loop_axes and 'd' not in n.loop_axes for n in program.nodes)
        if program.item_axes == 'nm':
            self.lane_axis, self.lanes = 'm', _ITEM_LANES
            self.chunk_size = (
                max(min(_CHUNK_COLUMNS, _CHUNK_VALUES // dim) // self.lanes, 1) * self.lanes
            )
        elif (
            self.index_count
            and dim > len(program.layout.dims)
            and scalar_count <= _MAX_SCALAR_OPERATIONS
        ):
            self.lane_axis, self.lanes, self.chunk_size = (
                'd',
                8 if max(program.layout.dims) <= 8 else 16,
                _CHUNK_EDGES,
            )
        else:
            self.lane_axis, self.lanes, self.chunk_size = 'n', _ITEM_LANES, _ITEM_LANES
        if is_column_major and self.index_count and self.lane_axis != 'm':
            raise ValueError('Only a pairwise kernel can gather column-major points')
        # With one index to sum by, each thread can own a range of its values.
        summed = {output.gather_index for output in program.outputs} - {None}
        self.owned_index = summed.pop() if self.lane_axis == 'd' and len(summed) == 1 else None
        self._builder = Builder()
        self._functions: dict[str, str] = {}
        self._tiles: dict[int, int] = {}
        self._definitions: dict[Node, tuple[list[Scope], str]] = {}
        self._slots: dict[tuple[Node, int], _Slot] = {}
        self._accumulators: dict[Node, _Slot] = {}
        self._totals: dict[Node, _Slot] = {}
        self.source = self._emit_module()

    def is_accumulated(self, output: Operand) -> bool:
        """Whether the kernel adds to an output, which must then be initialised."""
        return _is_gathered(output) or output.items != self.program.item_axes

    def is_transposed(self, array: Operand) -> bool:
        return self._is_column_major and array.feature == 'd' and bool(array.items)

    def _emit_module(self) -> str:
        b, nodes = self._builder, self.program.nodes
        count = RANGE_ARGUMENT_COUNT + 2 * (len(self.arrays) + self.index_count)
        values = [b.load_integer('%arguments', number) for number in range(count)]
        self._rows, self._columns, self._owned = values[0:2], values[2:4], values[4:6]
        pointers = [b.assign(f'inttoptr i64 {v} to ptr') for v in values[RANGE_ARGUMENT_COUNT::2]]
        pairs = list(zip(pointers, values[RANGE_ARGUMENT_COUNT + 1 :: 2], strict=True))
        self._pointers, self._indices = pairs[: len(self.arrays)], pairs[len(self.arrays) :]

        # Uniform values, columns, pairs or rows, then what follows a sum in the reverse order.
        reduced, phases = find_reduced_nodes(nodes), [list[Node]() for _ in range(5)]
        for node in nodes:
            depth = 2 if 'n' in node.loop_axes else int('m' in node.loop_axes)
            is_late = node in reduced or node.op is Op.OUTPUT
            if node.op not in (Op.INPUT, Op.CONSTANT):
                phases[4 - depth if is_late else depth].append(node)
        totals = [n for n in nodes if _reduces_items(n) and not n.axes & ITEM_AXES]

        self._emit_items(schedule_nodes(phases[0], self.lane_axis))
        self._start_reductions(totals)
        if self.lane_axis == 'm':
            self._emit_index_check(*self._rows)
        start, stop = self._columns if self.lane_axis == 'm' else self._rows
        with b.loop(start, stop, self.chunk_size) as chunk:
            end = b.assign(f'add i64 {chunk.counter}, {self.chunk_size}')
            self._chunk = chunk.counter, b.minimum(end, stop)
            if self.lane_axis != 'm':
                self._emit_index_check(*self._chunk)
            self._copy_tiles(Op.INPUT)
            for phase in phases[1:4]:
                self._emit_items(schedule_nodes(phase, self.lane_axis))
            self._copy_tiles(Op.OUTPUT)
        self._finish_reductions(totals)
        self._emit_items(schedule_nodes(phases[4], self.lane_axis))
        header = 'i32 @kernel(ptr noalias %arguments, ptr noalias align 64 %scratch)'
        kernel = b.render(header, 'ret i32 0\ninvalid:\nret i32 1')
        return '\n'.join([*sorted(b.declarations), *self._functions.values(), kernel])

    def _emit_index_check(self, start: str, stop: str) -> None:
        b = self._builder
        for pointer, bound in self._indices:
            with b.loop(start, stop) as scope:
                is_valid = b.assign(
                    f'icmp ult i64 {b.load_integer(pointer, scope.counter)}, {bound}'
                )
                b.emit(f'br i1 {is_valid}, label {is_valid}.valid, label %invalid')
                b.emit(f'{is_valid[1:]}.valid:')

    def _copy_tiles(self, op: Op) -> None:
        b, nodes = self._builder, self.program.nodes
        for number in sorted({self._get_array_number(node) for node in nodes if node.op is op}):
            array = self.arrays[number]
            assert array is not None
            if self._is_tiled(array):
                mode = (
                    'read' if op is Op.INPUT else 'add' if self.is_accumulated(array) else 'write'
                )
                key = mode, array.get_width(self.program.layout), self.lanes, _is_gathered(array)
                name = '_'.join(map(str, key))
                if name not in self._functions:
                    self._functions[name], declarations = generate_tile_function(name, *key)
                    b.declarations |= declarations
                index = (
                    'null' if array.gather_index is None else self._indices[array.gather_index][0]
                )
                pointer, stride = self._pointers[number]
                tile = b.offset_pointer('%scratch', self._get_tile(number, key[1]))
                start, stop = self._chunk
                b.emit(
                    f'call void @{name}(ptr {pointer}, i64 {stride}, ptr {index}, i64 {start}, '
                    f'i64 {stop}, ptr {tile})'
                )

    def _emit_items(self, items: Sequence[Node | Loop]) -> None:
        b = self._builder
        for item in items:
            if isinstance(item, Loop):
                self._emit_loop(item)
            elif item.op is Op.OUTPUT:
                self._store_output(item)
            elif item.op in REDUCTION_OPS:
                slot = self._accumulators[item]
                value, previous = self._get_value(item.operands[0], slot.lanes), self._load(slot)
                total = emit_operation(b, item.op, [previous, value], slot.lanes)
                mask = self._find_scope(item.attribute).mask
                if mask is not None:
                    total = emit_operation(b, Op.WHERE, [mask, total, previous], slot.lanes)
                self._store(slot, total)
            elif item.op not in BOOLEAN_OPS:
                self._define(item, self._compute(item))

    def _emit_loop(self, loop: Loop) -> None:
        b, axis = self._builder, loop.axis
        pending = (n for n in _walk_nodes(loop) if n not in self._accumulators)
        reductions = [n for n in pending if n.op in REDUCTION_OPS and n.attribute == axis]
        self._start_reductions(reductions)
        step, selected = self.lanes if axis == self.lane_axis else 1, None
        if axis in 'kd':
            assert loop.group is not None
            start, stop = '0', str(loop.group.size if axis == 'k' else loop.group.dim)
        elif self.owned_index is not None:
            start, (selected, stop) = '0', self._select_owned_rows()
        else:
            start, stop = self._rows if self.lane_axis + axis == 'mn' else self._chunk
        count = b.assign(
            f'udiv i64 {b.add_products((stop, 1), (start, -1), (step - 1, 1))}, {step}'
        )
        if self.lane_axis != 'd' and (condition := find_loop_condition(loop, self.program.nodes)):
            mask = self._get_value(condition, self.lanes)
            bits = b.assign(f'bitcast {get_type("i1", self.lanes)} {mask} to i{self.lanes}')
            is_needed = b.assign(f'icmp ne i{self.lanes} {bits}, 0')
            count = b.assign(f'select i1 {is_needed}, i64 {count}, i64 0')
        with b.loop(0, 1 if step == self.chunk_size and axis in ITEM_AXES else count) as scope:
            scope.axis, scope.group = axis, loop.group
            scope.position = b.add_products((start, 1), (scope.counter, step))
            if selected is not None:
                scope.position = b.load_integer(selected, scope.counter)
                ahead = b.add_products((scope.counter, 1), (_PREFETCH_DISTANCE, 1))
                last = b.add_products((stop, 1), (-1, 1))
                self._prefetch_gathered_rows(b.load_integer(selected, b.minimum(ahead, last)))
            if step > 1 and not (axis == 'd' and int(stop) % step == 0):
                remaining = b.assign(
                    f'trunc i64 {b.assign(f"sub i64 {stop}, {scope.position}")} to i32'
                )
                numbers = ', '.join(f'i32 {lane}' for lane in range(step))
                bound = b.splat(remaining, 'i32', step)
                scope.mask = b.assign(f'icmp slt <{step} x i32> <{numbers}>, {bound}')
            self._emit_items(loop.body)
        self._finish_reductions(reductions)

    def _select_owned_rows(self) -> tuple[str, str]:
        """Lists and counts the chunk's rows whose index is in the owned range. It does not
        branch, since unsorted indices would be mispredicted."""
        b = self._builder
        assert self.owned_index is not None
        selected = b.offset_pointer('%scratch', self._allocate(2 * self.chunk_size + 2))
        counter = b.assign_at_entry('alloca i64')
        b.emit(f'store i64 0, ptr {counter}')
        size = b.assign(f'sub i64 {self._owned[1]}, {self._owned[0]}')
        with b.loop(*self._chunk) as scope:
            count = b.assign(f'load i64, ptr {counter}')
            b.emit(f'store i64 {scope.counter}, ptr {b.offset_pointer(selected, count, "i64")}')
            value = b.load_integer(self._indices[self.owned_index][0], scope.counter)
            is_owned = b.assign(
                f'icmp ult i64 {b.assign(f"sub i64 {value}, {self._owned[0]}")}, {size}'
            )
            count = b.assign(f'add i64 {count}, {b.assign(f"zext i1 {is_owned} to i64")}')
            b.emit(f'store i64 {count}, ptr {counter}')
        return selected, b.assign(f'load i64, ptr {counter}')

    def _start_reductions(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            open_axes = {scope.axis for scope in self._builder.scopes}
            lanes = self.lanes if self.lane_axis in node.loop_axes else None
            slot = self._accumulators[node] = self._allocate_slot(
                node, node.axes - open_axes, lanes
            )
            initial = format_constant(-0.0 if node.op is Op.SUM else -math.inf, lanes)
            with self._builder.loop(0, math.prod(slot.sizes)) as scope:
                self._store(slot, initial, scope.counter)

    def _finish_reductions(self, nodes: Sequence[Node]) -> None:
        b = self._builder
        for node in nodes:
            slot = total = self._accumulators[node]
            if node.attribute == self.lane_axis:
                total = self._allocate_slot(node, frozenset(slot.axes), None)
                with b.loop(0, math.prod(slot.sizes)) as scope:
                    value = emit_lane_reduction(
                        b, node.op, self._load(slot, scope.counter), self.lanes
                    )
                    self._store(total, value, scope.counter)
            if slot.axes:
                self._totals[node] = total
            else:
                self._define(node, self._load(total))

    def _define(self, node: Node, value: str) -> None:
        self._builder.scopes[-1].values[node] = value
        self._definitions[node] = self._builder.scopes, value

    def _compute(self, node: Node) -> str:
        b, lanes = self._builder, self._get_lanes(node)
        if node.op is not Op.SWAP:
            operands = [self._get_value(operand, lanes) for operand in node.operands]
            return emit_operation(b, node.op, operands, lanes)
        scope = b.scopes[-1]
        partner = b.minimum(b.assign(f'xor i64 {scope.counter}, 1'), scope.group.dim - 1)
        with b.enter([*b.scopes[:-1], Scope(scope.lines, partner, 'd', scope.group, partner)]):
            return self._get_value(node.operands[0], lanes)

    def _get_value(self, node: Node, lanes: int | None) -> str:
        """Makes a value available, in the outermost loop that it can be in."""
        b = self._builder
        if node.op is Op.CONSTANT:
            return format_constant(node.attribute, lanes)
        value = next((scope.values[node] for scope in b.scopes if node in scope.values), None)
        if value is None:
            depth = max(
                (i for i, scope in enumerate(b.scopes) if scope.axis in node.axes), default=0
            )
            with b.enter(b.scopes[: depth + 1]):
                value = b.scopes[-1].values[node] = self._restore(node)
        if lanes is None or self._get_lanes(node):
            return value
        return b.splat(value, 'i1' if node.op in BOOLEAN_OPS else 'float', lanes)

    def _restore(self, node: Node) -> str:
        """Loads or recomputes a value that no open loop has defined."""
        b = self._builder
        if node.op is Op.INPUT:
            return self._load_input(node)
        if node in self._totals:
            return self._load(self._totals[node])
        if node.op in BOOLEAN_OPS or (_count_operations(node) <= 2 and self._is_innermost(node)):
            return self._compute(node)
        scopes, value = self._definitions[node]
        shared = [scope.axis for scope in scopes if scope in b.scopes]
        if (node, len(shared)) not in self._slots:
            slot = self._allocate_slot(node, node.axes.difference(shared), self._get_lanes(node))
            self._slots[node, len(shared)] = slot
            with b.enter(scopes):
                self._store(slot, value)
        return self._load(self._slots[node, len(shared)])

    def _is_innermost(self, node: Node) -> bool:
        """Whether it varies on every open loop, so that storing it would save no evaluations."""
        return all(scope.axis in node.axes for scope in self._builder.scopes if scope.axis)

    def _load_input(self, node: Node) -> str:
        self._prefetch_next_row(node)
        return self._load_masked(*self._locate_element(node), self._get_lanes(node))

    def _prefetch_gathered_rows(self, position: str) -> None:
        b, nodes = self._builder, self.program.nodes
        accessed = (node for node in nodes if node.op in (Op.INPUT, Op.OUTPUT))
        for number in sorted({self._get_array_number(node) for node in accessed}):
            if (array := self.arrays[number]) and array.gather_index is not None:
                row = b.load_integer(self._indices[array.gather_index][0], position)
                pointer, stride = self._pointers[number]
                size = min(array.get_width(self.program.layout), _MAX_PREFETCHED_VALUES)
                b.prefetch(b.offset_pointer(pointer, b.add_products((row, stride))), size)

    def _prefetch_next_row(self, node: Node) -> None:
        """In an array of pairs, the next row is too far away for the hardware prefetcher."""
        if node.axes >= ITEM_AXES:
            b = self._builder
            next_row = b.add_products((self._find_scope('n').position, 1), (1, 1))
            last_row = b.add_products((self._rows[1], 1), (-1, 1))
            b.prefetch(self._locate_element(node, b.minimum(next_row, last_row))[0], self.lanes)

    def _load_masked(self, pointer: str, mask: str | None, lanes: int | None) -> str:
        b, value_type = self._builder, get_type('float', lanes)
        if mask is None:
            return b.assign(f'load {value_type}, ptr {pointer}, align 4')
        arguments = ('ptr', pointer), ('i32', '4'), (get_type('i1', lanes), mask)
        name = f'llvm.masked.load.v{lanes}f32.p0'
        return b.call(name, value_type, *arguments, (value_type, 'zeroinitializer'))

    def _store_output(self, node: Node) -> None:
        b, lanes, array = self._builder, self._get_lanes(node), self.program.outputs[node.attribute]
        value, value_type = self._get_value(node.operands[0], lanes), get_type('float', lanes)
        pointer, mask = self._locate_element(node)
        self._prefetch_next_row(node)
        if self.is_accumulated(array) and not self._is_tiled(array):
            previous = self._load_masked(pointer, mask, lanes)
            value = emit_operation(b, self.program.reduction, [previous, value], lanes)
        if mask is None:
            b.emit(f'store {value_type} {value}, ptr {pointer}, align 4')
        else:
            arguments = ('ptr', pointer), ('i32', '4'), (get_type('i1', lanes), mask)
            b.call(f'llvm.masked.store.v{lanes}f32.p0', 'void', (value_type, value), *arguments)

    def _locate_element(self, node: Node, row: str | None = None) -> tuple[str, str | None]:
        """The address of an input or an output in the open loops, and the mask for accessing it."""
        b, number, group = self._builder, self._get_array_number(node), node.group
        array = self.arrays[number]
        assert array is not None
        terms: list[tuple[str | int, str | int]] = []
        if group is not None:
            is_coordinate = array.feature == 'd'
            first = group.first_coordinate if is_coordinate else group.first_factor
            step = group.coordinate_step if is_coordinate else group.factor_step
            terms = [(first, 1), (self._find_scope('k').position, step)]
            terms += [(self._find_scope('d').position, 1)] if 'd' in node.axes else []
        if self._is_tiled(array):
            width = array.get_width(self.program.layout)
            column = b.add_products(*terms, (self._find_scope(self.lane_axis).counter, width))
            offset = b.add_products((self._get_tile(number, width), 1), (column, self.lanes))
            return b.offset_pointer('%scratch', offset), None
        pointer, stride = self._pointers[number]
        if self.is_transposed(array):
            terms, stride = [(b.add_products(*terms), stride)], '1'
        for axis in array.items:
            position = (axis == 'n' and row) or self._find_scope(axis).position
            if axis == 'n' and array.gather_index is not None:
                position = b.load_integer(self._indices[array.gather_index][0], position)
            terms.append((position, 1 if axis == self.lane_axis else stride))
        mask = self._find_scope(self.lane_axis).mask if self._get_lanes(node) else None
        return b.offset_pointer(pointer, b.add_products(*terms)), mask

    def _is_tiled(self, array: Operand) -> bool:
        """Whether consecutive lanes are not consecutive in the array's memory."""
        is_strided = bool(array.feature or _is_gathered(array)) and not self.is_transposed(array)
        return array.items == self.lane_axis and is_strided

    def _get_tile(self, number: int, width: int) -> int:
        if number not in self._tiles:
            self._tiles[number] = self._allocate(self.chunk_size * width)
        return self._tiles[number]

    def _get_array_number(self, node: Node) -> int:
        return node.attribute + (len(self.program.inputs) if node.op is Op.OUTPUT else 0)

    def _get_lanes(self, node: Node) -> int | None:
        return self.lanes if self.lane_axis in node.axes else None

    def _find_scope(self, axis: str) -> Scope:
        return next(scope for scope in self._builder.scopes if scope.axis == axis)

    def _allocate(self, size: int) -> int:
        offset = self.scratch_size
        self.scratch_size += -(-size // 16) * 16
        return offset

    def _allocate_slot(self, node: Node, axes: frozenset[str], lanes: int | None) -> _Slot:
        ordered, sizes = ''.join(axis for axis in 'nkdm' if axis in axes), []
        for axis in ordered:
            size = self.chunk_size
            if axis in 'kd':
                assert node.group is not None
                size = node.group.size if axis == 'k' else node.group.dim
            sizes.append(-(-size // self.lanes) if axis == self.lane_axis else size)
        b, count = self._builder, math.prod(sizes)
        if count == 1:  # LLVM keeps it in a register.
            return _Slot(
                b.assign_at_entry(f'alloca {get_type("float", lanes)}'), ordered, sizes, lanes
            )
        offset = self._allocate(count * (lanes or 1))
        pointer = b.assign_at_entry(f'getelementptr float, ptr %scratch, i64 {offset}')
        return _Slot(pointer, ordered, sizes, lanes)

    def _locate_slot(self, slot: _Slot, position: str | None) -> str:
        b = self._builder
        if math.prod(slot.sizes) == 1:
            return slot.pointer
        if position is None:
            position = '0'
            for axis, size in zip(slot.axes, slot.sizes, strict=True):
                position = b.add_products((position, size), (self._find_scope(axis).counter, 1))
        return b.offset_pointer(slot.pointer, b.add_products((position, slot.lanes or 1)))

    def _load(self, slot: _Slot, position: str | None = None) -> str:
        return self._load_masked(self._locate_slot(slot, position), None, slot.lanes)

    def _store(self, slot: _Slot, value: str, position: str | None = None) -> None:
        pointer = self._locate_slot(slot, position)
        self._builder.emit(f'store {get_type("float", slot.lanes)} {value}, ptr {pointer}, align 4')


def _is_gathered(array: Operand | None) -> bool:
    return array is not None and array.gather_index is not None


def _reduces_items(node: Node) -> bool:
    return node.op in REDUCTION_OPS and node.attribute in ITEM_AXES


def _walk_nodes(loop: Loop) -> Iterator[Node]:
    for item in loop.body:
        yield from _walk_nodes(item) if isinstance(item, Loop) else [item]


def _count_operations(node: Node, limit: int = 3) -> int:
    """The additions and products for each coordinate that recomputing a node from the inputs
    takes, or at least `limit`."""
    if 'd' not in node.axes or limit == 0 or node.op not in (Op.ADD, Op.SUB, Op.MUL):
        return max(limit, 3)
    operands = [each for each in node.operands if 'd' in each.axes and each.op is not Op.INPUT]
    return 1 + sum(_count_operations(operand, limit - 1) for operand in operands)
