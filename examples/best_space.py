"""Lets `embed` choose the space for a data set or an edge list, and prints what it tried."""

import argparse
from pathlib import Path

import edge_list_flags
import torch

import torch_geometric_wpm as wpm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('graph', help='csphd, power, cities, facebook, wordnet, or an edge list')
parser.add_argument('--root', default='data', help='where data sets are kept')
parser.add_argument('--dim', type=int, default=10)
parser.add_argument('--space', help='a signature to fit instead of choosing one')
parser.add_argument('--weighting', default='gate', help="or 'free', 'uniform' or 'node'")
parser.add_argument('--p', type=float, help='2 keeps to Riemannian products')
parser.add_argument('--objective', default='distortion', help="or 'balanced' or 'ranking'")
parser.add_argument('--effort', type=float, default=1.0)
parser.add_argument('--checkpoint', metavar='FILE', help='to resume from after an interruption')
parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
edge_list_flags.add_flags(parser)
args = parser.parse_args()

names = 'space' if args.space else 'dim', 'p', 'weighting', 'objective', 'effort', 'checkpoint'
options = {name: getattr(args, name) for name in names}
try:
    if Path(args.graph).is_file():
        data = edge_list_flags.read(args.graph, args)
    else:
        data = wpm.datasets.ReconstructionDataset(args.root, args.graph)[0]
    print(wpm.embed(data, device=args.device, **options))
except (OSError, ValueError) as error:
    parser.exit(1, f'{error}\n')
