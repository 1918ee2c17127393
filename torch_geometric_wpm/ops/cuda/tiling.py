"""Distributes a program's values over the threads of a block.

A value is a list of tiles with the axes items, factors and coordinates. Row-wise kernels are bound
by memory, so one tile spans a group of factors, and Triton chooses a layout that coalesces it.
Pairwise kernels are bound by arithmetic, which threads that share an item would repeat. So an item
gets as few threads as its registers allow, and the code is unrolled over the rest of the group.
"""

import itertools
from collections.abc import Collection
from typing import Any

from ..compiler.graph import ITEM_AXES, Op
from ..compiler.trace import Program
from ..layout import Group

WARP_SIZE = 32
_MAX_WARP_COUNT, _MAX_ITEMS_PER_THREAD = 16, 4
_REGISTER_BUDGET = 168  # Of 255. The rest is for addresses and temporary values.
_MAX_PART_COUNT = 32  # Triton's compile time is cubic in the length of unrolled code.

type Part = dict[str, int]  # The number of a tile along k and along d.


class Tiling:
    """`item_axis` is the axis whose items the threads split."""

    def __init__(self, program: Program, item_axis: str) -> None:
        self.item_axis, self._groups = item_axis, program.groups
        self._shapes = {g: {'k': pad(g.size), 'd': pad(g.dim)} for g in program.groups}
        if program.item_axes == 'nm':
            self._tile_pairs(program)
        else:
            self._tile_rows(program)

    def _tile_rows(self, program: Program) -> None:
        width = pad(sum(shape['k'] * shape['d'] for shape in self._shapes.values()))
        # The node count predicts the live values. A sum over rows stays live for the whole loop.
        sum_count = sum(
            n.op is Op.SUM and n.attribute == 'n' and 'd' in n.axes for n in program.nodes
        )
        node_count = (len(program.nodes) + 12 * sum_count) // len(self._groups)
        values_per_thread = 8 if node_count < 60 else 4 if node_count < 500 else 2
        self.warp_count = min(max(width // (values_per_thread * WARP_SIZE), 4), _MAX_WARP_COUNT)
        thread_count = self.warp_count * WARP_SIZE
        self.item_count = min(max(thread_count * values_per_thread // width, 1), thread_count)

    def _tile_pairs(self, program: Program) -> None:
        """A tile has one value for each thread, or else only items. Any layout is then good."""
        is_backward = any(node.op is Op.SUM and 'd' in node.axes for node in program.nodes)
        coordinate_cost, factor_cost = (3, 20) if is_backward else (2, 8)
        can_unroll = not any(node.op is Op.SWAP for node in program.nodes)
        limit = max(shape['k'] * shape['d'] for shape in self._shapes.values())
        for exponent in itertools.count():
            thread_count, register_count, part_count = 2**exponent, 0, 0
            for group in self._groups:
                factor_count = min(pad(group.size), thread_count)
                coordinate_count = thread_count // factor_count if group.dim > 1 else 1
                shape = {'k': factor_count, 'd': coordinate_count if can_unroll else pad(group.dim)}
                self._shapes[group] = shape
                factor_registers = self._count_parts(group, 'd') * coordinate_cost + factor_cost
                register_count += self._count_parts(group, 'k') * factor_registers
                part_count += len(self.list_parts('kd', group))
            is_last = thread_count >= min(limit, _MAX_WARP_COUNT * WARP_SIZE)
            if (register_count <= _REGISTER_BUDGET and part_count <= _MAX_PART_COUNT) or is_last:
                break
        self.warp_count = max(thread_count // WARP_SIZE, 1)
        self.item_count = max(WARP_SIZE // thread_count, 1)
        if thread_count == 1:  # More items for a thread share the loads of the other axis.
            fitting_count = pad(_REGISTER_BUDGET // register_count + 1) // 2
            self.item_count *= min(max(fitting_count, 1), _MAX_ITEMS_PER_THREAD)

    def declare_indices(self) -> list[str]:
        lines = [f'lane = tl.arange(0, {self.item_count})[:, None, None]']
        for number, shape in enumerate(self._shapes.values()):
            lines.append(f'k{number} = tl.arange(0, {shape["k"]})[None, :, None]')
            lines.append(f'd{number} = tl.arange(0, {shape["d"]})[None, None, :]')
        return lines

    def list_parts(self, axes: Collection[str], group: Any) -> list[Part]:
        features = [axis for axis in 'kd' if axis in axes]
        numbers = itertools.product(*(range(self._count_parts(group, a)) for a in features))
        return [dict(zip(features, each, strict=True)) for each in numbers]

    def format_shape(self, axes: Collection[str], group: Any) -> str:
        features = [self._shapes[group][axis] if axis in axes else 1 for axis in 'kd']
        return str([self.item_count if self.item_axis in axes else 1, *features])

    def format_index(self, axis: str, group: Group, part: Part) -> str:
        """The numbers, within their group, of a tile's factors or coordinates."""
        if axis not in part:
            return '0'
        return f'({axis}{self._groups.index(group)} + {part[axis] * self._shapes[group][axis]})'

    def format_masks(self, axes: Collection[str], group: Any, part: Part) -> list[str]:
        masks = [f'{self.item_axis}_mask'] if self.item_axis in axes else []
        for axis in sorted(set(axes) - ITEM_AXES):
            size = _get_size(group, axis)
            if (part[axis] + 1) * self._shapes[group][axis] > size:
                masks.append(f'({self.format_index(axis, group, part)} < {size})')
        return masks

    def get_length(self, axis: str, group: Any) -> int:
        return self.item_count if axis in ITEM_AXES else self._shapes[group][axis]

    def _count_parts(self, group: Group, axis: str) -> int:
        return -(-_get_size(group, axis) // self._shapes[group][axis])


def pad(size: int) -> int:
    """The next power of two, which each side of a tile must be."""
    return 1 << (size - 1).bit_length()


def _get_size(group: Group, axis: str) -> int:
    return group.size if axis == 'k' else group.dim
