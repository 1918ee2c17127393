"""Lets PyG 2.8.1 construct a `MessagePassing` or a `Sequential` on Python 3.15."""

import typing
import warnings
from typing import Any

from torch_geometric import inspector
from torch_geometric.nn import sequential


def patch_eval_type() -> None:
    """Replaces PyG's `eval_type` only if it fails. It omits `type_params` in its call of
    `typing._eval_type`, which Python 3.14 deprecates and Python 3.15 rejects."""
    try:
        with warnings.catch_warnings(action='ignore'):
            inspector.eval_type('int', {})
    except TypeError:
        inspector.eval_type = sequential.eval_type = _eval_type


def _eval_type(value: Any, _globals: dict[str, Any]) -> Any:
    if isinstance(value, str):
        value = typing.ForwardRef(value)
    return typing._eval_type(value, _globals, None, type_params=())  # type: ignore[attr-defined]
