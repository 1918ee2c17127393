"""Arranges and draws the panels."""

import math
import os
from typing import Any

import numpy as np
import torch

from ...utils.archive import PathLike
from ...utils.optional import import_extra
from ...utils.validation import check_integer, check_positive
from .colors import Coloring, encode_colors
from .labels import draw_labels, select_labels
from .projection import Projection, group_factors, project_factors
from .protocol import Plottable, is_hierarchy

_MAX_POINTS, _MAX_EDGES, _MAX_VECTOR_ITEMS = 100_000, 20_000, 2_000
_PANEL_INCHES, _DPI = 3.6, 200
_MISSING_COLOR = '0.78'
# matplotlib's tab20, the dark colours first, without the greys.
_CLASS_COLOR_INDICES = [0, 2, 4, 6, 8, 10, 12, 16, 18, 1, 3, 5, 7, 9, 11, 13, 17, 19]


def plot_embedding(
    embedding: Plottable,
    color: Any = None,
    path: PathLike | None = None,
    *,
    ax: Any = None,
    factor: int | None = None,
    labels: Any = None,
    edges: bool = True,
    legend: bool = True,
    cmap: Any = None,
    node_size: float | None = None,
) -> Any:
    r"""Draws each factor, the factors' shares, and the embedded against the true distances. With
    :obj:`ax` or :obj:`factor`, it draws factors only. It needs the :obj:`plot` extra.

    .. code-block:: python

        emb.plot(color=table['country'], labels=['Oslo', 'Rome'], factor=0, path='map.pdf')

    Args:
        color (optional): A number or a class for each node: a tensor, a list, a dictionary by node,
            or a :class:`pandas.Series`, which is aligned by its index if that has node names.
            Classes get a legend, and numbers a colour bar. It may also be :obj:`'depth'` for a
            hierarchy, :obj:`'factor'` for each node's :obj:`dominant_factor`, or :obj:`'distance'`
            from the most central node. (default: the depth of a hierarchy, the factor if there are
            node weights, and otherwise the distance)
        path (str, optional): A file to save the figure to, in the format of its suffix.
        ax (matplotlib.axes.Axes, optional): The axes to draw into, or a sequence of them, which get
            the factors with the largest shares. (default: a new figure)
        factor (int, optional): The index of the only factor to draw.
        labels (bool or list or dict, optional): The nodes to label with their names, a dictionary
            from nodes to texts, or whether to label all. (default: all of at most 50 named nodes)
        edges (bool, optional): Whether to draw the edges. (default: :obj:`True`)
        legend (bool, optional): Whether to draw the legend or colour bar. (default: :obj:`True`)
        cmap (str or matplotlib.colors.Colormap, optional): The colours of the numbers or classes.
        node_size (float, optional): The area of a marker, in square points.
            (default: decreasing with the number of nodes)

    Returns:
        The :class:`matplotlib.figure.Figure`.
    """
    pyplot = import_extra('matplotlib.pyplot', 'plot')
    emb = embedding.to('cpu')
    coloring, texts = encode_colors(emb, color), select_labels(emb, labels)
    style = _create_color_style(pyplot, coloring, cmap)
    if node_size is not None:
        check_positive('node_size', node_size)
    axes = None if ax is None else list(np.ravel(ax))
    panels = _select_panels(emb, factor, None if axes is None else len(axes))
    if axes is None:
        axes = _create_axes(pyplot, emb, len(panels), has_summaries=factor is None)
    figure = axes[0].get_figure(root=True)

    rng = np.random.default_rng(0)
    # In a random order, no class covers the others. Nodes without a value go to the back.
    nodes = np.union1d(rng.permutation(len(emb.points))[:_MAX_POINTS], list(texts)).astype(int)
    nodes = nodes[np.lexsort((rng.random(len(nodes)), ~np.isnan(coloring.values[nodes])))]
    edge_ids = rng.permutation(emb.edge_index.size(1))[: _MAX_EDGES if edges else 0]
    style['s'] = node_size or np.clip(250 / math.sqrt(len(nodes)), 0.5, 30)
    with torch.no_grad():
        projections = [project_factors(emb, each, emb.edge_index[:, edge_ids]) for each in panels]
    for panel_ax, projection in zip(axes, projections, strict=False):
        markers = _draw_projection(panel_ax, projection, nodes, coloring, style)
        if 0 < len(texts) < len(nodes):  # Shows which of the nodes have the labels.
            chosen, outline = list(texts), {'edgecolors': 'black', 'linewidths': 0.6, 'zorder': 3}
            options = {**style, **outline, 's': max(style['s'], 14), 'norm': markers.norm}
            panel_ax.scatter(*projection.xy[chosen].T, c=coloring.values[chosen], **options)
    if legend and coloring.classes:
        _draw_legend(figure if ax is None else axes[-1], coloring, markers)
    elif legend:
        _draw_colorbar(axes, coloring, markers)
    if texts:
        if figure.get_layout_engine() is not None:
            figure.get_layout_engine().execute(figure)
        for panel_ax, projection in zip(axes, projections, strict=False):
            panel_ax.apply_aspect()
            draw_labels(panel_ax, projection.xy, texts)
    if path is not None:
        # Axes of a fixed aspect can push their titles past the edge of a constrained layout.
        figure.savefig(os.path.expanduser(path), dpi=_DPI, bbox_inches='tight')
    return figure


def _select_panels(emb: Plottable, factor: int | None, axes_count: int | None) -> list[list[int]]:
    panels = group_factors(emb)
    if factor is not None:
        check_integer('factor', factor, 0)
        if factor >= emb.space.num_factors:
            raise ValueError(f"'factor' must be below {emb.space.num_factors}, got {factor}")
        panels = [[factor]]
    if axes_count is not None and not 0 < axes_count <= len(panels):
        raise ValueError(
            f"'ax' must have 1 to {len(panels)} axes, one for each panel, got {axes_count}"
        )
    return sorted(sorted(panels, key=lambda factors: -emb.share[factors].sum())[:axes_count])


def _create_axes(pyplot: Any, emb: Plottable, panel_count: int, has_summaries: bool) -> list[Any]:
    """A new figure, whose axes after the first `panel_count` already show the summaries."""
    summaries = [_draw_shares] * (emb.space.num_factors > 1)
    summaries += [_draw_depths if is_hierarchy(emb) else _draw_distances]
    count = panel_count + len(summaries) * has_summaries
    row_count = math.ceil(count / 4)
    column_count = math.ceil(count / row_count)
    size = _PANEL_INCHES * column_count + 1, _PANEL_INCHES * row_count + 0.3
    figure = pyplot.figure(figsize=size, layout='constrained')
    axes = [figure.add_subplot(row_count, column_count, i + 1) for i in range(count)]
    for ax, draw_summary in zip(axes[panel_count:], summaries, strict=False):
        draw_summary(ax, emb)
        ax.set_box_aspect(1)
        ax.spines[['top', 'right']].set_visible(False)
    return axes


def _create_color_style(pyplot: Any, coloring: Coloring, cmap: Any) -> dict[str, Any]:
    colormap, style = pyplot.get_cmap(cmap or ('tab20' if coloring.classes else 'viridis')), {}
    if count := len(coloring.classes):
        samples = np.linspace(0, 1, count) if colormap.N > 20 else np.arange(count) % colormap.N
        colors = colormap(samples if cmap else _CLASS_COLOR_INDICES[:count])
        colormap = pyplot.matplotlib.colors.ListedColormap(colors)
        style = {'norm': pyplot.Normalize(-0.5, count - 0.5)}
    return {'cmap': colormap.with_extremes(bad=_MISSING_COLOR), 'plotnonfinite': True, **style}


def _draw_projection(
    ax: Any, projection: Projection, nodes: np.ndarray, coloring: Coloring, style: dict[str, Any]
) -> Any:
    from matplotlib.collections import LineCollection
    from matplotlib.patches import Circle

    xy, arcs, title, is_round = projection
    if len(arcs):
        alpha = min(0.8, max(0.1, 35 / math.sqrt(len(arcs))))
        width = np.clip(15 / math.sqrt(len(arcs)), 0.25, 0.7)
        lines = LineCollection(list(arcs), colors='0.45', linewidths=width, alpha=alpha, zorder=1)
        ax.add_collection(lines).set_rasterized(len(arcs) > _MAX_VECTOR_ITEMS)
    outline = {'edgecolors': 'white', 'linewidths': 0.4 * (style['s'] >= 15), 'zorder': 2}
    markers = ax.scatter(*xy[nodes].T, c=coloring.values[nodes], **outline, **style)
    markers.set_rasterized(len(nodes) > _MAX_VECTOR_ITEMS)
    ax.set_title(title, size='medium')
    ax.set_aspect('equal', adjustable='box' if is_round else 'datalim')
    if is_round:
        ax.add_patch(Circle((0, 0), 1, fill=False, color='0.2', linewidth=0.7, zorder=0))
        ax.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05))
        ax.set_axis_off()
    else:
        ax.set_box_aspect(1)
    return markers


def _draw_legend(parent: Any, coloring: Coloring, markers: Any) -> None:
    """`parent` is a figure or the axes."""
    from matplotlib.lines import Line2D

    codes = np.unique(coloring.values)  # NaN sorts last.
    names = [coloring.missing_label if np.isnan(c) else coloring.classes[int(c)] for c in codes]
    handles = [Line2D([], [], marker='o', linestyle='', color=c) for c in markers.to_rgba(codes)]
    position: dict[str, Any] = {'loc': 'center left', 'bbox_to_anchor': (1, 0.5)}
    position = position if hasattr(parent, 'transAxes') else {'loc': 'outside right center'}
    style = {'frameon': False, 'fontsize': 'small', 'handletextpad': 0.1, 'alignment': 'left'}
    # The names are set afterwards, since matplotlib would parse a '$' in them.
    legend = parent.legend(handles, [''] * len(names), title=coloring.title, **position, **style)
    texts = [legend.get_title(), *legend.get_texts()]
    for text, name in zip(texts, [coloring.title, *names], strict=True):
        text.set(text=name, parse_math=False, usetex=False)


def _draw_colorbar(axes: list[Any], coloring: Coloring, markers: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    is_integer = bool((np.nan_to_num(coloring.values) % 1 == 0).all())
    ticks = MaxNLocator(6, integer=is_integer, steps=[1, 2, 5, 10])
    colorbar = axes[0].figure.colorbar(markers, ax=axes, shrink=0.6, pad=0.02, ticks=ticks)
    colorbar.set_label(coloring.title, parse_math=False, usetex=False)
    colorbar.outline.set_visible(False)


def _draw_shares(ax: Any, emb: Plottable) -> None:
    positions = np.arange(len(emb.share))
    ax.bar(positions - 0.2, emb.share.numpy(), 0.4, color='0.25', label='share of the distance')
    ax.bar(positions + 0.2, emb.weight.numpy(), 0.4, color='0.7', label='weight')
    stride = 1 + len(positions) // 13
    ax.set_xticks(positions[::stride], emb.space.signature.names[::stride])
    ax.margins(y=0.25)
    ax.legend(frameon=False, loc='upper right', fontsize='small')
    ax.set_title('Factors', size='medium')


def _draw_distances(ax: Any, emb: Plottable) -> None:
    true, embedded = emb.sampled_distances.numpy()
    ax.plot([0, true.max()], [0, true.max()], color='0.6', linewidth=0.7, zorder=0)
    ax.scatter(true, embedded, s=6, color='0.25', alpha=0.25, linewidths=0, rasterized=True)
    ax.set(xlabel='true distance', ylabel='embedded distance')
    ax.set_title(f'D_avg {"≈" if emb.estimated else "="} {emb.distortion:.4f}', size='medium')


def _draw_depths(ax: Any, emb: Any) -> None:
    radius = emb.space.dist(torch.zeros_like(emb.points[0]), emb.points, emb.weight)
    ax.scatter(emb.depth, radius, s=6, color='0.25', alpha=0.25, linewidths=0, rasterized=True)
    ax.set(xlabel='depth', ylabel='distance from the origin')
    ax.xaxis.get_major_locator().set_params(integer=True)
    relation = '≈' if emb.estimated else '='
    ax.set_title(f'mAP {relation} {emb.mean_average_precision:.4f}', size='medium')
