"""Fits a `HyperML`: a search for the regularisation, and then epochs on all interactions."""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..metrics.recommendation import compute_held_out_ranks
from ..nn.models.hyper_ml import HyperML
from ..training import Epoch, History, RowAdam, Run, seed_torch, train_module
from .initialization import compute_spectral_points
from .interactions import Interactions
from .objective import Objective, compute_mean_degree

DEFAULT_REGULARIZATION = 1.1
_REGULARIZATION_STEP, _MAX_TRIALS, _MAX_STALE_TRIALS = 1.4, 5, 2
# The default regularisation is reliable for data that is both large and dense.
_RELIABLE_PAIRS, _RELIABLE_DEGREE = 500_000, 50
_EPOCHS, _FINAL_EPOCHS, _FINAL_LR_SCALE = 4, 5, 0.6
_VALIDATION_INTERVAL, _MAX_STALE_VALIDATIONS = 2, 5
_MIN_HELD_OUT, _MAX_HELD_OUT, _HELD_OUT_FRACTION = 30, 4096, 0.1
_MIN_BATCHES, _SCORES_PER_BATCH, _PAIRS_PER_BATCH = 8, 2**22, 2**18
# These are in units in which a score is the inner product of two points.
_INITIAL_SCALE, _USER_LR, _ITEM_LR = 0.1, 0.13, 0.15
_GEOMETRY_LR = 0.005
_POPULARITY_POWER = 0.6  # An item's bias starts at this multiple of its log degree.
_SPARSE_DEGREE = 15  # Above this mean degree, items need smaller steps.
_RECENT_ITEM_COUNT = 10


@dataclasses.dataclass
class Trainer:
    """Trains `model` in place. `regularization` is `None` to choose it on validation pairs."""

    model: HyperML
    run: Run
    effort: float
    regularization: float | None
    recency: float

    def fit(self, data: Interactions, validation: Tensor | None) -> float:
        """Runs the trials in order, and continues the best on all of `data`. Returns its
        regularisation."""
        model, trial_data = self.model, data
        if validation is None and (mask := _select_training_pairs(data, self.run.seed)) is not None:
            trial_data, validation = data.select(mask), data.pairs[:, ~mask]
        is_reliable = data.pairs.size(1) >= max(_RELIABLE_PAIRS, _RELIABLE_DEGREE * model.num_users)
        is_search = validation is not None and self.regularization is None
        is_search = is_search and (self.effort > 1 or not is_reliable)
        # Without validation pairs there is one stage, which takes the epochs of both.
        final_count = 0 if validation is None else math.ceil(_FINAL_EPOCHS * self.effort)
        trial_length = math.ceil((_EPOCHS + _FINAL_EPOCHS) * self.effort) - final_count or 1
        current_data, recency_weight = trial_data, self._set_data(trial_data)
        optimizer = self._create_optimizer()

        def get_regularization(history: History, epoch_index: int | None) -> float:
            if self.regularization is not None or not is_search:
                return self.regularization or DEFAULT_REGULARIZATION
            scores = [score for score in history.scores if score is not None]
            exponent = _select_exponent(scores[: (epoch_index or 0) // trial_length])
            return DEFAULT_REGULARIZATION * _REGULARIZATION_STEP**exponent

        def switch_to_all_data() -> None:
            nonlocal current_data, recency_weight
            if current_data is not data:
                # `set_graph` resets the gate's schedule, which a checkpoint may have just restored.
                schedule = copy.copy(model.factor_weights._schedule)
                current_data, recency_weight = data, self._set_data(data)
                model.factor_weights._schedule = schedule

        def train_epoch(epoch: Epoch) -> Tensor:
            history = epoch.history
            if epoch.is_final:
                switch_to_all_data()
                regularization = get_regularization(history, history.best_index)
            else:
                regularization = get_regularization(history, epoch.index)
                epoch = dataclasses.replace(
                    epoch, index=epoch.index % trial_length, count=trial_length
                )
                if epoch.index == 0:
                    self._initialize_model(epoch)
                    optimizer.state.clear()
            return _train_epoch(Objective(model, regularization, recency_weight), optimizer, epoch)

        validate = None if validation is None else _create_validator(model, validation)
        schedule = trial_length, validate, _VALIDATION_INTERVAL, _MAX_STALE_VALIDATIONS
        if is_search:
            schedule = _MAX_TRIALS * trial_length, validate, trial_length, _MAX_STALE_TRIALS
        history = train_module(self.run, model, optimizer, train_epoch, *schedule, final_count)
        switch_to_all_data()  # A finished checkpoint runs no epoch.
        return get_regularization(history, history.best_index)

    def _set_data(self, data: Interactions) -> Tensor | None:
        """Returns the recency weight of each pair."""
        device = self.model.user_emb.weight.device
        self.model.set_graph(data.pairs.to(device))
        if data.time is None or self.recency == 0:
            return None
        return compute_recency_weight(data.pairs[0], data.time, self.recency).to(device)

    def _get_unit(self) -> float:
        """Under uniform weights, a score contains 8/num_factors times the inner product."""
        return math.sqrt(self.model.space.num_factors / 8)

    @torch.no_grad()
    def _initialize_model(self, epoch: Epoch) -> None:
        model = self.model
        with seed_torch(self.run.seed, epoch.device):
            model.reset_parameters()
            tables = compute_spectral_points(model.seen_items, model.space.dim)
        for embedding, table in zip((model.user_emb, model.item_emb), tables, strict=True):
            embedding.weight.copy_(table * (_INITIAL_SCALE * self._get_unit()))
        log_degree = model.seen_items.item.bincount(minlength=model.num_items).log1p()
        bias = _POPULARITY_POWER * (log_degree - log_degree.mean())
        model.get_parameter('item_bias.weight').copy_(bias[:, None])
        epoch.workers.average_tensors(model.parameters())  # Their rounding may differ.

    def _create_optimizer(self) -> RowAdam:
        (user, item, bias), geometry = (group['params'] for group in self.model.param_groups())
        unit, mean_degree = self._get_unit(), compute_mean_degree(self.model.seen_items)
        user_lr = _USER_LR * unit
        item_lr = _ITEM_LR * min(_SPARSE_DEGREE / mean_degree, 1) ** (1 / 3)
        # The rates fall with a power of the number of batches. A user has one step in each epoch,
        # however many there are, and momentum would only delay that step.
        return RowAdam([
            {'params': [user], 'initial_lr': user_lr, 'damping_power': 0, 'betas': (0, 0.9)},
            {'params': [item], 'initial_lr': item_lr * unit, 'damping_power': 0.25},
            {'params': [bias], 'initial_lr': item_lr, 'damping_power': 0.25},
            {'params': geometry, 'initial_lr': _GEOMETRY_LR, 'damping_power': 1},
        ])  # fmt: skip


def _train_epoch(objective: Objective, optimizer: RowAdam, epoch: Epoch) -> Tensor:
    lr_scale = _FINAL_LR_SCALE if epoch.is_final else 1
    user_count, pair_count = objective.model.num_users, len(objective.seen.item)
    batch_size = min(
        math.ceil(user_count / _MIN_BATCHES),
        _SCORES_PER_BATCH // objective.sample_size,
        math.ceil(user_count * _PAIRS_PER_BATCH / pair_count),
    )
    batch_count, losses = math.ceil(user_count / batch_size), []
    for fraction, users in epoch.iterate_batches(user_count, batch_size):
        for group in optimizer.param_groups:
            damping = min(_MIN_BATCHES / batch_count, 1) ** group['damping_power']
            group['lr'] = group['initial_lr'] * lr_scale * damping * (1 - fraction)
        optimizer.zero_grad()
        loss = objective.compute_training_loss(users, batch_count * epoch.workers.size)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).mean()


def _select_exponent(scores: Sequence[float]) -> float:
    """The next trial of a hill climb from 0, whose earlier trials had these scores."""
    exponents = [0.0]
    for count in range(1, len(scores) + 1):
        best = exponents[int(np.argmax(scores[:count]))]
        candidates = (best + step for step in (1, -1, 0.5, -0.5, 0.25, -0.25))
        exponents.append(next(each for each in candidates if each not in exponents))
    return exponents[-1]


def _select_training_pairs(data: Interactions, seed: int) -> Tensor | None:
    """A mask without some random pairs, or `None` if those would be too few to validate on. Each
    user keeps a pair."""
    user, rng = data.pairs[0].numpy(), np.random.default_rng([seed, 0])
    degree = np.bincount(user)
    count = min(int(len(user) * _HELD_OUT_FRACTION), _MAX_HELD_OUT)
    # Users are drawn uniformly, so that the score is that of a typical user.
    candidates = np.flatnonzero(degree > 1)
    if count < _MIN_HELD_OUT or len(candidates) == 0:
        return None
    users = rng.choice(candidates, count)
    kept = rng.integers(np.maximum(degree, 1))[users]
    offset = (kept + rng.integers(1, degree[users])) % degree[users]
    is_training = torch.ones(len(user), dtype=torch.bool)
    is_training[(degree.cumsum() - degree)[users] + offset] = False
    return is_training if len(user) - int(is_training.sum()) >= _MIN_HELD_OUT else None


def _create_validator(model: HyperML, pairs: Tensor) -> Callable[[], float]:
    """The score is the geometric mean of the reciprocal ranks. A hit ratio is noisier."""
    known = model.seen_items.to_edge_index()
    pairs = pairs[:, :: math.ceil(pairs.size(1) / (4 * _MAX_HELD_OUT))].to(known.device)
    return lambda: math.exp(
        -compute_held_out_ranks(model.score_items, pairs, None, known).log().mean()
    )


def compute_recency_weight(user: Tensor, time: Tensor, recency: float) -> Tensor:
    """`1 + recency·exp(−n/10)` for a pair that its user followed with n later ones, scaled to a
    mean of 1 for each user. `user` is sorted."""
    times, time_rank = np.unique(time.numpy(), return_inverse=True)
    keys = user.numpy() * len(times) + time_rank
    degree = np.bincount(user)
    later_count = degree.cumsum()[user] - np.searchsorted(np.sort(keys), keys, 'right')
    weight = 1 + recency * np.exp(-later_count / _RECENT_ITEM_COUNT)
    return torch.from_numpy(weight * degree[user] / np.bincount(user, weight)[user]).float()
