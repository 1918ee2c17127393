"""Distributes independent jobs over threads and, under `torchrun`, over processes."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..utils.threads import run_in_threads

Job = tuple[Callable[[], None], Sequence[np.ndarray]]  # A function, and its output arrays.


@functools.cache
def _get_process_group() -> Any:
    """A private process group, which leaves the default group to the user."""
    store, rank, size = next(dist.rendezvous('env://'))
    store = dist.PrefixStore('torch_geometric_wpm', store)
    return dist.ProcessGroupGloo(store, rank, size, dist.default_pg_timeout)


class WorkerGroup:
    """Every process creates the same jobs, runs a subset, and receives all the outputs."""

    def __init__(self, distributed: bool) -> None:
        self.rank, self.size = 0, 1
        if distributed and int(os.environ.get('WORLD_SIZE', 1)) > 1 and 'RANK' in os.environ:
            self._group = _get_process_group()
            self.rank, self.size = self._group.rank(), self._group.size()

    def run_jobs(self, jobs: Sequence[Job]) -> None:
        queue = iter(jobs[self.rank :: self.size])

        def drain_queue(*_: int) -> None:
            for call, _arrays in queue:
                call()

        run_in_threads(drain_queue, len(jobs[self.rank :: self.size]))
        if self.size > 1:
            for index, (_, arrays) in enumerate(jobs):
                for array in arrays:
                    message = torch.from_numpy(array).contiguous()
                    self._group.broadcast(message, index % self.size).wait()
                    array[...] = message.numpy()

    def is_equal_on_all_ranks(self, token: bytes) -> bool:
        """Whether all processes hold the same `token`, which has the same length in each."""
        if self.size == 1:
            return True
        local = torch.tensor(list(token), dtype=torch.int32, device='cpu')
        extremes = torch.cat([local, -local])
        self._group.allreduce(extremes, dist.ReduceOp.MAX).wait()
        return extremes.equal(torch.cat([local, -local]))

    @torch.no_grad()
    def average_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Replaces each tensor, dense or sparse, by its mean over the processes, in place."""
        for tensor in tensors if self.size > 1 else ():
            message = tensor.cpu() / self.size
            message = message.coalesce() if message.is_sparse else message.contiguous()
            self._group.allreduce([message]).wait()
            tensor.copy_(message)
