"""What the gate examples share: the weightings that they compare, and their command line."""

import functools

import torch
from gcn_comparison import create_parser, format_mean, tune_and_run

import torch_geometric_wpm as wpm

# `wide` has uniform weights, in a model with more parameters than any other.
MODELS = ['uniform', 'wide', 'free', 'gate', 'shallow', 'node']


class Weighting(torch.nn.Module):
    """`gate` is the default gate for graphs, `shallow` one without clusters, and `node` a
    `NodeGate`. All return a row of weights for each node, so that one model serves them all."""

    def __init__(self, name, in_channels, num_factors):
        super().__init__()
        options = {'num_clusters': ()} if name == 'shallow' else {}
        weighting = {'wide': 'uniform', 'shallow': 'gate'}.get(name, name)
        with torch.random.fork_rng(devices=[]):  # The rest of a seeded run is then the same.
            if name == 'node':
                self.gate = wpm.nn.NodeGate(in_channels, num_factors, hidden_channels=8)
            else:
                self.gate = wpm.nn.GraphWeights(in_channels, num_factors, weighting, **options)

    def forward(self, data):
        """Returns the weights and the gate's loss."""
        if isinstance(self.gate, wpm.nn.NodeGate):
            return self.gate(data), 0
        weight, loss = self.gate(data)
        return weight.expand(data.num_nodes, -1) if len(weight) == 1 else weight[data.batch], loss


def compare_weightings(description, tasks, models, **optimizer_options):
    """`tasks` maps each name to its metric and its function `train(args, task, model, seed)`. An
    error is negated there, so that higher is always better, and is printed without its sign."""
    parser = create_parser(description)
    parser.add_argument('--tasks', nargs='+', choices=tasks, default=list(tasks))
    parser.add_argument('--models', nargs='+', choices=models, default=models)
    parser.add_argument('--first-seed', type=int, default=0)
    args = parser.parse_args()
    grid = {key: [value] for key, value in optimizer_options.items()}
    print(f'Test scores in %, as mean ± standard error over {args.seeds} seeds')
    for task in args.tasks:
        (metric, train), baseline = tasks[task], None
        print(f'{task}: {metric}, and its difference from {args.models[0]} on the same seeds')
        for name in args.models:
            train_task = functools.partial(train, args, task)
            runs = tune_and_run(train_task, name, args, grid, first_seed=args.first_seed)[1]
            scores = [100 * abs(float(run[1])) for run in runs]
            baseline = baseline or scores
            difference = format_mean([a - b for a, b in zip(scores, baseline, strict=True)], '+')
            print(f'  {name:8} {format_mean(scores)}  {difference}  {runs[0][2]}', flush=True)
