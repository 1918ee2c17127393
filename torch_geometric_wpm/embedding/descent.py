"""Runs the optimiser's operators: in a compiled loop on the CPU, and else one call at a time."""

import functools
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..ops.registration import Call
from ..training import WorkerGroup
from .problem import Problem
from .schedule import Schedule
from .state import Fit

BATCH_SIZE = 8  # Sources for each step. The noise of small batches escapes local minima.
SYNC_INTERVAL = 64  # Steps between two exchanges of points among the shards, or in a CUDA graph.
SHARD_SIZE = 1024  # Points that fit in a core's cache with their gradients.
_AVERAGED_STEPS = 100  # In a mean square of gradients.
_MIN_GRAPH_STEPS = 4 * SYNC_INTERVAL  # Enough to amortise the capture of a CUDA graph.
_RADIUS_LAYOUT = ops.Layout('E', (1,))  # `update_radii` has no points, so one kernel serves all.

# Takes the arguments of `Recording.add_call`, and returns the outputs.
type Apply = Callable[..., Sequence[Tensor]]


class Variables(NamedTuple):
    """`nodes` holds the points and their mean square gradient, and then the same two of any node
    weights. `radii` holds the log radii, Adam's two moments, and the weights."""

    nodes: Sequence[Tensor]
    radii: Sequence[Tensor]

    @property
    def points(self) -> Tensor:
        return self.nodes[0]

    @property
    def node_weight(self) -> Tensor | None:
        return self.nodes[2] if len(self.nodes) > 2 else None

    @property
    def weight(self) -> Tensor:
        return self.radii[3]


class Optimizer:
    """Trains a copy of `fit` on its device. No step waits for that device."""

    def __init__(self, fit: Fit, backend: str) -> None:
        self.space, self.backend = fit.space, backend
        self.kappa = fit.space.curvature.to(fit.points)
        self.step_count, self._loss = int(fit.radius_state[3, 0]), fit.loss
        radii = [*fit.radius_state[:3], np.exp(2 * fit.radius_state[0])]
        nodes = [fit.points.clone(), fit.mean_square_grad.clone()]
        if fit.node_weight is not None:
            nodes += fit.node_weight.clone(), torch.zeros_like(fit.mean_square_grad)
        self.variables = Variables(nodes, [*map(fit.points.new_tensor, radii)])

    def apply_gradients(
        self, grads: Sequence[Tensor], lr: float, radius_lr: float = 0, node_lr: float = 0
    ) -> None:
        """`grads` are of the points, the weights and the node weights, or of a prefix of these.
        A step that moves only the points is not counted."""
        average_rate = 1 / min(self.step_count + 1, _AVERAGED_STEPS)
        rates = [grads[0].new_full((), rate) for rate in (lr, radius_lr, node_lr, average_rate)]
        self._assign(self._update(_apply_eagerly, self.variables, grads, *rates))
        self.step_count += len(grads) > 1

    def to_fit(self) -> Fit:
        (points, mean_square_grad, *_), radii = self.variables
        radius_state = np.full((4, self.space.num_factors), float(self.step_count))
        radius_state[:3] = torch.stack([*radii[:3]]).cpu().numpy()
        state = mean_square_grad, radius_state, self._loss, self.variables.node_weight
        return Fit(self.space, points.contiguous(), *state)

    def _assign(self, variables: Variables) -> None:
        for variable, value in zip(chain(*self.variables), chain(*variables), strict=True):
            variable.copy_(value)

    def _update(
        self, apply: Apply, variables: Variables, grads: Sequence[Tensor], *rates: Tensor
    ) -> Variables:
        (points, mean_square, *node_state), radii = variables
        lr, radius_lr, node_lr, average_rate = rates
        call = Call(ops.update_points, self.space.layout, (), 0, self.backend)
        inputs = points, grads[0], mean_square, variables.weight, lr, average_rate, self.kappa, None
        points, mean_square = apply(call, inputs, [points, mean_square])
        if len(grads) > 1:
            call = Call(ops.update_radii, _RADIUS_LAYOUT, (), 0, self.backend)
            radii = [*apply(call, [*radii[:3], grads[1], radius_lr, average_rate], radii)]
        if len(grads) > 2:
            call = Call(ops.update_node_weights, self.space.layout, (), 0, self.backend)
            node_inputs = node_state[0], grads[2], node_state[1], node_lr, average_rate
            node_state = [*apply(call, node_inputs, node_state)]
        return Variables([points, mean_square, *node_state], radii)


class Descent(Optimizer):
    """Fits `targets[i]`, the distances from node `sources[i]`. `steps` holds rows of
    `Schedule.to_array`. Sources get no gradient in their turn: it would dwarf the others', and
    without it the points are independent. If `targets` has fewer columns than there are points,
    the columns are of the last points, and the others stay fixed."""

    def __init__(
        self,
        fit: Fit,
        backend: str,
        squared: bool,
        sources: np.ndarray,
        targets: Tensor,
        steps: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(fit, backend)
        self.squared, self.targets = squared, targets
        batches = _sample_batches(len(sources), len(steps), rng)
        rates = np.zeros((len(steps), 8), np.float32)  # Triton specialises on the alignment.
        rates[:, :6] = steps
        rates[:, 6] = 1 / np.minimum(self.step_count + 1 + np.arange(len(steps)), _AVERAGED_STEPS)
        arrays = sources[batches], batches, rates
        self.step_inputs = [torch.from_numpy(array).to(targets.device) for array in arrays]
        self._annealed_count = int(np.count_nonzero(steps[:, 3]))
        self._upstream, self._graphs = targets.new_ones(()), dict[bool, Callable[..., None]]()

    @torch.no_grad()  # A worker thread does not inherit the caller's mode.
    def run(self, start: int, stop: int) -> None:
        middle = min(max(start, self._annealed_count), stop)
        for first, last, is_annealed in (start, middle, True), (middle, stop, False):
            if first < last:
                self._run_steps(first, last, is_annealed)
        self.step_count += stop - start

    def _run_steps(self, start: int, stop: int, is_annealed: bool) -> None:
        def run_eagerly(*inputs: Tensor) -> None:
            variables = self.variables
            for row in zip(*inputs, strict=True):
                variables = self._take_step(
                    _apply_eagerly, variables, variables, self.targets, row, is_annealed
                )
            self._assign(variables)

        if fixed_count := len(self.variables.points) - self.targets.size(1):
            self.targets = torch.nn.functional.pad(self.targets, (fixed_count, 0))
        inputs = [tensor[start:stop] for tensor in self.step_inputs]
        is_full = stop - start == SYNC_INTERVAL
        if is_full and is_annealed in self._graphs:
            return self._graphs[is_annealed](*inputs)
        run_eagerly(*inputs)  # This also compiles the kernels, which a capture must not do.
        is_amortised = len(self.step_inputs[0]) - stop >= _MIN_GRAPH_STEPS
        if is_full and is_amortised and self.backend == 'cuda' and self.targets.is_cuda:
            self._graphs[is_annealed] = _capture_graph(run_eagerly, inputs)

    def _take_step(
        self,
        apply: Apply,
        variables: Variables,
        sources: Variables,
        targets: Tensor,
        step_inputs: Sequence[Tensor],
        is_annealed: bool,
        grad_buffers: Sequence[Tensor] = (),
    ) -> Variables:
        nodes, rows, rates = step_inputs
        lr, radius_lr, smoothing, softness, min_target, node_lr, average_rate, _ = rates.unbind()
        options = self.space.p, self.squared
        call = Call(ops.batch_distortion, self.space.layout, options, 0, self.backend)
        inputs = [
            sources.points, variables.points, variables.weight, sources.node_weight,
            variables.node_weight, targets, min_target, smoothing,
            softness if is_annealed else None, self.kappa, None, self._upstream,
        ]  # fmt: skip
        arguments = (1, 2) if variables.node_weight is None else (1, 2, 4)
        grads = apply(call, inputs, grad_buffers[: len(arguments)], [nodes, rows], arguments)
        return self._update(apply, variables, grads, lr, radius_lr, node_lr, average_rate)


class CompiledDescent(Descent):
    """With `workers`, each shard of the points is a job. During a `run` it has radii of its own,
    and sees the sources of other shards where they were at the start."""

    def __init__(self, *arguments: Any, workers: WorkerGroup | None = None) -> None:
        super().__init__(*arguments)
        (node_count, dim), self._workers = self.variables.points.shape, workers
        self._fixed_count = first = node_count - self.targets.size(1)
        size = node_count - first if workers is None else min(SHARD_SIZE, node_count - first)
        shards = [slice(i, min(i + size, node_count)) for i in range(first, node_count, size)]
        self._shards, self._sizes = shards, np.array([s.stop - s.start for s in shards])

        # The variables of the nodes, and then their copy from the start of the `run`.
        buffers = [torch.cat([variable, variable]) for variable in self.variables.nodes]
        buffers[0] = _allocate_column_major(1, 2 * node_count, dim)[0].copy_(buffers[0])
        self._sources = Variables(buffers, ())
        self._copies = [
            (array[node_count + first :], array[first:node_count])
            for array in (buffer.numpy() for buffer in buffers[::2] if len(shards) > 1)
        ]
        nodes = self.step_inputs[0].numpy()
        is_remote = (nodes - first) // size != np.arange(len(shards))[:, None, None]
        self._nodes = torch.from_numpy(nodes + node_count * is_remote)
        self._grad = _allocate_column_major(len(shards), size, dim)
        self._node_weight_grad = self._grad.new_empty(len(shards), size, self.space.num_factors)
        # The four variables of the radii and the gradient of the weights, shared and by shard.
        radii = _allocate_column_major(len(shards) + 1, self.space.num_factors, 5).mT
        radii[0, :4] = torch.stack([*self.variables.radii])
        self._shard_radii, self._radii = radii[1:], radii.numpy()[:, :4]
        self.variables = Variables([buffer[:node_count] for buffer in buffers], [*radii[0, :4]])
        arrays = [variable.numpy() for variable in self.variables.nodes]
        self._outputs = [
            [*(array[shard] for array in arrays), self._radii[job + 1]]
            for job, shard in enumerate(shards)
        ]
        self._sequences: dict[bool, Any] = {}

    def _run_steps(self, start: int, stop: int, is_annealed: bool) -> None:
        from ..ops.cpu.sequence import KernelSequence

        if is_annealed not in self._sequences:
            record_step = functools.partial(self._record_step, is_annealed)
            counts = len(self._shards), self._nodes.size(1)
            self._sequences[is_annealed] = KernelSequence(record_step, *counts)
        run, radii = self._sequences[is_annealed].run, self._radii
        radii[1:] = radii[0]
        for copy, original in self._copies:
            copy[...] = original
        if self._workers is None:
            run(0, start, stop)
        else:
            calls = [functools.partial(run, job, start, stop) for job in range(len(self._shards))]
            self._workers.run_jobs([*zip(calls, self._outputs, strict=True)])
        radii[0] = np.einsum('j,jvk->vk', self._sizes / self._sizes.sum(), radii[1:])
        radii[0, 3] = np.exp(2 * radii[0, 0])

    def _record_step(self, is_annealed: bool, add_call: Apply, job: int, step: int) -> None:
        shard, (*radii, weight_grad) = self._shards[job], self._shard_radii[job]
        variables = Variables([variable[shard] for variable in self.variables.nodes], radii)
        size = shard.stop - shard.start
        grad_buffers = self._grad[job, :size], weight_grad, self._node_weight_grad[job, :size]
        row = self._nodes[job, step], *(tensor[step] for tensor in self.step_inputs[1:])
        targets = self.targets[:, shard.start - self._fixed_count :][:, :size]
        self._take_step(add_call, variables, self._sources, targets, row, is_annealed, grad_buffers)


def create_descent(
    fit: Fit, backend: str, *arguments: Any, workers: WorkerGroup | None = None
) -> Descent:
    """Takes the arguments of `Descent`."""
    if backend == 'cpu':
        return CompiledDescent(fit, backend, *arguments, workers=workers)
    return Descent(fit, backend, *arguments)


def fit_matrix(
    problem: Problem, targets: np.ndarray, fit: Fit, schedule: Schedule, rng: np.random.Generator
) -> None:
    """Fits a square matrix of distances on the calling thread, and updates `fit` and its loss."""
    min_length = targets.min(initial=np.inf, where=targets > 0)
    steps = schedule.to_array(fit.space.p, min_length, problem.fixed_space is None)
    inputs = problem.squared, np.arange(len(targets)), torch.from_numpy(targets), steps, rng
    descent = create_descent(fit, problem.cpu_backend, *inputs)
    descent.run(0, len(steps))
    for array, result in zip(fit.arrays, descent.to_fit().arrays, strict=True):
        array[...] = result
    fit.loss[0] = compute_loss(problem, targets, fit)


def compute_loss(problem: Problem, targets: np.ndarray, fit: Fit) -> float:
    """Uses one thread, since the last digits of `distortion_loss` depend on the thread count."""
    from ..ops.cpu.sequence import KernelSequence

    options = fit.space.p, problem.squared
    call = Call(ops.distortion, fit.space.layout, options, 0, problem.cpu_backend)
    points = _allocate_column_major(1, *fit.points.shape)[0].copy_(fit.points)
    kappa, outputs = fit.space.curvature, points.new_empty(2).unbind()
    weights = fit.radius**2, fit.node_weight, fit.node_weight
    inputs = points, points, *weights, torch.from_numpy(targets), None, kappa, None
    if call.backend == 'cpu':
        KernelSequence(lambda add_call, *_: add_call(call, inputs, outputs), 1, 1).run(0, 0, 1)
    total, count = outputs if call.backend == 'cpu' else call.evaluate_reference(inputs, ())
    return float(total / count)


def _sample_batches(row_count: int, step_count: int, rng: np.random.Generator) -> np.ndarray:
    """A batch of row indices for each step, in shuffled epochs."""
    size = min(BATCH_SIZE, row_count)
    epochs = np.tile(np.arange(row_count), (-(-step_count * size // row_count), 1))
    return rng.permuted(epochs, axis=1).ravel()[: step_count * size].reshape(step_count, size)


def _apply_eagerly(
    call: Call,
    tensors: Sequence[Any],
    outputs: Sequence[Tensor],
    indices: Sequence[Tensor] = (),
    gradients: Sequence[int] = (),
) -> Sequence[Tensor]:
    """Returns new tensors, and leaves `outputs` unchanged."""
    run = call.evaluate_reference if call.backend == 'reference' else call.launch
    return run(tensors, indices, gradients)


def _capture_graph(function: Callable[..., None], inputs: Sequence[Tensor]) -> Callable[..., None]:
    """Returns a function that replays the kernels of `function` for new inputs of these shapes."""
    buffers, graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
    with (
        torch.cuda.device(inputs[0].device),
        torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode='thread_local'),
    ):
        function(*buffers)

    def replay(*inputs: Tensor) -> None:
        for buffer, tensor in zip(buffers, inputs, strict=True):
            buffer.copy_(tensor)
        graph.replay()

    return replay


def _allocate_column_major(count: int, row_count: int, width: int) -> Tensor:
    """`count` matrices. Each column takes an odd number of cache lines, so that the columns
    neither share a line nor compete for a cache set."""
    stride = 16 * (-(-row_count // 16) | 1)
    return torch.zeros(count, width, stride, dtype=torch.float32, device='cpu').mT[:, :row_count]
