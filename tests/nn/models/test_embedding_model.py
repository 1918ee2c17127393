"""Properties of the three table models, over random spaces, options and batches with duplicates."""

import copy
import io
import math
import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import torch
from torch_geometric.nn import TransE

import torch_geometric_wpm as wpm
from torch_geometric_wpm.metrics import filtered_ranking, held_out_ranking
from torch_geometric_wpm.nn import FactorWeights, GraphWeights, HyperML, ProductRotH, SkipGram

MODELS = pytest.mark.parametrize('model_class', [ProductRotH, HyperML, SkipGram])
START_METHODS = sorted({'fork', 'spawn'} & {*multiprocessing.get_all_start_methods()})
SIGNS = {'H': -1, 'S': 1, 'E': 0}


def make_random_space(rng, sizes):
    """One of few layouts, since each has kernels of its own."""
    signature, p = rng.choice(
        [('H5 x S3 x E2', 2), ('H5 x S3 x E2', math.inf), ('(H1)^2 x S17', 1.5)]
    )
    kinds = wpm.ProductSpace(signature).signature.kinds
    return wpm.ProductSpace(signature, [SIGNS[kind] * rng.choice(sizes) for kind in kinds], p=p)


def make_random_case(
    model_class, seed, scale, weighting='free', space=None, sizes=(1e-12, 1e-4, 0.3, 1)
):
    """A model and a batch of strided ids. Small tables give repeats, self-loops and users who
    have every item, and large ones leave ids unused."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    space, size = space or make_random_space(rng, sizes), rng.choice([1, 2, 7, 40])
    options = {'weighting': weighting, 'num_negatives': rng.choice([1, 9])}
    if model_class is ProductRotH:
        for name in 'reciprocal', 'relation_weights', 'relation_curvatures', 'self_negatives':
            options[name] = rng.random() < 0.5
        objective = rng.choice(['softmax', 'logistic', 'adversarial'])
        model, counts = model_class(size, 3, space, objective=objective, **options), (size, 3, size)
    elif model_class is HyperML:
        counts = size, rng.choice([1, 2, 30])
        model = model_class(
            *counts, space, objective=rng.choice(['softmax', 'pull_push']), **options
        )
    else:
        model, counts = (
            model_class(size, space, theta=rng.choice([-5, 3, 50]), **options),
            (size, size),
        )
    shape, dtype = (rng.choice([1, 3, 70]), 2), rng.choice([torch.int32, torch.int64])
    batch = [torch.randint(count, shape, dtype=dtype)[:, 0] for count in counts]
    model.set_graph(torch.stack([batch[0], batch[-1]]))
    for table in get_tables(model):
        table.data = (scale / space.dim**0.5 * torch.randn(table.shape[::-1])).T
    return model, batch


def get_tables(model):
    return [parameter for name, parameter in model.named_parameters() if '_emb.' in name]


def compute_seeded_loss(model, batch):
    torch.manual_seed(1)
    return model.loss(*batch)


def compute_flat_gradient(value, model, **options):
    grads = torch.autograd.grad(value, [*model.parameters()], materialize_grads=True, **options)
    return torch.cat([grad.flatten() for grad in grads])


def assert_near(actual, expected, tolerance=2e-3):
    assert (actual - expected).abs().max() <= tolerance * (expected.abs().max() + 1e-3)


@MODELS
@pytest.mark.parametrize('seed', range(10))
def test_nothing_is_nan(model_class, seed):
    scale, weighting = [0, 1e-20, 0.3, 10, 1e8][seed % 5], ['gate', 'free', 'uniform'][seed % 3]
    model, batch = make_random_case(
        model_class, seed, scale, weighting, sizes=(1e-12, 1e-4, 1, 1e4)
    )
    model.to([torch.float32, torch.float64, torch.float32, torch.bfloat16][seed % 4])
    loss = model.loss(*batch)
    assert loss.isfinite() and compute_flat_gradient(loss, model).isfinite().all()
    assert model(*batch).isfinite().all()
    empty = [ids[:0] for ids in batch]
    assert model(*empty).shape == (0,)
    if model_class is ProductRotH:
        assert model.score_heads(*batch[1:]).isfinite().all()
        assert model.predict_heads(*empty[1:], k=1)[1].shape == (0, 1)
        head, rel, tail = (ids[:1] for ids in batch)
        with torch.no_grad():
            scores = model.eval().score_tails(head, rel)[0]
        rank = (1 + (scores > scores[tail]).sum() + (scores >= scores[tail]).sum()) / 2
        assert filtered_ranking(model, (head, rel, tail), [], side='tail').mean_rank == rank
    elif model_class is HyperML:
        assert model.recommend(empty[0], k=1).shape == (0, 1)
        assert not list(model.loader(*empty))
        pairs = torch.stack(batch)
        assert held_out_ranking(model.score_items, pairs, known=pairs, k=30).hit_ratio == 1
    else:
        words = wpm.WordEmbedding.from_model(model, [str(i) for i in range(model.num_words)])
        assert all(math.isfinite(score) for _, score in words.most_similar('0'))
        assert 'nan' not in repr(words)


@MODELS
@pytest.mark.parametrize('seed', range(6))
def test_the_kernels_have_the_loss_and_gradient_of_the_torch_path(model_class, seed):
    fused, batch = make_random_case(model_class, seed, 0.5)
    reference = copy.deepcopy(fused).double()
    actual, expected = compute_seeded_loss(fused, batch), compute_seeded_loss(reference, batch)
    assert_near(actual, expected, 1e-4)
    assert_near(compute_flat_gradient(actual, fused), compute_flat_gradient(expected, reference))


@MODELS
@pytest.mark.parametrize('seed', range(4))
def test_second_derivatives_match_finite_differences(model_class, seed):
    model, batch = make_random_case(model_class, seed, 0.5)
    if model_class is ProductRotH:
        model.objective = 'logistic'  # The others detach a part of their gradient.
    grad = compute_flat_gradient(compute_seeded_loss(model, batch), model, create_graph=True)
    direction = torch.randn_like(grad)
    reference, gradients = copy.deepcopy(model).double(), []
    start = torch.cat([parameter.detach().flatten() for parameter in reference.parameters()])
    for step in 1e-7, -1e-7:
        torch.nn.utils.vector_to_parameters(
            start + step * direction.double(), reference.parameters()
        )
        gradients.append(compute_flat_gradient(compute_seeded_loss(reference, batch), reference))
    assert_near(
        compute_flat_gradient(grad @ direction, model), (gradients[0] - gradients[1]) / 2e-7
    )


@MODELS
def test_functional_gradients(model_class):
    model, batch = make_random_case(model_class, 5, 0.5)
    grads = torch.func.grad(lambda given: torch.func.functional_call(model, given, (*batch,)).sum())
    actual = torch.cat([grad.flatten() for grad in grads(dict(model.named_parameters())).values()])
    assert_near(actual, compute_flat_gradient(model(*batch).sum(), model))


@MODELS
def test_trains_on_a_graph_set_in_inference_mode(model_class):
    model, batch = make_random_case(model_class, 5, 0.5, 'gate')
    expected = compute_seeded_loss(copy.deepcopy(model), batch)
    with torch.inference_mode():
        model.set_graph(torch.stack([batch[0], batch[-1]]))
        model(*batch)
    assert not any(buffer.is_inference() for buffer in model.buffers())
    loss = compute_seeded_loss(model, batch)
    assert loss == expected and compute_flat_gradient(loss, model).any()


@MODELS
def test_tables_of_another_shape_never_reach_a_kernel(model_class):
    model, batch = make_random_case(model_class, 0, 0.5, space=wpm.ProductSpace('H2 x S2'))
    wider, _ = make_random_case(model_class, 0, 0.5, space=wpm.ProductSpace('H40 x S2'))
    with pytest.raises(RuntimeError, match="of the space 'H40 x S2'"):
        model.load_state_dict(wider.state_dict(), assign=True)
    for table, other in zip(get_tables(model), get_tables(wider), strict=True):
        table.data = other.data
    with pytest.raises((ValueError, RuntimeError), match=r'\[..., 4\]|invalid for input'):
        model(*batch)


@pytest.mark.parametrize(
    ('make_model', 'message'),
    [
        (
            lambda flag: ProductRotH(5, 4 - 2 * flag, 'H2', 'free', reciprocal=flag),
            'reciprocal=False',
        ),
        (lambda flag: SkipGram(5, 'H2', 'free', theta=3 + flag), 'theta=3.0'),
        (lambda flag: GraphWeights(3 * flag, 2), 'in_channels=0'),
        (lambda flag: FactorWeights(2, refresh_every=1 + flag), 'refresh_every=1'),
    ],
)
def test_a_state_dict_with_another_meaning_is_refused(make_model, message):
    saved, other = (torch.nn.Sequential(make_model(flag)) for flag in (False, True))
    file = io.BytesIO()
    torch.save(saved.state_dict(), file)
    file.seek(0)
    state_dict = torch.load(file, weights_only=True)
    saved.load_state_dict(state_dict)
    with pytest.raises(RuntimeError, match=f'saved with .*{message}'):
        other.load_state_dict(state_dict)
    other.load_state_dict(dict(state_dict))  # As from version 0.2, which stored no options.


@MODELS
def test_concurrent_evaluation_changes_no_global_state(model_class):
    model, batch = make_random_case(model_class, 5, 0.5, 'gate')
    reference = copy.deepcopy(model)

    @torch.no_grad()
    def evaluate(model):
        if model_class is ProductRotH:
            return filtered_ranking(model, batch, known=[]).ranks
        return model.recommend(k=1) if model_class is HyperML else model(*batch)

    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(evaluate, [model] * 12))
    assert all(result.equal(evaluate(reference)) for result in results)
    assert torch.get_rng_state().equal(state) and torch.get_num_threads() == threads
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize('method', START_METHODS)
def test_models_and_a_corpus_work_in_subprocesses(method):
    cases = [
        make_random_case(model_class, 5, 0.5, 'gate')
        for model_class in (ProductRotH, HyperML, SkipGram)
    ]
    corpus = wpm.words.Corpus([list('abcabd')] * 20)
    with multiprocessing.get_context(method).Pool(1, torch.set_num_threads, [1]) as pool:
        for model, batch in cases:
            model.loss(*batch).backward()
            model.eval().requires_grad_(False)
            torch.testing.assert_close(pool.apply_async(model, batch).get(120), model(*batch))
        words = pool.apply_async(wpm.embed_words, [corpus, 'H2'], {'progress': False}).get(120)
    torch.testing.assert_close(words.points, wpm.embed_words(corpus, 'H2', progress=False).points)


def test_requests_beyond_memory_are_refused(monkeypatch):
    monkeypatch.setattr(psutil, 'virtual_memory', lambda: SimpleNamespace(total=10**8))
    size = 10_000
    ids, rel = torch.arange(size), torch.zeros(size, dtype=torch.long)
    graph = ProductRotH(size, 1, 'H2', 'free', reciprocal=False, num_negatives=size)
    softmax, pull_push = (
        HyperML(size, size, 'H2', 'free', objective, num_negatives=size)
        for objective in ('softmax', 'pull_push')
    )
    for remedy, request in [
        ('without gaps', lambda: ProductRotH(size**2, 1, 'H2')),
        ('without gaps', lambda: HyperML(size**2, 1, 'H2')),
        ('without gaps', lambda: SkipGram(size**2, 'H2')),
        ('predict_tails', lambda: graph.score_tails(ids, rel)),
        ('predict_heads', lambda: graph.score_heads(rel, ids)),
        ("Lower 'k'", lambda: graph.predict_tails(ids, rel, k=size)),
        (
            'batch_size',
            lambda: filtered_ranking(TransE(size, 1, 2), (ids, rel, ids), [], batch_size=size),
        ),
        ('in batches', lambda: graph(ids, rel[:, None], ids)),
        ('num_negatives', lambda: graph.loss(ids, rel, ids)),
        ('recommend', lambda: softmax.score_items(ids)),
        ("Lower 'k'", lambda: softmax.recommend(k=size, exclude_known=False)),
        ('batch_size', lambda: softmax.loss(ids, ids)),
        ('num_negatives', lambda: pull_push.loss(ids, ids)),
    ]:
        with pytest.raises(MemoryError, match=remedy):
            request()
