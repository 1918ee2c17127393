import warnings

import numpy as np
import torch

from ..geometry import ProductSpace, Signature, SpaceLike
from ..graph.closure import Closure, compute_closure
from ..io.convert import GraphLike
from ..training import resolve_device
from ..utils.archive import PathLike
from ..utils.modes import cpu_by_default
from ..utils.validation import check_integer
from .fit import FitOptions, fit_hierarchy, read_hierarchy
from .result import HierarchyEmbedding

_DEFAULT_DIM = 10


def embed_hierarchy(
    data: GraphLike,
    space: SpaceLike | Signature | None = None,
    dim: int | None = None,
    *,
    reverse: bool = False,
    seed: int = 0,
    effort: float = 1.0,
    device: torch.device | str | None = None,
    progress: bool = True,
    checkpoint: PathLike | None = None,
) -> HierarchyEmbedding:
    r"""Embeds a hierarchy, so that the nodes closest to each node are its ancestors, and the
    more specific ones tend to come first.

    The input may be a tree, a forest, a directed acyclic graph or a transitive closure: the result
    depends only on the closure and the order of the nodes. A cycle raises a :class:`ValueError`
    that names its nodes. Time and memory are linear in the size of the closure.

    .. code-block:: python

        emb = wpm.embed_hierarchy('taxonomy.csv', dim=5)
        emb.predict_ancestors('dog', k=3)

    Args:
        data: Edges from a child to its parent, in any form that
            :func:`~torch_geometric_wpm.io.convert_to_data` takes. Self-loops, lengths and weights
            are ignored.
        space (str or ProductSpace, optional): The factors. A :class:`ProductSpace` also gives
            :obj:`p` and the curvatures. (default: one hyperbolic factor)
        dim (int, optional): Without a space, the dimension of that factor. (default: :obj:`10`)
        reverse (bool, optional): Whether the edges run from a parent to its child instead, as in
            the trees of networkx. (default: :obj:`False`)
        seed (int, optional): Fixes the result. The global random state is unchanged.
            (default: :obj:`0`)
        effort (float, optional): Multiplies the number of steps. (default: :obj:`1.0`)
        device (torch.device or str, optional): Where the points train, and the result is stored.
            (default: that of :obj:`data.edge_index`)
        progress (bool, optional): Whether long runs show a bar. (default: :obj:`True`)
        checkpoint (str, optional): A file that the run is saved to every half minute and when it
            is interrupted. The same call then resumes from it. (default: :obj:`None`)
    """
    with cpu_by_default():
        space = _create_space(space, dim)
        edge_index, num_nodes, node_names = read_hierarchy(data, reverse)
    device = resolve_device(edge_index.device if device is None else device)
    closure = compute_closure(edge_index, num_nodes, node_names)
    if not closure.pairs.size:
        raise ValueError("The hierarchy is empty: no edge of 'edge_index' joins two nodes")
    _warn_if_reversed(closure, reverse)
    options = FitOptions(seed, effort, device, progress, checkpoint)
    return HierarchyEmbedding(node_names=node_names, **fit_hierarchy(closure, space, None, options))


def _create_space(space: SpaceLike | Signature | None, dim: int | None) -> ProductSpace:
    if space is not None and dim is not None:
        raise ValueError("Give a 'space', such as 'H5 x H5', or a 'dim', but not both")
    if space is None:
        check_integer('dim', dim := _DEFAULT_DIM if dim is None else dim, 1)
        space = f'H{dim}'
    if not isinstance(space, ProductSpace):
        space = ProductSpace(space)
    curvature = space.curvature.detach().cpu().double()
    return ProductSpace(space.signature, curvature, learnable=False, p=space.p).double()


def _warn_if_reversed(closure: Closure, reverse: bool) -> None:
    children, parents = closure.direct_edges
    root_count = np.setdiff1d(parents, children).size
    leaf_count = np.setdiff1d(children, parents).size
    if root_count > 3 * leaf_count:
        warnings.warn(
            f'The hierarchy has more roots ({root_count:,}) than leaves ({leaf_count:,}), so '
            f'its edges may have the wrong direction. If so, pass reverse={not reverse}',
            stacklevel=3,
        )
