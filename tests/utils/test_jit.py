import os
import subprocess
import sys
from pathlib import Path

import torch_geometric_wpm

# `jit` is loaded on its own, so that no subprocess imports torch.
PACKAGE = Path(torch_geometric_wpm.__file__).parent / 'utils'
HELPER = 'from jit import inline_unmanaged\n@inline_unmanaged\ndef get_value():\n    return {}\n'
CONSTANTS = 'OFFSET = {}\n'
KERNEL = """
from jit import kernel
from constants import OFFSET
from helper import get_value
@kernel
def run():
    return get_value() + OFFSET
"""
MAIN = """
import sys
sys.path.append(sys.argv[1])
from entry import run
print(run(), sum(run.stats.cache_hits.values()))
"""


def run_kernel_in_subprocess(directory, value, offset=0, **env):
    (directory / 'constants.py').write_text(CONSTANTS.format(offset))
    (directory / 'helper.py').write_text(HELPER.format(value))
    if not (directory / 'entry.py').exists():
        (directory / 'entry.py').write_text(KERNEL)
    command = [sys.executable, '-B', '-c', MAIN, PACKAGE]
    return subprocess.check_output(command, cwd=directory, env=os.environ | env, text=True).split()


def test_helpers_and_constants_in_other_files_invalidate_the_cache(tmp_path):
    assert run_kernel_in_subprocess(tmp_path, 1) == ['1', '0']
    assert run_kernel_in_subprocess(tmp_path, 1) == ['1', '1']
    assert run_kernel_in_subprocess(tmp_path, 2) == ['2', '0']
    assert run_kernel_in_subprocess(tmp_path, 2, offset=5) == ['7', '0']


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    regular_file = tmp_path / '__pycache__'
    regular_file.touch()
    unwritable_env = {
        'HOME': str(regular_file),
        'XDG_CACHE_HOME': str(regular_file),
        'NUMBA_CACHE_DIR': '',
    }
    for _ in range(2):
        assert run_kernel_in_subprocess(tmp_path, 1, **unwritable_env) == ['1', '0']
