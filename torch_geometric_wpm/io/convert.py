"""Converts the graph types of other libraries to `Data`."""

import os
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from ..graph.adjacency import edge_lengths
from ..graph.edge_keys import compute_edge_keys, unpack_edge_keys
from ._headings import LENGTH_WORDS, STRENGTH_WORDS, find_columns
from .edge_list import read_edge_list
from .names import NodeNames

# Data, networkx.Graph, a SciPy sparse matrix, pandas.DataFrame or a path. Some are optional.
GraphLike = Any

_DEFAULT_LENGTH_ATTR = 'edge_length'


def is_table(source: Any) -> bool:
    """Whether `source` is a path or a DataFrame, which the readers take."""
    return isinstance(source, str | os.PathLike) or hasattr(source, 'itertuples')


def convert_to_data(
    source: GraphLike, *, directed: bool = False, length_attr: str | None = 'edge_length'
) -> Data:
    r"""Converts a graph to a :class:`~torch_geometric.data.Data`.

    :obj:`node_names` has the name of each node, unless the names are the indices. The nodes of a
    networkx graph keep their order. :obj:`edge_lengths(result, length_attr)` returns the lengths.
    If the graph has no lengths and its weights vary, they may be strengths or lengths, so the
    default :obj:`length_attr` raises a :class:`ValueError`.

    Args:
        source: A :class:`~torch_geometric.data.Data`, which is returned unchanged, a networkx
            graph, a SciPy sparse adjacency matrix, or a DataFrame or a path for
            :func:`read_edge_list`.
        directed (bool, optional): Whether to store each edge in its own direction only. An entry
            of a matrix is an edge from its row to its column. (default: :obj:`False`)
        length_attr (str, optional): The attribute or the column that has the lengths,
            :obj:`'weight'` for the entries of a matrix, or :obj:`None` to count hops.
            (default: :obj:`'edge_length'`, or a name such as *length* or *km*, where it exists)
    """
    if isinstance(source, Data):
        data = source
    elif is_table(source):
        data = _convert_table(source, directed, length_attr)
    elif hasattr(source, 'is_multigraph'):
        data = _convert_networkx(source, directed, length_attr)
    elif hasattr(source, 'tocoo'):
        data = _convert_sparse_matrix(source, directed, length_attr)
    else:
        remedy = 'Take one graph of a data set with dataset[0], and a heterogeneous one with '
        remedy += 'to_homogeneous()'
        if isinstance(source, list | tuple | set | dict):
            remedy = 'Wrap pairs of nodes in networkx.DiGraph(pairs) or pandas.DataFrame(pairs)'
        elif isinstance(source, np.ndarray | torch.Tensor):
            remedy = 'Wrap edges in Data(edge_index=...), and an adjacency matrix in '
            remedy += 'scipy.sparse.coo_array. A matrix of distances goes to embed_distances'
        raise TypeError(
            'The graph must be a torch_geometric.data.Data, a networkx graph, a SciPy sparse '
            f'matrix, a DataFrame of edges or a path, got {type(source).__name__}. {remedy}'
        )
    edge_lengths(data, length_attr)
    return data


def _convert_table(source: Any, directed: bool, length_attr: str | None) -> Data:
    length = 'auto' if length_attr == _DEFAULT_LENGTH_ATTR else length_attr
    try:
        data = read_edge_list(source, directed=directed, length=length)
    except ValueError as error:
        call = 'wpm.io.read_edge_list' + ' with directed=True' * directed
        remedy = f'For such arguments, call {call} and pass its result'
        raise ValueError(f'{error}\n{remedy}') from error
    if length_attr is not None and 'edge_length' in data:
        data[length_attr] = data.edge_length
    elif 'edge_weight' in data and data.edge_weight.unique().numel() > 1:
        raise _create_strength_error('The table has a column of strengths', '<its heading>')
    return data


def _convert_networkx(graph: Any, directed: bool, length_attr: str | None) -> Data:
    if directed and not graph.is_directed():
        raise ValueError(
            'Expected a directed networkx graph, got an undirected one. For a tree, '
            'networkx.bfs_tree(graph, root).reverse() has an edge from each child to its parent'
        )
    indices = {node: index for index, node in enumerate(graph)}
    edges = graph.edges(data=True)  # A list of its tuples would trigger the garbage collector.
    endpoints = (indices[node] for edge in edges for node in edge[:2])
    edge_index = np.fromiter(endpoints, np.int64).reshape(-1, 2).T
    attribute = length_attr
    if length_attr == _DEFAULT_LENGTH_ATTR:
        attribute = _find_length_attribute([values for _, _, values in edges])
    lengths = None if attribute is None else _read_edge_attribute(edges, attribute)
    data = _create_data(edge_index, len(indices), directed, length_attr, lengths)

    names = list(map(str, indices))
    if len(set(names)) < len(names):
        name, _ = Counter(names).most_common(1)[0]
        raise ValueError(f'Several nodes of the networkx graph have the name {name!r} as a string')
    if names != list(map(str, range(len(names)))):
        data.node_names = NodeNames(names)
    return data


def _find_length_attribute(edge_attributes: list[dict[Any, Any]]) -> str | None:
    """Applies the rule for the headings of a table to the attributes of networkx edges."""
    keys = sorted(key for key in set().union(*edge_attributes) if isinstance(key, str))
    if _DEFAULT_LENGTH_ATTR in keys:
        return _DEFAULT_LENGTH_ATTR
    found = [keys[i] for i in find_columns(keys, LENGTH_WORDS) or find_columns(keys, {'cost'})]
    if len(found) > 1:
        raise ValueError(f"The edge attributes {found} can be lengths. Pass one as 'length_attr'")
    for key in () if found else (keys[i] for i in find_columns(keys, STRENGTH_WORDS)):
        # networkx reads a missing weight as 1.
        if np.unique([values.get(key, 1) for values in edge_attributes]).size > 1:
            raise _create_strength_error(f'The edge attribute {key!r} is not constant', repr(key))
    return found[0] if found else None


def _read_edge_attribute(edges: Collection[tuple[Any, Any, dict]], attribute: str) -> np.ndarray:
    lengths = np.zeros(len(edges))
    for index, (source, target, values) in enumerate(edges):
        try:
            lengths[index] = length = float(values[attribute])
            is_valid = 0 < length < np.inf or (length == 0 and source == target)
        except (KeyError, TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise ValueError(
                f'The edge from {source!r} to {target!r} needs a positive, finite length in '
                f'{attribute!r}, but its attributes are {values!r:.200}'
            )
    return lengths


def _convert_sparse_matrix(matrix: Any, directed: bool, length_attr: str | None) -> Data:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f'An adjacency matrix must be square, got shape {list(matrix.shape)}')
    if length_attr not in (None, _DEFAULT_LENGTH_ATTR, 'weight', 'edge_weight'):
        raise ValueError(
            f"A matrix has no attribute {length_attr!r}. Pass length_attr='weight' if its entries "
            'are lengths'
        )
    matrix = matrix.tocoo(copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    edge_index, lengths = np.array([matrix.row, matrix.col], np.int64), None
    if length_attr == _DEFAULT_LENGTH_ATTR:
        entries = matrix.data[matrix.row != matrix.col]
        if (entries != entries[:1]).any():
            raise _create_strength_error('The entries of the matrix are not constant', "'weight'")
    elif length_attr is not None:
        lengths = matrix.data.astype(np.float64, casting='same_kind')
    return _create_data(edge_index, matrix.shape[0], directed, length_attr, lengths)


def _create_strength_error(problem: str, attribute: str) -> ValueError:
    return ValueError(
        f'{problem}, and the graph has no lengths. Pass length_attr={attribute} if these values '
        'are lengths (larger means farther apart), or length_attr=None to ignore them and count '
        'hops'
    )


def _create_data(
    edge_index: np.ndarray,
    num_nodes: int,
    directed: bool,
    length_attr: str | None,
    lengths: np.ndarray | None,
) -> Data:
    keys, bits, lengths = compute_edge_keys(edge_index, lengths, directed)
    data = Data(edge_index=torch.from_numpy(unpack_edge_keys(keys, bits)), num_nodes=num_nodes)
    if length_attr is not None and lengths is not None:
        data.edge_length = data[length_attr] = torch.from_numpy(lengths)
    return data
