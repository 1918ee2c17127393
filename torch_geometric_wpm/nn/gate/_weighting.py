"""The base class of `FactorWeights` and `GraphWeights`."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from ...utils.validation import check_choice, check_integer
from .._state_options import StateOptionsModule
from ._gate_schedule import GateSchedule
from .diff_pool_gate import DiffPoolGate

Weighting = Literal['gate', 'free', 'uniform']


def check_weighting(weighting: str) -> None:
    check_choice('weighting', weighting, get_args(Weighting))


class WeightingSwitch(StateOptionsModule):
    """Contains a `gate` and its schedule, or the `logits` of free or uniform weights. A subclass
    provides the gate's graph."""

    def __init__(
        self, num_factors: int, weighting: Weighting, create_gate: Callable[[], DiffPoolGate]
    ) -> None:
        super().__init__()
        check_integer('num_factors', num_factors, 1)
        check_weighting(weighting)
        self.num_factors = num_factors
        self.weighting = weighting
        self._schedule = GateSchedule()
        if weighting == 'gate':
            self.gate = create_gate()
        elif weighting == 'free':
            self.logits = torch.nn.Parameter(torch.zeros(num_factors))
        else:
            self.register_buffer('logits', torch.zeros(num_factors), persistent=False)

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters."""
        self._schedule.reset()
        if self.weighting == 'gate':
            self.gate.reset_parameters()
        else:
            torch.nn.init.zeros_(self.logits)

    def _compute_ungated_weights(self) -> tuple[Tensor, Tensor]:
        return self.logits.softmax(0), self.logits.new_zeros(())

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        self._schedule.reset()
        super()._load_from_state_dict(state_dict, prefix, *args)

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self.num_factors}, weighting={self.weighting!r})'
