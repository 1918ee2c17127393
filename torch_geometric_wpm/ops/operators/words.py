"""Word embeddings."""

from ..reference import skip_gram
from ..registration import Operator

paired_skip_gram_loss = Operator(
    'paired_skip_gram_loss', skip_gram.pair_loss, 'nd nd nk n n n n n _ nk -> _'
)
skip_gram_loss = Operator('skip_gram_loss', skip_gram.pair_loss, 'nd md nk nm n m n m _ nk -> _')
clamp_points = Operator('clamp_points', skip_gram.clamp_points, 'sd nk -> nd n')
damped_adagrad_step = Operator(
    'damped_adagrad_step', skip_gram.damped_adagrad_step, 'nd nd nd s _ nk -> sd s'
)
