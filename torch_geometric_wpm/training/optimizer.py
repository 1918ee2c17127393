"""An optimiser for tables of embeddings."""

from typing import Any

import torch
from torch import Tensor


class RowAdam(torch.optim.Optimizer):
    """Adam with one second moment for each row, so that a step is not rescaled by coordinate. A row
    whose gradient is absent or zero keeps its value and its state, so sparse gradients give the
    same steps as dense ones. Unlike `SparseAdam`, it corrects the bias of a row that is rarely
    updated. With `betas[0] == 0`, it stores no first moment."""

    def __init__(
        self, groups: list[dict[str, Any]], betas: tuple[float, float] = (0.9, 0.99)
    ) -> None:
        super().__init__(groups, {'lr': 0.0, 'betas': betas})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group['params']:
                if parameter.grad is not None:
                    self._update_table(parameter, parameter.grad, group['lr'], group['betas'])

    def _update_table(
        self, parameter: Tensor, grad: Tensor, lr: float, betas: tuple[float, float]
    ) -> None:
        table, state = parameter.view(len(parameter), -1), self.state[parameter]
        if not state:
            state['second_moment'] = table.new_zeros(len(table), 2)
            if betas[0]:
                state['first_moment'] = torch.zeros_like(table)
                state['first_weight'] = table.new_zeros(len(table), 1)
        if not grad.is_sparse:
            table.addcmul_(*_update_moments(state, grad.reshape(table.shape), *betas), value=-lr)
            return
        rows, values = grad._indices()[0], grad._values()
        if not grad.is_coalesced():  # Faster than `coalesce`.
            rows, inverse = rows.unique(return_inverse=True)
            values = table.new_zeros(len(rows), table.size(1)).index_add_(0, inverse, values)
        row_state = {name: tensor.index_select(0, rows) for name, tensor in state.items()}
        direction, scale = _update_moments(row_state, values, *betas)
        table.index_add_(0, rows, direction * (-lr * scale))
        for name, tensor in row_state.items():
            state[name].index_copy_(0, rows, tensor)


def _update_moments(
    state: dict[str, Tensor], grad: Tensor, beta1: float, beta2: float
) -> tuple[Tensor, Tensor]:
    """Updates `state` in place, and returns the direction and the scale of each row's step. Each
    moment comes with the moving average of 1, which corrects its bias."""
    square = torch.linalg.vector_norm(grad, dim=1, keepdim=True).square_() / grad.size(1)
    has_grad, ones = square.sign(), torch.ones_like(square)
    moment = state['second_moment'].lerp_(torch.cat([square, ones], 1), (1 - beta2) * has_grad)
    square_sum, weight_sum = moment.split(1, 1)
    scale = (weight_sum / (square_sum + 1e-30)).sqrt_()
    if not beta1:
        return grad, scale
    rate = (1 - beta1) * has_grad
    weight = state['first_weight'].lerp_(ones, rate).clamp_min(1 - beta1)
    return state['first_moment'].lerp_(grad, rate), scale * has_grad / weight
