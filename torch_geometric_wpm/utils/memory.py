"""Checks that a request fits in main memory."""

import functools
import os
from pathlib import Path

import psutil
import torch
from torch import Tensor

_PROCESS_CGROUPS, _CGROUP_ROOT = Path('/proc/self/cgroup'), Path('/sys/fs/cgroup')
_MAX_UNCHECKED_BYTES = 2**24  # Querying the limit takes longer than a smaller allocation.


def get_memory_limit() -> int:
    """The bytes that this process may use: the installed memory, or a lower cgroup limit."""
    values = (path.read_text().strip() for path in _find_cgroup_limit_files())
    return min([psutil.virtual_memory().total, *(int(value) for value in values if value != 'max')])


@functools.cache
def _find_cgroup_limit_files() -> list[Path]:
    """The limits of this process's cgroup and of its ancestors, which all apply. A container may
    mount its own cgroup as the root, so that only the last ancestor exists."""
    if not _PROCESS_CGROUPS.exists():
        return []
    paths = []
    for line in _PROCESS_CGROUPS.read_text().splitlines():
        _, controllers, name = line.split(':', 2)
        cgroup = Path(name.lstrip('/'))
        for directory in cgroup, *cgroup.parents:
            if not controllers:  # cgroup v2
                paths.append(_CGROUP_ROOT / directory / 'memory.max')
            elif 'memory' in controllers.split(','):
                paths.append(_CGROUP_ROOT / controllers / directory / 'memory.limit_in_bytes')
    return [path for path in paths if os.access(path, os.R_OK)]


def check_memory(num_bytes: float, request: str, remedy: str) -> None:
    """Raises a `MemoryError` if `num_bytes` exceeds the limit. Linux would overcommit the
    allocation, and kill the process later."""
    if torch.compiler.is_compiling():
        return
    if num_bytes > _MAX_UNCHECKED_BYTES and num_bytes > (limit := get_memory_limit()):
        raise MemoryError(
            f'{request} would take about {num_bytes / 1e9:,.1f} GB, but this process is limited to '
            f'{limit / 1e9:,.1f} GB. {remedy}'
        )


def check_tensor_memory(num_values: float, like: Tensor, request: str, remedy: str) -> None:
    """`check_memory` for values computed from `like`. Other devices raise their own error."""
    if like.is_cpu:
        check_memory(num_values * max(like.element_size(), 4), request, remedy)
