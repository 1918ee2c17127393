"""Graph learning in weighted products of hyperbolic, spherical and Euclidean spaces."""

from . import datasets, graph, io, metrics, nn, transforms, words
from .embedding import Embedding, embed, embed_distances
from .geometry import ProductSpace, Signature
from .hierarchy import HierarchyEmbedding, embed_hierarchy
from .knowledge_graph import KnowledgeGraphEmbedding, fit_knowledge_graph
from .ops import use_backend
from .recommendation import Recommender, RecommenderScore, fit_recommender
from .utils.pyg_compatibility import patch_eval_type as _patch_eval_type
from .words import WordEmbedding, embed_words

__version__ = '0.3.0'

__all__ = [
    'Embedding',
    'HierarchyEmbedding',
    'KnowledgeGraphEmbedding',
    'ProductSpace',
    'Recommender',
    'RecommenderScore',
    'Signature',
    'WordEmbedding',
    'datasets',
    'embed',
    'embed_distances',
    'embed_hierarchy',
    'embed_words',
    'fit_knowledge_graph',
    'fit_recommender',
    'graph',
    'io',
    'metrics',
    'nn',
    'transforms',
    'use_backend',
    'words',
]

_patch_eval_type()
