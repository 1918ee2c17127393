"""The gates' network, as functions of the node features, the graphs and the linear maps.

A value of the nodes is `[num_nodes, columns]`, and a value of the graphs is
`[num_graphs, rows, columns]`. `ops.matrix` traces the same code for a single graph.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from .layers import MAX_COORDINATE

type LinearMap = Callable[[Tensor], Tensor]


class Graphs(Protocol):
    def count_neighbours(self, like: Tensor) -> Tensor:
        """The degrees, as a column."""

    def sum_neighbours(self, x: Tensor) -> Tensor:
        """The product AX of the symmetric adjacency matrix and `x`."""

    def sum_nodes(self, x: Tensor) -> Tensor:
        """The sum over the nodes of each graph, as a row."""

    def subtract_maximum(self, x: Tensor) -> Tensor:
        """`x` minus the maximum of each column in each graph, which has no gradient."""

    def pool(self, s: Tensor, *values: Tensor) -> Sequence[Tensor]:
        """SᵀX for each graph, and for each X of `values`."""


def weigh_nodes(x: Tensor, graphs: Graphs, layers: Sequence[LinearMap]) -> tuple[Tensor]:
    """The rows of S. `layers` holds the encoder and the assigner."""
    return (layers[1](_convolve_nodes(layers[0](x), graphs)).softmax(-1),)


def weigh_graphs(
    x: Tensor, graphs: Graphs, layers: Sequence[LinearMap]
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, the link loss and the entropy loss of each graph. `layers` holds the encoder
    and the assigner of each level, and then the attention."""
    z = _convolve_nodes(layers[0](x), graphs)
    logits = layers[1](z)
    if len(layers) == 3:
        weight = _pool_node_weights(z, logits.softmax(-1), graphs, layers[2])
        no_loss = weight.sum(-1, keepdim=True) * 0
        return weight, no_loss, no_loss
    x, adj, size, link, entropy = sparse_diff_pool(z, graphs, logits)
    link = link / size.detach().sum(-2, keepdim=True).clamp_min(1)

    for index in range(2, len(layers) - 1, 2):
        size = size + 1e-6
        node_fraction = size / size.sum(-2, keepdim=True)
        scale = (adj.sum(-1, keepdim=True) + 1e-6).rsqrt()
        adj = scale * adj * scale.mT
        root, message = layers[index](torch.cat([x / size, node_fraction], -1)).chunk(2, -1)
        z = _activate(root + adj @ message)
        logits = layers[index + 1](z)
        if index < len(layers) - 3:
            x, adj, size, level_link, level_entropy = coarse_diff_pool(z * size, adj, size, logits)
            link, entropy = link + level_link / z.size(-2), entropy + level_entropy

    s = logits.softmax(-1)
    attention = (layers[-1](torch.cat([z, s], -1)) + node_fraction.log()).softmax(-2)
    return (attention.mean(-1, keepdim=True) * s).sum(-2, keepdim=True), link, entropy


def sparse_diff_pool(x: Tensor, graphs: Graphs, logits: Tensor) -> tuple[Tensor, ...]:
    """The result of `dense_diff_pool(x, adj, logits, normalize=False)` for each graph, with the
    size of each cluster before the losses."""
    s = logits.softmax(-1)
    neighbour_s = graphs.sum_neighbours(s)
    out, adj, gram = graphs.pool(s, x, neighbour_s, s)
    size = graphs.sum_nodes(s).mT

    # ‖A − SSᵀ‖² = ‖A‖² − 2 tr(SᵀAS) + ‖SᵀS‖²
    node_terms = graphs.count_neighbours(s) - 2 * (s * neighbour_s).sum(-1, keepdim=True)
    link = graphs.sum_nodes(node_terms) + _sum_entries(gram.square())
    entropy = -graphs.sum_nodes((s * logits.log_softmax(-1)).sum(-1, keepdim=True))
    node_count = size.detach().sum(-2, keepdim=True).clamp_min(1)
    return out, adj, size, link.clamp_min(1e-12).sqrt(), entropy / node_count


def coarse_diff_pool(x: Tensor, adj: Tensor, size: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
    """`sparse_diff_pool` for a dense batch, for which `dense_diff_pool` returns a single norm."""
    s = logits.softmax(-1)
    link = _sum_entries((adj - s @ s.mT).square()).clamp_min(1e-24).sqrt()
    entropy = _sum_entries(s * logits.log_softmax(-1)) / -s.size(-2)
    return s.mT @ x, s.mT @ (adj @ s), (s * size).sum(-2, keepdim=True).mT, link, entropy


def _convolve_nodes(encoded: Tensor, graphs: Graphs) -> Tensor:
    # The layer norm squares its input, which must not overflow.
    root, message = encoded.clamp(-MAX_COORDINATE, MAX_COORDINATE).chunk(2, -1)
    degree = graphs.count_neighbours(encoded).clamp_min(1)
    return _activate(root + graphs.sum_neighbours(message) / degree)


def _pool_node_weights(z: Tensor, s: Tensor, graphs: Graphs, attention: LinearMap) -> Tensor:
    scores = graphs.subtract_maximum(attention(torch.cat([z, s], -1))).exp()
    # The offset gives a graph without nodes uniform weights.
    totals = graphs.pool(scores, s)[0] + 1e-12
    return (totals / totals.sum(-1, keepdim=True)).mean(-2, keepdim=True)


def _activate(x: Tensor) -> Tensor:
    return F.silu(F.layer_norm(x, (x.size(-1),)))


def _sum_entries(x: Tensor) -> Tensor:
    return x.sum(-2, keepdim=True).sum(-1, keepdim=True)
