import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or raises an error that names the `extra` to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"The optional dependency '{error.name}' is not installed. In a clone of "
            f"torch_geometric_wpm, run: pip install '.[{extra}]'",
            name=error.name,
        ) from error
