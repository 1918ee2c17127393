import dataclasses
import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.embedding.plot import plot_embedding

pyplot = pytest.importorskip('matplotlib.pyplot')

NAMES = [f'node {i}' for i in range(40)]


@pytest.fixture(scope='module')
def emb():
    data = wpm.datasets.ring_of_trees()
    data.node_names = NAMES
    return wpm.embed(data, 'H2 x S2', effort=0.05, weighting='uniform')


@pytest.fixture
def ax():
    yield pyplot.subplots(figsize=(5, 5))[1]
    pyplot.close('all')


def get_node_values(emb, ax, **options):
    """The colour value of each node, which is found by the position of its label."""
    plot_embedding(emb, ax=ax, edges=False, labels=True, **options)
    markers, positions = ax.collections[0], [text.xy for text in ax.texts]
    order = np.linalg.norm(np.array(positions)[:, None] - markers.get_offsets(), axis=2).argmin(1)
    return markers.get_array().filled(np.nan)[order]


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_column_is_aligned_by_name_and_gets_a_legend(emb, ax, tmp_path):
    column = pd.Series(['_a', r'$\b$'] * 19, NAMES[:38], name='$kind$').iloc[::-1]
    values = get_node_values(emb, ax, color=column, path=tmp_path / 'plot.svg')
    np.testing.assert_equal(values, [1, 0] * 19 + [np.nan] * 2)
    assert get_legend_texts(ax) == [r'$\b$', '_a', 'missing']
    assert ax.get_legend().get_title().get_text() == '$kind$'
    colors = {tuple(handle.get_color()) for handle in ax.get_legend().legend_handles}
    assert colors == set(map(tuple, ax.collections[0].get_facecolors())) and len(colors) == 3


@pytest.mark.parametrize(
    'color',
    [
        torch.arange(40),
        pd.Series(range(40)),
        dict(zip(NAMES[::-1], range(39, -1, -1), strict=True)),
    ],
)
def test_numbers_get_a_colour_bar(emb, ax, color):
    assert get_node_values(emb, ax, color=color).tolist() == list(range(40))
    assert ax.get_legend() is None and ax.collections[0].colorbar.vmax == 39


@pytest.mark.parametrize(
    ('color', 'expected'),
    [
        (torch.tensor([10, 9] * 20), ['9', '10']),
        (np.arange(40) > 3, ['False', 'True']),
        (pd.Series(pd.Categorical(['low', 'high'] * 20, ['low', 'mid', 'high'])), ['low', 'high']),
        ([*'ABCDEFGHIJKLMNOPQR' * 2, *'1234'], [*'ABCDEFGHIJKLMNOPQR', 'other']),
    ],
)
def test_the_order_of_classes(emb, ax, color, expected):
    plot_embedding(emb, color, ax=ax, labels=False)
    assert get_legend_texts(ax) == expected and not ax.texts


def test_a_column_with_a_range_index_is_aligned_with_numbered_nodes(emb, ax):
    reordered = dataclasses.replace(emb, node_names=list(map(str, range(39, -1, -1))))
    values = get_node_values(reordered, ax, color=pd.Series(np.arange(40.0)))
    assert values.tolist() == list(range(39, -1, -1))


def test_a_pandas_array_may_have_missing_values(emb, ax):
    values = get_node_values(emb, ax, color=pd.array([None, *range(39)], 'Int64'))
    assert np.isnan(values[0]) and values[1:].tolist() == list(range(39))


def test_node_weights_colour_by_the_dominant_factor(emb, ax):
    node_weight = torch.eye(2)[(torch.arange(40) < 20).long()].clamp_min(1e-12)
    weighted = dataclasses.replace(emb, node_weight=node_weight)
    assert get_node_values(weighted, ax).tolist() == weighted.dominant_factor.tolist()
    assert get_legend_texts(ax) == ['0: H2', '1: S2']


def test_axes_get_the_chosen_factors_edges_and_labels(emb, ax):
    assert plot_embedding(emb, ax=ax, factor=1, labels={'node 3': 'x'}, legend=False) is ax.figure
    assert ax.get_title().startswith('S2') and ax.figure.axes == [ax]
    assert len(ax.collections[0].get_segments()) == 40 and ax.texts[0].get_text() == 'x'
    np.testing.assert_allclose(ax.collections[2].get_offsets(), [ax.texts[0].xy])
    axes = pyplot.subplots(1, 2)[1]
    plot_embedding(emb, ax=axes, labels=['node 1'], edges=False, cmap='magma', node_size=5)
    assert [each.get_title()[:2] for each in axes] == ['H2', 'S2']
    assert axes[1].collections[0].get_sizes() == [5] and axes[1].texts[0].get_text() == 'node 1'


def test_labels_do_not_overlap(emb, ax):
    plot_embedding(emb, ax=ax, factor=0).draw_without_rendering()
    boxes = [pyplot.Text.get_window_extent(text) for text in ax.texts]  # Without their lines.
    assert len(boxes) == 40 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_hierarchy_is_centred_on_its_root_and_coloured_by_depth(ax):
    tree = wpm.embed_hierarchy(nx.balanced_tree(3, 2, nx.DiGraph), dim=2, reverse=True, effort=0.1)
    assert get_node_values(tree, ax).tolist() == [0] + [1] * 3 + [2] * 9
    assert np.argmin([np.hypot(*text.xy) for text in ax.texts]) == 0
    assert plot_embedding(tree).axes[1].get_xlabel() == 'depth'


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'color': 'country'}, r"table\['country'\]"),
        ({'color': {'Oslo': 1}}, 'No key'),
        ({'factor': 2}, 'below 2'),
        ({'ax': [None] * 3}, '1 to 2 axes'),
        ({'node_size': 0}, 'node_size'),
    ],
)
def test_invalid_arguments_open_no_figure(emb, options, message):
    figures = pyplot.get_fignums()
    with pytest.raises(ValueError, match=message):
        plot_embedding(emb, **options)
    assert pyplot.get_fignums() == figures
