"""Runs tasks in order, with a progress bar and checkpoints."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..utils.archive import PathLike
from .checkpoint import Checkpoint
from .workers import WorkerGroup

_PROGRESS_DELAY_SECONDS, _CHECKPOINT_INTERVAL_SECONDS = 3, 30


@dataclasses.dataclass(frozen=True)
class Run:
    """The options of one call of a task.

    Args:
        function_name: The public function, for error messages and the kind of the checkpoint.
        fingerprint: `compute_fingerprint` of all data and arguments that the result depends on.
        seed: The seed of every random generator.
        checkpoint: The file to save to every 30 seconds and on exit, and to resume from.
        progress: Whether a run of more than 3 seconds shows a progress bar.
        workers: `WorkerGroup(True)` shares the work between the processes of `torchrun`.
        label: The title of the progress bar.
        input_name: The name of the data in error messages.
    """

    function_name: str
    fingerprint: str
    seed: int = 0
    checkpoint: PathLike | None = None
    progress: bool = True
    workers: WorkerGroup = dataclasses.field(default_factory=lambda: WorkerGroup(False))
    label: str = 'Training'
    input_name: str = 'data set'


class Task[S](NamedTuple):
    """The work between two checkpoints. `run` must not modify its input state."""

    cost: float
    run: Callable[[S, np.random.Generator], S]


def run_tasks[S](
    run: Run,
    tasks: Sequence[Task[S]],
    state: S,
    checkpoint: Checkpoint[S],
    format_status: Callable[[S], str] = lambda _: '',
) -> S:
    """Passes `state` through `tasks`. Each task has its own random generator, so resuming does not
    change the result."""
    path, workers = run.checkpoint, run.workers
    saved = None if path is None else checkpoint.load(path, run.fingerprint, run.input_name)
    latest = saved or (0, state)  # One variable, so that an interrupt cannot separate the two.
    done_count = latest[0]
    del saved, state
    if not workers.is_equal_on_all_ranks(f'{run.fingerprint}{done_count:9}'.encode()):
        raise ValueError(
            f"The processes must call '{run.function_name}' with the same {run.input_name}, "
            'arguments and checkpoint. Pass distributed=False to run them independently'
        )

    def save_latest() -> float:
        if path is not None and workers.rank == 0:
            checkpoint.save(path, run.fingerprint, *latest)
        return time.monotonic()

    saved_at = save_latest()  # Fails early if the path is not writable.
    costs = np.cumsum([0, *(task.cost for task in tasks)])
    bar = tqdm(
        desc=run.label,
        total=costs[-1],
        initial=costs[done_count],
        disable=not run.progress or workers.rank > 0,
        delay=_PROGRESS_DELAY_SECONDS,
        leave=False,
        bar_format='{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}',
    )
    try:
        for number, task in enumerate(tasks[done_count:], done_count + 1):
            latest = number, task.run(latest[1], np.random.default_rng([run.seed, number]))
            bar.set_postfix_str(format_status(latest[1]), refresh=False)
            bar.update(costs[number] - bar.n)
            if time.monotonic() - saved_at > _CHECKPOINT_INTERVAL_SECONDS:
                saved_at = save_latest()
    finally:
        bar.close()
        save_latest()
    return latest[1]
