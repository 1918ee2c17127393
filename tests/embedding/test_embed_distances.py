import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import average_precision_score
from torch.testing import assert_close

import torch_geometric_wpm as wpm
from torch_geometric_wpm.embedding import matrix_distances, targets

POINTS = np.random.default_rng(0).random((40, 2))
MATRIX = squareform(pdist(POINTS))
NAMES = [f'item {index}' for index in range(40)]


def embed(matrix, space='E2', **options):
    return wpm.embed_distances(matrix, space, **{'effort': 0.2, **options})


def compute_matrix(emb):
    nodes = torch.arange(len(emb.points))
    return emb.dist(nodes[:, None], nodes).cpu().double().numpy()


def test_every_form_of_a_matrix_gives_one_result(device):
    expected = embed(MATRIX)
    assert_close(compute_matrix(expected), MATRIX, rtol=2e-3, atol=1e-4)
    table = pd.DataFrame(MATRIX, NAMES, NAMES)
    upper = np.where(np.tri(40, dtype=bool), math.nan, MATRIX)
    masked = np.ma.masked_array(np.triu(MATRIX), np.tri(40))
    forms = pdist(POINTS), MATRIX.tolist(), torch.tensor(MATRIX), table[NAMES[::-1]], upper, masked
    assert all(embed(form).points.equal(expected.points) for form in forms)
    assert embed(table).node_names == embed(table.reset_index(drop=True)).node_names == NAMES
    assert embed(torch.tensor(MATRIX, device=device)).points.device.type == device.type
    assert np.isnan(upper[1, 0])


def test_entries_that_break_the_triangle_inequality_are_the_targets():
    matrix = MATRIX**2
    emb, is_pair = embed(matrix), matrix > 0
    dist = compute_matrix(emb)
    assert emb.distortion == pytest.approx(abs(dist[is_pair] / matrix[is_pair] - 1).mean(), 1e-4)
    precisions = [
        average_precision_score(true[mask] <= np.sort(true)[10], -row[mask])
        for true, row, mask in zip(matrix, dist, is_pair, strict=True)
    ]
    assert emb.mean_average_precision == pytest.approx(np.mean(precisions))
    expected = np.sort(np.stack(minimum_spanning_tree(matrix).nonzero()), axis=0)
    assert sorted(emb.edge_index.T.tolist()) == sorted(expected.T.tolist())


@pytest.mark.parametrize('sample_sizes', [(512, 1536), (16, 32)])
def test_missing_pairs_are_predicted(sample_sizes, monkeypatch):
    for module in targets, matrix_distances:
        monkeypatch.setattr(module, 'SAMPLE_SIZES', sample_sizes)
    condensed = pdist(POINTS)
    is_missing = np.random.default_rng(1).random(len(condensed)) < 0.6
    emb = embed(np.where(is_missing, math.nan, condensed), effort=0.5)
    predicted = squareform(compute_matrix(emb), checks=False)
    assert abs(predicted / condensed - 1)[is_missing].mean() < 0.01


def test_groups_without_a_known_pair_are_components():
    matrix = MATRIX.copy()
    matrix[:36, 36:] = matrix[36:, :36] = math.nan
    matrix[39], matrix[:, 39] = math.nan, math.nan
    emb = embed(matrix)
    assert emb.distortion < 0.002 and emb.dist([0, 36], [36, 39]).isinf().all()
    assert emb.to_dataframe()['component'].nunique() == 3


def test_duplicates_share_a_point():
    emb = embed(pdist(POINTS[[*range(40), 3, 3]]))
    assert emb.dist(3, [40, 41]).tolist() == [0, 0] and emb.distortion < 0.002


def test_chooses_the_sphere_for_angles():
    vectors = np.random.default_rng(0).normal(size=(30, 3))
    emb = wpm.embed_distances(np.arccos(1 - pdist(vectors, 'cosine')), dim=2, p=2, effort=0.3)
    assert str(emb.space.signature) == 'S2'
    assert emb.effective_curvature.item() == pytest.approx(1, rel=0.02)


def test_a_saved_result_extends_to_a_larger_matrix(tmp_path):
    table = pd.DataFrame(MATRIX, NAMES, NAMES)
    embed(table.iloc[5:, 5:]).save(tmp_path / 'file')
    emb = wpm.Embedding.load(tmp_path / 'file')
    extended = emb.extend(table)
    assert extended.points[5:].equal(emb.points) and extended.node_names == NAMES
    assert_close(compute_matrix(extended), MATRIX, rtol=5e-3, atol=1e-3)


def test_an_outlier_is_added_at_its_distance():
    extended = embed(MATRIX).extend(pdist([*POINTS, [500, 0]]))
    assert extended.dist(0, 40).item() == pytest.approx(500, rel=0.02)


@pytest.mark.filterwarnings('ignore:the matrix subclass')
def test_other_containers_and_rounding_below_zero():
    expected = embed(MATRIX, effort=0.01).points
    upper = np.where(np.tri(40, dtype=bool), None, MATRIX)
    forms = np.matrix(MATRIX), pd.DataFrame(upper), upper.tolist(), MATRIX - 1e-7 * np.eye(40)
    assert all(embed(form, effort=0.01).points.equal(expected) for form in forms)


@pytest.mark.filterwarnings('error::UserWarning')
def test_zeros_for_missing_pairs_warn_but_duplicates_do_not():
    with pytest.warns(UserWarning, match='replace their zeros with NaN'):
        embed(MATRIX * (MATRIX < 0.3), effort=0.01)
    embed(pdist(POINTS[:2].repeat(20, axis=0)), effort=0.01)


def replace_entry(row, column, value):
    table = pd.DataFrame(MATRIX.copy(), NAMES, NAMES)
    table.iloc[row, column] = value
    return table


@pytest.mark.parametrize(
    'matrix, error, message',
    [
        (replace_entry(7, 2, 9), ValueError, "'item 2' to 'item 7' is .*the reverse is 9"),
        (replace_entry(7, 2, -1).to_numpy(), ValueError, 'from 7 to 2 is -1, .*negative'),
        (replace_entry(4, 4, 1), ValueError, "'item 4' to 'item 4' is 1, .*diagonal"),
        (POINTS, ValueError, r'shape \[40, 2\]'),
        (np.ones(4), ValueError, 'condensed'),
        (np.zeros((3, 3)), ValueError, 'no positive'),
        (pd.DataFrame(MATRIX, NAMES, [*NAMES[1:], 'x']), ValueError, "row 'item 0' has no column"),
        (pd.DataFrame(np.ones((2, 2)), [*'aa'], [*'aa']), ValueError, "'a' occurs twice"),
        (pd.DataFrame(MATRIX, NAMES, NAMES).reset_index(), TypeError, 'set_index'),
        (scipy.sparse.csr_array(MATRIX), TypeError, 'dense'),
        ('distances.csv', TypeError, 'read_csv'),
    ],
)
def test_refuses_bad_matrices(matrix, error, message):
    with pytest.raises(error, match=message):
        embed(matrix)
