"""The loop that the one-call tasks share: progress, checkpoints, validation and processes.

`train_module` trains a torch module by epochs. `run_tasks`, below it, runs any sequence of steps.
"""

from .checkpoint import Checkpoint, compute_fingerprint
from .epochs import Epoch, History, train_module
from .loop import Run, Task, run_tasks
from .modes import reset_torch_modes, resolve_device, seed_torch
from .optimizer import RowAdam
from .workers import WorkerGroup

__all__ = [
    'Checkpoint',
    'Epoch',
    'History',
    'RowAdam',
    'Run',
    'Task',
    'WorkerGroup',
    'compute_fingerprint',
    'reset_torch_modes',
    'resolve_device',
    'run_tasks',
    'seed_torch',
    'train_module',
]
