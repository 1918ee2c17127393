import multiprocessing
import threading
import time

import pytest
import torch
from numba.core.compiler_lock import global_compiler_lock

from torch_geometric_wpm.utils.jit import inline_unmanaged
from torch_geometric_wpm.utils.threads import run_in_threads


@pytest.fixture(autouse=True)
def three_threads(threads):
    threads(3)


def run_concurrent_ranges():
    torch.set_num_threads(3)  # LLVM's OpenMP resets it in a forked child.
    barrier = threading.Barrier(3, timeout=20)
    return run_in_threads(lambda start, stop: (barrier.wait(), start, stop)[1:], 10)


def test_ranges_run_concurrently_and_return_in_order():
    assert run_concurrent_ranges() == [(0, 3), (3, 6), (6, 10)]
    assert run_in_threads(lambda *part: part, 10, grain=6) == [(0, 10)]
    assert torch.get_num_threads() == 3


def test_errors_propagate_to_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_in_threads(lambda start, stop: 1 / (start - 3), 10)


@pytest.mark.skipif('fork' not in multiprocessing.get_all_start_methods(), reason='needs fork')
def test_works_in_a_forked_child():
    expected = run_concurrent_ranges()
    context = multiprocessing.get_context('fork')
    results = context.Queue()
    child = context.Process(target=lambda: results.put(run_concurrent_ranges()), daemon=True)
    child.start()
    assert results.get(timeout=60) == expected


@pytest.mark.skipif('fork' not in multiprocessing.get_all_start_methods(), reason='needs fork')
def test_a_child_forked_during_a_compilation_can_compile():
    compiling = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            compiling.set()
            time.sleep(0.3)

    threading.Thread(target=compile_slowly).start()
    compiling.wait()
    function = inline_unmanaged(lambda: 1)
    child = multiprocessing.get_context('fork').Process(
        target=function.compile, args=[()], daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
