"""Each convolution beside its PyG counterpart, in the same model and with the same grid and seeds.

`pyg` is the counterpart, and `mlp` a linear layer that ignores the graph. Our layer is given a
signature in `default`, a space with larger initial curvatures in `curved`, and a Euclidean space in
`flat`. For links, `pyg` has the inner-product decoder, and the others have `DistanceDecoder`."""

import functools
import math
import statistics
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg_nn
from gcn_comparison import (
    airport_features,
    create_parser,
    encode_categories,
    format_mean,
    sample_link_batch,
    standardized,
    tune_and_run,
)
from sklearn.metrics import roc_auc_score
from torch.nn import Linear, ModuleList, ReLU, Sequential
from torch_geometric.data import Batch, Data, download_url
from torch_geometric.datasets import HeterophilousGraphDataset, Planetoid, TUDataset
from torch_geometric.utils import to_undirected

import torch_geometric_wpm as wpm

CITATION_GRAPHS = {'cora': 'Cora', 'citeseer': 'CiteSeer'}
HETEROPHILOUS_GRAPHS = ['chameleon_filtered', 'squirrel_filtered', 'minesweeper']
PARTS = ['train', 'val', 'test']
HEAD_COUNT, MAX_FEATURE_COUNT = 2, 128


def create_space(name, dim):
    signature = f'E{dim}' if name in ('flat', 'mlp') else f'H{dim // 2} x S{dim - dim // 2}'
    return wpm.ProductSpace(signature, curvature=[-1, 0.1]) if name == 'curved' else signature


def create_layer(name, conv, in_channels, dim, edge_dim=None, **options):
    """The only difference between the models of a row, apart from the link decoder."""
    if name == 'mlp':
        return pyg_nn.Sequential('x, edge_index, edge_attr', [(Linear(in_channels, dim), 'x -> x')])
    if conv == 'GAT':
        dim, options = dim // HEAD_COUNT, {'heads': HEAD_COUNT}
    elif conv == 'GINE':
        options = {'edge_dim': edge_dim}
    elif conv == 'RGCN':
        options = {'num_relations': edge_dim}
    if name != 'pyg':
        space = create_space(name, dim)
        return getattr(wpm.nn, f'Product{conv}Conv')(in_channels, space, **options)
    if conv == 'GINE':
        network = Sequential(Linear(in_channels, dim), ReLU(), Linear(dim, dim))
        return pyg_nn.GINEConv(network, **options)
    return getattr(pyg_nn, f'{conv}Conv')(in_channels, dim, **options)


class NodeEncoder(torch.nn.Module):
    """Two layers. With `has_skip`, each also adds a linear map of the node's own features."""

    def __init__(self, name, conv, in_channels, dim, has_skip, dropout=0.0, **options):
        super().__init__()
        widths, self.dropout = [in_channels, dim], dropout
        self.convs = ModuleList(create_layer(name, conv, w, dim, **options) for w in widths)
        self.skips = ModuleList(Linear(width, dim, bias=False) for width in widths if has_skip)

    def forward(self, x, edge_index):
        for index, conv in enumerate(self.convs):
            x = F.dropout(F.elu(x), self.dropout, self.training) if index else x
            out = conv(x, edge_index, None)
            x = out + self.skips[index](x) if self.skips else out
        return x


class MoleculeClassifier(torch.nn.Module):
    def __init__(self, name, conv, in_channels, dim, edge_dim):
        super().__init__()
        self.is_relational = conv == 'RGCN'
        self.embedding = Linear(in_channels, dim)
        self.convs = ModuleList(create_layer(name, conv, dim, dim, edge_dim) for _ in range(3))
        self.norms = ModuleList(torch.nn.BatchNorm1d(dim) for _ in self.convs)
        self.head = Sequential(Linear(dim, dim), ReLU(), Linear(dim, 1))

    def forward(self, data):
        x = self.embedding(data.x)
        bonds = data.edge_attr.argmax(1) if self.is_relational else data.edge_attr
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, data.edge_index, bonds)).relu()
        return self.head(pyg_nn.global_add_pool(x, data.batch, data.num_graphs) / 16).squeeze(1)


@functools.cache
def load_graph(root, dataset):
    if dataset in CITATION_GRAPHS:
        return Planetoid(root, CITATION_GRAPHS[dataset])[0]
    if dataset not in HETEROPHILOUS_GRAPHS:
        data = wpm.datasets.HGCNDataset(root, dataset)[0]
        data.x = airport_features(data.x) if dataset == 'airport' else standardized(data.x)
        return data
    # PyG's class rejects the names of the two filtered graphs, which have the same URL and format.
    url = f'{HeterophilousGraphDataset.url}/{dataset}.npz'
    with np.load(download_url(url, Path(root, dataset, 'raw'), log=False)) as file:
        arrays = {key: torch.from_numpy(array) for key, array in file.items()}
    masks = {f'{part}_mask': arrays[f'{part}_masks'] for part in PARTS}
    edge_index = to_undirected(arrays['edges'].T.contiguous())
    return Data(arrays['node_features'].float(), edge_index, y=arrays['node_labels'], **masks)


@functools.cache
def load_features(root, dataset, device):
    """Wide features are projected on their leading singular vectors, which is much faster."""
    x = load_graph(root, dataset).x
    if x.size(1) > MAX_FEATURE_COUNT:
        with torch.random.fork_rng(devices=[]):  # So that the cache does not change a seeded run.
            torch.default_generator.manual_seed(0)
            x = x @ torch.svd_lowrank(x, MAX_FEATURE_COUNT, niter=4)[2]
    return x.to(device)


@functools.cache
def load_molecules(root, dataset):
    """The graphs, and the indices of a fixed split or `None`."""
    if dataset in ('mutag', 'proteins'):
        return list(TUDataset(root, dataset.upper())), None
    molecules = wpm.datasets.load_ogb(root, dataset)
    graphs, split = list(molecules), molecules.get_idx_split()
    for key in 'x', 'edge_attr':
        features = encode_categories(torch.cat([graph[key] for graph in graphs]))
        row_counts = [len(graph[key]) for graph in graphs]
        for graph, rows in zip(graphs, features.split(row_counts), strict=True):
            graph[key] = rows
    return graphs, [split[part] for part in ('train', 'valid', 'test')]


def compute_auc(logits, y):
    return roc_auc_score(y.cpu(), logits.cpu())


def fit_model(model, compute_losses, compute_scores, epoch_count, interval, **optimizer_options):
    """Plain Adam on all parameters. Yields the scores and a description every `interval` epochs."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True, **optimizer_options)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epoch_count)
    count = sum(p.numel() for key, p in model.named_parameters() if not key.endswith('log_scale'))
    for epoch in range(1, epoch_count + 1):
        model.train()
        for loss in compute_losses():
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        if epoch % interval == 0 or epoch == epoch_count:
            model.eval()
            with torch.no_grad():
                scores = compute_scores()
            spaces = [module for module in model.modules() if isinstance(module, wpm.ProductSpace)]
            yield *scores, ', '.join([f'{count} parameters', *map(str, spaces[-1:])])


def train_nodes(args, dataset, conv, dim, name, seed, **optimizer_options):
    data, x = load_graph(args.root, dataset), load_features(args.root, dataset, args.device)
    is_heterophilous = dataset in HETEROPHILOUS_GRAPHS
    if is_heterophilous:  # They come with ten splits.
        masks = [data[f'{part}_mask'][seed % 10] for part in PARTS]
    else:
        split = wpm.datasets.split_nodes(data, 0.15, 0.15, seed)
        masks = [split[f'{part}_mask'] for part in PARTS]
    train_mask, *held_out = (mask.to(args.device) for mask in masks)
    edge_index, y = data.edge_index.to(args.device), data.y.to(args.device)
    class_count = int(y.max()) + 1
    dropout = 0.0 if dataset == 'minesweeper' else 0.5
    encoder = NodeEncoder(name, conv, x.size(1), dim, is_heterophilous, dropout, cached=True)
    head = Sequential(torch.nn.ELU(), torch.nn.Dropout(dropout), Linear(dim, class_count))
    model = ModuleList([encoder, head]).to(args.device)

    def compute_losses():
        yield F.cross_entropy(head(encoder(x, edge_index)[train_mask]), y[train_mask])

    def compute_scores():
        logits = head(encoder(x, edge_index))
        if class_count == 2:
            return [compute_auc(logits[mask, 1] - logits[mask, 0], y[mask]) for mask in held_out]
        return [(logits[mask].argmax(1) == y[mask]).float().mean() for mask in held_out]

    epoch_count = args.epochs or 60
    return fit_model(model, compute_losses, compute_scores, epoch_count, 4, **optimizer_options)


def train_links(args, dataset, conv, dim, name, seed, **optimizer_options):
    data, x = load_graph(args.root, dataset), load_features(args.root, dataset, args.device)
    parts = wpm.datasets.split_links(Data(edge_index=data.edge_index, num_nodes=len(x)), seed=seed)
    training, *held_out = (part.to(args.device) for part in parts)
    encoder = NodeEncoder(name, conv, x.size(1), dim, dataset not in CITATION_GRAPHS)
    decoder = pyg_nn.InnerProductDecoder()
    if name != 'pyg':
        space = create_space(name, dim) if name == 'mlp' else encoder.convs[-1].space
        decoder = wpm.nn.DistanceDecoder(space, node_bias=True)
    model = ModuleList([encoder, decoder]).to(args.device)

    def compute_losses():
        edge_index, pairs, label = sample_link_batch(training.edge_label_index, len(x), 2)
        logits = decoder(encoder(x, edge_index), pairs, sigmoid=False)
        yield F.binary_cross_entropy_with_logits(logits, label)

    def compute_scores():
        z = encoder(x, training.edge_index)
        return [
            compute_auc(decoder(z, part.edge_label_index, sigmoid=False), part.edge_label)
            for part in held_out
        ]

    epoch_count = args.epochs or 100
    return fit_model(model, compute_losses, compute_scores, epoch_count, 20, **optimizer_options)


def split_into_batches(graphs, split, batch_size, device):
    """The training batches, and one batch each for validation and test. Without a `split`, each of
    those two has a random tenth of the graphs."""
    count = len(graphs) // 10
    split = split or torch.randperm(len(graphs)).split([len(graphs) - 2 * count, count, count])

    def collate_graphs(index):
        return Batch.from_data_list([graphs[i] for i in index.tolist()]).to(device)

    shuffled = split[0][torch.randperm(len(split[0]))]
    parts = shuffled.tensor_split(math.ceil(len(shuffled) / batch_size))
    return list(map(collate_graphs, parts)), list(map(collate_graphs, split[1:]))


def train_molecules(args, dataset, conv, dim, name, seed, **optimizer_options):
    graphs, split = load_molecules(args.root, dataset)
    batches, held_out = split_into_batches(graphs, split, 64, args.device)
    widths = graphs[0].num_node_features, dim, graphs[0].num_edge_features
    model = MoleculeClassifier(name, conv, *widths).to(args.device)

    def compute_losses():
        for index in torch.randperm(len(batches)):
            batch = batches[index]
            yield F.binary_cross_entropy_with_logits(model(batch), batch.y.view(-1).float())

    def compute_scores():
        if dataset == 'mutag':
            return [((model(batch) > 0) == batch.y).float().mean() for batch in held_out]
        return [compute_auc(model(batch), batch.y.view(-1)) for batch in held_out]

    epoch_count = args.epochs or (50 if dataset == 'mutag' else 20)
    return fit_model(model, compute_losses, compute_scores, epoch_count, 2, **optimizer_options)


# For each task: its training function, its grid, and its rows of (data set, layer, dimension).
TASKS = {
    'nodes': (
        train_nodes,
        dict(lr=[0.05], weight_decay=[3e-3, 1e-5]),
        [(d, c, 16) for d in [*CITATION_GRAPHS, *HETEROPHILOUS_GRAPHS] for c in ('GCN', 'GAT')],
    ),
    'links': (
        train_links,
        dict(lr=[0.1, 0.03], weight_decay=[1e-3, 1e-4]),
        [(d, 'GCN', dim) for d in [*CITATION_GRAPHS, 'airport', 'disease_lp'] for dim in (4, 16)],
    ),
    'molecules': (
        train_molecules,
        dict(lr=[0.01, 0.003]),
        [('mutag', 'GINE', 32), ('mutag', 'RGCN', 32), ('ogbg-molbace', 'GINE', 32)],
    ),
}


def compare_layers(args, task, dataset, conv, dim):
    train, grid, _ = TASKS[task]
    train, scores = functools.partial(train, args, dataset, conv, dim), {}
    print(f'{task}, {dataset}, {conv}, dimension {dim}')
    for name in ['mlp', 'pyg', *(['flat'] if task == 'links' else []), 'default', 'curved']:
        setting, runs = tune_and_run(train, name, args, grid, tuning_seed_count=2)
        validation, scores[name] = ([100 * float(run[part]) for run in runs] for part in (0, 1))
        details = f'validation {statistics.mean(validation):5.2f}  {setting}  {runs[0][2]}'
        print(f'  {name:14} {format_mean(scores[name])}  {details}', flush=True)
    for name, baseline in ('default', 'pyg'), ('curved', 'pyg'), ('curved', 'flat'):
        if baseline in scores:
            differences = [a - b for a, b in zip(scores[name], scores[baseline], strict=True)]
            print(f'  {name + " - " + baseline:14} {format_mean(differences, "+")}', flush=True)


def main():
    datasets = sorted({row[0] for *_, rows in TASKS.values() for row in rows})
    parser = create_parser(__doc__)
    parser.add_argument('--tasks', nargs='+', choices=TASKS, default=list(TASKS))
    parser.add_argument('--datasets', nargs='+', choices=datasets, default=datasets)
    args = parser.parse_args()
    rows = [(task, *row) for task in args.tasks for row in TASKS[task][2]]
    rows = [row for row in rows if row[1] in args.datasets]
    if not rows:
        parser.error(f'--tasks {args.tasks} have no row for --datasets {args.datasets}')
    print(f'Test scores in %, as mean ± standard error over {args.seeds} seeds')
    for row in rows:
        compare_layers(args, *row)


if __name__ == '__main__':
    main()
