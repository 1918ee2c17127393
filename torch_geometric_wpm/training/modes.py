"""Isolates a run from the caller's torch state: modes, random generators and the device."""

import contextlib
import threading
from collections.abc import Iterator

import torch

from ..utils.modes import cpu_by_default

_GLOBAL_GENERATOR_LOCK = threading.RLock()


def resolve_device(device: torch.device | str | None) -> torch.device:
    """`device` with its index, or the CPU for `None`. An unusable device raises a `ValueError`."""
    try:
        return torch.empty(0, device='cpu' if device is None else device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f'device={device!r} is not available: {error}') from error


@contextlib.contextmanager
def reset_torch_modes() -> Iterator[None]:
    """Keeps the caller's autocast, gradient mode and default device from changing the result.
    Gradients are disabled inside it, and `train_module` enables them for each epoch."""
    with contextlib.ExitStack() as stack:
        for device_type in 'cpu', 'cuda':
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        with torch.inference_mode(False), torch.no_grad(), cpu_by_default():
            yield


@contextlib.contextmanager
def seed_torch(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds the global generators of the CPU and of a CUDA `device`, and restores them on exit.
    Other threads that call it wait, since they share those generators."""
    devices = [device] if device is not None and device.type == 'cuda' else []
    with _GLOBAL_GENERATOR_LOCK, torch.random.fork_rng(devices=devices):
        torch.default_generator.manual_seed(int(seed) % 2**64)
        for each in devices:
            with torch.cuda.device(each):
                torch.cuda.manual_seed(int(seed) % 2**64)
        yield
