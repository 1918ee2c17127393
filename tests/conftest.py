import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:  # Triton reads this when it is imported.
    os.environ['TRITON_INTERPRET'] = '1'


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def restore_sequential_forward(monkeypatch):
    """A PyG `Sequential` assigns its generated `forward` to the class. Later instances inherit that
    method if PyG cannot import the module that constructs them."""
    from torch_geometric.nn import Sequential  # This imports Triton; see TRITON_INTERPRET.

    monkeypatch.setattr(Sequential, 'forward', Sequential.forward)


@pytest.fixture(scope='session')
def real_data():
    """The directory of real data sets that WPM_DATA names. Tests only read it."""
    if not os.environ.get('WPM_DATA'):
        pytest.skip('WPM_DATA does not point to the real data sets')
    return Path(os.environ['WPM_DATA'])


@pytest.fixture
def threads():
    """`torch.set_num_threads`, undone after the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def run_two_processes():
    """Runs a script with its arguments under `torchrun` on this machine, and returns its output."""

    def run_script(*arguments):
        command = [sys.executable, '-m', 'torch.distributed.run', '--nproc-per-node=2']
        command += ['--rdzv-backend=c10d', '--rdzv-endpoint=127.0.0.1:0', '--local-addr=127.0.0.1']
        environment = {**os.environ, 'OMP_NUM_THREADS': '1'}
        process = subprocess.run(
            [*command, *arguments], capture_output=True, text=True, env=environment, timeout=600
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_script


@pytest.fixture(params=['cpu', 'cuda'] if HAS_GPU else ['cpu'])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def gpu():
    if not HAS_GPU:
        pytest.skip('There is no GPU')
    return torch.device('cuda')


class LaunchRecorder(TorchDispatchMode):
    """Lists the operators that launch a GPU kernel, and refuses copies between host and device."""

    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        leaves = torch.utils._pytree.tree_leaves((args, result))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if function.namespace == 'aten' and any(tensor.is_cuda for tensor in tensors):
            assert all(t.is_cuda or t.dim() == 0 for t in tensors), f'{name} uses a CPU tensor'
            if not (function.is_view or 'empty' in name or name in ('_unsafe_view', 'sym_size')):
                self.launches.append(name)
        return result


class CudaProbe:
    """`move` puts a tensor or a module on a GPU, and `record()` yields the
    kernel launches of its block, in which a host synchronisation raises an error. Without a GPU the
    tensors are fake, and the Triton kernels are generated but not run."""

    def __init__(self):
        self.mode = contextlib.nullcontext() if HAS_GPU else FakeTensorMode()

    def move(self, value):
        """A copy of a tensor, or the module itself, on the GPU."""
        if HAS_GPU:
            return value.cuda()
        if isinstance(value, torch.Tensor):
            with self.mode:
                return torch.empty(value.shape, dtype=value.dtype, device='cuda')
        for module in value.modules():
            for name, tensor in module.named_parameters(recurse=False):
                setattr(module, name, torch.nn.Parameter(self.move(tensor), tensor.requires_grad))
            for name, tensor in module.named_buffers(recurse=False):
                setattr(module, name, self.move(tensor))
        return value

    @torch.no_grad()
    def run_backward(self, result):
        """Torch's engine needs a CUDA context, so without a GPU this calls the nodes itself."""
        if HAS_GPU:
            return result.backward(result.detach())
        pending = {result.grad_fn: {result.output_nr: result.detach()}}
        while nodes := [node for node in pending if not hasattr(node, 'variable')]:
            node = max(nodes, key=lambda node: node._sequence_nr())
            upstream = map(pending.pop(node).get, range(len(node._input_metadata)))
            grads = getattr(node, 'apply', node)(*upstream)
            grads = grads if isinstance(grads, tuple) else (grads,)
            if hasattr(node, 'apply'):  # A custom function's edges leave out other arguments.
                grads = [g for g, used in zip(grads, node.needs_input_grad, strict=False) if used]
            edges = [e for e in node.next_functions if e[0] or not hasattr(node, 'apply')]
            for grad, (parent, number) in zip(grads, edges, strict=True):
                if parent is not None and grad is not None:
                    grad = grad.sum_to_size(parent._input_metadata[number].shape)
                    totals = pending.setdefault(parent, {})
                    totals[number] = totals[number] + grad if number in totals else grad

    @contextlib.contextmanager
    def record(self):
        from torch_geometric_wpm.ops import registration
        from torch_geometric_wpm.ops.cuda import launch

        recorder, run_kernel = LaunchRecorder(), launch.Kernel.run

        def record_kernel(*arguments):
            recorder.launches.append('triton')
            if HAS_GPU:
                run_kernel(*arguments)

        with contextlib.ExitStack() as stack:
            # The recorder must see what an eager call launches, not one opaque operator.
            patches = [(registration, 'is_traced', lambda _: False)]
            patches += [(launch.Kernel, 'run', record_kernel)]
            if HAS_GPU:
                torch.cuda.set_sync_debug_mode('error')
                stack.callback(torch.cuda.set_sync_debug_mode, 'default')
            else:
                patches += [
                    (launch, '_count_processors', lambda _: 132),
                    (launch, '_get_counter', lambda like, _: like),
                    (torch.cuda, 'device', contextlib.nullcontext),
                ]
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            with self.mode, recorder:
                yield recorder.launches


@pytest.fixture
def cuda_probe():
    return CudaProbe()
