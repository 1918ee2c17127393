"""The steps of the layers."""

from ..reference import layers
from ..registration import Operator

bounded_expmap0 = Operator('bounded_expmap0', layers.bounded_expmap0, 'nd nk -> nd')
mobius_bias = Operator('mobius_bias', layers.mobius_bias, 'nd nk d nk -> nd')
aggregate = Operator('aggregate', layers.weight_message, 'sd nk -> td')
aggregate_edge_features = Operator(
    'aggregate_edge_features', layers.add_edge_features, 'sd nd -> td'
)
aggregate_projected_edge_features = Operator(
    'aggregate_projected_edge_features',
    layers.add_projected_edge_features,
    'sd d n d n d n d n d -> td',
)
attention_logit = Operator('attention_logit', layers.attention_logit, 'sk tk nk -> nk')
softmax_denominator = Operator('softmax_denominator', layers.exponentiate_logit, 'nk n sk -> sk')
segment_softmax = Operator('segment_softmax', layers.normalize_logit, 'nk n sk sk s -> nk')
