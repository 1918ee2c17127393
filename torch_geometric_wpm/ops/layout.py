"""Moves values between the coordinates and the factors of a product space."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Group(NamedTuple):
    """Factors of one kind and dimension at equal intervals, which a kernel handles in one loop."""

    kind: str
    dim: int
    size: int
    first_factor: int
    first_coordinate: int
    factor_step: int = 0
    coordinate_step: int = 0


class Layout(NamedTuple):
    """The factors of a space. Points are `[..., dim]`, and values of factors `[..., num_factors]`.

    `kinds` has one letter for each factor, which bounds its curvature: H for κ ≤ 0, S for κ ≥ 0,
    E for κ = 0, and ? for any sign. The methods use no index tensor, which would need a copy to
    the device, and no matrix product, which autocast and TF32 would round.
    """

    kinds: str
    dims: tuple[int, ...]

    @property
    def has_sphere(self) -> bool:
        return 'S' in self.kinds or '?' in self.kinds

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        """The inner product in each factor."""
        return self.sum_coordinates(x * y)

    def sum_coordinates(self, x: Tensor) -> Tensor:
        return self._reduce(x, torch.sum)

    def square(self, x: Tensor) -> Tensor:
        return self.dot(x, x)

    def max_magnitude(self, x: Tensor) -> Tensor:
        """The largest absolute coordinate in each factor, without a gradient."""
        return self._reduce(x.detach().abs(), torch.amax)

    def sum_factors(self, values: Tensor) -> Tensor:
        return values.sum(-1, keepdim=True)

    def max_factors(self, values: Tensor) -> Tensor:
        """The largest value among the factors, without a gradient."""
        return values.detach().amax(-1, keepdim=True)

    def spread(self, values: Tensor) -> Tensor:
        """Each factor's value, at each of its coordinates."""
        runs = self._get_runs()
        parts = values.split([count for count, _ in runs], -1)
        return _concatenate([
            part.unsqueeze(-1).expand(*part.shape, dim).flatten(-2)
            for part, (_, dim) in zip(parts, runs, strict=True)
        ])  # fmt: skip

    def scale(self, x: Tensor, values: Tensor) -> Tensor:
        """Multiplies each factor by its value."""
        if len(self.dims) == 1:
            return x * values
        runs = self._get_runs()
        if len(runs) == 1:
            return (x.unflatten(-1, runs[0]) * values.unsqueeze(-1)).flatten(-2)
        return x * self.spread(values)

    def swap_pairs(self, x: Tensor) -> Tensor:
        """Swaps each factor's coordinates two by two. The last of an odd number stays."""
        parts = []
        for block in self._split_runs(x):
            pair_count = block.size(-1) // 2
            pairs = block[..., : 2 * pair_count].unflatten(-1, (pair_count, 2)).flip(-1)
            parts.append(torch.cat([pairs.flatten(-2), block[..., 2 * pair_count :]], -1))
        return _concatenate([part.flatten(-2) for part in parts])

    # The compiler evaluates the next three from `kinds`, and drops the branch that is not taken.

    def is_spherical(self, kappa: Tensor) -> Tensor:
        return kappa > 0

    def is_curved(self, kappa: Tensor) -> Tensor:
        return kappa != 0

    def simplify_flat(self, value: Tensor, flat_value: Tensor | float) -> Tensor:
        """Returns `value`, which must equal the cheaper `flat_value` in factors of kind E."""
        return value

    def group_factors(self) -> list[Group]:
        groups: list[Group] = []
        start = 0
        for factor, (kind, dim) in enumerate(zip(self.kinds, self.dims, strict=True)):
            for number, group in enumerate(groups):
                offsets = factor - group.first_factor, start - group.first_coordinate
                expected = group.size * group.factor_step, group.size * group.coordinate_step
                if group[:2] == (kind, dim) and (group.size == 1 or offsets == expected):
                    steps = offsets[0] // group.size, offsets[1] // group.size
                    groups[number] = Group(kind, dim, group.size + 1, *group[3:5], *steps)
                    break
            else:
                groups.append(Group(kind, dim, 1, factor, start))
            start += dim
        return groups

    def _get_runs(self) -> list[tuple[int, int]]:
        """The factor count and the dimension of each run of factors of equal dimension."""
        runs: list[tuple[int, int]] = []
        for dim in self.dims:
            count = runs.pop()[0] if runs and runs[-1][1] == dim else 0
            runs.append((count + 1, dim))
        return runs

    def _split_runs(self, x: Tensor) -> list[Tensor]:
        runs = self._get_runs()
        parts = x.split([count * dim for count, dim in runs], -1) if len(runs) > 1 else [x]
        return [part.unflatten(-1, run) for part, run in zip(parts, runs, strict=True)]

    def _reduce(self, x: Tensor, reduction: Callable[[Tensor, int], Tensor]) -> Tensor:
        return _concatenate([reduction(block, -1) for block in self._split_runs(x)])


def _concatenate(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
