"""Minimises a softmax loss of each edge against its source's hard negatives: the closest
non-neighbours in its component, which each round mines again. The balanced objective adds the
distortion to that loss."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...geometry import ProductSpace
from ...metrics.reconstruction import score_rows, select_rows
from ...utils.queries import query_batches
from ..descent import Optimizer
from ..distances import GraphDistances
from ..problem import Problem
from ..state import Fit, State, Task

MAX_RANKED_NODES = 30_000  # Mining the negatives takes a pass over all pairs.
_STEPS, _MOMENTUM = 30, 0.8
_SOURCES, _SMOOTHING = 128, 0.005  # Of the distortion in each step.


class _Settings(NamedTuple):
    round_count: int
    lr: float  # In edge lengths, as is the temperature.
    temperature: tuple[float, float]
    radius_lr: float
    distortion_weight: float


_SETTINGS = {
    'ranking': _Settings(20, 0.1, (0.1, 0.02), 0.003, 0),
    'balanced': _Settings(40, 0.15, (0.1, 0.02), 0.0005, 250),
}


class NeighbourRanking:
    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.distances, GraphDistances)
        self.problem, self.settings = problem, _SETTINGS[problem.objective]
        self.graph = graph = problem.distances.adjacency
        self.round_count = math.ceil(self.settings.round_count * problem.requested_effort)
        self.learns_radius = problem.fixed_space is None
        self.backend, self.device = problem.backend, problem.distances.device
        indptr, indices, self.lengths = problem.distances.device_graph
        self.degree, self.dst = indptr.diff(), indices.long()
        self.src, self.labels = torch.repeat_interleave(self.degree), problem.distances.labels
        self.negative_count = min(max(len(self.dst) // graph.num_nodes, 16), 48, graph.num_nodes)

    def create_tasks(self) -> list[Task]:
        node_count = len(self.degree)
        cost = node_count**2 / 4 + 4 * _STEPS * (node_count * self.negative_count + len(self.dst))
        tasks = [Task(cost, functools.partial(self._run_round, i)) for i in range(self.round_count)]
        return [*tasks, Task(0, self._select_best)]

    def _select_best(self, state: State, rng: np.random.Generator) -> State:
        return state._replace(fits=[self._mine_negatives(state.fits[0], state.fits[1:])[0]])

    def _run_round(self, index: int, state: State, rng: np.random.Generator) -> State:
        fit, settings = state.fits[0].to(self.device), self.settings
        best, negatives, is_padding = self._mine_negatives(fit, state.fits[1:])
        fit = fit if index else fit.select(slice(None))
        optimizer, space = Optimizer(fit, self.backend), copy.deepcopy(fit.space).to(self.device)
        lr = settings.lr * float(self.lengths.median())
        radius_lr, (first, last) = settings.radius_lr * self.learns_radius, settings.temperature
        compute_distortion = self._sample_distortion(space, rng)
        variables = optimizer.variables
        trained = variables.points, variables.weight, variables.node_weight
        leaves = [leaf.detach().requires_grad_() for leaf in trained if leaf is not None]
        momentum = [torch.zeros_like(leaf) for leaf in leaves[::2]]
        for step in range(_STEPS):
            t = (index * _STEPS + step + 0.5) / (self.round_count * _STEPS)
            with torch.enable_grad():
                temperature = first * (last / first) ** t
                loss = self._compute_loss(space, negatives, is_padding, temperature, *leaves)
                if settings.distortion_weight:
                    loss = loss + settings.distortion_weight * compute_distortion(*leaves)
                grads = list(torch.autograd.grad(loss, leaves))
            for average, grad in zip(momentum, grads[::2], strict=True):
                average.lerp_(grad, 1 - _MOMENTUM)[: self.problem.fixed_count] = 0
            grads[::2], decay = momentum, (1 + math.cos(math.pi * t)) / 2
            optimizer.apply_gradients(grads, lr * decay, radius_lr * decay, lr * decay)

        fit = optimizer.to_fit()
        if self.learns_radius and not settings.distortion_weight:
            # The loss is scale-invariant, so restore the median edge length.
            dist = _compute_dist(
                fit.space, self.src, self.dst, fit.points, fit.radius**2, fit.node_weight
            )
            fit.radius_state[0] -= float((dist / self.lengths).median().clamp(0.1, 10).log())
        return state._replace(fits=[fit, best])

    def _compute_loss(
        self,
        space: ProductSpace,
        negatives: Tensor,
        is_padding: Tensor,
        temperature: float,
        *variables: Tensor,
    ) -> Tensor:
        """The sum over the nodes. `variables` are the points, the weights and any node weights."""
        nodes = torch.arange(len(negatives), device=self.device).unsqueeze(1)
        positive = _compute_dist(space, self.src, self.dst, *variables)
        negative = _compute_dist(space, nodes, negatives, *variables)
        scale = temperature * positive.mean()  # For scale invariance.
        log_sum = (negative / -scale).masked_fill(is_padding, -1e30).logsumexp(1)
        logits = positive / scale + log_sum.index_select(0, self.src)
        # `log1p` reduces the influence of outliers, as average precision does.
        return (F.softplus(logits).log1p() / self.degree[self.src]).sum()

    def _sample_distortion(
        self, space: ProductSpace, rng: np.random.Generator
    ) -> Callable[..., Tensor]:
        """Returns a function that estimates the sum of the nodes' distortions from a new batch."""
        distances = self.problem.distances
        count = min(len(distances.sources), _SOURCES * _STEPS, distances.max_rows)
        sources = rng.choice(distances.sources, count, replace=False)
        batches = itertools.cycle(
            (torch.from_numpy(part).to(self.device), distances.compute_rows(part))
            for part in np.array_split(sources, math.ceil(count / _SOURCES))
        )

        def compute_distortion(points: Tensor, weight: Tensor, *node_weight: Tensor) -> Tensor:
            nodes, targets = next(batches)
            options: dict[str, Any] = {'weight': weight}
            for values in node_weight:
                options = {'node_weight': (values[nodes].detach() * weight, values * weight)}
            x = points[nodes].detach()  # As in `Descent`, sources get no gradient in their turn.
            return len(points) * space.distortion_loss(
                x, points, targets, smoothing=_SMOOTHING, **options
            )

        return compute_distortion

    def _mine_negatives(self, fit: Fit, earlier: Sequence[Fit]) -> tuple[Fit, Tensor, Tensor]:
        """Returns the fit with the best score, and the negatives of `fit` with their mask."""
        fit, closest, precision = fit.to(self.device).copy(), [], 0.0
        graph, indptr = (self.graph, self.labels), self.graph.indptr
        points, nodes = fit.points, np.arange(len(self.degree))
        labels = torch.from_numpy(self.labels).to(self.device)
        weight, node_weight = fit.compute_weights()
        for batch in query_batches(len(nodes), len(nodes)):
            rows = nodes[batch]
            x, pair = select_rows(points, node_weight, rows)
            dist = fit.space.cdist(x, points, weight, node_weight=pair)
            precision += float(score_rows(*graph, rows, dist).sum())
            edges = slice(indptr[rows[0]], indptr[rows[-1] + 1])
            dist[self.src[edges] - int(rows[0]), self.dst[edges]] = math.inf
            dist.diagonal(int(rows[0])).fill_(math.inf)
            if self.labels.any():
                dist.masked_fill_(labels[batch, None] != labels, math.inf)
            closest.append(dist.topk(self.negative_count, largest=False, sorted=False))
        dist, negatives = (torch.cat(part) for part in zip(*closest, strict=True))
        fit.loss[0] = -precision
        if self.settings.distortion_weight:  # Early rounds are noisy, and have a high distortion.
            earlier = ()
        return min([fit, *earlier], key=lambda each: each.loss[0]), negatives, dist == math.inf


def _compute_dist(
    space: ProductSpace,
    src: Tensor,
    dst: Tensor,
    points: Tensor,
    weight: Tensor,
    node_weight: Tensor | None = None,
) -> Tensor:
    """The gradient of `F.embedding` is deterministic on a GPU, unlike that of `edge_dist`."""
    if node_weight is not None:
        root = (node_weight * weight.to(points)).sqrt()
        weight = F.embedding(src, root) * F.embedding(dst, root)
    return space.dist(F.embedding(src, points), F.embedding(dst, points), weight)
