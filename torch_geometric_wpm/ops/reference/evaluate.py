"""Runs an operator's formula in torch, with the gathers and reductions that its shapes imply."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ...utils.memory import check_tensor_memory
from ...utils.modes import is_eager
from ..operands import Operand, count_items, get_shapes

# The coordinates of pairs that are held at once: a CPU's cache size, or enough for few launches.
_CPU_BLOCK_SIZE, _DEVICE_BLOCK_SIZE = 2**20, 2**25


def evaluate_reference(
    formula: Callable[[list[Tensor | None]], Sequence[Tensor]],
    operands: Sequence[Operand],
    results: Sequence[Operand],
    reduction: str,
    tensors: Sequence[Tensor | None],
    indices: Sequence[Tensor],
    size: int,
) -> list[Tensor]:
    """The formula gets tensors that broadcast, with a last axis of size 1 if they have no feature.
    Large blocks of pairs are recomputed in the backward pass, not stored."""
    is_pairwise = any('m' in operand.items for operand in operands)
    row_axis = -3 if is_pairwise else -2
    reduce = torch.sum if reduction == 'sum' else torch.amax
    aligned = [
        None if tensor is None else _align(tensor, operand, indices, is_pairwise)
        for operand, tensor in zip(operands, tensors, strict=True)
    ]

    def evaluate_rows(rows: slice) -> list[Tensor]:
        block = [
            t if t is None or t.dim() < 3 or t.size(-3) == 1 else t[..., rows, :, :]
            for t in aligned
        ]
        values = []
        # A result may not depend on every operand, and still counts for each pair.
        pair_shape = torch.broadcast_shapes(*(t.shape[:-1] for t in block if t is not None))
        for result, value in zip(results, formula(block), strict=True):
            value = value.expand(*pair_shape, -1)
            value = value if 'm' in result.items else _reduce_axis(reduce, value, -2)
            values.append(value if 'n' in result.items else _reduce_axis(reduce, value, -3))
        return values

    if is_pairwise:
        present = [tensor for tensor in aligned if tensor is not None]
        row_count = count_items(operands, get_shapes(tensors), get_shapes(indices))[0]
        step = row_count
        if is_eager() and not present[0].is_meta:
            pair_count = torch.broadcast_shapes(*(t.shape[:-1] for t in present)).numel()
            block_size = _CPU_BLOCK_SIZE if present[0].is_cpu else _DEVICE_BLOCK_SIZE
            step = max(1, block_size * row_count // max(pair_count * present[0].size(-1), 1))
        if step >= row_count:
            values = evaluate_rows(slice(None))
        else:
            slices = [slice(start, start + step) for start in range(0, row_count, step)]
            blocks = [
                checkpoint(evaluate_rows, rows, use_reentrant=False, preserve_rng_state=False)
                for rows in slices
            ]
            values = [torch.cat(parts, row_axis) for parts in zip(*blocks, strict=True)]
    else:
        values = list(formula(aligned))

    outputs = []
    for result, value in zip(results, values, strict=True):
        if result.gather_index is not None:
            shape = list(value.shape)
            shape[row_axis] = size
            value = value.new_zeros(shape).index_add(row_axis, indices[result.gather_index], value)
        if not result.items:
            value = _reduce_axis(reduce, value.reshape(-1, value.size(-1)), 0).squeeze(0)
        elif is_pairwise and result.items != 'nm':
            value = value.squeeze(-2) if result.items == 'n' else reduce(value, -3)
        outputs.append(value if result.feature else value.squeeze(-1))
    return outputs


def _align(
    tensor: Tensor, operand: Operand, indices: Sequence[Tensor], is_pairwise: bool
) -> Tensor:
    """To the shape `[..., rows, feature]`, or `[..., rows, columns, feature]`."""
    is_shared = tensor.dim() < operand.ndim or not operand.items
    tensor = tensor if operand.feature else tensor.unsqueeze(-1)
    if operand.gather_index is not None:
        axis, index = -1 - len(operand.items), indices[operand.gather_index]
        if is_eager():
            value_count = 2 * len(index) * tensor.numel() // max(tensor.size(axis), 1)
            check_tensor_memory(
                value_count,
                tensor,
                'Gathering the rows',
                'Pass the index in parts, or sample the graph with a NeighborLoader',
            )
        tensor = tensor.index_select(axis, index)
    if is_pairwise and not is_shared and operand.items != 'nm':
        return tensor.unsqueeze(-2 if operand.items == 'n' else -3)
    return tensor


def _reduce_axis(reduce: Callable[..., Tensor], value: Tensor, axis: int) -> Tensor:
    if value.size(axis) == 0 and reduce is torch.amax:  # The maximum of nothing is −∞.
        return value.sum(axis, keepdim=True) - torch.inf
    return reduce(value, axis, keepdim=True)
