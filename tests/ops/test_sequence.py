"""The compiled loop over recorded kernel calls."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import torch_geometric_wpm as wpm
from torch_geometric_wpm import ops
from torch_geometric_wpm.ops.cpu.jit import compile_function
from torch_geometric_wpm.ops.cpu.sequence import KernelSequence
from torch_geometric_wpm.ops.registration import Call

SPACE = wpm.ProductSpace('H2 x S3', learnable=False)


def make_call(operator, *options):
    return Call(operator, SPACE.layout, options, 0, 'cpu')


@pytest.mark.parametrize('is_column_major', [False, True])
def test_jobs_and_steps_match_a_python_loop(is_column_major):
    points, shifts = torch.randn(170, 5) / 10, torch.randn(6, 170, 5) / 20
    expected, kappa = points.clone(), SPACE.curvature
    for shift in shifts[1:]:
        expected = SPACE.mobius_add(expected.double(), shift.double())
    if is_column_major:
        points, shifts = points.mT.contiguous().mT, shifts.mT.contiguous().mT

    def record_step(add_call, job, step):
        rows = slice(50 * job, 50 * job + 50)
        inputs = points[rows], shifts[step, rows], kappa, None
        add_call(make_call(ops.mobius_add), inputs, [points[rows]])

    sequence = KernelSequence(record_step, 4, 6)
    for job in range(4):
        sequence.run(job, 1, 3)
        sequence.run(job, 3, 6)
    assert_close(points, expected.float())
    with pytest.raises(ValueError, match='not within 0:6'):
        sequence.run(0, 3, 7)


def test_sums_are_cleared_and_indices_are_checked():
    points, values = torch.randn(9, 5), torch.rand(4, 1).repeat(1, 2)
    index, total = torch.tensor([[0, 1, 1, 8], [2, 2, 3, 0], [0, 9, 0, 0]]), torch.ones(9, 5)

    def record_step(add_call, job, step):
        add_call(make_call(ops.aggregate), [points, values], [total], [index[0], index[step]])

    sequence = KernelSequence(record_step, 1, 3)
    sequence.run(0, 0, 2)
    assert_close(total, torch.zeros(9, 5).index_add(0, index[1], points[index[0]] * values[:, :1]))
    with pytest.raises(IndexError):
        sequence.run(0, 0, 3)


def test_a_call_can_accumulate_a_value_and_its_gradient():
    x, y, target = torch.randn(4, 5) / 10, torch.randn(7, 5) / 10, torch.rand(4, 7) + 1
    inputs = [x, y, None, None, None, target, None, SPACE.curvature, None]
    call = make_call(ops.distortion, 2.0, False)
    outputs = [torch.zeros(()), torch.zeros(()), torch.zeros(7, 5)]

    def record_step(add_call, job, step):
        add_call(call, inputs, outputs, (), (1,), is_fused=True, accumulates=True)

    KernelSequence(record_step, 1, 3).run(0, 0, 3)
    expected = call.evaluate_reference(inputs, ())
    expected += call.evaluate_reference([*inputs, torch.ones(())], (), (1,))
    assert_close(outputs, [3 * each for each in expected], rtol=1e-4, atol=1e-5)


def test_threads_that_compile_together_get_one_function():
    """A sequence would extrapolate the difference between two addresses."""
    source = 'define i32 @kernel(ptr %arguments, ptr %scratch) {\nret i32 7\n}'
    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(compile_function, [source] * 8)
    assert first(0, 0) == 7 and all(function is first for function in others)
