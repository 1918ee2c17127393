import inspect
import math
from typing import NamedTuple

import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.ops import Curvature, Layout
from torch_geometric_wpm.ops.registration import OPERATORS

GATHERED_ROW_COUNT = 11
DEFAULT_OPTIONS = {'p': 2.0, 'squared': False}


class Example(NamedTuple):
    """An operator with random arguments in float64."""

    operator: wpm.ops.Operator
    tensors: list
    layout: Layout
    options: list
    index: list

    def to(self, *arguments):
        tensors = [tensor.detach().to(*arguments).requires_grad_() for tensor in self.tensors]
        return self._replace(tensors=tensors, index=[i.to(tensors[0].device) for i in self.index])

    def call(self, *tensors):
        tensors = list(tensors or self.tensors)
        if self.operator.has_curvature:
            tensors[-2:] = [Curvature(tensors[-2].detach(), tensors[-1])]
        arguments = *tensors, self.layout, *self.options
        results = self.operator(*arguments, index=self.index, size=GATHERED_ROW_COUNT)
        return [results] if isinstance(results, torch.Tensor) else list(results)

    def differentiate(self, backend):
        """The results, and then the gradients of a random weighted sum of the first."""
        with wpm.use_backend(backend):
            results = self.call()
            if not results[0].requires_grad or self.operator.reduction != 'sum':
                return results
            generator = torch.Generator().manual_seed(0)
            upstream = torch.rand(results[0].shape, generator=generator).to(results[0])
            grads = torch.autograd.grad(results[0], self.tensors, upstream, materialize_grads=True)
        return [*results, *grads]

    def assert_matches_reference(self, backend, device, dtype=torch.float32):
        expected = self.to(dtype).to(torch.float64).differentiate('reference')
        actual = self.to(device, dtype).differentiate(backend)
        assert actual[0].dtype == torch.promote_types(dtype, torch.float32)
        for value, reference in zip(actual, expected, strict=True):
            finite = reference[reference.isfinite()].abs()
            tolerance = max(200 * torch.finfo(torch.float32).eps, torch.finfo(value.dtype).eps)
            tolerance *= 1e-6 if dtype == torch.float64 else 1
            scale = max(finite.max().item(), 1) if finite.numel() else 1
            torch.testing.assert_close(
                value.cpu().double(), reference, rtol=0, atol=tolerance * scale
            )


def _create_tensor(name, operand, shape, layout):
    values = torch.rand(shape, dtype=torch.float64)
    if name == 'kappa':
        return (values + 0.5) * torch.tensor([{'S': 1, 'E': 0}.get(k, -1) for k in layout.kinds])
    if operand.feature == 'd':
        return (values - 0.5) / math.sqrt(max(layout.dims))
    if name == 'target':
        return (values + 0.5).where(values > 0.1, 0).where(values < 0.9, math.inf)
    return values * 0.5 + (1.25 if name == 'p' else 0.1)


def _create_example(name, signature, row_count=37, column_count=70, shared=(), **options):
    """The operands in `shared` have one row for all."""
    operator, space = OPERATORS[name], wpm.ProductSpace(signature)
    parameters = list(inspect.signature(operator.formula).parameters.values())
    names = [parameter.name for parameter in parameters[: operator.tensor_count]]
    tensors = []
    for name, operand in zip([*names, 'log_scale'], operator.inputs, strict=False):
        if name in shared and operand.items == 'n':
            operand = operand._replace(items='')
        shape = operand.get_shape((), row_count, column_count, GATHERED_ROW_COUNT, space.layout)
        tensors.append(_create_tensor(name, operand, shape, space.layout))
    numbers = [
        (DEFAULT_OPTIONS | options).get(parameter.name, parameter.default)
        for parameter in parameters[operator.tensor_count + 1 :]
        if parameter.kind is not parameter.KEYWORD_ONLY
    ]
    gathered = {each.gather_index for each in operator.inputs + operator.results} - {None}
    index = [torch.randint(GATHERED_ROW_COUNT, (row_count,)) for _ in range(len(gathered))]
    return Example(operator, tensors, space.layout, numbers, index).to()


@pytest.fixture
def create_example():
    return _create_example


@pytest.fixture(params=['cpu', 'cuda'])
def kernel_backend(request, monkeypatch):
    """A backend and its device. Without a GPU, Triton's interpreter runs the CUDA kernels."""
    # So that a few items take several programs, each of which takes several steps.
    monkeypatch.setattr('torch_geometric_wpm.ops.cuda.launch._MIN_PAIRWISE_STEPS', 2)
    return request.param, request.param if torch.cuda.is_available() else 'cpu'


def pytest_generate_tests(metafunc):
    if 'operator_name' in metafunc.fixturenames:
        metafunc.parametrize('operator_name', OPERATORS)
