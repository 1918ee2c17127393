"""The operator calls that train one block, and the compiled loop that repeats them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..nn.models.skip_gram import SkipGram
from ..ops.cpu.sequence import KernelSequence
from ..ops.dispatch import get_requested_backend
from ..ops.registration import Call
from ..utils.threads import run_in_threads
from ._blocks import BlockLayout, Blocks

_MIN_BLOCKS_PER_THREAD = 32
# The numbers of the arguments of `skip_gram_loss` that are differentiated.
_POINT_ARGUMENTS, _GEOMETRY_ARGUMENTS = (0, 1), (2, 9)


class BlockLoop:
    """Trains `table` on up to `capacity` blocks at a time. The recorded calls hold the addresses
    of its buffers, so `train` copies its arguments into them."""

    def __init__(self, model: SkipGram, layout: BlockLayout, table: Tensor, capacity: int) -> None:
        self.capacity, self._space, self._layout = capacity, model.space, layout
        self._points, self._accumulators = table[:, :-1], table[:, -1]
        self._thread_count = torch.get_num_threads()
        dim, factor_count = model.space.dim, model.space.num_factors
        point_count = layout.column_count + layout.row_count
        allocate = table.new_empty
        self._table_rows = allocate(capacity, point_count, dtype=torch.long)
        self._blocks = (
            self._table_rows,
            allocate(capacity, layout.column_count),
            allocate(capacity, layout.row_count),
        )
        self._clamp_counts = allocate(capacity, point_count)
        self._totals = allocate(capacity, 1 + 2 * factor_count)
        self._thread_buffers = allocate(self._thread_count, 3, point_count, dim)
        self._weight, self._kappa = allocate(2, factor_count)
        self._centres = allocate(2, dim)
        self._lr, self._theta = table.new_tensor([0, float(model.theta)])
        self._ones = table.new_ones(point_count)
        self._run_sampled, self._run_unsampled = map(self._create_runner, (True, False))

    @torch.no_grad()
    def train(
        self,
        blocks: Blocks,
        sample_interval: int,
        weight: Tensor,
        kappa: Tensor,
        centres: Tensor,
        lr: float,
    ) -> Tensor:
        """Returns the loss of one block in `sample_interval`, and then its gradients in `weight`
        and in `kappa`. `centres` are those of the words and of the contexts."""
        block_count = len(blocks.table_rows)
        sample_count = -(-block_count // sample_interval)
        order = np.argsort(np.arange(block_count) % sample_interval != 0, kind='stable')
        for source, buffer in zip(blocks, self._blocks, strict=True):
            source.take(order, 0, buffer.numpy()[:block_count], mode='clip')  # Skips a copy.
        self._weight[:], self._kappa[:], self._centres[:] = weight, kappa, centres
        self._lr.copy_(torch.tensor(lr))  # `fill_` would reject a value beyond float32.
        thread_count = max(min(self._thread_count, block_count // _MIN_BLOCKS_PER_THREAD), 1)
        ranges = [
            (self._run_sampled, 0, sample_count),
            (self._run_unsampled, sample_count, block_count - sample_count),
        ]

        def run_thread(thread: int, stop: int) -> None:
            for run, first, count in ranges:
                run(thread, *(first + count * i // thread_count for i in (thread, stop)))

        run_in_threads(run_thread, thread_count)

        # A block can hold a row twice, so its clamp cannot be added to the table as a step is.
        if (clamp_counts := self._clamp_counts[:block_count]).sum() > 0:
            rows = self._table_rows[:block_count][clamp_counts > 0]
            clamped, _ = ops.clamp_points(self._points, kappa, self._space.layout, index=[rows])
            self._points[rows] = clamped
        return self._totals[:sample_count].sum(0)

    def _create_runner(self, is_sampled: bool) -> Callable[[int, int, int], None]:
        """Returns a function of a thread's number and of a range of blocks, which trains those."""
        train_block = functools.partial(self._train_block, is_sampled)
        if get_requested_backend() != 'reference':
            return KernelSequence(train_block, self._thread_count, self.capacity).run

        def run_references(thread: int, start: int, stop: int) -> None:
            for block in range(start, stop):
                train_block(_apply_reference, thread, block)

        return run_references

    def _train_block(
        self, is_sampled: bool, add_call: Callable[..., Any], thread: int, block: int
    ) -> None:
        space, layout, weight, kappa = self._space, self._layout, self._weight, (self._kappa, None)
        index, lines, pair_counts = (each[block] for each in self._blocks)
        x, grad, radial_grad = self._thread_buffers[thread]
        columns, words = slice(layout.column_count), slice(layout.column_count, None)

        def bind(operator: ops.Operator, *options: float) -> Call:
            return Call(operator, space.layout, options, len(self._points), 'auto')

        outputs = [x, self._clamp_counts[block]]
        add_call(bind(ops.clamp_points), [self._points, *kappa], outputs, [index])

        word_lines = lines[layout.window : layout.window + layout.row_count]
        inputs = [x[words], x[columns], weight, layout.positive_weight, word_lines, lines]
        inputs += pair_counts, layout.noise_weight, self._theta, *kappa
        call, outputs = bind(ops.skip_gram_loss, space.p), [grad[words], grad[columns]]
        if is_sampled:
            outputs = [self._totals[block, 0], *outputs, *self._totals[block, 1:].chunk(2)]
            add_call(
                call, inputs, outputs, (), _POINT_ARGUMENTS + _GEOMETRY_ARGUMENTS, is_fused=True
            )
        else:
            add_call(call, [*inputs, self._ones[0]], outputs, (), _POINT_ARGUMENTS)

        # Each point is damped along the geodesic to the centre of the points that it pairs with.
        for part, centre in zip((columns, words), self._centres, strict=True):
            inputs = [x[part], centre, weight, *kappa, self._ones[part]]
            add_call(bind(ops.dist, space.p, False), inputs, [radial_grad[part]], (), (0,))

        inputs = [x, grad, radial_grad, self._accumulators, self._lr, *kappa]
        outputs = [self._points, self._accumulators]
        add_call(bind(ops.damped_adagrad_step), inputs, outputs, [index], accumulates=True)


@torch.no_grad()
def _apply_reference(
    call: Call,
    tensors: Sequence[Any],
    outputs: Sequence[Tensor],
    indices: Sequence[Tensor] = (),
    gradients: Sequence[int] = (),
    is_fused: bool = False,
    accumulates: bool = False,
) -> None:
    """Computes in torch what a call of `Recording.add_call` records."""
    values = []
    if is_fused:
        values = call.evaluate_reference(tensors, indices)
        tensors = [*tensors, torch.ones_like(values[0])]
    values += call.evaluate_reference(tensors, indices, gradients)
    for output, value in zip(outputs, values, strict=True):
        (output.add_ if accumulates else output.copy_)(value)
