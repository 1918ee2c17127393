"""Seeded splits of nodes, links and triples, with disjoint parts."""

import copy
from numbers import Integral

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.adjacency import RENUMBER_HINT, as_edge_array
from ..graph.edge_keys import sort_unique
from ..nn.kge.triples import find_distinct_triples, unpack_triples
from ..transforms._attributes import mark_graph_attributes
from ..utils.memory import check_memory
from ..utils.validation import check_ids, check_integer, check_number
from ._sampling import sample_excluding


def split_nodes(
    data: Data,
    num_val: int | float = 0.15,
    num_test: int | float = 0.15,
    seed: int = 0,
    balanced: bool = False,
) -> Data:
    r"""A shallow copy of :obj:`data` with a random :obj:`train_mask`, :obj:`val_mask` and
    :obj:`test_mask`. Each node is in exactly one of them.

    Args:
        data (Data): The graph.
        num_val (int or float, optional): The number or fraction of validation nodes.
            (default: :obj:`0.15`)
        num_test (int or float, optional): The number or fraction of test nodes.
            (default: :obj:`0.15`)
        seed (int, optional): The random seed. (default: :obj:`0`)
        balanced (bool, optional): Whether to hold out equally many nodes of each class in
            :obj:`data.y`. Numbers are then per class, and fractions are of the smallest class.
            (default: :obj:`False`)
    """
    _check_split_arguments(data, seed)
    order = torch.from_numpy(np.random.default_rng(seed).permutation(data.num_nodes))
    groups = [order]
    if balanced:
        if data.y is None or data.y.numel() != data.num_nodes:
            raise ValueError("A balanced split needs one class label per node in 'data.y'")
        labels = data.y.cpu().view(-1)[order]
        groups = [order[labels == label] for label in labels.unique()]
    num_val, num_test = _resolve_held_out_counts(num_val, num_test, min(map(len, groups)), 'nodes')

    part = torch.zeros_like(order)
    for group in groups:
        part[group[:num_val]] = 1
        part[group[num_val : num_val + num_test]] = 2
    if data.edge_index is not None:
        part = part.to(data.edge_index.device)
    data = copy.copy(data)
    data.train_mask, data.val_mask, data.test_mask = part == 0, part == 1, part == 2
    return data


def split_links(
    data: Data, num_val: int | float = 0.05, num_test: int | float = 0.1, seed: int = 0
) -> tuple[Data, Data, Data]:
    r"""Splits the linked pairs of an undirected graph into training, validation and test sets.

    As with :class:`~torch_geometric.transforms.RandomLinkSplit`, each of the three results has
    its pairs in :obj:`edge_label_index` and their classes in :obj:`edge_label`. All three have
    the training edges alone in :obj:`edge_index`: a held-out pair loses both directions and every
    repeat. Validation and test get one unlinked pair per link, none twice in either direction;
    training gets none, so that it can resample them. Self-loops stay in the graph unlabelled.

    Compute structural node features after the split, or they leak the held-out links.

    Args:
        data (Data): The graph.
        num_val (int or float, optional): The number or fraction of validation links.
            (default: :obj:`0.05`)
        num_test (int or float, optional): The number or fraction of test links.
            (default: :obj:`0.1`)
        seed (int, optional): The random seed. (default: :obj:`0`)
    """
    _check_split_arguments(data, seed)
    edge_index = as_edge_array(data.edge_index)
    check_ids('edge_index', torch.from_numpy(edge_index), data.num_nodes)
    rng, device = np.random.default_rng(seed), data.edge_index.device
    low, high = np.sort(edge_index, axis=0)
    is_loop = low == high

    # The pair low < high has the key key_offsets[high] + low.
    nodes = np.arange(data.num_nodes + 1)
    key_offsets = nodes * (nodes - 1) // 2
    edge_keys = key_offsets[high] + low
    linked = sort_unique(edge_keys[~is_loop])

    num_val, num_test = _resolve_held_out_counts(num_val, num_test, len(linked), 'links')
    num_held_out = num_val + num_test
    if num_held_out > key_offsets[-1] - len(linked):
        raise ValueError(
            f'{num_held_out} held-out links need as many unlinked pairs, but the graph has '
            f"{key_offsets[-1] - len(linked)}. Lower 'num_val' and 'num_test'"
        )
    positives = rng.permutation(linked)
    negatives = sample_excluding(linked, key_offsets[-1], num_held_out, rng)
    is_kept = is_loop | ~np.isin(edge_keys, positives[:num_held_out])
    graph = data.edge_subgraph(torch.from_numpy(is_kept).to(device))
    graph.num_nodes = data.num_nodes
    if 'node_names' in data:  # PyG slices a list with the edges if num_nodes == num_edges.
        graph.node_names = data.node_names

    def build_part(part: slice) -> Data:
        keys = np.concatenate([positives[part], negatives[part]])
        high = np.searchsorted(key_offsets, keys, side='right') - 1
        out = copy.copy(graph)
        out.edge_label_index = torch.from_numpy(np.stack([keys - key_offsets[high], high])).to(
            device
        )
        out.edge_label = (torch.arange(len(keys), device=device) < len(positives[part])).float()
        mark_graph_attributes(out, ['edge_label_index', 'edge_label'])
        return out

    return (
        build_part(slice(num_held_out, None)),
        build_part(slice(num_val)),
        build_part(slice(num_val, num_held_out)),
    )


def split_triples(
    data: Data, num_val: int | float = 0.05, num_test: int | float = 0.05, seed: int = 0
) -> tuple[Data, Data, Data]:
    r"""Splits the distinct triples of a knowledge graph into training, validation and test sets.

    Every entity and relation that has a triple keeps one in the training set, and a repeated
    triple counts once, so it cannot be in two sets. Each result has its own triples in
    :obj:`edge_index` and :obj:`edge_type`, and the names and sizes of :obj:`data`.

    Args:
        data (Data): The triples, as :func:`~torch_geometric_wpm.io.read_triples` returns them.
        num_val (int or float, optional): The number or fraction of validation triples.
            (default: :obj:`0.05`)
        num_test (int or float, optional): The number or fraction of test triples.
            (default: :obj:`0.05`)
        seed (int, optional): The random seed. (default: :obj:`0`)
    """
    if not isinstance(data, Data):
        raise TypeError(
            f"'data' must be a Data, got {type(data).__name__}. Read a table with "
            '(data,) = read_triples(path)'
        )
    triples = torch.stack(list(unpack_triples(data)))
    _check_split_arguments(data, seed)
    check_ids('edge_index', data.edge_index, data.num_nodes)
    check_ids('edge_type', data.edge_type, getattr(data, 'num_relations', 2**31))
    distinct = find_distinct_triples(triples)
    val_count, test_count = _resolve_held_out_counts(num_val, num_test, len(distinct), 'triples')
    removable = distinct[sample_removable_triples(triples[:, distinct], seed)]
    if val_count + test_count > len(removable):
        raise ValueError(
            f'num_val={num_val} and num_test={num_test} ask for {val_count + test_count} triples, '
            f'but only {len(removable)} can be held out while every entity and relation keeps a '
            'training triple'
        )
    val, test = removable[: val_count + test_count].split([val_count, test_count])
    train = distinct[~torch.isin(distinct, torch.cat([val, test]))]

    def build_part(index: Tensor) -> Data:
        part = data.edge_subgraph(index.sort().values)
        part.num_nodes = data.num_nodes
        for key in {'node_names', 'relation_names'}.intersection(data.keys()):
            part[key] = data[key]  # PyG slices a list that is as long as the edges.
        return part

    return build_part(train), build_part(val), build_part(test)


def sample_removable_triples(triples: Tensor, seed: int) -> Tensor:
    """Indices of columns of the distinct `[3, n]` `triples`, in random order. Without all of them,
    every entity and relation still has a triple."""
    order = torch.from_numpy(np.random.default_rng(seed).permutation(triples.size(1)))
    shuffled, position = triples.cpu().long()[:, order], torch.arange(len(order))
    is_removable = torch.ones_like(position, dtype=torch.bool)
    for ids in shuffled[::2], shuffled[1:2]:
        last = position.new_full((int(ids.max()) + 1,), -1)
        last.scatter_reduce_(0, ids.flatten(), position.repeat(len(ids)), 'amax')
        is_removable[last[last >= 0]] = False
    return order[is_removable].to(triples.device)


def _check_split_arguments(data: Data, seed: int) -> None:
    check_integer('seed', seed, 0)
    check_memory(24 * int(data.num_nodes), f'A split of {data.num_nodes:,} nodes', RENUMBER_HINT)


def _resolve_held_out_counts(
    num_val: int | float, num_test: int | float, total: int, unit: str
) -> tuple[int, int]:
    check_number('num_val', num_val, 0)
    check_number('num_test', num_test, 0)
    val, test = (round(n if isinstance(n, Integral) else n * total) for n in (num_val, num_test))
    if val + test >= total:
        raise ValueError(
            f'num_val={num_val} and num_test={num_test} must leave some of the {total} {unit} for '
            'training'
        )
    return val, test
