"""Embeds a hierarchy, or else a small taxonomy, and prints the ancestors of a node."""

import argparse

import networkx as nx

import torch_geometric_wpm as wpm

TAXONOMY = {
    'animal': ['mammal', 'bird', 'fish'],
    'mammal': ['carnivore', 'primate', 'whale'],
    'carnivore': ['dog', 'cat', 'bear'],
    'primate': ['gorilla', 'lemur'],
    'bird': ['owl', 'penguin', 'sparrow'],
    'fish': ['shark', 'salmon'],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('edges', nargs='?', help='a table with a child and its parent in each row')
parser.add_argument('--reverse', action='store_true', help='if the edges run from the parents')
parser.add_argument('--dim', type=int, default=5)
parser.add_argument('--node', help='the name of a node (default: one of the deepest)')
parser.add_argument('--save', metavar='FILE', help='for wpm.Embedding.load')
parser.add_argument('--plot', metavar='IMAGE')
args = parser.parse_args()

try:
    source = args.edges or nx.DiGraph(TAXONOMY).reverse()
    emb = wpm.embed_hierarchy(source, dim=args.dim, reverse=args.reverse)
    print(emb)
    node = args.node or emb.depth.argmax()
    index = int(emb.index(node))
    print(f'The ancestors of {emb.node_names[index] if emb.node_names else index}:')
    for name, score in emb.predict_ancestors(node, k=max(1, int(emb.depth[index]))):
        print(f'{score:8.2f}  {name}')
    if args.save:
        emb.save(args.save)
    if args.plot:
        emb.plot(path=args.plot)
except (KeyError, OSError, ValueError) as error:
    parser.exit(1, f'{error}\n')
