"""Derives from a call's shapes which kernel serves it, and the shapes of its outputs."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from .layout import Layout
from .operands import Operand, Shapes, count_items


class Specialization(NamedTuple):
    """Everything that a kernel depends on.

    With `gradients`, the numbers of some inputs, the kernel writes their gradients instead of the
    results, and its last input is the gradient of the first result. If `is_fused` too, it writes
    the results and then the gradients, for an upstream gradient of 1.
    """

    operator: Any
    inputs: tuple[Operand | None, ...]
    layout: Layout
    options: tuple[float, ...]
    gradients: tuple[int, ...] = ()
    is_fused: bool = False


class Plan(NamedTuple):
    specialization: Specialization
    output_shapes: list[Sequence[int]]
    row_count: int
    column_count: int
    is_empty: bool


def get_output_shapes(
    call: Any, shapes: Shapes, index_shapes: Shapes, gradients: Sequence[int]
) -> list[Sequence[int]]:
    """`call` is a `registration.Call`. The sizes may be symbolic."""
    if gradients:
        return [shapes[number] for number in gradients]
    inputs, results = call.operator.inputs, call.operator.results
    batch, counts = shapes[0][: -inputs[0].ndim], count_items(inputs, shapes, index_shapes)
    return [result.get_shape(batch, *counts, call.size, call.layout) for result in results]


@functools.lru_cache(1024)  # It takes longer than a small kernel.
def plan_call(
    call: Any, shapes: Shapes, index_shapes: Shapes, gradients: tuple[int, ...], is_fused: bool
) -> Plan:
    operator, layout = call.operator, call.layout
    operands = operator.inputs + operator.results[: len(shapes) - len(operator.inputs)]
    batch, counts = shapes[0][: -operands[0].ndim], count_items(operands, shapes, index_shapes)
    if any(shape != counts[:1] for shape in index_shapes):
        raise ValueError(f'Got indices of the shapes {list(map(list, index_shapes))}')
    inputs = tuple(
        None if shape is None else operand.specialize(shape, batch, *counts, layout)
        for operand, shape in zip(operands, shapes, strict=True)
    )
    output_shapes: list[Sequence[int]] = [()] * len(operator.results) if is_fused else []
    output_shapes += get_output_shapes(call, shapes, index_shapes, gradients)
    specialization = Specialization(operator, inputs, layout, call.options, gradients, is_fused)
    return Plan(specialization, output_shapes, *counts, 0 in counts or 0 in batch)
