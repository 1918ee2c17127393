"""What only a GPU, or Triton's compiler, can show."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.ops.registration import OPERATORS

OPERATOR_NAMES = set(OPERATORS)  # Before the manual registers its example.


def run_python(*arguments):
    environment = {k: v for k, v in os.environ.items() if k != 'TRITON_INTERPRET'}
    command = [sys.executable, '-W', 'ignore', *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


# One operator of each shape, and the two that a layer consists of.
WIDE_OPERATORS = 'dist', 'edge_dist', 'cdist', 'distortion', 'mobius_bias', 'aggregate'


@pytest.mark.parametrize(
    'capability, signature, names',
    [(90, '(S32)^4', ()), (80, 'H2', ()), (80, 'H64 x S32 x E32', WIDE_OPERATORS)],
)
def test_every_kernel_compiles_without_spills(capability, signature, names):
    """The interpreter cannot compile, so this runs in a process of its own."""
    script = Path(__file__).with_name('compile_cuda_kernels.py')
    process = run_python(script, capability, signature, *names)
    assert process.returncode == 0, process.stderr
    rows = [line.split() for line in process.stdout.splitlines()]
    assert {name for name, *_ in rows} == set(names or OPERATOR_NAMES)
    assert [row for row in rows if row[-1] != 'STACK:0'] == []


@pytest.mark.parametrize('index', [-1, 5, 2**40])
def test_index_out_of_range_is_a_device_assertion(gpu, index):
    code = (
        'import torch, torch_geometric_wpm as wpm\n'
        'x = torch.zeros(5, 2, device="cuda")\n'
        f'edge_index = torch.tensor([[0, 1], [2, {index}]], device="cuda")\n'
        'wpm.ProductSpace("H2").cuda().edge_dist(x, x, edge_index).cpu()'
    )
    stderr = run_python('-c', code).stderr
    assert 'An index is out of range' in stderr and 'illegal memory access' not in stderr


def test_offsets_past_32_bits(gpu):
    if torch.cuda.mem_get_info()[0] < 50e9:
        pytest.skip('The GPU has too little memory')
    space = wpm.ProductSpace('H64', learnable=False).to(gpu)

    def assert_matches(actual, function, *inputs):
        with wpm.use_backend('reference'):
            torch.testing.assert_close(actual, function(*inputs), rtol=1e-4, atol=1e-5)

    x = torch.empty(2**25 + 3, 64, device=gpu).normal_(std=0.05).requires_grad_()
    assert_matches(space.expmap0(x)[-3:], space.expmap0, x[-3:])
    edge_index = torch.tensor([[0, 1], [len(x) - 1, len(x) - 2]], device=gpu)
    dist = space.edge_dist(x, x, edge_index)
    assert_matches(dist, space.dist, *x[edge_index])
    last = x[-1].detach().requires_grad_()
    expected = torch.autograd.grad(space.dist(x[0].detach(), last), last)[0]
    torch.testing.assert_close(torch.autograd.grad(dist.sum(), x)[0][-1], expected)
    rows = x[:50_000].detach()
    assert_matches(space.cdist(rows, rows)[-3:], space.cdist, rows[-3:], rows)


def test_sums_are_right_on_concurrent_streams(gpu, create_example):
    example = create_example('dist', 'H3 x S2', 200_000, shared=('weight', 'kappa', 'log_scale'))
    example = example.to(gpu, torch.float32)
    expected, results = example.differentiate('cuda'), []
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 10:
        with torch.cuda.stream(stream):
            results.append(example.differentiate('cuda'))
    torch.cuda.synchronize()
    assert all(all(map(torch.equal, result, expected)) for result in results)
