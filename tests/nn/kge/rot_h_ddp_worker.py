"""Trains in two processes under DistributedDataParallel, and saves their state in `sys.argv[1]`."""

import copy
import itertools
import multiprocessing
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from torch_geometric_wpm.nn import ProductRotH


def run_worker(rank, output_directory):
    dist.init_process_group('gloo', (output_directory / 'store').as_uri(), rank=rank, world_size=2)
    results = []
    for weighting, sparse in itertools.product(['gate', 'free'], [False, True]):
        torch.manual_seed(0)
        triples = torch.stack([torch.randint(size, (80,)) for size in (30, 3, 30)])
        local_model = ProductRotH(30, 3, 'H4 x S3', weighting, relation_weights=True, sparse=sparse)
        local_model.factor_weights.refresh_every = 2
        local_model.set_graph(triples[::2])
        model = copy.deepcopy(local_model)
        parallel_model = DistributedDataParallel(model, broadcast_buffers=False)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(4):
            optimizer.zero_grad()
            for module in (parallel_model,) if step else (parallel_model, local_model):
                torch.manual_seed(2 * step + rank)
                module(*triples[:, rank::2], return_loss=True).backward()
            if step == 0:
                local, mean = (
                    [p.grad.to_dense().clone() for p in m.parameters()]
                    for m in (local_model, model)
                )
            optimizer.step()
        results.append({'local': local, 'mean': mean, 'state': model.state_dict()})
    torch.save(results, output_directory / f'{rank}.pt')
    # A wrapper that outlives the group joins its threads while it holds the GIL, and may hang.
    del parallel_model, module
    dist.destroy_process_group()


if __name__ == '__main__':
    torch.set_num_threads(1)
    output_directory = Path(sys.argv[1])
    # Forking saves importing everything twice.
    other = multiprocessing.get_context('fork').Process(
        target=run_worker, args=(1, output_directory), daemon=True
    )
    other.start()
    run_worker(0, output_directory)
    other.join()
    sys.exit(other.exitcode)
