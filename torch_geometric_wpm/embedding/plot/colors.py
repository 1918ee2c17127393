"""Turns the `color` argument into a number or a class for each node."""

from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .protocol import Plottable, get_node_names, is_hierarchy

_MAX_INTEGER_CLASSES, _MAX_CLASSES = 10, 18


class Coloring(NamedTuple):
    values: np.ndarray  # Floats, which are indices into `classes` if there are any. NaN is missing.
    title: str
    classes: list[str]
    missing_label: str = 'missing'


def encode_colors(emb: Plottable, color: Any) -> Coloring:
    options = ['depth'] * is_hierarchy(emb) + ['distance', 'factor']
    if color is None:
        color = options[0] if emb.node_weight is None else 'factor'
    if not isinstance(color, str):
        return _encode_values(emb, color)
    if color not in options:
        raise ValueError(
            f"'color' must be one of {options} for this embedding, or a value for each node, got "
            f'{color!r}. For a column of a table, pass table[{color!r}]'
        )
    if color == 'depth':
        return Coloring(emb.depth.numpy().astype(float), 'depth', [])  # type: ignore[attr-defined]
    if color == 'factor':
        names = [f'{k}: {name}' for k, name in enumerate(emb.space.signature.names)]
        return _encode_classes(
            [names[k] for k in emb.dominant_factor.tolist()], 'dominant factor', names
        )
    sample = emb.points[:: 1 + len(emb.points) // 1000]
    center = sample[emb.space.cdist(sample, sample, emb.weight).sum(1).argmin()]
    distance = emb.space.dist(center, emb.points, emb.weight).numpy()
    return Coloring(distance, 'distance from the centre', [])


def _encode_values(emb: Plottable, color: Any) -> Coloring:
    title, order, names = '', None, get_node_names(emb)
    if hasattr(color, 'isna') and hasattr(color, 'index') and color.ndim == 1:  # A pandas Series.
        title = '' if color.name is None else str(color.name)
        order = list(map(str, color.cat.categories)) if hasattr(color, 'cat') else None
        labels = color.index.tolist()
        column = color.astype(object).where(color.notna(), None).tolist()
        match_count = len(set(map(str, labels)).intersection(names))
        # A default index can share some labels with numbered nodes by coincidence.
        allows_partial_match = emb.node_names and labels != list(range(len(names)))
        is_named = match_count == len(labels) or (match_count and allows_partial_match)
        color = dict(zip(labels, column, strict=True)) if is_named else column
    elif hasattr(color, 'isna') and hasattr(color, 'to_numpy'):  # A pandas array has its own NA.
        color = color.to_numpy(object, na_value=None)
    if isinstance(color, Mapping):
        by_name = {str(node): value for node, value in color.items()}
        if by_name.keys().isdisjoint(names):
            raise ValueError(f"No key of 'color' is a node. The nodes start with {names[:3]}")
        color = [by_name.get(name) for name in names]
    array = np.array(color.tolist() if isinstance(color, Tensor) else color, dtype=object)
    if array.shape not in [(len(names),), (len(names), 1)]:
        raise ValueError(
            f"'color' needs one value for each of the {len(names)} nodes, "
            f'got shape {list(array.shape)}'
        )
    values = [v.item() if isinstance(v, np.generic | Tensor) else v for v in array.flat]
    values = [value if value == value else None for value in values]  # NaN is missing too.
    distinct = set(values) - {None}
    if order is None and all(isinstance(value, Real) for value in distinct):
        if len(distinct) > _MAX_INTEGER_CLASSES or any(isinstance(v, float) for v in distinct):
            return Coloring(np.array(values, dtype=float), title, [])
        order = list(map(str, sorted(distinct)))
    classes = [None if value is None else str(value) for value in values]
    return _encode_classes(classes, title, order or sorted(set(map(str, distinct))))


def _encode_classes(values: list[Any], title: str, order: list[str]) -> Coloring:
    """Keeps the most frequent classes, if there are more than colours."""
    is_truncated = len(order) > _MAX_CLASSES
    if is_truncated:
        frequent = dict(Counter(v for v in values if v is not None).most_common(_MAX_CLASSES))
        order = [name for name in order if name in frequent]
    indices = {name: index for index, name in enumerate(order)}
    codes = np.array([indices.get(value, np.nan) for value in values], dtype=float)
    return Coloring(codes, title, order, 'other' if is_truncated else 'missing')
