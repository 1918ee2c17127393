import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / 'examples' / 'graph_geometry.py'


@pytest.fixture
def run_example(monkeypatch, capsys, tmp_path):
    def run_example(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLE.parent)
        monkeypatch.setattr(sys, 'argv', [EXAMPLE.name, *arguments])
        runpy.run_path(str(EXAMPLE), run_name='__main__')
        return capsys.readouterr().out

    return run_example


def test_an_edge_list_whose_name_is_invalid_mathtext(run_example, tmp_path):
    (tmp_path / '$x^$.txt').write_text('ann bob\nbob cy\ncy dee\ndee ann\n')
    output = run_example('$x^$.txt')
    assert '1 (exact)' in output
    assert 'ann, bob, cy, dee' in output
    assert (tmp_path / 'curvature.png').stat().st_size > 0


def test_a_graph_too_small_for_a_histogram(run_example, tmp_path):
    (tmp_path / 'pair.txt').write_text('0 1\n')
    assert 'undefined' in run_example('pair.txt')
    assert not (tmp_path / 'curvature.png').exists()


def test_an_unknown_source(run_example, capsys):
    with pytest.raises(SystemExit):
        run_example('unknown')
    assert 'neither a file nor one of' in capsys.readouterr().err


def test_flags_of_the_reader(run_example, tmp_path):
    (tmp_path / 'tags.txt').write_text('Tags\n#a:likes:é\n', encoding='utf-16')
    flags = '--columns 0 2 --length none --no-header --delimiter : --comments none --skip-lines 1'
    assert 'edges       1\n' in run_example('tags.txt', *flags.split(), '--encoding', 'utf-16')
