"""The notation for the shapes of an operator's operands, such as `'nd md nk -> nm'`.

| Letter | Axis |
|---|---|
| n | rows. A tensor that lacks this axis, or has one row, is shared by all rows |
| m | columns, which pair with every row |
| s, t, u | rows that are gathered by, or summed into, the first, second or third index |
| k | factors |
| d | coordinates |
| _ | none: a scalar |

A formula maps the operands of one row, or of one row and one column, to its results. A result
that lacks n or m is reduced over that axis.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .layout import Layout

INDEX_LETTERS = 'stu'

type Shapes = tuple[Any, ...]  # `None` for an absent tensor.


class Operand(NamedTuple):
    items: str  # '', 'n', 'm' or 'nm'.
    feature: str  # '', 'k' or 'd'.
    gather_index: int | None = None  # The index that selects its rows.

    @classmethod
    def parse(cls, text: str) -> 'Operand':
        feature = text[-1] if text[-1] in 'kd' else ''
        items = text.removesuffix(feature).removeprefix('_')
        gather_index = INDEX_LETTERS.index(items[0]) if items[:1] in tuple(INDEX_LETTERS) else None
        items = items if gather_index is None else f'n{items[1:]}'
        if items not in ('', 'n', 'm', 'nm') or (items == 'nm' and feature):
            raise ValueError(f'{text!r} is not the shape of an operand')
        return cls(items, feature, gather_index)

    @property
    def ndim(self) -> int:
        return len(self.items) + len(self.feature)

    def get_width(self, layout: Layout) -> int:
        return sum(layout.dims) if self.feature == 'd' else len(layout.dims) if self.feature else 1

    def get_shape(
        self, batch: Sequence[int], row_count: int, column_count: int, size: int, layout: Layout
    ) -> tuple[int, ...]:
        """`size` is the number of rows that an index selects from."""
        rows = row_count if self.gather_index is None else size
        shape = (*batch, *_select_counts(self.items, rows, column_count)) if self.items else ()
        return (*shape, self.get_width(layout)) if self.feature else shape

    def specialize(
        self,
        shape: Sequence[int],
        batch: Sequence[int],
        row_count: int,
        column_count: int,
        layout: Layout,
    ) -> 'Operand':
        """The axes that a tensor varies on. Kernels do not check shapes, so this does."""
        size = shape[0] if shape else 0
        expected = self.get_shape(batch, row_count, column_count, size, layout)
        if shape == expected:
            return self
        shared = expected[len(expected) - len(self.feature) :]
        if self.items == 'n' and self.gather_index is None and shape in (shared, (1, *shared)):
            return Operand('', self.feature)
        raise ValueError(f'Expected a tensor of the shape {list(expected)}, got {list(shape)}')


def get_shapes(tensors: Sequence[Tensor | None]) -> Shapes:
    return tuple([None if tensor is None else tensor.shape for tensor in tensors])


def count_items(
    operands: Sequence[Operand], shapes: Shapes, index_shapes: Shapes
) -> tuple[int, int]:
    """The numbers of rows and of columns that tensors broadcast to."""
    row_count, column_count = index_shapes[0][0] if index_shapes else 1, 1
    for operand, shape in zip(operands, shapes, strict=False):
        if shape is not None and operand.items and len(shape) >= operand.ndim:
            if operand.items[0] == 'n' and not index_shapes and row_count == 1:
                row_count = shape[-operand.ndim]
            if operand.items[-1] == 'm':
                column_count = shape[-1 - len(operand.feature)]
    return row_count, column_count


def flatten_batches(
    operands: Sequence[Operand], tensors: Sequence[Tensor | None], is_pairwise: bool
) -> tuple[list[Tensor | None], Sequence[int]]:
    """Broadcasts the leading axes and merges them: into the rows or, for pairs, into one batch
    axis. Also returns the shape that they had."""
    pairs = list(zip(operands, tensors, strict=True))
    kept = [operand.ndim if is_pairwise else len(operand.feature) for operand in operands]
    leading = [
        t.shape[: max(t.dim() - k, 0)] for k, t in zip(kept, tensors, strict=True) if t is not None
    ]
    batch_shape, counts = (
        torch.broadcast_shapes(*leading),
        count_items(operands, get_shapes(tensors), ()),
    )
    flattened: list[Tensor | None] = []
    for number, (operand, tensor) in enumerate(pairs):
        if tensor is not None:
            features = tensor.shape[tensor.dim() - len(operand.feature) :]
            if number and 'm' not in operand.items and tensor.numel() == math.prod(features):
                tensor = tensor.reshape(features)
            else:
                shape = (*_select_counts(operand.items if is_pairwise else '', *counts), *features)
                tensor = tensor.expand((*batch_shape, *shape)).reshape(
                    math.prod(batch_shape), *shape
                )
        flattened.append(tensor)
    return flattened, batch_shape


def _select_counts(items: str, row_count: int, column_count: int) -> tuple[int, ...]:
    return (row_count, column_count)[items[:1] != 'n' : 1 + (items[-1:] == 'm')]
