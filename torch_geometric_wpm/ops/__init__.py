"""The operators: each is one formula of `reference`, and one registration in `operators`."""

# ruff: noqa: F403
from .dispatch import use_backend
from .layout import Layout
from .operators.descent import *
from .operators.geometry import *
from .operators.hierarchy import *
from .operators.knowledge_graph import *
from .operators.layers import *
from .operators.ranking import *
from .operators.recommendation import *
from .operators.words import *
from .registration import Curvature, Operator

__all__ = ['Curvature', 'Layout', 'Operator', 'use_backend']
