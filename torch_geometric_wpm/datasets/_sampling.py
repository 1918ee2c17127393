"""Negative sampling without rejection."""

import numpy as np


def sample_excluding(
    excluded: np.ndarray, population: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Samples `count` distinct integers below `population` that are not in sorted `excluded`."""
    rank = rng.choice(population - len(excluded), count, replace=False)
    num_allowed_below = excluded - np.arange(len(excluded))
    return rank + np.searchsorted(num_allowed_below, rank, side='right')
