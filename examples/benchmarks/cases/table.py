"""The registry of benchmark cases, and their shared helpers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

CASES = []


def values_match(ours, peer):
    """The tolerance allows for the rounding error of a Gram form in float32."""
    ours, peer = (torch.as_tensor(value).double() for value in (ours, peer))
    return ours.shape == peer.shape and torch.allclose(ours, peer, rtol=2e-3, atol=2e-3)


def ids_match(ours, peer):
    """Rounding may swap near ties."""
    return ours.shape == peer.shape and (ours == peer).float().mean() > 0.95


class Run(NamedTuple):
    """One implementation in a comparison."""

    name: str
    call: Callable[[], Any]
    agrees: Callable[[Any, Any], bool] | None = values_match  # None if the results should differ.
    describe: Callable[[Any], str] | None = None  # Formats a note on the result.
    power: float | None = None  # Overrides the complexity exponent of the case.


class Case(NamedTuple):
    """`runs(size)` yields our call, and then a `Run` for each peer. It imports a
    peer's package just before that peer, so that the others run without it."""

    calls: list[str]
    variant: str
    unit: str
    small: int
    large: int
    power: float  # The workload is proportional to size ** power.
    runs: Callable[[int], Iterator[Callable[[], Any] | Run]]

    @property
    def title(self):
        return f'`{self.calls[0]}`' + (f', {self.variant}' if self.variant else '')


def add_case(calls, variant, unit, small, large, power=1, **options):
    """Adds a generator to `CASES`, with `options` as its keyword arguments. `calls` are the
    public names that it times, separated by spaces."""

    def register_runs(runs):
        bound_runs = partial(runs, **options)
        CASES.append(Case(calls.split(), variant, unit, small, large, power, bound_runs))
        return runs

    return register_runs


def create_training_step(module, forward, *inputs):
    """Returns a call of `forward(*inputs)` and its backward pass to `inputs` and `module`."""
    leaves = [x.requires_grad_() for x in inputs if x is not None and x.is_floating_point()]
    leaves += [parameter for parameter in module.parameters() if parameter.requires_grad]
    grad_outputs = []

    def run_step():
        out = forward(*inputs)
        outputs = out if isinstance(out, tuple) else (out,)
        grad_outputs[:] = grad_outputs or map(torch.ones_like, outputs)
        torch.autograd.grad(outputs, leaves, grad_outputs, allow_unused=True)
        return outputs[0].detach()

    return run_step


def create_inference_call(forward, *inputs):
    return torch.no_grad()(lambda: forward(*inputs))
