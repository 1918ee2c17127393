"""How every numba kernel is compiled. Only `kernels` modules import this, and they are imported
on first use, so that importing the package costs nothing for them."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock as _lock

if hasattr(os, 'fork'):  # A child would wait for ever for a lock that another thread had held.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles an entry point: cached on disk, and free of the GIL for `run_in_threads`."""
    # numba renews a cached kernel only when its own file changes. The name picks the cache file.
    function.__qualname__ += f'_{_helpers_digest(function.__module__)}'
    compiled = numba.njit(nogil=True, error_model='numpy')(function)
    if compiled is function:  # NUMBA_DISABLE_JIT=1
        return function
    with contextlib.suppress(RuntimeError):  # No cache directory is writable.
        compiled.enable_caching()
    return compiled


@functools.cache
def _helpers_digest(module: str) -> str:
    """A hash of a module, the numbers that it imports, and the modules of its compiled helpers."""
    namespace = vars(sys.modules[module])
    helpers = {
        value.__module__
        for value in list(namespace.values())
        if type(value).__module__.startswith('numba.') and hasattr(value, '__wrapped__')
    }
    digest = hashlib.sha256(Path(namespace['__file__']).read_bytes())
    numbers = [item for item in namespace.items() if type(item[1]) in (int, float)]
    digest.update(repr(numbers).encode())
    for helper in sorted(helpers - {module}):
        digest.update(_helpers_digest(helper).encode())
    return digest.hexdigest()[:12]


def inline_unmanaged(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a helper that only kernels call, and that neither creates nor returns an array. It
    skips the arrays' reference counts, which are atomic and cost more than the helper."""
    options: dict[str, Any] = dict(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
    return numba.njit(forceinline=True, error_model='numpy', **options)(function)
