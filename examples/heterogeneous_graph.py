"""`to_hetero` gives each relation its own gate, and `share_space` gives all of them one space. The
graph is made up: topics form a tree, papers cite their neighbours on a ring and have a topic, and
the task is to find each paper's branch of the tree from noisy features."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.data import HeteroData
from torch_geometric.nn import to_hetero

from torch_geometric_wpm.datasets import cycle_graph, tree_graph
from torch_geometric_wpm.nn import ProductGCN, share_space

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--epochs', type=int, default=100)
parser.add_argument('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
args = parser.parse_args()
torch.manual_seed(0)

tree, num_papers = tree_graph(3, 3), 540
topic = 13 + torch.arange(num_papers) // 20  # One of the 27 leaves.
y = (topic - 13) // 9
data = HeteroData()
data['topic'].x = torch.randn(tree.num_nodes, 8)
data['paper'].x = F.one_hot(y) + 2 * torch.randn(num_papers, 3)
data['topic', 'borders', 'topic'].edge_index = tree.edge_index
data['paper', 'cites', 'paper'].edge_index = cycle_graph(num_papers).edge_index
data['paper', 'has', 'topic'].edge_index = torch.stack([torch.arange(num_papers), topic])
data['topic', 'covers', 'paper'].edge_index = data['has'].edge_index.flip(0)
is_train = torch.rand(num_papers) < 0.2
data, y, is_train = data.to(args.device), y.to(args.device), is_train.to(args.device)

model = ProductGCN((-1, -1), 'H4 x S4', num_layers=2, out_channels=3, cached=True)
model = to_hetero(model, data.metadata(), input_map={'factor_weight': 'edge'})
model = share_space(model).to(args.device)  # Before the optimiser collects the parameters.


def predict():
    """`model(x_dict, edge_index_dict)` would do, but drop the gates' losses."""
    weights, gate_loss = {}, 0
    for relation, edge_index in data.edge_index_dict.items():
        source, _, target = relation
        x = data[source].x if source == target else (data[source].x, data[target].x)
        weights[relation], loss = model.gate['__'.join(relation)](x, edge_index)
        gate_loss = gate_loss + loss
    out = model(data.x_dict, data.edge_index_dict, factor_weight=weights)
    return out['paper'], weights, gate_loss


with torch.no_grad():
    predict()  # Sizes the lazy layers.
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(args.epochs):
    optimizer.zero_grad()
    out, _, gate_loss = predict()
    (F.cross_entropy(out[is_train], y[is_train]) + gate_loss).backward()
    optimizer.step()

model.eval()
out, weights, _ = predict()
print(f'Test accuracy: {(out.argmax(1) == y)[~is_train].float().mean():.1%}')
for relation, weight in weights.items():
    space = model.convs[0]['__'.join(relation)].space
    print(
        f'{" ".join(relation):20} {space}, weights',
        *(f'{value:.2f}' for value in weight[0].tolist()),
    )
