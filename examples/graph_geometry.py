"""Prints the geometry of a data set or an edge list, and plots its curvature histogram.

The graph algorithms have no GPU kernels, so this example has no --device.
"""

import argparse
from pathlib import Path

import edge_list_flags
import numpy as np
from torch_geometric.datasets import Planetoid

from torch_geometric_wpm.datasets import (
    DownloadError,
    HGCNDataset,
    ReconstructionDataset,
    ring_of_trees,
)
from torch_geometric_wpm.graph import (
    Adjacency,
    connected_components,
    edge_lengths,
    hyperbolicity,
    sectional_curvature,
)
from torch_geometric_wpm.graph.curvature import count_sources

DATA_SETS = {
    **dict.fromkeys(['csphd', 'power', 'cities', 'facebook', 'wordnet'], ReconstructionDataset),
    **dict.fromkeys(['disease_nc', 'disease_lp', 'airport'], HGCNDataset),
    **dict.fromkeys(['Cora', 'CiteSeer', 'PubMed'], Planetoid),
}


def load_graph(args):
    source = args.source
    if source is None:
        return ring_of_trees()
    if not Path(source).is_file():
        for name, dataset in DATA_SETS.items():
            if name.lower() == source.lower():
                options = {'use_node_attr': False} if dataset is HGCNDataset else {}
                return dataset(args.root, name, **options)[0]
        raise ValueError(f'{source!r} is neither a file nor one of {", ".join(DATA_SETS)}')
    return edge_list_flags.read(source, args)


def format_interval(lower, upper):
    return f'{lower:g}' if lower == upper else f'between {lower:g} and {upper:g}'


def print_geometry(data):
    """Prints the geometry. Returns the curvatures that are defined, and δ as a string."""
    graph = data.edge_index, edge_lengths(data), data.num_nodes
    names = data.node_names if 'node_names' in data else range(data.num_nodes)
    adjacency = Adjacency.from_edge_index(*graph)
    labels = connected_components(adjacency)
    sizes = np.bincount(labels)
    print(f'nodes       {adjacency.num_nodes:,}')
    print(f'edges       {adjacency.num_edges:,}{"" if graph[1] is None else ", with lengths"}')
    print(f'components  {len(sizes):,}')

    result = hyperbolicity(*graph)
    delta = format_interval(result.delta, result.upper)
    qualifier = '' if result.exact and result.diameter == result.diameter_upper else 'at least '
    print(f'diameter    {format_interval(result.diameter, result.diameter_upper)}')
    print(f'δ           {delta} ({"exact" if result.exact else "proven bounds"})')
    print(f'2δ/diameter {qualifier}{result.relative:.3f} (tree 0, square grid 1)')
    if result.witness is not None:
        print(f'witness     {", ".join(str(names[node]) for node in result.witness)}')

    nodes = np.flatnonzero((adjacency.degree >= 2) & (sizes[labels] >= 4))
    curvature = sectional_curvature(*graph).numpy()[nodes]
    if len(nodes) == 0:
        print('curvature   undefined: it needs a node of degree 2 in a component of 4 nodes')
        return curvature, delta
    is_exact = (count_sources(adjacency.rescaled()[0], labels) == sizes).all()
    method = 'exact' if is_exact else 'sampled'
    print(f'curvature   mean {curvature.mean():.3g} at {len(nodes):,} inner nodes ({method})')
    tolerance = 1e-6 * (1 if adjacency.lengths is None else np.median(adjacency.lengths))
    print(f'  negative  {np.mean(curvature < -tolerance):.1%} (branching, as in hyperbolic space)')
    print(f'  flat      {np.mean(abs(curvature) <= tolerance):.1%}')
    print(f'  positive  {np.mean(curvature > tolerance):.1%} (cycles, as on a sphere)')
    for label, index in [('lowest ', curvature.argmin()), ('highest', curvature.argmax())]:
        print(f'  {label}   {curvature[index]:.3g} at node {names[nodes[index]]}')
    return curvature, delta


def plot_histogram(curvature, title, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7, 4), layout='constrained')
    axes = figure.subplots()
    # An odd number of bins around 0 gives the flat nodes a bin of their own.
    limit = float(abs(curvature).max()) or 1.0
    bars = axes.hist(curvature, bins=51, range=(-limit, limit), color='tab:gray')[2]
    for group, colour, label in [
        (bars[:25], 'tab:blue', 'tree-like'),
        (bars[25:26], 'tab:gray', 'nearly flat'),
        (bars[26:], 'tab:red', 'cycle-like'),
    ]:
        for bar in group:
            bar.set_facecolor(colour)
        group[0].set_label(label)
    axes.set_title(title, parse_math=False)
    axes.set(xlabel='sectional curvature', ylabel='nodes with two or more neighbours')
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[['top', 'right']].set_visible(False)
    figure.legend(loc='outside lower center', ncols=3, frameon=False)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'source',
        nargs='?',
        help=f'an edge list, or one of {", ".join(DATA_SETS)} (default: a ring of trees)',
    )
    parser.add_argument('--root', default='data', help='the directory of the data sets')
    parser.add_argument('--plot', default='curvature.png', help='the image to write')
    edge_list_flags.add_flags(parser)
    args = parser.parse_args()
    try:
        curvature, delta = print_geometry(load_graph(args))
        if len(curvature):
            plot_histogram(
                curvature, f'{Path(args.source or "Ring of trees").name} (δ: {delta})', args.plot
            )
            print(f'histogram   {args.plot}')
    except (DownloadError, ModuleNotFoundError, OSError, ValueError) as error:
        parser.exit(1, f'error: {error}\n')


if __name__ == '__main__':
    main()
