"""Predicts whether a molecule of MUTAG is mutagenic, from its atoms and the types of its bonds."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_add_pool

import torch_geometric_wpm as wpm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data', help='the directory of the data sets')
parser.add_argument('--epochs', type=int, default=50)
parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
args = parser.parse_args()
torch.manual_seed(0)

dataset = TUDataset(args.root, 'MUTAG').shuffle()
train_loader = DataLoader(dataset[:0.8], batch_size=32, shuffle=True)
test_loader = DataLoader(dataset[0.8:], batch_size=128)


class MoleculeClassifier(torch.nn.Module):
    def __init__(self, in_channels, edge_dim, class_count):
        super().__init__()
        self.conv1 = wpm.nn.ProductGINEConv(in_channels, 'H16 x S16', edge_dim=edge_dim)
        self.conv2 = wpm.nn.ProductGINEConv(32, 'H16 x S16', edge_dim=edge_dim)
        self.norm1, self.norm2 = torch.nn.BatchNorm1d(32), torch.nn.BatchNorm1d(32)
        self.head = torch.nn.Linear(32, class_count)

    def forward(self, data):
        x = self.norm1(self.conv1(data.x, data.edge_index, data.edge_attr)).relu()
        x = self.norm2(self.conv2(x, data.edge_index, data.edge_attr)).relu()
        return self.head(global_add_pool(x, data.batch, data.num_graphs))


model = MoleculeClassifier(dataset.num_features, dataset.num_edge_features, dataset.num_classes)
model = model.to(args.device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
for _ in range(args.epochs):
    for data in train_loader:
        data = data.to(args.device)
        optimizer.zero_grad()
        F.cross_entropy(model(data), data.y).backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    is_correct = [model(data.to(args.device)).argmax(1) == data.y for data in test_loader]
print(f'Test accuracy: {torch.cat(is_correct).float().mean():.1%}')
