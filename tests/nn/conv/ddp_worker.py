"""Run by `torchrun`. Saves the gradients of DistributedDataParallel beside those of one process."""

import copy
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Batch, Data
from torch_geometric.utils import erdos_renyi_graph

from torch_geometric_wpm.nn import ProductGCN


def gradients(model, gate, data, nodes, steps=3):
    """Summed over several steps, since a parameter that one leaves unused fails in the next."""
    for _ in range(steps):
        weight, gate_loss = gate(data.x, data.edge_index, data.batch)
        out = model(data.x, data.edge_index, batch=data.batch, factor_weight=weight)
        (out[nodes].square().mean() + gate_loss).backward()
    return [parameter.grad for parameter in model.parameters()]


if __name__ == '__main__':
    dist.init_process_group('gloo')
    rank, results = dist.get_rank(), []
    torch.manual_seed(0)
    graphs = [Data(x=torch.randn(20, 5), edge_index=erdos_renyi_graph(20, 0.2)) for _ in range(4)]
    # Each process takes half of the graphs, or half of the nodes of one cached graph.
    every = slice(None)
    by_graph = (Batch.from_data_list(graphs[rank::2]), every), (Batch.from_data_list(graphs), every)
    by_node = (graphs[0], slice(rank, None, 2)), (graphs[0], every)
    for cached, (own, whole) in (False, by_graph), (True, by_node):
        options = {'attention': True, 'cached': cached, 'gate_kwargs': {'refresh_every': 2}}
        alone = ProductGCN(5, 'H3 x S3 x E2', 2, 3, **options)
        shared = DistributedDataParallel(copy.deepcopy(alone))
        results.append(
            (gradients(shared, shared.module.gate, *own), gradients(alone, alone.gate, *whole))
        )
    torch.save(results, Path(sys.argv[1], f'{rank}.pt'))
    dist.destroy_process_group()
