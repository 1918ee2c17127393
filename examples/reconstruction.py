"""Reproduces the paper's reconstruction results: tables 1 and 8, and figures 2 and 4."""

import argparse
from statistics import median

import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm import datasets

GENERATED = {
    'cycle': datasets.cycle_graph,
    'tree': datasets.tree_graph,
    'mix': datasets.ring_of_trees,
}

# The paper's D_avg for Weighted-PM, on each graph of the table.
TABLES = {
    'table1': (
        ['cycle', 'tree', 'mix'],
        {
            'H2 x S1': [0.104, 0.051, 0.058],
            'H1 x S2': [0.116, 0.046, 0.051],
            'H3 x S2': [0.102, 0.068, 0.05],
            'H2 x S3': [0.11, 0.058, 0.054],
            'H2 x S2 x E1': [0.095, 0.086, 0.041],
        },
    ),
    'table8': (
        ['csphd', 'power'],
        {
            '(H2)^5': [0.0301, 0.0423],
            '(H5)^2': [0.0489, 0.034],
            '(S5)^2': [0.056, 0.0431],
            '(S2)^5': [0.055, 0.0402],
            'H5 x S5': [0.0494, 0.0231],
            '(H10)^5': [0.062, 0.0479],
            '(H5)^10': [0.0591, 0.0503],
            '(S10)^5': [0.074, 0.0613],
            '(S5)^10': [0.062, 0.0648],
            '(H10)^3 x (S10)^2': [0.059, 0.0426],
            '(H10)^2 x (S10)^2 x E10': [0.046, 0.0502],
        },
    ),
}
FIGURES = {
    'figure2': (['csphd', 'power', 'cities'], [5, 10, 20, 50, 100]),
    'figure4': (['cycle', 'tree'], [3, 5, 10, 20, 50]),
}


def load_graph(name, args):
    return (
        GENERATED[name]()
        if name in GENERATED
        else datasets.ReconstructionDataset(args.root, name)[0]
    )


def compute_median_scores(data, signature, args, weighting='gate'):
    """The median D_avg and mAP over the seeds."""
    runs = [
        wpm.embed(
            data, signature, weighting=weighting, seed=seed, effort=args.effort, device=args.device
        )
        for seed in range(args.seeds)
    ]
    return median(e.distortion for e in runs), median(e.mean_average_precision for e in runs)


def print_table(names, rows, args):
    print('| graph | space | paper | gate | free | uniform | mAP (gate) |')
    print('|---|---|---|---|---|---|---|')
    for column, name in enumerate(names):
        data = load_graph(name, args)
        for signature, paper in rows.items():
            scores = [
                compute_median_scores(data, signature, args, weighting)
                for weighting in ('gate', 'free', 'uniform')
            ]
            cells = [f'{value:.4f}' for value in (paper[column], *(run[0] for run in scores))]
            print(
                '|', ' | '.join([name, signature, *cells, f'{scores[0][1]:.3f}']), '|', flush=True
            )


def plot_dimension_sweep(names, dims, path, args):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(names), 3.4), layout='constrained')
    for name, ax in zip(names, figure.subplots(1, len(names)), strict=True):
        data = load_graph(name, args)
        for kind, label in {'E': 'Euclidean', 'H': 'hyperbolic', 'S': 'spherical'}.items():
            ax.plot(
                dims,
                [compute_median_scores(data, f'{kind}{dim}', args)[0] for dim in dims],
                'o-',
                label=label,
            )
        ax.set(title=name, xlabel='dimension', ylabel='D_avg', xscale='log')
        ax.set_ylim(bottom=0)
        ax.set_xticks(dims, dims)
        ax.minorticks_off()
    figure.axes[0].legend()
    figure.savefig(path)
    print(f'Wrote {path}')


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('result', nargs='?', default='table1', choices=[*TABLES, *FIGURES])
    parser.add_argument('--root', default='data', help='the directory of the data sets')
    parser.add_argument('--seeds', type=int, default=3)
    parser.add_argument('--effort', type=float, default=1.0)
    parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
    args = parser.parse_args()
    if args.result in TABLES:
        print_table(*TABLES[args.result], args)
    else:
        plot_dimension_sweep(*FIGURES[args.result], f'{args.result}.png', args)


if __name__ == '__main__':
    main()
