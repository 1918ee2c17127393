"""The space under geoopt's wrappers and sparse optimisers."""

import math

import geoopt
import pytest
import torch
from torch.testing import assert_close

from torch_geometric_wpm import ProductSpace


def test_scaled_multiplies_every_distance():
    space = ProductSpace('H2 x S2')
    scaled = geoopt.Scaled(space, 3.0)
    x, y = torch.rand(2, 5, 4) / 3
    edge_index, target = torch.randint(5, (2, 9)), torch.rand(5, 5) + 1
    for name, arguments, power in [
        ('dist', (x, y), 1),
        ('dist2', (x, y), 2),
        ('factor_dist2', (x, y), 2),
        ('cdist', (x, y), 1),
        ('edge_dist', (x, y, edge_index), 1),
    ]:
        assert_close(getattr(scaled, name)(*arguments), 3**power * getattr(space, name)(*arguments))
    assert_close(scaled.cdist(x, y, squared=True), 9 * space.cdist(x, y, squared=True))
    assert_close(scaled.distortion_loss(x, y, target), space.distortion_loss(x, y, target / 3))
    assert_close(scaled.norm(x, scaled.logmap(x, y)), scaled.dist(x, y))
    assert_close(scaled.expmap(x, scaled.logmap(x, y)), y)
    assert_close(scaled.logmap0(x), scaled.logmap(torch.zeros(4), x))
    assert_close(scaled.expmap0(scaled.logmap0(x)), x)


@pytest.mark.parametrize(
    'cls', [geoopt.optim.SparseRiemannianSGD, geoopt.optim.SparseRiemannianAdam]
)
def test_sparse_optimizers_keep_all_points_in_a_shrinking_ball(cls):
    space = ProductSpace('H2')
    x = geoopt.ManifoldParameter(torch.tensor([[0.1, 0], [0.2, 0.1], [0, 0.99]]), manifold=space)
    optimizers = cls([x], lr=0.01), torch.optim.Adam(space.parameters(), 1.0)
    for _ in range(5):
        x.grad = None
        rows = torch.nn.functional.embedding(torch.tensor([0, 1]), x, sparse=True)
        (space.dist(*rows) + 1e9 * space.curvature.sum()).backward()
        for optimizer in optimizers:
            optimizer.step()
            assert space.check_point_on_manifold(x)
    assert space.curvature < -10
    assert x[2].norm().item() == pytest.approx(1 / math.sqrt(-space.curvature.item()), rel=1e-4)
