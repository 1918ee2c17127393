"""Generates the Triton source of a program. Only the items need a loop:

- In a row-wise or edge-wise kernel, each step takes a tile of rows.
- In a pairwise kernel, a thread keeps the items of one axis in registers, and each step takes one
  item of the other. Sums over the steps then need no communication between threads.

A sum over all items is deterministic: each program writes its part, and the last to finish adds
them up. A sum by index adds runs of equal indices in registers, and each run atomically. Edges in
CSR order therefore take about one atomic addition for each segment, and a hub is split evenly.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..compiler.graph import REDUCTION_OPS, Node, Op, find_reduced_nodes
from ..compiler.trace import Program
from ..operands import Operand
from . import ptx
from .tiling import WARP_SIZE, Part, Tiling, pad

_SHIFTED_BITS = '({0}.to(tl.int32, bitcast=True) - 0x3F3504F3)'
_AS_FLOAT = '.to(tl.float32, bitcast=True)'
_EXPRESSIONS = {
    Op.ADD: '{0} + {1}',
    Op.SUB: '{0} - {1}',
    Op.MUL: '{0} * {1}',
    Op.RECIPROCAL: '1.0 / {0}',
    Op.SQRT: 'tl.sqrt({0})',
    Op.FLOOR: 'tl.floor({0})',
    Op.EXPONENT: f'({_SHIFTED_BITS} >> 23).to(tl.float32)',
    Op.NORMALIZER: f'(0x3F800000 - ({_SHIFTED_BITS} & -8388608)){_AS_FLOAT}',
    Op.POWER_OF_TWO: f'(({{0}} + 8388735.0).to(tl.int32, bitcast=True) << 23){_AS_FLOAT}',
    Op.LESS: '{0} < {1}',
    Op.EQUAL: '{0} == {1}',
    Op.AND: '{0} & {1}',
    Op.OR: '{0} | {1}',
    Op.NOT: '~{0}',
    Op.WHERE: 'tl.where({0}, {1}, {2})',
    Op.SUM: '{0} + {1}',
    Op.MAX: 'tl.maximum({0}, {1}, tl.PropagateNan.ALL)',
}
_IDENTITIES = {Op.SUM: '0.0', Op.OUTPUT: '0.0', Op.MAX: "float('-inf')"}
_VALUES_PER_THREAD = 16  # Of the partial sums that the last program loads at once.


class Emitter:
    """`tile_axis` is the item axis that the threads split. With `scatters` off, an output that is
    summed by index gets one row for each item instead. The outputs in `continued` already hold
    another kernel's part of their sum."""

    def __init__(
        self,
        program: Program,
        tile_axis: str,
        scatters: bool,
        continued: Iterable[int],
        is_interpreted: bool,
    ) -> None:
        self.program, self.tile_axis, self.tiling = program, tile_axis, Tiling(program, tile_axis)
        self.is_pairwise = program.item_axes == 'nm'
        self.loop_axis = program.item_axes.replace(tile_axis, '') or tile_axis
        nodes = program.nodes
        self.inputs = sorted({node.attribute for node in nodes if node.op is Op.INPUT})
        self.outputs = sorted({node.attribute for node in nodes if node.op is Op.OUTPUT})
        self.scattered = [i for i in self.outputs if program.outputs[i].gather_index is not None]
        self.scatters = scatters and bool(self.scattered)
        arrays = [self._get_array(node) for node in nodes if node.op in (Op.INPUT, Op.OUTPUT)]
        self.indices = sorted({array.gather_index for array in arrays} - {None})
        # Where each output that is summed over all items starts in a program's partial sums.
        self.totals, self.total_width = dict[int, int](), 0
        for number in self.outputs:
            if not program.outputs[number].items:
                self.totals[number] = self.total_width
                self.total_width += program.outputs[number].get_width(program.layout)
        self.parameters = list(self._list_parameters())
        self._uses_ptx = not is_interpreted
        self._lines = [f'def kernel({", ".join(self.parameters)}):']
        self._indent = 1
        self._numbers = {node: number for number, node in enumerate(nodes)}
        self._emit_loop(*self._emit_preamble())
        if self.totals:
            self._emit_totals(set(continued))
        if self.indices:
            self._write("tl.device_assert(~is_invalid, 'An index is out of range')")
        self.source = '\n'.join([*self._lines, ''])

    def get_strided_axes(self, array: Operand) -> str:
        """The axes of an input whose strides are arguments: b for the batch, f for the feature."""
        if self.is_pairwise:
            return f'b{array.items}' if array.items else ''
        return array.items + 'f' * bool(array.feature)

    def _list_parameters(self) -> Iterator[str]:
        yield from ('n_count', 'm_count', 'batch_count', 'step_count')
        for number in self.inputs:
            array: Any = self.program.inputs[number]
            yield f'input{number}'
            yield from (f'input{number}_{axis}' for axis in self.get_strided_axes(array))
        yield from (f'output{number}' for number in self.outputs)
        for number in self.indices:
            yield from (f'index{number}', f'index{number}_count')
        yield from ('partial_sums', 'counter') if self.totals else ()

    def _emit_preamble(self) -> tuple[str, str]:
        """Returns the number of the loop's steps, and the items of one."""
        write, size = self._write, self.tiling.item_count
        write('program = tl.program_id(0).to(tl.int64)', *self.tiling.declare_indices())
        write('origin = tl.zeros([1, 1, 1], tl.int32)')
        if self.indices:
            write(f'is_invalid = tl.zeros([{size}, 1, 1], tl.int1)')
        if self.is_pairwise:
            write(f'tile_count = tl.cdiv({self.tile_axis}_count, {size})')
            write('batch = program // tile_count % batch_count')
            write('split = program // tile_count // batch_count')
            self._set_items(self.tile_axis, f'program % tile_count * {size} + lane')
            remaining = f'{self.loop_axis}_count - split * step_count'
            return f'tl.minimum(step_count, {remaining}).to(tl.int32)', 'split * step_count + step'
        if self.scatters:  # Consecutive items go to one lane, which can then add up their run.
            return 'step_count', f'(program * {size} + lane) * step_count + step'
        return 'step_count', f'(program * step_count + step) * {size} + lane'

    def _emit_loop(self, step_count: str, items: str) -> None:
        nodes, write, tiling = self.program.nodes, self._write, self.tiling
        late = find_reduced_nodes(nodes) | {node for node in nodes if node.op is Op.OUTPUT}
        body = [node for node in nodes if self.loop_axis in node.loop_axes]
        others = [node for node in nodes if self.loop_axis not in node.loop_axes]
        sums = [n for n in body if n.op in REDUCTION_OPS and n.attribute == self.loop_axis]
        runs = [n for n in body if self._is_scattered(n) and not self.is_pairwise]
        run_indices = sorted({self._get_array(node).gather_index for node in runs})

        for node, part, name in self._list_tiles(n for n in others if n not in late):
            self._emit_node(node, part, name)
        for node, _, name in self._list_tiles(sums + runs):
            shape = tiling.format_shape(node.loop_axes, node.group)
            write(f'{name} = tl.full({shape}, {_IDENTITIES[node.op]}, tl.float32)')
        write(
            *(f'run{i} = tl.full([{tiling.item_count}, 1, 1], -1, tl.int64)' for i in run_indices)
        )

        write(f'for step in range({step_count}):')
        self._indent += 1
        self._set_items(self.loop_axis, items)
        for node, part, name in self._list_tiles(body):
            if node in sums:
                write(f'{name} = {_EXPRESSIONS[node.op].format(name, self._mask_term(node, part))}')
            elif node in runs:
                i = self._get_array(node).gather_index
                self._emit_atomic_add(node, part, name, f'run{i}', f'(run{i} != row{i})')
                term = self._get_name(node.operands[0], part)
                write(f'{name} = tl.where(run{i} == row{i}, {name}, 0.0) + {term}')
            else:
                self._emit_node(node, part, name)
        write(*(f'run{i} = row{i}' for i in run_indices))
        self._indent -= 1

        for node, part, name in self._list_tiles(runs):
            self._emit_atomic_add(node, part, name, f'run{self._get_array(node).gather_index}')
        for node, _, name in self._list_tiles(() if self.is_pairwise else sums):
            write(f'{name} = {self._reduce_tile(node, name)}')
        for node, part, name in self._list_tiles(n for n in others if n in late):
            self._emit_node(node, part, name)

    def _set_items(self, axis: str, expression: str) -> None:
        if self.indices and axis == 'n':  # Triton's interpreter cannot broadcast a scalar mask.
            expression += ' + origin'
        self._write(f'{axis} = {expression}', f'{axis}_mask = {axis} < {axis}_count')
        for i in self.indices if axis == 'n' else ():
            self._write(
                f'row{i} = tl.load(index{i} + n, n_mask, -1)',
                f'row{i} = tl.where(row{i} < index{i}_count, row{i}, -1)',
                f'is_invalid = is_invalid | (n_mask & (row{i} < 0))',
            )

    def _emit_node(self, node: Node, part: Part, name: str) -> None:
        tiling = self.tiling
        if node.op in REDUCTION_OPS:
            parts = tiling.list_parts({node.attribute}, node.group)
            first, *others = (self._mask_term(node, part | each) for each in parts)
            self._write(f'{name} = {first}')
            self._write(*(f'{name} = {_EXPRESSIONS[node.op].format(name, t)}' for t in others))
            return self._write(f'{name} = {self._reduce_tile(node, name)}')
        operands = [self._get_name(operand, part) for operand in node.operands]
        if node.op is Op.OUTPUT:
            return self._emit_store(node, part, operands[0])
        if node.op is Op.INPUT:
            expression = self._load(node, part)
        elif node.op is Op.CONSTANT:
            value = float(np.float32(node.attribute))
            expression = f"tl.full([], float('{value}'), tl.float32)"
        elif node.op is Op.SWAP:
            assert node.group is not None
            shape, last = tiling.format_shape(node.axes, node.group), node.group.dim - 1
            partner = f'tl.minimum({tiling.format_index("d", node.group, part)} ^ 1, {last})'
            tiles = ', '.join(f'tl.broadcast_to({t}, {shape})' for t in (operands[0], partner))
            expression = f'tl.gather({tiles}, 2)'
        elif node.op is Op.RECIPROCAL and self._uses_ptx:
            expression = ptx.format_reciprocal(operands[0])
        else:
            expression = _EXPRESSIONS[node.op].format(*operands)
        self._write(f'{name} = {expression}')

    def _mask_term(self, node: Node, part: Part) -> str:
        """The operand of a reduction, with the identity where its axis is out of range."""
        value = self._get_name(node.operands[0], part)
        for mask in self.tiling.format_masks({node.attribute}, node.group, part):
            value = f'tl.where({mask}, {value}, {_IDENTITIES[node.op]})'
        return value

    def _reduce_tile(self, node: Node, value: str) -> str:
        if self.tiling.get_length(node.attribute, node.group) == 1:
            return value
        axis = {'k': 1, 'd': 2}.get(node.attribute, 0)
        return f'tl.{node.op.name.lower()}({value}, {axis}, keep_dims=True)'

    def _load(self, node: Node, part: Part) -> str:
        array, name = self._get_array(node), f'input{node.attribute}'
        row = 'n' if array.gather_index is None else f'row{array.gather_index}'
        feature = self._format_feature(node, part)
        positions = {'b': 'batch', 'n': row, 'm': 'm', 'f': f'({feature}).to(tl.int64)'}
        terms = [name, *(f'{positions[a]} * {name}_{a}' for a in self.get_strided_axes(array))]
        terms += [feature] if self.is_pairwise else []
        masks = self.tiling.format_masks(node.axes, node.group, part)
        masks += [] if row == 'n' else [f'({row} >= 0)']
        pointer, mask = ' + '.join(terms), ' & '.join(masks)
        # One `tl.load` fixes a group's layout, or Triton 3.6 may give an item a single thread.
        is_anchor = (
            array.items == self.tile_axis and array.feature == 'd' and not any(part.values())
        )
        if self._uses_ptx and self.is_pairwise and not is_anchor:
            return ptx.format_load(pointer, mask)
        return f'tl.load({pointer}, {mask}, 0.0)' if mask else f'tl.load({pointer})'

    def _emit_store(self, node: Node, part: Part, value: str) -> None:
        array, number = self._get_array(node), node.attribute
        if self._is_scattered(node):
            return self._emit_atomic_add(node, part, value, f'row{array.gather_index}')
        pointer, row = f'output{number}', 'n'
        if number in self.totals:
            pointer = f'partial_sums + program * {self.total_width} + {self.totals[number]}'
            row = '0'
        elif array.items == 'nm':
            row = '((batch * n_count + n) * m_count + m)'
        elif self.is_pairwise:
            row = f'((split * batch_count + batch) * {array.items}_count + {array.items})'
        mask = ' & '.join(self.tiling.format_masks(node.axes, node.group, part))
        pointer += f' + {self._format_offset(node, part, row)}'
        if self._uses_ptx and self.is_pairwise and array.items:
            return self._write(ptx.format_store(pointer, value, mask))
        self._write(f'tl.store({pointer}, {value}, {mask or None})')

    def _emit_atomic_add(self, node: Node, part: Part, value: str, row: str, *masks: str) -> None:
        axes = node.axes if self.is_pairwise else part  # A run's lane may be past the last row.
        mask = ' & '.join(
            [f'({row} >= 0)', *masks, *self.tiling.format_masks(axes, node.group, part)]
        )
        row = f'({row} * m_count + m)' if 'm' in node.axes else row
        pointer = f'output{node.attribute} + {self._format_offset(node, part, row)}'
        self._write(f"tl.atomic_add({pointer}, {value}, {mask}, sem='relaxed')")

    def _emit_totals(self, continued: set[int]) -> None:
        write, reduction = self._write, self.program.reduction
        write('tl.debug_barrier()')
        write("if tl.atomic_add(counter, 1, sem='acq_rel') == tl.num_programs(0) - 1:")
        self._indent += 1
        write('tl.store(counter, 0)')
        for i, offset in self.totals.items():
            width = self.program.outputs[i].get_width(self.program.layout)
            height = max(_VALUES_PER_THREAD * self.tiling.warp_count * WARP_SIZE // pad(width), 1)
            identity, combine = _IDENTITIES[reduction], _EXPRESSIONS[reduction].format
            pointer = f'partial_sums + part{i} * {self.total_width} + {offset} + feature{i}'
            mask = f'(part{i} < tl.num_programs(0)) & (feature{i} < {width})'
            partial_sum = f"tl.load({pointer}, {mask}, {identity}, cache_modifier='.cg')"
            target = f'output{i} + feature{i}'
            total = f'tl.{reduction.name.lower()}(total{i}, 0, keep_dims=True)'
            if i in continued:
                total = combine(total, f'tl.load({target}, feature{i} < {width})')
            write(
                f'feature{i} = tl.arange(0, {pad(width)})[None, :]',
                f'total{i} = tl.full([{height}, {pad(width)}], {identity}, tl.float32)',
                f'for start{i} in range(0, tl.num_programs(0), {height}):',
                f'    part{i} = start{i} + tl.arange(0, {height})[:, None]',
                f'    total{i} = {combine(f"total{i}", partial_sum)}',
                f'tl.store({target}, {total}, feature{i} < {width})',
            )
        self._indent -= 1

    def _list_tiles(self, nodes: Iterable[Node]) -> Iterator[tuple[Node, Part, str]]:
        for node in nodes:
            for part in self.tiling.list_parts(node.axes, node.group):
                yield node, part, self._get_name(node, part)

    def _get_name(self, node: Node, part: Part) -> str:
        return f'v{self._numbers[node]}' + ''.join(f'_{part[a]}' for a in 'kd' if a in node.axes)

    def _is_scattered(self, node: Node) -> bool:
        return self.scatters and node.op is Op.OUTPUT and node.attribute in self.scattered

    def _get_array(self, node: Node) -> Any:
        arrays = self.program.inputs if node.op is Op.INPUT else self.program.outputs
        return arrays[node.attribute]

    def _format_offset(self, node: Node, part: Part, row: str) -> str:
        width = self._get_array(node).get_width(self.program.layout)
        return f'({row} * {width} + {self._format_feature(node, part)})'

    def _format_feature(self, node: Node, part: Part) -> str:
        """The position of each of a tile's values along the last axis of its array."""
        if (group := node.group) is None:
            return 'origin'
        k, d = (self.tiling.format_index(axis, group, part) for axis in 'kd')
        if self._get_array(node).feature == 'k':
            return f'({group.first_factor} + {k} * {group.factor_step})'
        return f'({group.first_coordinate} + {k} * {group.coordinate_step} + {d})'

    def _write(self, *lines: str) -> None:
        self._lines += ['    ' * self._indent + line for line in lines]
