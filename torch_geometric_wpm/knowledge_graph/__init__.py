"""Knowledge graph completion, by name."""

from .api import fit_knowledge_graph
from .result import KnowledgeGraphEmbedding

__all__ = ['KnowledgeGraphEmbedding', 'fit_knowledge_graph']
