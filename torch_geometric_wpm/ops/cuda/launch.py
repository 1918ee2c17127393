"""Compiles a program's Triton kernels, allocates their outputs, and launches them."""

import functools
import hashlib
import linecache
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..compiler.graph import Op
from ..compiler.trace import trace_program
from ..plan import Plan, Specialization
from .emitter import Emitter

_MIN_CAPABILITY = 8, 0
# Warps for each multiprocessor: enough to fill it, but few if each writes partial sums.
_WARPS_PER_PROCESSOR, _WARPS_WITH_SUMS = 128, 24
_MIN_PAIRWISE_STEPS = 16  # So that loading a tile and storing its sums take a small part.

# Each stream has a counter of finished programs, which every kernel leaves at 0.
_counters: dict[tuple[torch.device, int], Tensor] = {}


@functools.cache
def find_device_error(device: torch.device) -> str | None:
    """Why Triton cannot run on a device, if it cannot."""
    if (capability := torch.cuda.get_device_capability(device)) < _MIN_CAPABILITY:
        return f'Triton needs compute capability {_MIN_CAPABILITY}, but {device} has {capability}'
    try:
        triton.runtime.driver.active.get_current_target()  # It builds a module with a C compiler.
    except Exception as error:
        return f'Triton failed to start: {error}'
    return None


class Kernel:
    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter
        program = emitter.program
        arrays: list[Any] = [*program.inputs, *program.outputs]
        self._inputs = [
            (i, arrays[i], len(emitter.get_strided_axes(arrays[i]))) for i in emitter.inputs
        ]
        self._gathered_arrays = {
            number: [i for i, array in enumerate(arrays) if array and array.gather_index == number]
            for number in emitter.indices
        }
        self._has_sums = any(program.outputs[i].items != program.item_axes for i in emitter.outputs)
        # Triton reads a function's source, which `inspect` finds in the line cache.
        filename = f'<wpm kernel {hashlib.sha256(emitter.source.encode()).hexdigest()}>'
        linecache.cache[filename] = 0, None, emitter.source.splitlines(keepends=True), filename
        namespace: dict[str, Any] = {'tl': tl, '__name__': __name__}
        exec(compile(emitter.source, filename, 'exec'), namespace)
        varying = [name for name in emitter.parameters if name.endswith(('_count', '_b'))]
        if emitter.is_pairwise:
            varying += [name for name in emitter.parameters if name.endswith(('_n', '_m'))]
        self.function = triton.jit(namespace['kernel'], do_not_specialize=varying)
        self.options = {
            'num_warps': emitter.tiling.warp_count,
            'num_stages': 1,
            'enable_fp_fusion': True,
        }
        # Or ptxas would spill to raise the occupancy.
        self.options['maxnreg'] = min(2048 // emitter.tiling.warp_count, 255)
        if emitter.indices:  # Assertions need debug mode, whose overflow checks would be slow.
            self.options |= {'debug': True, 'sanitize_overflow': False}

    def run(self, program_count: int, arguments: Sequence[Any]) -> None:
        self.function[(program_count,)](*arguments, **self.options)

    def launch(
        self,
        tensors: Sequence[Any],
        indices: Sequence[Tensor],
        outputs: Sequence[Tensor],
        counts: dict[str, int],
        is_stateless: bool,
    ) -> None:
        emitter, program, like = self.emitter, self.emitter.program, tensors[0]
        batch_count = like.size(0) if like.dim() > 2 else 1
        program_count, split_count, step_count = self._plan_grid(counts, batch_count, like.device)
        arguments: list[Any] = [counts['n'], counts['m'], batch_count, step_count]
        for number, operand, stride_count in self._inputs:
            tensor = tensors[number]
            if emitter.is_pairwise and operand.feature and tensor.stride(-1) != 1:
                tensor = tensor.contiguous()
            strides = (0, *tensor.stride())[tensor.dim() - operand.ndim :]  # With the batch's.
            arguments += tensor, *strides[not emitter.is_pairwise :][:stride_count]

        parts = {}  # Outputs that torch reduces further.
        for number in emitter.outputs:
            output, operand = outputs[number], program.outputs[number]
            if operand.gather_index is not None:
                if not emitter.scatters:
                    part_count = 1 if 'm' in operand.items else split_count
                    parts[number] = like.new_empty(part_count, counts['n'], *output.shape[1:])
            elif split_count > 1 and operand.items == emitter.tile_axis:
                parts[number] = like.new_empty(split_count, *output.shape)
            arguments.append(parts.get(number, output))
        arrays = [*tensors, *outputs]
        for number, array_numbers in self._gathered_arrays.items():
            arguments += indices[number], min(arrays[i].size(0) for i in array_numbers)
        if emitter.totals:
            partial_sums = like.new_empty(program_count * emitter.total_width)
            arguments += partial_sums, _get_counter(like, is_stateless)
        self.run(program_count, arguments)

        for number, part in parts.items():
            if (index_number := program.outputs[number].gather_index) is not None:
                outputs[number].index_add_(0, indices[index_number], part.sum(0))
            else:
                reduce = torch.sum if program.reduction is Op.SUM else torch.amax
                reduce(part, 0, out=outputs[number])

    def _plan_grid(
        self, counts: dict[str, int], batch_count: int, device: torch.device
    ) -> tuple[int, int, int]:
        """The numbers of programs, of parts that the loop's axis is split into, and of steps."""
        emitter, tiling = self.emitter, self.emitter.tiling
        warp_count = _WARPS_WITH_SUMS if self._has_sums else _WARPS_PER_PROCESSOR
        capacity = max(_count_processors(device) * warp_count // tiling.warp_count, 1)
        tile_count = _divide_up(counts[emitter.tile_axis], tiling.item_count) * batch_count
        if not emitter.is_pairwise:
            step_count = _divide_up(tile_count, capacity)
            return _divide_up(tile_count, step_count), 1, step_count
        item_count = counts[emitter.loop_axis]
        step_count = max(
            _divide_up(item_count, max(capacity // tile_count, 1)), _MIN_PAIRWISE_STEPS
        )
        split_count = _divide_up(item_count, step_count)
        return tile_count * split_count, split_count, step_count


@functools.cache
def get_kernels(specialization: Specialization, scatters: bool) -> list[Kernel]:
    """A pairwise program has one kernel for the sums over rows, and one for those over columns."""
    kernels, written = list[Kernel](), set[int]()
    is_pairwise = specialization.operator.is_pairwise
    for tile_axis in 'mn' if is_pairwise else 'n':
        program = trace_program(specialization, tile_axis if is_pairwise else None)
        emitter = Emitter(program, tile_axis, scatters, written, triton.knobs.runtime.interpret)
        if emitter.outputs:
            kernels.append(Kernel(emitter))
            written = written.union(emitter.outputs)
    return kernels


def launch_kernel(
    plan: Plan, tensors: Sequence[Any], indices: Sequence[Tensor], is_stateless: bool
) -> list[Tensor]:
    """With `is_stateless`, no tensor is kept, as the CUDA graphs of `torch.compile` require."""
    like, scatters = tensors[0], not torch.are_deterministic_algorithms_enabled()
    kernels = get_kernels(plan.specialization, scatters)
    assigned = {
        i for kernel in kernels for i in kernel.emitter.outputs if i not in kernel.emitter.scattered
    }
    outputs = [
        like.new_empty(shape) if number in assigned else like.new_zeros(shape)
        for number, shape in enumerate(plan.output_shapes)
    ]
    counts = {'n': plan.row_count, 'm': plan.column_count}
    with torch.cuda.device(like.get_device()):
        for kernel in kernels:
            kernel.launch(tensors, indices, outputs, counts, is_stateless)
    return outputs


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@functools.cache
def _count_processors(device: torch.device) -> int:
    is_interpreted = device.type == 'cpu'
    return 1 if is_interpreted else torch.cuda.get_device_properties(device).multi_processor_count


def _get_counter(like: Tensor, is_stateless: bool) -> Tensor:
    # A graph may be replayed on any stream, so it needs a counter of its own.
    if is_stateless or like.is_cpu or torch.cuda.is_current_stream_capturing():
        return like.new_zeros(1, dtype=torch.int32)
    key = like.device, torch._C._cuda_getCurrentRawStream(like.get_device())
    if key not in _counters:
        _counters[key] = like.new_zeros(1, dtype=torch.int32)
    return _counters[key]
