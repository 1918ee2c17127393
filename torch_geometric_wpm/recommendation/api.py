from typing import Any

import torch

from ..geometry import ProductSpace, SpaceLike
from ..geometry.space import copy_space, create_nearly_flat_space
from ..nn.gate._weighting import Weighting, check_weighting
from ..nn.models.hyper_ml import HyperML
from ..training import (
    Run,
    WorkerGroup,
    compute_fingerprint,
    reset_torch_modes,
    resolve_device,
    seed_torch,
)
from ..utils.archive import PathLike
from ..utils.memory import check_memory
from ..utils.queries import KnownItems
from ..utils.validation import check_integer, check_number, check_positive
from .interactions import load_interactions, remove_training_pairs
from .result import Recommender
from .trainer import Trainer

_DEFAULT_SIGNATURE = '(H16)^4'
_EFFECTIVE_CURVATURE = 0.1  # The initial ratio of curvature to weight.
_TABLE_COPIES, _BYTES_PER_PAIR = 6, 120


def fit_recommender(
    data: Any,
    space: SpaceLike | None = None,
    seed: int = 0,
    effort: float = 1,
    device: torch.device | str | None = None,
    checkpoint: PathLike | None = None,
    *,
    weighting: Weighting = 'free',
    regularization: float | None = None,
    recency: float = 1,
    progress: bool = True,
    distributed: bool = True,
) -> Recommender:
    r"""Learns to recommend items from the users' interactions with them.

    .. code-block:: python

        rec = wpm.fit_recommender('purchases.csv')
        rec.recommend('ann', k=10)

    It holds out some pairs, chooses the regularisation and the stopping point on them, and then
    trains on all pairs. A repeated pair counts once, and ratings are ignored.

    Args:
        data: The interactions. They may be a path or a DataFrame that
            :func:`~torch_geometric_wpm.io.read_interactions` reads, a
            :class:`~torch_geometric.data.HeteroData` such as its result, a list of
            :obj:`(user, item)` pairs, a scipy sparse matrix of users by items, or a :obj:`[2, n]`
            tensor. Users and items without names are named by their index. A tuple
            :obj:`(train, val)` of these supplies the validation pairs, which are not trained on.
        space (ProductSpace or str, optional): The space. A signature starts nearly flat, and
            learns its curvatures. A space is copied, and must have :obj:`p=2`.
            (default: :obj:`'(H16)^4'`)
        seed (int, optional): The random seed. The global random state is unchanged afterwards.
            (default: :obj:`0`)
        effort (float, optional): Scales the number of epochs. (default: :obj:`1`)
        device (torch.device or str, optional): The device of the training and of the result.
            (default: the CPU)
        checkpoint (str, optional): A file that is written every 30 seconds and when the run is
            interrupted. The same call then resumes from it. (default: :obj:`None`)
        weighting (str, optional): :obj:`'free'`, :obj:`'uniform'`, or :obj:`'gate'`, which reads
            the graph of the interactions. (default: :obj:`'free'`)
        regularization (float, optional): The penalty on each point's squared distance from the
            origin, relative to the root of the mean degree. Higher values recommend more popular
            items. (default: chosen on the validation pairs, starting from :obj:`1.1`)
        recency (float, optional): If the interactions have times, a user's latest one weighs
            :obj:`1 + recency` times as much as an old one. (default: :obj:`1`)
        progress (bool, optional): Whether a long run shows a progress bar. (default: :obj:`True`)
        distributed (bool, optional): Whether to share the work with the other processes of a
            :obj:`torchrun` launch, which must all make the same call. (default: :obj:`True`)
    """
    check_integer('seed', seed, 0)
    check_positive('effort', effort)
    check_weighting(weighting)
    check_number('recency', recency, 0)
    if regularization is not None:
        check_positive('regularization', regularization)
        regularization = float(regularization)
    if isinstance(data, tuple) and len(data) != 2:
        raise ValueError(f"A tuple as 'data' must be (train, val), got {len(data)} elements")

    with reset_torch_modes():
        device, space = resolve_device(device), _create_space(space)
        train = load_interactions(data[0] if isinstance(data, tuple) else data)
        sizes, validation = (len(train.users), len(train.items)), None
        if isinstance(data, tuple):
            validation = load_interactions(data[1]).renumber(train.users, train.items)
            known = KnownItems(train.pairs[0], train.pairs[1], *sizes)
            validation = remove_training_pairs(validation, known, 'validation')
        check_memory(
            4 * _TABLE_COPIES * space.dim * sum(sizes) + _BYTES_PER_PAIR * train.pairs.size(1),
            'Training on {:,} users and {:,} items'.format(*sizes),
            'Choose a smaller space, or remove rare users and items',
        )
        with seed_torch(seed):
            model = HyperML(*sizes, space, weighting, distance='chordal').float().to(device)

        geometry = str(space.signature), space.curvature.tolist(), space.learnable, weighting
        settings = sizes, geometry, int(seed), float(effort), regularization, float(recency)
        fingerprint = compute_fingerprint(settings, train.pairs, train.time, validation)
        workers = WorkerGroup(distributed)
        run = Run('fit_recommender', fingerprint, int(seed), checkpoint, progress, workers)
        regularization = Trainer(model, run, effort, regularization, recency).fit(train, validation)
        return Recommender(model, train.users, train.items, regularization)


def _create_space(space: SpaceLike | None) -> ProductSpace:
    if isinstance(space, ProductSpace):
        # Each trial resets the space, so its current curvatures must become the initial ones.
        return copy_space(space)
    signature = _DEFAULT_SIGNATURE if space is None else space
    return create_nearly_flat_space(signature, _EFFECTIVE_CURVATURE)
