"""Recommendation."""

from ..reference import recommendation
from ..registration import Operator

chord_spatial = Operator('chord_spatial', recommendation.compute_chord_spatial, 'nd nk -> nd')
chord_depth = Operator('chord_depth', recommendation.compute_chord_depth, 'nd nk -> nk')
edge_dot = Operator('edge_dot', recommendation.compute_inner_product, 'sd td -> n')
