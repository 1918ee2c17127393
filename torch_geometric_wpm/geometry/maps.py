"""The maps of `ProductSpace` that combine several operators or change the number of coordinates."""

import torch
from torch import Tensor

from .. import ops
from ..ops import Curvature, Layout


def follow_geodesic(
    t: Tensor | float, x: Tensor, y: Tensor, kappa: Curvature, layout: Layout
) -> Tensor:
    if isinstance(t, Tensor) and t.dim() and t.size(-1) != 1:
        raise ValueError(f"'t' must be a number or have shape [..., 1], got {list(t.shape)}")
    return ops.expmap(x, t * ops.logmap(x, y, kappa, layout), kappa, layout)


def multiply_matrix(matrix: Tensor, x: Tensor, kappa: Curvature, layout: Layout) -> Tensor:
    dim, is_product = x.size(-1), len(layout.dims) > 1
    if matrix.dim() < 2 or matrix.size(-1) != dim or (is_product and matrix.size(-2) != dim):
        rows = dim if is_product else 'out_dim'
        raise ValueError(f"'matrix' must have shape [..., {rows}, {dim}], got {list(matrix.shape)}")
    v = ops.logmap0(x, kappa, layout)
    dtype = torch.promote_types(v.dtype, matrix.dtype)
    with torch.autocast(x.device.type, enabled=False):
        v = (v.to(dtype).unsqueeze(-2) @ matrix.to(dtype).mT).squeeze(-2)
    return ops.expmap0(v, kappa, layout if is_product else Layout(layout.kinds, (v.size(-1),)))


def convert_to_ambient(x: Tensor, kappa: Curvature, layout: Layout) -> Tensor:
    spatial, last = ops.ambient_spatial(x, kappa, layout), ops.ambient_last(x, kappa, layout)
    pairs = zip(spatial.split(layout.dims, -1), last.split(1, -1), strict=True)
    return torch.cat([part for pair in pairs for part in pair], -1)


def convert_from_ambient(z: Tensor, kappa: Curvature, layout: Layout) -> Tensor:
    sizes = [size for dim in layout.dims for size in (dim, 1)]
    if z.shape[-1:] != (sum(sizes),):
        raise ValueError(
            f"'z' must have shape [..., {sum(sizes)}], with one more coordinate for each factor, "
            f'got {list(z.shape)}'
        )
    parts = z.split(sizes, -1)
    return ops.from_ambient(torch.cat(parts[::2], -1), torch.cat(parts[1::2], -1), kappa, layout)
