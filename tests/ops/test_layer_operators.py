"""The layers' kernels against their references in float64, at extreme magnitudes."""

import pytest
import torch
from torch.testing import assert_close

from torch_geometric_wpm import ProductSpace, ops
from torch_geometric_wpm.nn._edges import sum_messages
from torch_geometric_wpm.nn.gate._sparse_graphs import SparseGraphs

SPACE = ProductSpace('H5 x S4 x E3 x H1 x S2 x H2', curvature=[-1.3, 0.7, 0, -1e-4, 300, 0])


@pytest.fixture(params=[1, 3], autouse=True)
def split_among_threads(request, monkeypatch, threads):
    threads(request.param)
    monkeypatch.setattr('torch_geometric_wpm.ops.cpu.launch._THREAD_WORK', 1)


def differentiate(function, inputs, dtype, second_order):
    inputs = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
    out = function(*inputs)
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    grads = torch.autograd.grad(out, inputs, upstream, create_graph=second_order)
    if second_order:
        grads = torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs)
    return [tensor.detach().double() for tensor in (out, *grads)]


def assert_agree(fused, composed, inputs, second_order=False, atol=5e-4):
    """In each column, so that a large factor does not hide a small one."""
    ours = differentiate(fused, inputs, torch.float32, second_order)
    for actual, expected in zip(
        ours, differentiate(composed, inputs, torch.float64, second_order), strict=True
    ):
        size = expected.abs().amax(0) + 1e-2 * expected.abs().max()
        assert_close(actual / size, expected / size, rtol=0, atol=2e-3 if second_order else atol)


def mobius_bias(v, bias, weight, kappa):
    return ops.mobius_bias(v, weight, bias, kappa, SPACE.layout)


@pytest.mark.parametrize('nodes, rows', [(1, 1), (33, 1), (70, 70)])
@pytest.mark.parametrize('size, bias_size', [(1e-4, 0), (0.3, 0.1), (1, 1), (30, 5), (1e20, 1)])
def test_mobius_bias(size, bias_size, nodes, rows):
    v, bias = size * torch.randn(nodes, SPACE.dim), bias_size * torch.randn(SPACE.dim)
    inputs = [v, bias, torch.rand(rows, 6) + 0.2, SPACE.curvature]
    # With both vectors saturated, a point is 9e-5 from the boundary: float32 resolves 7e-4 of that.
    assert_agree(mobius_bias, mobius_bias, inputs, atol=1e-3 if bias_size == 5 else 5e-4)


def test_mobius_bias_has_second_derivatives():
    inputs = [torch.randn(9, SPACE.dim), torch.randn(SPACE.dim), torch.rand(1, 6), SPACE.curvature]
    assert_agree(mobius_bias, mobius_bias, inputs, second_order=True)


@pytest.mark.parametrize('second_order', [False, True])
@pytest.mark.parametrize('width', [1, 32, 70])
def test_sum_messages(width, second_order):
    source, target = torch.randint(50, (3000,)), torch.randint(19, (3000,))
    assert_agree(
        lambda x, weight: sum_messages(x, weight, source, target, 20),
        lambda x, weight: x.new_zeros(20, width).index_add(0, target, x[source] * weight[:, None]),
        [torch.randn(width, 50).T, torch.randn(3000)],
        second_order,
    )


def test_pooling_by_graph():
    batch = torch.randint(4, (60,))
    graphs = SparseGraphs.from_edge_index(torch.empty(2, 0, dtype=torch.long), 60, batch, 5)

    def pool(s, x):
        return graphs.pool(s, x)[0]

    assert_agree(pool, pool, [torch.rand(60, 8), torch.randn(60, 11)])
