import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding

from ... import ops
from ...geometry import SpaceLike, as_space
from ...ops.reference.skip_gram import compute_logit
from ...utils.modes import can_check_values, is_eager
from ...utils.validation import check_ids, check_integer, check_number
from .._embedding_model import EmbeddingModel, check_table_memory
from ..gate._weighting import Weighting
from ..gate.factor_weights import FactorWeights

_NOISE_EXPONENT = 0.75
_NOISE_SLOTS_PER_WORD = 32
_NUM_SHARED_NEGATIVES = 128


class SkipGram(EmbeddingModel):
    r"""Skip-gram with negative sampling in a weighted product space, after Leimeister and Wilson
    (2018). Each word has a point :math:`\alpha` as a word and a point :math:`\gamma` as a context,
    and a pair is true with the probability

    .. math::
        \sigma\big(\theta - \cosh d(\alpha_u, \gamma_w)\big).

    Past :math:`d = 5`, where that is 0 to any precision, :math:`\cosh` continues as a straight
    line. This module is for your own loop, on any device;
    :func:`~torch_geometric_wpm.embed_words` trains it far faster on the CPU.

    .. code-block:: python

        corpus = Corpus('corpus.txt')
        model = SkipGram(len(corpus.words), '(H10)^5', counts=corpus.counts)
        model.set_graph(corpus.cooccurrence_graph())
        for word, context in corpus.pairs(window=5):
            loss = model.loss(word, context)

    Args:
        num_words (int): The size of the vocabulary.
        space (ProductSpace or str): The space, or its signature.
        weighting (str, optional): :obj:`'gate'`, which needs :meth:`set_graph`, :obj:`'free'` or
            :obj:`'uniform'`. (default: :obj:`'gate'`)
        counts (torch.Tensor, optional): How often each word occurs. Negatives are drawn by its
            power 0.75. (default: all words alike)
        num_negatives (int, optional): The negatives for each true pair. (default: :obj:`5`)
        theta (float, optional): The offset :math:`\theta`. (default: :obj:`3.0`)
        sparse (bool, optional): Whether the embeddings have sparse gradients, as in
            :class:`torch.nn.Embedding`. (default: :obj:`False`)
    """

    _noise_table: Tensor

    def __init__(
        self,
        num_words: int,
        space: SpaceLike,
        weighting: Weighting = 'gate',
        counts: Tensor | None = None,
        num_negatives: int = 5,
        theta: float = 3.0,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        check_integer('num_words', num_words, 1)
        check_integer('num_negatives', num_negatives, 1)
        check_number('theta', theta)
        self.num_words = num_words
        self.num_negatives = num_negatives
        self.theta = theta
        self.space = as_space(space)
        check_table_memory(2 * num_words, self.space)
        self.factor_weights = FactorWeights(self.space.num_factors, weighting)
        self.word_emb = Embedding(num_words, self.space.dim, sparse=sparse)
        self.context_emb = Embedding(num_words, self.space.dim, sparse=sparse)
        noise_table = _build_noise_table(num_words, counts).to(self.word_emb.weight.device)
        self.register_buffer('_noise_table', noise_table, persistent=False)
        self._reset_embeddings()

    @torch.no_grad()
    def _reset_embeddings(self) -> None:
        """Words and contexts start as two clusters, at the distance where a pair has the prior
        probability. From one cluster, the gradient of the negatives would dominate training."""
        space = self.space
        axis = torch.zeros_like(self.word_emb.weight[0])
        axis[list(space.signature.bounds[:-1])] = 1
        uniform = axis.new_full((space.num_factors,), 1 / space.num_factors)
        # In double precision, so that making a model does not load the kernels.
        endpoints = axis.double(), -axis.double()
        length = space.dist(*endpoints, uniform, curvature=torch.zeros_like(uniform)).to(axis)
        initial_distance = math.acosh(max(self.theta + math.log(self.num_negatives), 1))
        for table, sign in (self.word_emb, 1), (self.context_emb, -1):
            table.weight.normal_(std=0.2 / space.dim**0.5).add_(
                axis * (sign * initial_distance / length)
            )

    def _get_state_options(self) -> dict[str, Any]:
        return {'theta': float(self.theta)}

    def set_graph(self, edge_index: Tensor) -> None:
        r"""Gives the gate the graph of words that occur together."""
        self.factor_weights.set_graph(edge_index, self.num_words)

    def word_points(self, index: Tensor | None = None) -> Tensor:
        r"""The points :math:`\alpha` of the words in :obj:`index`, or of all."""
        return self._get_points(self.word_emb, 'word_index', index)

    def context_points(self, index: Tensor | None = None) -> Tensor:
        r"""The points :math:`\gamma` of the words in :obj:`index`, or of all."""
        return self._get_points(self.context_emb, 'context_index', index)

    def draw_negatives(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        r"""Draws :obj:`count` words from the noise distribution."""
        table = self._noise_table
        slots = torch.randint(len(table), (count,), generator=generator, device=table.device)
        return table.index_select(0, slots)

    def forward(self, word_index: Tensor, context_index: Tensor) -> Tensor:
        r"""The logit :math:`\theta - \cosh d` of each pair. The indices broadcast."""
        points = self.word_points(word_index), self.context_points(context_index)
        return compute_logit(self.space.dist(*points, self.factor_weights()[0]), self.theta)

    def loss(
        self, word_index: Tensor, context_index: Tensor, negative_index: Tensor | None = None
    ) -> Tensor:
        r"""The mean loss of these true pairs, plus the gate's losses. All pairs share the
        negatives, whose mean loss counts :obj:`num_negatives` times.

        Args:
            word_index (torch.Tensor): The word of each pair.
            context_index (torch.Tensor): The context of each pair.
            negative_index (torch.Tensor, optional): The negatives. (default: 128 are drawn)
        """
        if word_index.dim() != 1 or word_index.shape != context_index.shape or not len(word_index):
            raise ValueError(
                "'word_index' and 'context_index' must be vectors of one length above 0, got the "
                f'shapes {list(word_index.shape)} and {list(context_index.shape)}'
            )
        if negative_index is None:
            negative_index = self.draw_negatives(_NUM_SHARED_NEGATIVES)
        check_ids('negative_index', negative_index, self.num_words, synchronize=False)
        if negative_index.dim() != 1 or not len(negative_index):
            raise ValueError(
                "'negative_index' must be one vector of negatives that all pairs share, got the "
                f'shape {list(negative_index.shape)}'
            )
        check_ids('word_index', word_index, self.num_words, synchronize=False)
        weight, gate_loss = self.factor_weights()
        # A word occurs in several pairs, and needs its distances to the negatives only once.
        # `unique` would synchronise a GPU, and a traced graph cannot have its output shape.
        if is_eager() and can_check_values(word_index):
            unique_words, row, counts = word_index.unique(return_inverse=True, return_counts=True)
            words = self.word_points(unique_words)
            pair_words = words.index_select(0, row)
        else:
            pair_words = words = self.word_points(word_index)
            counts = words.new_ones(())
        contexts = self.context_points(context_index)
        negatives = self.context_points(negative_index)

        space, one = self.space, words.new_ones(())
        shared = words.new_full((), self.theta), space.curvature_operand, space.layout, space.p
        noise_weight = words.new_full((negatives.size(0),), self.num_negatives / negatives.size(0))
        positive_loss = ops.paired_skip_gram_loss(
            pair_words, contexts, weight, one, None, None, None, None, *shared
        )
        negative_loss = ops.skip_gram_loss(
            words, negatives, weight, None, None, None, counts, noise_weight, *shared
        )
        return (positive_loss + negative_loss) / contexts.size(0) + gate_loss

    def _get_points(self, table: Embedding, name: str, index: Tensor | None) -> Tensor:
        if index is not None:
            check_ids(name, index, self.num_words, synchronize=False)
        return self.space.expmap0(table.weight if index is None else table(index))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.num_words}, '{self.space.signature}', "
            f'weighting={self.factor_weights.weighting!r})'
        )


def _build_noise_table(num_words: int, counts: Tensor | None) -> Tensor:
    if counts is None:
        return torch.arange(num_words, dtype=torch.int32)
    counts = torch.as_tensor(counts, dtype=torch.float64, device='cpu')
    cumulative_weight = (counts**_NOISE_EXPONENT).flatten().cumsum(0)
    if counts.shape != (num_words,) or not 0 < cumulative_weight[-1] < math.inf:
        raise ValueError(f"'counts' must be {num_words} numbers, none negative and not all 0")
    slots = max(_NOISE_SLOTS_PER_WORD * num_words, 2**16)
    slot_offsets = (cumulative_weight * (slots / cumulative_weight[-1])).round().int()
    return torch.repeat_interleave(slot_offsets.diff(prepend=slot_offsets.new_zeros(1)))
