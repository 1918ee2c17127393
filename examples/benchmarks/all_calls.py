"""Times every public call and its peers, on a small and a large generated input and at ten times
the large size. Prints a Markdown table, and then the lowest ratios.

A time is the minimum over warm calls. Memory is a call's peak above the usage before it, and needs
Linux. The ratio is the fastest peer's time over ours, so above 1 ours is faster. Where a peer
computes the same value, the two are compared, and a difference is an error.
"""

import argparse
import contextlib
import gc
import math
import os
import sys
import tempfile
import warnings

import psutil
import torch
from cases import CASES, Run
from report import TABLE_HEADER, Cost, Row, format_row, format_summary
from timing import measure_call, monitor_cpu_contention

SIZE_MULTIPLIER = 10


def measure_row(case, size, previous, args):
    """`previous` is the row of a tenth of this size, if there is one."""
    torch.manual_seed(0)
    row, expected, detect_contention = Row(case, size, previous), None, monitor_cpu_contention()
    try:
        for run in case.runs(size):
            run = run if isinstance(run, Run) else Run('ours', run)
            if row.ours and previous and not is_feasible(run, row, args.peer_timeout):
                continue
            torch.manual_seed(0)  # All implementations sample the same negatives.
            seconds, memory, result = measure_call(run.call, args.time_budget)
            if run.describe:
                row.notes.append(run.describe(result))
            if row.ours is None:
                row.ours, expected = Cost(run.name, seconds, memory), result
                continue
            row.peers.append(Cost(run.name, seconds, memory))
            if run.agrees and not run.agrees(expected, result):
                row.has_mismatch = True
                row.notes.append(f'**{run.name} gives a different result**')
    except ModuleNotFoundError as error:
        row.notes.append(f'{error.name.partition(".")[0]} is not installed')
    if detect_contention():
        row.notes.append('**CPU contention with other processes**')
    return row


def is_feasible(run, row, timeout):
    """Only the fastest peer runs at the largest size, if its estimated time and memory allow."""
    peer = row.previous.peer
    if run.name != peer.name:
        return False
    growth = SIZE_MULTIPLIER ** (run.power or row.case.power)
    if peer.memory * growth > psutil.virtual_memory().available / 2:
        row.notes.append(f'{run.name} not run: it may need {peer.memory * growth / 1e9:.0f} GB')
    elif peer.seconds * growth > timeout:
        row.notes.append(f'{run.name} not run: it may take {peer.seconds * growth:.0f} s')
    else:
        return True
    return False


def measure_case(case, args):
    row, large = measure_row(case, case.small, None, args), round(case.large * args.scale)
    yield row
    if large > case.small:
        yield (row := measure_row(case, large, None, args))
    if large:
        yield measure_row(case, SIZE_MULTIPLIER * row.size, row, args)


@contextlib.contextmanager
def prepare_environment():
    """Changes to a temporary directory, and warms up the allocator and the garbage collector."""
    torch.empty(30 * 2**20, dtype=torch.uint8)  # Once it is freed, glibc reuses smaller blocks.
    gc.freeze()  # Otherwise each collection would traverse every imported object.
    original_directory = os.getcwd()
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'Sparse')
        os.chdir(directory)
        try:
            yield
        finally:
            os.chdir(original_directory)
            gc.unfreeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('names', nargs='*', help='substrings of call names (default: all calls)')
    parser.add_argument('--skip', nargs='+', default=[], help='substrings of calls to exclude')
    parser.add_argument(
        '--scale', type=float, default=1, help='multiplies the large sizes; 0 skips them'
    )
    parser.add_argument(
        '--time-budget', type=float, default=0.2, help='seconds of repeats per call'
    )
    parser.add_argument(
        '--peer-timeout',
        type=float,
        default=8,
        help='maximum estimated seconds at the largest size',
    )
    args = parser.parse_args()
    if not (0 <= args.scale < math.inf and 0 <= args.time_budget < math.inf):
        parser.error('--scale and --time-budget must be finite and at least 0')

    def matches_case(case, substrings):
        return any(
            substring in name for substring in substrings for name in [case.title, *case.calls]
        )

    if unknown := [name for name in args.names if not any(matches_case(c, [name]) for c in CASES)]:
        parser.error(f'no call has {unknown[0]!r} in its name')
    cases = [
        c for c in CASES if matches_case(c, args.names or ['']) and not matches_case(c, args.skip)
    ]

    print(f'{torch.get_num_threads()} threads\n\n{TABLE_HEADER}')
    rows = []
    with prepare_environment():
        for case in cases:
            for row in measure_case(case, args):
                rows.append(row)
                print(format_row(row), flush=True)
    print(format_summary(rows))
    if mismatched_titles := {row.case.title for row in rows if row.has_mismatch}:
        sys.exit(f'A peer gives a different result for {"; ".join(sorted(mismatched_titles))}')


if __name__ == '__main__':
    main()
