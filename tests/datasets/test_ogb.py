import gzip
import io
import pickle
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose, VirtualNode

from torch_geometric_wpm.datasets import DownloadError, load_ogb, ogb
from torch_geometric_wpm.transforms import AddHyperbolicity, AddSectionalCurvature

pytestmark = pytest.mark.skipif(find_spec('ogb') is None, reason='needs the extra ogb')

PARTS = ['train', 'valid', 'test']
SQUARE = {
    'raw/edge': '0,1 1,2 2,3 3,0',
    'raw/num-node-list': '4',
    'raw/num-edge-list': '4',
    'raw/node-feat': '.5,1 2,3 4,5 6,7',
}
TWO_GRAPHS = {
    'raw/edge': '0,1 0,1 1,2',
    'raw/num-node-list': '2 3',
    'raw/num-edge-list': '1 2',
    'raw/node-feat': '1 2 3 4 5',
    'raw/edge-feat': '7 8 9',
}
LINKS = {'edge': np.array([[0, 2]]), 'year': np.array([1999])}


def build_index_split(directory):
    return {
        f'split/{directory}/{part}': ids for part, ids in zip(PARTS, ['0 1', '1', '0'], strict=True)
    }


MOCKS = {
    'ogbn-arxiv': {
        **SQUARE,
        **build_index_split('time'),
        'raw/node-label': '3 1 4 1',
        'raw/node_year': '1 2 3 4',
    },
    'ogbl-collab': {
        **SQUARE,
        'raw/edge_weight': '1 2 3 4',
        'raw/edge_year': '5 6 7 8',
        **{f'split/time/{part}.pt': LINKS for part in PARTS},
    },
    'ogbl-vessel': {
        'raw/data.npz': {
            'edge_index': np.array([[0, 1], [1, 2]]),
            'num_nodes_list': np.array([3]),
            'num_edges_list': np.array([2]),
        },
        'split/spatial/split_dict.pt': {part: {'edge': torch.tensor([[0, 2]])} for part in PARTS},
    },
    'ogbg-molbace': {**TWO_GRAPHS, **build_index_split('scaffold'), 'raw/graph-label': '1 0'},
    'ogbg-moltox21': {**TWO_GRAPHS, **build_index_split('scaffold'), 'raw/graph-label': '1, 0,1'},
    'ogbg-molesol': {**TWO_GRAPHS, **build_index_split('scaffold'), 'raw/graph-label': '.5 -2'},
    'ogbn-mag': {
        'raw/num-node-dict': 'author,paper 2,3',
        'raw/triplet-type-list': 'author,writes,paper',
        'raw/relations/author___writes___paper/edge': '0,0 0,1 1,0 1,1',
        'raw/relations/author___writes___paper/num-edge-list': '4',
        'raw/relations/author___writes___paper/edge_reltype': '0 0 0 0',
        'raw/node-feat/paper/node-feat': '.5 1 2',
        'raw/node-feat/paper/node_year': '7 8 9',
        'raw/nodetype-has-label': 'author,paper False,True',
        'raw/node-label/paper/node-label': '4 5 6',
        'split/time/nodetype-has-split': 'author,paper False,True',
        **build_index_split('time/paper'),
    },
}


def encode_file(name, content):
    if isinstance(content, str):
        return f'{name}.csv.gz', gzip.compress(content.replace(' ', '\n').encode())
    buffer = io.BytesIO()
    np.savez(buffer, **content) if name.endswith('.npz') else torch.save(content, buffer)
    return name, buffer.getvalue()


@pytest.fixture
def mirror(server, create_zip, monkeypatch):
    read_meta_info = ogb._read_meta_info
    monkeypatch.setattr(
        ogb,
        '_read_meta_info',
        lambda name: {**read_meta_info(name), 'url': f'{server.url}/set.zip'},
    )
    monkeypatch.setattr('builtins.input', pytest.fail)

    def serve_dataset(name):
        meta = read_meta_info(name)
        files = dict(encode_file(*entry) for entry in MOCKS[name].items())
        files[f'RELEASE_v{meta["version"]}.txt'] = ''
        directory = meta['download_name']
        server.files['set.zip'] = create_zip({f'{directory}/{k}': v for k, v in files.items()})

    return serve_dataset


def get_split(dataset):
    return dataset.get_edge_split() if 'ogbl' in dataset.name else dataset.get_idx_split()


@pytest.mark.filterwarnings('ignore')
@pytest.mark.parametrize('name', [name for name in MOCKS if name != 'ogbn-mag'])
def test_equals_the_ogb_dataset_classes(name, mirror, tmp_path, monkeypatch):
    mirror(name)
    dataset = load_ogb(tmp_path, name)
    split = get_split(dataset)

    monkeypatch.setenv('TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD', '1')
    level = {'ogbn': 'Node', 'ogbl': 'Link', 'ogbg': 'Graph'}[name[:4]]
    package = ogb._import_offline(f'ogb.{level.lower()}proppred')
    expected = getattr(package, f'Pyg{level}PropPredDataset')(name, str(tmp_path))
    for actual_graph, expected_graph in zip(dataset, expected, strict=True):
        assert actual_graph.num_nodes == expected_graph.num_nodes
        actual_graph.num_nodes = expected_graph.num_nodes
        torch.testing.assert_close(
            actual_graph.to_dict(), expected_graph.to_dict(), rtol=0, atol=0, equal_nan=True
        )
    torch.testing.assert_close(split, get_split(expected))
    assert dataset.num_classes == expected.num_classes
    assert dataset.evaluator().eval_metric == dataset.eval_metric == expected.eval_metric


def test_heterogeneous_graph_accepts_our_transforms(mirror, tmp_path):
    mirror('ogbn-mag')
    dataset = load_ogb(tmp_path, 'ogbn-mag', pre_transform=AddSectionalCurvature())
    data = dataset[0]
    assert data['writes'].edge_index.tolist() == [[0, 0, 1, 1], [0, 1, 0, 1]]
    assert data['paper'].y.tolist() == [[4], [5], [6]] and data['author'].num_nodes == 2
    assert data['paper'].node_year.tolist() == [[7], [8], [9]]
    assert data['paper'].sectional_curvature.tolist() == pytest.approx([1, 1, 0])  # A 4-cycle.
    assert dataset.get_idx_split()['train']['paper'].tolist() == [0, 1]


def test_truncated_download_then_a_manual_copy(mirror, server, tmp_path):
    mirror('ogbn-arxiv')
    server.truncate_responses = True
    with pytest.raises(DownloadError, match='save it as') as error:
        load_ogb(tmp_path, 'ogbn-arxiv')
    assert str(error.value).endswith(str(tmp_path / 'set.zip'))
    assert not [path for path in tmp_path.rglob('*') if path.is_file()]

    (tmp_path / 'set.zip').write_bytes(server.files['set.zip'])
    assert load_ogb(tmp_path, 'ogbn-arxiv')[0].num_nodes == 4


def test_root_expands_the_home_directory(mirror, tmp_path, monkeypatch):
    mirror('ogbn-arxiv')
    monkeypatch.setenv('HOME', str(tmp_path / 'home'))
    monkeypatch.chdir(tmp_path)
    assert load_ogb('~/data', 'ogbn-arxiv').get_idx_split()['train'].tolist() == [0, 1]
    assert [path.name for path in tmp_path.iterdir()] == ['home']


def test_cached_hyperbolicity_of_a_one_node_graph_stays_graph_level(mirror, tmp_path, monkeypatch):
    sizes = {'raw/num-node-list': '1 4', 'raw/num-edge-list': '0 3'}
    monkeypatch.setitem(MOCKS, 'ogbg-molbace', MOCKS['ogbg-molbace'] | sizes)
    mirror('ogbg-molbace')
    dataset = load_ogb(tmp_path, 'ogbg-molbace', VirtualNode(), AddHyperbolicity())
    assert [data.hyperbolicity.tolist() for data in dataset] == [[0], [0]]


def test_release_file(mirror, tmp_path):
    mirror('ogbn-arxiv')
    load_ogb(tmp_path, 'ogbn-arxiv')
    (tmp_path / 'ogbn_arxiv' / 'RELEASE_v1.txt').unlink()
    assert load_ogb(tmp_path, 'ogbn-arxiv')[0].num_nodes == 4
    (tmp_path / 'ogbn_arxiv' / 'RELEASE_v0.txt').touch()
    with pytest.raises(DownloadError, match='another release'):
        load_ogb(tmp_path, 'ogbn-arxiv')


def test_split_file_runs_no_code(mirror, tmp_path, unsafe_object):
    mirror('ogbl-collab')
    dataset = load_ogb(tmp_path, 'ogbl-collab')
    torch.save(unsafe_object, tmp_path / 'ogbl_collab/split/time/test.pt')
    with pytest.raises(pickle.UnpicklingError, match=r'test\.pt'):
        dataset.get_edge_split()
    assert not unsafe_object.path.exists()


def test_unknown_name_and_missing_extra(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match='ogbg-molbace'):
        load_ogb(tmp_path, 'molbace')
    monkeypatch.setitem(sys.modules, 'ogb', None)
    with pytest.raises(ImportError, match=r"pip install '\.\[ogb\]'"):
        load_ogb(tmp_path, 'ogbg-molbace')


def test_import_is_lazy_and_checks_no_version(tmp_path):
    # A stub of the package with which ogb checks for a newer version.
    (tmp_path / 'outdated.py').write_text('raise SystemExit("version check")')
    script = """
import sys
from torch_geometric_wpm.datasets import ogb
assert not {'ogb', 'outdated'} & set(sys.modules)
ogb._read_meta_info('ogbl-ddi')
assert sys.modules['ogb.version'].check_outdated is None and 'outdated' not in sys.modules
"""
    subprocess.run([sys.executable, '-c', script], cwd=tmp_path, check=True)


def test_real_molecules_with_our_transforms(real_data, tmp_path):
    shutil.copytree(real_data / 'ogb/ogbg_molbace', tmp_path / 'ogbg_molbace')
    geometry = Compose([AddSectionalCurvature(), AddHyperbolicity()])
    dataset = load_ogb(tmp_path, 'ogbg-molbace', pre_transform=geometry)
    split = dataset.get_idx_split()
    assert [len(split[part]) for part in PARTS] == [1210, 151, 152]
    batch = next(iter(DataLoader(dataset[split['test']], batch_size=8)))
    assert batch.sectional_curvature.shape == (batch.num_nodes,)
    assert batch.hyperbolicity.shape == (8,) and batch.y.shape == (8, 1)


def test_real_links(real_data, tmp_path):
    shutil.copytree(real_data / 'ogb/ogbl_ddi', tmp_path / 'ogbl_ddi')
    dataset = load_ogb(tmp_path, 'ogbl-ddi')
    split = dataset.get_edge_split()
    assert [len(split[part]['edge']) for part in PARTS] == [1_067_911, 133_489, 133_489]
    assert dataset[0].edge_index[:, ::2].T.equal(split['train']['edge'])
