import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import ToUndirected

from torch_geometric_wpm.datasets import (
    cycle_graph,
    leave_one_out,
    split_links,
    split_nodes,
    tree_graph,
)


def get_pairs(index):
    return [tuple(pair) for pair in index.T.tolist()]


def get_unordered_pairs(index):
    return get_pairs(index.sort(dim=0).values)


def stack_masks(data):
    return torch.stack([data.train_mask, data.val_mask, data.test_mask])


def test_nodes():
    data = tree_graph()
    split = stack_masks(split_nodes(data, 0.1, 8))
    assert split.sum(1).tolist() == [28, 4, 8] and (split.sum(0) == 1).all()
    assert 'train_mask' not in data


def test_balanced_nodes():
    data = Data(y=torch.tensor([0] * 30 + [1] * 10 + [2] * 20), num_nodes=60)
    split = stack_masks(split_nodes(data, 0.2, 0.3, balanced=True))
    assert [data.y[mask].bincount().tolist() for mask in split] == [[25, 5, 15], [2] * 3, [3] * 3]


@pytest.mark.parametrize('seed', range(5))
def test_links_of_a_multigraph_do_not_leak(seed):
    edge_index = torch.randint(12, (2, 60), generator=torch.Generator().manual_seed(seed))
    data = Data(edge_index=edge_index, edge_weight=edge_index.prod(0) + 1.0, num_nodes=13)
    links = {(u, v) for u, v in get_unordered_pairs(edge_index) if u != v}
    train, val, test = parts = split_links(data, 5, 10, seed)

    labelled = [pair for part in parts for pair in get_unordered_pairs(part.edge_label_index)]
    labels = torch.cat([part.edge_label for part in parts]).tolist()
    assert len(set(labelled)) == len(labelled) == len(links) + 15
    assert labels == [pair in links for pair in labelled]
    assert all(0 <= u < v < 13 for u, v in labelled)
    assert (val.edge_label.sum(), test.edge_label.sum(), train.edge_label.min()) == (5, 10, 1)

    held_out = {
        *get_unordered_pairs(val.edge_label_index),
        *get_unordered_pairs(test.edge_label_index),
    }
    kept = [pair for pair in get_pairs(edge_index) if tuple(sorted(pair)) not in held_out]
    for part in parts:
        assert get_pairs(part.edge_index) == kept and part.num_nodes == 13
        assert part.edge_weight.equal(part.edge_index.prod(0) + 1.0)
    assert data.num_edges == 60


def test_links_when_the_node_edge_and_label_counts_coincide():
    edge_index = torch.stack([torch.arange(8), torch.arange(8).roll(1)])
    data = Data(edge_index=edge_index, node_names=list('abcdefgh'), num_nodes=8)
    train = split_links(data, 1, 1)[0]
    assert train.node_names == list('abcdefgh')
    undirected = ToUndirected()(train)
    assert undirected.num_edges == 12 and undirected.edge_label.tolist() == [1] * 6
    assert undirected.edge_label_index.equal(train.edge_label_index)


def test_unlinked_pairs_are_sampled_uniformly():
    tests = [split_links(cycle_graph(6), 0, 3, seed)[2] for seed in range(300)]
    counts = Counter(pair for test in tests for pair in get_pairs(test.edge_label_index[:, 3:]))
    assert len(counts) == 9 and all(70 < count < 130 for count in counts.values())


def test_leave_one_out_equals_brute_force():
    edge_index = torch.stack([torch.randint(40, (120,)), torch.randint(15, (120,))])
    time = 2**60 + torch.randperm(120)  # Too close together for floating point.
    history = {}
    for user, item in get_pairs(edge_index[:, time.argsort()]):
        history[user] = [other for other in history.get(user, []) if other != item] + [item]
    history = dict(sorted(history.items()))
    assert {1, 2, 3} <= {len(items) for items in history.values()}

    split = leave_one_out(edge_index, time, size=(41, 16), num_negatives=5)
    assert get_pairs(split.test) == [
        (u, items[-1]) for u, items in history.items() if len(items) > 1
    ]
    assert get_pairs(split.val) == [
        (u, items[-2]) for u, items in history.items() if len(items) > 2
    ]
    all_pairs = get_pairs(split.train) + get_pairs(split.val) + get_pairs(split.test)
    assert sorted(all_pairs) == sorted(set(get_pairs(edge_index)))
    for held_out, negatives in (split.val, split.val_negatives), (split.test, split.test_negatives):
        for user, row in zip(held_out[0].tolist(), negatives.tolist(), strict=True):
            assert len(set(row) & set(range(16)) - set(history[user])) == 5

    refit = leave_one_out(edge_index, time, size=(41, 16), num_negatives=5, validation=False)
    assert refit.test.equal(split.test) and refit.test_negatives.equal(split.test_negatives)
    assert sorted(get_pairs(refit.train)) == sorted(get_pairs(split.train) + get_pairs(split.val))


def test_tied_times_are_broken_uniformly():
    edge_index = torch.cartesian_prod(torch.arange(300), torch.arange(3)).T
    split = leave_one_out(edge_index, torch.zeros(900), num_negatives=0)
    assert split.test[1].bincount().min() > 70


@pytest.mark.parametrize(
    'run_split',
    [
        lambda seed: split_nodes(tree_graph(), seed=seed).test_mask,
        lambda seed: split_links(tree_graph(), seed=seed)[2].edge_label_index,
        lambda seed: leave_one_out(tree_graph().edge_index, num_negatives=3, seed=seed).test,
    ],
)
def test_split_depends_only_on_the_seed(run_split):
    def get_global_rng_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1:3], random.getstate()

    before = get_global_rng_state()
    assert run_split(1).equal(run_split(1)) and not run_split(1).equal(run_split(2))
    np.testing.assert_equal(get_global_rng_state(), before)


@pytest.mark.parametrize(
    ('call', 'message'),
    [
        (lambda: split_nodes(tree_graph(), 0.5, 0.5), 'for training'),
        (lambda: split_nodes(tree_graph(), balanced=True), 'data.y'),
        (lambda: split_links(tree_graph(), -0.1), 'at least 0'),
        (lambda: split_nodes(tree_graph(), float('nan')), 'num_val'),
        (lambda: split_nodes(tree_graph(), seed=-1), 'seed'),
        (lambda: split_links(cycle_graph(3), 1, 1), 'unlinked'),
        (lambda: leave_one_out(tree_graph().edge_index), 'num_negatives=99'),
        (lambda: leave_one_out(torch.tensor([[0, 99], [0, 10**17]])), 'overflow'),
        (lambda: leave_one_out(tree_graph().edge_index, torch.ones(3)), 'time'),
        (lambda: leave_one_out(torch.ones(5, 2)), 'edge_index'),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ('call', 'error', 'message'),
    [
        (lambda e: split_links(Data(edge_index=e, num_nodes=39)), IndexError, 'got 39'),
        (lambda e: split_links(Data(edge_index=e - 1, num_nodes=40)), IndexError, 'got -1'),
        (lambda e: leave_one_out(e, size=(40, 5)), IndexError, 'got 39'),
        (lambda e: leave_one_out(e + 0.5), TypeError, 'integers'),
        (lambda e: leave_one_out(e, num_negatives=10**13), MemoryError, 'num_negatives'),
        (lambda e: leave_one_out(e, size=(10**13, 40)), MemoryError, 'renumber'),
        (lambda e: split_nodes(Data(edge_index=e, num_nodes=10**13)), MemoryError, 'renumber'),
        (lambda e: split_links(Data(edge_index=e, num_nodes=10**13)), MemoryError, 'renumber'),
    ],
)
def test_bad_ids_and_sizes(call, error, message):
    with pytest.raises(error, match=message):
        call(tree_graph().edge_index)


def test_a_split_keeps_the_latest_time_of_each_pair():
    edge_index = torch.tensor([[0, 0, 0, 0, 0], [3, 1, 2, 1, 0]])
    split = leave_one_out(edge_index, torch.tensor([10, 5, 40, 20, 30]), num_negatives=0)
    assert split.train[1].tolist() == [1, 3] and split.train_time.tolist() == [20, 10]
    assert split.val[1].tolist() == [0] and split.val_time.tolist() == [30]
    assert leave_one_out(edge_index, num_negatives=0).train_time is None
