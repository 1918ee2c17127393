"""Graph classification, in which the gate gives each graph its own factor weights. PROTEINS gets a
fresh split for each seed, and ogbg-molbace keeps OGB's split by scaffold."""

import torch
import torch.nn.functional as F
from gcn_comparison import arguments, build, compare, describe, encode_categories
from torch_geometric.data import Batch
from torch_geometric.datasets import TUDataset
from torch_geometric.nn import global_add_pool, global_mean_pool

from torch_geometric_wpm.datasets import load_ogb

args = arguments(__doc__, ['proteins', 'ogbg-molbace'], without=['flat']).parse_args()
is_ogb = args.dataset.startswith('ogbg')
dataset = load_ogb(args.root, args.dataset) if is_ogb else TUDataset(args.root, 'PROTEINS')
graphs = list(dataset)
evaluator = dataset.evaluator() if is_ogb else None
if is_ogb:
    sizes = [graph.num_nodes for graph in graphs]
    for graph, x in zip(graphs, encode_categories(dataset.x).split(sizes), strict=True):
        graph.x = x


def split():
    if is_ogb:
        return [dataset.get_idx_split()[part] for part in ('train', 'valid', 'test')]
    held_out = len(graphs) // 10
    return torch.randperm(len(graphs)).split([len(graphs) - 2 * held_out, held_out, held_out])


def collate(index):
    return Batch.from_data_list([graphs[i] for i in index.tolist()]).to(args.device)


def score(logits, y):
    if is_ogb:
        return evaluator.eval({'y_pred': logits, 'y_true': y})['rocauc']
    return ((logits > 0) == y).float().mean()


def train(name, seed, lr, norm, dim=32):
    train_index, *held_out = split()
    batches = [collate(part) for part in train_index[torch.randperm(len(train_index))].split(128)]
    held_out = [collate(index) for index in held_out]
    encoder = build(name, graphs[0].num_features, dim, 3, dim, norm=norm, jk='last').to(args.device)
    head = torch.nn.Sequential(
        torch.nn.Linear(2 * dim, dim), torch.nn.ReLU(), torch.nn.Linear(dim, 1)
    ).to(args.device)
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr, fused=True)

    def predict(data):
        weight, gate_loss = encoder.gate(data.x, data.edge_index, data.batch, data.num_graphs)
        h = encoder(data.x, data.edge_index, batch=data.batch, factor_weight=weight)
        pooled = [global_mean_pool(h, data.batch), global_add_pool(h, data.batch) / 32]
        return head(torch.cat(pooled, dim=1)), weight, gate_loss

    for _ in range(args.epochs or 30):
        encoder.train()
        for i in torch.randperm(len(batches)):
            optimizer.zero_grad()
            logits, _, gate_loss = predict(batches[i])
            y = batches[i].y.view(-1, 1).float()
            (F.binary_cross_entropy_with_logits(logits, y) + gate_loss).backward()
            optimizer.step()

        encoder.eval()
        scores = []
        for data in held_out:
            with torch.no_grad():
                logits, weight, _ = predict(data)
            scores.append(score(logits, data.y.view(-1, 1)))
        yield *scores, describe(encoder.space, weight)


if __name__ == '__main__':
    metric = 'AUC' if is_ogb else 'accuracy'
    compare(train, args, metric, lr=[0.01, 0.003], norm=['batch_norm', None])
