"""Distances with weights for each point, against the sum that defines them."""

import math

import pytest
import torch
from torch.testing import assert_close

import torch_geometric_wpm as wpm


def create_inputs(space, count):
    points = space.expmap0(torch.randn(count, space.dim) * 0.4).detach()
    return points.requires_grad_(), torch.randn(count, space.num_factors).softmax(
        1
    ).requires_grad_()


def compute_expected(space, x, y, x_weight, y_weight):
    parts = space.factor_dist2(x[:, None].double(), y.double())
    terms = ((x_weight[:, None] * y_weight).sqrt() * parts).sqrt()
    return terms.norm(space.p, dim=-1).float()


@pytest.mark.parametrize('p', [2, math.inf])
@pytest.mark.parametrize('method', ['dist', 'cdist', 'edge_dist', 'distortion_loss'])
def test_values_and_gradients(method, p):
    space = wpm.ProductSpace('H2 x S3 x E1', learnable=False, p=p)
    (x, x_weight), (y, y_weight) = create_inputs(space, 5), create_inputs(space, 7)
    expected, pair = compute_expected(space, x, y, x_weight, y_weight), (x_weight, y_weight)
    if method == 'dist':
        actual = space.dist(x[:, None], y, node_weight=(x_weight[:, None], y_weight))
    elif method == 'cdist':
        actual = space.cdist(x, y, node_weight=pair)
    elif method == 'edge_dist':
        actual = space.edge_dist(x, y, torch.ones(5, 7).nonzero().T, node_weight=pair).view(5, 7)
    else:
        target = torch.rand(5, 7) + 0.5
        actual = space.distortion_loss(x, y, target, node_weight=pair)
        expected = (expected / target - 1).abs().mean()
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    grads = [torch.autograd.grad(each.sum(), (x, y, *pair)) for each in (actual, expected)]
    assert_close(*grads, rtol=1e-3, atol=1e-4)


def test_equal_rows_act_as_one_weight_and_zeros_have_finite_gradients():
    space, weight = wpm.ProductSpace('H2 x S3 x E1'), torch.tensor([0.0, 0.25, 0.75])
    x, node_weight = create_inputs(space, 6)[0], weight.repeat(6, 1).requires_grad_()
    dist = space.cdist(x, x, node_weight=node_weight)
    assert_close(dist, space.cdist(x, x, weight))
    assert torch.autograd.grad(dist.sum(), node_weight)[0].isfinite().all()


@pytest.mark.parametrize(
    'options, message',
    [
        ({'node_weight': torch.ones(5, 2)}, r'shape \[6, 2\]'),
        ({'node_weight': -torch.ones(6, 2)}, 'node_weight'),
        ({'node_weight': torch.ones(6, 2), 'weight': torch.ones(2)}, 'only one'),
    ],
)
def test_bad_node_weights(options, message):
    space, x = wpm.ProductSpace('H2 x S1'), torch.zeros(6, 3)
    for method in space.dist, space.cdist:
        with pytest.raises(ValueError, match=message):
            method(x, x, **options)
