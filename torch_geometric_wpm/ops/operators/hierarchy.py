"""Embeddings of hierarchies."""

from ..reference import hierarchy
from ..registration import Operator

scaled_edge_dist = Operator('scaled_edge_dist', hierarchy.scaled_dist, 'sd td sk tk k -> n')
