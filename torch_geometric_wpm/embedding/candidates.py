"""Selects the candidate spaces for a graph."""

import math

import numpy as np
from torch import Tensor

from ..geometry import ProductSpace, Signature
from ..graph import hyperbolicity, sectional_curvature
from .state import make_unit_space

# The kinds that the factors cycle through, the size of one (None for dim / 2), and p.
_ALWAYS = [('E', 1, math.inf), ('E', 1, 1), ('E', math.inf, 2), ('HS', None, 2)]
_IF_BRANCHING = [('H', 2, 2), ('H', math.inf, 2), ('H', 2, 1), ('H', 2, math.inf)]
_IF_CYCLIC = [('S', math.inf, 2), ('S', 2, 2), ('S', 1, 1), ('S', 1, math.inf)]


def select_candidate_spaces(
    dim: int, p: float | None, edge_index: Tensor, lengths: Tensor | None, num_nodes: int
) -> list[ProductSpace]:
    """Hyperbolic products are tried where the graph branches, and spherical ones where it has
    cycles that are long for its diameter. Estimates suffice for both."""
    graph = edge_index, lengths, num_nodes
    curvature = sectional_curvature(*graph, max_exact_nodes=1000, num_sources=16)
    cyclic = hyperbolicity(*graph, max_work=10**9, max_memory=2**27).relative > 0.3
    branching = not cyclic or (curvature < -1e-3 * curvature.abs().max()).float().mean() > 0.05
    return list_candidate_spaces(dim, p, bool(branching), cyclic)


def list_candidate_spaces(
    dim: int, p: float | None, branching: bool = True, cyclic: bool = True
) -> list[ProductSpace]:
    options: dict[tuple[Signature, float], None] = {}
    for kinds, size, norm in _ALWAYS + _IF_BRANCHING * branching + _IF_CYCLIC * cyclic:
        count = min(2, dim) if size is None else max(1, int(dim // size))
        dims = tuple(len(part) for part in np.array_split(range(dim), count))
        norm = 2 if count == 1 else norm if p is None else p
        if kinds == 'E' and norm == 2:
            dims = (dim,)
        options[Signature(tuple(kinds * dim)[: len(dims)], dims), norm] = None
    return [make_unit_space(name, norm) for name, norm in options]
