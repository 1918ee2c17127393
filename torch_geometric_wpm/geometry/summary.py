"""The per-factor statistics in the `repr` of a result."""

import math

from torch import Tensor

from .space import ProductSpace


def compute_factor_shares(weighted_dist2: Tensor, p: float) -> Tensor:
    """`compute_pair_shares`, averaged over the pairs."""
    return compute_pair_shares(weighted_dist2, p).mean(0)


def compute_pair_shares(weighted_dist2: Tensor, p: float) -> Tensor:
    """Each factor's fraction of the p-th power of each distance. `weighted_dist2` contains the
    weighted squared distances, `[num_pairs, num_factors]`."""
    ratio = (weighted_dist2 / weighted_dist2.amax(1, keepdim=True)).nan_to_num(1)
    terms = (ratio == 1).to(ratio) if p == math.inf else ratio ** (p / 2)
    return terms / terms.sum(1, keepdim=True)


def format_factor_table(space: ProductSpace, weight: Tensor, share: Tensor) -> list[str]:
    curvature = space.curvature
    columns = weight, curvature, (curvature / weight).where(curvature != 0, 0), share
    rows = zip(space.signature.names, *columns, strict=True)
    return [
        'factor  weight   curvature  effective curvature   share',
        *('{:<6}{:8.3f}{:12.4g}{:21.4g}{:8.1%}'.format(*row) for row in rows),
    ]


def format_space_name(signature: object, p: float) -> str:
    return f'{signature}' if p == 2 else f'{signature} with p={p:g}'
