"""Knowledge graphs."""

from ..reference import knowledge_graph
from ..registration import Operator

transform_head = Operator(
    'transform_head',
    knowledge_graph.transform_head,
    'nd sd sd sd nk -> nd',
    index_names=['rel_type'],
)
max_negative_score = Operator(
    'max_negative_score', knowledge_graph.score_negative, 'nd md nk n m n m nk -> n', 'max'
)
sum_negative_exp = Operator(
    'sum_negative_exp', knowledge_graph.exponentiate_negative_score, 'nd md nk n m n m nk -> n'
)
softmax_loss = Operator(
    'softmax_loss', knowledge_graph.softmax_loss, 'nd nd nd nk n n n n n _ n n _ nk -> _'
)
logistic_loss = Operator(
    'logistic_loss', knowledge_graph.logistic_loss, 'nd nd nd nk n n n n n _ n n nk -> _'
)
sum_negative_odds = Operator(
    'sum_negative_odds', knowledge_graph.compute_negative_odds, 'nm n n n m -> n'
)
