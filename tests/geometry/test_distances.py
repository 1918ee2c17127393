"""Blocks of distances in float32 against the float64 reference, which
`test_space.py` ties to geoopt."""

import math

import pytest
import torch
from torch.testing import assert_close

from torch_geometric_wpm import ProductSpace


def make_inputs(space, rows, columns, per_row):
    shape = (rows, space.num_factors) if per_row else (space.num_factors,)
    x, y = (space.expmap0(torch.randn(n, space.dim) * 0.5).detach() for n in (rows, columns))
    return [x, y, torch.rand(shape) + 0.1, space.curvature.detach() * torch.rand(shape)]


def value_and_grads(function, inputs, dtype):
    inputs = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
    out = function(*inputs)
    upstream = torch.linspace(-1, 2, out.numel(), dtype=dtype).view_as(out)
    return [
        tensor.detach().double() for tensor in (out, *torch.autograd.grad(out, inputs, upstream))
    ]


def assert_paths_agree(function, inputs, tolerance=2e-4):
    kernel, reference = (
        value_and_grads(function, inputs, t) for t in (torch.float32, torch.float64)
    )
    for ours, expected in zip(kernel, reference, strict=True):
        assert_close(ours, expected, rtol=0, atol=tolerance * float(expected.abs().max()))


@pytest.mark.parametrize('rows, columns', [(150, 2100), (2100, 150)])
def test_threads_and_chunks(rows, columns, threads):
    space = ProductSpace('H4 x S4')
    threads(3)
    assert_paths_agree(
        lambda x, y, weight, kappa: space.cdist(x, y, weight, curvature=kappa),
        make_inputs(space, rows, columns, per_row=True),
    )
    assert_paths_agree(
        lambda x, y, weight, kappa: space.dist(x[:, None], y[:50], weight, curvature=kappa),
        make_inputs(space, rows, columns, per_row=False),
    )


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_cdist_equals_dist(dtype):
    space = ProductSpace('H3 x S2')
    x, y, weight, _ = (tensor.to(dtype) for tensor in make_inputs(space, 6, 80, per_row=True))
    x, y = x.T.contiguous().T, y[::2]
    expected = space.dist(x[:, None], y, weight[:, None])
    assert_close(space.cdist(x, y, weight), expected)
    assert_close(space.cdist(x.expand(2, -1, -1), y, weight), expected.expand(2, -1, -1))
    assert not space.cdist(x, x).diagonal().any()


@pytest.mark.parametrize('rows, columns', [(0, 3), (3, 0), (0, 0)])
def test_empty_blocks(rows, columns):
    x, y = (torch.zeros(n, 2, requires_grad=True) for n in (rows, columns))
    out = ProductSpace('H2').cdist(x, y)
    out.sum().backward()
    assert out.shape == (rows, columns) and not x.grad.any() and not y.grad.any()


@pytest.mark.parametrize('squared', [False, True])
def test_distortion_loss_by_hand(squared):
    space, x = ProductSpace('E1'), torch.tensor([[0.0], [1.0], [2.0]])
    target = torch.tensor([[0, 1, math.inf], [4, 0, 2]])
    expected = (3 + 0.75 + 0) / 3 if squared else (1 + 0.5 + 0) / 3
    for mode in torch.enable_grad, torch.no_grad:
        with mode():
            loss = space.distortion_loss(x[:2], x, target, squared=squared)
        assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    'signature, p', [('H2', 2), ('S2', 2), ('(E1)^2', 3), ('(E1)^2', math.inf)]
)
def test_nan_is_not_hidden(signature, p):
    space, x = ProductSpace(signature, p=p), torch.tensor([[0.1, 0.2], [math.nan, 0.0]])
    assert space.cdist(x, x).isnan().tolist() == [[False, True], [True, True]]
    assert space.dist(x, x[0]).isnan().tolist() == [False, True]
    assert space.distortion_loss(x, x, 1 - torch.eye(2)).isnan()
    assert space.distortion_loss(x[:1], x[:1], torch.full((1, 1), math.nan)).isnan()


def test_second_derivatives():
    space = ProductSpace('H2 x S2')
    target = torch.rand(5, 5) + 1

    def compute_gradient(x):
        loss = space.cdist(x, x, squared=True).sum() + space.dist(x[1:], x[:-1]).sum()
        loss = loss + space.distortion_loss(x, x, target, squared=True, smoothing=5.0)
        return torch.autograd.grad(loss, x, create_graph=True)[0]

    assert_paths_agree(compute_gradient, make_inputs(space, 5, 5, per_row=False)[:1])


def test_function_transforms():
    space = ProductSpace('H2 x S2', learnable=False)
    x, y = make_inputs(space, 5, 5, per_row=False)[:2]
    (expected,) = torch.autograd.grad(space.dist(x.requires_grad_(), y).sum(), x)
    assert_close(torch.vmap(torch.func.grad(space.dist))(x, y), expected)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_a_batch_of_points_shares_one_target(dtype):
    space, target = ProductSpace('H2 x S2'), torch.rand(5, 5) + 1
    x = torch.rand(3, 5, 4, dtype=dtype) / 3
    expected = (space.cdist(x, x[0]) / target - 1).abs().mean()
    assert_close(space.distortion_loss(x, x[0], target), expected)


def test_an_upstream_gradient_without_memory():
    space, x = ProductSpace('H2 x S2'), (torch.rand(5, 4) / 3).requires_grad_()
    space.dist(x, x.flip(0)).sgn().sum().backward()
    assert not x.grad.any()
