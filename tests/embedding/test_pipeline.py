"""Checkpoints, progress and several processes."""

import functools
import shutil
from pathlib import Path

import pytest

import torch_geometric_wpm as wpm
from torch_geometric_wpm.datasets import cycle_graph, random_tree
from torch_geometric_wpm.training import WorkerGroup, loop


def embed(**options):
    return wpm.embed(random_tree(60), **{'dim': 3, 'effort': 0.1, **options})


@pytest.mark.parametrize('rounds_left', [1, 4])
def test_an_interrupted_run_resumes(rounds_left, tmp_path, monkeypatch):
    calls, run, stop_at = [], WorkerGroup.run_jobs, None

    def count_and_run(*args):
        calls.append(run(*args))
        if len(calls) == stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(WorkerGroup, 'run_jobs', count_and_run)
    monkeypatch.setenv('HOME', str(tmp_path))
    expected = embed()
    stop_at = 2 * len(calls) - rounds_left + 1
    with pytest.raises(KeyboardInterrupt):
        embed(checkpoint='~/run')
    resumed = embed(checkpoint='~/run')
    assert len(calls) == stop_at + rounds_left and (tmp_path / 'run').exists()
    assert resumed.points.equal(expected.points) and repr(resumed) == repr(expected)


def test_resumes_from_format_1(tmp_path, monkeypatch):
    path = shutil.copy(Path(__file__).with_name('interrupted_v1.wpm'), tmp_path)
    calls, run = [], WorkerGroup.run_jobs
    monkeypatch.setattr(WorkerGroup, 'run_jobs', lambda *args: calls.append(run(*args)))
    emb = wpm.embed(cycle_graph(8), 'H2 x S1', effort=0.1, checkpoint=path)
    assert emb.distortion < 0.002 and len(calls) == 2  # The file holds 1 of 3 rounds.


def test_does_not_overwrite_other_files(tmp_path):
    path = tmp_path / 'run'
    embed(checkpoint=path)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match='another graph or other arguments'):
        embed(checkpoint=path, seed=1)
    with pytest.raises(ValueError, match='another graph or other arguments'):
        wpm.embed(cycle_graph(60), dim=3, effort=0.1, checkpoint=path)
    assert path.read_bytes() == saved
    path.write_text('notes')
    with pytest.raises(ValueError, match='no embedding checkpoint'):
        embed(checkpoint=path)
    assert path.read_text() == 'notes'


def test_a_checkpoint_is_specific_to_its_fixed_curvature(tmp_path):
    spaces = [wpm.ProductSpace('H2', [curvature], learnable=False) for curvature in (-1, -2)]
    embed(space=spaces[0], dim=None, checkpoint=tmp_path / 'run')
    for space in spaces[1], 'H2':
        with pytest.raises(ValueError, match='other arguments'):
            embed(space=space, dim=None, checkpoint=tmp_path / 'run')


def test_only_long_runs_show_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(loop, '_PROGRESS_DELAY_SECONDS', 1e9)
    run = functools.partial(wpm.embed, cycle_graph(8), 'S1', effort=0.05)
    run()
    monkeypatch.setattr(loop, '_PROGRESS_DELAY_SECONDS', 0)
    run(progress=False)
    assert capsys.readouterr() == ('', '')
    run()
    assert 'Embedding' in capsys.readouterr().err


WORKER = """
import os, sys, torch, torch_geometric_wpm as wpm
rank = os.environ['RANK']
emb = wpm.embed(wpm.datasets.random_tree(1100), 'H2 x S2', effort=0.03)
emb.save(f'{sys.argv[1]}/{rank}')
try:
    wpm.embed(wpm.datasets.cycle_graph(9), 'S1', seed=int(rank))
except ValueError as error:
    print(error)
torch.distributed.init_process_group('gloo')  # The default group is still unused.
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_two_processes_give_the_result_of_one(tmp_path, threads, run_two_processes):
    threads(1)
    expected = wpm.embed(random_tree(1100), 'H2 x S2', effort=0.03)
    (tmp_path / 'worker.py').write_text(WORKER)
    output = run_two_processes(tmp_path / 'worker.py', tmp_path)
    assert output.count('the same graph, arguments') == 2
    first, second = (wpm.Embedding.load(tmp_path / rank) for rank in '01')
    assert first.points.equal(second.points)
    assert first.distortion == pytest.approx(expected.distortion, rel=0.02)
