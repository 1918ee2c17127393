"""Threads for `nogil` kernels.

After each of its own operations, torch's OpenMP threads spin for milliseconds and keep any other
thread off their cores. So the kernels run on the same threads, or on plain ones where torch has
no OpenMP. `examples/benchmarks/threads.py` measures the difference.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import torch

_openmp = ctypes.CDLL(torch._C.__file__)
_HAS_OPENMP = hasattr(_openmp, 'GOMP_parallel') and hasattr(_openmp, 'omp_pause_resource_all')
_PAUSE_SOFT = 1
_IMPORTING_PROCESS = os.getpid()


@functools.cache
def _register_fork_hook() -> None:
    """OpenMP deadlocks in a forked child if the parent has threads, so a fork ends ours first."""
    os.register_at_fork(before=functools.partial(_openmp.omp_pause_resource_all, _PAUSE_SOFT))


def run_in_threads[T](work: Callable[[int, int], T], size: int, grain: int = 1) -> list[T]:
    """Calls `work(start, stop)` on consecutive parts of `range(size)`, and returns the results.

    There are at most `torch.get_num_threads()` parts, each of at least `grain` items.
    """
    parts = max(1, min(torch.get_num_threads(), size // max(grain, 1)))
    if parts == 1:
        return [work(0, size)]
    pending = iter(range(parts))
    results: list[Any] = [None] * parts
    errors: list[BaseException] = []

    def drain(_: object = None) -> None:
        try:
            for part in pending:
                results[part] = work(size * part // parts, size * (part + 1) // parts)
        except BaseException as error:
            errors.append(error)

    # A forked child may have inherited threads that torch started before the hook existed.
    if _HAS_OPENMP and os.getpid() == _IMPORTING_PROCESS:
        _register_fork_hook()
        _openmp.GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(drain), None, parts, 0)
    else:
        others = [threading.Thread(target=drain) for _ in range(parts - 1)]
        for thread in others:
            thread.start()
        drain()
        for thread in others:
            thread.join()
    if errors:
        raise errors[0]
    return results
