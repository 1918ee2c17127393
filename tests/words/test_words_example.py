import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import torch_geometric_wpm as wpm

EXAMPLE = Path(__file__).parents[2] / 'examples' / 'word_similarity.py'


def test_the_example_prints_correlations_and_neighbours(corpus_file, monkeypatch, capsys):
    pairs = [('a0', 'a1', 9), ('c0', 'c5', 9), ('a0', 'b0', 1), ('c1', 'd1', 1), ('a0', 'z', 5)]
    monkeypatch.setattr(wpm.datasets, 'WordSimilarity', lambda *_: SimpleNamespace(pairs=pairs))
    arguments = '--dims', '6', '--models', 'hyperbolic', 'gate', '--show', 'a0', 'zebra'
    monkeypatch.setattr(sys, 'argv', [EXAMPLE.name, '--corpus', str(corpus_file), *arguments])
    runpy.run_path(str(EXAMPLE), run_name='__main__')
    output = capsys.readouterr().out
    (row,) = (line.split() for line in output.splitlines() if line.startswith('gate'))
    assert float(row[2]) == pytest.approx(0.894) and row[3] == '(4/5)'
    assert 'a0: a' in output and 'zebra: unknown' in output
