"""Allocates a CPU kernel's outputs, and runs it in threads."""

import array
import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...utils.threads import run_in_threads
from ..compiler.graph import Op
from ..compiler.trace import trace_program
from ..operands import Operand
from ..plan import Plan, Specialization
from .emitter import Emitter
from .jit import compile_function

_THREAD_WORK = 2**22  # The scalar operations that justify another thread.
_GATHER_COST = 16  # What reading or writing a gathered value costs in those.
_MAX_SUMMED_TERMS = 2**14  # In one lane and one call, which bounds the rounding error.

_scratch = threading.local()


class Kernel:
    def __init__(self, specialization: Specialization, is_column_major: bool = False) -> None:
        program = trace_program(specialization)
        emitter = Emitter(program, is_column_major)
        self.stride_axes = [int(bool(a and emitter.is_transposed(a))) for a in emitter.arrays]
        self.program, self.function = program, compile_function(emitter.source)
        self.arrays, self.index_count = emitter.arrays, emitter.index_count
        self.lanes, self.owned_index = emitter.lanes, emitter.owned_index
        self.scratch_size = emitter.scratch_size
        self.max_row_count = _MAX_SUMMED_TERMS * (1 if emitter.lane_axis == 'm' else self.lanes)
        written = {node.attribute for node in program.nodes if node.op is Op.OUTPUT}
        identity = 0.0 if program.reduction is Op.SUM else -math.inf
        self.fill_values = [
            0.0 if number not in written else identity if emitter.is_accumulated(output) else None
            for number, output in enumerate(program.outputs)
        ]
        self.item_cost = 1 + sum(
            (node.group.size if node.group else 1)
            * (node.group.dim if node.group and 'd' in node.loop_axes else 1)
            * (_GATHER_COST if self.index_count and node.op in (Op.INPUT, Op.OUTPUT) else 1)
            for node in program.nodes
            if node.loop_axes.issuperset(program.item_axes)
        )

    def pack_arguments(
        self, tensors: Sequence[Tensor | None], indices: Sequence[Tensor], ranges: Sequence[int]
    ) -> array.array:
        """The kernel's arguments, for inputs and outputs whose last axes are contiguous."""
        values, bounds = list(ranges), [2**62] * self.index_count
        for operand, tensor, axis in zip(self.arrays, tensors, self.stride_axes, strict=True):
            if operand is None or tensor is None:
                values += 0, 0
                continue
            values += tensor.data_ptr(), tensor.stride()[axis] if operand.items else 0
            if operand.gather_index is not None:
                bounds[operand.gather_index] = min(bounds[operand.gather_index], len(tensor))
        for index, bound in zip(indices, bounds, strict=False):
            values += index.data_ptr(), bound
        return array.array('q', values)

    def run(
        self, tensors: Sequence[Tensor | None], indices: Sequence[Tensor], ranges: Sequence[int]
    ) -> None:
        arguments = self.pack_arguments(tensors, indices, ranges)
        if self.function(arguments.buffer_info()[0], get_scratch(self.scratch_size)):
            raise IndexError('An index is out of range')

    def run_in_threads(
        self, inputs: list[Any], outputs: list[Tensor], indices: Sequence[Tensor], counts: list[int]
    ) -> None:
        """Threads split the owned index values, or else the longer item axis. Each adds to its
        own copy of the outputs that it shares with the others."""
        ranges = [0, counts[0], 0, counts[1], 0, 2**62]
        part_count = counts[0] * counts[1] * self.item_cost // _THREAD_WORK
        if part_count < 2 and counts[0] <= self.max_row_count:
            return self.run(inputs + outputs, indices, ranges)
        operands, axis = self.program.outputs, int(counts[1] >= counts[0] and counts[1] > 1)
        step, size = self.lanes, counts[axis]
        is_shared = [
            each.gather_index is not None or 'nm'[axis] not in each.items for each in operands
        ]
        if self.owned_index is not None:
            number = next(i for i, each in enumerate(operands) if each.gather_index is not None)
            axis, step, size = 2, 1, len(outputs[number])
            is_shared = [not each.items for each in operands]
        elif indices:  # A thread should have more rows than its copies have.
            copied = sum(
                len(o)
                for o, each in zip(outputs, operands, strict=True)
                if each.gather_index is not None
            )
            part_count = min(part_count, counts[0] // max(copied, 1))

        def run_part(start: int, stop: int) -> list[Tensor]:
            own = [
                torch.full_like(output, fill) if start and shared and fill is not None else output
                for output, shared, fill in zip(outputs, is_shared, self.fill_values, strict=True)
            ]
            part = ranges.copy()
            part[2 * axis : 2 * axis + 2] = start * step, min(stop * step, size)
            first_row, row_stop = part[:2]
            for row in range(first_row, row_stop, self.max_row_count):
                part[:2] = row, min(row + self.max_row_count, row_stop)
                self.run(inputs + own, indices, part)
            return own

        block_count = -(-size // step)
        for copies in run_in_threads(run_part, block_count, block_count // max(part_count, 1)):
            for output, copy in zip(outputs, copies, strict=True):
                if copy is not output:
                    combine = torch.add if self.program.reduction is Op.SUM else torch.maximum
                    combine(output, copy, out=output)


get_kernel = functools.cache(Kernel)


def get_scratch(size: int) -> int:
    """The address of this thread's buffer of at least `size` floats, aligned to a cache line."""
    buffer = getattr(_scratch, 'buffer', None)
    if buffer is None or len(buffer) < size + 16:
        buffer = _scratch.buffer = array.array('f', bytes(4 * (size + 16)))
    return -(-buffer.buffer_info()[0] // 64) * 64


def launch_kernel(
    plan: Plan, tensors: Sequence[Any], indices: Sequence[Tensor], is_stateless: bool
) -> list[Tensor]:
    specialization, shapes, row_count, column_count, _ = plan
    kernel, like = get_kernel(specialization), tensors[0]
    inputs = [
        tensor if operand is None else _make_rows_contiguous(tensor, operand)
        for operand, tensor in zip(specialization.inputs, tensors, strict=True)
    ]
    outputs = [
        like.new_empty(shape) if fill is None else like.new_full(shape, fill)
        for shape, fill in zip(shapes, kernel.fill_values, strict=True)
    ]
    if like.dim() <= 2:
        kernel.run_in_threads(inputs, outputs, indices, [row_count, column_count])
        return outputs
    for batch in range(len(like)):
        parts = [
            tensor[batch] if operand and operand.items else tensor
            for operand, tensor in zip(kernel.arrays, inputs + outputs, strict=True)
        ]
        counts = [row_count, column_count]
        kernel.run_in_threads(parts[: len(inputs)], parts[len(inputs) :], indices, counts)
    return outputs


def _make_rows_contiguous(tensor: Tensor, operand: Operand) -> Tensor:
    strides = tensor.stride()
    if not strides or strides[-1] == 1:
        return tensor
    if operand.ndim == 2 and not any(strides):  # The gradient of a sum needs only one row.
        return tensor[..., :1, :].contiguous().expand_as(tensor)
    return tensor.contiguous()
