"""Algorithms on the shortest-path metric of a graph."""

from .adjacency import Adjacency, edge_lengths
from .components import connected_components
from .curvature import sectional_curvature
from .delta import Hyperbolicity, hyperbolicity
from .features import NUM_STRUCTURAL_FEATURES, structural_features
from .paths import shortest_paths

__all__ = [
    'NUM_STRUCTURAL_FEATURES',
    'Adjacency',
    'Hyperbolicity',
    'connected_components',
    'edge_lengths',
    'hyperbolicity',
    'sectional_curvature',
    'shortest_paths',
    'structural_features',
]
