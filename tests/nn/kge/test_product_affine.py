import collections
import copy
import math

import geoopt
import pytest
import torch
import torch.nn.functional as F

from torch_geometric_wpm import ProductSpace
from torch_geometric_wpm.metrics import filtered_ranking
from torch_geometric_wpm.nn import ProductAffine
from torch_geometric_wpm.nn.kge import _relation_matmul, product_affine

NODES, RELATIONS = 23, 4


def make_triples(count=40):
    return tuple(torch.randint(size, (count,)) for size in (NODES, RELATIONS, NODES))


def make_random_model(space='H5 x S4 x E3', **options):
    model = ProductAffine(NODES, RELATIONS, space, **options)
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    return model


def compute_geoopt_score(model, anchor, rel, answer, is_inverse):
    """The docstring's formula, with chords from geoopt's geodesic distances."""
    row, bounds = 2 * rel + is_inverse, model.space.signature.bounds
    matrix = torch.eye(model.space.dim, dtype=torch.float64)
    for k in range(model.space.num_factors):
        for i in range(bounds[k], bounds[k + 1] - 1, 2):
            angle = (model.rel_angle[rel, i] - model.rel_angle[rel, i + 1]) / 2 * (-1) ** is_inverse
            entries = [angle.cos(), -angle.sin(), angle.sin(), angle.cos()]
            matrix[i : i + 2, i : i + 2] = torch.stack(entries).view(2, 2)
    head, tail = model.node_emb.weight[[anchor, answer]]
    query, dist2 = head @ (matrix + model.rel_matrix[row]) + model.rel_emb.weight[row], 0
    for k, kappa in enumerate(model.space.curvature):
        oracle, root = geoopt.manifolds.stereographic.math, kappa.abs().sqrt()
        x, y = (oracle.expmap0(v[bounds[k] : bounds[k + 1]], k=kappa) for v in (query, tail))
        chord = oracle.dist(x, y, k=kappa)
        if kappa != 0:
            chord = 2 * (torch.sin if kappa > 0 else torch.sinh)(root * chord / 2) / root
        dist2 += model.rel_log_weight[row, k].exp() * chord**2
    bias = model.node_bias.weight[answer, 0] + model.rel_loop_bias[row] * (anchor == answer)
    return bias - model.exponent * (dist2 / model.exponent).log1p()


@torch.no_grad()
def test_scores_match_geoopt(device):
    model, batch = make_random_model(), make_triples(8)
    batch[2][0] = batch[0][0]
    oracle, rows = copy.deepcopy(model).double(), torch.stack(batch).T.tolist()
    tails = torch.stack([compute_geoopt_score(oracle, h, r, t, 0) for h, r, t in rows])
    heads = torch.stack([compute_geoopt_score(oracle, t, r, h, 1) for h, r, t in rows])
    head, rel, tail = (ids.to(device) for ids in batch)
    for actual, expected in [
        (model.to(device)(head, rel, tail), tails),
        (model.score_tails(head, rel)[range(8), tail], tails),
        (model.score_heads(rel, tail)[range(8), head], heads),
    ]:
        torch.testing.assert_close(actual.cpu().double(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize('is_readable', [True, False])
def test_chunked_matrix_products(is_readable, monkeypatch):
    monkeypatch.setattr(_relation_matmul, 'can_check_values', lambda _: is_readable)
    x, matrices, relation = torch.randn(300, 3), torch.randn(9, 3, 3), torch.randint(4, (300,)) * 2
    actual = _relation_matmul.multiply_by_relation(x, matrices, relation)
    torch.testing.assert_close(actual, torch.einsum('ni,nij->nj', x, matrices[relation]))


def test_the_loss_is_the_cross_entropy_and_its_sample_is_unbiased(device, monkeypatch):
    model = make_random_model(pull=0).to(device)
    head, rel, tail = batch = [ids.to(device) for ids in make_triples(41)]
    scores = torch.cat([model.score_tails(head, rel), model.score_heads(rel, tail)])
    expected = F.cross_entropy(scores, torch.cat([tail, head]), reduction='none')
    torch.testing.assert_close(model.loss(*batch), expected.mean())

    monkeypatch.setattr(product_affine, '_QUERIES_PER_SAMPLE', 7)  # The last group is padded.
    model.num_negatives = 8
    model.set_graph(torch.randint(NODES, (2, 200)) ** 2 // NODES)
    queries = product_affine.create_queries(torch.stack(batch))
    partitions = model._compute_query_losses(queries.repeat(1, 1000)).view(1000, -1).exp()
    torch.testing.assert_close(partitions.mean(0), expected.exp(), rtol=0.06, atol=0)


def test_the_sampled_loss_passes_gradcheck(check_loss_gradient):
    check_loss_gradient(make_random_model('H2 x S2', num_negatives=5, dropout=0.2), make_triples(6))


def test_the_loss_does_not_synchronise_a_gpu(cuda_probe):
    model, batch = make_random_model(num_negatives=5, dropout=0.1), make_triples(200)
    model, batch = cuda_probe.move(model), [cuda_probe.move(ids) for ids in batch]
    with cuda_probe.record() as launches:
        cuda_probe.run_backward(model.loss(*batch))
    assert 'triton' in launches


@torch.no_grad()
def test_link_rules_match_brute_force(device):
    model, train = make_random_model().to(device), make_triples(300)
    all_triples = torch.cartesian_prod(*map(torch.arange, (NODES, RELATIONS, NODES))).T.to(device)
    before = model(*all_triples)
    model.fit_link_rules(train)
    links = collections.defaultdict(set)
    for head, rel, tail in torch.stack(train).T.tolist():
        links[head, tail].add(2 * rel)
        links[tail, head].add(2 * rel + 1)
    support = collections.Counter((a, b) for each in links.values() for a in each for b in each)

    def compute_bonus(head, rel, tail):
        if not (premises := links.get((head, tail))):
            return 0
        best = max(support[2 * rel, each] / (support[each, each] + 3) for each in premises)
        best = 1 if 2 * rel in premises else best
        return -0.5 + 3 * math.sqrt(best) + 4 * best

    expected = before + before.new_tensor([compute_bonus(*row) for row in all_triples.T.tolist()])
    torch.testing.assert_close(model(*all_triples), expected)
    actual = model.score_tails(*all_triples[:2, ::NODES]).flatten()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)

    loaded = make_random_model().to(device)
    loaded.load_state_dict(model.state_dict())
    assert loaded(*all_triples).equal(model(*all_triples))
    loaded.reset_parameters()
    assert loaded(*all_triples).abs().max() < 0.1


@pytest.mark.parametrize('is_symmetric', [True, False])
def test_validation_triples_calibrate_the_rules(is_symmetric):
    """The training triples are mostly symmetric. The held-out ones either follow that or not."""
    model, left, zero = ProductAffine(200, 1, 'E2'), torch.arange(100), torch.zeros(100).long()
    train = (
        torch.cat([left, left[40:] + 100]),
        zero.repeat(2)[40:],
        torch.cat([left + 100, left[40:]]),
    )
    val = left[:40] + 100, zero[:40], left[:40] + (not is_symmetric)
    model.fit_link_rules(train, val)
    bonus = model(*torch.tensor([100, 0, 0])).item()
    assert bonus > 7 if is_symmetric else bonus < 2


@pytest.mark.parametrize('batch_size', [None, 7])
@torch.no_grad()
def test_ranks_match_brute_force(batch_size, device):
    model, known = make_random_model().to(device).eval(), make_triples(200)
    model.fit_link_rules(tuple(ids[30:] for ids in known))
    head, rel, tail = evaluated = tuple(ids[:30].to(device) for ids in known)
    is_true = torch.zeros(NODES, RELATIONS, NODES, dtype=torch.bool, device=device)
    is_true[known] = True
    expected = [
        1 + ((scores > scores.gather(1, answer[:, None])) & ~is_excluded).sum(1)
        for scores, answer, is_excluded in [
            (model.score_heads(rel, tail), head, is_true[:, rel, tail].T),
            (model.score_tails(head, rel), tail, is_true[head, rel]),
        ]
    ]
    ranks = filtered_ranking(model, evaluated, known, batch_size=batch_size).ranks
    assert ranks.tolist() == torch.stack(expected).tolist()


@torch.no_grad()
def test_cached_candidates_follow_the_parameters():
    model, (head, rel, _) = make_random_model().eval(), make_triples()
    before = model.score_tails(head, rel)
    model.node_bias.weight += 1
    torch.testing.assert_close(model.score_tails(head, rel), before + 1)


def test_bad_input():
    for name, value in {'exponent': 0, 'num_negatives': 0, 'pull': -1, 'dropout': 1}.items():
        with pytest.raises(ValueError, match=name):
            ProductAffine(NODES, RELATIONS, 'H2', **{name: value})
    with pytest.raises(ValueError, match='p=2'):
        ProductAffine(NODES, RELATIONS, ProductSpace('H2 x S2', p=1))
    model, (head, rel, tail) = make_random_model(), make_triples()
    for call in model, model.loss:
        with pytest.raises(IndexError, match='rel_type'):
            call(head, rel + RELATIONS, tail)
    with pytest.raises(ValueError, match='at least one triple'):
        model.loss(head[:0], rel[:0], tail[:0])
    with pytest.raises(RuntimeError, match='exponent'):
        make_random_model(exponent=3).load_state_dict(model.state_dict())
