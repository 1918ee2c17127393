"""`torch.load` for files of tensors and NumPy arrays, without running pickled code."""

import pickle
import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch

_ALLOW_LIST_LOCK = threading.Lock()  # torch has one list for all threads.


def load_tensors(path: Path) -> Any:
    with path.open('rb') as file, _ALLOW_LIST_LOCK:
        # Leaving the scope removes every listed entry, so those already allowed are omitted.
        already_allowed = torch.serialization.get_safe_globals()
        allowed = [entry for entry in _get_numpy_globals() if entry not in already_allowed]
        try:
            with torch.serialization.safe_globals(allowed):
                return torch.load(file, weights_only=True)
        except (pickle.UnpicklingError, EOFError, OSError, RuntimeError) as error:
            raise pickle.UnpicklingError(
                f'{path} is corrupt, or contains objects other than tensors, arrays and plain '
                'Python values. Remove it, or allow a class that you trust with '
                'torch.serialization.add_safe_globals'
            ) from error


def _get_numpy_globals() -> list[Any]:
    constructors: list[Any] = [np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    return [
        bytes,  # The buffer of an empty array.
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in '?bBhHiIlLqQefdU'},
        # NumPy 2 renamed the module, and files name the one that wrote them.
        *(
            (function, f'numpy.{module}.multiarray.{function.__name__}')
            for function in constructors
            for module in ('core', '_core')
        ),
    ]
