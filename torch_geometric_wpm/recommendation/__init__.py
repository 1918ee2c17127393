"""Recommendation, by name."""

from .api import fit_recommender
from .result import Recommender, RecommenderScore

__all__ = ['Recommender', 'RecommenderScore', 'fit_recommender']
