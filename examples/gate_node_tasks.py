"""Node classification and link prediction on one graph, with each weighting.

The weights act in two convolutions and, for links, in the decoder. The tasks `links-bias` have a
decoder with `node_bias=True`. Each seed has its own random split.
"""

import torch
import torch.nn.functional as F
from gate_comparison import Weighting, compare_weightings
from gcn_comparison import sample_link_batch
from layer_comparison import compute_auc, fit_model, load_features, load_graph
from torch_geometric.data import Data

import torch_geometric_wpm as wpm

SIGNATURE = '(H4)^2 x (S4)^2'


def train_nodes(args, task, name, seed, **optimizer_options):
    dataset = task.partition(':')[2]
    graph = load_graph(args.root, dataset)
    data = Data(load_features(args.root, dataset, 'cpu'), graph.edge_index, y=graph.y)
    data = wpm.datasets.split_nodes(data, 0.15, 0.15, seed).to(args.device)
    sizes = data.num_features, SIGNATURE, 2, int(data.y.max()) + 1
    encoder = wpm.nn.ProductGCN(*sizes, 0.5, 'elu', weighting='uniform', root_weight=True)
    weighting = Weighting(name, data.num_features, encoder.space.num_factors)
    model = torch.nn.ModuleList([encoder, weighting]).to(args.device)

    def compute_losses():
        weight, gate_loss = weighting(data)
        logits = encoder(data, node_weight=weight)
        yield F.cross_entropy(logits[data.train_mask], data.y[data.train_mask]) + gate_loss

    def compute_scores():
        is_correct = encoder(data, node_weight=weighting(data)[0]).argmax(1) == data.y
        return [is_correct[mask].float().mean() for mask in (data.val_mask, data.test_mask)]

    epoch_count = args.epochs or 60
    return fit_model(model, compute_losses, compute_scores, epoch_count, 4, **optimizer_options)


def train_links(args, task, name, seed, **optimizer_options):
    kind, _, dataset = task.partition(':')
    x = load_features(args.root, dataset, args.device)
    graph = Data(edge_index=load_graph(args.root, dataset).edge_index, num_nodes=len(x))
    training, *held_out = (p.to(args.device) for p in wpm.datasets.split_links(graph, seed=seed))
    space = wpm.ProductSpace(SIGNATURE, curvature=[-1, -1, 0.1, 0.1])
    encoder = wpm.nn.ProductGCN(x.size(1), space, 2, act='elu', weighting='uniform')
    decoder = wpm.nn.DistanceDecoder(space, node_bias=kind == 'links-bias')
    weighting = Weighting(name, x.size(1), space.num_factors)
    model = torch.nn.ModuleList([encoder, decoder, weighting]).to(args.device)

    def predict_links(edge_index, pairs):
        weight, gate_loss = weighting(Data(x, edge_index))
        z = encoder(x, edge_index, node_weight=weight)
        return decoder(z, pairs, sigmoid=False, node_weight=weight), gate_loss

    def compute_losses():
        edge_index, pairs, label = sample_link_batch(training.edge_label_index, len(x), 2)
        logits, gate_loss = predict_links(edge_index, pairs)
        yield F.binary_cross_entropy_with_logits(logits, label) + gate_loss

    def compute_scores():
        logits = [predict_links(training.edge_index, part.edge_label_index)[0] for part in held_out]
        return list(map(compute_auc, logits, [part.edge_label for part in held_out]))

    epoch_count = args.epochs or 100
    return fit_model(model, compute_losses, compute_scores, epoch_count, 20, **optimizer_options)


if __name__ == '__main__':
    tasks = {f'nodes:{name}': ('accuracy', train_nodes) for name in ('cora', 'squirrel_filtered')}
    for name in 'links:cora', 'links-bias:cora', 'links:airport', 'links-bias:airport':
        tasks[name] = 'AUC', train_links
    compare_weightings(__doc__, tasks, ['uniform', 'gate', 'node'], lr=0.03, weight_decay=1e-4)
