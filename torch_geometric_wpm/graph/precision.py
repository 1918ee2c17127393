"""Edge lengths that are valid, but too extreme for a result's floating-point type."""

import torch

from .adjacency import Adjacency

_MAX_SPAN = 1e14  # Above it, the rounding error exceeds 1e-4 of the longest edge.


def describe_range_violation(adjacency: Adjacency, dtype: torch.dtype) -> str | None:
    """Returns a message if distances could overflow, or all underflow, in `dtype`."""
    if adjacency.lengths is None or adjacency.num_edges == 0:
        return None
    max_length, limits = float(adjacency.lengths.max()), torch.finfo(dtype)
    if limits.tiny <= max_length <= limits.max / adjacency.num_nodes:
        return None
    return (
        f'Edge lengths of up to {max_length:.0e} give results outside the range of {dtype}. '
        'Scale the lengths closer to 1'
    )


def describe_span_violation(adjacency: Adjacency) -> str | None:
    """Returns a message if the shortest lengths round to zero in sums with the longest."""
    if adjacency.lengths is None or adjacency.num_edges == 0:
        return None
    min_length, max_length = float(adjacency.lengths.min()), float(adjacency.lengths.max())
    if max_length / _MAX_SPAN <= min_length:
        return None
    return (
        f'Edge lengths range from {min_length:.0e} to {max_length:.0e}, so rounding errors '
        'dominate the curvature at the shortest edges. Merge their endpoints, or clamp the lengths'
    )
