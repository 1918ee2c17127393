import io
import os
import stat

import numpy as np
import pytest
import torch

from torch_geometric_wpm.utils.archive import atomic_write, load_archive, save_archive


def save_value(path, value):
    save_archive(path, 'test', 1, {'value': value}, {'range': torch.arange(3)})


def load_value(path):
    return load_archive(path, 'test', 1)[0]['value']


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv('HOME', str(tmp_path))
    save_value('~/x.wpm', 1)
    assert load_value(tmp_path / 'x.wpm') == load_value('~/x.wpm') == 1


@pytest.mark.parametrize('mode', [0o600, 0o640, 0o666])
def test_an_existing_file_keeps_its_mode(mode, tmp_path):
    path = tmp_path / 'x.wpm'
    path.touch()
    path.chmod(mode)
    with atomic_write(path) as file:
        assert os.fstat(file.fileno()).st_mode & 0o077 == 0
        file.write(b'new')
    assert (get_mode(path), path.read_bytes()) == (mode, b'new')


@pytest.mark.skipif(os.geteuid() != 0, reason='only root can change the owner of a file')
def test_an_existing_file_keeps_its_owner(tmp_path):
    path = tmp_path / 'x.wpm'
    path.touch()
    os.chown(path, 1234, 5678)
    save_value(path, 1)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_new_file_has_the_mode_that_open_gives(tmp_path):
    (tmp_path / 'expected').touch()
    save_value(tmp_path / 'x.wpm', 1)
    assert get_mode(tmp_path / 'x.wpm') == get_mode(tmp_path / 'expected')


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    save_value(tmp_path / 'x.wpm', 1)
    monkeypatch.setattr(os, 'access', lambda *_: False)  # root ignores permission bits.
    with pytest.raises(PermissionError, match='read-only'):
        save_value(tmp_path / 'x.wpm', 2)
    assert load_value(tmp_path / 'x.wpm') == 1


def test_a_symbolic_link_is_followed_and_kept(tmp_path):
    link, target = tmp_path / 'link', tmp_path / 'target'
    link.symlink_to('target')
    save_value(link, 1)
    target.chmod(0o600)
    save_value(link, 2)
    assert link.is_symlink() and (load_value(target), get_mode(target)) == (2, 0o600)


def test_a_named_pipe_is_written_not_replaced(tmp_path):
    path = tmp_path / 'pipe'
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), 'rb') as reader:
        save_value(path, 1)
        assert np.load(io.BytesIO(reader.read()))['range'].tolist() == [0, 1, 2]
    assert path.is_fifo()


@pytest.mark.parametrize('error', [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_only_the_previous_file(error, tmp_path):
    save_value(tmp_path / 'x.wpm', 1)
    with pytest.raises(error), atomic_write(tmp_path / 'x.wpm') as file:
        file.write(b'incomplete')
        raise error
    assert os.listdir(tmp_path) == ['x.wpm'] and load_value(tmp_path / 'x.wpm') == 1


def test_invalid_paths_are_named_in_the_error(tmp_path):
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        save_value(tmp_path, 1)
    with pytest.raises(FileNotFoundError, match=r'missing/x.wpm.*directory does not exist'):
        save_value(tmp_path / 'missing' / 'x.wpm', 1)
    assert os.listdir(tmp_path) == []
