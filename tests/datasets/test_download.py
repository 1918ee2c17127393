"""Downloads and the cache, through a data set of single files and one in a zip archive."""

import functools
import hashlib
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.transforms import AddRandomWalkPE, Compose, Constant

from torch_geometric_wpm.datasets import (
    DownloadError,
    HetrecLastFM,
    ReconstructionDataset,
    _fingerprint,
    reconstruction,
)
from torch_geometric_wpm.datasets._safe_load import load_tensors

EDGES = b'0 1\n1 2\n'
LISTENS = b'userID\tartistID\tweight\r\n7\t50\t3\r\n7\t9\t4\r\n2\t50\t5\r\n'


@pytest.fixture
def load_power(server, monkeypatch, tmp_path):
    files = {'inf-power.edges': hashlib.sha256(EDGES).hexdigest()}
    monkeypatch.setitem(reconstruction._FILES, 'power', files)
    monkeypatch.setattr(ReconstructionDataset, 'url', server.url)
    server.files['inf-power.edges'] = EDGES
    return lambda **options: ReconstructionDataset(tmp_path, 'Power', **options)


@pytest.fixture
def load_lastfm(server, monkeypatch, tmp_path, create_zip):
    files = {'user_artists.dat': hashlib.sha256(LISTENS).hexdigest()}
    monkeypatch.setattr(HetrecLastFM, 'files', files)
    monkeypatch.setattr(HetrecLastFM, 'url', f'{server.url}/fm.zip')
    server.files['fm.zip'] = create_zip(
        {'readme.txt': 'hello', 'directory/user_artists.dat': LISTENS}
    )
    return lambda: HetrecLastFM(tmp_path)


def list_files(directory):
    return sorted(path.name for path in directory.rglob('*') if path.is_file() or '.' in path.name)


def test_downloads_once(load_power, server):
    for dataset in load_power(), load_power(), load_power(force_reload=True):
        assert dataset[0].edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert server.requests == ['inf-power.edges']


def test_extracts_only_the_listed_files(load_lastfm, tmp_path):
    data = load_lastfm()[0]
    assert data['user'].original_id.tolist() == [2, 7]
    assert data['artist'].original_id.tolist() == [9, 50]
    assert data['listens_to'].edge_index.tolist() == [[1, 1, 0], [1, 0, 1]]
    assert data['listened_by'].edge_index.tolist() == [[1, 0, 1], [1, 1, 0]]
    assert data['listens_to'].play_count.tolist() == [3, 4, 5]
    assert list_files(tmp_path / 'lastfm' / 'raw') == ['user_artists.dat']


@pytest.mark.parametrize('name', ['power', 'lastfm'])
@pytest.mark.parametrize('failure', ['missing', 'truncated', 'other content', 'one wrong byte'])
def test_failed_download_leaves_no_files_and_reports_the_url(
    name, failure, request, server, tmp_path
):
    load = request.getfixturevalue(f'load_{name}')
    file, content = server.files.popitem()
    server.truncate_responses = failure == 'truncated'
    if failure != 'missing':
        server.files[file] = {
            'truncated': content,
            'other content': b'<html>Please sign in</html>',
            'one wrong byte': content.replace(b'1 2', b'1 3').replace(b'7\t9', b'7\t8'),
        }[failure]

    with pytest.raises(DownloadError) as error:
        load()
    target = tmp_path / name / 'raw' / file
    assert f'{server.url}/{file}' in str(error.value) and str(target) in str(error.value)
    assert list_files(tmp_path) == []

    target.write_bytes(content)
    assert load()[0].num_nodes == {'power': 3, 'lastfm': 4}[name]
    assert len(server.requests) == 1 and target.exists()


@pytest.mark.parametrize(
    ('members', 'message'),
    [({'user_artists.dat': LISTENS + b'1\t1\t1\r\n'}, 'SHA-256'), ({'a': ''}, 'contains no')],
)
def test_valid_archive_with_wrong_files(
    members, message, load_lastfm, server, create_zip, tmp_path
):
    server.files['fm.zip'] = create_zip(members)
    with pytest.raises(DownloadError, match=message):
        load_lastfm()
    assert list_files(tmp_path) == []


def test_manually_copied_file_is_verified_and_kept(load_power, tmp_path):
    path = tmp_path / 'power' / 'raw' / 'inf-power.edges'
    path.parent.mkdir(parents=True)
    path.write_bytes(b'0 1\n')
    with pytest.raises(DownloadError, match='SHA-256'):
        load_power()
    assert path.read_bytes() == b'0 1\n'


def test_each_pre_transform_has_its_own_cache(load_power):
    assert load_power()[0].x is None
    assert load_power(pre_transform=Constant(2))[0].x.tolist() == [[2]] * 3
    assert (
        load_power(pre_transform=Constant(3), transform=Constant(4))[0].x.tolist() == [[3, 4]] * 3
    )
    assert load_power()[0].x is None
    assert load_power(pre_transform=lambda data: Constant(5)(data))[0].x[0] == 5
    assert load_power(pre_transform=lambda data: Constant(6)(data))[0].x[0] == 6


def test_pre_transform_runs_again_only_when_forced(load_power):
    def load_random_feature(**options):
        dataset = load_power(
            pre_transform=lambda data: data.update({'x': torch.rand(3)}), **options
        )
        return dataset[0].x.tolist()

    first = load_random_feature()
    assert load_random_feature() == first != load_random_feature(force_reload=True)


def test_pre_transforms_with_equal_repr_have_separate_caches(load_power):
    for wrap in [lambda transform: transform, lambda transform: Compose([transform])]:
        for walk_length in 2, 5, 2:
            data = load_power(pre_transform=wrap(AddRandomWalkPE(walk_length)))[0]
            # On a path of 3 nodes, a walk from the centre returns after every second step.
            assert data.random_walk_pe[1].tolist() == [0, 1, 0, 1, 0][:walk_length]


@pytest.mark.parametrize(
    'source',
    [
        'def transform(data): return data.update(dict(y=VALUE))',
        'def transform(data, y=VALUE): return data.update(dict(y=y))',
        'y = VALUE\ndef transform(data): return data.update(dict(y=y))',
        'def get_y(): return VALUE\ndef transform(data): return data.update(dict(y=get_y()))',
        'transform = (lambda y: lambda data: data.update(dict(y=y)))(VALUE)',
        'transform = functools.partial(lambda y, data: data.update(dict(y=y)), VALUE)',
        'y = torch.full([5000], VALUE)\ntransform = lambda data: data.update(dict(y=y[0]))',
        'class T:\n def __call__(self, data): return data.update(dict(y=VALUE))\ntransform = T()',
        # A generator cannot be serialised, so this transform is never cached.
        'y = (i for i in [VALUE])\ntransform = lambda data: data.update(dict(y=next(y)))',
    ],
)
def test_edited_user_code_invalidates_the_cache(load_power, source):
    for value in 1, 2:
        namespace = {'__name__': 'user_script', 'functools': functools, 'torch': torch}
        exec(source.replace('VALUE', str(value)), namespace)
        dataset = load_power(pre_transform=namespace['transform'])
        assert dataset[0].y == value
        assert ('uncached' in dataset.processed_file_names) == ('next' in source)


def test_fingerprint_is_equal_in_every_process():
    script = """
import runpy, sys, torch
def transform(data, names={'a', 'b', 'c', 'd'}):
    return module(data)
module = torch.nn.Embedding.from_pretrained(torch.eye(2))
print(runpy.run_path(sys.argv[1], run_name='library')['compute_fingerprint'](transform))
"""
    command = [sys.executable, '-c', script, _fingerprint.__file__]
    first, second = (
        subprocess.check_output(command, env={**os.environ, 'PYTHONHASHSEED': seed}, text=True)
        for seed in '12'
    )
    assert first == second != 'None\n'


@pytest.mark.parametrize('root', ['~/data', Path('~/data')])
def test_root_expands_the_home_directory(load_power, root, tmp_path, monkeypatch):
    monkeypatch.setenv('HOME', str(tmp_path / 'home'))
    monkeypatch.chdir(tmp_path)
    assert ReconstructionDataset(root, 'power')[0].num_nodes == 3
    assert (tmp_path / 'home/data/power/raw/inf-power.edges').exists()
    assert not (tmp_path / '~').exists()


def test_cache_runs_no_code(load_power, unsafe_object):
    cache = Path(load_power().processed_paths[0])
    allowed = set(torch.serialization.get_safe_globals())
    torch.save(unsafe_object, cache.with_name('pre_transform.pt'))
    assert load_power()[0].num_nodes == 3
    torch.save(unsafe_object, cache)
    with pytest.raises(pickle.UnpicklingError, match=cache.name):
        load_power()
    assert not unsafe_object.path.exists()
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_truncated_cache(load_power):
    cache = Path(load_power().processed_paths[0])
    content = cache.read_bytes()
    for size in 0, 10, len(content) // 2, len(content) - 5:
        cache.write_bytes(content[:size])
        with pytest.raises(pickle.UnpicklingError, match=f'{cache.name} is corrupt'):
            load_power()


def test_threads_load_arrays_concurrently(tmp_path):
    torch.save([np.arange(3)] + [np.arange(i) for i in range(200)], tmp_path / 'arrays.pt')
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(load_tensors, [tmp_path / 'arrays.pt'] * 20))
    assert all(arrays[0].tolist() == [0, 1, 2] for arrays in loaded)


def test_unknown_name(tmp_path):
    with pytest.raises(ValueError, match="'csphd', 'power'"):
        ReconstructionDataset(tmp_path, 'grid')
