"""The models on one fixed graph, compared with the same models on geoopt and the Gram form.

They have free weights, since the gate has its own cases. Losses include the backward pass.
"""

import torch
from graph_peers import create_sparse_matrix
from inputs import generate_interactions, generate_triples
from torch_peers import GeooptHyperML, GeooptRotH, GeooptSkipGram, GramSpace, select_top_unknown

from torch_geometric_wpm import nn

from .table import Run, add_case, create_inference_call, create_training_step, ids_match

PEER_NAME = 'geoopt and Gram form'
QUERY_COUNT, RELATION_COUNT, USER_COUNT = 200, 10, 1_000


def create_model_pair(model_class, peer_class, signature, *sizes, **options):
    """Our model and its peer with equal parameters, at the scale of trained ones."""
    ours = model_class(*sizes, signature, 'free', **options)
    peer = peer_class(*sizes, GramSpace(signature), 'free', **options)
    for parameter in ours.parameters():
        if parameter.dim() == 2:
            torch.nn.init.normal_(parameter, std=0.4 / ours.space.dim**0.5)
    peer.load_state_dict(ours.state_dict())
    return ours, peer


def create_run_pair(models, forward, backward=True, **options):
    ours, peer = (
        create_training_step(model, lambda model=model: forward(model))
        if backward
        else create_inference_call(forward, model)
        for model in models
    )
    return ours, Run(PEER_NAME, peer, **options)


def create_embedding_pair(size):
    return create_model_pair(nn.ProductEmbedding, nn.ProductEmbedding, 'H5 x S5', size)


@add_case('ProductEmbedding.loss ProductEmbedding.cdist', '64 rows', 'nodes', 100, 10_000)
def benchmark_embedding_loss(size):
    rows, target = torch.randint(size, (64,)), 1 + torch.rand(64, size)
    yield from create_run_pair(create_embedding_pair(size), lambda model: model.loss(rows, target))


@add_case('ProductEmbedding.dist ProductEmbedding.forward', 'with backward', 'pairs', 100, 50_000)
def benchmark_embedding_dist(size):
    pairs = torch.randint(size, (2, size))
    yield from create_run_pair(create_embedding_pair(size), lambda model: model.dist(*pairs))


def create_rot_h_pair(size):
    return create_model_pair(
        nn.ProductRotH, GeooptRotH, '(H32)^2', size, RELATION_COUNT, objective='logistic'
    )


def build_known_tail_mask(head, rel, known, size):
    """A sparse matrix with one row per query, which marks its tails in `known`."""
    index = torch.stack([known[0] * RELATION_COUNT + known[1], known[2]])
    matrix = create_sparse_matrix(index, (size * RELATION_COUNT, size))
    return matrix[(head * RELATION_COUNT + rel).numpy()]


@add_case('ProductRotH.loss', '500 triples', 'entities', 200, 40_000)
def benchmark_rot_h_loss(size):
    batch = generate_triples(size, RELATION_COUNT, 500)
    yield from create_run_pair(
        create_rot_h_pair(size), lambda model: model.loss(*batch), agrees=None
    )


@add_case('ProductRotH.forward', '', 'triples', 200, 20_000)
def benchmark_rot_h_scores(size):
    batch = generate_triples(size, RELATION_COUNT, size)
    yield from create_run_pair(create_rot_h_pair(size), lambda model: model(*batch), backward=False)


@add_case('ProductRotH.score_tails', f'{QUERY_COUNT} queries', 'entities', 200, 20_000)
def benchmark_score_tails(size):
    head, rel, _ = generate_triples(size, RELATION_COUNT, QUERY_COUNT)
    yield from create_run_pair(
        create_rot_h_pair(size), lambda model: model.score_tails(head, rel), backward=False
    )


@add_case('ProductRotH.predict_tails', f'{QUERY_COUNT} queries', 'entities', 200, 20_000)
def benchmark_predict_tails(size):
    (ours, peer), known = create_rot_h_pair(size), generate_triples(size, RELATION_COUNT, 3 * size)
    head, rel, _ = known[:, :QUERY_COUNT]

    def predict_with_peer():
        mask = build_known_tail_mask(head, rel, known, size)
        return select_top_unknown(
            lambda rows: peer.score_tails(head[rows], rel[rows]), QUERY_COUNT, mask
        )

    yield lambda: ours.predict_tails(head, rel, known=tuple(known))[1]
    yield Run(PEER_NAME, create_inference_call(predict_with_peer), ids_match)


def create_hyper_ml_pair(num_users, num_items, **options):
    pairs = generate_interactions(num_users, num_items)
    models = create_model_pair(
        nn.HyperML, GeooptHyperML, '(H16)^4', num_users, num_items, **options
    )
    for model in models:
        model.set_graph(pairs)
    return models, pairs


@add_case(
    'HyperML.loss', 'pull-push, 4,000 pairs', 'users and items', 50, 5_000, objective='pull_push'
)
@add_case('HyperML.loss', 'softmax, 4,000 pairs', 'users and items', 50, 5_000, objective='softmax')
def benchmark_hyper_ml_loss(size, objective):
    models, pairs = create_hyper_ml_pair(size, size, objective=objective)
    yield from create_run_pair(models, lambda model: model.loss(*pairs[:, :4_000]))


@add_case('HyperML.forward', '20 pairs a user', 'users and items', 50, 2_000)
def benchmark_hyper_ml_scores(size):
    models, pairs = create_hyper_ml_pair(size, size)
    yield from create_run_pair(models, lambda model: model(*pairs), backward=False)


@add_case('HyperML.recommend HyperML.score_items', f'{USER_COUNT:,} users', 'items', 50, 4_000)
def benchmark_recommend(size):
    (ours, peer), pairs = create_hyper_ml_pair(USER_COUNT, size)
    users, known = torch.arange(USER_COUNT), create_sparse_matrix(pairs, (USER_COUNT, size))
    yield ours.recommend
    recommend_with_peer = create_inference_call(
        select_top_unknown, lambda rows: peer.score_items(users[rows]), USER_COUNT, known
    )
    yield Run(PEER_NAME, recommend_with_peer, ids_match)


@add_case('HyperML.set_graph', 'gate', 'users and items', 50, 10_000)
def benchmark_hyper_ml_set_graph(size):
    model, pairs = nn.HyperML(size, size, '(H16)^4'), generate_interactions(size, size)
    yield lambda: model.set_graph(pairs)


@add_case('HyperML.loader', 'an epoch', 'users and items', 50, 10_000)
def benchmark_hyper_ml_loader(size):
    model, pairs = nn.HyperML(size, size, 'H2'), generate_interactions(size, size)
    yield lambda: list(model.loader(*pairs))


@add_case(
    'SkipGram.loss SkipGram.word_points SkipGram.context_points SkipGram.draw_negatives',
    '8,192 pairs',
    'words',
    200,
    20_000,
    method='loss',
)
@add_case('SkipGram.forward', '8,192 pairs, with backward', 'words', 200, 20_000, method='forward')
def benchmark_skip_gram(size, method):
    models = create_model_pair(nn.SkipGram, GeooptSkipGram, '(H10)^5', size)
    words, contexts = torch.randint(size, (2, 8_192))
    words = words[::8].repeat_interleave(8)  # One pair per context of a window.
    yield from create_run_pair(models, lambda model: getattr(model, method)(words, contexts))
