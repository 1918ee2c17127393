"""Starts users and items at the leading singular vectors of their interaction matrix."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn._edges import sum_messages
from ..nn.models._seen_items import SeenItems

_POWER_ITERATIONS, _EXTRA_RANK = 3, 16
_DEGREE_OFFSET, _DEGREE_POWER = 3, -0.4
_MAX_ROW_SCALE = 2  # In sparse data, some singular vectors concentrate on a few rows.
_NOISE = 0.1  # Relative. It gives a gradient to dimensions beyond the rank of the matrix.


def compute_spectral_points(seen: SeenItems, dim: int) -> tuple[Tensor, Tensor]:
    """Coordinates of users and of items, each with a mean square of about 1 over the pairs."""
    user, item = seen.to_edge_index()
    degrees = seen.degree, item.bincount(minlength=seen.num_items)
    user_scale, item_scale = (
        (degree[:, None] + _DEGREE_OFFSET) ** _DEGREE_POWER for degree in degrees
    )

    def multiply(x: Tensor) -> Tensor:
        return sum_messages(x * item_scale, None, item, user, seen.num_keys).mul_(user_scale)

    def multiply_transposed(x: Tensor) -> Tensor:
        return sum_messages(x * user_scale, None, user, item, seen.num_items).mul_(item_scale)

    right = torch.randn(seen.num_items, min(dim + _EXTRA_RANK, seen.num_items)).to(item_scale)
    for _ in range(_POWER_ITERATIONS):
        right = torch.linalg.qr(multiply_transposed(multiply(right))).Q.contiguous()
    left = multiply(right)
    squares, rotation = torch.linalg.eigh(left.T @ left)
    # The first vector is the popularity, which the bias holds.
    root = squares.flip(0)[1 : dim + 1].clamp_min(1e-6) ** 0.25
    rotation = rotation.flip(1)[:, 1 : dim + 1]
    order = torch.randperm(dim, device=item.device)  # So that the factors start equally strong.
    results = []
    tables = left @ (rotation / root) * user_scale, right @ (rotation * root) * item_scale
    for table, degree in zip(tables, degrees, strict=True):
        table = F.pad(table, (0, dim - table.size(1)))[:, order]
        mean_square = table.square().mean(1).dot(degree / degree.sum())
        table = (table * (mean_square + 1e-12).rsqrt()).renorm(2, 0, _MAX_ROW_SCALE * dim**0.5)
        results.append(table + _NOISE * torch.randn_like(table))
    return results[0], results[1]
