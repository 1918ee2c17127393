"""Compares node weights with uniform weights, also in a space that stores as many numbers."""

import argparse
from pathlib import Path
from statistics import geometric_mean

import torch

import torch_geometric_wpm as wpm

# A node stores 10 coordinates and a weight for each factor.
LARGER_SPACES = {'H5 x S5': 'H6 x S6', '(H2)^5': '(H2)^6 x H3'}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    'graphs',
    nargs='*',
    default=['csphd', 'power', 'facebook'],
    help='data sets, or the paths of edge lists',
)
parser.add_argument('--root', default='data', help='the directory of the data sets')
parser.add_argument('--effort', type=float, default=1.0)
parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
args = parser.parse_args()

print('| graph | space | uniform | larger space, uniform | node weights |')
print('|---|---|---|---|---|')
rows = []
for name in args.graphs:
    graph = name if Path(name).is_file() else wpm.datasets.ReconstructionDataset(args.root, name)[0]
    for space, larger in LARGER_SPACES.items():
        runs = [
            wpm.embed(graph, signature, weighting=weighting, effort=args.effort, device=args.device)
            for signature, weighting in [(space, 'uniform'), (larger, 'uniform'), (space, 'node')]
        ]
        rows.append([emb.distortion for emb in runs])
        cells = Path(name).name, space, *(f'{value:.4f}' for value in rows[-1])
        print('|', ' | '.join(cells), '|', flush=True)
means = [f'{geometric_mean(column):.4f}' for column in zip(*rows, strict=True)]
print('| geometric mean | |', ' | '.join(means), '|')
