"""The calls that embed a graph or a matrix of distances."""

import dataclasses
import os
from typing import Any, get_args

import torch
from torch_geometric.data import Data

from ..geometry import Signature, SpaceLike
from ..graph import edge_lengths
from ..io.convert import GraphLike, convert_to_data
from ..training import reset_torch_modes, resolve_device
from ..utils.archive import PathLike
from ..utils.validation import check_choice
from .candidates import list_candidate_spaces, select_candidate_spaces
from .inputs import build_adjacency, create_problem
from .matrix_input import read_distance_matrix
from .names import get_node_names
from .pipeline import check_options, fit_embedding, resolve_space
from .problem import Objective, Weighting
from .result import Embedding


def embed(
    data: GraphLike,
    space: SpaceLike | Signature | None = None,
    *,
    dim: int | None = None,
    p: float | None = None,
    weighting: Weighting = 'gate',
    objective: Objective = 'distortion',
    length_attr: str | None = 'edge_length',
    seed: int = 0,
    effort: float = 1.0,
    device: torch.device | str | None = None,
    progress: bool = True,
    checkpoint: PathLike | None = None,
    distributed: bool = True,
) -> Embedding:
    r"""Embeds a graph in a weighted product space, so that distances there match shortest paths.

    It fits the points, the curvatures and the weights, and needs no tuning. Edges are read as
    undirected, self-loops are dropped, and the shortest of repeated edges counts. Pairs that no
    path joins are ignored. Above 10,000 nodes no matrix of all distances is kept, and the
    metrics of the result are estimates.

    .. code-block:: python

        emb = wpm.embed(data, 'H5 x S5')  # in a given space
        emb = wpm.embed(data, dim=10)     # in the best that it finds of that dimension

    Args:
        data: The graph, as a :class:`~torch_geometric.data.Data`, a networkx graph, a SciPy
            sparse adjacency matrix, a DataFrame of edges or the path of an edge list.
        space (str or ProductSpace, optional): The factors. A :class:`ProductSpace` also gives
            :obj:`p` and, if it has :obj:`learnable=False`, the exact curvatures of the result.
        dim (int, optional): Without a space, the dimension of the spaces to choose among. For
            ranking they are a Euclidean and a hyperbolic one, each with a checkpoint of its own.
        p (float, optional): The norm that combines the factors. :obj:`p=2` keeps the choice to
            Riemannian products. (default: :obj:`2` with a space, any with :obj:`dim`)
        weighting (str, optional): :obj:`'gate'`, :obj:`'free'` or :obj:`'uniform'` for one weight
            of each factor, or :obj:`'node'` for weights of each node, which lower the distortion
            but give a distance that may break the triangle inequality.
            (default: :obj:`'gate'`)
        objective (str, optional): :obj:`'distortion'` for :math:`|d / d_G - 1|`,
            :obj:`'squared_distortion'` for the paper's :math:`|(d / d_G)^2 - 1|`,
            :obj:`'ranking'` to put each node's neighbours closest to it at the cost of the
            other distances, or :obj:`'balanced'` to weigh both aims.
            (default: :obj:`'distortion'`)
        length_attr (str, optional): The attribute with the edge lengths, or :obj:`None` to count
            hops. See :func:`~torch_geometric_wpm.graph.edge_lengths`.
            (default: :obj:`'edge_length'`, where it exists)
        seed (int, optional): Fixes the result. The global random state is unchanged.
            (default: :obj:`0`)
        effort (float, optional): Multiplies the work done. (default: :obj:`1.0`)
        device (torch.device or str, optional): Where the points and the gate train, and the result
            is stored. The search on a sample of the nodes runs on the CPU.
            (default: that of :obj:`data.edge_index`)
        progress (bool, optional): Whether long runs show a bar. (default: :obj:`True`)
        checkpoint (str, optional): A file that the run is saved to every half minute and when it
            is interrupted. The same call then resumes from it. (default: :obj:`None`)
        distributed (bool, optional): Whether to share the work with the other processes of a
            :obj:`torchrun` launch, which must all make the same call. (default: :obj:`True`)
    """
    check_options(space, dim, weighting, seed, effort)
    check_choice('objective', objective, get_args(Objective))
    with reset_torch_modes():
        data = convert_to_data(data, length_attr=length_attr)
        adjacency, names = build_adjacency(data, length_attr), get_node_names(data)
        device = resolve_device(data.edge_index.device if device is None else device)
        unit_space, fixed_space = resolve_space(f'E{dim}' if space is None else space, p)
        spaces = [unit_space]
        if dim is not None and objective == 'ranking':
            return _select_ranking_space(
                data, dim, checkpoint, weighting=weighting, length_attr=length_attr, seed=seed,
                effort=effort, device=device, progress=progress, distributed=distributed,
            )  # fmt: skip
        if dim is not None:
            graph = data.edge_index, edge_lengths(data, length_attr), adjacency.num_nodes
            spaces = select_candidate_spaces(int(dim), p, *graph)
        problem = create_problem(
            adjacency, spaces, fixed_space, weighting, objective, seed, effort, device, distributed
        )
        fields = fit_embedding(problem, device, 'embed', seed, progress, checkpoint)
        return Embedding(**fields, node_names=names, length_attr=length_attr).to(device)


def embed_distances(
    matrix: Any,
    space: SpaceLike | Signature | None = None,
    dim: int | None = None,
    *,
    p: float | None = None,
    weighting: Weighting = 'free',
    objective: Objective = 'distortion',
    seed: int = 0,
    effort: float = 1.0,
    device: torch.device | str | None = None,
    progress: bool = True,
    checkpoint: PathLike | None = None,
    distributed: bool = True,
) -> Embedding:
    r"""Embeds items so that their distances match a matrix, which need not obey the triangle
    inequality.

    NaN or :obj:`inf` marks a missing pair, and an entry that is given in one direction serves
    both. A distance of 0 has no relative error and is not fitted, but items with equal rows get
    the same point. The edges of the result are a minimum spanning tree, and its mean average
    precision is that of each item's 10 nearest neighbours.

    .. code-block:: python

        emb = wpm.embed_distances(scipy.spatial.distance.pdist(features), 'H3')

    Args:
        matrix: A square array or tensor, a condensed one as from
            :func:`scipy.spatial.distance.pdist`, or a DataFrame, whose labels become the names.
        space (str or ProductSpace, optional): The factors.
        dim (int, optional): Without a space, the dimension of the spaces to choose among.
        weighting (str, optional): As in :func:`embed`, where a gate reads the spanning tree.
            (default: :obj:`'free'`)
        objective (str, optional): :obj:`'distortion'` or :obj:`'squared_distortion'`.
            (default: :obj:`'distortion'`)
        device (torch.device or str, optional): Where the points train and are stored.
            (default: that of a tensor, and else the CPU)

    The other arguments are those of :func:`embed`.
    """
    check_options(space, dim, weighting, seed, effort)
    check_choice('objective', objective, ('distortion', 'squared_distortion'))
    with reset_torch_modes():
        device = matrix.device if device is None and torch.is_tensor(matrix) else device
        device = resolve_device(device)
        unit_space, fixed_space = resolve_space(f'E{dim}' if space is None else space, p)
        spaces = [unit_space] if dim is None else list_candidate_spaces(int(dim), p)
        matrix, names = read_distance_matrix(matrix)
        problem = create_problem(
            matrix, spaces, fixed_space, weighting, objective, seed, effort, device, distributed
        )
        fields = fit_embedding(problem, device, 'embed_distances', seed, progress, checkpoint)
        return Embedding(**fields, node_names=names, fits_matrix=True).to(device)


def _select_ranking_space(
    data: Data, dim: int, checkpoint: PathLike | None, **options: Any
) -> Embedding:
    """Distortion is a poor predictor of mAP, so two spaces are fitted in full."""
    results = []
    for name in f'E{dim}', f'H{dim}':
        path = None if checkpoint is None else f'{os.fspath(checkpoint)}.{name}'
        results.append(embed(data, name, objective='ranking', checkpoint=path, **options))
        if results[-1].mean_average_precision == 1:
            break
    results.sort(key=lambda emb: -emb.mean_average_precision)
    trials = [emb.trials[0]._replace(loss=1 - emb.mean_average_precision) for emb in results]
    return dataclasses.replace(results[0], trials=trials)
