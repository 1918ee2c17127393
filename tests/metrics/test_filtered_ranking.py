import math
import sys

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import ComplEx, DistMult, KGEModel, RotatE, TransE

from torch_geometric_wpm.io import read_triples
from torch_geometric_wpm.metrics import _ranks, filtered_ranking, knowledge_graph
from torch_geometric_wpm.nn import ProductRotH

NODES, RELATIONS = 17, 3


class ScoreTable(KGEModel):
    def __init__(self, scores):
        super().__init__(NODES, RELATIONS, 1)
        self.scores = scores.expand(NODES, RELATIONS, NODES)

    def forward(self, head_index, rel_type, tail_index):
        assert not self.training and not torch.is_grad_enabled()
        return self.scores[head_index, rel_type, tail_index]


def make_triples(count):
    return tuple(torch.randint(size, (count,)) for size in (NODES, RELATIONS, NODES))


def to_rows(columns):
    return [tuple(row) for row in torch.stack(columns).t().tolist()]


def iterate_candidate_scores(scores, evaluated, known):
    """For the head and then the tail of each triple: its score, and the filtered candidates'."""
    true = {*to_rows(evaluated), *to_rows(known)}
    for side in 0, 2:
        for row in to_rows(evaluated):
            candidates = ((*row[:side], entity, *row[side + 1 :]) for entity in range(NODES))
            yield float(scores[row]), [float(scores[r]) for r in candidates if r not in true]


def compute_expected_ranks(scores, evaluated, known):
    return [
        1
        + sum(
            0.5 if candidate == target_score else 0 if candidate < target_score else 1
            for candidate in candidates
        )
        for target_score, candidates in iterate_candidate_scores(scores, evaluated, known)
    ]


@pytest.mark.parametrize('batch_size', [None, 1, 7])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64, torch.bfloat16])
def test_matches_brute_force_with_ties_and_repeats(batch_size, dtype, device):
    values = torch.tensor([-math.inf, -1, 0, 1, math.inf, math.nan], dtype=dtype)
    scores = values[torch.randint(6, (NODES, RELATIONS, NODES))]
    evaluated, known = make_triples(60), make_triples(400)
    ranking = filtered_ranking(
        ScoreTable(scores.to(device)).to(device), evaluated, known, k=[1, 5], batch_size=batch_size
    )
    expected = torch.tensor(compute_expected_ranks(scores, evaluated, known), dtype=torch.float64)
    assert ranking.ranks.flatten().equal(expected)
    assert ranking.mrr == pytest.approx(float((1 / expected).mean()))
    assert ranking.mean_rank == pytest.approx(float(expected.mean()))
    assert ranking.hits == pytest.approx({k: int((expected <= k).sum()) / 120 for k in (1, 5)})


def test_matches_the_evaluator_of_ogb(monkeypatch):
    monkeypatch.setitem(sys.modules, 'outdated', None)  # Or ogb asks the network for its version.
    evaluator = pytest.importorskip('ogb.linkproppred').Evaluator('ogbl-wikikg2')
    scores, evaluated, known = (
        torch.randn(NODES, RELATIONS, NODES).round(),
        make_triples(60),
        make_triples(300),
    )
    target_score, candidates = zip(*iterate_candidate_scores(scores, evaluated, known), strict=True)
    padded = [row + [-math.inf] * (NODES - len(row)) for row in candidates]
    result = evaluator.eval(
        {'y_pred_pos': torch.tensor(target_score), 'y_pred_neg': torch.tensor(padded)}
    )
    ranking = filtered_ranking(ScoreTable(scores), evaluated, known)
    assert ranking.mrr == pytest.approx(float(result['mrr_list'].mean()))
    hits = {k: float(result[f'hits@{k}_list'].mean()) for k in (1, 3, 10)}
    assert ranking.hits == pytest.approx(hits)


@pytest.mark.parametrize('kind', [TransE, DistMult, ComplEx, RotatE, ProductRotH])
def test_models(kind, monkeypatch):
    monkeypatch.setattr(knowledge_graph, '_CPU_CHUNK_SIZE', 8 * 40)  # Chunks end inside a query.
    if kind is ProductRotH:
        model = ProductRotH(NODES, RELATIONS, 'H4 x S4', 'free', reciprocal=False)
        torch.nn.init.normal_(model.node_emb.weight, std=0.3)
    else:
        model = kind(NODES, RELATIONS, 8)
    all_triples = torch.cartesian_prod(*map(torch.arange, (NODES, RELATIONS, NODES))).t()
    scores = model(*all_triples).detach().view(NODES, RELATIONS, NODES)
    evaluated, known = make_triples(30), make_triples(100)
    ranks = filtered_ranking(model, evaluated, known).ranks
    assert ranks.flatten().tolist() == compute_expected_ranks(scores, evaluated, known)


def test_product_rot_h_is_scored_in_blocks(monkeypatch):
    model = ProductRotH(NODES, RELATIONS, 'H4', 'uniform')
    torch.nn.init.normal_(model.node_emb.weight, std=0.3)
    monkeypatch.delattr(ProductRotH, 'forward')
    head, rel, tail = evaluated = tuple(torch.tensor([i]) for i in (5, 1, 9))
    heads, tails = model.score_heads(rel, tail)[0], model.score_tails(head, rel)[0]
    expected = [[int((heads >= heads[5]).sum())], [int((tails >= tails[9]).sum())]]
    assert filtered_ranking(model, evaluated, []).ranks.tolist() == expected


@pytest.mark.parametrize(
    ('score', 'rank'), [(0, 9), (math.inf, 9), (-math.inf, 9), (math.nan, NODES)]
)
def test_degenerate_scorers_get_no_hits(score, rank):
    ranking = filtered_ranking(
        ScoreTable(torch.tensor(float(score))), make_triples(1), known=[], k=3
    )
    assert (ranking.mean_rank, ranking.hits) == (rank, {3: 0})


@pytest.fixture
def small_tiles(monkeypatch):
    """Ranks a `ProductRotH` in several tiles and launches, without a block of scores."""
    monkeypatch.setattr(knowledge_graph, 'prefers_tiles', lambda *_: True)
    for name, value in {'_TILE_ROWS': 8, '_TILE_COLUMNS': 16, '_VALUES_PER_LAUNCH': 500}.items():
        monkeypatch.setattr(_ranks, name, value)


@pytest.mark.parametrize(
    'options',
    [{}, {'relation_weights': True}, {'reciprocal': False, 'relation_curvatures': True}],
)
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_tiles_match_brute_force_with_tied_entities(options, dtype, device, small_tiles):
    model = ProductRotH(NODES, RELATIONS, 'H4 x S4', 'free', **options).to(device, dtype)
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(std=0.3)
    for table in model.entity_parameters():
        table[-4:] = table[:4]
    anchor, rel = torch.cartesian_prod(torch.arange(NODES), torch.arange(RELATIONS)).T.to(device)
    tails = model.score_tails(anchor, rel).view(NODES, RELATIONS, NODES).cpu()
    heads = model.score_heads(rel, anchor).view_as(tails).permute(2, 1, 0).cpu()
    evaluated, known = make_triples(43), make_triples(300)
    expected = [
        compute_expected_ranks(heads, evaluated, known)[:43],
        compute_expected_ranks(tails, evaluated, known)[43:],
    ]
    assert any(rank % 1 for rank in expected[0] + expected[1])
    assert filtered_ranking(model, evaluated, known, batch_size=20).ranks.tolist() == expected


def test_an_overridden_scorer_is_used(small_tiles):
    class ConstantRotH(ProductRotH):
        def score_tails(self, head_index, rel_type):
            return torch.zeros(len(head_index), NODES)

    model = ConstantRotH(NODES, RELATIONS, 'H4', 'uniform')
    assert filtered_ranking(model, make_triples(1), [], side='tail').mean_rank == 9


def test_a_diverged_model_ranks_last(small_tiles):
    model = ProductRotH(NODES, RELATIONS, 'H2 x S2 x E2', 'free')
    torch.nn.init.constant_(model.rel_angle, math.nan)
    assert filtered_ranking(model, make_triples(1), []).mean_rank == NODES


def test_forms_of_input_and_single_sides():
    model, evaluated = ScoreTable(torch.randn(NODES, RELATIONS, NODES)), make_triples(20)
    head, rel, tail = known = make_triples(200)
    both = filtered_ranking(model, evaluated, known).ranks
    data = Data(edge_index=torch.stack([head, tail])[:, :90].int(), edge_type=rel[:90])
    parts = data, tuple(column[90:] for column in known), evaluated
    for side, ranks in zip(['head', 'tail'], both, strict=True):
        assert filtered_ranking(model, evaluated, parts, side=side).ranks.equal(ranks[None])


def test_modes_are_restored():
    model = ScoreTable(torch.zeros(()))
    model.node_emb.eval()
    text = str(filtered_ranking(model, make_triples(1), [], k=[1, 10]))
    assert text == 'MRR 0.1111, mean rank 9.0, Hits@1 0.0000, Hits@10 1.0000'
    assert model.training and model.rel_emb.training and not model.node_emb.training


def test_bad_input():
    model, evaluated = ScoreTable(torch.zeros(())), make_triples(5)
    for error, message, changes in [
        (TypeError, 'KGEModel', {'model': torch.nn.Identity()}),
        (TypeError, 'edge_type', {'triples': Data(edge_index=torch.stack(evaluated[::2]))}),
        (TypeError, 'Triples are', {'known': None}),
        (ValueError, 'empty', {'triples': make_triples(0)}),
        (ValueError, 'one length', {'known': (*evaluated[:2], evaluated[2][1:])}),
        (IndexError, 'rel_type', {'known': (evaluated[0], evaluated[1] + RELATIONS, evaluated[2])}),
        (ValueError, "'side'", {'side': 'left'}),
        (ValueError, "'k'", {'k': [0, 1]}),
        (ValueError, 'batch_size', {'batch_size': 0}),
    ]:
        with pytest.raises(error, match=message):
            filtered_ranking(**{'model': model, 'triples': evaluated, 'known': [], **changes})


@pytest.mark.parametrize('key', ['test_mask', 'edge_label_index'])
def test_refuses_a_graph_that_holds_several_splits(key):
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), edge_type=torch.tensor([0, 0]))
    data[key] = torch.tensor([True, False])
    with pytest.raises(ValueError, match='not one split'):
        filtered_ranking(TransE(3, 1, 4), data, known=[])


@pytest.mark.parametrize(
    ('line', 'key'),
    [('b r a\na s c', 'node_names'), ('a s b\na r c', 'relation_names'), ('c r a', 'node_names')],
)
def test_refuses_triples_from_two_read_calls(tmp_path, line, key):
    paths = tmp_path / 'train.txt', tmp_path / 'test.txt'
    paths[0].write_text('a r b\nb s c\n')
    paths[1].write_text(line)
    (train,), (test,) = map(read_triples, paths)
    model, zero = ProductRotH(3, 2, 'H2', 'uniform'), torch.tensor([0])
    calls = [
        lambda: filtered_ranking(model, test, known=train),
        lambda: model.predict_tails(zero, zero, 1, known=[train, test]),
        lambda: model.predict_heads(zero, zero, 1, known=[train, test]),
    ]
    if test.num_nodes != train.num_nodes:
        calls.append(lambda: filtered_ranking(model, test, known=[]))
    for call in calls:
        with pytest.raises(ValueError, match=f'{key}.*in one call'):
            call()
    train, test = read_triples(*paths)
    assert filtered_ranking(model, test, known=train).ranks.shape == (2, test.num_edges)
