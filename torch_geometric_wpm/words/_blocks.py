"""Splits a batch of text into blocks of consecutive words.

A block is one matrix of pairs. Its rows are its words. Its columns are the contexts from `window`
before the first word to `window` after the last, and then negatives that all rows share.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_COLUMN_MULTIPLE = 32  # A block's columns fill whole vectors of the kernel.
_MIN_ROW_COUNT = 12
_NEGATIVE_REUSE = 4  # A block draws this many times fewer negatives than word2vec does for a word.


class Blocks(NamedTuple):
    """Each array has one row for each block."""

    table_rows: np.ndarray  # Those of the columns, and then of the words.
    lines: np.ndarray  # The line of each column. NaN, which equals no line, pads the text.
    pair_counts: np.ndarray  # The sum of each word's positive weights.


class BlockLayout:
    """The sizes of a block, and the weights of its pairs, which give word2vec's expected loss."""

    def __init__(self, window: int, num_negatives: int) -> None:
        self.window, self.num_negatives = window, num_negatives
        # word2vec draws a radius from 1 to `window`, which gives `window + 1` contexts on average.
        self.negative_count = -(-num_negatives * (window + 1) // _NEGATIVE_REUSE)
        extra_count = 2 * window + self.negative_count
        # The columns fill the kernel's last vector.
        self.row_count = _MIN_ROW_COUNT + -(_MIN_ROW_COUNT + extra_count) % _COLUMN_MULTIPLE
        self.column_count = self.row_count + extra_count

    @functools.cached_property
    def positive_weight(self) -> Tensor:
        """The probability that the window of each row contains each column."""
        word_columns = self.window + torch.arange(self.row_count).unsqueeze(1)
        offset = (torch.arange(self.column_count) - word_columns).abs()
        return (self._compute_probability(offset).clamp_min(0) * (offset > 0)).float()

    @functools.cached_property
    def noise_weight(self) -> Tensor:
        """How often each column counts as a negative, for one true pair."""
        is_negative = torch.arange(self.column_count) >= self.column_count - self.negative_count
        return is_negative.float() * (self.num_negatives / self.negative_count)

    def count_blocks(self, token_count: int) -> int:
        return -(-token_count // self.row_count)

    def split(self, tokens: Tensor, lines: Tensor, negatives: Tensor, num_words: int) -> Blocks:
        """In the table, the contexts follow the `num_words` words."""
        window, row_count = self.window, self.row_count
        block_count = self.count_blocks(len(tokens))
        size = block_count * row_count
        padded_tokens = np.zeros(size + self.column_count, np.int64)
        padded_lines = np.full(size + self.column_count, np.nan, np.float32)
        padded_tokens[window : window + len(tokens)] = tokens.numpy()
        padded_lines[window : window + len(tokens)] = lines.numpy()

        pair_counts = np.zeros_like(padded_lines)
        for offset in range(1, window + 1):
            is_pair = padded_lines[offset:] == padded_lines[:-offset]
            probability = is_pair * np.float32(self._compute_probability(offset))
            pair_counts[offset:] += probability
            pair_counts[:-offset] += probability

        def get_windows(values: np.ndarray, width: int) -> np.ndarray:
            strides = row_count * values.itemsize, values.itemsize
            return np.ndarray((block_count, width), values.dtype, values, strides=strides)

        parts = [
            get_windows(padded_tokens + num_words, row_count + 2 * window),
            negatives.numpy().reshape(block_count, -1) + num_words,
            get_windows(padded_tokens[window:], row_count),
        ]
        return Blocks(
            np.concatenate(parts, axis=1),
            get_windows(padded_lines, self.column_count),
            pair_counts[window : window + size].reshape(block_count, -1),
        )

    def _compute_probability(self, offset: Any) -> Any:
        return (self.window + 1 - offset) / self.window
