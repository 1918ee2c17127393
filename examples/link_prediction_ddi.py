"""Link prediction on ogbl-ddi, with OGB's split and evaluator. The drugs have no features, so each
learns its own."""

import torch
import torch.nn.functional as F
from gcn_comparison import arguments, build, compare, describe
from torch_geometric.utils import to_dense_adj

from torch_geometric_wpm.datasets import load_ogb
from torch_geometric_wpm.nn import DistanceDecoder

# On two million edges PyG's GCN is slow, and 'flat' is a Euclidean GCN too.
args = arguments(__doc__, ['ogbl-ddi'], without=['gcn']).parse_args()
dataset = load_ogb(args.root, args.dataset)
split, evaluator = dataset.get_edge_split(), dataset.evaluator()
edge_index = dataset[0].edge_index.to(args.device)  # Training edges only.
num_nodes = dataset[0].num_nodes
linked = to_dense_adj(edge_index, max_num_nodes=num_nodes)[0].fill_diagonal_(1)


def train(name, seed, lr):
    x = torch.nn.Parameter(0.1 * torch.randn(num_nodes, 32, device=args.device))
    encoder = build(name, 32, 32, 1, cached=True, root_weight=True)
    decoder = DistanceDecoder(encoder.space)
    parameters = torch.nn.ModuleList([encoder, decoder]).to(args.device).parameters()
    optimizer = torch.optim.Adam([x, *parameters], lr, fused=True)
    steps = args.epochs or 100
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def hits(z, weight, part):
        positive, negative = (
            decoder(z, split[part][key].T.to(args.device), False, weight)
            for key in ('edge', 'edge_neg')
        )
        return evaluator.eval({'y_pred_pos': positive, 'y_pred_neg': negative})['hits@20']

    for step in range(1, steps + 1):
        encoder.train()
        optimizer.zero_grad()
        weight, gate_loss = encoder.gate(x, edge_index)
        z = encoder(x, edge_index, factor_weight=weight)
        # One pair in eight is linked, so whole rows of the adjacency need no negative sampling.
        rows = torch.randint(num_nodes, (256,), device=args.device)
        logits = decoder.forward_all((z[rows], z), False, weight)
        (F.binary_cross_entropy_with_logits(logits, linked[rows]) + gate_loss).backward()
        optimizer.step()
        schedule.step()

        if step % 25 == 0 or step == steps:
            encoder.eval()
            with torch.no_grad():
                weight, _ = encoder.gate(x, edge_index)
                z = encoder(x, edge_index, factor_weight=weight)
                scores = [hits(z, weight, part) for part in ('valid', 'test')]
            yield *scores, describe(encoder.space, weight)


if __name__ == '__main__':
    compare(train, args, 'Hits@20', lr=[0.02, 0.05])
