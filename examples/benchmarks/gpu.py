"""Times our calls on a GPU beside their peers, with peak memory and the number of kernel launches.

python examples/benchmarks/gpu.py [--part distances layers ...] [--data DIRECTORY]
"""

import argparse
import importlib
import statistics
import time
import warnings

import torch
from torch.profiler import ProfilerActivity, profile

PARTS = 'distances', 'layers', 'tasks'
MEASURING_SECONDS, MAX_REPEATS = 0.3, 200


def time_call(function, device):
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    function()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def measure_call(function, device):
    """The median seconds, the peak bytes and the kernel launches of a warm call."""
    time_call(function, device)
    torch.cuda.reset_peak_memory_stats() if device.type == 'cuda' else None
    baseline = torch.cuda.memory_allocated()
    seconds = time_call(function, device)
    peak = torch.cuda.max_memory_allocated() - baseline
    if seconds > MEASURING_SECONDS or device.type != 'cuda':
        return seconds, peak, ''
    repeats = min(max(int(MEASURING_SECONDS / seconds), 3), MAX_REPEATS)
    seconds = statistics.median(time_call(function, device) for _ in range(repeats))
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        time_call(function, device)
    return seconds, peak, sum(event.device_type.name == 'CUDA' for event in profiler.events())


def report_case(title, functions, device):
    """The first function is ours. A ratio is the row's time over that of ours."""
    print(title)
    our_seconds = None
    for name, function in functions.items():
        try:
            seconds, peak, launch_count = measure_call(function, device)
        except torch.OutOfMemoryError:
            print(f'  {name:<24} out of memory')
            continue
        our_seconds = our_seconds or seconds
        row = f'{seconds * 1e3:11.3f} ms {seconds / our_seconds:7.1f}x {peak / 1e6:10.1f} MB'
        print(
            f'  {name:<24}{row}', f'{launch_count:6} launches' if launch_count else '', flush=True
        )


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--part', nargs='+', choices=PARTS, default=PARTS)
    parser.add_argument('--data', help='where FB15k-237 is; default: random triples of its size')
    parser.add_argument('--device', type=torch.device, default='cuda')
    parser.add_argument('--tiny', action='store_true', help='only check that every case runs')
    args = parser.parse_args()
    warnings.filterwarnings('ignore')
    if args.device.type == 'cuda':
        torch.cuda.set_device(args.device.index or 0)
    card = torch.cuda.get_device_name(args.device) if args.device.type == 'cuda' else 'CPU'
    print(f'{card}, torch {torch.__version__}')
    for part in args.part:
        for case in importlib.import_module(f'gpu_cases.{part}').create_cases(args):
            report_case(*case, args.device)
