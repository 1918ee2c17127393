"""Validates a user's matrix of distances."""

import contextlib
import math
import os
import warnings
from collections import Counter
from typing import Any, NoReturn

import numpy as np
import torch
from scipy.spatial.distance import squareform

from ..utils.memory import check_memory

_BYTES_PER_PAIR = 24  # The copy in float64, the rows in float32, and masks.
_ROUNDING = 1e-4  # Relative differences below it are rounding errors.
_BLOCK_ROWS = 256
_MAX_ZERO_FRACTION = 0.25


def read_distance_matrix(source: Any) -> tuple[np.ndarray, list[str] | None]:
    """Returns a symmetric float64 matrix with ∞ for missing pairs, and the names of its rows."""
    names = None
    if hasattr(source, 'itertuples'):
        source, names = _read_table(source)
    elif hasattr(source, 'tocoo'):
        raise TypeError(
            "'matrix' must be dense, with NaN for missing pairs. Pass a sparse adjacency matrix "
            "to 'embed'"
        )
    elif isinstance(source, torch.Tensor):
        source = source.detach().cpu()
        source = source.float() if source.dtype == torch.bfloat16 else source
    elif isinstance(source, str | os.PathLike):
        raise TypeError("'matrix' is a path. Pass pandas.read_csv(path, index_col=0)")
    values = np.ma.asarray(source)
    if values.dtype == object and isinstance(source, list | tuple | np.ndarray):
        with contextlib.suppress(TypeError, ValueError):
            values = np.ma.asarray(values, np.float64)  # `None` becomes NaN.
    if values.dtype.kind not in 'fiu':
        raise TypeError(
            f"'matrix' must be an array or a DataFrame of real numbers, got "
            f'{type(source).__name__} of {values.dtype}'
        )
    count = _count_items(values.shape)
    check_memory(_BYTES_PER_PAIR * count**2, f'A matrix of {count:,} items', 'Embed a subset')
    matrix = np.asarray(np.ma.filled(values.astype(np.float64), math.nan))
    matrix = squareform(matrix, checks=False) if matrix.ndim == 1 else matrix
    _symmetrize(matrix, names)
    _warn_if_zero_filled(matrix)
    return matrix, names


def _count_items(shape: tuple[int, ...]) -> int:
    if len(shape) == 2 and shape[0] == shape[1] > 1:
        return shape[0]
    if len(shape) == 1 and shape[0]:
        count = math.isqrt(2 * shape[0]) + 1
        if count * (count - 1) == 2 * shape[0]:
            return count
    raise ValueError(
        "'matrix' must be square, or condensed to n(n - 1)/2 entries, for n >= 2 items, got the "
        f'shape {list(shape)}. For rows of features, pass scipy.spatial.distance.pdist(features)'
    )


def _read_table(table: Any) -> tuple[np.ndarray, list[str] | None]:
    """Matches the columns to the rows by label, unless one axis has only the default labels."""
    table = table.infer_objects()  # A table that is filled cell by cell has the dtype object.
    if len(text := table.select_dtypes(exclude='number').dropna(axis=1, how='all').columns):
        raise TypeError(
            f'The column {text[0]!r} does not hold numbers. If it holds the names, pass '
            f'matrix.set_index({text[0]!r})'
        )
    _count_items(table.shape)
    values = table.to_numpy(np.float64, na_value=math.nan)
    rows, columns = list(map(str, table.index)), list(map(str, table.columns))
    numbers = list(map(str, range(len(rows))))
    if set(rows) != set(columns) and numbers in (rows, columns):
        rows = columns = columns if rows == numbers else rows
    for labels in rows, columns:
        if len(set(labels)) < len(labels):
            raise ValueError(f'The label {Counter(labels).most_common(1)[0][0]!r} occurs twice')
    indices = {label: index for index, label in enumerate(columns)}
    if missing := [label for label in rows if label not in indices]:
        raise ValueError(f'The row {missing[0]!r} has no column of the same label')
    return values[:, [indices[label] for label in rows]], None if rows == numbers else rows


def _symmetrize(matrix: np.ndarray, names: list[str] | None) -> None:
    """An entry that is given once serves both directions."""

    def reject(row: int, column: int, problem: str) -> NoReturn:
        first, second = (repr(names[i]) if names else i for i in (row, column))
        raise ValueError(
            f'The distance from {first} to {second} is {matrix[row, column]:g}, but {problem}'
        )

    matrix[np.isnan(matrix)] = math.inf
    sample = matrix[:: 1 + len(matrix) // _BLOCK_ROWS]
    sample = sample[(sample > 0) & (sample < math.inf)]
    tolerance = _ROUNDING * np.median(sample) if len(sample) else 0
    if matrix.min() < 0:  # As `1 - similarity` is for equal items, after rounding.
        for row, column in np.argwhere(matrix < -tolerance)[:1]:
            reject(row, column, 'distances must not be negative')
        matrix.clip(0, out=matrix)
    # The square root in a Euclidean distance from inner products amplifies the rounding of a 0.
    for index in np.flatnonzero(np.nan_to_num(matrix.diagonal(), posinf=0) > 100 * tolerance)[:1]:
        reject(index, index, 'the diagonal must be 0. Convert similarities to distances first')
    np.fill_diagonal(matrix, 0)

    for start in range(0, len(matrix), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        upper, lower = matrix[block, start:], matrix[start:, block].T
        low, high = np.minimum(upper, lower), np.maximum(upper, lower)
        is_asymmetric = (high > low * (1 + _ROUNDING) + tolerance) & (high < math.inf)
        for row, column in start + np.argwhere(is_asymmetric)[:1]:
            remedy = 'Average both directions, or mark one of them as missing with NaN'
            reject(row, column, f'the reverse is {matrix[column, row]:g}. {remedy}')
        upper[...] = lower[...] = low
    if not ((matrix > 0) & (matrix < math.inf)).any():
        raise ValueError("'matrix' has no positive, finite distance to fit")


def _warn_if_zero_filled(matrix: np.ndarray) -> None:
    """Duplicate items have their zeros in the same columns, unlike items with missing pairs."""
    is_zero = matrix[:: 1 + len(matrix) // _BLOCK_ROWS] == 0
    partners = matrix[is_zero.argmax(1)]
    is_conflict = is_zero & (partners > 0) & (partners < math.inf)
    if is_zero.mean() > _MAX_ZERO_FRACTION and is_conflict.any(1).mean() > 0.5:
        warnings.warn(
            f"{is_zero.mean():.0%} of the entries of 'matrix' are 0, which means that two items "
            'coincide. If these pairs are missing, replace their zeros with NaN',
            stacklevel=4,
        )
