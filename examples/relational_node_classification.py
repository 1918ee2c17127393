"""Classifies the nodes of a generated graph with typed edges. An edge of type r leads from class c
to class c + r, modulo the number of classes. The features are noisy, and a node's neighbours reveal
its class only together with the edge types."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.data import Data

import torch_geometric_wpm as wpm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--epochs', type=int, default=100)
parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
args = parser.parse_args()
torch.manual_seed(0)

node_count, class_count = 2000, 4
y = torch.randint(class_count, (node_count,))
edge_index = torch.randint(node_count, (2, 10 * node_count))
edge_type = (y[edge_index[1]] - y[edge_index[0]]) % class_count
x = F.one_hot(y) + torch.randn(node_count, class_count)
data = wpm.datasets.split_nodes(Data(x, edge_index, y=y, edge_type=edge_type), 0, 0.5)
data = data.to(args.device)


class NodeClassifier(torch.nn.Module):
    def __init__(self, in_channels, num_relations, class_count):
        super().__init__()
        self.conv1 = wpm.nn.ProductRGCNConv(in_channels, 'H4 x S4', num_relations)
        self.conv2 = wpm.nn.ProductRGCNConv(8, 'H4 x S4', num_relations)
        self.head = torch.nn.Linear(8, class_count)

    def forward(self, data):
        x = self.conv1(data.x, data.edge_index, data.edge_type).relu()
        return self.head(self.conv2(x, data.edge_index, data.edge_type))


model = NodeClassifier(data.num_features, data.num_edge_types, class_count).to(args.device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for _ in range(args.epochs):
    optimizer.zero_grad()
    F.cross_entropy(model(data)[data.train_mask], data.y[data.train_mask]).backward()
    optimizer.step()

model.eval()
with torch.no_grad():
    for name, logits in ('Features alone', data.x), ('Test accuracy', model(data)):
        print(f'{name}: {(logits.argmax(1) == data.y)[data.test_mask].float().mean():.1%}')
