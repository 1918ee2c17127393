"""Readers of edge lists, triples and interactions, and conversion of graphs."""

from .convert import convert_to_data
from .edge_list import read_edge_list
from .interactions import read_interactions
from .triples import read_triples

__all__ = ['convert_to_data', 'read_edge_list', 'read_interactions', 'read_triples']
