"""`fit_recommender` compared with implicit's ALS, and its queries and metrics with plain torch."""

import torch
from graph_peers import create_sparse_matrix
from inputs import generate_interactions

import torch_geometric_wpm as wpm

from .models import PEER_NAME, USER_COUNT, create_hyper_ml_pair
from .table import Run, add_case, create_inference_call

UNTIMED = {'only stores a result': 'RecommenderScore'}


def fit_als(pairs, size):
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, 'blas'):
        model = AlternatingLeastSquares(64, 30, 4, num_threads=torch.get_num_threads())
        model.fit(create_sparse_matrix(pairs, size).astype('float32'), show_progress=False)
    return model


def create_recommender(user_count, item_count):
    """An untrained one, since the time of a query does not depend on the points."""
    model = wpm.nn.HyperML(user_count, item_count, '(H16)^4', 'free', distance='chordal')
    torch.nn.init.normal_(model.item_emb.weight, std=0.1)
    torch.nn.init.normal_(model.user_emb.weight, std=0.1)
    model.set_graph(generate_interactions(user_count, item_count))
    rec = wpm.Recommender(model, map(str, range(user_count)), map(str, range(item_count)), 1)
    rec.find_similar_items('0')  # The first query computes the vectors.
    return rec


@add_case('fit_recommender', 'one regularisation', 'users and items', 50, 1_000)
def benchmark_fit_recommender(size):
    pairs = generate_interactions(size, size)
    yield lambda: wpm.fit_recommender(pairs, regularization=1, progress=False)
    import implicit  # noqa: F401

    yield Run("implicit's ALS", lambda: fit_als(pairs, (size, size)), None)


@add_case('Recommender.recommend', '', 'items', 1_000, 100_000, method='recommend')
@add_case(
    'Recommender.find_similar_items', '', 'items', 1_000, 100_000, method='find_similar_items'
)
def benchmark_single_query(size, method):
    rec = create_recommender(10, size)
    yield lambda: getattr(rec, method)('1')
    table = rec.model.item_emb.weight.detach()
    yield Run('`mv` and `topk` alone', lambda: (table @ table[1]).topk(10), None)


@add_case('Recommender.recommend_batch HyperML.compute_vectors', '1,000 users', 'items', 50, 4_000)
def benchmark_recommend_batch(size):
    yield create_recommender(USER_COUNT, size).recommend_batch


@add_case('Recommender.recommend_for_items', '10 items', 'items', 50, 100_000)
def benchmark_recommend_for_items(size):
    rec = create_recommender(10, size)
    rec.recommend_for_items([])
    yield lambda: rec.recommend_for_items(range(10))


@add_case('Recommender.evaluate', '1,000 pairs', 'items', 50, 4_000)
def benchmark_evaluate(size):
    rec, test = create_recommender(USER_COUNT, size), generate_interactions(USER_COUNT, size, 1)
    yield lambda: rec.evaluate(test)


@add_case('Recommender.save Recommender.load', '', 'users and items', 50, 20_000)
def benchmark_save_and_load(size):
    rec = create_recommender(size, size)
    yield lambda: (rec.save('recommender'), wpm.Recommender.load('recommender'))


def summarize_ranks(rank):
    return (rank <= 10).float().mean(), ((rank <= 10) / (rank + 1).log2()).mean()


def rank_with_torch(score_items, test, train):
    """`test` has one pair for each user."""
    scores = torch.cat([score_items(users) for users in test[0].split(256)])
    target_scores = scores.gather(1, test[1, :, None])
    scores[train[0], train[1]] = -torch.inf
    return summarize_ranks(1 + (scores > target_scores).count_nonzero(1))


@add_case('held_out_ranking', f'{USER_COUNT:,} users, all items', 'items', 200, 4_000)
def benchmark_full_ranking(size):
    (ours, peer), train = create_hyper_ml_pair(USER_COUNT, size)
    test = generate_interactions(USER_COUNT, size, 1)
    yield lambda: tuple(wpm.metrics.held_out_ranking(ours.score_items, test, known=train))
    yield Run(PEER_NAME, create_inference_call(rank_with_torch, peer.score_items, test, train))


@add_case('held_out_ranking', f'{USER_COUNT:,} users, 99 negatives', 'items', 200, 4_000)
def benchmark_sampled_ranking(size):
    ours, peer = create_hyper_ml_pair(USER_COUNT, size)[0]
    users, items = torch.arange(USER_COUNT), torch.randint(size, (USER_COUNT, 100))
    test, negatives = torch.stack([users, items[:, 0]]), items[:, 1:]
    yield lambda: tuple(wpm.metrics.held_out_ranking(ours.score_items, test, negatives=negatives))

    def compute_metrics():
        scores = torch.cat([peer.score_items(u).gather(1, items[u]) for u in users.split(256)])
        return summarize_ranks(1 + (scores > scores[:, :1]).count_nonzero(1))

    yield Run(PEER_NAME, create_inference_call(compute_metrics))


@add_case('held_out_ranking', f'{USER_COUNT:,} users, any scorer', 'items', 200, 4_000)
def benchmark_ranking_of_any_scorer(size):
    user_vectors, item_vectors = torch.randn(USER_COUNT, 16), torch.randn(size, 16)
    test, train = (generate_interactions(USER_COUNT, size, count) for count in (1, 20))

    def score_items(user):
        return user_vectors[user] @ item_vectors.T

    yield lambda: tuple(wpm.metrics.held_out_ranking(score_items, test, known=train))
    yield Run('torch', lambda: rank_with_torch(score_items, test, train))
