"""PyG transforms that measure the geometry of a graph."""

from .add_hyperbolicity import AddHyperbolicity
from .add_sectional_curvature import AddSectionalCurvature

__all__ = ['AddHyperbolicity', 'AddSectionalCurvature']
