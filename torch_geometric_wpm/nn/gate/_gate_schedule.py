"""Runs a gate once per period of training steps, and accumulates its gradient in between."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...utils.modes import has_values, is_compiled, is_transformed


def can_branch_on_state(tensor: Tensor) -> bool:
    """Whether a call on `tensor` may depend on Python state. A graph that is traced or captured as
    a whole would repeat one branch forever, so there the gate runs on every call."""
    if is_compiled():
        return _allows_graph_break()
    return has_values(tensor) and not is_transformed()


@torch.compiler.assume_constant_result
def _allows_graph_break() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return not InstructionTranslator.current_tx().one_graph


class GateSchedule:
    """Between the gate's runs it returns cached weights, and accumulates their gradient for the
    next run. It is not a module, since DistributedDataParallel would overwrite the buffers of one
    with those of the first process.

    A step ends with a backward pass, and the next forward call begins a new one. All calls of a
    step therefore take the same branch, and so do their recomputations under a checkpoint.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.is_step_finished = False
        self._steps_since_refresh = 0
        self._cached_weight = self.accumulated_grad = torch.empty(0)

    @torch.compiler.disable
    def get_weights(
        self, run_gate: Callable[[], tuple[Tensor, Tensor]], gate: torch.nn.Module, period: int
    ) -> tuple[Tensor, Tensor]:
        """The weights and the loss of `run_gate`, which is called on every `period`-th step."""
        parameters = list(gate.parameters())
        # `functional_call` passes plain tensors, and expects their exact derivative.
        if period == 1 or not all(isinstance(p, torch.nn.Parameter) for p in parameters):
            return run_gate()
        is_recomputation = torch._C._current_graph_task_id() != -1
        if self.is_step_finished and not is_recomputation:
            self.is_step_finished = False
            self._steps_since_refresh = (self._steps_since_refresh + 1) % period
        if self._steps_since_refresh > 0:
            self.accumulated_grad = self.accumulated_grad.to(parameters[0])
            weight = _AccumulateGrad.apply(self._cached_weight.to(parameters[0]), self, *parameters)
            loss = weight.new_zeros(())
        else:
            weight, loss = run_gate()
            self._cached_weight = weight.detach().clone()
            if self.accumulated_grad.shape != weight.shape:
                self.accumulated_grad = torch.zeros_like(weight)
            self.accumulated_grad = self.accumulated_grad.to(weight)
            weight = _FlushGrad.apply(weight, self)
        # No backward pass reaches a frozen gate.
        self.is_step_finished |= torch.is_grad_enabled() and not weight.requires_grad
        return weight, loss


class _AccumulateGrad(torch.autograd.Function):
    """The identity, whose gradient goes to the schedule. It takes the gate's parameters only so
    that DistributedDataParallel sees them used."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, schedule: GateSchedule, *parameters: Tensor) -> Tensor:
        ctx.schedule, ctx.accumulated_grad = schedule, schedule.accumulated_grad
        return weight.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        _finish_step(ctx.schedule, grad)
        ctx.accumulated_grad += grad
        return (None,) * len(ctx.needs_input_grad)


class _FlushGrad(torch.autograd.Function):
    """The identity, which moves the schedule's accumulated gradient into its own."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, schedule: GateSchedule) -> Tensor:
        ctx.schedule, ctx.accumulated_grad = schedule, schedule.accumulated_grad
        return weight.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        _finish_step(ctx.schedule, grad)
        # A gradient scaler skips a step that overflows, so its gradient must be discarded.
        grad = grad + ctx.accumulated_grad.where(ctx.accumulated_grad.isfinite().all(), 0)
        ctx.accumulated_grad.zero_()
        return grad, None


def _finish_step(schedule: GateSchedule, grad: Tensor) -> None:
    if torch.is_grad_enabled() or torch._C._functorch.is_legacy_batchedtensor(grad):
        raise RuntimeError(
            'create_graph=True and is_grads_batched=True cannot reach the parameters of a gate '
            "with 'refresh_every' above 1. Set 'refresh_every' to 1 on the model's "
            'FactorWeights or GraphWeights'
        )
    schedule.is_step_finished = True
