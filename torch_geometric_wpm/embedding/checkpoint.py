"""The state of an embedding in a checkpoint."""

from typing import Any

import torch
from torch import Tensor

from ..training import Checkpoint
from .state import Fit, State, Trial, make_unit_space


def _encode_state(state: State) -> tuple[dict[str, Any], dict[str, Tensor]]:
    fits = [*state.fits, *state.baselines]
    tensors = {
        f'{index}.{part}': torch.from_numpy(array).contiguous()
        for index, fit in enumerate(fits)
        for part, array in enumerate(fit.arrays)
    }
    shapes = [(str(fit.space.signature), fit.space.p, len(fit.points)) for fit in fits]
    return {**state._asdict(), 'fits': shapes, 'baselines': len(state.baselines)}, tensors


def _decode_state(fields: dict[str, Any], tensors: dict[str, Tensor]) -> State:
    fits, trials = [], [Trial(*trial) for trial in fields['trials']]
    for index, (signature, p, node_count) in enumerate(fields['fits']):
        space = make_unit_space(signature, p)
        points, radius = torch.zeros(node_count, space.dim), torch.ones(space.num_factors)
        fit = Fit.from_points(space, points, radius)
        fits.append(fit.add_node_weights() if f'{index}.{len(fit.arrays)}' in tensors else fit)
        for part, array in enumerate(fits[-1].arrays):
            array[...] = tensors[f'{index}.{part}'].numpy()[..., : array.shape[-1]]
    count = len(fits) - fields.get('baselines', 0)
    return State(fits[:count], trials, fields['weight'], fits[count:])


# Version 1 has padded arrays.
CHECKPOINT = Checkpoint('embedding checkpoint', 2, _encode_state, _decode_state)
