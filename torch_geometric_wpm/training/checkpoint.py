"""The file from which an interrupted run resumes."""

import dataclasses
import hashlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from ..utils.archive import PathLike, load_archive, save_archive, wrap_load_errors

type Fields = dict[str, Any]
type Tensors = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class Checkpoint[S]:
    """The format of a saved state. `encode` returns JSON-serialisable fields and tensors, from
    which `decode` rebuilds the state."""

    kind: str
    version: int
    encode: Callable[[S], tuple[Fields, Tensors]]
    decode: Callable[[Fields, Tensors], S]

    def save(self, path: PathLike, fingerprint: str, done_count: int, state: S) -> None:
        fields, tensors = self.encode(state)
        fields = {**fields, 'fingerprint': fingerprint, 'done': done_count}
        save_archive(path, self.kind, self.version, fields, tensors)

    def load(self, path: PathLike, fingerprint: str, input_name: str) -> tuple[int, S] | None:
        """The number of finished tasks and the state, or `None` if `path` does not exist."""
        if not os.path.exists(os.path.expanduser(path)):
            return None
        fields, tensors = load_archive(path, self.kind, self.version)
        with wrap_load_errors(path):
            if fields['fingerprint'] == fingerprint:
                return fields['done'], self.decode(fields, tensors)
        raise ValueError(
            f"The checkpoint '{path}' is of another {input_name} or other arguments. Delete it, "
            'or choose another path'
        )


def compute_fingerprint(settings: object, *arrays: Tensor | np.ndarray | None) -> str:
    """A hash of `repr(settings)` and of the bytes of `arrays`, which identifies a run."""
    digest = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        if array is not None:
            values = array.numpy(force=True) if isinstance(array, Tensor) else array
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()
