"""Trains on sampled neighbourhoods, so that only one batch is on the device at a time. The graph is
generated: most edges join nodes of one class, and the features are noisy. `NeighborLoader` needs
pyg-lib or torch-sparse."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

import torch_geometric_wpm as wpm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--nodes', type=int, default=200_000)
parser.add_argument('--epochs', type=int, default=2)
parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
args = parser.parse_args()
torch.manual_seed(0)

class_count = 4
y = torch.randint(class_count, (args.nodes,))
pairs = torch.randint(args.nodes, (2, 40 * args.nodes))
edge_index = pairs[:, (y[pairs[0]] == y[pairs[1]]) | (torch.rand(pairs.size(1)) < 0.1)]
x = F.one_hot(y) + torch.randn(args.nodes, class_count)
data = wpm.datasets.split_nodes(Data(x, edge_index, y=y), num_val=0, num_test=0.2)

options = dict(num_neighbors=[10, 5], batch_size=256)
train_loader = NeighborLoader(data, input_nodes=data.train_mask, shuffle=True, **options)
test_loader = NeighborLoader(data, input_nodes=data.test_mask, **options)

# A sample truncates the degrees that GCN normalises by, and attention does not depend on them.
model = wpm.nn.ProductGCN(
    data.num_features, 'H4 x S4', 2, class_count, conv='gat', weighting='uniform'
).to(args.device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)


def predict_batch(batch):
    """The logits and labels of the seed nodes, which come first in a batch."""
    batch = batch.to(args.device)
    return model(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size]


for _ in range(args.epochs):
    for batch in train_loader:
        optimizer.zero_grad()
        F.cross_entropy(*predict_batch(batch)).backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    is_correct = [logits.argmax(1) == labels for logits, labels in map(predict_batch, test_loader)]
print(f'Features alone: {(x.argmax(1) == y)[data.test_mask].float().mean():.1%}')
print(f'Test accuracy: {torch.cat(is_correct).float().mean():.1%}')
