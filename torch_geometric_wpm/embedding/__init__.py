"""Low-distortion embeddings of graphs and of distance matrices."""

from .api import embed, embed_distances
from .result import Embedding

__all__ = ['Embedding', 'embed', 'embed_distances']
