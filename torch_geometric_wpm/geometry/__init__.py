"""Products of hyperbolic, spherical and Euclidean spaces."""

from .signature import Signature
from .space import ProductSpace, SpaceLike, as_space

__all__ = ['ProductSpace', 'Signature', 'SpaceLike', 'as_space']
