"""Selects the backend that serves a call."""

import contextlib
import importlib.util
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from ..utils.modes import is_batched, is_transformed
from ..utils.validation import check_choice
from .layout import Layout

Backend = Literal['auto', 'reference', 'cpu', 'cuda']

# A kernel has separate code for each group of factors, and on a GPU holds a row in registers.
MAX_GROUP_COUNT, MAX_CUDA_DIM = 16, 2048

_HAS_TRITON = importlib.util.find_spec('triton') is not None


class _State(threading.local):
    def __init__(self) -> None:
        self.backend = 'auto'


_state = _State()


@contextlib.contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    r"""A context manager that chooses the code which runs this thread's operators.

    .. code-block:: python

        with wpm.use_backend('reference'):
            dist = space.dist(x, y)

    Args:
        backend (str): :obj:`'reference'` for plain torch, :obj:`'cpu'` or :obj:`'cuda'` for the
            generated kernels, or :obj:`'auto'` for a kernel wherever one can serve the call. A
            named backend that cannot serve a call raises a :class:`RuntimeError`.
    """
    check_choice('backend', backend, get_args(Backend))
    previous, _state.backend = _state.backend, backend
    try:
        yield
    finally:
        _state.backend = previous


def get_requested_backend() -> str:
    return _state.backend


def select_backend(requested: str, like: Tensor, layout: Layout, reason: str | None = None) -> str:
    """The backend for operands of the dtype and device of `like`. `reason` says why no kernel
    can serve the call, if the caller knows of one."""
    if requested == 'reference':
        return requested
    backend = ('cpu' if like.is_cpu else 'cuda') if requested == 'auto' else requested
    reason = reason or _find_unsupported_feature(backend, like, layout)
    if reason is None:
        return backend
    if requested == 'auto':
        return 'reference'
    raise RuntimeError(f'The backend {backend!r} cannot serve this call: {reason}')


def is_traced(tensors: Sequence[Any]) -> bool:
    """Whether torch must see a call as one operator, since a compiler, a dispatch mode or a tensor
    subclass intercepts it. Other calls bypass the dispatcher, which would double their cost."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._ops._len_torch_dispatch_stack_pre_dispatch()
        or [None for tensor in tensors if tensor is not None and tensor._python_dispatch]
    )


def _find_unsupported_feature(backend: str, like: Tensor, layout: Layout) -> str | None:
    if is_transformed() or is_batched(like):
        return 'kernels support neither torch.func, vmap nor forward-mode differentiation'
    if like.dtype != torch.float32:
        return f'kernels compute in float32, got {like.dtype}'
    if len(layout.dims) > MAX_GROUP_COUNT and len(layout.group_factors()) > MAX_GROUP_COUNT:
        return f'the factors form more than {MAX_GROUP_COUNT} groups of equal kind and dimension'
    if backend == 'cpu':
        return None if like.is_cpu else f'the tensors are on {like.device}'
    if not _HAS_TRITON:
        return 'Triton is not installed'
    if sum(layout.dims) > MAX_CUDA_DIM:
        return f'the dimension {sum(layout.dims)} is above the limit of {MAX_CUDA_DIM}'
    if not like.is_cuda:
        is_interpreted = like.is_cpu and os.environ.get('TRITON_INTERPRET') == '1'
        return None if is_interpreted else f'the tensors are on {like.device}'
    if is_traced([like]):  # The operator selects again when it runs.
        return None
    from .cuda.launch import find_device_error

    return find_device_error(like.device)
