"""Gromov's δ-hyperbolicity."""

from dataclasses import dataclass

from torch import Tensor

from ..utils.validation import check_number
from .adjacency import MAX_NODES, Adjacency
from .diameter import compute_diameter_bounds
from .four_point import compute_gap_bounds, estimate_search_work

MAX_WORK = 10**12
MAX_MEMORY = 2**30

_MIN_DIAMETER_SEARCHES = 32
_DIAMETER_WORK_FRACTION = 0.25


@dataclass(frozen=True)
class Hyperbolicity:
    r"""The bounds that :func:`hyperbolicity` computed, in the unit of the edge lengths.

    Args:
        delta (float): :math:`\delta` if :attr:`exact`, and otherwise a lower bound.
        upper (float): An upper bound on :math:`\delta`.
        witness ((int, int, int, int), optional): Four nodes that attain :obj:`delta`, in
            ascending order, or :obj:`None` if it is 0.
        diameter (float): The largest finite distance, or a lower bound on it.
        diameter_upper (float): An upper bound on that distance.
    """

    delta: float
    upper: float
    witness: tuple[int, ...] | None
    diameter: float
    diameter_upper: float

    @property
    def exact(self) -> bool:
        r"""Whether the bounds on :math:`\delta` are equal."""
        return self.delta == self.upper

    @property
    def relative(self) -> float:
        r""":math:`2\delta / \mathrm{diameter}`, from 0 for a tree to 1 for a square grid. It is a
        lower bound unless the bounds on both are equal."""
        return 2 * self.delta / self.diameter_upper if self.delta else 0.0


def hyperbolicity(
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    *,
    max_work: float = MAX_WORK,
    max_memory: float = MAX_MEMORY,
) -> Hyperbolicity:
    r"""Returns the four-point :math:`\delta`, which measures how far a graph is from a tree.

    It is half the largest difference between the two larger of

    .. math::
        d(x,y) + d(v,w), \quad d(x,v) + d(y,w), \quad d(x,w) + d(y,v)

    over any four nodes of one component. It is exact unless a limit is reached; the result then
    contains proven bounds, and :obj:`exact` is false unless they are equal.

    Args:
        edge_index (torch.Tensor): The edges, read as undirected.
        edge_weight (torch.Tensor, optional): Their lengths, not strengths. (default: :obj:`None`)
        num_nodes (int, optional): The number of nodes. (default: the largest id plus one)
        max_work (float, optional): The budget of the exact search, in bytes of distances read, so
            that results do not depend on the machine. :obj:`math.inf` disables the limit.
            (default: :obj:`10**12`)
        max_memory (float, optional): The bytes that the matrices of one biconnected block may
            take: 3 for each pair of nodes, or 9 with lengths. (default: :obj:`2**30`)
    """
    check_budget(max_work, max_memory)
    adjacency = Adjacency.from_edge_index(edge_index, edge_weight, num_nodes)
    delta, upper, witness = compute_delta_bounds(adjacency, max_work, max_memory)
    max_searches = min(
        _DIAMETER_WORK_FRACTION * max_work / estimate_search_work(adjacency), MAX_NODES
    )
    adjacency, unit = adjacency.rescaled()
    diameter = compute_diameter_bounds(adjacency, max(int(max_searches), _MIN_DIAMETER_SEARCHES))
    return Hyperbolicity(delta, upper, witness, diameter[0] * unit, diameter[1] * unit)


def compute_delta_bounds(
    adjacency: Adjacency, max_work: float, max_memory: float
) -> tuple[float, float, tuple[int, ...] | None]:
    """Returns the first three fields of `Hyperbolicity`."""
    adjacency, unit = adjacency.rescaled()
    gap = compute_gap_bounds(adjacency, max_work, max_memory)
    witness = None if gap.witness is None else tuple(sorted(gap.witness.tolist()))
    return gap.lower * unit / 2, gap.upper * unit / 2, witness


def check_budget(max_work: float, max_memory: float) -> None:
    check_number('max_work', max_work, 0, finite=False)
    check_number('max_memory', max_memory, 0, finite=False)
