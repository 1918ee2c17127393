"""Which code serves a call, and how torch sees it."""

import subprocess
import sys
import threading
from unittest import mock

import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.ops import dispatch, registration
from torch_geometric_wpm.ops.cpu import jit, launch

SPACE, X = wpm.ProductSpace('H2'), torch.tensor([[0.1, 0.2]])
SHARED = 'weight', 'kappa', 'log_scale'


@pytest.fixture
def cpu_kernel():
    with mock.patch.object(launch, 'launch_kernel', wraps=launch.launch_kernel) as spy:
        yield spy


@pytest.mark.parametrize('backend, launch_count', [('auto', 2), ('cpu', 2), ('reference', 0)])
def test_the_backward_pass_keeps_the_backend(cpu_kernel, backend, launch_count):
    with wpm.use_backend(backend):
        result = SPACE.expmap0(X)
    result.sum().backward()
    assert cpu_kernel.call_count == launch_count


def test_the_choice_is_local_to_a_block_and_a_thread(cpu_kernel):
    with wpm.use_backend('reference'):
        with pytest.raises(KeyError), wpm.use_backend('cpu'):
            raise KeyError
        SPACE.expmap0(X)
        assert cpu_kernel.call_count == 0
        thread = threading.Thread(target=SPACE.expmap0, args=[X])
        thread.start()
        thread.join()
        assert cpu_kernel.call_count == 1
    with pytest.raises(ValueError, match="'backend' must be one of"), wpm.use_backend('triton'):
        pass


@pytest.mark.parametrize(
    'call, reason',
    [
        (lambda: SPACE.expmap0(X.to('meta')), 'the tensors are on meta'),
        (lambda: torch.vmap(SPACE.expmap0)(X), r'torch\.func'),
        (lambda: torch.autograd.functional.hessian(lambda x: SPACE.dist(x, -X), X), 'second deriv'),
    ],
)
def test_a_named_backend_never_falls_back(call, reason):
    call()
    with wpm.use_backend('cpu'), pytest.raises(RuntimeError, match=reason):
        call()


def test_cuda_needs_a_gpu_and_triton(monkeypatch, cuda_probe):
    monkeypatch.delenv('TRITON_INTERPRET', raising=False)
    with wpm.use_backend('cuda'), pytest.raises(RuntimeError, match='the tensors are on cpu'):
        SPACE.expmap0(X)
    monkeypatch.setattr(dispatch, '_HAS_TRITON', False)
    space, x = cuda_probe.move(wpm.ProductSpace('H2')), cuda_probe.move(X)
    with cuda_probe.record() as launches:
        space.expmap0(x)
        with wpm.use_backend('cuda'), pytest.raises(RuntimeError, match='Triton is not installed'):
            space.expmap0(x)
    assert 'tanh' in launches and 'triton' not in launches


def test_opcheck(operator_name, device, create_example):
    example = create_example(operator_name, 'H3 x S2 x H3 x E1', 37, 9, shared=SHARED)
    example = example.to(device, torch.float32)
    with mock.patch.object(registration, 'is_traced', return_value=True):
        operator = torch.ops.torch_geometric_wpm.apply.default
        with mock.patch.object(torch.ops.torch_geometric_wpm, 'apply', wraps=operator) as spy:
            example.call()
    torch.library.opcheck(operator, spy.call_args_list[0].args)


def test_the_cache_is_keyed_by_the_generated_code(tmp_path, monkeypatch):
    monkeypatch.setenv('WPM_CACHE_DIR', str(tmp_path))

    def run_kernel(value):
        source = f'define i32 @kernel(ptr %a, ptr %b) {{ ret i32 {value} }}'
        monkeypatch.setattr(jit, '_functions', {})
        return jit.compile_function(source)(0, 0)

    assert run_kernel(1) == 1
    (path,) = tmp_path.iterdir()
    with mock.patch.object(jit, '_compile_object', side_effect=AssertionError):
        assert run_kernel(1) == 1
    assert run_kernel(2) == 2
    path.write_bytes(path.read_bytes()[:100])
    assert run_kernel(1) == 1
    monkeypatch.setenv('WPM_CACHE_DIR', str(path / 'not a directory'))
    assert run_kernel(3) == 3


def test_importing_changes_no_process_state():
    code = """
import os, sys, geoopt, torch, torch_geometric
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks

def get_state():
    return dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist(), len(hooks)

def register_at_fork(**_):
    assert not sys._getframe(1).f_globals['__name__'].startswith('torch_geometric_wpm')

state, os.register_at_fork = get_state(), register_at_fork
import torch_geometric_wpm
assert get_state() == state
assert 'torch_geometric_wpm.ops.cuda' not in sys.modules
"""
    subprocess.run([sys.executable, '-c', code], check=True)
