"""Compiles LLVM IR for this machine, with a cache on disk."""

import contextlib
import ctypes
import functools
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import torch

from ...utils.archive import atomic_write

_FUNCTION_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
# The IR is already vectorised and scheduled. LLVM's default pipeline takes twice as long, and gives
# code of the same speed.
_PASSES = (
    'sroa',
    'instruction_combine',
    'simplify_cfg',
    'loop_rotate',
    'sccp',
    'simplify_cfg',
    'instruction_combine',
)

_lock = threading.Lock()
_engines: list[llvm.ExecutionEngine] = []  # A function's code lives as long as its engine.
_functions: dict[str, Callable[..., int]] = {}


@functools.cache
def _register_fork_hook() -> None:
    """A child must not inherit the lock from a compiling thread."""
    if hasattr(os, 'register_at_fork'):
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def get_cache_directory() -> Path:
    default = Path(torch.hub.get_dir()).with_name('wpm_kernels')
    return Path(os.environ.get('WPM_CACHE_DIR') or default).expanduser()


def compile_function(source: str) -> Callable[..., int]:
    """The function `kernel` of a module, at one address for all threads. It releases the GIL."""
    with _lock:
        if source in _functions:
            return _functions[source]
        _register_fork_hook()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        host = {'cpu': llvm.get_host_cpu_name(), 'features': llvm.get_host_cpu_features().flatten()}
        machine = llvm.Target.from_default_triple().create_target_machine(**host, opt=1, jit=True)
        # The machine code depends on nothing but these, and on this file.
        key = repr(
            (source, host, machine.triple, llvmlite.__version__, Path(__file__).read_bytes())
        )
        path = get_cache_directory() / hashlib.sha256(key.encode()).hexdigest()
        code = _read_cache(path)
        if code is None:
            code = _compile_object(source, machine)
            with contextlib.suppress(OSError):  # Without a cache, each process compiles anew.
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(path) as file:
                    file.write(hashlib.sha256(code).digest() + code)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(''), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        _functions[source] = _FUNCTION_TYPE(engine.get_function_address('kernel'))
        return _functions[source]


def _read_cache(path: Path) -> bytes | None:
    """The object code in a file, unless that is missing or its checksum differs."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    return None


def _compile_object(source: str, machine: llvm.TargetMachine) -> bytes:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f'add_{name}_pass')()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)
