"""Times `read_edge_list` against its peers, each from a file to the same undirected graph."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import torch
from timing import measure_min_time
from torch_geometric.utils import to_undirected

from torch_geometric_wpm.io import read_edge_list


def read_with_pandas(path, engine):
    table = pd.read_csv(path, sep=' ', header=None, engine=engine)
    index, names = pd.concat([table[0], table[1]]).factorize()
    lengths = torch.tensor(table[2].to_numpy()) if 2 in table else None
    edge_index, _ = to_undirected(torch.from_numpy(index).view(2, -1), lengths, len(names), 'min')
    return edge_index, names.tolist()


def write_file(path, num_edges, kind):
    rng = np.random.default_rng(0)
    edges = rng.integers(num_edges // 5, size=(num_edges, 2)).tolist()
    prefix = '' if kind == 'ids' else 'node_'
    lines = [f'{prefix}{u} {prefix}{v}' for u, v in edges]
    if kind == 'names and lengths':
        lengths = rng.uniform(1, 100, num_edges)
        lines = [f'{line} {length:.3f}' for line, length in zip(lines, lengths, strict=True)]
    path.write_text('\n'.join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--edges', type=int, nargs='+', default=[5_000, 1_000_000])
    args = parser.parse_args()

    print('| edges | file | ours | pandas | pandas, Arrow engine | networkx | speed-up |')
    print('|---:|---|---:|---:|---:|---:|---:|')
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, 'edges.txt')
        for num_edges in args.edges:
            for kind in 'ids', 'names', 'names and lengths':
                write_file(path, num_edges, kind)
                assert read_edge_list(path).num_edges == read_with_pandas(path, 'c')[0].size(1)
                repeats = max(10, 500_000 // num_edges)
                ours = measure_min_time(partial(read_edge_list, path), repeats, warm_up=False)
                read_with_networkx = partial(nx.read_edgelist, path, data=[('length', float)])
                peers = [
                    measure_min_time(partial(read_with_pandas, path, 'c'), repeats, warm_up=False),
                    measure_min_time(
                        partial(read_with_pandas, path, 'pyarrow'), repeats, warm_up=False
                    ),
                    measure_min_time(read_with_networkx, repeats // 10, warm_up=False),
                ]
                times = ' | '.join(f'{seconds * 1e3:,.1f} ms' for seconds in [ours, *peers])
                print(f'| {num_edges:,} | {kind} | {times} | {min(peers) / ours:.1f}x |')


if __name__ == '__main__':
    main()
