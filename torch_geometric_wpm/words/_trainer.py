import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn.models.skip_gram import SkipGram
from ..utils.memory import check_memory
from ..utils.validation import check_ids
from ._block_loop import BlockLoop
from ._blocks import BlockLayout
from .corpus import MAX_BATCH_TOKENS

# Adagrad's accumulator starts at this value, which damps the first, noisy steps of a rare word.
INITIAL_ACCUMULATOR = 300.0
_SAMPLE_INTERVAL = 8
_CENTRE_SAMPLE_SIZE = 1024
_TABLE_COPIES = 9
_BYTES_PER_COLUMN = 48  # In each block: its index, line and negative, with their temporaries.


def check_training_memory(num_words: int, dim: int, window: int, num_negatives: int) -> None:
    """Raises a `MemoryError` if the tables or the buffers of a batch exceed the memory limit."""
    # The model's two tables, the trainer's copy, and the temporaries of expmap0 and logmap0.
    check_memory(
        4 * _TABLE_COPIES * num_words * dim,
        f'Embedding {num_words:,} words in {dim:,} dimensions',
        "Increase 'min_count', or choose a smaller space",
    )
    # For each column, a thread holds a point and two gradients.
    layout = BlockLayout(window, num_negatives)
    batch_bytes = _BYTES_PER_COLUMN * layout.count_blocks(MAX_BATCH_TOKENS)
    check_memory(
        layout.column_count * (12 * dim * torch.get_num_threads() + batch_bytes),
        f'A window of {window:,} with {num_negatives:,} negatives',
        "Decrease 'window' or 'num_negatives'",
    )


class Trainer(torch.nn.Module):
    """Trains a `SkipGram` on the CPU. Threads update a copy of the points without locks, and
    `update_model` writes it back. `table` has a row for each word and then for each context, which
    holds the point and then its Adagrad accumulator."""

    table: Tensor
    has_pairs: Tensor

    def __init__(
        self, model: SkipGram, window: int, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.generator = generator
        self.layout = BlockLayout(int(window), int(model.num_negatives))
        with torch.no_grad():
            points = torch.cat([model.word_points(), model.context_points()])
        self.register_buffer('table', F.pad(points, (0, 1), value=INITIAL_ACCUMULATOR))
        self.register_buffer('has_pairs', torch.tensor(False))
        self._loop: BlockLoop | None = None

    def step(
        self, tokens: Tensor, lines: Tensor, lr: float, sample_interval: int = _SAMPLE_INTERVAL
    ) -> float | None:
        """Updates the points. On one block in `sample_interval`, it accumulates the gradients of
        the weights and curvatures, and returns the mean loss, or `None` if those have no pair."""
        if len(tokens) == 0:
            return None
        model, layout = self.model, self.layout
        check_ids('corpus', tokens, model.num_words)  # The user may have modified the `Corpus`.
        if tokens.dim() != 1 or lines.shape != tokens.shape:
            raise ValueError(
                'The words and lines of a batch must be vectors of one length, got the shapes '
                f'{list(tokens.shape)} and {list(lines.shape)}'
            )
        block_count = layout.count_blocks(len(tokens))
        negatives = model.draw_negatives(block_count * layout.negative_count, self.generator)
        if self._loop is None or self._loop.capacity < block_count:
            capacity = max(block_count, layout.count_blocks(MAX_BATCH_TOKENS))
            self._loop = BlockLoop(model, layout, self.table, capacity)
        weight, gate_loss = model.factor_weights()
        kappa = model.space.curvature
        centres = self.compute_centres(negatives[:_CENTRE_SAMPLE_SIZE])
        blocks = layout.split(tokens, lines, negatives, model.num_words)
        totals = self._loop.train(blocks, sample_interval, weight, kappa, centres, lr)

        if not self.has_pairs:
            self.has_pairs.fill_(bool(blocks.pair_counts.any()))
        pair_count = float(blocks.pair_counts[::sample_interval].sum())
        if pair_count == 0:
            return None
        surrogate_loss = torch.cat([weight, kappa]).dot(totals[1:] / pair_count) + gate_loss
        if surrogate_loss.requires_grad:
            surrogate_loss.backward()
        return float(totals[0]) / pair_count

    @torch.no_grad()
    def compute_centres(self, sample: Tensor) -> Tensor:
        """The mean word point and the mean context point of the words in `sample`."""
        rows = [half.index_select(0, sample) for half in self.table.chunk(2)]
        weights = self.table.new_full((len(sample),), 1 / len(sample))  # Faster than `mean(0)`.
        return self.model.space.projx(torch.stack([weights @ each for each in rows])[:, :-1])

    @torch.no_grad()
    def update_model(self) -> None:
        model, space = self.model, self.model.space
        for emb, rows in zip((model.word_emb, model.context_emb), self.table.chunk(2), strict=True):
            emb.weight.copy_(space.logmap0(space.projx(rows[:, :-1])))
