"""The cache key of a `pre_transform`. Its `repr` is insufficient: `AddRandomWalkPE(2)` and
`AddRandomWalkPE(5)` have the same one, and so do all lambdas."""

import hashlib
import pickle
import sys
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch


def compute_fingerprint(value: Any) -> str | None:
    """Hashes the state and code of `value`, identically in every process. Returns `None` if part
    of the state cannot be serialised."""
    try:
        return _hash_state(value, set())
    except Exception:  # A user's `__reduce__` can raise any type.
        return None


def _hash_state(value: Any, visited_ids: set[int]) -> str:
    digest = hashlib.sha256()
    pickler = _StatePickler(SimpleNamespace(write=digest.update), protocol=5)
    pickler.visited_ids = visited_ids
    pickler.fast = True  # Disables the memo, which depends on object identity.
    pickler.dump(value)
    return digest.hexdigest()[:16]


class _StatePickler(pickle.Pickler):
    """Substitutes the objects that pickle serialises by name, by address or in hash order."""

    visited_ids: set[int]

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            is_dense = value.layout == torch.strided
            coo = None if is_dense else value.to_sparse_coo().coalesce()
            tensors = [value] if coo is None else [coo.indices(), coo.values()]
            buffers = [t.detach().flatten().contiguous().view(torch.uint8) for t in tensors]
            return repr(value.dtype), list(value.shape), [t.cpu().numpy() for t in buffers]
        if isinstance(value, set | frozenset):
            return sorted(_hash_state(item, set(self.visited_ids)) for item in value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if not isinstance(value, FunctionType | type):
            return None
        version = _get_library_version(value.__module__ or '')
        identity: list[Any] = [value.__module__, value.__qualname__, version]
        if id(value) in self.visited_ids:
            return identity
        self.visited_ids.add(id(value))
        if isinstance(value, FunctionType):
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            identity += [value.__code__, value.__defaults__, value.__kwdefaults__, closure]
        return identity if version is not None else [identity, _get_dependencies(value)]


def _get_library_version(module_name: str) -> str | None:
    """The version of an installed package, or `None` for user code, which may be edited."""
    name = module_name.partition('.')[0]
    package = sys.modules.get(name)
    is_installed = '-packages' in (getattr(package, '__file__', None) or '')
    if is_installed or name in sys.stdlib_module_names or name == __name__.partition('.')[0]:
        return str(getattr(package, '__version__', ''))
    return None


def _get_dependencies(value: FunctionType | type) -> Any:
    """The bases and members of a class, or the global variables that a function reads."""
    if isinstance(value, type):
        return value.__bases__, [
            (name, member)
            for name, member in vars(value).items()
            if isinstance(member, FunctionType) or not name.startswith(('__', '_abc_'))
        ]
    code_objects = [value.__code__]
    for code in code_objects:
        code_objects.extend(item for item in code.co_consts if isinstance(item, CodeType))
    names = sorted({name for code in code_objects for name in code.co_names})
    namespaces = [value.__globals__]
    for module in map(value.__globals__.get, names):  # Covers `config.WALK_LENGTH`.
        if isinstance(module, ModuleType) and _get_library_version(module.__name__) is None:
            namespaces.append(vars(module))
    return [(name, scope[name]) for scope in namespaces for name in names if name in scope]
