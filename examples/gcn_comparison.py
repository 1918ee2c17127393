"""What the GCN examples share: the models they compare, and one protocol for all of them."""

import argparse
import itertools
import math
import statistics

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCN, MLP

from torch_geometric_wpm import ProductSpace
from torch_geometric_wpm.nn import ProductGCN

MODELS = ['mlp', 'gcn', 'flat', 'hyperbolic', 'uniform', 'free', 'gate']
TUNING_SEED = 1000


def build(name, in_channels, dim, num_layers, out_channels=None, curvature=1.0, **options):
    """A `ProductGCN` in E, in H or in H × S × E, or a baseline that is called like one."""
    if name in ('mlp', 'gcn'):
        return Baseline(name, in_channels, dim, num_layers, out_channels, **options)
    third = dim // 3
    signature, signs = {'flat': (f'E{dim}', [0]), 'hyperbolic': (f'H{dim}', [-1])}.get(
        name, (f'H{third} x S{third} x E{dim - 2 * third}', [-1, 1, 0])
    )
    space = ProductSpace(signature, curvature=[curvature * sign for sign in signs])
    weighting = name if name in ('gate', 'free') else 'uniform'
    options |= {'weighting': weighting, 'bias_first': True}  # The paper's layer is that of HGCN.
    return ProductGCN(in_channels, space, num_layers, out_channels, **options)


class Baseline(torch.nn.Module):
    """PyG's `GCN`, or its `MLP`, which ignores the graph."""

    def __init__(self, name, in_channels, dim, num_layers, out_channels, **options):
        super().__init__()
        self.space = ProductSpace(f'E{dim}')
        options.pop('root_weight', None)
        if name == 'gcn':
            self.net = GCN(in_channels, dim, num_layers, out_channels, **options)
        else:
            widths = [in_channels] + [dim] * num_layers + ([out_channels] if out_channels else [])
            shared = {key: options[key] for key in ('act', 'dropout') if key in options}
            self.net = MLP(widths, norm=options.get('norm'), **shared)

    def gate(self, *args):
        return None, 0.0

    def forward(self, x, edge_index, batch=None, factor_weight=None):
        return self.net(x) if isinstance(self.net, MLP) else self.net(x, edge_index, batch=batch)


def standardized(x):
    return (x - x.mean(0)) / x.std(0)


def airport_features(x):
    """The last column is the country's GDP, which says more as a category than as a number."""
    country = F.one_hot(x[:, 3].unique(return_inverse=True)[1])
    return torch.cat([standardized(x), country], dim=1)


def encode_categories(columns):
    """One-hot features from a matrix in which each column is a category."""
    parts = [F.one_hot(column.unique(return_inverse=True)[1]) for column in columns.T]
    return torch.cat(parts, dim=1).float()


def sample_link_batch(links, node_count, negative_ratio):
    """Returns the encoder's edges, the pairs to predict and their labels. The links to predict are
    hidden from the encoder, as those of the test will be."""
    is_hidden = torch.rand(links.size(1), device=links.device) < 0.2
    shown, positive = links[:, ~is_hidden], links[:, is_hidden]
    negative_count = negative_ratio * positive.size(1)
    negative = torch.randint(node_count, (2, negative_count), device=links.device)
    pairs = torch.cat([positive, negative], 1)
    label = (torch.arange(pairs.size(1), device=links.device) < positive.size(1)).float()
    return torch.cat([shown, shown.flip(0)], 1), pairs, label


def arguments(description, datasets, without=()):
    models = [name for name in MODELS if name not in without]
    parser = create_parser(description)
    parser.add_argument('--dataset', choices=datasets, default=datasets[0])
    parser.add_argument('--models', nargs='+', choices=MODELS, default=models)
    return parser


def create_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--root', default='data', help='the directory of the data sets')
    parser.add_argument('--seeds', type=int, default=10)
    parser.add_argument('--epochs', type=int, help='default: depends on the data set')
    parser.add_argument('--no-tuning', action='store_true', help='take the first setting')
    parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
    return parser


def tune_and_run(train, name, args, grid, tuning_seed_count=1, first_seed=0):
    """Returns the setting of `grid` that validates best on extra seeds, and its runs on
    `args.seeds` others.

    `train(name, seed, **setting)` yields a validation score, a test score and a description as it
    trains. A run counts at its best validation score.
    """

    def run_seed(seed, setting):
        torch.manual_seed(seed)
        return max(train(name, seed, **setting), key=lambda scores: scores[0])

    def validate_setting(setting):
        return sum(run_seed(TUNING_SEED + i, setting)[0] for i in range(tuning_seed_count))

    settings = [
        dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())
    ]
    setting = settings[0]
    if not args.no_tuning and len(settings) > 1:
        setting = max(settings, key=validate_setting)
    return setting, [run_seed(first_seed + seed, setting) for seed in range(args.seeds)]


def compare(train, args, metric, **grid):
    """Prints the test scores of `tune_and_run` for each model."""
    print(f'{args.dataset}: test {metric} in %, mean ± deviation over {args.seeds} seeds')
    for name in args.models:
        setting, runs = tune_and_run(train, name, args, grid)
        val, test = ([100 * float(scores[part]) for scores in runs] for part in (0, 1))
        print(
            f'{name:10} {statistics.mean(test):6.2f} ± {statistics.pstdev(test):4.2f}  '
            f'validation {statistics.mean(val):6.2f}  {setting}',
            flush=True,
        )
        if name in ('free', 'gate'):
            print(f'{"":10} seed 0: {runs[0][2]}', flush=True)


def format_mean(values, sign=''):
    """The mean and its standard error."""
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return f'{statistics.mean(values):{sign}6.2f} ± {error:4.2f}'


def describe(space, weight):
    """Curvatures and weights together, since either can make up for the other."""
    if weight is None:
        return ''
    text = f'{space}, weights ' + ' '.join(f'{value:.2f}' for value in weight.mean(0).tolist())
    if len(weight) > 1:
        text += ' ± ' + ' '.join(f'{value:.2f}' for value in weight.std(0).tolist())
    return text
