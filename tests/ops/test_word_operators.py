"""Known values of the operators of word embeddings."""

import math

import pytest
import torch
from torch.nn.functional import logsigmoid
from torch.testing import assert_close

import torch_geometric_wpm as wpm
from torch_geometric_wpm import ops


@pytest.mark.parametrize('backend', ['cpu', 'reference'])
def test_points_are_clamped_to_the_limits_of_training(backend):
    space = wpm.ProductSpace('H1 x S1 x E1', [-4.0, 4.0, 0.0], learnable=False)
    points = torch.tensor([[0.25, 4.0, 1e3], [-3.0, 1.0, 0.0], [1.0, -50.0, 1.0]])
    with wpm.use_backend(backend):
        actual = ops.clamp_points(points, space.curvature, space.layout, index=[torch.arange(3)])
    edge = math.sqrt(0.9999) / 2
    expected = torch.tensor([[0.25, 4.0, 1e3], [-edge, 1.0, 0.0], [edge, -5.0, 1.0]])
    assert_close(actual[0], expected, rtol=1e-5, atol=0)
    assert actual[1].tolist() == [0, 1, 2]


@pytest.mark.parametrize('backend', ['cpu', 'reference'])
@pytest.mark.parametrize('theta', [-60.0, 3.0, 200.0])
def test_the_loss_and_its_gradient_at_extreme_logits(theta, backend):
    space, one = wpm.ProductSpace('E1', learnable=False), torch.ones(())
    x = torch.tensor([[0.25], [1.0], [2.4], [30.0]], requires_grad=True)
    with wpm.use_backend(backend):
        arguments = one, None, None, one, 2 * one, theta * one, space.curvature, space.layout, 2.0
        actual = ops.paired_skip_gram_loss(x, torch.zeros(4, 1), None, *arguments)
    dist = 2 * x.double()
    logit = theta - dist.cosh().where(dist < 5, math.cosh(5) + (dist - 5) * math.sinh(5))
    expected = -(logsigmoid(logit) + 2 * logsigmoid(-logit)).sum()
    assert_close(actual, expected.float(), rtol=1e-5, atol=0)
    assert_close(*(torch.autograd.grad(each, x) for each in (actual, expected)), rtol=1e-4, atol=0)
