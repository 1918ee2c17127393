"""Data sets, synthetic graphs, and seeded splits for evaluation."""

from ._download import DownloadError
from .generators import cycle_graph, random_tree, ring_of_trees, tree_graph
from .hgcn import HGCNDataset
from .interactions import InteractionSplit, leave_one_out
from .knowledge_graph import load_knowledge_graph
from .lastfm import HetrecLastFM, load_lastfm
from .movielens import load_movielens
from .ogb import OGBDataset, load_ogb
from .reconstruction import ReconstructionDataset
from .splits import split_links, split_nodes, split_triples
from .text8 import Text8
from .word_similarity import WordSimilarity

__all__ = [
    'DownloadError',
    'HGCNDataset',
    'HetrecLastFM',
    'InteractionSplit',
    'OGBDataset',
    'ReconstructionDataset',
    'Text8',
    'WordSimilarity',
    'cycle_graph',
    'leave_one_out',
    'load_knowledge_graph',
    'load_lastfm',
    'load_movielens',
    'load_ogb',
    'random_tree',
    'ring_of_trees',
    'split_links',
    'split_nodes',
    'split_triples',
    'tree_graph',
]
