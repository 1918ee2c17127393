"""Sorts edges and merges duplicates."""

import numpy as np

_KEY_BITS = 63


def compute_edge_keys(
    edge_index: np.ndarray, lengths: np.ndarray | None, directed: bool = False
) -> tuple[np.ndarray, int, np.ndarray | None]:
    """Returns the sorted keys `source << bits | target` of each edge and, unless `directed`, its
    reverse, then `bits` and each key's minimum length. Integers sort much faster than pairs."""
    bits = int(edge_index.max(initial=0)).bit_length()
    direction_count = 1 if directed else 2
    keys = np.left_shift(edge_index[:direction_count], bits, order='C', dtype=np.int64)
    keys |= edge_index[::-1][:direction_count]
    if lengths is None:
        return sort_unique(keys.ravel()), bits, None
    keys, edge_indices = _sort_with_edge_indices(keys, 2 * bits)
    lengths, is_first = lengths.take(edge_indices), _mark_first_occurrences(keys)
    duplicates = np.flatnonzero(~is_first)
    min_lengths = lengths[is_first]
    np.minimum.at(
        min_lengths, duplicates - np.arange(1, len(duplicates) + 1), lengths.take(duplicates)
    )
    return keys[is_first], bits, min_lengths


def unpack_edge_keys(keys: np.ndarray, bits: int) -> np.ndarray:
    """Returns the `[2, len(keys)]` edges of the keys `source << bits | target`."""
    edge_index = np.empty((2, len(keys)), np.int64)
    np.right_shift(keys, bits, out=edge_index[0])
    np.bitwise_and(keys, (1 << bits) - 1, out=edge_index[1])
    return edge_index


def sort_unique(keys: np.ndarray) -> np.ndarray:
    """Equals `np.unique`, which hashes and is ten times slower. Sorts `keys` in place."""
    keys.sort()
    return keys[_mark_first_occurrences(keys)]


def _mark_first_occurrences(sorted_keys: np.ndarray) -> np.ndarray:
    is_first = np.ones(len(sorted_keys), dtype=bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=is_first[1:])
    return is_first


def _sort_with_edge_indices(keys: np.ndarray, key_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Flattens and sorts `keys`, `[*, num_edges]`, and also returns each key's edge index."""
    num_edges = keys.shape[1]
    index_bits = num_edges.bit_length()
    if key_bits + index_bits > _KEY_BITS:
        order = keys.argsort(axis=None)
        return keys.take(order), order % num_edges
    keys <<= index_bits
    keys |= np.arange(num_edges)
    keys = keys.ravel()
    keys.sort()
    edge_indices = keys & ((1 << index_bits) - 1)
    keys >>= index_bits
    return keys, edge_indices
