"""Ranks each node's ancestors before its hard negatives, with Adam in polar coordinates."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import ops
from ..geometry import ProductSpace
from ..graph.closure import Closure, compute_indptr
from ..training import Epoch
from .polar import (
    PolarPoints,
    convert_from_polar,
    get_length_units,
    get_max_radii,
    normalize_factors,
)

NEGATIVE_COUNT, UNIFORM_NEGATIVE_COUNT = 16, 32
_CANDIDATE_COUNT, _NODES_PER_SEARCH, _INITIAL_SEARCH_COUNT = 48, 2**13, 4
_STEPS_PER_EPOCH = 10
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 0.5, 0.1
_ORDER_WEIGHT = 0.1  # Of the loss that puts an ancestor closer than that ancestor's parent.
_DIRECTION_LR, _RADIUS_LR, _MIN_RADIUS = 0.2, 0.1, 0.01
_BETAS, _EPSILON = (0.8, 0.95), 1e-3
_MASKED_LOGIT = -1e4


class _Negatives(NamedTuple):
    pairs: tuple[Tensor, Tensor]
    bias: Tensor  # [num_nodes, count], the log weight of each pair in its node's softmax.


class HierarchyTrainer(torch.nn.Module):
    """The points and the state of their optimiser. The first `fixed_count` points do not move."""

    direction: Tensor
    radius: Tensor
    direction_mean: Tensor
    radius_mean: Tensor
    direction_variance: Tensor
    radius_variance: Tensor
    negatives: Tensor  # The closest non-ancestors found so far. A missing one is the node itself.
    pairs: Tensor
    pair_weight: Tensor
    next_pair: Tensor  # For a pair (node, ancestor), the pair with that ancestor's parent.
    order_weight: Tensor
    parents: Tensor
    is_trainable: Tensor
    is_circle: Tensor

    def __init__(
        self, closure: Closure, space: ProductSpace, initial: PolarPoints, fixed_count: int
    ) -> None:
        super().__init__()
        self.space, num_nodes = space, closure.num_nodes
        # Without a hyperbolic factor, many more nodes outrank the ancestors than the hard negatives
        # can stand for, and the points would collapse.
        self._samples_uniformly = not (space.curvature < 0).any()
        node_indices = torch.arange(num_nodes)
        self.register_buffer('negatives', node_indices[:, None].repeat(1, NEGATIVE_COUNT))
        for name, value in initial._asdict().items():
            self.register_buffer(name, value)
            self.register_buffer(f'{name}_mean', torch.zeros_like(value))
            self.register_buffer(f'{name}_variance', torch.zeros_like(initial.radius))

        (nodes, ancestors), (children, parents) = closure.pairs, closure.direct_edges
        ancestor_indptr, by_parent = compute_indptr(nodes, num_nodes), parents.argsort(stable=True)
        child_indptr = compute_indptr(parents[by_parent], num_nodes)
        self._relatives = ancestor_indptr, ancestors, child_indptr, children[by_parent]
        tree_parents = np.where(closure.depth > 0, closure.get_tree_parents(), np.arange(num_nodes))
        pair_weight = 1 / np.diff(ancestor_indptr).astype(np.float32)[nodes]
        constants = {
            'pairs': closure.pairs,
            'pair_weight': pair_weight,
            'next_pair': closure.find_pairs(nodes, tree_parents[ancestors]),
            'order_weight': _ORDER_WEIGHT * pair_weight * (closure.depth[ancestors] > 0),
            'parents': tree_parents,
            'is_trainable': node_indices[:, None] >= fixed_count,
            'is_circle': np.array(space.dims) == 2,
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.as_tensor(values), persistent=False)

    def train_epoch(self, epoch: Epoch) -> Tensor:
        for _ in range(1 if epoch.index else _INITIAL_SEARCH_COUNT):
            self._update_negatives(epoch.rng)
        negatives, step_angle = self._collect_negatives(), self._compute_step_angles()
        for step in range(epoch.index * _STEPS_PER_EPOCH, (epoch.index + 1) * _STEPS_PER_EPOCH):
            fraction = step / (epoch.count * _STEPS_PER_EPOCH)
            temperature = _INITIAL_TEMPERATURE ** (1 - fraction) * _FINAL_TEMPERATURE**fraction
            if self._samples_uniformly:
                negatives = self._collect_negatives()
            leaves = [tensor.detach().requires_grad_() for tensor in (self.direction, self.radius)]
            loss = self._compute_loss(PolarPoints(*leaves), negatives, temperature)
            bias_correction = math.sqrt(1 - _BETAS[1] ** (step + 1)) / (1 - _BETAS[0] ** (step + 1))
            lr_scale = min(1, 2 * (1 - fraction)) * bias_correction
            direction_grad, radius_grad = torch.autograd.grad(loss, leaves)
            self._update_points(direction_grad, radius_grad, step_angle, lr_scale)
        return loss.detach() / len(self.radius)

    def _collect_negatives(self) -> _Negatives:
        num_nodes, negatives = len(self.negatives), self.negatives
        nodes = torch.arange(num_nodes, device=negatives.device)[:, None]
        bias = (negatives == nodes) * _MASKED_LOGIT
        if self._samples_uniformly:
            sample = torch.randint(
                num_nodes, (num_nodes, UNIFORM_NEGATIVE_COUNT), device=nodes.device
            )
            keys, pair_keys = nodes * num_nodes + sample, self.pairs[0] * num_nodes + self.pairs[1]
            is_masked = (sample == nodes) | (
                pair_keys[torch.searchsorted(pair_keys[:-1], keys)] == keys
            )
            log_weight = math.log(num_nodes / UNIFORM_NEGATIVE_COUNT)
            bias = torch.cat([torch.where(is_masked, _MASKED_LOGIT, log_weight), bias], dim=1)
            negatives = torch.cat([sample, negatives], dim=1)
        return _Negatives((nodes.expand_as(negatives).flatten(), negatives.flatten()), bias)

    def _compute_distances(self, x: Tensor, scale: Tensor, index: tuple[Tensor, ...]) -> Tensor:
        geometry = self.space.curvature_operand, self.space.layout, self.space.p
        return ops.scaled_edge_dist(x, x, scale, scale, *geometry, index=index)

    def _compute_loss(
        self, points: PolarPoints, negatives: _Negatives, temperature: float
    ) -> Tensor:
        """The cross-entropy of each ancestor against the negatives of its node."""
        x, scale = convert_from_polar(points, self.space)
        negative = self._compute_distances(x, scale, negatives.pairs).view_as(negatives.bias)
        logits = negatives.bias.add(negative, alpha=-1 / temperature)
        # Unlike logsumexp, log_softmax is one kernel in each direction.
        log_partition = logits[:, 0] - logits.log_softmax(1)[:, 0]
        positive = self._compute_distances(x, scale, self.pairs.unbind()) / temperature
        rank_loss = F.softplus(positive + log_partition.index_select(0, self.pairs[0]))
        order_loss = F.softplus(positive - positive.index_select(0, self.next_pair))
        return rank_loss.dot(self.pair_weight) + order_loss.dot(self.order_weight)

    def _compute_step_angles(self) -> Tensor:
        """The scale of each node's angular steps. A Riemannian step would turn a point by
        exp(−radius), which is far below the angles between its relatives."""
        is_hyperbolic = self.space.curvature < 0
        own_angle, length_unit = (self.radius / -2).exp(), get_length_units(self.space)
        parent_angle = self.space.layout.square(
            self.direction[self.parents] - self.direction
        ).sqrt()
        # On a circle, a long step would break the order of the subtrees.
        angle = torch.where(self.is_circle, own_angle / 4, own_angle + parent_angle)
        return angle.where(is_hyperbolic, length_unit / (self.radius + length_unit))

    @torch.no_grad()
    def _update_points(
        self, direction_grad: Tensor, radius_grad: Tensor, step_angle: Tensor, lr_scale: float
    ) -> None:
        layout, lr = self.space.layout, lr_scale * self.is_trainable
        radial_part = layout.scale(self.direction, layout.dot(direction_grad, self.direction))
        direction_grad = layout.scale(direction_grad - radial_part, step_angle)
        self.direction_mean.lerp_(direction_grad, 1 - _BETAS[0])
        self.radius_mean.lerp_(radius_grad, 1 - _BETAS[0])
        self.direction_variance.lerp_(layout.square(direction_grad), 1 - _BETAS[1])
        self.radius_variance.lerp_(radius_grad.square(), 1 - _BETAS[1])

        step_size = _DIRECTION_LR * lr * step_angle / (self.direction_variance.sqrt() + _EPSILON)
        direction = self.direction - layout.scale(self.direction_mean, step_size)
        self.direction.copy_(normalize_factors(direction, self.space))
        lr = lr * get_length_units(self.space)
        self.radius -= _RADIUS_LR * lr * self.radius_mean / (self.radius_variance.sqrt() + _EPSILON)
        self.radius.clamp_(min=_MIN_RADIUS).clamp_(max=get_max_radii(self.space))

    @torch.no_grad()
    def _update_negatives(self, rng: np.random.Generator) -> None:
        """Keeps the closest of each node's negatives and new candidates, as NN-descent does."""
        from .kernels import propose_negatives

        x, scale = convert_from_polar(PolarPoints(self.direction, self.radius), self.space)
        previous, marks = self.negatives.numpy(force=True).copy(), np.full(len(x), -1)
        for start in range(0, len(x), _NODES_PER_SEARCH):
            stop, seed = min(start + _NODES_PER_SEARCH, len(x)), int(rng.integers(2**62))
            proposals = np.empty((stop - start, _CANDIDATE_COUNT), np.int64)
            propose_negatives(*self._relatives, previous, start, seed, marks, proposals)
            candidates = torch.from_numpy(proposals).to(x.device)
            nodes = torch.arange(start, stop, device=x.device)[:, None].expand_as(candidates)
            dist = self._compute_distances(x, scale, (nodes.flatten(), candidates.flatten()))
            dist = dist.view_as(nodes).masked_fill_(candidates == nodes, math.inf)
            closest = dist.topk(NEGATIVE_COUNT, largest=False).indices
            self.negatives[start:stop] = candidates.gather(1, closest)
