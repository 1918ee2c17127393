"""Repeats a sequence of kernel calls in compiled code, for steps that take microseconds."""

from collections.abc import Callable, Sequence
from ctypes import c_void_p, cast
from typing import Any

import numpy as np
from torch import Tensor

from ..operands import get_shapes
from ..plan import plan_call
from .jit import compile_function
from .launch import get_kernel, get_scratch

# The driver interprets a table of integers: the step count, the offset of the instructions, the
# kernels' arguments, and the instructions. These are (_CLEAR, address, byte count),
# (_CALL, function, offset of its arguments), (_ADD, increment, offset) and (_END, 0, 0).
_CLEAR, _CALL, _ADD, _END = range(4)
_DRIVER = """
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
define i32 @kernel(ptr %table, ptr %scratch) {
entry:
  %header = load [2 x i64], ptr %table
  %step_count = extractvalue [2 x i64] %header, 0
  %offset = extractvalue [2 x i64] %header, 1
  %first = getelementptr i64, ptr %table, i64 %offset
  br label %step
step:
  %counter = phi i64 [0, %entry], [%counter.next, %fetch]
  %counter.next = add i64 %counter, 1
  %is_pending = icmp slt i64 %counter, %step_count
  br i1 %is_pending, label %fetch, label %exit
fetch:
  %current = phi ptr [%first, %step], [%next, %clear], [%next, %call], [%next, %add]
  %next = getelementptr i64, ptr %current, i64 3
  %instruction = load [3 x i64], ptr %current
  %opcode = extractvalue [3 x i64] %instruction, 0
  %a = extractvalue [3 x i64] %instruction, 1
  %b = extractvalue [3 x i64] %instruction, 2
  %address = inttoptr i64 %a to ptr
  %element = getelementptr i64, ptr %table, i64 %b
  switch i64 %opcode, label %step [i64 0, label %clear  i64 1, label %call  i64 2, label %add]
clear:
  call void @llvm.memset.p0.i64(ptr %address, i8 0, i64 %b, i1 false)
  br label %fetch
call:
  %status = call i32 %address(ptr %element, ptr %scratch)
  %is_valid = icmp eq i32 %status, 0
  br i1 %is_valid, label %fetch, label %exit
add:
  %value = load i64, ptr %element
  %sum = add i64 %value, %a
  store i64 %sum, ptr %element
  br label %fetch
exit:
  %result = phi i32 [0, %step], [%status, %call]
  ret i32 %result
}
"""


class Recording:
    """The kernel calls of one step."""

    def __init__(self) -> None:
        self.arguments: list[int] = []
        self.instructions: list[int] = []
        self.tensors: list[Any] = []  # Keeps their memory allocated.
        self.scratch_size = 0

    def add_call(
        self,
        call: Any,  # A `registration.Call`. That module imports this package.
        tensors: Sequence[Any],
        outputs: Sequence[Tensor],
        indices: Sequence[Tensor] = (),
        gradients: Sequence[int] = (),
        is_fused: bool = False,
        accumulates: bool = False,
    ) -> Sequence[Tensor]:
        """Records `call.launch(tensors, indices, gradients, is_fused)`, with results in `outputs`.

        Tensors are float32 and indices int64. Either every matrix of points is column-major or
        none is. An output that is a sum is cleared first, with the gaps between its rows, unless
        the call `accumulates`. Any other may share memory with the input that it updates.
        """
        arrays = [*tensors, *outputs]
        plan = plan_call(call, get_shapes(tensors), get_shapes(indices), tuple(gradients), is_fused)
        is_column_major = tensors[0].dim() == 2 and tensors[0].stride(1) != 1
        kernel = get_kernel(plan.specialization, is_column_major)
        for output, fill in zip(outputs, kernel.fill_values, strict=True):
            if fill is not None and not accumulates:
                last = sum((n - 1) * s for n, s in zip(output.shape, output.stride(), strict=True))
                self.instructions += _CLEAR, output.data_ptr(), 4 * (last + 1)
        address = cast(kernel.function, c_void_p).value  # type: ignore[arg-type]
        self.instructions += _CALL, address or 0, 2 + len(self.arguments)
        self.arguments += kernel.pack_arguments(
            arrays, indices, [0, plan.row_count, 0, plan.column_count, 0, 2**62]
        )
        self.tensors += *arrays, *indices
        self.scratch_size = max(self.scratch_size, kernel.scratch_size)
        return outputs


class KernelSequence:
    """`record_step(add_call, job, step)` makes the calls of one step of one job, with
    `Recording.add_call`. Only a few steps are recorded and the others are extrapolated, so each
    address must be linear in `step` and `job`. The last job may have other shapes."""

    def __init__(self, record_step: Callable[..., Any], job_count: int, step_count: int) -> None:
        self._recordings: dict[tuple[int, int], Recording] = {}

        def build_table(job: int, step: int) -> np.ndarray:
            if (job, step) not in self._recordings:
                self._recordings[job, step] = Recording()
                record_step(self._recordings[job, step].add_call, job, step)
            recording = self._recordings[job, step]
            header = 0, 2 + len(recording.arguments)
            return np.array([*header, *recording.arguments, *recording.instructions], np.int64)

        first = build_table(0, 0)
        tables = first + np.outer(range(job_count), build_table(int(job_count > 1), 0) - first)
        tables[-1] = build_table(job_count - 1, 0)
        increments = build_table(0, int(step_count > 1)) - first
        suffix = [value for i in increments.nonzero()[0] for value in (_ADD, increments[i], i)]
        suffix += _END, 0, 0
        self._tables = np.hstack([tables, np.tile(suffix, (job_count, 1))])
        self._increments = np.append(increments, [0] * len(suffix))
        self._step_count, self._driver = step_count, compile_function(_DRIVER)
        self._scratch_size = max(each.scratch_size for each in self._recordings.values())

    def run(self, job: int, start: int, stop: int) -> None:
        """Runs the steps `start:stop` of one job on the calling thread, without the GIL."""
        if not 0 <= start <= stop <= self._step_count:
            raise ValueError(f'The steps {start}:{stop} are not within 0:{self._step_count}')
        table = self._tables[job] + start * self._increments
        table[0] = stop - start
        if self._driver(table.ctypes.data, get_scratch(self._scratch_size)):
            raise IndexError('An index is out of range')
