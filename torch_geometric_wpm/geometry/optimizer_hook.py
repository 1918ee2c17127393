"""Keeps the points of geoopt's optimisers inside their ball when a curvature step shrinks it.

Those optimisers project a point when they move it, but the curvature may move afterwards, even
under another optimiser, and the sparse ones move only some rows. So all points are projected
after every step of their curvature.
"""

import functools
import weakref
from typing import Any

import torch
from geoopt import ManifoldParameter, ManifoldTensor
from torch.optim.optimizer import register_optimizer_step_post_hook

_tracked_points: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@functools.cache
def register_hook() -> None:
    register_optimizer_step_post_hook(_project_points)


@torch.no_grad()
def _project_points(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    stepped = {id(tensor): tensor for group in optimizer.param_groups for tensor in group['params']}
    new_keys = set()
    for key, tensor in stepped.items():
        if isinstance(tensor, ManifoldParameter | ManifoldTensor) and key not in _tracked_points:
            _tracked_points[key] = tensor
            new_keys.add(key)
    for key, points in list(_tracked_points.items()):
        # The space may be inside a `geoopt.Scaled` or a `geoopt.ProductManifold`.
        spaces = [each for each in points.manifold.modules() if hasattr(each, 'curvature_operand')]
        if any(key in new_keys or id(space.log_scale) in stepped for space in spaces):
            points.proj_()
