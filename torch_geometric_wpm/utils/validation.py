"""Argument validation, so that an invalid value raises the same error in every function."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from .modes import can_check_values, has_values, is_transformed


def check_integer(name: str, value: int, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"'{name}' must be an integer, got {value!r}")
    if value < minimum:
        raise ValueError(f"'{name}' must be at least {minimum}, got {value}")


def check_number(
    name: str, value: float, minimum: float = -math.inf, *, finite: bool = True
) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"'{name}' must be a number, got {value!r}")
    if math.isnan(value) or (finite and math.isinf(value)):
        raise ValueError(f"'{name}' must be {'finite' if finite else 'a number'}, got {value}")
    if value < minimum:
        raise ValueError(f"'{name}' must be at least {minimum:g}, got {value}")


def check_positive(name: str, value: float) -> None:
    check_number(name, value)
    if value <= 0:
        raise ValueError(f"'{name}' must be positive, got {value}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"'{name}' must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_ids(name: str, ids: Tensor, size: int, *, synchronize: bool = True) -> None:
    """Checks the dtype of `ids` and, if it has values, that they are in `range(size)`.

    Calls that can be part of a training step pass `synchronize=False`, which skips the range check
    on an accelerator. They must then use `ids` in an operator with a device-side assertion,
    such as `index_select`, `embedding` or `index_add`. Advanced indexing wraps negative ids.
    """
    if not isinstance(ids, Tensor) or ids.dtype not in (torch.int64, torch.int32):
        actual = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
        raise TypeError(f"'{name}' must be a tensor of int64 or int32 ids, got {actual}")
    if not (has_values if synchronize else can_check_values)(ids) or ids.numel() == 0:
        return
    for bound in map(int, ids.aminmax()):
        if not 0 <= bound < size:
            raise IndexError(f"'{name}' must hold ids from 0 to {size - 1}, got {bound}")


def assert_ids_in_range(name: str, ids: Any, size: int) -> None:
    """`check_ids` without synchronisation, for ids that no later operator would check."""
    check_ids(name, ids, size, synchronize=False)
    if not can_check_values(ids):
        torch._assert_async(((ids >= 0) & (ids < size)).all(), f"'{name}' is out of range")


def to_plain_edge_index(edge_index: Tensor) -> Tensor:
    """Checks the dtype and shape, and drops the unvalidated metadata of an `EdgeIndex`."""
    if not isinstance(edge_index, Tensor):
        raise TypeError(f"'edge_index' must be a tensor, got {type(edge_index).__name__}")
    is_integer = edge_index.dtype in (torch.int64, torch.int32)
    if not is_integer or edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(
            "'edge_index' must hold [2, num_edges] integers of int64 or int32, got "
            f'{edge_index.dtype} {list(edge_index.shape)}'
        )
    return edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index


def check_edge_index(index: Tensor, num_sources: int, num_targets: int) -> None:
    """`check_ids` for the edges of a training step."""
    if num_sources == num_targets:
        check_ids('edge_index', index, num_sources, synchronize=False)
    else:
        check_ids('edge_index', index[0], num_sources, synchronize=False)
        check_ids('edge_index', index[1], num_targets, synchronize=False)


def check_nonnegative(name: str, values: Tensor) -> None:
    """Skips values that Python cannot read without synchronising a device."""
    is_readable = can_check_values(values) and not is_transformed() and values.numel()
    if is_readable and (minimum := values.detach().min().item()) < 0:
        raise ValueError(f"'{name}' must not be negative, got {minimum:g}")
