from typing import Any, Protocol

from torch import Tensor

from ...geometry import ProductSpace


class Plottable(Protocol):
    """What a plot reads of an `Embedding`, whose module imports this package. A hierarchy also has
    `depth`."""

    points: Tensor
    space: ProductSpace
    weight: Tensor
    share: Tensor
    distortion: float
    mean_average_precision: float
    estimated: bool
    node_names: list[str] | None
    edge_index: Tensor
    sampled_distances: Tensor
    node_weight: Tensor | None

    @property
    def dominant_factor(self) -> Tensor: ...

    def index(self, nodes: Any) -> Tensor: ...

    def to(self, device: str) -> 'Plottable': ...


def get_node_names(emb: Plottable) -> list[str]:
    return emb.node_names or list(map(str, range(len(emb.points))))


def is_hierarchy(emb: Plottable) -> bool:
    return hasattr(type(emb), 'depth')
