"""Quality and CPU time of recommenders beside a tuned ALS: the paper's table 5, and our defaults.

One item of each user is held out, and ranked among 99 sampled items and among all unseen ones.
Only the model `with-times` gets the times of the training pairs.
"""

import argparse
import functools
import time

import numpy as np
import scipy.sparse
import torch
from torch_geometric.data import HeteroData

import torch_geometric_wpm as wpm
from torch_geometric_wpm.metrics import held_out_ranking

# The kind of space, and the other options of `fit_recommender`.
RECOMMENDERS = {
    'default': ('product', {}),
    'with-times': ('product', {}),
    'quick': ('product', {'effort': 0.5}),
    'thorough': ('product', {'effort': 3}),
    'euclidean': ('E', {}),
    'gate': ('product', {'weighting': 'gate'}),
    'uniform': ('product', {'weighting': 'uniform'}),
}
# The same for `HyperML`, with geodesic distances and its own loss. The paper's is pull-push.
MODULES = {
    'cml': ('E', 'uniform', 'pull_push'),
    'hyperml': ('H', 'uniform', 'pull_push'),
    'pull-push-uniform': ('product', 'uniform', 'pull_push'),
    'pull-push-gate': ('product', 'gate', 'pull_push'),
    'softmax-euclidean': ('E', 'uniform', 'softmax'),
    'softmax-hyperbolic': ('H', 'uniform', 'softmax'),
    'softmax-uniform': ('product', 'uniform', 'softmax'),
    'softmax-free': ('product', 'free', 'softmax'),
    'softmax-gate': ('product', 'gate', 'softmax'),
}
MODEL_GROUPS = {'paper': ['popularity', 'als', *MODULES]}
MODULE_EPOCHS = {'pull_push': (15, 10), 'softmax': (20, 50)}  # Below and above 500,000 pairs.
# Regularisation and confidence. The pair with the best validation NDCG is used.
ALS_SETTINGS = [(3, 10), (10, 2), (10, 20), (30, 4), (30, 60), (60, 8)]


def create_matrix(split, pairs):
    entries = np.ones(pairs.size(1), np.float32), tuple(pairs.numpy())
    return scipy.sparse.csr_matrix(entries, (split.num_users, split.num_items))


def fit_popularity(split, pairs, seed):
    counts = pairs[1].bincount(minlength=split.num_items).float()
    return lambda user: counts.expand(len(user), -1)


def fit_als(dim, settings, split, pairs, seed):
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, 'blas'):
        options = {'num_threads': torch.get_num_threads(), 'random_state': seed}
        model = AlternatingLeastSquares(dim, *settings, **options)
        model.fit(create_matrix(split, pairs), show_progress=False)
    users, items = torch.from_numpy(model.user_factors), torch.from_numpy(model.item_factors)
    return lambda user: users[user] @ items.T


def tune_als(dim, split):
    def compute_validation_ndcg(settings):
        score_items = fit_als(dim, settings, split, split.train, 0)
        return held_out_ranking(score_items, split.val, negatives=split.val_negatives).ndcg

    return max(ALS_SETTINGS, key=compute_validation_ndcg)


def fit_recommender(options, split, pairs, seed):
    matrix = create_matrix(split, pairs)
    return wpm.fit_recommender(matrix, seed=seed, progress=False, **options).model.score_items


def fit_recommender_with_times(options, split, pairs, seed):
    """`pairs` are the training pairs followed by the validation pairs."""
    data = HeteroData(user={'num_nodes': split.num_users}, item={'num_nodes': split.num_items})
    times = torch.cat([split.train_time, split.val_time])
    data['user', 'rates', 'item'].update({'edge_index': pairs, 'time': times})
    return wpm.fit_recommender(data, seed=seed, progress=False, **options).model.score_items


def fit_module(options, split, pairs, seed):
    torch.manual_seed(seed)
    model = wpm.nn.HyperML(split.num_users, split.num_items, *options)
    model.set_graph(pairs)
    loader = model.loader(*pairs)
    epoch_count = MODULE_EPOCHS[model.objective][pairs.size(1) > 500_000]
    optimizer = torch.optim.Adam(model.param_groups(), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epoch_count * len(loader))
    for _ in range(epoch_count):
        for user, item in loader:
            optimizer.zero_grad()
            model.loss(user, item).backward()
            optimizer.step()
            schedule.step()
    return model.eval().score_items


def format_signature(kind, dim, factor_count):
    return f'(H{dim // factor_count})^{factor_count}' if kind == 'product' else f'{kind}{dim}'


def create_fit_function(name, split, dim, factor_count):
    if name == 'als':
        print(f'ALS has the regularisation and confidence {(settings := tune_als(dim, split))}')
        return functools.partial(fit_als, dim, settings)
    if name in RECOMMENDERS:
        kind, options = RECOMMENDERS[name]
        options = {**options, 'space': format_signature(kind, dim, factor_count)}
        fit_recommender({**options, 'effort': 0.01}, split, split.val, 0)  # Compiles.
        fit = fit_recommender_with_times if name == 'with-times' else fit_recommender
        return functools.partial(fit, options)
    if name in MODULES:
        kind, *options = MODULES[name]
        return functools.partial(fit_module, (format_signature(kind, dim, factor_count), *options))
    return fit_popularity


def measure_model(fit, split, seed):
    pairs = torch.cat([split.train, split.val], dim=1)  # The settings are chosen by now.
    start = time.process_time()
    score_items = fit(split, pairs, seed)
    seconds = time.process_time() - start
    sampled = held_out_ranking(score_items, split.test, negatives=split.test_negatives)
    return *sampled, *held_out_ranking(score_items, split.test, known=pairs), seconds


def load_split(source, root, hold_out):
    if source == 'lastfm':
        return wpm.datasets.load_lastfm(root)
    hold_out = hold_out or ('ncf' if source == 'ml-1m' else 'latest')
    return wpm.datasets.load_movielens(root, source, hold_out)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add, data_sets = parser.add_argument, ['ml-1m', 'ml-100k', 'lastfm']
    add('--data', nargs='+', choices=data_sets, default=data_sets)
    add('--root', default='data', help='the directory of the data sets')
    add('--hold-out', choices=['latest', 'random'], help="each MovieLens user's test item")
    models = ['popularity', 'als', *RECOMMENDERS, *MODULES, *MODEL_GROUPS]
    default_models = ['popularity', 'als', 'default', 'euclidean']
    add('--models', nargs='+', choices=models, default=default_models)
    add('--dims', nargs='+', type=int, default=[64], help='the dimensions to compare at')
    add('--factors', type=int, default=4, help='the number of hyperbolic factors of a product')
    add('--seeds', type=int, default=1, help='the number of runs to average')
    args = parser.parse_args()
    if min(args.factors, *args.dims) < 1 or any(dim % args.factors for dim in args.dims):
        parser.error('each of --dims must be a positive multiple of --factors')

    for source in args.data:
        split = load_split(source, args.root, args.hold_out)
        names = [name for group in args.models for name in MODEL_GROUPS.get(group, [group])]
        if 'with-times' in names and split.train_time is None:
            print(f'The split of {source} has no times, so with-times is skipped')
            names.remove('with-times')
        for dim in args.dims:
            fits = {name: create_fit_function(name, split, dim, args.factors) for name in names}
            runs = [
                [measure_model(fit, split, seed) for fit in fits.values()]
                for seed in range(args.seeds)
            ]
            print(f'| {source}, dimension {dim} | Sampled HR@10 / NDCG@10 | Full | CPU time |')
            for name, row in zip(fits, np.mean(runs, 0), strict=True):
                print('| {} | {:.3f} / {:.3f} | {:.3f} / {:.3f} | {:.1f} s |'.format(name, *row))


if __name__ == '__main__':
    main()
