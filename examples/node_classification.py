"""Node classification in 16 dimensions, on a fresh split for each seed."""

import torch
import torch.nn.functional as F
from gcn_comparison import airport_features, arguments, build, compare, describe
from sklearn.metrics import f1_score
from torch_geometric.datasets import Planetoid

from torch_geometric_wpm.datasets import HGCNDataset, split_nodes
from torch_geometric_wpm.graph import structural_features

parser = arguments(__doc__, ['airport', 'cora', 'disease_lp', 'disease_nc'])
parser.add_argument('--features', choices=['prepared', 'raw', 'structural'], default='prepared')
args = parser.parse_args()
if args.dataset == 'cora':  # Its many features overfit.
    options = dict(dropout=0.5, curvature=0.1)
    grid = dict(lr=[0.02, 0.01], weight_decay=[1e-2, 3e-3, 1e-3], act=['elu'])
else:  # A node's own features say more than its neighbours'.
    options = dict(root_weight=True)
    grid = dict(lr=[0.02, 0.05], weight_decay=[1e-3, 1e-4], act=['elu', 'relu'])


def load(seed):
    if args.dataset == 'cora':
        data = split_nodes(Planetoid(args.root, 'Cora')[0], 0.15, 0.15, seed)
    else:
        has_x = args.features != 'structural'
        data = HGCNDataset(args.root, args.dataset, seed=seed, use_node_attr=has_x)[0]
    if args.features == 'structural':
        data.x = structural_features(data.edge_index, data.num_nodes)
    elif args.features == 'prepared' and args.dataset == 'airport':
        data.x = airport_features(data.x)
    return data.to(args.device)


def train(name, seed, lr, weight_decay, act):
    data = load(seed)
    x, edge_index, y = data.x, data.edge_index, data.y
    classes = int(y.max()) + 1
    model = build(name, x.size(1), 16, 2, classes, act=act, cached=True, **options).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), lr, weight_decay=weight_decay, fused=True)
    epochs = args.epochs or 150

    for epoch in range(1, epochs + 1):
        model.train()
        optimizer.zero_grad()
        weight, gate_loss = model.gate(x, edge_index)
        out = model(x, edge_index, factor_weight=weight)
        (F.cross_entropy(out[data.train_mask], y[data.train_mask]) + gate_loss).backward()
        optimizer.step()

        if epoch % 5 == 0 or epoch == epochs:
            model.eval()
            with torch.no_grad():
                weight, _ = model.gate(x, edge_index)
                prediction = model(x, edge_index, factor_weight=weight).argmax(1)
            average = 'binary' if classes == 2 else 'micro'
            masks = data.val_mask, data.test_mask
            scores = [
                f1_score(y[mask].cpu(), prediction[mask].cpu(), average=average) for mask in masks
            ]
            yield *scores, describe(model.space, weight)


if __name__ == '__main__':
    compare(train, args, 'F1', **grid)
