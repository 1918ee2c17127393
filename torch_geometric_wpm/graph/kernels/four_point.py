"""The exact four-point search on a distance matrix of integer hop counts or float64 lengths.

The gap of nodes x, y, v, w is xy + vw − max(xv + yw, xw + yv), and 2δ is the maximum gap. It is
attained by two far-apart pairs, which no edge at either endpoint extends, and we assume xy ≤ vw.
For a gap of at least t, the triangle inequality then requires:

1. xy ≥ t, so pairs are visited in descending order of distance, and the search stops early;
2. |xv − yv| ≤ xy − t, and likewise for w;
3. 2·radius(v) − xv − yv ≥ 2t − xy, and likewise for w, where radius(v) ≥ vw is the largest
   distance of a far-apart pair that contains v;
4. for any node c, 2·cv − xv − yv ≥ t − xy, or likewise for w.

Every value is cast back to the matrix's dtype, so that LLVM fits 16 of them in a vector.
"""

from typing import Any

import numpy as np
from numpy import ndarray, uint64

from ...utils.jit import inline_unmanaged, kernel

# Pairs are not sorted but grouped in distance buckets, each processed in one pass over the matrix.
NUM_BUCKETS = 32


@kernel
def mark_far_pairs(
    indptr: ndarray,
    indices: ndarray,
    lengths: ndarray | None,
    distance: ndarray,
    is_far: ndarray,
    radius: ndarray,
) -> None:
    """Clears the pairs of `is_far`, initially all true, that are not far-apart. Fills `radius`."""
    cast = distance.dtype.type
    num_nodes = uint64(len(radius))
    for x in range(num_nodes):
        for arc in range(indptr[x], indptr[x + 1]):
            neighbour = uint64(indices[arc])
            # The tolerance keeps rounding from hiding an edge that extends the path.
            length = cast(1) if lengths is None else cast(lengths[arc] * (1 - 1e-11))
            from_x, from_neighbour, is_far_x = distance[x], distance[neighbour], is_far[x]
            for y in range(num_nodes):
                is_far_x[y] &= cast(from_neighbour[y] - from_x[y]) < length
    for x in range(num_nodes):
        is_far[x, x] = False
        for y in range(x):
            if is_far[x, y] and is_far[y, x]:
                xy = distance[x, y]
                radius[x] = xy if xy > radius[x] else radius[x]
                radius[y] = xy if xy > radius[y] else radius[y]
            else:
                is_far[x, y] = is_far[y, x] = False


@inline_unmanaged
def flag_candidates(
    from_x: ndarray,
    from_y: ndarray,
    from_centre: ndarray,
    radius: ndarray,
    size: Any,
    xy: float,
    target_gap: float,
    flags: ndarray,
) -> np.int32:
    """Flags and counts the nodes v below `size` that satisfy conditions 2, 3 and 4."""
    cast = from_x.dtype.type
    slack, min_excess = cast(xy - target_gap), cast(2 * target_gap - xy)
    count = np.int32(0)
    for v in range(size):
        xv, yv = from_x[v], from_y[v]
        total = cast(xv + yv)
        flag = (
            (cast(abs(cast(xv - yv))) <= slack)
            & (cast(radius[v] + radius[v] - total) >= min_excess)
            & (cast(total - from_centre[v] - from_centre[v]) <= slack)
        )
        flags[v] = flag
        count = np.int32(count + flag)
    return count


@kernel
def search_far_pairs(
    distance: ndarray,
    is_far: ndarray,
    nodes: ndarray,
    radius: ndarray,
    centre: int,
    best_gap: float,
    min_improvement: float,
    max_work: float,
    witness: ndarray,
    flags: ndarray,
    row_buffer: ndarray,
) -> tuple[float, float, float]:
    """Searches for gaps of at least `best_gap + min_improvement`. `nodes` is sorted by descending
    `radius`, and the columns of both matrices are permuted into that order in place.

    Returns the best gap, the largest distance of an unvisited pair (0 if the search is complete),
    and the number of matrix entries read. Sets `witness` if the gap improves.
    """
    cast = distance.dtype.type
    for row in range(uint64(len(nodes))):
        distance_row, is_far_row = distance[row], is_far[row]
        for index in range(uint64(len(nodes))):
            column = uint64(nodes[index])
            row_buffer[index], flags[index] = distance_row[column], is_far_row[column]
        for index in range(uint64(len(nodes))):
            distance_row[index], is_far_row[index] = row_buffer[index], flags[index]
    work = 0.0
    bucket_max: float = np.float64(radius[0])
    bucket_width = bucket_max / NUM_BUCKETS
    size = np.int64(0)
    while bucket_max >= best_gap + min_improvement:
        bucket_min = bucket_max - bucket_width
        while size < len(nodes) and radius[size] >= bucket_min:
            size += 1
        next_max = np.float64(radius[size]) if size < len(nodes) else 0.0
        for x in range(size):
            from_x, is_far_x = distance[nodes[x]], is_far[nodes[x]]
            work += 8 * x
            for y in range(x):
                if not is_far_x[y] or from_x[y] > bucket_max:
                    continue
                xy, target_gap = np.float64(from_x[y]), best_gap + min_improvement
                if xy < bucket_min:
                    next_max = xy if xy > next_max else next_max
                    continue
                if xy < target_gap:
                    continue
                if work > max_work:
                    return best_gap, bucket_max, work
                from_y = distance[nodes[y]]
                count = flag_candidates(
                    from_x, from_y, distance[centre], radius, size, xy, target_gap, flags
                )
                work += (count + 2) * size
                v = -1
                for _ in range(count):
                    v += 1
                    while not flags[v]:
                        v += 1
                    from_v, xv, yv = distance[nodes[v]], from_x[v], from_y[v]
                    deficit = best_gap + min_improvement - xy
                    min_x_excess, min_y_excess = cast(deficit + yv), cast(deficit + xv)
                    improves = False
                    for w in range(size):
                        improves |= (cast(from_v[w] - from_x[w]) >= min_x_excess) & (
                            cast(from_v[w] - from_y[w]) >= min_y_excess
                        )
                    if not improves:
                        continue
                    for w in range(size):
                        first, second = xv + from_y[w], from_x[w] + yv
                        gap = xy + from_v[w] - (first if first > second else second)
                        if gap > best_gap:
                            best_gap = gap
                            witness[0], witness[1] = nodes[x], nodes[y]
                            witness[2], witness[3] = nodes[v], nodes[w]
        bucket_max = next_max
    return best_gap, 0.0, work
