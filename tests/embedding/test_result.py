import dataclasses
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.datasets import cycle_graph, ring_of_trees
from torch_geometric_wpm.utils.archive import save_archive

NAMES = ['$\\frac{', '_Zürich', *(f'n{i}' for i in range(2, 40))]


@pytest.fixture(scope='module')
def emb():
    data = ring_of_trees()
    data.node_names = NAMES
    return wpm.embed(data, 'H2 x S2 x E1', effort=0.1)


def test_summary(emb):
    lines = repr(emb).splitlines()
    assert '_Zürich' in lines[0] and f'D_avg {emb.distortion:.4f}, mAP' in lines[1]
    name, weight, curvature, effective, share = lines[3].split()
    assert name == 'H2' and float(weight) == pytest.approx(emb.weight[0].item(), abs=1e-3)
    assert float(effective) == pytest.approx(float(curvature) / emb.weight[0].item(), rel=2e-3)
    parts = emb.weight * emb.space.factor_dist2(emb.points[:, None], emb.points)
    expected = (parts[..., 0] / parts.sum(-1)).nanmean().item()
    assert float(share[:-1]) / 100 == pytest.approx(expected, abs=1e-3)


def test_distances_by_index_and_name(emb):
    src, dst = torch.tensor([1, 5]), torch.tensor([7, 0])
    expected = emb.space.dist(emb.points[src], emb.points[dst], emb.weight)
    assert emb.dist(src, dst).equal(expected)
    assert emb.dist(['_Zürich', 'n5'], [7, 0]).equal(expected)
    assert emb.dist('_Zürich', 'n7').equal(expected[0])
    for error, node in (KeyError, 'Oslo'), (IndexError, 40), (IndexError, -1), (TypeError, 0.5):
        with pytest.raises(error):
            emb.dist(node, 0)
    many = torch.zeros(10**6, dtype=torch.long)
    with pytest.raises(MemoryError, match='in batches'):
        emb.dist(many[:, None], many)


def test_an_integer_that_names_another_node_is_ambiguous(tmp_path):
    (tmp_path / 'path.txt').write_text('1 2\n2 3\n3 4\n4 5\n5 6\n')
    emb = wpm.embed(wpm.io.read_edge_list(tmp_path / 'path.txt'), 'E1', effort=0.1)
    for nodes in 1, 6, [0, 1], [[1]], ['2', 1], range(2), np.int64(1), np.array([1]):
        with pytest.raises(ValueError, match='is ambiguous'):
            emb.nearest(nodes)
        with pytest.raises(ValueError, match='is ambiguous'):
            emb.dist('1', nodes)
    assert emb.dist('1', '5').item() == pytest.approx(4, rel=0.01)
    assert emb.index(['1', 0, torch.tensor(1)]).tolist() == [0, 0, 1]
    assert emb.index(torch.tensor([1, 5])).tolist() == [1, 5]
    assert dataclasses.replace(emb, node_names=list('012345')).index([1, 5]).tolist() == [1, 5]


def test_nearest(emb):
    nodes = torch.arange(40)
    expected = emb.dist(nodes[:, None], nodes).fill_diagonal_(math.inf).sort().values[:, :4]
    dist, indices = emb.nearest(nodes, 4)
    assert_close((dist, emb.dist(nodes[:, None], indices)), (expected, expected))
    assert emb.nearest('n7', 4)[1].equal(indices[7]) and emb.nearest([], 4)[1].shape == (0, 4)
    assert emb.nearest(np.array(['n7']), 99)[1].shape == (1, 39)
    with pytest.raises(ValueError, match="'k'"):
        emb.nearest(0, 0)


def test_a_batch_keeps_its_names_and_separates_components(tmp_path):
    graphs = [cycle_graph(3).update({'node_names': list(names)}) for names in ('abc', 'xyz')]
    batch = Batch.from_data_list(graphs)
    wpm.embed(batch, 'E2', effort=0.05).save(tmp_path / 'emb')
    emb = wpm.Embedding.load(tmp_path / 'emb')
    dist, indices = emb.nearest('x', 3)
    assert sorted(indices.tolist()) == [4, 5, 6]
    assert dist.tolist() == pytest.approx([1, 1, math.inf], 0.02)
    assert emb.dist('x', ['y', 'a', 'x']).tolist() == pytest.approx([1, math.inf, 0], 0.02)
    graphs[0].num_nodes = 4
    with pytest.warns(UserWarning, match='3 names for 4 nodes'):
        assert wpm.embed(graphs[0], 'E2', effort=0.05).node_names is None


def test_save_and_load(emb, tmp_path):
    tiny = cycle_graph(9)
    tiny.edge_length = torch.full((18,), 1e-20)
    for saved in emb, wpm.embed(tiny, '(E1)^2 x H1', p=math.inf, effort=0.05):
        saved.save(tmp_path / 'emb')
        loaded = wpm.Embedding.load(tmp_path / 'emb')
        assert repr(loaded) == repr(saved) and loaded.dist(3, [1, 8]).equal(saved.dist(3, [1, 8]))
        for name, value in vars(loaded).items():
            if isinstance(value, torch.Tensor):
                assert_close(value, getattr(saved, name), rtol=0, atol=0)
            elif name != 'space':
                assert value == getattr(saved, name)
    assert os.listdir(tmp_path) == ['emb']


def test_opens_format_1():
    loaded = wpm.Embedding.load(Path(__file__).with_name('cycle_v1.wpm'))
    assert loaded.dist('a', ['b', 'c', 'd']).tolist() == pytest.approx([1, 2, 3], abs=0.01)
    assert str(loaded.space.signature) == 'H2 x S1' and loaded.edge_index.shape == (2, 6)


def test_format_1_keeps_its_finite_distances_between_components(tmp_path):
    loaded = wpm.Embedding.load(Path(__file__).with_name('two_triangles_v1.wpm'))
    loaded.save(tmp_path / 'emb')
    for emb in loaded, wpm.Embedding.load(tmp_path / 'emb'):
        assert emb.dist(0, [1, 3, 4]).tolist() == pytest.approx(
            [0.9999998, 0.4242366, 1.192813]
        )  # From release 0.2.0.
        assert emb.nearest(0, 3)[1].sort().values.tolist() == [1, 2, 6]


def test_a_failed_save_keeps_the_old_file(emb, tmp_path, monkeypatch):
    def raise_disk_full(file, **_):
        file.write(b'half')
        raise OSError('No space left on device')

    (tmp_path / 'emb').write_text('old')
    monkeypatch.setattr(np, 'savez', raise_disk_full)
    with pytest.raises(OSError, match='No space'):
        emb.save(tmp_path / 'emb')
    assert [path.read_text() for path in tmp_path.iterdir()] == ['old']
    with pytest.raises(FileNotFoundError, match='directory does not exist'):
        emb.save(tmp_path / 'nowhere' / 'emb')


class PickleProbe:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_refuses_other_files(emb, tmp_path):
    path, probe = tmp_path / 'emb.npz', PickleProbe(tmp_path / 'unpickled')
    emb.save(path)
    content = path.read_bytes()
    middle = len(content) // 2
    for message, write in [
        ('truncated', lambda: path.write_bytes(b'')),
        ('truncated', lambda: path.write_bytes(content[:middle])),
        (
            'damaged',
            lambda: path.write_bytes(content[:middle] + b'\xff' * 8 + content[middle + 8 :]),
        ),
        ('no embedding', lambda: torch.save(probe, path)),
        ('no embedding', lambda: np.savez(path, header=np.array([probe]))),
        ("holds 'words'", lambda: save_archive(path, 'words', 1, {}, {})),
        ('upgrade', lambda: save_archive(path, 'embedding', 3, {}, {})),
        ('is missing', lambda: save_archive(path, 'embedding', 1, {}, {})),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            wpm.Embedding.load(path)
    assert not probe.path.exists()


@pytest.fixture
def pyplot():
    pyplot = pytest.importorskip('matplotlib.pyplot')
    yield pyplot
    pyplot.close('all')


def test_plot_keeps_names_and_classes_as_text(emb, pyplot, tmp_path, monkeypatch):
    monkeypatch.setenv('HOME', str(tmp_path))
    figure = emb.plot(color=NAMES[:2] * 20, path='~/emb.png')
    assert (tmp_path / 'emb.png').read_bytes().startswith(b'\x89PNG')
    assert [text.get_text() for text in figure.legends[0].get_texts()] == NAMES[:2]
    disc = figure.axes[0]
    assert [text.get_text() for text in disc.texts] == NAMES
    assert f'H2 ({emb.share[0]:.0%})' in disc.get_title()
    with pytest.raises(ValueError, match='each of the 40 nodes'):
        emb.plot(color=[1, 2])


def test_edges_in_the_disc_are_geodesics(emb, pyplot):
    arcs = torch.from_numpy(np.array(emb.plot().axes[0].collections[0].get_segments()))
    disc = wpm.ProductSpace('H2', learnable=False)
    assert len(arcs) == 40
    assert_close(disc.dist(arcs[:, :-1], arcs[:, 1:]).sum(1), disc.dist(arcs[:, 0], arcs[:, -1]))


@pytest.mark.parametrize('signature, panels', [('H4 x S1 x S3 x E3 x H1', 5), ('(E1)^13', 5)])
def test_plots_any_factors(signature, panels, pyplot):
    emb = wpm.embed(ring_of_trees(), signature, effort=0.02, weighting='uniform')
    figure = emb.plot(color=torch.rand(40))
    assert len(figure.axes) == panels + 3
    assert all(np.isfinite(ax.collections[1].get_offsets()).all() for ax in figure.axes[:panels])
