"""Runs a gate's formula as one CPU kernel for each direction, where that is possible."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...ops.dispatch import get_requested_backend, is_traced
from ...ops.matrix.launch import GraphBatch, Network, get_kernel
from ...utils.modes import is_batched, is_transformed
from .._inputs import at_least_float32
from .._linear import is_plain_linear
from ._sparse_graphs import SparseGraphs

type Formula = Callable[..., tuple[Tensor, ...]]

# A row is held in registers, so the code of a kernel grows with the square of this. Torch
# applies an encoder of wider features.
_MAX_LAYER_SIZE = 64


def run_network(
    formula: Formula, x: Tensor, graphs: SparseGraphs, layers: Sequence[Any], scale: float = 1
) -> Sequence[Tensor]:
    """The first result of `formula` as a matrix, and `scale` times the sum of each other one."""
    device_type = 'cpu' if x.is_meta else x.device.type  # The meta device has no autocast.
    if torch.is_autocast_enabled(device_type):  # Sums over a large graph need float32.
        with torch.autocast(device_type, enabled=False):
            return run_network(formula, x, graphs, layers, scale)
    maps: list[Any] = [functools.partial(_apply_linear, layer) for layer in layers]
    parameters = _allows_kernel(x, graphs) and _get_parameters(layers[1:])
    if parameters and (batch := graphs.to_graph_batch()):
        encoder = _get_parameters(layers[:1])
        if len(encoder) == 2 and _is_kernel_input(x) and x.size(1) == encoder[0].size(1):
            parameters = encoder + parameters
        else:
            x, maps[0], encoder = maps[0](x).contiguous(), lambda encoded: encoded, []
        shapes = tuple([tensor.shape for tensor in parameters])
        call = _Call(Network(formula, x.size(1), shapes, not encoder), graphs, batch, scale)
        with contextlib.suppress(IndexError):  # Only the reference handles edges between graphs.
            if _is_kernel_input(x):
                return _apply_function(call, x, *parameters)
    results = _evaluate_reference(formula, x, graphs, maps, scale)
    return [result.to(layers[1].weight.dtype) for result in results]


def _apply_linear(layer: Any, x: Tensor) -> Tensor:
    """In a model of half precision, only the linear maps are rounded."""
    return at_least_float32(layer(x.to(layer.weight.dtype)))


def _evaluate_reference(
    formula: Formula, x: Tensor, graphs: SparseGraphs, layers: Sequence[Any], scale: float
) -> list[Tensor]:
    first, *others = formula(x, graphs, layers)
    return [first.flatten(0, -2), *((other * scale).sum() for other in others)]


def _allows_kernel(x: Tensor, graphs: SparseGraphs) -> bool:
    return (
        not (is_traced([x, graphs.source, graphs.batch]) or is_transformed())
        and get_requested_backend() in ('auto', 'cpu')
        and x.size(0) == graphs.degree.size(0)
    )


def _get_parameters(layers: Sequence[Any]) -> list[Tensor]:
    """The weight and the bias of each layer, or nothing if a kernel cannot replace the layers."""
    if not all(map(is_plain_linear, layers)):
        return []
    parameters = [layer._parameters.get(name) for layer in layers for name in ('weight', 'bias')]
    if parameters[-1] is None:
        parameters.pop()
    is_supported = all(_is_kernel_input(p) and max(p.shape) <= _MAX_LAYER_SIZE for p in parameters)
    return parameters if is_supported else []


def _is_kernel_input(tensor: Any) -> bool:
    return (
        tensor is not None
        and tensor.dtype == torch.float32
        and tensor.is_cpu
        and tensor.is_contiguous()
        and not tensor._python_dispatch
    )


class _Call(NamedTuple):
    network: Network
    graphs: SparseGraphs
    batch: GraphBatch
    scale: float


class _NetworkFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*inputs)
        return tuple(get_kernel(call.network).run(inputs, call.batch, call.scale))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (network, graphs, batch, scale), inputs = ctx.call, ctx.saved_tensors
        create_graph = torch.is_grad_enabled()
        if create_graph or any(map(is_batched, upstream)) or is_traced(upstream):
            with torch.enable_grad():
                leaves = [tensor.clone().requires_grad_() for tensor in inputs]
                layers = network.create_layers(leaves[1:])
                results = _evaluate_reference(network.formula, leaves[0], graphs, layers, scale)
            return None, *torch.autograd.grad(results, leaves, upstream, create_graph=create_graph)
        # A lazy zero or negation, which autograd can produce, has no memory that holds its values.
        grads = [g.clone() if g._is_zerotensor() or g.is_neg() else g for g in upstream]
        inputs = [tensor.contiguous() for tensor in (*inputs, *grads)]
        first_gradient = 0 if ctx.needs_input_grad[1] else 1
        results = get_kernel(network, first_gradient).run(inputs, batch, scale)
        return *[None] * (1 + first_gradient), *results


# `Function.apply` first handles `torch.func`, which never gets here.
_apply_function = super(torch.autograd.Function, _NetworkFunction).apply  # type: ignore[misc]
