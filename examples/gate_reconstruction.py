"""One encoder embeds a mixed collection of graphs in one space, and is tested on unseen graphs.

The encoder and the gates read the same features: each node's coordinates from classical scaling,
the graph's mean distance, and the structural features. The collection `real` holds graphs of
MUTAG, PROTEINS and ogbg-molbbbp.
"""

import functools
import itertools

import numpy as np
import torch
from gate_comparison import MODELS, Weighting, compare_weightings
from layer_comparison import fit_model, load_molecules, split_into_batches
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import scatter

import torch_geometric_wpm as wpm
from torch_geometric_wpm.datasets import cycle_graph, random_tree
from torch_geometric_wpm.graph import Adjacency, shortest_paths, structural_features

GRAPHS_PER_KIND, MIN_NODES, MAX_NODES, COORDINATE_COUNT = 200, 10, 40, 4
TYPICAL_DISTANCE = 4  # In edges. It is the unit of the space.


def generate_graphs():
    """Trees, cycles, and cycles with trees attached to them."""
    rng = np.random.default_rng(0)
    for seed in range(GRAPHS_PER_KIND):
        size = int(rng.integers(MIN_NODES, MAX_NODES + 1))
        yield random_tree(size, seed=seed)
        for ring_size in size, int(rng.integers(4, size)):
            children = np.arange(ring_size, size)
            branches = torch.from_numpy(np.stack([children, rng.integers(children)]))
            edges = [cycle_graph(ring_size).edge_index, branches, branches.flip(0)]
            yield Data(edge_index=torch.cat(edges, 1), num_nodes=size)


def add_targets(graph):
    """Returns `None` for a graph that is too small, too large or not connected."""
    edge_index, size = graph.edge_index, graph.num_nodes
    if not MIN_NODES <= size <= MAX_NODES:
        return None
    dist = torch.from_numpy(shortest_paths(Adjacency.from_edge_index(edge_index, None, size)))
    if not dist.isfinite().all():
        return None
    pairs = torch.triu_indices(size, size, 1)
    target = dist[*pairs].float()
    dist = dist.float() / target.mean()
    centering = torch.eye(size) - 1 / size
    values, vectors = torch.linalg.eigh(centering @ dist.square() @ centering / -2)
    coordinates = (vectors * values.clamp_min(0).sqrt())[:, -COORDINATE_COUNT:]
    coordinates *= torch.where(coordinates.pow(3).sum(0) < 0, -1, 1)  # Eigenvectors have no sign.
    scale = (target.mean() / TYPICAL_DISTANCE).log().expand(size, 1)
    x = torch.cat([coordinates, scale, structural_features(edge_index, size)], 1)
    return Data(x, edge_index, pair_index=pairs, target=target / TYPICAL_DISTANCE)


@functools.cache
def load_collection(root, name):
    if name == 'generated':
        return list(map(add_targets, generate_graphs()))
    graphs = []
    for dataset in 'mutag', 'proteins', 'ogbg-molbbbp':
        prepared = filter(None, map(add_targets, load_molecules(root, dataset)[0]))
        graphs += itertools.islice(prepared, GRAPHS_PER_KIND)
    return graphs


class DistanceEncoder(torch.nn.Module):
    def __init__(self, name, in_channels):
        super().__init__()
        self.space = wpm.ProductSpace('H2 x S2')
        self.encoder = GraphSAGE(in_channels, 40 if name == 'wide' else 32, 3, self.space.dim)
        self.weighting = Weighting(name, in_channels, self.space.num_factors)

    def forward(self, data):
        """Returns the mean D_avg of the graphs, and the gate's loss."""
        points = self.space.expmap0(self.encoder(data.x, data.edge_index))
        weight, gate_loss = self.weighting(data)
        dist = self.space.edge_dist(points, points, data.pair_index, node_weight=weight)
        errors, graph = (dist / data.target - 1).abs(), data.batch[data.pair_index[0]]
        return scatter(errors, graph, dim_size=data.num_graphs, reduce='mean').mean(), gate_loss


def train(args, collection, name, seed, **optimizer_options):
    graphs = load_collection(args.root, collection)
    batches, held_out = split_into_batches(graphs, None, 32, args.device)
    model = DistanceEncoder(name, graphs[0].num_features).to(args.device)

    def compute_losses():
        for index in torch.randperm(len(batches)):
            yield sum(model(batches[index]))

    def compute_scores():
        return [-model(batch)[0] for batch in held_out]

    epoch_count = args.epochs or 30
    return fit_model(model, compute_losses, compute_scores, epoch_count, 10, **optimizer_options)


if __name__ == '__main__':
    tasks = dict.fromkeys(['generated', 'real'], ('D_avg', train))
    compare_weightings(__doc__, tasks, MODELS, lr=0.02)
