"""Trains one gate by distortion over many trees and cycles, and asks it about unseen ones.

Free points can undo any weights by spreading out, so each factor of each graph is brought to the
same mean squared distance first. A weight is then the part of the distance that its factor makes.
"""

import argparse

import torch
from torch_geometric.data import Batch
from torch_geometric.utils import scatter

import torch_geometric_wpm as wpm
from torch_geometric_wpm.datasets import cycle_graph, random_tree
from torch_geometric_wpm.graph import Adjacency, shortest_paths


def trees_and_cycles(sizes):
    trees = [random_tree(size, seed=size) for size in sizes]
    return Batch.from_data_list(trees + [cycle_graph(size) for size in sizes])


def train(data, steps):
    device = data.edge_index.device
    space = wpm.ProductSpace('H2 x S2', learnable=False).to(device)
    gate = wpm.nn.DiffPoolGate(0, space.num_factors).to(device)
    tangent = torch.nn.Parameter(0.1 * torch.randn(data.num_nodes, space.dim, device=device))
    optimizer = torch.optim.Adam(
        [{'params': [tangent], 'lr': 0.03}, {'params': gate.parameters()}], lr=0.003
    )

    target = torch.from_numpy(shortest_paths(Adjacency.from_edge_index(data.edge_index))).to(device)
    src, dst = target.isfinite().triu(1).nonzero().T
    target, graph = target[src, dst], data.batch[src]
    size = scatter(target**2, graph, reduce='mean').unsqueeze(1)
    graphs = gate.prepare(None, data.edge_index, data.batch)
    for _ in range(steps):
        optimizer.zero_grad()
        weight, link_loss, entropy_loss = gate.weigh(*graphs)
        points = space.expmap0(tangent)
        spread = scatter(space.factor_dist2(points[src], points[dst]), graph, reduce='mean')
        dist = space.dist(points[src], points[dst], (weight * size / spread)[graph])
        distortion = scatter((dist / target - 1).abs(), graph, reduce='mean').mean()
        (distortion + link_loss + entropy_loss).backward()
        optimizer.step()
    return gate


def hyperbolic_weights(seed, steps, device='cpu'):
    """Those of unseen trees and of unseen cycles, most of them larger than any in training."""
    torch.manual_seed(seed)
    gate = train(trees_and_cycles(range(8, 32, 2)).to(device), steps)
    unseen = trees_and_cycles(range(9, 100, 4)).to(device)
    weight, _, _ = gate(None, unseen.edge_index, batch=unseen.batch)
    return weight[:, 0].detach().chunk(2)


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seeds', type=int, default=3)
    parser.add_argument('--steps', type=int, default=300)
    parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
    args = parser.parse_args()
    for seed in range(args.seeds):
        trees, cycles = hyperbolic_weights(seed, args.steps, args.device)
        print(
            f'{seed}: hyperbolic weight {trees.min():.2f} to {trees.max():.2f} on unseen trees, '
            f'{cycles.min():.2f} to {cycles.max():.2f} on unseen cycles'
        )
