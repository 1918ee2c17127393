"""Embeddings of hierarchies."""

from .api import embed_hierarchy
from .result import HierarchyEmbedding

__all__ = ['HierarchyEmbedding', 'embed_hierarchy']
