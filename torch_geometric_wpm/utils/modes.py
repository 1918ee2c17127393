"""What the mode that torch runs in allows: reading values, and keeping tensors."""

import contextlib

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad

_TRACING_MODES = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode AD is active. Their tensors must not outlive them."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_batched(tensor: Tensor) -> bool:
    """Whether it is a batch of gradients, as in `jacobian(vectorize=True)`."""
    return not torch.compiler.is_compiling() and torch._C._functorch.is_legacy_batchedtensor(tensor)


def is_eager() -> bool:
    """Whether code may branch on the values of tensors."""
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


def is_compiled() -> bool:
    """Whether `torch.compile` is tracing. Unlike an export, it keeps side effects and custom
    backward passes."""
    # In torch 2.11, Dynamo traces `is_exporting()` as true, also under `torch.compile`.
    return torch.compiler.is_dynamo_compiling() and not torch.compiler._is_exporting_flag


def has_values(tensor: Tensor) -> bool:
    """Whether Python can read the values of `tensor`. It cannot for meta and fake tensors, or
    while a graph is compiled, traced or captured."""
    return not (
        torch.compiler.is_compiling()
        or tensor.is_meta
        or isinstance(tensor, FakeTensor)
        or any(map(torch._C._get_dispatch_mode, _TRACING_MODES))
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def can_check_values(tensor: Tensor) -> bool:
    """`has_values`, unless reading them would synchronise an accelerator."""
    return tensor.is_cpu and has_values(tensor)


def records_gradients() -> bool:
    """Whether gradients are enabled, or will be when a reentrant checkpoint repeats this call. Its
    first pass runs in an `autograd.Function`, which, unlike `no_grad`, disables forward-mode AD."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling():
        return torch.is_grad_enabled()
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def cpu_by_default() -> contextlib.AbstractContextManager[object]:
    """`torch.device('cpu')`, only where it is needed: it slows every torch call inside it."""
    is_cpu = torch.get_default_device().type == 'cpu'
    return contextlib.nullcontext() if is_cpu else torch.device('cpu')


def for_cache(tensor: Tensor) -> Tensor:
    """A copy that the caller cannot change, and that training can use after inference mode."""
    if torch.compiler.is_compiling():
        return tensor.clone()
    with torch.inference_mode(False):
        return tensor.clone()
