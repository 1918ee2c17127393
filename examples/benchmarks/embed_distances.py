"""Compares `embed_distances` with scikit-learn's MDS and pymde, in distortion and in CPU time."""

import argparse
import importlib.util
import time

import numpy as np
import torch
from inputs import generate_small_world
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_digits
from sklearn.manifold import MDS

import torch_geometric_wpm as wpm


def generate_matrices(size):
    yield 'digits', pdist(np.unique(load_digits().data[:size], axis=0))
    graph = wpm.graph.Adjacency.from_edge_index(generate_small_world(size).edge_index)
    yield 'small world', squareform(wpm.graph.shortest_paths(graph)).astype(float)


def fit_scikit_learn(distances, dim):
    model = MDS(dim, metric='precomputed', init='classical_mds', n_init=1, random_state=0)
    return pdist(model.fit_transform(squareform(distances)))


def fit_pymde(distances, dim):
    """With its default loss, the absolute error."""
    import pymde

    pymde.seed(0)
    problem = pymde.preserve_distances(pymde.Graph(squareform(distances)), dim)
    return pdist(problem.embed().numpy())


def fit_ours(distances, **options):
    emb = wpm.embed_distances(distances, progress=False, **options)
    return emb.dist(*torch.triu_indices(len(emb.points), len(emb.points), 1)).numpy()


def list_methods(dim):
    yield f'ours, E{dim}', lambda matrix: fit_ours(matrix, space=f'E{dim}')
    yield f'ours, E{dim}, effort 0.1', lambda matrix: fit_ours(matrix, space=f'E{dim}', effort=0.1)
    yield f'ours, dim={dim}', lambda matrix: fit_ours(matrix, dim=dim)
    yield 'scikit-learn', lambda matrix: fit_scikit_learn(matrix, dim)
    if importlib.util.find_spec('pymde'):
        yield 'pymde', lambda matrix: fit_pymde(matrix, dim)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('sizes', nargs='*', type=int, default=[200, 1500], help='up to 1,797')
    parser.add_argument('--dim', type=int, default=3)
    args = parser.parse_args()
    for _, fit in list_methods(args.dim):  # Loads the kernels and the peers.
        fit(pdist(np.random.default_rng(0).random((8, 4))))
    print('| matrix | items | method | D_avg | CPU time |')
    print('|---|---|---|---|---|')
    for size in args.sizes:
        for title, distances in generate_matrices(size):
            for method, fit in list_methods(args.dim):
                start = time.process_time()
                distortion = abs(fit(distances) / distances - 1).mean()
                seconds = time.process_time() - start
                print(
                    f'| {title} | {size:,} | {method} | {distortion:.4f} | {seconds:.2f} s |',
                    flush=True,
                )
