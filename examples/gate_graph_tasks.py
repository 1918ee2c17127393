"""Tasks on unseen graphs with each weighting. Each seed has its own random split.

`distance` predicts the logarithm of a graph's mean distance from its structural features, on the
mixed collection `real` of gate_reconstruction.py. The other tasks predict a data set's labels, from
its features and the structural ones. The layers and the gates read the same features.
"""

import functools

import torch
import torch.nn.functional as F
from gate_comparison import MODELS, Weighting, compare_weightings
from gate_reconstruction import load_collection
from layer_comparison import compute_auc, fit_model, load_molecules, split_into_batches
from torch.nn import Linear, ReLU, Sequential
from torch_geometric.data import Data
from torch_geometric.nn import global_add_pool, global_mean_pool

import torch_geometric_wpm as wpm


@functools.cache
def load_graphs(root, task):
    graphs = []
    for graph in (
        load_collection(root, 'real') if task == 'distance' else load_molecules(root, task)[0]
    ):
        x = wpm.graph.structural_features(graph.edge_index, graph.num_nodes)
        if task == 'distance':
            y = graph.target.mean().log()
        else:
            x, y = torch.cat([graph.x, x], 1), graph.y.float()
        graphs.append(Data(x, graph.edge_index, y=y.view(1)))
    return graphs


class GraphPredictor(torch.nn.Module):
    def __init__(self, name, in_channels):
        super().__init__()
        signature = '(H6)^2 x (S6)^2' if name == 'wide' else '(H4)^2 x (S4)^2'
        self.encoder = wpm.nn.ProductGCN(in_channels, signature, 2, jk='last', weighting='uniform')
        self.head = Sequential(Linear(2 * self.encoder.space.dim, 16), ReLU(), Linear(16, 1))
        self.weighting = Weighting(name, in_channels, self.encoder.space.num_factors)

    def forward(self, data):
        """Returns the predictions and the gate's loss."""
        weight, gate_loss = self.weighting(data)
        h = self.encoder(data, node_weight=weight)
        pooled = global_mean_pool(h, data.batch), global_add_pool(h, data.batch) / 32
        return self.head(torch.cat(pooled, 1)).squeeze(1), gate_loss


def train(args, task, name, seed, **optimizer_options):
    graphs, is_regression = load_graphs(args.root, task), task == 'distance'
    batches, held_out = split_into_batches(graphs, None, 64 if is_regression else 128, args.device)
    model = GraphPredictor(name, graphs[0].num_features).to(args.device)
    compute_loss = F.l1_loss if is_regression else F.binary_cross_entropy_with_logits

    def compute_losses():
        for index in torch.randperm(len(batches)):
            out, gate_loss = model(batches[index])
            yield compute_loss(out, batches[index].y) + gate_loss

    def compute_scores():
        pairs = [(model(batch)[0], batch.y) for batch in held_out]
        return [-compute_loss(*pair) if is_regression else compute_auc(*pair) for pair in pairs]

    epoch_count = args.epochs or (40 if is_regression else 20)
    return fit_model(model, compute_losses, compute_scores, epoch_count, 5, **optimizer_options)


if __name__ == '__main__':
    tasks = {'distance': ('mean absolute error', train)}
    tasks |= dict.fromkeys(['proteins', 'ogbg-molbace'], ('AUC', train))
    compare_weightings(__doc__, tasks, MODELS, lr=0.02)
