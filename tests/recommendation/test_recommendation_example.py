import runpy
import sys
from pathlib import Path

import torch

import torch_geometric_wpm as wpm

EXAMPLES = Path(__file__).parents[2] / 'examples'


def run_script(monkeypatch, script, *arguments):
    monkeypatch.setattr(sys, 'argv', [script, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / script), run_name='__main__')


def test_a_user_file(monkeypatch, capsys, tmp_path):
    (path := tmp_path / 'likes.csv').write_text('user,item\nann,tea\nann,jam\nbob,tea\nbob,ale\n')
    (test := tmp_path / 'later.csv').write_text('user,item\nann,ale\n')
    run_script(monkeypatch, 'recommendation.py', path, '--test', test, '--save', tmp_path / 'saved')
    output = capsys.readouterr().out
    assert '3 items to 2 users' in output and output.endswith('ann: ale\nbob: jam\n')
    assert wpm.Recommender.load(tmp_path / 'saved').recommend('ann')[0][0] == 'ale'


def test_the_quality_benchmark(monkeypatch, capsys):
    split = wpm.datasets.leave_one_out(torch.randint(20, (2, 60)), torch.rand(60), num_negatives=1)
    monkeypatch.setattr(wpm.datasets, 'load_lastfm', lambda _: split)
    options = '--data', 'lastfm', '--models', 'popularity', 'with-times', 'softmax-free'
    options += '--dims', 8, '--factors', 2
    run_script(monkeypatch, 'benchmarks/recommendation_quality.py', *options)
    assert '| with-times | 1.000 /' in capsys.readouterr().out  # The rank is 1 or 2.
