import copy
import csv
import random
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import torch_geometric_wpm as wpm
from torch_geometric_wpm.knowledge_graph import settings, training
from torch_geometric_wpm.training import RowAdam
from torch_geometric_wpm.utils.archive import load_archive, save_archive

FAST_OPTIONS = {'space': 'H4 x S4', 'effort': 0.02}


def create_rows():
    """Five teams of eight people. A team has an office, and its members are colleagues."""
    rows = [(f'person {i}', 'works in', f'office {i % 5}') for i in range(40)]
    rows += [(f'person {i}', 'member of', f'team {i % 5}') for i in range(40)]
    pairs = [(i, j) for i in range(40) for j in range(i % 5, 40, 5) if i != j]
    rows += [(f'person {i}', 'colleague of', f'person {j}') for i, j in pairs]
    random.Random(0).shuffle(rows)
    return rows


TRAIN, TEST = create_rows()[30:], create_rows()[:30]


def write_csv(path, rows):
    with open(path, 'w', newline='') as file:
        csv.writer(file).writerows([('head', 'relation', 'tail'), *rows])
    return path


def assert_same_state(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


@pytest.fixture(scope='module')
def fitted(tmp_path_factory):
    path = write_csv(tmp_path_factory.mktemp('kg') / 'triples.csv', TRAIN)
    return wpm.fit_knowledge_graph(path, effort=0.3)


@pytest.fixture
def kg(fitted):
    return copy.deepcopy(fitted)


def test_predicts_held_out_triples_by_name(kg):
    assert kg.evaluate(TEST).mrr > 0.9
    head, relation, tail = next(row for row in TEST if row[1] == 'works in')
    assert kg.predict_tails(head, relation, k=1) == [
        (tail, pytest.approx(kg.score(head, relation, tail), abs=1e-3))
    ]
    assert head in dict(kg.predict_heads(relation, tail, k=3))
    assert all(kg.predict_relations(h, t, k=1)[0][0] == r for h, r, t in TEST)
    assert repr(kg).startswith('KnowledgeGraphEmbedding of 50 entities, 3 relations and 330 known')


def test_known_triples_are_left_out_unless_asked_for(kg):
    head, relation, tail = TRAIN[0]
    for predict, query, known in [
        (
            kg.predict_tails,
            (head, relation),
            {t for h, r, t in TRAIN if (h, r) == (head, relation)},
        ),
        (
            kg.predict_heads,
            (relation, tail),
            {h for h, r, t in TRAIN if (r, t) == (relation, tail)},
        ),
        (kg.predict_relations, (head, tail), {relation}),
    ]:
        unfiltered = predict(*query, k=999, exclude_known=False)
        assert unfiltered[0][0] in known
        assert predict(*query, k=999) == [pair for pair in unfiltered if pair[0] not in known]


def test_evaluate_filters_by_known_triples_and_counts_unknown_names(kg):
    ranking = kg.evaluate([*TEST, ('nobody', 'works in', 'office 1'), ('team 1', 'owns', 'team 2')])
    assert ranking.unknown_count == 2 and '2 of 32 triples' in str(ranking)
    for rank, (head, relation, tail) in zip(ranking.ranks[1], TEST, strict=True):
        names = [name for name, _ in kg.predict_tails(head, relation, k=50)]
        names = [name for name in names if name == tail or (head, relation, name) not in TEST]
        assert names.index(tail) + 1 == rank
    with pytest.raises(ValueError, match=r"unknown name, such as \('a', 'b', 'c'\)"):
        kg.evaluate([('a', 'b', 'c')])
    with pytest.raises(ValueError, match="'test' has no triples"):
        kg.evaluate([])


def test_unknown_names_get_suggestions(kg):
    with pytest.raises(KeyError, match=r"entity named 'Team 1'.*'team 1'"):
        kg.predict_heads('member of', 'Team 1')
    with pytest.raises(KeyError, match=r"relation named 'works_in'.*'works in'"):
        kg.score('person 1', 'works_in', 'office 1')


def test_extend_fits_new_names_and_moves_nothing_else(kg, fitted):
    new = [('ann', 'member of', 'team 3'), ('person 8', 'colleague of', 'ann')]
    new += [(f'office {i}', 'houses', f'team {i}') for i in range(5)]
    assert kg.extend(new) is kg
    for name, old in fitted.model.named_parameters():
        assert kg.model.get_parameter(name)[: len(old)].equal(old)
        assert kg.model.get_parameter(name).requires_grad
    assert all(kg.score(*row) == pytest.approx(fitted.score(*row), abs=1e-4) for row in TEST)
    assert kg.predict_tails('ann', 'works in', k=1)[0][0] == 'office 3'
    assert kg.predict_tails('ann', 'colleague of', k=1)[0][0] == 'person 8'
    assert kg.predict_tails('office 2', 'houses', k=1, exclude_known=False)[0][0] == 'team 2'
    assert 'team 3' not in dict(kg.predict_tails('ann', 'member of', k=99))
    assert TEST[0][2] not in dict(kg.extend(TEST[:1]).predict_tails(*TEST[0][:2], k=99))


def test_a_loaded_model_gives_the_same_answers(kg, tmp_path):
    kg.extend([('Zoë "Z"\n', 'member of', 'team 3')]).save(path := tmp_path / 'model.kg')
    loaded = wpm.KnowledgeGraphEmbedding.load(path)
    assert_same_state(kg, loaded)
    assert loaded.predict_heads('member of', 'team 3', 99) == kg.predict_heads(
        'member of', 'team 3', 99
    )
    assert loaded.predict_relations('person 1', 'team 2') == kg.predict_relations(
        'person 1', 'team 2'
    )
    assert loaded.evaluate(TEST).ranks.equal(kg.evaluate(TEST).ranks)

    fields, tensors = load_archive(path, kind := 'knowledge graph embedding', 1)
    for name in 'known', 'model.node_emb.weight', 'model.link_rules.confidence':
        save_archive(path, kind, 1, fields, {**tensors, name: tensors[name][1:]})
        with pytest.raises(ValueError, match='damaged'):
            wpm.KnowledgeGraphEmbedding.load(path)


def test_a_new_process_predicts_the_same_after_two_extensions(kg, tmp_path):
    kg.extend([('ann', 'member of', 'team 3')], progress=False)
    kg.extend([('bob', 'colleague of', 'ann')]).save(path := tmp_path / 'model.kg')
    calls = "kg.predict_tails('bob', 'works in'), kg.predict_heads('member of', 'team 3')"
    script = (
        'import sys, torch_geometric_wpm as wpm; '
        f'kg = wpm.KnowledgeGraphEmbedding.load(sys.argv[1]); print(({calls}))'
    )
    output = subprocess.check_output([sys.executable, '-c', script, path], text=True)
    expected = kg.predict_tails('bob', 'works in'), kg.predict_heads('member of', 'team 3')
    assert output.strip() == repr(expected)


def test_a_name_that_only_validation_triples_have_stays_unknown():
    val = [('ann', 'member of', 'team 3'), ('team 1', 'owns', 'team 2'), *TEST]
    kg = wpm.fit_knowledge_graph((TRAIN, val), **FAST_OPTIONS)
    assert 'ann' not in kg.entities and 'owns' not in kg.relations
    assert kg.evaluate(val).unknown_count == 2


def test_all_forms_of_input_give_one_model_and_keep_the_random_state(tmp_path):
    paths = write_csv(tmp_path / 'train.csv', TRAIN), write_csv(tmp_path / 'val.csv', TEST)
    state = torch.get_rng_state()
    expected = wpm.fit_knowledge_graph(paths, **FAST_OPTIONS)
    assert torch.get_rng_state().equal(state)
    frame = pd.DataFrame(TRAIN, columns=['a', 'b', 'c'])[['c', 'a', 'b']]
    for data, options in [
        (wpm.io.read_triples(*paths), {}),
        ((np.array(TRAIN), np.array(TEST)), {}),
        ((frame, TEST), {'columns': ('a', 'b', 'c')}),
    ]:
        with torch.inference_mode():
            assert_same_state(wpm.fit_knowledge_graph(data, **FAST_OPTIONS, **options), expected)
    # Validation triples are known, but are no evidence.
    assert TEST[0][2] not in dict(expected.predict_tails(*TEST[0][:2], k=99))
    assert expected.model.link_rules.index.get_triples().size(1) == len(TRAIN)


def test_a_single_triple_of_ids(device):
    data = Data(edge_index=torch.tensor([[0], [2]]), edge_type=torch.tensor([0]))
    kg = wpm.fit_knowledge_graph(data, **FAST_OPTIONS, device=device, link_rules=False)
    assert kg.model.node_emb.weight.device.type == device.type
    assert set(dict(kg.predict_tails(0, 0))) == {'0', '1'} and kg.predict_relations(0, 2) == []


def test_an_interrupted_run_resumes_exactly(tmp_path, monkeypatch):
    """With the settings of a large graph: no trials, sparse gradients, and epochs in parts."""
    monkeypatch.setattr(settings, '_MAX_TRIAL_TRIPLES', 0)
    monkeypatch.setattr(settings, '_MIN_SPARSE_ENTITIES_CPU', 0)
    monkeypatch.setattr(training, '_MAX_TRIPLES_PER_CHECKPOINT', 200)
    expected, steps, step = wpm.fit_knowledge_graph((TRAIN, TEST), **FAST_OPTIONS), [], RowAdam.step

    def step_until_interrupt(optimizer):
        steps.append(step(optimizer))
        if len(steps) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(RowAdam, 'step', step_until_interrupt)
    options = {**FAST_OPTIONS, 'checkpoint': tmp_path / 'checkpoint'}
    with pytest.raises(KeyboardInterrupt):
        wpm.fit_knowledge_graph((TRAIN, TEST), **options)
    assert_same_state(wpm.fit_knowledge_graph((TRAIN, TEST), **options), expected)
    assert len(steps) == 4 + 1  # Only the interrupted step is repeated.
    with pytest.raises(ValueError, match='another data set'):
        wpm.fit_knowledge_graph((TRAIN[1:], TEST), **options)


@pytest.mark.parametrize(
    ('entity_count', 'relation_count', 'has_matrices'),
    [(1_000, 10, True), (1_000, 5_000, False), (20_000, 10, False)],
)
def test_only_a_dense_graph_with_few_relations_gets_matrices(
    entity_count, relation_count, has_matrices
):
    sizes = entity_count, relation_count, entity_count
    triples = torch.stack([torch.randint(size, (20_000,)) for size in sizes])
    (defaults,) = settings.list_settings(triples, 64, 1)
    assert defaults.model_options.get('relation_matrices', True) == has_matrices


def test_the_benchmarks_run(device, tmp_path, monkeypatch, capsys):
    directory = Path(__file__).parents[2] / 'examples' / 'benchmarks'
    monkeypatch.syspath_prepend(directory)
    for name, rows in {'train': TRAIN, 'valid': TEST[:9], 'test': TEST[9:]}.items():
        write_csv(tmp_path / f'{name}.txt', rows)
    for comparison in 'quality', 'ranking', 'prediction':
        arguments = [comparison, str(tmp_path), '--effort', '0.01', '--entities', '50']
        monkeypatch.setattr(sys, 'argv', ['benchmark', *arguments])
        runpy.run_path(str(directory / 'knowledge_graph_completion.py'), run_name='__main__')
    assert capsys.readouterr().out.count('peer') == 3

    cases = runpy.run_path(str(directory / 'gpu_cases' / 'knowledge_graph.py'))
    run_epoch = cases['create_epoch'](data := cases['load_data'](tmp_path), device)
    losses = [run_epoch() for _ in range(6)]
    assert losses[-1] < 0.9 * losses[0]
    cases['create_ranking'](data, device)()


@pytest.mark.parametrize(
    ('data', 'options', 'error', 'message'),
    [
        ([], {}, ValueError, 'no training triples'),
        ((TRAIN, [(0, 0, 1)]), {}, ValueError, 'Every validation triple'),
        (7, {}, TypeError, 'must be a path'),
        ([('a', 'r', 'b'), ('a', None, 'b')], {}, TypeError, 'Each triple'),
        ([('a', 'r', None), *TRAIN], {}, TypeError, r"Each triple.*\('a', 'r', None\)"),
        ([('a', 'b')] * 2, {}, TypeError, r"Each triple.*\('a', 'b'\)"),
        ((TRAIN, TEST, TEST), {}, ValueError, r'\(train, val\)'),
        (tuple(torch.zeros(3, 1, dtype=torch.long)), {}, TypeError, 'Wrap tensors'),
        (
            Data(edge_index=-torch.ones(2, 1).long(), edge_type=torch.tensor([0])),
            {},
            IndexError,
            '-1',
        ),
        (TRAIN, {'effort': 0}, ValueError, 'effort'),
        (TRAIN, {'device': 'abacus'}, ValueError, 'device'),
    ],
)
def test_bad_input(data, options, error, message):
    with pytest.raises(error, match=message):
        wpm.fit_knowledge_graph(data, **options)


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(settings, '_MIN_STEPS', 20)
    monkeypatch.setattr(sys, 'argv', ['example', str(write_csv('triples.csv', TRAIN))])
    runpy.run_path(str(Path(__file__).parents[2] / 'examples' / 'knowledge_graph.py'))
    assert f'{wpm.KnowledgeGraphEmbedding.load("model.kg")}\nMRR' in capsys.readouterr().out
