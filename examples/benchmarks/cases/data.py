"""The readers, the generators and the splits."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import torch
from inputs import generate_interactions, generate_simple_graph, generate_triples
from torch_geometric.transforms import RandomLinkSplit, RandomNodeSplit
from torch_geometric.utils import from_networkx, to_networkx

from torch_geometric_wpm import datasets, io

from .table import Run, add_case

ENGINES = {'c': 'pandas', 'pyarrow': 'pandas, Arrow engine'}


def create_pandas_runs(read_table):
    return (Run(name, partial(read_table, engine)) for engine, name in ENGINES.items())


def write_rows(template, columns):
    Path('rows').write_text('\n'.join(template.format(*row) for row in columns.T.tolist()))


@add_case('read_edge_list', 'names and lengths', 'lines', 1_000, 200_000, kind='names and lengths')
@add_case('read_edge_list', 'ids', 'lines', 1_000, 200_000, kind='ids')
def benchmark_read_edge_list(size, kind):
    import edge_list

    edge_list.write_file(Path('rows'), size, kind)
    yield lambda: io.read_edge_list('rows').num_edges
    yield from create_pandas_runs(
        lambda engine: edge_list.read_with_pandas('rows', engine)[0].size(1)
    )


@add_case('convert_to_data', 'networkx', 'nodes', 100, 30_000)
def benchmark_convert_to_data(size):
    graph = to_networkx(generate_simple_graph(size), to_undirected=True)
    yield lambda: io.convert_to_data(graph).num_edges
    yield Run('from_networkx', lambda: from_networkx(graph).num_edges)


@add_case('read_triples', '', 'lines', 1_000, 100_000)
def benchmark_read_triples(size):
    write_rows('entity_{}\trelation_{}\tentity_{}', generate_triples(size // 5, 10, size))
    yield lambda: io.read_triples('rows')[0].edge_type
    import pandas as pd

    def read_table(engine):
        table = pd.read_csv('rows', sep='\t', header=None, engine=engine)
        factorized = pd.concat([table[0], table[2]]).factorize(), table[1].factorize()
        return [(torch.from_numpy(ids), names.tolist()) for ids, names in factorized][1][0]

    yield from create_pandas_runs(read_table)


@add_case('read_interactions', '', 'lines', 1_000, 200_000)
def benchmark_read_interactions(size):
    write_rows('user_{},item_{}', torch.randint(size // 20, (2, size)))
    yield lambda: io.read_interactions('rows').num_edges
    import pandas as pd

    def read_table(engine):
        table = pd.read_csv('rows', header=None, engine=engine)
        (user, users), (item, items) = table[0].factorize(), table[1].factorize()
        keys = np.sort(pd.unique(user * len(items) + item))
        return (np.stack(np.divmod(keys, len(items))), users.tolist(), items.tolist())[0].shape[1]

    yield from create_pandas_runs(read_table)


@add_case('random_tree', '', 'nodes', 40, 10_000, ours='random_tree', peer='random_labeled_tree')
@add_case('cycle_graph', '', 'nodes', 40, 10_000, ours='cycle_graph', peer='cycle_graph')
def benchmark_generator(size, ours, peer):
    yield lambda: getattr(datasets, ours)(size).num_nodes
    import networkx as nx

    yield Run('networkx', lambda: len(getattr(nx, peer)(size)))


@add_case('tree_graph', 'depth 2', 'leaves', 36, 10_000)
def benchmark_tree_graph(size):
    yield lambda: datasets.tree_graph(math.isqrt(size), 2).num_nodes
    import networkx as nx

    yield Run('networkx', lambda: len(nx.balanced_tree(math.isqrt(size), 2)))


@add_case('ring_of_trees', '', 'trees', 5, 5_000)
def benchmark_ring_of_trees(size):
    yield lambda: datasets.ring_of_trees(size)


@add_case('split_nodes', '', 'nodes', 100, 100_000)
def benchmark_split_nodes(size):
    data, peer = generate_simple_graph(size), RandomNodeSplit(num_val=0.15, num_test=0.15, key=None)
    yield lambda: datasets.split_nodes(data).test_mask.count_nonzero()
    yield Run('RandomNodeSplit', lambda: peer(data).test_mask.count_nonzero())


def edge_counts_match(ours, peer):
    """The validation and test counts may each be rounded differently, by two directed edges."""
    return abs(ours - peer) <= 4


@add_case('split_links', '', 'nodes', 100, 30_000)
def benchmark_split_links(size):
    data = generate_simple_graph(size)
    peer = RandomLinkSplit(0.05, 0.1, is_undirected=True, add_negative_train_samples=False)
    yield lambda: datasets.split_links(data)[0].num_edges
    yield Run('RandomLinkSplit', lambda: peer(data)[0].num_edges, edge_counts_match)


@add_case('leave_one_out', '20 of 5,000 items each', 'users', 50, 3_000)
def benchmark_leave_one_out(size):
    pairs = generate_interactions(size, 5_000)
    time = torch.randperm(pairs.size(1))
    yield lambda: datasets.leave_one_out(pairs, time, (size, 5_000)).test[1]
    import pandas as pd

    def split_with_pandas():
        rng = np.random.default_rng(0)
        table = pd.DataFrame({'user': pairs[0], 'item': pairs[1], 'time': time})
        table = table.sort_values(['user', 'time']).drop_duplicates(['user', 'item'], keep='last')
        recency_rank = table.groupby('user').cumcount(ascending=False)
        test, *_ = table[recency_rank == 0], table[recency_rank == 1], table[recency_rank > 1]
        negatives = []
        for seen in np.split(table.item.to_numpy(), np.flatnonzero(recency_rank == 0)[:-1] + 1) * 2:
            candidates = rng.choice(5_000, 99 + len(seen), replace=False)
            negatives.append(candidates[(candidates[:, None] != seen).all(1)][:99])
        return test.item.to_numpy(copy=True)

    yield Run('pandas and numpy', split_with_pandas)
