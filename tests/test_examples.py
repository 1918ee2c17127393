"""The examples of `embed` and the gate, at a small size."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import torch_geometric_wpm as wpm

EXAMPLES = Path(__file__).parents[1] / 'examples'


@pytest.fixture
def run_example(monkeypatch, capsys, tmp_path):
    def run_example(script, *args):
        monkeypatch.setattr(sys, 'argv', [script, *map(str, args)])
        runpy.run_path(str(EXAMPLES / script), run_name='__main__')
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    Path('roads.csv').write_text('from,to,km\nOslo,Bergen,460\nOslo,Bodø,1200\nBodø,Alta,800\n')
    return run_example


def test_demo(run_example, capsys):
    out = run_example('demo.py', 'roads.csv', '--space', 'E1', '--save', 'roads.wpm')
    assert "4 nodes ('Oslo', 'Bergen', 'Bodø'" in out and 'D_avg 0.000' in out
    assert Path('roads.wpm').exists()
    with pytest.raises(SystemExit):
        run_example('demo.py', 'missing.csv')
    assert 'missing.csv' in capsys.readouterr().err


def test_best_space(run_example):
    out = run_example('best_space.py', 'roads.csv', '--dim', 2, '--effort', 0.05)
    # The graph is a path, which every factor embeds without distortion.
    assert 'Candidate spaces' in out and float(re.search(r'D_avg ([\d.]+)', out)[1]) < 0.01


@pytest.mark.parametrize(
    'command', ['demo.py votes.csv --space E1', 'best_space.py votes.csv --dim 2 --effort 0.05']
)
def test_the_length_flag_resolves_an_ambiguous_column(run_example, capsys, command):
    Path('votes.csv').write_text('from,to,value\nann,bob,2\nbob,cy,3\n')
    with pytest.raises(SystemExit):
        run_example(*command.split())
    assert "length='value'" in (error := capsys.readouterr().err) and '--length' in error
    assert '3 nodes' in run_example(*command.split(), '--length', 'value')


def test_reconstruction(run_example):
    rows = run_example('reconstruction.py', 'table1', '--seeds', 1, '--effort', 0.02).splitlines()
    assert len(rows) == 2 + 15 and rows[2].startswith('| cycle | H2 x S1 | 0.1040 |')
    # S1 contains the cycle isometrically, so learned weights must improve on the paper's 0.104.
    gate, free, _, mean_average_precision = map(float, rows[2].split('|')[4:8])
    assert max(gate, free) < 0.05 and mean_average_precision == 1
    run_example('reconstruction.py', 'figure4', '--seeds', 1, '--effort', 0.01)
    assert Path('figure4.png').exists()


def test_the_gate_generalises():
    example = runpy.run_path(str(EXAMPLES / 'gate_generalisation.py'))
    trees, cycles = example['hyperbolic_weights'](seed=7, steps=300)
    assert trees.min() > cycles.max() + 0.2


def test_demo_names_the_flags_for_a_column_of_strengths(run_example, capsys):
    Path('calls.csv').write_text('from,to,weight\nann,bob,2\nbob,cy,3\n')
    with pytest.raises(SystemExit):
        run_example('demo.py', 'calls.csv')
    assert '--length none to count hops' in capsys.readouterr().err
    run_example(
        'demo.py', 'calls.csv', '--space', 'E1', '--length', 'weight', '--save', 'calls.wpm'
    )
    assert wpm.Embedding.load('calls.wpm').dist('ann', 'cy').item() == pytest.approx(5, rel=0.01)
