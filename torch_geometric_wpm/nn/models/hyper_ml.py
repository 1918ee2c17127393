import math
from typing import Any, Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding

from ... import ops
from ...geometry import SpaceLike, as_space
from ...utils.queries import check_pairs, check_score_memory, top_k
from ...utils.validation import check_choice, check_ids, check_integer, check_number
from .._embedding_model import EmbeddingModel, check_table_memory, lookup_rows
from ..gate._weighting import Weighting
from ..gate.factor_weights import FactorWeights
from ._chordal import compute_item_vectors, compute_user_vectors
from ._hyper_ml_batches import build_pull_push_batch, build_softmax_batch, count_ids
from ._interaction_loader import InteractionLoader
from ._seen_items import SeenItems

Objective = Literal['softmax', 'pull_push']
Distance = Literal['geodesic', 'chordal']


class _Settings(NamedTuple):
    num_negatives: int
    regularization: float
    lr: float


_DEFAULTS = {'softmax': _Settings(1024, 1.2, 0.06), 'pull_push': _Settings(10, 0.1, 0.02)}
# A user with n items weighs n^0.6, between counting every user and every pair alike.
_DEGREE_DISCOUNT = 0.4
# The degree of each user until `set_graph` is called.
_ASSUMED_DEGREE = 50
_MIN_BATCHES, _MAX_BATCH_SIZE = 24, 2**15
# A distance between two given points costs about as much as this many within a block.
_PAIR_COST = 24
_GATE_REFRESH_PERIOD = 20


class HyperML(EmbeddingModel):
    r"""Metric learning for recommendation (Vinh Tran et al. 2020) in a weighted product space.
    Users and items are points, and a user's score for an item is :math:`-d^2(u, i)`, plus a bias
    :math:`b_i` under the softmax objective.

    .. code-block:: python

        model = HyperML(num_users, num_items, '(H16)^4')
        model.set_graph(edge_index)
        optimizer = torch.optim.Adam(model.param_groups())
        for user, item in model.loader(*edge_index):
            optimizer.zero_grad()
            model.loss(user, item).backward()
            optimizer.step()
        items = model.recommend(k=10)

    :obj:`objective='pull_push'` is the paper's loss for a user :math:`u`, an item :math:`i` of
    theirs and a negative :math:`j`. With a Euclidean signature it is CML (Hsieh et al. 2017).

    .. math::
        \big[m + d^2(u, i) - d^2(u, j)\big]_+ + \gamma \sum_{k \in \{i, j\}}
        \frac{\lvert d(u, k) - d_0(u, k) \rvert}{d_0(u, k)}

    Here :math:`d_0` is the distance of the same coordinates at curvature 0.
    :obj:`objective='softmax'` is the cross entropy of a user's items among all items. It is
    estimated from negatives that the whole batch shares: the items of the other users, and a
    uniform sample of the rest. Its cost is the batch's users times those items.

    Args:
        num_users (int): The number of users.
        num_items (int): The number of items.
        space (ProductSpace or str): The space, or its signature.
        weighting (str, optional): :obj:`'gate'`, which needs :meth:`set_graph`, :obj:`'free'` or
            :obj:`'uniform'`. (default: :obj:`'gate'`)
        objective (str, optional): :obj:`'softmax'` or :obj:`'pull_push'`.
            (default: :obj:`'softmax'`)
        num_negatives (int, optional): The items sampled for a batch under the softmax, or for each
            pair under pull-push. (default: :obj:`1024`, or :obj:`10`)
        margin (float, optional): The margin :math:`m`, for pull-push only. (default: :obj:`0.4`)
        gamma (float, optional): The weight :math:`\gamma` of the distortion term, for pull-push
            only. (default: :obj:`0.1`)
        regularization (float, optional): The penalty on each point's squared distance from the
            origin. It is scaled by the root of the mean degree, so that one value suits sparse and
            dense data. (default: :obj:`1.2` for the softmax, :obj:`0.1` for pull-push)
        sparse (bool, optional): Whether the embeddings have sparse gradients, as in
            :class:`torch.nn.Embedding`. (default: :obj:`False`)
        distance (str, optional): :obj:`'geodesic'`, or :obj:`'chordal'` for the straight line
            between the points in the ambient space of each factor. Chordal scores are inner
            products of :meth:`compute_vectors`, and need the softmax and :obj:`p=2`.
            (default: :obj:`'geodesic'`)
    """

    _user_weight: Tensor
    _degree: Tensor

    def __init__(
        self,
        num_users: int,
        num_items: int,
        space: SpaceLike,
        weighting: Weighting = 'gate',
        objective: Objective = 'softmax',
        num_negatives: int | None = None,
        margin: float | None = None,
        gamma: float | None = None,
        regularization: float | None = None,
        sparse: bool = False,
        distance: Distance = 'geodesic',
    ) -> None:
        super().__init__()
        check_choice('objective', objective, get_args(Objective))
        check_choice('distance', distance, get_args(Distance))
        is_softmax = objective == 'softmax'
        if is_softmax and (margin, gamma) != (None, None):
            raise ValueError("'margin' and 'gamma' need objective='pull_push'")
        self.num_users = num_users
        self.num_items = num_items
        self.objective = objective
        self.distance = distance
        defaults = _DEFAULTS[objective]
        self.num_negatives = defaults.num_negatives if num_negatives is None else num_negatives
        self.margin = 0.4 if margin is None else margin
        self.gamma = 0.1 if gamma is None else gamma
        self.regularization = defaults.regularization if regularization is None else regularization
        for name in 'num_users', 'num_items', 'num_negatives':
            check_integer(name, getattr(self, name), 1)
        for name in 'margin', 'gamma', 'regularization':
            check_number(name, getattr(self, name), 0)

        self.space = as_space(space)
        if distance == 'chordal' and not (is_softmax and self.space.p == 2):
            raise ValueError(
                "The chordal distance needs objective='softmax' and a space with p=2, got "
                f'objective={objective!r} and p={self.space.p:g}'
            )
        check_table_memory(num_users + num_items, self.space)
        self.factor_weights = FactorWeights(self.space.num_factors, weighting, _GATE_REFRESH_PERIOD)
        self.user_emb = Embedding(num_users, self.space.dim, sparse=sparse)
        self.item_emb = Embedding(num_items, self.space.dim, sparse=sparse)
        self.item_bias = Embedding(num_items, 1, sparse=sparse) if is_softmax else None
        self._seen: SeenItems | None = None
        self._set_degree(torch.full((num_users,), min(_ASSUMED_DEGREE, num_items)))
        self._reset_embeddings()

    def _reset_embeddings(self) -> None:
        for table in self.user_emb, self.item_emb:
            torch.nn.init.normal_(table.weight, std=0.01)
        if self.item_bias is not None:
            torch.nn.init.zeros_(self.item_bias.weight)

    def _get_state_options(self) -> dict[str, Any]:
        return {'distance': self.distance}

    @torch.inference_mode(False)
    def set_graph(self, edge_index: Tensor) -> None:
        r"""Gives the model the training interactions: users and items, each counted from 0, as
        :obj:`[2, num_interactions]`. The gate reads them, and they are neither sampled as negatives
        nor recommended. They are not part of the :obj:`state_dict`."""
        check_pairs('edge_index', edge_index)
        user, item = edge_index
        self._check_pairs(user, item)
        seen = SeenItems(user, item, self.num_users, self.num_items)
        self._seen = seen.to(self.user_emb.weight.device)
        self._set_degree(seen.degree)
        graph = torch.stack([user.long(), item.long() + self.num_users])
        self.factor_weights.set_graph(graph, self.num_users + self.num_items)

    @property
    def seen_items(self) -> SeenItems:
        """The interactions that :meth:`set_graph` was given.

        :meta private:
        """
        if self._seen is None:
            raise RuntimeError(
                'To exclude known items, call set_graph(edge_index) first; or pass '
                'exclude_known=False'
            )
        return self._seen

    def _set_degree(self, degree: Tensor) -> None:
        self._num_pairs = int(degree.sum())
        weight = degree.clamp_min(1) ** -_DEGREE_DISCOUNT
        weight = weight * (self._num_pairs / (weight * degree).sum())
        for name, values in ('_degree', degree.clamp_min(1)), ('_user_weight', weight):
            self.register_buffer(name, values.to(self.user_emb.weight), persistent=False)

    def param_groups(self, lr: float | None = None) -> list[dict]:
        r"""The parameters for an optimiser such as Adam: the embeddings at the rate :obj:`lr`, and
        the curvatures and weights, which move every point at once, at a seventh of it.

        Args:
            lr (float, optional): The learning rate, best decayed to 0 over the run.
                (default: :obj:`0.06` for the softmax, :obj:`0.02` for pull-push)
        """
        if lr is None:
            lr = _DEFAULTS[self.objective].lr
        tables = [table.weight for table in self.children() if isinstance(table, Embedding)]
        geometry = [*self.space.parameters(), *self.factor_weights.parameters()]
        return [{'params': tables, 'lr': lr}, {'params': geometry, 'lr': lr / 7}]

    def loader(
        self, user_index: Tensor, item_index: Tensor, batch_size: int | None = None
    ) -> InteractionLoader:
        r"""Shuffled batches of users and items for :meth:`loss`. A user's pairs stay together,
        since they share one row of distances. The loader's :obj:`max_users` is for :meth:`loss`.

        Args:
            user_index (torch.Tensor): The user of each interaction.
            item_index (torch.Tensor): The item of each interaction.
            batch_size (int, optional): The pairs in a batch. (default: a 24th of all, but at most
                32,768)
        """
        self._check_pairs(user_index, item_index)
        if batch_size is None:
            batch_size = min(len(user_index) // _MIN_BATCHES + 1, _MAX_BATCH_SIZE)
        return InteractionLoader(user_index, item_index, batch_size)

    def forward(self, user_index: Tensor, item_index: Tensor) -> Tensor:
        r"""The score of each user for their item; higher is better. The indices broadcast."""
        check_ids('user_index', user_index, self.num_users, synchronize=False)
        check_ids('item_index', item_index, self.num_items, synchronize=False)
        weight = self.factor_weights()[0]
        bias = None if self.item_bias is None else self.item_bias(item_index)
        users = self._map_users(self.user_emb(user_index), weight)
        items = self._map_items(self.item_emb(item_index), bias)
        if self.distance == 'chordal':
            return (users * items).sum(-1)
        scores = -self.space.dist2(users, items, weight)
        return scores if bias is None else scores + bias.squeeze(-1)

    def compute_vectors(self) -> tuple[Tensor, Tensor]:
        r"""A vector for each user and for each item, whose inner products are the scores, for
        example for an approximate search index. It needs :obj:`distance='chordal'`."""
        if self.distance != 'chordal':
            raise RuntimeError("Only the scores of distance='chordal' are inner products")
        users = self._map_users(self.user_emb.weight, self.factor_weights()[0])
        return users, self._map_all_items()

    def score_items(self, user_index: Tensor) -> Tensor:
        r"""The scores of these users for every item, as :obj:`[len(user_index), num_items]`."""
        self._check_users(user_index)
        return self._score_items(user_index, self._map_all_items(), self.factor_weights()[0])

    @torch.no_grad()
    def recommend(
        self,
        user_index: Tensor | None = None,
        k: int = 10,
        exclude_known: bool = True,
        batch_size: int | None = None,
    ) -> Tensor:
        r"""The :obj:`k` best items of each user, best first, as :obj:`[len(user_index), k]`. This
        is the :obj:`pred_index_mat` of :mod:`torch_geometric.metrics`.

        A user with fewer items left has the row padded with :obj:`num_items`. (PyG's
        metrics would count :obj:`-1` as an item of the user before.)

        Args:
            user_index (torch.Tensor, optional): The users. (default: all)
            k (int, optional): The number of items. (default: :obj:`10`)
            exclude_known (bool, optional): Whether to exclude the items given to
                :meth:`set_graph`. (default: :obj:`True`)
            batch_size (int, optional): The users scored at once.
                (default: as many as have 8 million scores, or twice the dimension if that is more)
        """
        seen = self.seen_items if exclude_known else None
        table = self.item_emb.weight
        user = (
            torch.arange(self.num_users, device=table.device) if user_index is None else user_index
        )
        self._check_users(user)
        items, weight = self._map_all_items(), self.weight

        def score_rows(rows: slice) -> Tensor:
            return self._score_items(user[rows], items, weight)

        return top_k(score_rows, user, self.num_items, k, seen, batch_size, self.space.dim)[1]

    def loss(self, user_index: Tensor, item_index: Tensor, max_users: int | None = None) -> Tensor:
        r"""The mean loss of these interactions against sampled negatives, plus the penalty
        and the gate's losses.

        Args:
            user_index (torch.Tensor): The user of each interaction.
            item_index (torch.Tensor): The item of each interaction.
            max_users (int, optional): A bound on the batch's distinct users, such as the
                :obj:`max_users` of :meth:`loader`. A GPU does not wait to count them, so its time
                and memory follow this bound. (default: the batch size, or :obj:`num_users`)
        """
        self._check_pairs(user_index, item_index, synchronize=False)
        if len(user_index) == 0:
            raise ValueError('The loss needs at least one interaction')
        if max_users is not None:
            check_integer('max_users', max_users, 1)
        weight, gate_loss = self.factor_weights()
        objective = (
            self._compute_softmax_loss
            if self.objective == 'softmax'
            else self._compute_pull_push_loss
        )
        return objective(user_index.long(), item_index.long(), weight, max_users) + gate_loss

    def _compute_softmax_loss(
        self, user: Tensor, item: Tensor, weight: Tensor, max_users: int | None
    ) -> Tensor:
        batch = build_softmax_batch(
            user, item, self._degree, self._seen, self.num_items, self.num_negatives, max_users
        )
        tangents = lookup_rows(self.user_emb, batch.users), lookup_rows(self.item_emb, batch.items)
        bias = None if self.item_bias is None else lookup_rows(self.item_bias, batch.items)
        x, y = self._map_users(tangents[0], weight), self._map_items(tangents[1], bias)
        log_probability = batch.offset.add_(self._score_block(x, y, weight, bias)).log_softmax(1)
        losses = batch.pair_offset - log_probability.view(-1).gather(0, batch.pair_index)
        fractions = batch.user_fraction / len(user), batch.importance_weight / self._num_pairs
        return (losses * self._user_weight.index_select(0, user)).mean() + self._compute_penalty(
            tangents, *fractions, weight
        )

    def _compute_pull_push_loss(
        self, user: Tensor, item: Tensor, weight: Tensor, max_users: int | None
    ) -> Tensor:
        seen = self._seen or SeenItems(user, item, self.num_users, self.num_items)
        users, items, row, column, is_valid = build_pull_push_batch(
            user, item, seen, self.num_negatives, max_users
        )
        tangents = lookup_rows(self.user_emb, users), lookup_rows(self.item_emb, items)
        x, y = map(self.space.expmap0, tangents)
        space = self.space
        dist2 = self._compute_pair_dist2(
            x, y, row, column, weight, space.curvature_operand, space.layout
        )
        losses = F.relu(self.margin + dist2[0] - dist2[1:])
        if self.gamma > 0 and set(space.layout.kinds) != {'E'}:
            flat_dist2 = self._compute_pair_dist2(
                x, y, row, column, weight, *self._get_flat_geometry(weight)
            )
            epsilon = torch.finfo(flat_dist2.dtype).eps ** 2
            distortion = (((dist2 + epsilon) / (flat_dist2 + epsilon)).sqrt() - 1).abs()
            losses = losses + self.gamma * (distortion[0] + distortion[1:])

        user_fraction = count_ids(row, len(users)) / self._degree.index_select(0, users) / len(user)
        item_fraction = count_ids(column[1:].flatten(), len(items)) / is_valid.numel()
        item_fraction = item_fraction * (self.num_items / self._num_pairs)
        return (losses * is_valid).mean() + self._compute_penalty(
            tangents, user_fraction, item_fraction, weight
        )

    def _compute_pair_dist2(
        self,
        x: Tensor,
        y: Tensor,
        row: Tensor,
        column: Tensor,
        weight: Tensor,
        kappa: Any,
        layout: ops.Layout,
    ) -> Tensor:
        """The squared distances from `x[row]` to `y[column]`, where `column` is `[n, len(row)]`."""
        arguments = x, y, weight, None, None, kappa, layout, self.space.p, True
        if len(x) * len(y) > _PAIR_COST * column.numel():
            index = row.expand_as(column).flatten(), column.flatten()
            return ops.edge_dist(*arguments, index=index).view_as(column)
        pair_index = (row * len(y) + column).view(-1)
        return ops.cdist(*arguments).view(-1).gather(0, pair_index).view_as(column)

    def _compute_penalty(
        self,
        tangents: tuple[Tensor, Tensor],
        user_fraction: Tensor,
        item_fraction: Tensor,
        weight: Tensor,
    ) -> Tensor | float:
        """The batch's estimate of the penalty on all points, per interaction."""
        if self.regularization == 0:
            return 0.0
        tangent = torch.cat(tangents)
        # A point is as far from the origin as its tangent vector is in flat space.
        origin, flat = tangent.new_zeros(self.space.dim), self._get_flat_geometry(weight)
        dist2 = ops.dist(tangent, origin, weight, *flat, self.space.p, True)
        mean_degree = self._num_pairs / math.sqrt(self.num_users * self.num_items)
        total = (dist2 * torch.cat([user_fraction, item_fraction])).sum()
        return self.regularization * math.sqrt(mean_degree) * total

    def _get_flat_geometry(self, weight: Tensor) -> tuple[Tensor, ops.Layout]:
        """An operator's `kappa` and `layout` for the same factors at curvature 0."""
        return torch.zeros_like(weight), ops.Layout('E' * len(weight), self.space.dims)

    def _map_users(self, tangent: Tensor, weight: Tensor) -> Tensor:
        """Points, or for the chordal distance the vectors whose inner products are the scores."""
        if self.distance == 'chordal':
            return compute_user_vectors(tangent, self.space, weight)
        return self.space.expmap0(tangent)

    def _map_items(self, tangent: Tensor, bias: Tensor | None) -> Tensor:
        if self.distance == 'chordal' and bias is not None:
            return compute_item_vectors(tangent, self.space, bias)
        return self.space.expmap0(tangent)

    def _map_all_items(self) -> Tensor:
        bias = None if self.item_bias is None else self.item_bias.weight
        return self._map_items(self.item_emb.weight, bias)

    def _score_block(self, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.distance == 'chordal':
            with torch.autocast(x.device.type, enabled=False):  # The terms of a chord cancel.
                return x @ y.T
        geometry = self.space.curvature_operand, self.space.layout, self.space.p
        bias = None if bias is None else bias.squeeze(1)
        return ops.pairwise_score(x, y, weight, None, bias, *geometry)

    def _score_items(self, user: Tensor, items: Tensor, weight: Tensor) -> Tensor:
        remedy = "Score fewer users at once, as recommend() does with its default 'batch_size'"
        check_score_memory(len(user), len(items), 1, items, remedy)
        bias = None if self.item_bias is None else self.item_bias.weight
        return self._score_block(self._map_users(self.user_emb(user), weight), items, weight, bias)

    def _score_candidates(
        self, user: Tensor, item: Tensor, items: Tensor, weight: Tensor
    ) -> Tensor:
        """`_score_items(user, items, weight).gather(1, item)`, without the other scores."""
        users = self._map_users(self.user_emb(user), weight)
        row = torch.arange(len(user), device=item.device).repeat_interleave(item.size(1))
        index = row, item.flatten()
        if self.distance == 'chordal':
            layout = ops.Layout('E', (users.size(1),))
            return ops.edge_dot(users, items, layout, index=index).view_as(item)
        scores = -self.space.edge_dist(users, items, torch.stack(index), weight, squared=True)
        scores = scores.view_as(item)
        return scores if self.item_bias is None else scores + self.item_bias.weight.take(item)

    def _check_users(self, user: Tensor) -> None:
        check_ids('user_index', user, self.num_users, synchronize=False)
        if user.dim() != 1:
            raise ValueError(f"'user_index' must be a vector, got the shape {list(user.shape)}")

    def _check_pairs(self, user: Tensor, item: Tensor, synchronize: bool = True) -> None:
        check_ids('user_index', user, self.num_users, synchronize=synchronize)
        check_ids('item_index', item, self.num_items, synchronize=synchronize)
        if user.dim() != 1 or user.shape != item.shape:
            raise ValueError(
                "'user_index' and 'item_index' must be vectors of one length, got the shapes "
                f'{list(user.shape)} and {list(item.shape)}'
            )

    def __repr__(self) -> str:
        distance = '' if self.distance == 'geodesic' else f', distance={self.distance!r}'
        return (
            f"{type(self).__name__}({self.num_users}, {self.num_items}, '{self.space.signature}', "
            f'weighting={self.factor_weights.weighting!r}, objective={self.objective!r}{distance})'
        )
