"""Rules of one step, such as "if a is married to b, then b is married to a". They are counted, so
that a small embedding need not memorise symmetric, inverse and implied relations."""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse
import torch
from torch import Tensor

from ._triple_index import KEY_BITS, KEY_MASK, ResizableBuffers, TripleIndex, pack_keys

# The coefficients without validation triples, and the weight of their Gaussian prior.
_PRIOR_COEFFICIENTS, _PRIOR_PRECISION = (-0.5, 3.0, 4.0), 0.2
_CONFIDENCE_PSEUDO_COUNT = 3


class LinkedPairs(NamedTuple):
    """The candidates that a triple links to the anchor of the query `row`. `confidence` is that of
    their best rule, and 1 only if the triple has the query's own relation."""

    row: Tensor
    answer: Tensor
    confidence: Tensor


class LinkRules(ResizableBuffers):
    """The confidence of a rule is the fraction of the pairs with the premise's relation that also
    have the conclusion's. A linked pair with the confidence c gains the score a₀ + a₁√c + a₂c."""

    _PARALLEL_BUFFERS = 'rule_key', 'confidence'

    rule_key: Tensor
    confidence: Tensor
    coefficients: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.index = TripleIndex()
        self.register_buffer('rule_key', torch.empty(0, dtype=torch.long))
        self.register_buffer('confidence', torch.empty(0))
        self.register_buffer('coefficients', torch.empty(0))

    @property
    def is_fitted(self) -> bool:
        return len(self.rule_key) > 0

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        if self.is_fitted and len(self.coefficients) != len(_PRIOR_COEFFICIENTS):
            raise RuntimeError(f"'{prefix}coefficients' has {len(self.coefficients)} entries")

    def clear(self) -> None:
        for module in self, self.index:
            for name, buffer in list(module.named_buffers(recurse=False)):
                setattr(module, name, buffer.new_empty(0))

    def count_rules(self, triples: Tensor) -> None:
        """Indexes distinct `triples`, and counts the rules that hold for at least one pair."""
        self.index.set_triples(triples)
        pair = self.index.pair_key.unique_consecutive(return_inverse=True)[1].numpy(force=True)
        relation = self.index.relation.numpy(force=True)
        incidence = scipy.sparse.csr_array((np.ones(len(pair)), (pair, relation)))
        support = (incidence.T @ incidence).tocoo()
        confidence = support.data / (np.bincount(relation)[support.col] + _CONFIDENCE_PSEUDO_COUNT)
        key, order = pack_keys(torch.tensor(support.row), torch.tensor(support.col)).sort()
        self.rule_key = key.to(self.rule_key)
        self.confidence = torch.from_numpy(confidence)[order].to(self.confidence)
        self.coefficients = self.coefficients.new_tensor(_PRIOR_COEFFICIENTS)

    def find_pairs(
        self, anchor: Tensor, relation: Tensor, answer: Tensor | None = None
    ) -> LinkedPairs:
        """The linked candidates of each query, or only its `answer` if that is linked."""
        row, premise, linked = self.index.find_links(anchor, answer)
        conclusion = relation.index_select(0, row)
        key = pack_keys(conclusion, premise)
        position = torch.searchsorted(self.rule_key, key).clamp_max_(len(self.rule_key) - 1)
        is_rule = self.rule_key.index_select(0, position) == key
        confidence = self.confidence.index_select(0, position).mul_(is_rule)
        confidence.masked_fill_(conclusion == premise, 1)
        pair_key, pair = pack_keys(row, linked).unique_consecutive(return_inverse=True)
        best = confidence.new_zeros(len(pair_key)).scatter_reduce_(0, pair, confidence, 'amax')
        return LinkedPairs(pair_key >> KEY_BITS, pair_key & KEY_MASK, best)

    def compute_bonus(self, confidence: Tensor) -> Tensor:
        bonus = (_compute_features(confidence) * self.coefficients).sum(1)
        return bonus.where(confidence < 1, bonus.clamp_min(0))  # A true triple is never penalised.

    def fit_coefficients(self, pairs: LinkedPairs, probability: Tensor, is_answer: Tensor) -> None:
        """Maximises the likelihood of held-out answers. `probability` is that of each linked pair
        under the embedding alone, and `is_answer` marks the pairs that are the answer."""
        row = pairs.row.unique(return_inverse=True)[1].numpy(force=True)
        features, mass, target = (
            values.cpu().double().numpy()
            for values in (_compute_features(pairs.confidence), probability, is_answer)
        )
        unlinked_mass = np.maximum(1 - np.bincount(row, mass), 1e-7)

        def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            bonus, offset = features @ coefficients, coefficients - _PRIOR_COEFFICIENTS
            scaled_mass = mass * np.exp(bonus)
            total = unlinked_mass + np.bincount(row, scaled_mass)
            loss = np.log(total).sum() - bonus @ target + _PRIOR_PRECISION / 2 * offset @ offset
            return loss, (scaled_mass / total[row] - target) @ features + _PRIOR_PRECISION * offset

        result = scipy.optimize.minimize(
            compute_loss, _PRIOR_COEFFICIENTS, jac=True, bounds=[(-20, 20)] * features.shape[1]
        )
        self.coefficients = self.coefficients.new_tensor(result.x)


def _compute_features(confidence: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(confidence), confidence.sqrt(), confidence], 1)
