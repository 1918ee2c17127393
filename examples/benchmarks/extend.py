"""Compares `Embedding.extend` with a new fit, when a tenth of a graph's nodes are new."""

import argparse
import time

import networkx as nx
import numpy as np

import torch_geometric_wpm as wpm


def generate_graphs(size):
    """Yields a title, the graph before it grows, and the whole graph."""
    graph = nx.random_labeled_tree(size, seed=0)
    yield 'random tree', remove_nodes(graph, size // 10), graph
    graph = nx.barabasi_albert_graph(size, 2, seed=0)
    yield 'preferential attachment', graph.subgraph(range(size - size // 10)), graph
    graph = nx.random_geometric_graph(size, 1.7 / size**0.5, seed=0)
    yield 'geometric', remove_nodes(graph, size // 10), graph


def remove_nodes(graph, count):
    """Removes random nodes, none of which disconnects the graph."""
    graph, rng = graph.copy(), np.random.default_rng(0)
    for _ in range(count):
        candidates = sorted(set(graph).difference(nx.articulation_points(graph)))
        graph.remove_node(rng.choice(candidates))
    return graph


def compute_old_distortion(emb, graph, old_nodes):
    """The distortion between old nodes, which `extend` cannot change."""
    paths = nx.floyd_warshall_numpy(graph, range(len(graph)))[np.ix_(old_nodes, old_nodes)]
    is_pair, index = (paths > 0) & (paths < np.inf), emb.index(old_nodes)
    return abs(emb.dist(index[:, None], index).numpy()[is_pair] / paths[is_pair] - 1).mean()


def measure_call(function, *args):
    start = time.process_time()
    return function(*args, progress=False), time.process_time() - start


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('sizes', nargs='*', type=int, default=[100, 1000])
    parser.add_argument('--space', default='H5 x S5')
    args = parser.parse_args()
    wpm.embed(nx.path_graph(5), args.space, effort=0.01).extend(nx.path_graph(6))  # Loads kernels.
    print('| graph | nodes | new fit: D_avg | CPU time | extend: D_avg | CPU time | old pairs |')
    print('|---|---|---|---|---|---|---|')
    for size in args.sizes:
        for title, old_graph, graph in generate_graphs(size):
            emb = wpm.embed(old_graph, args.space, progress=False)
            runs = measure_call(wpm.embed, graph, args.space), measure_call(emb.extend, graph)
            cells = (f'{result.distortion:.4f} | {seconds:.2f} s' for result, seconds in runs)
            old = compute_old_distortion(runs[1][0], graph, list(old_graph))
            print(f'| {title} | {size:,} |', ' | '.join(cells), f'| {old:.4f} |', flush=True)
