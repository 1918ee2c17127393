"""Compares the space that `embed(data, dim=...)` selects with each candidate trained in full."""

import argparse
import time

import networkx as nx
from torch_geometric.utils import from_networkx

import torch_geometric_wpm as wpm


def generate_graphs(side, seed):
    size = side * (side + 2)
    yield 'tree', nx.random_labeled_tree(size, seed=seed)
    yield 'grid', nx.grid_2d_graph(side, side + 2)
    yield 'torus', nx.grid_2d_graph(side, side + 2, periodic=True)
    yield 'small-world', nx.connected_watts_strogatz_graph(size, 4, 0.1, seed=seed)
    yield 'scale-free', nx.barabasi_albert_graph(size, 2, seed=seed)
    yield 'geometric', nx.random_geometric_graph(size, 1.7 / size**0.5, seed=seed)


def measure_embed(*args, **options):
    start = time.process_time()
    return wpm.embed(*args, progress=False, **options), time.process_time() - start


def format_space(emb):
    return f'{emb.space.signature}, p = {emb.space.p:g}'


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--dim', type=int, default=10)
    parser.add_argument(
        '--side', type=int, default=11, help='about the square root of the node count'
    )
    parser.add_argument('--seed', type=int, default=0, help='the seed of the graphs')
    parser.add_argument('--effort', type=float, default=1.0, help='the effort of every fit')
    args = parser.parse_args()
    wpm.embed(wpm.datasets.cycle_graph(), dim=2, effort=0.01)  # Loads the kernels.
    print('| graph | choice | D_avg | best in full | D_avg | CPU time over one fit of the choice |')
    print('|---|---|---|---|---|---|')
    for title, graph in generate_graphs(args.side, args.seed):
        data = from_networkx(graph)
        choice, seconds = measure_embed(data, dim=args.dim, effort=args.effort)
        full_fits = [
            measure_embed(data, t.signature, p=t.p, effort=args.effort) for t in choice.trials
        ]
        best = min((emb for emb, _ in full_fits), key=lambda emb: emb.distortion)
        print(
            f'| {title} | {format_space(choice)} | {choice.distortion:.4f} | '
            f'{format_space(best)} | {best.distortion:.4f} | {seconds / full_fits[0][1]:.1f}x |',
            flush=True,
        )
