"""The spaces, layers and models implemented with only geoopt, PyG and torch."""

import geoopt
import torch
import torch.nn.functional as F
from geoopt.manifolds.stereographic import math as ops
from torch_geometric.nn import DenseSAGEConv, dense_diff_pool
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import scatter, to_dense_adj, to_dense_batch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.nn.models.skip_gram import _NUM_SHARED_NEGATIVES
from torch_geometric_wpm.ops.reference.skip_gram import compute_logit


def _apply_per_factor(function):
    def apply_to_factors(space, *points, curvature=None):
        parts = [function(*parts, k=k) for k, *parts in space.split_by_factor(curvature, *points)]
        return torch.cat(parts, dim=-1)

    return apply_to_factors


class GeooptSpace(wpm.ProductSpace):
    """The space, with one call of the `geoopt.Stereographic` functions per factor."""

    expmap0 = _apply_per_factor(ops.expmap0)
    logmap0 = _apply_per_factor(ops.logmap0)
    expmap = _apply_per_factor(lambda x, u, k: ops.expmap(x, u, k=k))
    logmap = _apply_per_factor(ops.logmap)
    mobius_add = _apply_per_factor(ops.mobius_add)
    transp = _apply_per_factor(ops.parallel_transport)
    projx = _apply_per_factor(ops.project)
    factor_dist2 = _apply_per_factor(lambda x, y, k: ops.dist(x, y, k=k, keepdim=True) ** 2)

    def split_by_factor(self, curvature, *points):
        kappa = self.curvature if curvature is None else curvature
        return zip(kappa, *(x.split(self.dims, dim=-1) for x in points), strict=True)

    def dist2(self, x, y, weight=None, *, curvature=None):
        squares = self.factor_dist2(x, y, curvature=curvature)
        return squares.sum(-1) if weight is None else squares @ weight.to(squares)

    def dist(self, x, y, weight=None, *, curvature=None):
        return (self.dist2(x, y, weight, curvature=curvature) + 1e-12).sqrt()

    def cdist(self, x, y, weight=None, *, node_weight=None, curvature=None, squared=False):
        assert node_weight is None
        dist2 = self.compute_block_dist2(x, y, weight, curvature)
        return dist2 if squared else (dist2 + 1e-12).sqrt()

    def edge_dist(
        self, x, y, edge_index, weight=None, *, node_weight=None, curvature=None, squared=False
    ):
        assert node_weight is None
        endpoints = x.index_select(0, edge_index[0]), y.index_select(0, edge_index[1])
        return (self.dist2 if squared else self.dist)(*endpoints, weight, curvature=curvature)

    def compute_block_dist2(self, x, y, weight, curvature):
        return self.dist2(x.unsqueeze(1), y, weight, curvature=curvature)

    def distortion_loss(self, x, y, target, weight=None, **_):
        return compute_distortion(self.cdist(x, y, weight), target)


class GramSpace(GeooptSpace):
    """geoopt's maps, with each factor's block of distances from one matrix product."""

    def compute_block_dist2(self, x, y, weight, curvature):
        weight = [1] * self.num_factors if weight is None else weight
        blocks = [
            4 * s * torch.cdist(a, b) ** 2
            if k == 0
            else s / k.abs() * compute_gram_dist2(_to_ambient(a, k), _to_ambient(b, k), k < 0)
            for s, (k, a, b) in zip(weight, self.split_by_factor(curvature, x, y), strict=True)
        ]
        return sum(blocks[1:], blocks[0])


def _to_ambient(x, k):
    square = k * x.square().sum(1, keepdim=True)
    return torch.cat([1 - square, 2 * k.abs().sqrt() * x], 1) / (1 + square)


def compute_gram_dist2(x, y, hyperbolic):
    """The squared distances between the rows of `x` and `y` on the unit hyperboloid or sphere."""
    if hyperbolic:
        return (torch.cat([x[:, :1], -x[:, 1:]], 1) @ y.T).clamp_min(1 + 1e-6).acosh() ** 2
    return (x @ y.T).clamp(-1 + 1e-6, 1 - 1e-6).acos() ** 2


def compute_distortion(dist, target):
    """The mean relative error, without the pairs of a node and itself."""
    is_valid = target > 0
    errors = (dist / target.where(is_valid, 1) - 1).abs() * is_valid
    return errors.sum() / is_valid.count_nonzero()


def create_geoopt_manifold(space):
    factors = zip(space.curvature.tolist(), space.dims, strict=True)
    return geoopt.ProductManifold(*((geoopt.Stereographic(k), dim) for k, dim in factors))


def embed_with_geoopt(target, signature, steps, rows):
    """The baseline: Riemannian Adam from a random initialisation, on rows of `target`."""
    space = GramSpace(signature, learnable=False)
    start = 0.1 * torch.randn(len(target), space.dim)
    points = geoopt.ManifoldParameter(start, create_geoopt_manifold(space))
    logits = torch.zeros(space.num_factors, requires_grad=True)
    optimizer = geoopt.optim.RiemannianAdam([points, logits], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        batch = torch.randperm(len(target))[:rows]
        optimizer.zero_grad()
        space.distortion_loss(points[batch], points, target[batch], logits.exp()).backward()
        optimizer.step()
        schedule.step()
    return points.detach(), wpm.ProductSpace(signature), logits.detach().exp()


class DenseGate(torch.nn.Module):
    """DiffPool on dense matrices, as in PyG's example, down to one cluster for each factor."""

    def __init__(self, in_channels, num_factors, hidden_channels=16, num_clusters=(16, 8)):
        super().__init__()
        widths = [in_channels] + [hidden_channels] * len(num_clusters)
        self.convs = torch.nn.ModuleList(DenseSAGEConv(width, hidden_channels) for width in widths)
        self.assigners = torch.nn.ModuleList(
            torch.nn.Linear(hidden_channels, size) for size in (*num_clusters, num_factors)
        )

    def forward(self, x, edge_index, batch=None):
        (x, mask), adj, loss = to_dense_batch(x, batch), to_dense_adj(edge_index, batch), 0
        for conv, assign in zip(self.convs[:-1], self.assigners[:-1], strict=True):
            z = conv(x, adj, mask).relu()
            x, adj, link, entropy = dense_diff_pool(z, adj, assign(z), mask)
            mask, loss = None, loss + link + entropy
        return self.assigners[-1](self.convs[-1](x, adj).relu()).softmax(2).mean(1), loss


class GeooptConv(torch.nn.Module):
    """The same layer from geoopt calls, without the bound on the tangent vectors."""

    def __init__(self, in_channels, signature):
        super().__init__()
        space = wpm.ProductSpace(signature)
        self.dims = space.dims
        self.factors = torch.nn.ModuleList(
            geoopt.Stereographic(kappa, learnable=kappa != 0) for kappa in space.curvature.tolist()
        )
        self.lin = torch.nn.Linear(in_channels, space.dim, bias=False)
        self.bias = torch.nn.Parameter(torch.zeros(space.dim))

    def forward(self, x, edge_index):
        blocks = self.factors, self.lin(x).split(self.dims, 1), self.bias.split(self.dims)
        biased = [
            factor.logmap0(factor.mobius_add(factor.expmap0(v), factor.expmap0(bias)))
            for factor, v, bias in zip(*blocks, strict=True)
        ]
        (source, target), weight = gcn_norm(edge_index, num_nodes=len(x))
        messages = torch.cat(biased, 1).index_select(0, source) * weight.unsqueeze(1)
        return scatter(messages, target, dim_size=len(x))


class GeooptRotH(wpm.nn.ProductRotH):
    """RotH on the maps of its space, a `GeooptSpace` of even factors, with the logistic loss."""

    shares_negatives = True

    def transform_head(self, tangent, rel):
        space, angle = self.space, self.rel_angle[rel]
        first_translation, second_translation = map(space.expmap0, self.rel_emb(rel).chunk(2, -1))
        x = space.mobius_add(space.expmap0(tangent), first_translation)
        x = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        x = torch.view_as_real(x * torch.complex(angle.cos(), angle.sin())).flatten(-2)
        return space.mobius_add(x, second_translation)

    def lookup_triples(self, head, rel, tails):
        """The transformed heads, the tails, and the biases of both, from one lookup."""
        index, sizes = torch.cat([head, tails]), [len(head), len(tails)]
        (x, y), (a, b) = self.node_emb(index).split(sizes), self.node_bias(index).split(sizes)
        return self.transform_head(x, rel), self.space.expmap0(y), a[:, 0], b[:, 1]

    def forward(self, head, rel, tail):
        x, y, a, b = self.lookup_triples(head, rel, tail)
        return a + b - self.space.dist2(x, y, self.factor_weights()[0])

    def score_tails(self, head, rel):
        x = self.transform_head(self.node_emb(head), rel)
        y = self.space.expmap0(self.node_emb.weight)
        bias = self.node_bias(head)[:, :1] + self.node_bias.weight[:, 1]
        return bias - self.space.cdist(x, y, self.factor_weights()[0], squared=True)

    def loss(self, head, rel, tail):
        rel = torch.cat([rel, rel + self.num_relations])
        head, tail, size = torch.cat([head, tail]), torch.cat([tail, head]), len(rel)
        weight, gate_loss = self.factor_weights()
        count = self.num_negatives * (1 if self.shares_negatives else size)
        x, y, a, b = self.lookup_triples(
            head, rel, torch.cat([tail, torch.randint(self.num_nodes, [count])])
        )
        (y, negatives), (b, negative_bias) = y.split([size, count]), b.split([size, count])
        positive_scores = a + b - self.space.dist2(x, y, weight)
        if self.shares_negatives:
            dist2 = self.space.cdist(x, negatives, weight, squared=True)
        else:
            dist2 = self.space.dist2(x.unsqueeze(1), negatives.unflatten(0, (size, -1)), weight)
        negative_scores = a.unsqueeze(1) + negative_bias.view(-1, self.num_negatives) - dist2
        losses = F.softplus(-positive_scores) + F.softplus(negative_scores).sum(1)
        return losses.mean() + gate_loss


class GeooptHyperML(wpm.nn.HyperML):
    """The same losses on the maps of its space, a `GeooptSpace`."""

    def _score_block(self, x, y, weight, bias):
        scores = -self.space.cdist(x, y, weight, squared=True)
        return scores if bias is None else scores + bias.squeeze(1)

    def _compute_penalty(self, *arguments):
        with wpm.use_backend('reference'):
            return super()._compute_penalty(*arguments)

    def _compute_pair_dist2(self, x, y, row, column, weight, kappa, layout):
        kappa = None if layout is self.space.layout else kappa
        # Without the Gram form, geoopt is always faster on individual pairs.
        if isinstance(self.space, GramSpace) and len(x) * len(y) < 24 * column.numel():
            block = self.space.cdist(x, y, weight, curvature=kappa, squared=True)
            return block.view(-1).gather(0, (row * len(y) + column).view(-1)).view_as(column)
        x, y = x.index_select(0, row), y.index_select(0, column.flatten())
        return self.space.dist2(x, y.view(*column.shape, -1), weight, curvature=kappa)


class GeooptSkipGram(wpm.nn.SkipGram):
    """The same loss on the distances of its space, a `GeooptSpace`."""

    def loss(self, word_index, context_index):
        negatives = self.context_points(self.draw_negatives(_NUM_SHARED_NEGATIVES))
        weight, gate_loss = self.factor_weights()
        unique_words, row = word_index.unique(return_inverse=True)
        words, contexts = self.word_points(unique_words), self.context_points(context_index)
        positive_dist = self.space.dist(words.index_select(0, row), contexts, weight)
        positive_loss = F.softplus(-compute_logit(positive_dist, self.theta))
        negative_logits = compute_logit(self.space.cdist(words, negatives, weight), self.theta)
        negative_loss = self.num_negatives * F.softplus(negative_logits).mean(1)
        return (positive_loss + negative_loss.index_select(0, row)).mean() + gate_loss


def iterate_masked_scores(score, count, known, batch_size=256):
    """Yields the rows and `score(rows)` batch by batch, with -inf at the entries of `known`, a
    scipy matrix with a row for each query."""
    for start in range(0, count, batch_size):
        rows = slice(start, start + batch_size)
        scores = score(rows)
        scores[known[rows].nonzero()] = -torch.inf
        yield rows, scores


def select_top_unknown(score, count, known, k=10):
    return torch.cat(
        [block.topk(k).indices for _, block in iterate_masked_scores(score, count, known)]
    )
