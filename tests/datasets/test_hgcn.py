import csv
import io
import pickle

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.transforms import RandomNodeSplit, RemoveTrainingClasses

from torch_geometric_wpm.datasets import DownloadError, HGCNDataset, hgcn


def get_mask_sizes(data):
    masks = torch.stack([data.train_mask, data.val_mask, data.test_mask])
    assert (masks.sum(0) == 1).all()
    return masks.sum(1).tolist()


@pytest.fixture
def mirror(server, monkeypatch):
    monkeypatch.setattr(HGCNDataset, 'url', server.url)
    for name, files in hgcn._FILES.items():
        monkeypatch.setitem(hgcn._FILES, name, dict.fromkeys(files))
    return server.files


def serialize_array(save, array):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


def test_airport_excludes_the_label_column(mirror, tmp_path):
    graph = nx.Graph()
    for airport, population in (30, 0.9), (10, 1.1), (40, 1.2), (20, 1.4):
        graph.add_node(airport, feat=[airport, 1, 2, 3, population])
    graph.add_edges_from([(10, 20), (30, 10)])
    mirror['airport/airport.p'] = pickle.dumps(graph)

    data = HGCNDataset(tmp_path, 'airport')[0]
    assert data.x.tolist() == [[airport, 1, 2, 3] for airport in (30, 10, 40, 20)]
    assert data.y.tolist() == [0, 1, 2, 3]
    assert data.edge_index.tolist() == [[0, 1, 1, 3], [1, 0, 3, 1]]


def test_airport_pickle_runs_no_code(mirror, tmp_path, unsafe_object):
    mirror['airport/airport.p'] = pickle.dumps(unsafe_object)
    with pytest.raises(pickle.UnpicklingError, match='copytree'):
        HGCNDataset(tmp_path, 'airport')
    assert not unsafe_object.path.exists()


def test_disease_with_and_without_features(mirror, tmp_path):
    stem, features = 'disease_nc/disease_nc', np.arange(60.0).reshape(20, 3)
    mirror[f'{stem}.edges.csv'] = ''.join(f'{i // 2},{i + 1}\n' for i in range(19)).encode()
    mirror[f'{stem}.labels.npy'] = serialize_array(np.save, np.arange(20.0) % 2)
    with pytest.raises(DownloadError, match=r'disease_nc\.feats\.npz'):
        HGCNDataset(tmp_path, 'disease_nc')
    assert HGCNDataset(tmp_path, 'disease_nc', use_node_attr=False)[0].x is None

    mirror[f'{stem}.feats.npz'] = serialize_array(
        scipy.sparse.save_npz, scipy.sparse.csr_matrix(features)
    )
    dataset = HGCNDataset(tmp_path, 'disease_nc')
    assert dataset[0].x.tolist() == features.tolist() and dataset.num_classes == 2
    assert get_mask_sizes(dataset[0]) == [6, 2, 12]
    for seed in 0, 1:
        reopened = HGCNDataset(tmp_path, 'disease_nc', seed=seed)[0]
        assert reopened.test_mask.equal(dataset[0].test_mask) == (seed == 0)

    (tmp_path / 'disease_nc' / 'raw' / 'disease_nc.feats.npz').write_text('<html>')
    with pytest.raises(DownloadError, match='corrupt'):
        HGCNDataset(tmp_path, 'disease_nc', force_reload=True)


def test_pre_transform_reads_and_replaces_the_masks(mirror, tmp_path):
    stem = 'disease_nc/disease_nc'
    mirror[f'{stem}.edges.csv'] = ''.join(f'{i},{i + 1}\n' for i in range(19)).encode()
    mirror[f'{stem}.labels.npy'] = serialize_array(np.save, np.arange(20.0) % 2)

    def load(pre_transform=None, seed=0):
        options = {'pre_transform': pre_transform, 'seed': seed, 'use_node_attr': False}
        return HGCNDataset(tmp_path, 'disease_nc', **options)[0]

    assert get_mask_sizes(load(RandomNodeSplit(num_val=3, num_test=4))) == [13, 3, 4]
    for seed in 0, 1:
        data = load(RemoveTrainingClasses([0]), seed)
        assert data.train_mask.equal(load(seed=seed).train_mask & (data.y != 0))


def test_real_airport_has_the_routes_of_openflights(copy_real_data):
    root = copy_real_data('hgcn/airport', 'airport')
    data = HGCNDataset(root, 'airport')[0]
    assert data.x.shape == (3188, 4) and data.y.bincount().tolist() == [521, 1443, 999, 225]
    assert get_mask_sizes(data) == [2232, 478, 478]

    with (root / 'airport/raw/airport.p').open('rb') as file:
        airports = [str(node) for node in hgcn._GraphUnpickler(file).load().state['_node']]
    with (root / 'airport/raw/routes.dat').open() as file:
        routes = nx.Graph((row[3], row[5]) for row in csv.reader(file)).subgraph(airports)
    assert all(routes.has_edge(airports[u], airports[v]) for u, v in data.edge_index.T.tolist())
    assert data.num_edges + 1 == 2 * routes.number_of_edges() == 2 * 18631  # One self-loop.


def test_real_disease(copy_real_data):
    data = HGCNDataset(copy_real_data('hgcn/disease_lp', 'disease_lp'), 'disease_lp')[0]
    assert data.x.shape == (2665, 11) and data.num_edges == 2 * 2664
    assert data.y.bincount().tolist() == [1605, 1060]

    root = copy_real_data('hgcn/disease_nc', 'disease_nc')
    data = HGCNDataset(root, 'disease_nc', use_node_attr=False)[0]
    assert data.y.bincount().tolist() == [833, 211] and get_mask_sizes(data) == [748, 42, 254]
