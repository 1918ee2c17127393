"""The step of `embed`. Each factor is one row of `update_radii`."""

from ..reference import descent
from ..registration import Operator

batch_distortion = Operator(
    'batch_distortion', descent.batch_distortion, 'sd md k sk mk tm _ _ _ k -> _'
)
update_points = Operator('update_points', descent.update_points, 'nd nd n k _ _ k -> nd n')
update_node_weights = Operator(
    'update_node_weights', descent.update_node_weights, 'nk nk n _ _ -> nk n'
)
update_radii = Operator('update_radii', descent.update_radii, 'n n n n _ _ -> n n n n')
