from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor


class Linear(torch_geometric.nn.Linear):
    """PyG's, but a size inferred in inference mode does not leave a weight that never trains, and
    an input of another size gets an error that names the argument."""

    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"'x' must be a tensor, got {type(x).__name__}")
        if x.dim() == 0 or x.size(-1) != self.weight.size(1):
            raise ValueError(
                f"'in_channels' is {self.weight.size(1)}, but the input has shape {list(x.shape)}"
            )
        return super().forward(x)

    def initialize_parameters(self, *args: Any) -> None:
        with torch.inference_mode(False):
            super().initialize_parameters(*args)


def is_plain_linear(layer: Any) -> bool:
    """Whether `layer` has no hook or override, so that a kernel may read its parameters instead."""
    return type(layer) in (Linear, torch.nn.Linear) and not (
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or 'forward' in layer.__dict__
    )
