import copy
import io
import math
import subprocess
import sys
from pathlib import Path

import geoopt
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import KGEModel

from torch_geometric_wpm import ProductSpace
from torch_geometric_wpm.metrics import filtered_ranking
from torch_geometric_wpm.nn import ProductRotH
from torch_geometric_wpm.nn.kge import _rot_h_objectives, _rot_h_scorer

NODES, RELATIONS = 23, 4
VARIANTS = [
    {},
    {'reciprocal': False},
    {'relation_weights': True, 'relation_curvatures': True},
    {'reciprocal': False, 'relation_weights': True, 'relation_curvatures': True},
]


def make_triples(count=40):
    return tuple(torch.randint(size, (count,)) for size in (NODES, RELATIONS, NODES))


def make_random_model(space='H5 x S4 x E3', weighting='free', **options):
    model = ProductRotH(NODES, RELATIONS, space, weighting, **options)
    model.set_graph(torch.stack(make_triples()[::2]))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def make_ring(size=NODES):
    """Relation 0 leads to the next entity, and relation 1 to the one after."""
    head, rel = torch.arange(size).repeat(2), torch.arange(2).repeat_interleave(size)
    return head, rel, (head + 1 + rel) % size


def compute_geoopt_score(model, h, r, t):
    """Equations 14 and 15 for one triple, a factor at a time."""
    score = model.node_bias.weight[h, 0] + model.node_bias.weight[t, 1]
    angles, bounds = iter(model.rel_angle[r]), model.space.signature.bounds
    for k in range(model.space.num_factors):
        kappa, weight = model.space.curvature[k], model.factor_weights()[0][k]
        if model.rel_log_weight is not None:
            kappa = kappa * model.rel_log_curvature[r, k].exp()
            weight = weight * model.rel_log_weight[r, k].exp()
        ops, part = geoopt.manifolds.stereographic.math, slice(bounds[k], bounds[k + 1])
        vectors = *model.node_emb.weight[[h, t]], *model.rel_emb.weight[r].chunk(2)
        head, tail, alpha, beta = (ops.expmap0(u[part], k=kappa) for u in vectors)
        factor_angles = [next(angles) for _ in range(len(head) // 2)]
        blocks = [
            torch.stack([a.cos(), -a.sin(), a.sin(), a.cos()]).view(2, 2) for a in factor_angles
        ]
        rotation = torch.block_diag(*blocks, torch.eye(len(head) % 2).to(head))
        query = ops.mobius_add(rotation @ ops.mobius_add(head, alpha, k=kappa), beta, k=kappa)
        score = score - weight * ops.dist(query, tail, k=kappa) ** 2
    return score


@pytest.mark.parametrize('options', VARIANTS[::2])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_scores_and_gradients_match_geoopt(options, dtype, device):
    model, batch = make_random_model(**options).to(dtype), make_triples(6)
    oracle = copy.deepcopy(model).double()
    rows = torch.stack(batch).t().tolist()
    actual, expected = (
        model.to(device)(*(ids.to(device) for ids in batch)).cpu(),
        torch.stack([compute_geoopt_score(oracle, *row) for row in rows]),
    )
    (actual.sum() + expected.sum()).backward()
    close = {'rtol': 2e-4, 'atol': 2e-4, 'check_dtype': False, 'check_device': False}
    torch.testing.assert_close(actual, expected, **close)
    for actual, other in zip(model.parameters(), oracle.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, other.grad, **close)


@pytest.mark.parametrize('options', VARIANTS)
@pytest.mark.parametrize('min_block', [0, 10**6])
def test_blocks_match_triples(options, min_block, monkeypatch):
    monkeypatch.setattr(_rot_h_scorer, '_MIN_BLOCK_PAIRS', min_block)
    model, (head, rel, tail), all_entities = (
        make_random_model(**options),
        make_triples(),
        torch.arange(NODES),
    )
    tails = model(head[:, None], rel[:, None], all_entities)
    torch.testing.assert_close(model.score_tails(head, rel), tails, rtol=1e-4, atol=1e-4)
    if model.reciprocal:
        inverse = copy.deepcopy(model)
        for name, parameter in inverse.named_parameters():
            if name.startswith('rel_'):
                parameter.data = parameter.data.roll(RELATIONS, 0)
        heads = inverse(tail[:, None], rel[:, None], all_entities)
    else:
        heads = model(all_entities, rel[:, None], tail[:, None])
    torch.testing.assert_close(model.score_heads(rel, tail), heads, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize('options', VARIANTS)
@pytest.mark.parametrize('objective', ['softmax', 'adversarial', 'logistic'])
def test_loss_when_every_entity_is_sampled(options, objective, device, monkeypatch):
    settings = {'objective': objective, 'num_negatives': NODES, 'self_negatives': False, 'pull': 0}
    model = make_random_model(**options, **settings).to(device)
    head, rel, tail = (ids.to(device) for ids in make_triples(41))  # The last group is padded.
    monkeypatch.setattr(_rot_h_objectives, '_QUERIES_PER_SAMPLE', 16)
    monkeypatch.setattr(
        torch, 'randint', lambda high, size, device: torch.rand(*size, device=device).argsort(dim=1)
    )
    scores = torch.cat([model.score_tails(head, rel), model.score_heads(rel, tail)])
    answer = torch.cat([tail, head])
    if objective == 'softmax':
        expected = F.cross_entropy(scores, answer)
    elif objective == 'adversarial':
        is_true = F.one_hot(answer, NODES).bool()
        negative = scores[~is_true].view(len(answer), -1) + 3
        hard = ((0.7 * negative).softmax(1) * F.logsigmoid(-negative)).sum(1)
        expected = -(F.logsigmoid(scores[is_true] + 3) + hard).mean()
    else:
        expected = NODES * F.binary_cross_entropy_with_logits(
            scores, F.one_hot(answer, NODES).float()
        )
    torch.testing.assert_close(model.loss(head, rel, tail), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize('objective', ['softmax', 'adversarial', 'logistic'])
def test_a_query_without_negatives_has_finite_gradients(objective):
    model, zero = ProductRotH(1, 1, 'H2', 'free', objective=objective), torch.tensor([0])
    model.loss(zero, zero, zero).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_softmax_has_the_gradient_of_its_formula(device):
    model = make_random_model(num_negatives=7, pull=0.3).to(device)
    head, rel, tail = (ids.to(device) for ids in make_triples())
    torch.manual_seed(1)
    loss = model.loss(head, rel, tail)
    torch.manual_seed(1)
    negative = torch.randint(NODES, (1, 7), device=device)

    def score_queries(model):
        return torch.cat([model.score_tails(head, rel), model.score_heads(rel, tail)])

    anchor, answer = torch.cat([head, tail])[:, None], torch.cat([tail, head])[:, None]
    scores, bias = score_queries(model), model.node_bias.weight
    positive = scores.gather(1, answer)
    own = (scores.gather(1, anchor) + math.log(5)).where(anchor != answer, -math.inf)
    sampled = (scores[:, negative[0]] + math.log(NODES / 7)).where(negative != answer, -math.inf)
    expected = torch.cat([positive, own, sampled], 1).logsumexp(1, keepdim=True) - positive
    expected = (expected + 0.3 * (bias[anchor, 0] + bias[answer, 1] - positive)).mean()
    actual, expected = (
        (x, torch.autograd.grad(x, [*model.parameters()])) for x in (loss, expected)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize('options', VARIANTS[::3])
def test_the_softmax_passes_gradcheck(options, check_loss_gradient):
    check_loss_gradient(make_random_model('H2 x S2', num_negatives=5, **options), make_triples(6))


def test_the_softmax_is_exact_for_scores_beyond_the_range_of_exp():
    model = ProductRotH(3, 1, 'E1', 'uniform', num_negatives=60, self_negatives=False, pull=0)
    model.rel_emb.weight.data.zero_()
    model.node_emb.weight.data = torch.tensor([[0.0], [30], [-10]])
    torch.manual_seed(1)
    loss = model.loss(*torch.tensor([[0], [0], [1]]))
    torch.manual_seed(1)
    counts = torch.randint(3, (60,)).bincount()
    # Each anchor is its own best negative, 60² above the answer.
    assert loss.item() == pytest.approx(3600 + (counts[:2] / 20).log().mean().item(), abs=1e-3)


@pytest.mark.parametrize('options', VARIANTS[1:3])
@pytest.mark.parametrize('objective', ['softmax', 'adversarial'])
def test_static_shapes_give_the_same_loss(options, objective, monkeypatch):
    model, batch, results = make_random_model(objective=objective, **options), make_triples(300), []
    for is_readable in True, False:
        monkeypatch.setattr(_rot_h_objectives, 'can_check_values', lambda _, x=is_readable: x)
        torch.manual_seed(1)
        loss = model.loss(*batch)
        results.append((loss, torch.autograd.grad(loss, [*model.parameters()])))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def test_given_weights_replace_the_gate():
    model, batch = make_random_model(weighting='gate'), make_triples()
    torch.manual_seed(1)
    expected = model.loss(*batch)
    weight, gate_loss = model.factor_weights()
    torch.manual_seed(1)
    torch.testing.assert_close(model.loss(*batch, factor_weight=weight) + gate_loss, expected)
    with pytest.raises(ValueError, match=r"'factor_weight' must be \[3\]"):
        model.loss(*batch, factor_weight=weight[:2])


@pytest.mark.parametrize(
    ('options', 'expected'), [({}, 0.12), ({'objective': 'logistic'}, 0.02), ({'pull': 0}, 0)]
)
def test_the_default_pull_depends_on_the_objective(options, expected):
    assert ProductRotH(3, 1, 'H2', 'uniform', **options).pull == expected


def test_pull_and_self_negatives():
    model, (head, rel, tail) = (
        make_random_model(reciprocal=False, objective='logistic'),
        make_triples(),
    )

    def compute_loss(pull, self_negatives):
        torch.manual_seed(1)
        model.pull, model.self_negatives = pull, self_negatives
        return model.loss(head, rel, tail)

    bias = model.node_bias.weight
    dist2 = bias[head, 0] + bias[tail, 1] - model(head, rel, tail)
    torch.testing.assert_close(compute_loss(0.5, False) - compute_loss(0, False), dist2.mean() / 2)
    self_loss = sum(F.softplus(model(end, rel, end)) * (head != tail) for end in (head, tail))
    torch.testing.assert_close(
        compute_loss(0, True) - compute_loss(0, False), 0.05 * self_loss.mean() / 2
    )


@pytest.mark.parametrize(
    'options',
    [
        {},
        {'weighting': 'uniform', 'objective': 'logistic', 'num_negatives': 8},
        {'weighting': 'free', **VARIANTS[3]},
    ],
)
def test_learns_in_the_loop_of_pyg(options):
    model, data = ProductRotH(NODES, 2, 'H4 x S4 x E4', **options), make_ring()
    assert isinstance(model, KGEModel)
    model.set_graph(torch.stack(data[::2]))
    before = copy.deepcopy(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(70):
        for batch in model.loader(*data, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            model.loss(*batch).backward()
            optimizer.step()
    assert model.eval().test(*data, batch_size=100, k=3, log=False)[2] > 0.9
    assert filtered_ranking(model, data, known=[]).mrr > 0.8
    for old, new in zip(before.parameters(), model.parameters(), strict=True):
        assert not old.equal(new)


@pytest.mark.parametrize('options', VARIANTS)
def test_sparse_gradients_equal_dense_ones(options):
    models, batch = [], make_triples(3)
    for sparse in False, True:
        torch.manual_seed(1)
        models.append(make_random_model(sparse=sparse, num_negatives=2, **options))
        models[-1].loss(*batch).backward()
    dense, sparse = models
    assert all(parameter.grad.is_sparse for parameter in sparse.entity_parameters())
    assert not any(parameter.grad.is_sparse for parameter in sparse.shared_parameters())
    for actual, expected in zip(sparse.parameters(), dense.parameters(), strict=True):
        torch.testing.assert_close(actual.grad.to_dense(), expected.grad)

    torch.optim.SparseAdam(sparse.entity_parameters()).step()
    is_updated = (sparse.node_emb.weight != dense.node_emb.weight).any(1)
    assert is_updated.equal(dense.node_emb.weight.grad.any(1)) and not is_updated.all()


def test_a_sparse_step_allocates_nothing_as_large_as_the_graph():
    model = ProductRotH(50_021, 2, 'H2 x S2', sparse=True)
    model.set_graph(torch.stack(make_ring()[::2]))
    model.loss(*make_ring()).backward()  # The gate's refresh.
    model.zero_grad()
    with torch.profiler.profile(profile_memory=True) as profile:
        model.loss(*make_ring()).backward()
    largest = max(event.cpu_memory_usage for event in profile.events())
    assert 0 < largest < 4 * model.num_nodes


@pytest.mark.skipif(sys.platform != 'linux', reason='the worker forks')
def test_distributed_data_parallel(tmp_path):
    worker = Path(__file__).with_name('rot_h_ddp_worker.py')
    subprocess.run([sys.executable, worker, tmp_path], check=True, timeout=300)
    ranks = [torch.load(tmp_path / f'{rank}.pt', weights_only=True) for rank in range(2)]
    for first, second in zip(*ranks, strict=True):
        mean = [(a + b) / 2 for a, b in zip(first['local'], second['local'], strict=True)]
        torch.testing.assert_close(first['mean'], mean)
        torch.testing.assert_close(first['state'], second['state'])


@pytest.mark.parametrize('weighting', ['gate', 'free', 'uniform'])
def test_a_reloaded_model_scores_identically_without_its_graph(weighting):
    model, batch, file = (
        make_random_model(weighting=weighting, **VARIANTS[2]).eval(),
        make_triples(),
        io.BytesIO(),
    )
    torch.save(model.state_dict(), file)
    file.seek(0)
    loaded = ProductRotH(NODES, RELATIONS, 'H5 x S4 x E3', weighting, **VARIANTS[2]).eval()
    loaded.load_state_dict(torch.load(file, weights_only=True))
    assert loaded(*batch).equal(model(*batch))
    assert loaded.score_heads(*batch[1:]).equal(model.score_heads(*batch[1:]))
    assert loaded.weight.equal(model.weight)


@pytest.mark.parametrize('options', VARIANTS[:2])
def test_predictions_exclude_known_triples(options):
    model, known = make_random_model(**options), make_triples(300)
    head, rel, tail = (column[:9] for column in known)
    is_known = torch.zeros(NODES, RELATIONS, NODES, dtype=torch.bool)
    is_known[known] = True
    tails = model.score_tails(head, rel).masked_fill(is_known[head, rel], -math.inf)
    heads = model.score_heads(rel, tail).masked_fill(is_known[:, rel, tail].t(), -math.inf)
    for actual, scores in [
        (model.predict_tails(head, rel, 5, known, batch_size=4), tails),
        (model.predict_heads(rel, tail, 5, [known]), heads),
        (model.predict_tails(head, rel, 5), model.score_tails(head, rel)),
    ]:
        torch.testing.assert_close(actual, tuple(scores.topk(5)))
    assert model.predict_tails(head[:0], rel[:0], k=2)[1].shape == (0, 2)
    assert model.predict_heads(rel[:0], tail[:0], k=2)[1].shape == (0, 2)


@pytest.mark.parametrize('space', ['(E1)^3', ProductSpace('H3 x S2', p=1)])
def test_unusual_spaces_and_int32_ids(space):
    model, batch = make_random_model(space), make_triples()
    small = [column.int() for column in batch]
    expected = model.score_tails(*small[:2]).gather(1, batch[2][:, None])[:, 0]
    torch.testing.assert_close(model(*small), expected)
    model.loss(*small).backward()
    assert model.node_emb.weight.grad.isfinite().all()


def test_compiles_to_one_graph():
    model, batch = make_random_model('H2 x E2'), make_triples()
    compiled = torch.compile(model, fullgraph=True, backend='eager')
    torch.testing.assert_close(compiled(*batch), model(*batch))
    batch[1][0] = RELATIONS  # The row of an inverse relation.
    with pytest.raises(RuntimeError, match="'rel_type' is out of range"):
        compiled(*batch)


def test_predictions_are_padded_with_an_index_out_of_range():
    model, zero = ProductRotH(3, 1, 'H2', 'uniform'), torch.zeros(2, dtype=torch.long)
    score, tail = model.predict_tails(zero[:1], zero[:1], 3, (zero, zero, torch.tensor([0, 2])))
    assert tail.tolist() == [[1, 3, 3]] and score[0, 1:].tolist() == [-math.inf] * 2


def test_reset_parameters_and_repr():
    model = make_random_model(**VARIANTS[2])
    model.reset_parameters()
    assert model(*make_triples()).abs().max() < 0.01
    assert model.space.curvature.tolist() == [-1, 1, 0]
    assert not model.rel_log_weight.any() and not model.factor_weights.logits.any()
    assert repr(model) == "ProductRotH(23, num_relations=4, space='H5 x S4 x E3', weighting='free')"


@pytest.mark.parametrize(
    ('column', 'value', 'message'),
    [
        (0, -1, "'head_index' must hold ids from 0 to 22, got -1"),
        (1, RELATIONS, "'rel_type' must hold ids from 0 to 3, got 4"),
        (2, NODES, "'tail_index' must hold ids from 0 to 22, got 23"),
    ],
)
def test_ids_out_of_range(column, value, message):
    model, batch = make_random_model(), make_triples()
    batch[column][7] = value
    query = model.predict_tails if column == 0 else model.predict_heads
    for call in model, model.loss, lambda *ids: query(*(ids[:2] if column == 0 else ids[1:])):
        with pytest.raises(IndexError, match=message):
            call(*batch)


def test_other_bad_input():
    model, (head, rel, tail) = make_random_model(), make_triples()
    with pytest.raises(RuntimeError, match='set_graph'):
        ProductRotH(NODES, RELATIONS, 'H2 x S2').loss(head, rel, tail)
    with pytest.raises(IndexError, match='edge_index'):
        model.set_graph(torch.tensor([[0], [NODES]]))
    with pytest.raises(TypeError, match='int64'):
        model(head.float(), rel, tail)
    with pytest.raises(ValueError, match='one length'):
        model.loss(head, rel[1:], tail)
    with pytest.raises(ValueError, match='at least one triple'):
        model.loss(head[:0], rel[:0], tail[:0])
    with pytest.raises(ValueError, match="'k'"):
        model.predict_tails(head, rel, k=NODES + 1)
    for name, value in {'objective': 'x', 'weighting': 'x', 'num_negatives': 0, 'pull': -1}.items():
        with pytest.raises(ValueError, match=name):
            ProductRotH(NODES, RELATIONS, 'H2', **{name: value})


@pytest.mark.parametrize(('curvature', 'scale'), [(1, -0.0), (1, 5), (1, 1e6), (1e-12, 1e8)])
def test_extreme_vectors_stay_in_the_space_with_finite_gradients(curvature, scale):
    space = ProductSpace('H5 x S4 x E3', [-curvature, curvature, 0])
    model, (head, rel, tail) = make_random_model(space), make_triples(200)
    for table in model.node_emb, model.rel_emb:
        table.weight.data = scale * torch.rand_like(table.weight)
    assert space.check_point_on_manifold(model._embed_queries(head, rel, 'tail')[0].x)
    model.loss(head, rel, tail).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
