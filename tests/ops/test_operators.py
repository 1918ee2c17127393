"""Every operator on every backend, against its reference in float64. `tests/geometry` compares the
references with geoopt and with closed forms."""

import math

import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.ops.registration import OPERATORS

MIXED = 'H3 x S2 x H3 x E1'
SHARED = 'weight', 'kappa', 'log_scale'


def choose_counts(name, kernel_backend):
    """Rows and columns that end in a partial vector. Triton's interpreter gets few of them."""
    if kernel_backend != ('cuda', 'cpu'):
        return 45, 300
    return (3, 4) if OPERATORS[name].is_pairwise else (37, 1)


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16, torch.float16])
def test_kernel(operator_name, kernel_backend, dtype, create_example):
    counts = choose_counts(operator_name, kernel_backend) if dtype == torch.float32 else (2, 2)
    example = create_example(operator_name, MIXED, *counts, shared=SHARED)
    example.assert_matches_reference(*kernel_backend, dtype)


@pytest.mark.parametrize('dtype', [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_reference(operator_name, device, dtype, create_example):
    create_example(operator_name, MIXED).assert_matches_reference('reference', device, dtype)


def test_kernel_refuses_float64(operator_name, kernel_backend, create_example):
    backend, device = kernel_backend
    with (
        wpm.use_backend(backend),
        pytest.raises(RuntimeError, match=r'float32, got torch\.float64'),
    ):
        create_example(operator_name, MIXED).to(device).call()


def test_gradcheck_and_gradgradcheck(operator_name, create_example):
    example = create_example(operator_name, MIXED, 3, 2)
    if example.operator.reduction != 'sum':
        pytest.skip('A maximum has no derivative')

    def call(*tensors):
        return example.call(*tensors)[0]

    # A target of 0 or ∞ marks a missing pair, where the loss is not continuous.
    inputs = [
        x.detach().where((x != 0) & x.isfinite(), 1).requires_grad_() for x in example.tensors
    ]
    if example.operator.has_curvature:
        inputs[-2] = example.tensors[-2].detach()
    assert torch.autograd.gradcheck(call, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


# One operator of each shape, and the two that a layer consists of.
SHAPES = ['dist', 'edge_dist', 'cdist', 'distortion', 'mobius_bias', 'aggregate']


@pytest.mark.parametrize('name', SHAPES)
@pytest.mark.parametrize('signature', ['H1', '(S2)^5', 'H37 x S20'])
def test_values_for_each_row_in_other_layouts(name, signature, kernel_backend, create_example):
    example = create_example(name, signature, *choose_counts(name, kernel_backend))
    example.assert_matches_reference(*kernel_backend)


@pytest.mark.parametrize('p', [1, 1.5, math.inf])
def test_other_norms(p, kernel_backend, create_example):
    example = create_example('distortion', '(H2)^3', 4, 3, shared=SHARED, p=p, squared=p == 1)
    example.assert_matches_reference(*kernel_backend)


@pytest.mark.parametrize('name', ['cdist', 'distortion'])
def test_batches_of_pairs(name, kernel_backend, create_example):
    first, second = (create_example(name, 'H1', 3, 4, shared=SHARED) for _ in range(2))
    first.tensors[:2] = map(torch.stack, zip(first.tensors[:2], second.tensors[:2], strict=True))
    first.assert_matches_reference(*kernel_backend)


@pytest.mark.parametrize('name', SHAPES)
def test_no_rows(name, kernel_backend, create_example):
    create_example(name, MIXED, 0, 9, shared=SHARED).assert_matches_reference(*kernel_backend)


@pytest.mark.parametrize('name', SHAPES)
def test_strided_inputs(name, kernel_backend, create_example):
    backend, device = kernel_backend
    example = create_example(name, MIXED, 3, 2, shared=SHARED).to(device, torch.float32)
    strided = example._replace(
        tensors=[torch.stack([x, -x], -1)[..., 0] for x in example.tensors],
        index=[torch.stack([i, -i], -1)[:, 0] for i in example.index],
    )
    torch.testing.assert_close(strided.differentiate(backend), example.differentiate(backend))


@pytest.mark.parametrize('name', ['edge_dist', 'aggregate'])
def test_sorted_index_and_deterministic_mode(name, kernel_backend, create_example, monkeypatch):
    example = create_example(name, MIXED, 3000 if torch.cuda.is_available() else 90, shared=SHARED)
    if not torch.cuda.is_available():  # So that a lane takes several edges.
        monkeypatch.setattr('torch_geometric_wpm.ops.cuda.launch._WARPS_PER_PROCESSOR', 4)
        monkeypatch.setattr('torch_geometric_wpm.ops.cuda.launch._WARPS_WITH_SUMS', 8)
    example.index[1] = example.index[1].sort().values
    example.assert_matches_reference(*kernel_backend)
    torch.use_deterministic_algorithms(True)
    try:
        example.assert_matches_reference(*kernel_backend)
        backend, device = kernel_backend
        first, second = (example.to(device, torch.float32).differentiate(backend) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize('name', SHAPES)
def test_many_rows(name, device, create_example, threads):
    """Enough for several threads or programs, each of which takes several steps."""
    threads(2)
    counts = (1500, 2100) if name in ('cdist', 'distortion') else (600_001, 1)
    shared = () if name == 'aggregate' else SHARED  # The rounding errors of equal terms add up.
    example = create_example(name, MIXED, *counts, shared=shared, squared=name != 'distortion')
    if name == 'distortion':
        example.tensors[4].data.fill_(10)  # No pair is near the loss's kink.
    example.assert_matches_reference(device.type, device)
