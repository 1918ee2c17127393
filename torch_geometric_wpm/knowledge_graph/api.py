import dataclasses
from typing import Any

import torch
from torch import Tensor

from ..datasets.splits import sample_removable_triples
from ..geometry import SpaceLike
from ..nn.kge.product_affine import ProductAffine
from ..nn.kge.triples import drop_duplicate_triples, to_columns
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
from ..utils.validation import check_integer, check_positive
from .inputs import Columns, convert_training_data
from .result import KnowledgeGraphEmbedding
from .settings import DEFAULT_DIM, Settings, create_space, list_settings, prefers_sparse_gradients
from .training import train_model

_MAX_VALIDATION_TRIPLES, _MIN_VALIDATION_TRIPLES = 1_000, 10
# The fraction that is held out if the final model trains on it after all, and if it does not.
_TRIAL_FRACTION, _VALIDATION_FRACTION = 0.2, 0.02
_TABLE_COPIES, _BYTES_PER_TRIPLE = 6, 300


def fit_knowledge_graph(
    data: Any,
    space: SpaceLike | None = None,
    seed: int = 0,
    effort: float = 1,
    device: torch.device | str | None = None,
    checkpoint: PathLike | None = None,
    *,
    columns: Columns = None,
    link_rules: bool = True,
    progress: bool = True,
    distributed: bool = True,
) -> KnowledgeGraphEmbedding:
    r"""Learns to complete a knowledge graph, with a :class:`~torch_geometric_wpm.nn.ProductAffine`
    whose settings follow from the size of the data and from validation triples.

    .. code-block:: python

        kg = wpm.fit_knowledge_graph('triples.csv')
        kg.predict_tails('aspirin', 'treats', k=10)

    Args:
        data: The triples: a path or a DataFrame that :func:`~torch_geometric_wpm.io.read_triples`
            reads, a :class:`~torch_geometric.data.Data` with :obj:`edge_index` and
            :obj:`edge_type`, or a list or array of :obj:`(head, relation, tail)` names. Without
            names, ids are named by their digits. A pair :obj:`(train, val)` of these supplies the
            validation triples, which are never trained on, and are ignored if they have a name that
            :obj:`train` lacks. A repeated triple counts once.
        space (ProductSpace or str, optional): The space. A signature starts nearly flat, and learns
            its curvatures. A space is copied. (default: hyperbolic factors of 64 dimensions in all)
        seed (int, optional): The random seed. The global random state is unchanged afterwards.
            (default: :obj:`0`)
        effort (float, optional): Scales the number of epochs. (default: :obj:`1`)
        device (torch.device or str, optional): The device of the training and of the result.
            (default: the CPU)
        checkpoint (str, optional): A file that is written every 30 seconds and when the run is
            interrupted. The same call then resumes from it. (default: :obj:`None`)
        columns (tuple, optional): The head, relation and tail column of a table, by heading or by
            index. (default: inferred)
        link_rules (bool, optional): Whether to call
            :meth:`~torch_geometric_wpm.nn.ProductAffine.fit_link_rules`. Without it, scores depend
            on the embedding alone. (default: :obj:`True`)
        progress (bool, optional): Whether a long run shows a progress bar. (default: :obj:`True`)
        distributed (bool, optional): Whether to share the work with the other processes of a
            :obj:`torchrun` launch, which must all make the same call. (default: :obj:`True`)
    """
    check_integer('seed', seed, 0)
    check_positive('effort', effort)
    with reset_torch_modes():
        seed, device = int(seed), resolve_device(device)
        space = None if space is None else create_space(space)
        named, given_val = convert_training_data(data, columns)
        triples = drop_duplicate_triples(named.triples)
        sizes = len(named.entities), len(named.relations)
        if triples.size(1) == 0:
            raise ValueError("'data' has no training triples")
        dim = DEFAULT_DIM if space is None else space.dim
        check_memory(
            4 * _TABLE_COPIES * dim * sizes[0] + _BYTES_PER_TRIPLE * triples.size(1),
            f'Training on {sizes[0]:,} entities and {triples.size(1):,} triples',
            'Choose a smaller space, or remove rare entities',
        )
        candidates = list_settings(triples, dim, effort)
        if given_val is None:
            known = triples
            train, val = _hold_out_triples(triples, len(candidates) > 1, seed)
        else:
            known = drop_duplicate_triples(torch.cat([triples, given_val], 1))
            train, val = triples, _sample_triples(known[:, triples.size(1) :], seed)

        geometry = space and (str(space.signature), space.curvature.tolist(), space.learnable)
        fingerprint = compute_fingerprint((sizes, geometry, seed, candidates), train, val)
        workers = WorkerGroup(distributed)
        run = Run('fit_knowledge_graph', fingerprint, seed, checkpoint, progress, workers)

        def fit_model(
            run: Run, settings: Settings, triples: Tensor, val: Tensor | None
        ) -> tuple[float, ProductAffine]:
            with seed_torch(seed):
                model_space = create_space(space or settings.signature)
                sparse = prefers_sparse_gradients(sizes[0], device)
                model = ProductAffine(*sizes, model_space, sparse=sparse, **settings.model_options)
            model.float().to(device).set_graph(triples[::2])
            history = train_model(run, model, settings.schedule, triples.to(device), val)
            if link_rules:
                model.fit_link_rules(to_columns(triples), None if val is None else to_columns(val))
            return history.best_score or 0, model

        if val.size(1) < _MIN_VALIDATION_TRIPLES:  # Too few to choose anything by.
            model = fit_model(run, candidates[0], triples, None)[1]
        elif len(candidates) == 1:
            model = fit_model(run, candidates[0], train, val)[1]
        else:  # A trial takes seconds, so a resumed run repeats it.
            trial_run = dataclasses.replace(run, checkpoint=None, label='Comparing settings')
            trials = [(*fit_model(trial_run, each, train, val), each) for each in candidates]
            _, model, settings = max(trials, key=lambda trial: trial[0])
            if given_val is None or checkpoint is not None:
                coefficients = model.link_rules.coefficients
                model = fit_model(run, settings, triples, None if given_val is None else val)[1]
                model.link_rules.coefficients = coefficients
        if link_rules and given_val is None:
            model.link_rules.index.set_triples(triples)
        return KnowledgeGraphEmbedding(model, named.entities, named.relations, to_columns(known))


def _hold_out_triples(triples: Tensor, has_trials: bool, seed: int) -> tuple[Tensor, Tensor]:
    count = int((_TRIAL_FRACTION if has_trials else _VALIDATION_FRACTION) * triples.size(1))
    index = sample_removable_triples(triples, seed)[: min(count, _MAX_VALIDATION_TRIPLES)]
    is_train = torch.ones(triples.size(1), dtype=torch.bool).index_fill_(0, index, False)
    return triples[:, is_train], triples[:, index]


def _sample_triples(triples: Tensor, seed: int) -> Tensor:
    order = torch.randperm(triples.size(1), generator=torch.Generator().manual_seed(seed % 2**63))
    return triples[:, order[:_MAX_VALIDATION_TRIPLES]]
