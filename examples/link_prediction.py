"""Link prediction in 16 dimensions with the Fermi-Dirac decoder, on a fresh split for each seed."""

import torch
import torch.nn.functional as F
from gcn_comparison import (
    airport_features,
    arguments,
    build,
    compare,
    describe,
    sample_link_batch,
    standardized,
)
from sklearn.metrics import roc_auc_score
from torch_geometric.nn import GAE
from torch_geometric.utils import degree

from torch_geometric_wpm.datasets import HGCNDataset, split_links
from torch_geometric_wpm.nn import DistanceDecoder

args = arguments(__doc__, ['airport', 'disease_lp']).parse_args()
data = HGCNDataset(args.root, args.dataset)[0]
if args.dataset == 'airport':
    data.x = airport_features(data.x)
    options = dict(num_layers=2, act='elu', jk='cat')
    grid = dict(lr=[0.03, 0.06], weight_decay=[3e-5], negatives=[8])
else:
    # One column of eleven holds the signal: a group lasso finds it, and mild curvature keeps it.
    data.x = standardized(data.x)
    options = dict(num_layers=1, curvature=0.01)
    grid = dict(lr=[0.05, 0.02], lasso=[0.03, 0.01, 0.1])


def train(name, seed, lr, weight_decay=0.0, lasso=0.0, negatives=1):
    training, *held_out = (part.to(args.device) for part in split_links(data, seed=seed))
    links, epochs = training.edge_label_index, args.epochs or 300
    features = data.x.to(args.device)
    with_degree = args.dataset == 'airport' and name != 'mlp'
    encoder = build(name, data.num_features + with_degree, 16, root_weight=True, **options)
    model = GAE(encoder, DistanceDecoder(encoder.space)).to(args.device)
    matrices = [p for key, p in encoder.named_parameters() if p.dim() == 2 and 'gate' not in key]
    optimizer = torch.optim.Adam(model.parameters(), lr, weight_decay=weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)

    def predict(edge_index, pairs):
        x = features
        if with_degree:
            x = torch.cat([x, degree(edge_index[0], len(x)).log1p().unsqueeze(1) - 1], 1)
        weight, gate_loss = encoder.gate(x, edge_index)
        z = model.encode(x, edge_index, factor_weight=weight)
        return model.decode(z, pairs, sigmoid=False, factor_weight=weight), weight, gate_loss

    for epoch in range(1, epochs + 1):
        model.train()
        optimizer.zero_grad()
        edge_index, pairs, label = sample_link_batch(links, data.num_nodes, negatives)
        logits, _, gate_loss = predict(edge_index, pairs)
        penalty = lasso * sum(matrix.norm(dim=0).sum() for matrix in matrices)
        (F.binary_cross_entropy_with_logits(logits, label) + gate_loss + penalty).backward()
        optimizer.step()
        schedule.step()

        if epoch % 30 == 0 or epoch == epochs:
            model.eval()
            scores = []
            for part in held_out:
                with torch.no_grad():
                    logits, weight, _ = predict(part.edge_index, part.edge_label_index)
                scores.append(roc_auc_score(part.edge_label.cpu(), logits.cpu()))
            yield *scores, describe(encoder.space, weight)


if __name__ == '__main__':
    compare(train, args, 'AUC', **grid)
