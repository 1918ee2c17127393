"""Knowledge graph completion. knowledge_graph_completion.py compares the fit with PyKEEN's."""

import copy

import torch
from inputs import generate_triples
from torch_geometric.data import Data

import torch_geometric_wpm as wpm

from .table import Run, add_case, create_inference_call, create_training_step

RELATION_COUNT = 10

UNTIMED = {
    'is the call for tails, on the inverse relation': 'ProductAffine.score_heads '
    'KnowledgeGraphEmbedding.predict_heads',
    'is a step inside other calls': 'ProductAffine.set_graph ProductAffine.train',
}


def generate_data(triple_count):
    entity_count = triple_count // 10
    triples = generate_triples(entity_count, RELATION_COUNT, triple_count)
    sizes = {'num_nodes': entity_count, 'num_relations': RELATION_COUNT}
    return Data(edge_index=triples[::2], edge_type=triples[1], **sizes)


def create_embedding(size):
    model = wpm.nn.ProductAffine(size, RELATION_COUNT, '(H32)^2')
    triples = tuple(generate_triples(size, RELATION_COUNT, 3 * size))
    model.fit_link_rules(triples)
    names = (list(map(str, range(count))) for count in (size, RELATION_COUNT))
    return wpm.KnowledgeGraphEmbedding(model, *names, triples)


def create_reference_run(call):
    return Run('torch', wpm.use_backend('reference')(call))


@add_case('fit_knowledge_graph', 'effort=0.01', 'triples', 200, 20_000)
def benchmark_fit(size):
    data = generate_data(size)
    yield lambda: wpm.fit_knowledge_graph(data, effort=0.01, progress=False)


@add_case('split_triples', '', 'triples', 200, 200_000)
def benchmark_split_triples(size):
    data = generate_data(size)
    yield lambda: wpm.datasets.split_triples(data)


@add_case('ProductAffine.loss', '500 triples', 'entities', 200, 40_000)
def benchmark_loss(size):
    model = wpm.nn.ProductAffine(size, RELATION_COUNT, '(H32)^2')
    batch = generate_triples(size, RELATION_COUNT, 500)
    step = create_training_step(model, lambda: model.loss(*batch))
    yield step
    yield create_reference_run(step)._replace(agrees=None)


@add_case('ProductAffine.score_tails', '200 queries', 'entities', 200, 20_000)
def benchmark_score_tails(size):
    head, rel, _ = generate_triples(size, RELATION_COUNT, 200)
    yield create_inference_call(create_embedding(size).model.score_tails, head, rel)


@add_case('ProductAffine.fit_link_rules', '', 'triples', 200, 200_000)
def benchmark_fit_link_rules(size):
    data = generate_data(size)
    model = wpm.nn.ProductAffine(data.num_nodes, RELATION_COUNT, 'H2')
    yield lambda: model.fit_link_rules(data)


@add_case('KnowledgeGraphEmbedding.predict_tails', 'one query', 'entities', 200, 100_000)
def benchmark_predict_tails(size):
    kg = create_embedding(size)
    table = kg.model.node_emb.weight.detach()
    yield lambda: kg.predict_tails('0', '0')
    yield Run('a matrix-vector product and topk', lambda: torch.mv(table, table[0]).topk(10), None)


@add_case('KnowledgeGraphEmbedding.predict_relations', 'one query', 'entities', 200, 20_000)
def benchmark_predict_relations(size):
    kg = create_embedding(size)
    yield lambda: kg.predict_relations('0', '1')


@add_case('KnowledgeGraphEmbedding.score ProductAffine.forward', '', 'entities', 200, 20_000)
def benchmark_score(size):
    kg = create_embedding(size)
    yield lambda: kg.score('0', '0', '1')


@add_case('KnowledgeGraphEmbedding.evaluate', '200 triples', 'entities', 200, 20_000)
def benchmark_evaluate(size):
    kg, rows = create_embedding(size), generate_triples(size, RELATION_COUNT, 200).T.tolist()
    yield lambda: kg.evaluate(rows)


@add_case('KnowledgeGraphEmbedding.extend', 'one entity', 'entities', 200, 20_000)
def benchmark_extend(size):
    kg = create_embedding(size)
    yield lambda: copy.copy(kg).extend([('new', '0', '0')])


@add_case('KnowledgeGraphEmbedding.save KnowledgeGraphEmbedding.load', '', 'entities', 200, 20_000)
def benchmark_save_and_load(size):
    kg = create_embedding(size)
    yield lambda: [kg.save('model.kg'), wpm.KnowledgeGraphEmbedding.load('model.kg')]
