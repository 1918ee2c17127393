"""Plots of an embedding."""

from .figure import plot_embedding

__all__ = ['plot_embedding']
