"""How the benchmarks measure time and memory."""

import ctypes
import gc
import math
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import pyarrow
import torch
from numba.core.event import install_recorder

LONG_CALL_SECONDS = 2.0  # The warm-up of a longer call is negligible, so it runs once.


class Measurement(NamedTuple):
    seconds: float
    memory: float  # Peak bytes above the usage before the call; NaN except on Linux with glibc.
    result: Any


def measure_min_time(function, repeats=5, warm_up=True):
    """The shortest wall time of `function()`, in seconds."""
    if warm_up:
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_call(function, time_budget):
    """The minimum time in about `time_budget` seconds of repeats, the peak memory of a warm
    call, and the result of the first call."""
    module_count = len(sys.modules)
    with install_recorder('numba:compiler_lock') as kernel_loads:
        first = _measure_single_call(function)
    was_cold = kernel_loads.buffer or len(sys.modules) > module_count
    if not time_budget or (first.seconds > LONG_CALL_SECONDS and not was_cold):
        return first
    seconds, memory = _measure_single_call(function)[:2]
    if seconds < LONG_CALL_SECONDS:
        repeats = min(math.ceil(time_budget / seconds), 200)
        seconds = min(seconds, measure_min_time(function, repeats, warm_up=False))
    return Measurement(min(seconds, first.seconds), memory, first.result)


def _measure_single_call(function):
    baseline = _reset_peak_memory()
    start = time.perf_counter()
    result = function()
    seconds = time.perf_counter() - start
    return Measurement(
        seconds, baseline if math.isnan(baseline) else _read_peak_memory() - baseline, result
    )


def _reset_peak_memory():
    """Releases freed pages first, since reusing them would not raise the peak resident size."""
    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    try:
        ctypes.CDLL('libc.so.6').malloc_trim(0)
        Path('/proc/self/clear_refs').write_text('5')
    except OSError:
        return math.nan
    return _read_peak_memory()


def _read_peak_memory():
    return 1024 * int(Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])


def monitor_cpu_contention():
    """Returns a predicate: whether other processes have since used the cores that torch's threads
    need. The threads synchronise, so contention on one core can make a call 100 times slower."""

    def read_clocks():
        times = psutil.cpu_times()
        return time.perf_counter(), times.user + times.nice + times.system - time.process_time()

    def detect_contention():
        seconds, other_cpu_seconds = (
            current - initial for current, initial in zip(read_clocks(), start, strict=True)
        )
        idle_core_count = psutil.cpu_count() - torch.get_num_threads()
        return other_cpu_seconds > (idle_core_count + 0.2) * seconds + 0.05

    start = read_clocks()
    return detect_contention


def get_peak_gigabytes():
    """The peak resident size of this process."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e9 if sys.platform == 'darwin' else peak * 1024 / 1e9


def run_in_subprocess(function, *args):
    """A child of the fork server does not inherit this process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context('forkserver')) as pool:
        return pool.submit(function, *args).result()
