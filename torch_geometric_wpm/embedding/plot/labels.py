"""Selects the labels of a plot, and positions them so that they do not overlap."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .protocol import Plottable, get_node_names

_MAX_DEFAULT_LABELS, _MAX_LABELS = 50, 1000
_FONT_SIZE = 7
# The candidate positions: the gap to the node in points, and the direction.
_GAPS = np.array([3.5, 10, 18, 28]).repeat(16)
_ANGLES = np.tile(np.linspace(0, 2 * np.pi, 16, endpoint=False), 4)
_MAX_OBSTACLES = 1000


def select_labels(emb: Plottable, labels: Any) -> dict[int, str]:
    """The text of each labelled node."""
    names = get_node_names(emb)
    if labels is None:
        labels = bool(emb.node_names) and len(names) <= _MAX_DEFAULT_LABELS
    if isinstance(labels, bool):
        texts = dict(enumerate(names)) if labels else {}
    elif isinstance(labels, Mapping):
        texts = dict(zip(emb.index(list(labels)).tolist(), map(str, labels.values()), strict=True))
    else:
        nodes = sorted(labels) if isinstance(labels, set | frozenset) else labels
        texts = {index: names[index] for index in emb.index(nodes).reshape(-1).tolist()}
    if len(texts) > _MAX_LABELS:
        raise ValueError(f"'labels' selects {len(texts):,} nodes. Pass at most {_MAX_LABELS:,}")
    return texts


def draw_labels(ax: Any, xy: np.ndarray, texts: dict[int, str]) -> None:
    """Gives each label in turn the position that covers the least of the nodes and of the earlier
    labels. The layout of the figure must be final."""
    from matplotlib.patheffects import withStroke

    points_per_pixel = 72 / ax.figure.dpi
    positions = ax.transData.transform(xy) * points_per_pixel
    lower, upper = ax.bbox.get_points() * points_per_pixel
    obstacles = positions[[*texts, *range(0, len(xy), 1 + len(xy) // _MAX_OBSTACLES)]]
    directions = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
    boxes = np.empty((0, 2, 2))  # The centre and the half size of each label.
    style = {'size': _FONT_SIZE, 'ha': 'center', 'va': 'center', 'parse_math': False}
    style |= {'usetex': False, 'path_effects': [withStroke(linewidth=1.5, foreground='white')]}
    line_style = {'arrowstyle': '-', 'linewidth': 0.5, 'color': 'black', 'shrinkA': 0, 'shrinkB': 1}
    for index, text in texts.items():
        probe = ax.text(0, 0, text, **style)
        half_size = probe.get_window_extent().size * points_per_pixel / 2 + 0.5
        probe.remove()
        # Along each direction, the box starts at the gap.
        extent = (half_size / np.abs(directions).clip(1e-9)).min(1)
        offsets = directions * (_GAPS + extent)[:, None]
        centers = (positions[index] + offsets)[:, None]
        overlap = (half_size + boxes[:, 1] - np.abs(centers - boxes[:, 0])).clip(0).prod(2).sum(1)
        covered_count = (np.abs(centers - obstacles) < half_size + 2).all(2).sum(1)
        outside = np.maximum(lower + half_size - centers, centers + half_size - upper).clip(0)
        cost = 20 * (overlap > 0) + overlap + 6 * np.sqrt(covered_count) + outside.sum((1, 2))
        best = (cost + 0.25 * _GAPS).argmin()
        arrow = line_style if _GAPS[best] > _GAPS[0] else None
        options = {'textcoords': 'offset points', 'arrowprops': arrow, 'in_layout': False}
        zorder = 4 + 1 / _GAPS[best]  # A long line passes behind the nearer labels.
        ax.annotate(text, xy[index], tuple(offsets[best]), zorder=zorder, **options, **style)
        boxes = np.concatenate([boxes, [[centers[best, 0], half_size]]])
