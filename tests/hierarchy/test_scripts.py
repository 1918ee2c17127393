import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / 'examples'


@pytest.fixture
def run_script(monkeypatch, capsys):
    def run_script(script, *args):
        monkeypatch.setattr(sys, 'argv', [script, *map(str, args)])
        runpy.run_path(str(EXAMPLES / script), run_name='__main__')
        return capsys.readouterr().out

    return run_script


def test_example(run_script):
    lines = run_script('hierarchy.py', '--node', 'dog').splitlines()
    assert [line.split()[1] for line in lines[-3:]] == ['carnivore', 'mammal', 'animal']


def test_benchmark(run_script, tmp_path):
    (path := tmp_path / 'tree.txt').write_text(''.join(f'{i // 3} {i}\n' for i in range(1, 60)))
    out = run_script('benchmarks/hierarchy.py', path, '--reverse', '--add-root', '--no-peers')
    assert out.startswith('61 nodes') and out.count('mAP') == 3 and 's | mAP 1.0000' in out
