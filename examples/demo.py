"""Embeds an edge list, or else a ring of trees, and prints the summary."""

import argparse

import edge_list_flags
import torch

import torch_geometric_wpm as wpm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    'edges', nargs='?', help='a file with two nodes a line, and optionally a length'
)
parser.add_argument('--space', default='H5 x S5')
parser.add_argument('--save', metavar='FILE', help='for wpm.Embedding.load')
parser.add_argument('--plot', metavar='IMAGE')
parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
edge_list_flags.add_flags(parser)
args = parser.parse_args()

try:
    if args.edges:
        data = edge_list_flags.read(args.edges, args)
    else:
        data = wpm.datasets.ring_of_trees(12, 2, 3)
    emb = wpm.embed(data, args.space, device=args.device)
    print(emb)
    if args.save:
        emb.save(args.save)
    if args.plot:
        emb.plot(path=args.plot)
except (OSError, ValueError) as error:
    parser.exit(1, f'{error}\n')
