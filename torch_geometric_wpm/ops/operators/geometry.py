"""Maps, distances, midpoints and hyperplanes."""

from ..reference import ambient, distance, stereographic
from ..registration import Operator

project = Operator('project', stereographic.project, 'nd nk -> nd')
expmap0 = Operator('expmap0', stereographic.expmap0, 'nd nk -> nd')
logmap0 = Operator('logmap0', stereographic.logmap0, 'nd nk -> nd')
expmap = Operator('expmap', stereographic.expmap, 'nd nd nk -> nd')
logmap = Operator('logmap', stereographic.logmap, 'nd nd nk -> nd')
mobius_add = Operator('mobius_add', stereographic.mobius_add, 'nd nd nk -> nd')
transport = Operator('transport', stereographic.transport, 'nd nd nd nk -> nd')
riemannian_gradient = Operator('egrad2rgrad', stereographic.riemannian_gradient, 'nd nd nk -> nd')
inner = Operator('inner', stereographic.inner, 'nd nd nd nk -> nk')
factor_dist2 = Operator('factor_dist2', stereographic.factor_dist2, 'nd nd nk -> nk')
dist = Operator('dist', distance.dist, 'nd nd nk nk -> n')
paired_score = Operator('paired_score', distance.score, 'nd nd nk n n nk -> n')
edge_dist = Operator('edge_dist', distance.node_dist, 'sd td nk sk tk nk -> n')
cdist = Operator('cdist', distance.node_dist, 'nd md nk nk mk nk -> nm')
pairwise_score = Operator('pairwise_score', distance.score, 'nd md nk n m nk -> nm')
distortion = Operator('distortion', distance.distortion, 'nd md nk nk mk nm _ nk -> _ _')
ambient_spatial = Operator('ambient_spatial', ambient.compute_spatial_coordinates, 'nd nk -> nd')
ambient_last = Operator('ambient_last', ambient.compute_last_coordinate, 'nd nk -> nk')
from_ambient = Operator('from_ambient', ambient.project_from_ambient, 'nd nk nk -> nd')
first_moment = Operator('first_moment', ambient.compute_first_moment, 'nd n nk -> sd sk')
second_moment = Operator('second_moment', ambient.compute_second_moment, 'nd sd n nk -> sk')
normalize_moments = Operator('normalize_moments', ambient.normalize_moments, 'nd nk nd n nk -> nd')
# The points are the columns, which kernels vectorise, since there may be only two classes.
score_hyperplane = Operator('score_hyperplane', ambient.score_hyperplane, 'md nd nk mk k -> nm')
