"""Compares `embed_hierarchy` with a Euclidean space and with gensim's PoincareModel.

Each method is fitted to the whole closure, and again without a random tenth of its pairs. gensim
is left out if it is not installed.
"""

import argparse
import importlib.util
import time
from functools import partial

import numpy as np
import torch
from torch_geometric.data import Data

import torch_geometric_wpm as wpm
from torch_geometric_wpm.graph.closure import compute_closure


def fit_ours(data, space):
    emb = wpm.embed_hierarchy(data, space, progress=False)
    return emb.points, emb.space


def fit_gensim(data, dim, epochs):
    from gensim.models.poincare import PoincareModel

    pairs = compute_closure(data.edge_index, data.num_nodes).pairs.T.tolist()
    model = PoincareModel([(str(u), str(v)) for u, v in pairs], size=dim)
    model.train(epochs, print_every=10**9)
    points = torch.zeros(data.num_nodes, dim, dtype=torch.float64)
    points[list(map(int, model.kv.index_to_key))] = torch.from_numpy(model.kv.vectors)
    return points, wpm.ProductSpace(f'H{dim}').double()


def read_closure(args):
    data = wpm.io.read_edge_list(args.edges, directed=True, length=None)
    edge_index, num_nodes = (
        data.edge_index.flip(0) if args.reverse else data.edge_index,
        data.num_nodes,
    )
    if args.add_root:
        to_root = torch.stack([torch.arange(num_nodes), torch.full((num_nodes,), num_nodes)])
        edge_index, num_nodes = torch.cat([edge_index, to_root], dim=1), num_nodes + 1
    pairs = compute_closure(edge_index, num_nodes).pairs
    return Data(edge_index=torch.from_numpy(pairs), num_nodes=num_nodes)


def split_pairs(data):
    """The training pairs, the held-out pairs, and those that transitivity does not imply."""
    pairs, size = data.edge_index, data.num_nodes
    is_held_out = torch.from_numpy(np.random.default_rng(0).random(data.num_edges) < 0.1)
    train, test = Data(edge_index=pairs[:, ~is_held_out], num_nodes=size), pairs[:, is_held_out]
    implied = torch.from_numpy(compute_closure(train.edge_index, size).pairs)
    is_implied = torch.isin(test[0] * size + test[1], implied[0] * size + implied[1])
    return train, test, test[:, ~is_implied]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('edges', help='a table of children and their parents or ancestors')
    parser.add_argument('--reverse', action='store_true', help='if the parent comes first')
    parser.add_argument('--add-root', action='store_true', help='add a root above all nodes')
    parser.add_argument('--dim', type=int, default=10)
    parser.add_argument('--gensim-epochs', type=int, default=50)
    parser.add_argument('--no-peers', action='store_true')
    parser.add_argument('--no-held-out', action='store_true')
    args = parser.parse_args()

    methods = {f'H{args.dim}': partial(fit_ours, space=f'H{args.dim}')}
    if not args.no_peers:
        methods[f'E{args.dim}'] = partial(fit_ours, space=f'E{args.dim}')
        if importlib.util.find_spec('gensim'):
            methods['gensim'] = partial(fit_gensim, dim=args.dim, epochs=args.gensim_epochs)
    data = read_closure(args)
    train, *tests = split_pairs(data)
    print(
        f'{data.num_nodes:,} nodes and {data.num_edges:,} pairs. Of {tests[0].size(1):,} ', end=''
    )
    print(f'held-out pairs, the others do not imply {tests[1].size(1):,}.')
    print('| Method | CPU time | Reconstruction | Held out | Held out, not implied |')
    print('|---|---|---|---|---|')
    for name, fit in methods.items():
        fit(
            Data(edge_index=torch.stack([torch.arange(1, 30), torch.arange(29) // 5]), num_nodes=30)
        )
        start = time.process_time()
        result = fit(data)
        seconds, rankings = time.process_time() - start, [wpm.metrics.rank_ancestors(data, *result)]
        if not args.no_held_out:
            result = fit(train)
            rankings += [wpm.metrics.rank_ancestors(data, *result, pairs=test) for test in tests]
        cells = (
            f'mAP {each.mean_average_precision:.4f}, rank {each.mean_rank:.2f}' for each in rankings
        )
        print(f'| {name} | {seconds:.1f} s | {" | ".join(cells)} |', flush=True)


if __name__ == '__main__':
    main()
