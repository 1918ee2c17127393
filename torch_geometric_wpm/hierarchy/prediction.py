"""The search for a node's closest possible ancestors. It uses NumPy, since a query would otherwise
consist of the overhead of torch's calls."""

import math

import numpy as np
from scipy.spatial.distance import cdist
from torch import Tensor

from ..geometry import ProductSpace
from ..graph.closure import Closure, compute_indptr
from ..ops.reference.stereographic import conformal_factor


class AncestorSearch:
    def __init__(
        self, closure: Closure, points: Tensor, space: ProductSpace, weight: Tensor
    ) -> None:
        nodes, self._ancestors = closure.pairs
        order = self._ancestors.argsort()
        self._descendants = nodes[order]
        self._ancestor_indptr = compute_indptr(nodes, closure.num_nodes)
        self._descendant_indptr = compute_indptr(self._ancestors[order], closure.num_nodes)
        self._geometry, self._chord_scale = (points, space, weight), None
        if space.num_factors == 1 and (kappa := float(space.curvature[0])) < 0:
            self._points = points.numpy(force=True)
            scale = conformal_factor(points, space.curvature, space.layout).rsqrt()
            self._chord_scale = scale[:, 0].numpy(force=True) * (-kappa) ** 0.25
            self._length_unit = 2 * math.sqrt(float(weight[0]) / -kappa)

    def find_closest(self, node: int, k: int, exclude_known: bool) -> tuple[list[int], list[float]]:
        """The indices and the distances of at most `k` candidates, the closest first."""
        keys, scale = self._compute_keys(node), self._chord_scale
        keys[node] = np.inf
        keys[self._descendants[slice(*self._descendant_indptr[node : node + 2])]] = np.inf
        if exclude_known:
            keys[self._ancestors[slice(*self._ancestor_indptr[node : node + 2])]] = np.inf
        closest = keys.argpartition(min(k, len(keys) - 1))[:k]
        closest = closest[keys[closest].argsort()]
        closest = closest[keys[closest] < np.inf]
        dist = keys[closest]
        if scale is not None:
            dist = self._length_unit * np.arcsinh(dist * scale[node])
        return closest.tolist(), dist.tolist()

    def _compute_keys(self, node: int) -> np.ndarray:
        """The scaled chords in a single hyperbolic factor, and otherwise the distances."""
        if self._chord_scale is not None:
            return cdist(self._points[node : node + 1], self._points)[0] * self._chord_scale
        points, space, weight = self._geometry
        return space.cdist(points[node : node + 1], points, weight)[0].numpy(force=True)
