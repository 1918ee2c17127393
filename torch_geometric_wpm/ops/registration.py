"""Turns a formula into an operator: kernels, a derivative and a fake implementation."""

import functools
import importlib
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..utils.modes import is_batched
from ..utils.validation import check_ids
from .dispatch import get_requested_backend, is_traced, select_backend
from .layout import Layout
from .operands import Operand, flatten_batches, get_shapes
from .plan import get_output_shapes, plan_call
from .reference.evaluate import evaluate_reference
from .reference.stereographic import scale_curvature

type OptionalTensors = Sequence[Tensor | None]

OPERATORS: dict[str, 'Operator'] = {}


class Curvature(NamedTuple):
    """A `kappa` argument of `initial · exp(log_scale)`, which the kernel computes itself."""

    initial: Tensor
    log_scale: Tensor | None


class Operator:
    """Registers `formula` under a unique `name`.

    The formula takes tensors, which may be `None`, then `layout`, then numbers that each kernel
    is specialised on. `shapes` gives the axes of the tensors and of the results, in the notation
    of `operands`. Only the first result is differentiable.

    The operator takes the formula's arguments by position. A last tensor named `kappa` may be a
    `Curvature`. `index` holds the vectors that gather rows, and `size` is the row count of a
    result that is summed by index. It computes in float64 if its first tensor or a point is
    float64, and else in float32.
    """

    def __init__(
        self,
        name: str,
        formula: Callable[..., Any],
        shapes: str,
        reduction: str = 'sum',
        index_names: Sequence[str] = ('edge_index', 'edge_index'),
    ) -> None:
        inputs, results = (tuple(map(Operand.parse, side.split())) for side in shapes.split('->'))
        parameters = list(inspect.signature(formula).parameters)
        if name in OPERATORS or parameters[len(inputs) :][:1] != ['layout']:
            raise ValueError(f"{name!r} must be new, and take {len(inputs)} tensors and 'layout'")
        self.name, self.formula, self.reduction = name, formula, reduction
        self.tensor_count, self.index_names = len(inputs), tuple(index_names)
        self.has_curvature = parameters[len(inputs) - 1] == 'kappa'
        self.inputs, self.results = inputs + inputs[-1:] * self.has_curvature, results
        self.is_pairwise = any('m' in operand.items for operand in inputs)
        OPERATORS[name] = self

    def __call__(self, *arguments: Any, index: Sequence[Tensor] = (), size: int = 0) -> Any:
        tensors = list(arguments[: self.tensor_count])
        if self.has_curvature:
            kappa = tensors.pop()
            tensors += [kappa, None] if isinstance(kappa, Tensor) else list(kappa)
        layout, options = arguments[self.tensor_count], arguments[self.tensor_count + 1 :]
        call = Call(self, layout, options, size, get_requested_backend())
        tensors, has_batches = self._promote(tensors)
        reason = 'kernels gather from matrices only' if has_batches and index else None
        outputs: Sequence[Tensor]
        if select_backend(call.backend, tensors[0], layout, reason) == 'reference':
            outputs = call.evaluate_reference(tensors, index)
        else:
            if has_batches:
                tensors, batch_shape = flatten_batches(self.inputs, tensors, self.is_pairwise)
            if is_traced([*tensors, *index]):
                outputs = call.dispatch(tensors, index)
            else:
                outputs = _apply_differentiably(call, tensors, index)
            if has_batches:
                outputs = [
                    output.view((*batch_shape, *output.shape[1:])) if result.items else output
                    for result, output in zip(self.results, outputs, strict=True)
                ]
        return outputs[0] if len(outputs) == 1 else outputs

    def evaluate(self, values: Sequence[Any], layout: Any, options: Sequence[float]) -> Any:
        """The formula's results for tensors or symbols."""
        if self.has_curvature:
            *values, kappa, log_scale = values
            kappa = kappa if log_scale is None else scale_curvature(kappa, log_scale)
            values.append(layout.simplify_flat(kappa, 0))
        results = self.formula(*values, layout, *options)
        return results if isinstance(results, tuple) else (results,)

    def _promote(self, tensors: list[Any]) -> tuple[list[Any], bool]:
        """Brings the tensors to one dtype and device. Also returns whether their leading axes
        differ from what the kernels take."""
        first = tensors[0]
        dtype = first.dtype if first.dtype == torch.float64 else torch.float32
        has_batches = not self.is_pairwise and first.dim() < self.inputs[0].ndim
        is_uniform, device = True, first.device
        for operand, tensor in zip(self.inputs, tensors, strict=True):
            if tensor is not None:
                has_batches = has_batches or tensor.dim() > operand.ndim
                if tensor.dtype != dtype or tensor.device != device:
                    is_uniform = False
                    if operand.feature == 'd' and tensor.device != device:
                        raise ValueError(f'Got points on both {device} and {tensor.device}')
                    if operand.feature == 'd' and tensor.dtype == torch.float64:
                        dtype = torch.float64
        if not is_uniform:
            tensors = [None if tensor is None else tensor.to(device, dtype) for tensor in tensors]
        return tensors, has_batches


class Call(NamedTuple):
    """An operator with its arguments that are no tensors. With `gradients`, the numbers of some
    tensors, a method returns their gradients, and takes the upstream gradient as a last tensor."""

    operator: Operator
    layout: Layout
    options: tuple[float, ...]
    size: int
    backend: str
    is_dispatched: bool = False  # Whether it came through torch's dispatcher.

    def evaluate_reference(
        self, tensors: OptionalTensors, indices: Sequence[Tensor], gradients: Sequence[int] = ()
    ) -> list[Tensor]:
        operator = self.operator
        if gradients:
            return self._differentiate_reference(tensors, indices, gradients)
        if indices and indices[0].is_cpu:
            self._check_indices(tensors, indices)
        return evaluate_reference(
            lambda values: operator.evaluate(values, self.layout, self.options),
            operator.inputs, operator.results, operator.reduction, tensors, indices, self.size,
        )  # fmt: skip

    def dispatch(
        self, tensors: OptionalTensors, indices: Sequence[Tensor], gradients: Sequence[int] = ()
    ) -> list[Tensor]:
        return torch.ops.torch_geometric_wpm.apply(
            list(tensors), list(indices), list(gradients), self.operator.name, self.layout.kinds,
            list(self.layout.dims), [float(each) for each in self.options], self.size, self.backend,
        )  # fmt: skip

    def launch(
        self,
        tensors: Sequence[Any],
        indices: Sequence[Tensor],
        gradients: Sequence[int] = (),
        is_fused: bool = False,
    ) -> list[Tensor]:
        """Runs the kernel. If `is_fused`, the results come before the gradients."""
        like, shapes = tensors[0], get_shapes(tensors)
        plan = plan_call(self, shapes, get_shapes(indices), tuple(gradients), is_fused)
        if plan.is_empty:
            fill = -math.inf if self.operator.reduction == 'max' else 0
            return [like.new_full(shape, fill) for shape in plan.output_shapes]
        # A lazy zero or negation, which autograd can produce, has no memory that holds its values.
        tensors = [
            t.clone() if t is not None and (t._is_zerotensor() or t.is_neg()) else t
            for t in tensors
        ]
        indices = [index.to(like.device, torch.int64).contiguous() for index in indices]
        backend = _import_backend('cpu' if like.is_cpu and self.backend != 'cuda' else 'cuda')
        try:
            return backend.launch_kernel(plan, tensors, indices, self.is_dispatched)
        except IndexError:
            self._check_indices(tensors, indices)
            raise

    def _check_indices(self, tensors: Sequence[Any], indices: Sequence[Tensor]) -> None:
        operator = self.operator
        sizes = [(result, self.size) for result in operator.results]
        for operand, tensor in zip(operator.inputs, tensors, strict=False):
            if tensor is not None and operand.gather_index is not None:
                sizes.append((operand, tensor.size(-operand.ndim)))
        for operand, size in sizes:
            if operand.gather_index is not None:
                number = operand.gather_index
                check_ids(operator.index_names[number], indices[number], size)

    def _differentiate_reference(
        self, tensors: Sequence[Any], indices: Sequence[Tensor], gradients: Sequence[int]
    ) -> list[Tensor]:
        *inputs, upstream = tensors
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            for number in gradients:  # Or a tensor that is given twice gets its gradient twice.
                inputs[number] = inputs[number].clone().requires_grad_()
            result = self.evaluate_reference(inputs, indices)[0]
            leaves = [inputs[number] for number in gradients]
            grads = torch.autograd.grad(
                result, leaves, upstream, create_graph=create_graph, materialize_grads=True
            )
        return list(grads)


@functools.cache
def _import_backend(name: str) -> Any:
    return importlib.import_module(f'.{name}.launch', __package__)


def _apply_differentiably(
    call: Call, tensors: OptionalTensors, indices: Sequence[Tensor]
) -> Sequence[Tensor]:
    gradients = []
    if torch.is_grad_enabled() and call.operator.reduction == 'sum':
        gradients = [i for i, t in enumerate(tensors) if t is not None and t.requires_grad]
    if gradients:
        return _apply_function(call, gradients, *tensors, *indices)
    return _run_forward(call, tensors, indices)


def _run_forward(
    call: Call, tensors: OptionalTensors, indices: Sequence[Tensor]
) -> Sequence[Tensor]:
    if not call.is_dispatched:
        return call.launch(tensors, indices)
    with torch._C._AutoDispatchBelowAutograd():
        return call.dispatch(tensors, indices)


class _OperatorFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, gradients: list[int], *arguments: Any) -> tuple[Tensor, ...]:
        input_count, results = len(call.operator.inputs), call.operator.results
        tensors, indices = arguments[:input_count], arguments[input_count:]
        if results[0].ndim or call.is_dispatched:
            outputs = _run_forward(call, tensors, indices)
        else:  # The gradient of a scalar costs one pass less when it is computed with the value.
            outputs = call.launch(tensors, indices, gradients, is_fused=True)
        ctx.call, ctx.gradients, ctx.argument_count = call, gradients, len(arguments)
        ctx.save_for_backward(*arguments, *outputs[len(results) :])
        if len(results) > 1:
            ctx.mark_non_differentiable(*outputs[1 : len(results)])
        return tuple(outputs[: len(results)])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        call, saved, input_count = ctx.call, ctx.saved_tensors, len(ctx.call.operator.inputs)
        tensors, indices = [*saved[:input_count], upstream], saved[input_count : ctx.argument_count]
        reason = None
        if torch.is_grad_enabled() or is_batched(upstream):
            reason = 'kernels support neither second derivatives nor batched gradients'
        if select_backend(call.backend, saved[0], call.layout, reason) == 'reference':
            grads = call.evaluate_reference(tensors, indices, ctx.gradients)
        elif len(saved) > ctx.argument_count:
            grads = torch._foreach_mul(saved[ctx.argument_count :], upstream)
        else:
            run = call.dispatch if is_traced(tensors) else call.launch
            grads = run(tensors, indices, ctx.gradients)
        by_number = dict(zip(ctx.gradients, grads, strict=True))
        return None, None, *map(by_number.get, range(ctx.argument_count))


# `Function.apply` first handles `torch.func`, which never gets here.
_apply_function = super(torch.autograd.Function, _OperatorFunction).apply  # type: ignore[misc]


def _unpack_call(
    name: str, kinds: str, dims: list[int], options: list[float], size: int, backend: str
) -> Call:
    return Call(OPERATORS[name], Layout(kinds, tuple(dims)), tuple(options), size, backend, True)


def _run_autograd(
    tensors: list[Any], indices: list[Tensor], gradients: list[int], *rest: Any
) -> Any:
    call = _unpack_call(*rest)
    if select_backend(call.backend, tensors[0], call.layout) == 'reference':
        return call.evaluate_reference(tensors, indices, gradients)
    if not gradients:
        return list(_apply_differentiably(call, tensors, indices))
    with torch._C._AutoDispatchBelowAutograd():
        return call.dispatch(tensors, indices, gradients)


def _run_backend(
    tensors: list[Any], indices: list[Tensor], gradients: list[int], *rest: Any
) -> Any:
    call = _unpack_call(*rest)
    if select_backend(call.backend, tensors[0], call.layout) != 'reference':
        return call.launch(tensors, indices, gradients)
    # An output must be contiguous, as the fake one is, and must not alias an input.
    outputs = call.evaluate_reference(tensors, indices, gradients)
    return [output.clone(memory_format=torch.contiguous_format) for output in outputs]


def _run_fake(tensors: list[Any], indices: list[Tensor], gradients: list[int], *rest: Any) -> Any:
    shapes = get_output_shapes(
        _unpack_call(*rest), get_shapes(tensors), get_shapes(indices), gradients
    )
    return [tensors[0].new_empty(shape) for shape in shapes]


# One torch operator serves all of ours, so that an exported graph names what it runs.
_library = torch.library.Library('torch_geometric_wpm', 'FRAGMENT')
_library.define(
    'apply(Tensor?[] tensors, Tensor[] indices, int[] gradients, str name, str kinds, int[] dims, '
    'float[] options, SymInt size, str backend) -> Tensor[]',
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.impl('apply', _run_autograd, 'Autograd')
_library.impl('apply', _run_backend, 'CompositeExplicitAutograd')
torch.library.register_fake('torch_geometric_wpm::apply', _run_fake, lib=_library)
