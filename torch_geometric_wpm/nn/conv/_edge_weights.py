"""The weights of a convolution's edges: self-loops, GCN's normalisation, and attention."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import scatter

from ... import ops
from ...utils.modes import can_check_values, is_eager
from .._edges import get_head_layout


def add_self_loops(
    index: Tensor, weight: Tensor | None, num_nodes: int, fill: float, like: Tensor
) -> tuple[Tensor, Tensor]:
    """PyG's `add_remaining_self_loops`, but the old loops remain with weight 0. No shape then
    depends on the values, which would break a compiled graph."""
    loops = torch.arange(num_nodes, device=index.device).expand(2, -1)
    all_edges = torch.cat([index, loops], 1)
    if weight is None and fill == 1:
        dtype = torch.promote_types(like.dtype, torch.float32)
        return all_edges, find_kept_edges(all_edges, num_nodes).to(dtype)
    weight = like.new_ones(index.size(1)) if weight is None else weight
    is_loop = index[0] == index[1]
    slot = index[0].where(is_loop, num_nodes)
    if weight.requires_grad:
        # Of a node's loops only the last counts, but `scatter` would give each its gradient.
        edges = torch.arange(slot.size(0), device=slot.device)
        last = slot.new_full((num_nodes + 1,), slot.size(0)).scatter(0, slot, edges)[:-1]
        loop_weight = F.pad(weight, (0, 1), value=fill).index_select(0, last)
    else:
        loop_weight = weight.new_full((num_nodes + 1,), fill).scatter(0, slot, weight)[:-1]
    return all_edges, torch.cat([weight.masked_fill(is_loop, 0), loop_weight])


def find_kept_edges(index: Tensor, loop_count: int) -> Tensor:
    """A mask of the result of `add_self_loops` that leaves out the old loops."""
    is_kept = index[0] != index[1]
    is_kept[is_kept.size(0) - loop_count :] = True
    return is_kept


def normalize_weights(
    index: Tensor, weight: Tensor, num_sources: int | None, num_targets: int
) -> Tensor:
    """Divides by the root of both ends' degrees. As in `GCNConv` these are in-degrees, except for
    the sources of a bipartite graph, for which `num_sources` is given."""

    def compute_scale(nodes: Tensor, size: int) -> Tensor:
        degree = scatter(weight, nodes, dim_size=size)
        if is_eager() and can_check_values(degree) and size and degree.detach().min().item() < 0:
            raise ValueError(
                'The edge weights of a node have a negative sum, which has no root to normalise '
                "by. Use 'normalize=False'"
            )
        return degree.where(degree != 0, torch.inf).rsqrt()

    target_scale = compute_scale(index[1], num_targets)
    source_scale = target_scale if num_sources is None else compute_scale(index[0], num_sources)
    return source_scale.index_select(0, index[0]) * weight * target_scale.index_select(0, index[1])


def redistribute_weights(
    weight: Tensor, logits: Tensor, target: Tensor, num_targets: int
) -> Tensor:
    """`weight · exp(logits)`, rescaled so that each target keeps its total absolute weight."""
    if logits.dim() > 1:
        return torch.stack(
            [redistribute_weights(weight, row, target, num_targets) for row in logits]
        )
    total = scatter(weight.abs(), target, dim_size=num_targets)
    return compute_softmax(logits.unsqueeze(1), weight, total, target, num_targets).squeeze(1)


def compute_softmax(
    logits: Tensor, weight: Tensor | None, total: Tensor | None, target: Tensor, num_targets: int
) -> Tensor:
    """For each target and column of `logits`, `weight · exp(logits)` scaled to the absolute sum
    `total`. Both are 1 by default."""
    candidates, layout = logits.detach(), get_head_layout(logits.size(1), 1)
    if weight is not None:
        candidates = candidates.masked_fill((weight == 0).unsqueeze(1), -torch.inf)
    peak = logits.new_full((num_targets, logits.size(1)), -torch.inf)
    # Unlike an expanded index, a contiguous one is not sorted on the CPU, which takes longer.
    peak.scatter_reduce_(0, target.unsqueeze(1).expand_as(logits).contiguous(), candidates, 'amax')
    inputs = logits, weight, peak
    denominator = ops.softmax_denominator(*inputs, layout, index=[target], size=num_targets)
    return ops.segment_softmax(*inputs, denominator, total, layout, index=[target])
