"""Trains a torch module by epochs, with validation and early stopping."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..nn.gate._gate_schedule import GateSchedule
from .checkpoint import Checkpoint, Fields, Tensors
from .loop import Run, Task, run_tasks
from .modes import seed_torch
from .workers import WorkerGroup


class History(NamedTuple):
    """The loss of each finished epoch, and its validation score or `None`."""

    losses: tuple[float | None, ...] = ()
    scores: tuple[float | None, ...] = ()

    @property
    def best_index(self) -> int | None:
        """The first epoch with the highest score, or `None` if no score is finite."""
        scores = {i: s for i, s in enumerate(self.scores) if s is not None and math.isfinite(s)}
        return max(scores, key=scores.__getitem__, default=None)

    @property
    def best_score(self) -> float | None:
        return None if (index := self.best_index) is None else self.scores[index]

    @property
    def stale_count(self) -> int:
        """The number of validations since the best one."""
        start = 0 if (index := self.best_index) is None else index + 1
        return sum(score is not None for score in self.scores[start:])


@dataclasses.dataclass(frozen=True)
class Epoch:
    """The argument of an epoch function: epoch `index` of at most `count`. The final epochs, if
    any, are counted separately."""

    index: int
    count: int
    history: History
    rng: np.random.Generator  # Equal in all processes, unlike torch's global generators.
    workers: WorkerGroup
    device: torch.device
    is_final: bool = False

    def iterate_batches(self, row_count: int, batch_size: int) -> Iterator[tuple[float, Tensor]]:
        """Shuffles `range(row_count)` into batches of nearly equal size. Yields the finished
        fraction of the run, for a learning rate schedule, and this process's rows of the batch."""
        order = torch.from_numpy(self.rng.permutation(row_count)).to(self.device)
        batches = order.tensor_split(max(1, math.ceil(row_count / batch_size)))
        rank, size = self.workers.rank, self.workers.size
        for step, rows in enumerate(batches):
            fraction = (self.index + step / len(batches)) / self.count
            yield fraction, rows.tensor_split(size)[rank] if len(rows) >= size else rows


class _State(NamedTuple):
    history: History
    latest: Tensors  # Copies of the module's and optimiser's tensors, if there is a checkpoint.
    best: Tensors  # Copies of the module's tensors after the best epoch.


def train_module(
    run: Run,
    module: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None,
    train_epoch: Callable[[Epoch], float | Tensor | None],
    epoch_count: int,
    validate: Callable[[], float] | None = None,
    validation_interval: int = 1,
    max_stale_validations: int | None = None,
    final_epoch_count: int = 0,
    seeds_torch: bool = True,
) -> History:
    """Calls `train_epoch` up to `epoch_count` times. It leaves `module` in evaluation mode, with
    the state of its best validation score, or its last state if there is none.

    .. code-block:: python

        with reset_torch_modes():
            with seed_torch(seed):
                model = Model(...).to(resolve_device(device))
            optimizer = torch.optim.Adam(model.parameters())

            def train_epoch(epoch):
                for fraction, rows in epoch.iterate_batches(len(data), 512):
                    optimizer.param_groups[0]['lr'] = lr * (1 - fraction)
                    optimizer.zero_grad()
                    (loss := model.loss(data[rows])).backward()
                    optimizer.step()
                return loss

            fingerprint = compute_fingerprint((signature, seed, effort), data)
            run = Run('fit_model', fingerprint, seed, checkpoint, progress, WorkerGroup(True))
            history = train_module(run, model, optimizer, train_epoch, 50, validate, 1, 5)

    A resumed run gives the same result if an epoch depends only on its `Epoch`, torch's global
    generators, `module.state_dict()` and the tensors in `optimizer.state`. Compute learning rates
    from the `Epoch`, and keep any other state in a buffer.

    With several processes, gradients are averaged before each `optimizer.step()`, and buffers
    after each epoch. Without an optimiser, parameters too are averaged after each epoch.

    Args:
        run: The seed, checkpoint, progress bar and processes.
        module: The model, on its device.
        optimizer: Its optimiser, or `None` if `train_epoch` updates the module in place.
        train_epoch: Trains one epoch, with gradients enabled. It may return a loss, which is
            shown, and raises a `FloatingPointError` if it is not finite.
        epoch_count: The maximum number of epochs. An epoch is the unit of checkpoints and of
            progress, so split a long pass over the data into several.
        validate: Returns a score, of which higher is better. It runs in evaluation mode without
            gradients, after every `validation_interval` epochs and after the last.
        validation_interval: See `validate`.
        max_stale_validations: Stops after this many validations without improvement.
        final_epoch_count: Further epochs, with `is_final` set, for example to train on the
            validation data too. They start from the best state with an empty optimiser state, are
            not validated, and their last state is kept.
        seeds_torch: Whether each epoch runs under `seed_torch`. Pass `False` if it draws only from
            `Epoch.rng`, so that runs in several threads do not wait for each other.
    """
    workers, device = run.workers, [*module.parameters(), *module.buffers()][0].device
    is_loaded = False

    def load_once(state: _State) -> None:
        nonlocal is_loaded
        if not is_loaded and state.latest:
            _load_tensors(state.latest, module, optimizer)
        is_loaded = True

    def run_epoch(is_final: bool, index: int, state: _State, rng: np.random.Generator) -> _State:
        load_once(state)
        if not is_final and state.history.stale_count >= (max_stale_validations or math.inf):
            return state
        if is_final and index == 0:
            _load_tensors(state.best or _copy_tensors(module, None), module, optimizer)
            state = state._replace(best={})
        count = final_epoch_count if is_final else epoch_count
        is_due = not is_final and ((index + 1) % validation_interval == 0 or index + 1 == count)
        seed, loss, score = int(rng.integers(2**62)) + workers.rank, None, None
        epoch = Epoch(index, count, state.history, rng, workers, device, is_final)
        with seed_torch(seed, device) if seeds_torch else contextlib.nullcontext():
            with torch.enable_grad():
                module.train()
                local_loss = train_epoch(epoch)
            if workers.size > 1:
                local = module.buffers() if optimizer else module.state_dict().values()
                workers.average_tensors(tensor for tensor in local if tensor.is_floating_point())
                workers.average_tensors(s.accumulated_grad for s in _find_schedules(module))
            if local_loss is not None:
                loss = _average_number(local_loss, workers)
                if not math.isfinite(loss):
                    raise FloatingPointError(
                        f'Training diverged: epoch {index + 1} has loss {loss}'
                    )
            if validate and is_due:
                with torch.no_grad():
                    module.eval()
                    score = _average_number(validate(), workers)
        history = History((*state.history.losses, loss), (*state.history.scores, score))
        latest = {} if run.checkpoint is None else _copy_tensors(module, optimizer)
        best = _copy_tensors(module, None) if is_due and history.best_index == index else state.best
        return _State(history, latest, best)

    def average_gradients(*_: Any) -> None:
        workers.average_tensors(p.grad for p in module.parameters() if p.grad is not None)

    tasks = [
        Task(1, functools.partial(run_epoch, is_final, index))
        for is_final, count in ((False, epoch_count), (True, final_epoch_count))
        for index in range(count)
    ]
    checkpoint = Checkpoint(f'{run.function_name} checkpoint', 1, _encode_state, _decode_state)
    is_parallel = workers.size > 1
    hook = (
        optimizer.register_step_pre_hook(average_gradients) if optimizer and is_parallel else None
    )
    try:
        initial = _State(History(), {}, {})
        state = run_tasks(run, tasks, initial, checkpoint, _format_status)
    finally:
        if hook is not None:
            hook.remove()
    load_once(state)
    if state.best:
        _load_tensors(state.best, module, None)
    module.zero_grad()
    module.eval()
    return state.history


def _average_number(value: float | Tensor, workers: WorkerGroup) -> float:
    number = torch.as_tensor(value, dtype=torch.float64).detach().clone()
    workers.average_tensors([number])
    return float(number)


def _find_schedules(module: torch.nn.Module) -> list[GateSchedule]:
    """A gate's schedule has state that is not in the `state_dict`."""
    schedules = (getattr(each, '_schedule', None) for each in module.modules())
    return [schedule for schedule in schedules if isinstance(schedule, GateSchedule)]


def _format_status(state: _State) -> str:
    values = {'loss': state.history.losses[-1], 'validation': state.history.best_score}
    return ', '.join(f'{name} {value:.4f}' for name, value in values.items() if value is not None)


def _copy_tensors(module: torch.nn.Module, optimizer: torch.optim.Optimizer | None) -> Tensors:
    tensors = {f'module.{name}': tensor for name, tensor in module.state_dict().items()}
    for index, state in optimizer.state_dict()['state'].items() if optimizer else ():
        tensors |= {f'optimizer.{index}.{name}': value for name, value in state.items()}
    for index, schedule in enumerate(_find_schedules(module)):
        tensors |= {f'schedule.{index}.{name}': value for name, value in vars(schedule).items()}
    return {name: torch.as_tensor(value).detach().clone() for name, value in tensors.items()}


def _load_tensors(
    tensors: Tensors, module: torch.nn.Module, optimizer: torch.optim.Optimizer | None
) -> None:
    module.load_state_dict(_select_prefix(tensors, 'module.'))
    for index, schedule in enumerate(_find_schedules(module)):
        for name, tensor in _select_prefix(tensors, f'schedule.{index}.').items():
            setattr(schedule, name, tensor.clone() if tensor.dim() else tensor.item())
    if optimizer is not None:
        state: dict[int, Tensors] = {}
        for key, tensor in _select_prefix(tensors, 'optimizer.').items():
            number, name = key.split('.', 1)
            state.setdefault(int(number), {})[name] = tensor.clone()
        optimizer.load_state_dict({**optimizer.state_dict(), 'state': state})


def _select_prefix(tensors: Tensors, prefix: str) -> Tensors:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def _encode_state(state: _State) -> tuple[Fields, Tensors]:
    best = {f'best.{name}': tensor for name, tensor in state.best.items()}
    latest = {f'latest.{name}': tensor for name, tensor in state.latest.items()}
    return state.history._asdict(), best | latest


def _decode_state(fields: Fields, tensors: Tensors) -> _State:
    history = History(tuple(fields['losses']), tuple(fields['scores']))
    return _State(history, _select_prefix(tensors, 'latest.'), _select_prefix(tensors, 'best.'))
