"""Completes a knowledge graph: python examples/knowledge_graph.py triples.csv"""

import argparse

import torch_geometric_wpm as wpm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('path', help='a table with a head, a relation and a tail in each row')
parser.add_argument('--save', default='model.kg', help='the file for the trained model')
args = parser.parse_args()

(data,) = wpm.io.read_triples(args.path)
train, val, test = wpm.datasets.split_triples(data)
kg = wpm.fit_knowledge_graph((train, val))
print(kg, kg.evaluate(test), sep='\n')

head, relation = test.node_names[test.edge_index[0, 0]], test.relation_names[test.edge_type[0]]
print(head, relation, kg.predict_tails(head, relation, k=5))
kg.save(args.save)
