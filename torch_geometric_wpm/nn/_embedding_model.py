import torch
from torch import Tensor

from ..geometry import ProductSpace
from ..utils.memory import check_memory
from ..utils.validation import check_nonnegative
from ._state_options import StateOptionsModule
from .gate.factor_weights import FactorWeights


def check_table_memory(num_points: int, space: ProductSpace) -> None:
    check_memory(
        4 * int(num_points) * space.dim,
        f'{num_points:,} points of {space.signature}',
        'Number the nodes without gaps, or choose a smaller space',
    )


def lookup_rows(table: torch.nn.Embedding, index: Tensor) -> Tensor:
    """`table(index)` for a vector. On a GPU, an embedding's dense gradient sorts the index with
    many kernels, whereas that of `index_select` takes two."""
    has_options = table.sparse or table.max_norm is not None or table.padding_idx is not None
    has_hooks = table._forward_hooks or table._forward_pre_hooks
    return (
        table(index)
        if has_options or has_hooks or index.is_cpu
        else table.weight.index_select(0, index)
    )


class EmbeddingModel(StateOptionsModule):
    """The base of the models of one fixed graph: tables of tangent vectors, the `space` that they
    are mapped to, and its `factor_weights`. A subclass creates them and resets the tables."""

    space: ProductSpace
    factor_weights: FactorWeights

    def reset_parameters(self) -> None:
        r"""Resets the embeddings, the curvatures and the weights."""
        self._reset_embeddings()
        self.space.reset_parameters()
        self.factor_weights.reset_parameters()

    @property
    def weight(self) -> Tensor:
        r"""The current weight of each factor, without a gradient."""
        with torch.no_grad():
            return self.factor_weights()[0]

    def _resolve_weight(self, factor_weight: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """The weights and the gate's loss for the `factor_weight` argument of a loss."""
        if factor_weight is None:
            return self.factor_weights()
        if not isinstance(factor_weight, Tensor) or factor_weight.shape != (
            self.space.num_factors,
        ):
            raise ValueError(
                f"'factor_weight' must be [{self.space.num_factors}], got {factor_weight}"
            )
        check_nonnegative('factor_weight', factor_weight)
        return factor_weight, 0.0

    def _reset_embeddings(self) -> None:
        raise NotImplementedError
