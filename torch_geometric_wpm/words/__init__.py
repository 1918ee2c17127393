"""Word embeddings."""

from .api import embed_words
from .corpus import Corpus
from .result import WordEmbedding

__all__ = ['Corpus', 'WordEmbedding', 'embed_words']
