from typing import Any

import numpy as np
import torch
from torch import Tensor


class NodeNames(list[str]):
    """A list that a tensor of ids or a mask can index too, as PyG's `RemoveIsolatedNodes` does.
    A NumPy array would not do, since `Data.subgraph` refuses it."""

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, Tensor | np.ndarray) or index.ndim == 0:
            return super().__getitem__(index)
        ids = torch.arange(len(self))[torch.as_tensor(index, device='cpu')]
        return NodeNames(map(super().__getitem__, ids.tolist()))

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return NodeNames, (list(self),)  # `weights_only` loading appends to plain lists alone.


torch.serialization.add_safe_globals([NodeNames])
