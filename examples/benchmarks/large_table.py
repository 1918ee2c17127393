"""Compares the CPU time of each reader with `pandas.read_csv` and `factorize`."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from torch_geometric_wpm.io import read_edge_list, read_interactions, read_triples

BLOCK_ROWS = 100_000
# The reader, the kind of file, its row template, and the columns that share a numbering.
CASES = [
    (read_edge_list, 'IDs', '{0},{1}', [[0, 1]]),
    (read_edge_list, 'names', 'node_{0},node_{1}', [[0, 1]]),
    (read_triples, 'names', 'entity_{0},relation_{2},entity_{1}', [[0, 2], [1]]),
    (read_interactions, 'IDs', '{0},{1}', [[0], [1]]),
    (read_interactions, 'names', 'user_{0},item_{1}', [[0], [1]]),
]


def write_table(path, template, row_count):
    rng, node_count = np.random.default_rng(0), row_count // 10
    with path.open('w') as file:
        for start in range(0, row_count, BLOCK_ROWS):
            rows = rng.integers([node_count, node_count, 10], size=(BLOCK_ROWS, 3))
            file.writelines(template.format(*r) + '\n' for r in rows[: row_count - start].tolist())


def read_with_pandas(path, column_groups):
    table = pd.read_csv(path, header=None)
    return [pd.concat([table[column] for column in group]).factorize() for group in column_groups]


def measure_cpu_time(function):
    """Returns the total and the user CPU time. The rest is mostly spent in page faults."""
    start = os.times()
    function()
    user, system = np.subtract(os.times(), start)[:2]
    return user + system, user


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--rows', type=int, default=10_000_000)
    parser.add_argument('--repeats', type=int, default=3)
    args = parser.parse_args()

    print('| reader | file | ours | pandas | ours, user | pandas, user |')
    print('|---|---|---:|---:|---:|---:|')
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, 'table.csv')
        for reader, kind, template, column_groups in CASES:
            write_table(path, template, args.rows)
            calls = partial(reader, path), partial(read_with_pandas, path, column_groups)
            times = [list(map(measure_cpu_time, calls)) for _ in range(args.repeats)]
            cells = ' | '.join(f'{seconds:.2f} s' for seconds in np.min(times, axis=0).T.flat)
            print(f'| `{reader.__name__}` | {kind} | {cells} |', flush=True)


if __name__ == '__main__':
    main()
