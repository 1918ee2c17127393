import copy
import math
import statistics
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..geometry import ProductSpace, SpaceLike
from ..geometry.space import create_nearly_flat_space
from ..nn.gate._weighting import Weighting, check_weighting
from ..nn.models.skip_gram import SkipGram
from ..training import Epoch, Run, compute_fingerprint, reset_torch_modes, seed_torch, train_module
from ..utils.archive import PathLike
from ..utils.tokenizer import Text
from ..utils.validation import check_integer, check_number, check_positive
from ._trainer import Trainer, check_training_memory
from .corpus import Corpus
from .result import WordEmbedding

# The initial ratio of curvature to weight. At 1 or more, training converges far more slowly.
_EFFECTIVE_CURVATURE = 0.1
_GEOMETRY_LR = 0.01
_MAX_GATE_RUNS, _MIN_GATE_INTERVAL = 32, 8
_BLOCK_WORDS = 64
_STEPS_PER_SEGMENT = 32  # Between updates of the progress bar and of the checkpoint.


def embed_words(
    corpus: Text | Corpus,
    space: SpaceLike,
    *,
    weighting: Weighting = 'gate',
    p: float | None = None,
    window: int = 5,
    num_negatives: int = 5,
    theta: float = 3.0,
    epochs: int = 5,
    lr: float = 1.2,
    min_count: int | None = None,
    subsample: float | None = None,
    encoding: str | None = None,
    seed: int = 0,
    progress: bool = True,
    checkpoint: PathLike | None = None,
) -> WordEmbedding:
    r"""Embeds the words of a text with :class:`~torch_geometric_wpm.nn.SkipGram`, on the CPU.

    .. code-block:: python

        words = wpm.embed_words('corpus.txt', '(H10)^5')
        words.similarity('cat', 'dog'), words.most_similar('cat')

    The text is streamed, so memory use depends only on the vocabulary. Words are split at
    whitespace and not normalised: convert to lower case and remove punctuation first. It trains
    on :func:`torch.get_num_threads` threads, which share the points without locks.

    Args:
        corpus (str or iterable or Corpus): The path of a text file, sentences as lists of words, or
            a :class:`Corpus`, which saves reading a text again.
        space (ProductSpace or str): The space. A signature starts nearly flat, and learns its
            curvatures. A space is copied, with its curvatures, its :obj:`p` and its
            :obj:`learnable`.
        weighting (str, optional): :obj:`'gate'`, which reads the graph of words that occur
            together, :obj:`'free'` or :obj:`'uniform'`. (default: :obj:`'gate'`)
        p (float, optional): The norm that combines a signature's factors. (default: :obj:`2`)
        window (int, optional): The farthest context. The weight of a context falls linearly with
            its distance, as in word2vec. (default: :obj:`5`)
        num_negatives (int, optional): The negatives for each true pair. (default: :obj:`5`)
        theta (float, optional): The offset in :math:`\sigma(\theta - \cosh d)`.
            (default: :obj:`3.0`)
        epochs (int, optional): The passes over the text. (default: :obj:`5`)
        lr (float, optional): Adagrad's learning rate, which decays linearly to 0.
            (default: :obj:`1.2`)
        min_count (int, optional): Words that occur less often are dropped. (default: :obj:`5`)
        subsample (float, optional): The frequency above which words are subsampled; see
            :class:`Corpus`. (default: :obj:`2e-5`, and more for a short text)
        encoding (str, optional): The file's encoding. (default: UTF-8, with or without a BOM)
        seed (int, optional): Makes the result deterministic on one thread. The global random
            state is unchanged afterwards. (default: :obj:`0`)
        progress (bool, optional): Whether to show progress. (default: :obj:`True`)
        checkpoint (str, optional): A file that is written every 30 seconds and when the run is
            interrupted. The same call then resumes from it. (default: :obj:`None`)
    """
    check_weighting(weighting)
    check_number('theta', theta)
    for name, count in ('window', window), ('num_negatives', num_negatives), ('epochs', epochs):
        check_integer(name, count, 1)
    check_positive('lr', lr)
    check_integer('seed', seed, 0)
    options: dict[str, Any] = {'min_count': min_count, 'subsample': subsample, 'encoding': encoding}
    options = {name: value for name, value in options.items() if value is not None}

    with reset_torch_modes():
        space = _create_space(space, p)
        if not isinstance(corpus, Corpus):
            corpus = Corpus(corpus, progress=progress, **options)
        elif options:
            raise ValueError(f'This Corpus is already read: pass {list(options)} to Corpus(...)')
        num_words = len(corpus.words)
        check_training_memory(num_words, space.dim, int(window), int(num_negatives))
        with seed_torch(seed):
            model = SkipGram(num_words, space, weighting, corpus.counts, num_negatives, theta)
            generator = torch.default_generator.clone_state()
        fingerprint = ''
        if checkpoint is not None:  # Hashes the counts and one batch, not the whole text.
            geometry = str(space.signature), space.p, space.curvature.tolist(), space.learnable
            numbers = window, num_negatives, theta, epochs, lr, corpus.subsample
            settings = geometry, weighting, int(seed), list(map(float, numbers))
            sample = next(corpus._read_batches([0], range(1)))
            fingerprint = compute_fingerprint(settings, corpus.counts, *sample)
        run = Run('embed_words', fingerprint, int(seed), checkpoint, progress, input_name='text')
        try:
            _train_model(run, Trainer(model.float(), window, generator), corpus, epochs, lr)
        except FloatingPointError as error:
            raise ValueError(f"Training diverged at lr={lr:g}: decrease 'lr'") from error
        return WordEmbedding.from_model(model, corpus.words)


def _create_space(space: SpaceLike, p: float | None) -> ProductSpace:
    if isinstance(space, ProductSpace):
        if p not in (None, space.p):
            raise ValueError(f'p={p} contradicts the space, which has p={space.p}')
        return copy.deepcopy(space).cpu()
    return create_nearly_flat_space(space, _EFFECTIVE_CURVATURE, 2 if p is None else p)


def _train_model(run: Run, trainer: Trainer, corpus: Corpus, epochs: int, lr: float) -> None:
    model, batch_count = trainer.model, corpus.num_batches
    step_count = epochs * batch_count
    # In a small vocabulary a word occurs many times in a block, and its updates accumulate.
    lr /= 1 + _BLOCK_WORDS / len(corpus.words)
    if model.factor_weights.weighting == 'gate':
        period = max(1 + step_count // _MAX_GATE_RUNS, _MIN_GATE_INTERVAL)
        model.factor_weights.refresh_every = period
        model.set_graph(corpus.cooccurrence_graph(trainer.generator))
    geometry_parameters = [*model.space.parameters(), *model.factor_weights.parameters()]
    optimizer = torch.optim.Adam([{'params': geometry_parameters}], fused=True)

    def iterate_batches(start: int, stop: int) -> Iterator[tuple[Tensor, Tensor]]:
        for number in range(start // batch_count, math.ceil(stop / batch_count)):
            first = number * batch_count
            indices = range(max(start - first, 0), min(stop - first, batch_count))
            yield from corpus._read_batches([run.seed, number, 1], indices)

    def train_segment(segment: Epoch) -> float | None:
        trainer.generator = torch.Generator().manual_seed(int(segment.rng.integers(2**62)))
        start, losses = segment.index * _STEPS_PER_SEGMENT, []
        batches = iterate_batches(start, min(start + _STEPS_PER_SEGMENT, step_count))
        for step, (tokens, lines) in enumerate(batches, start):
            lr_scale = 1 - step / step_count
            optimizer.param_groups[0]['lr'] = _GEOMETRY_LR * lr_scale
            optimizer.zero_grad()
            if (loss := trainer.step(tokens, lines, lr * lr_scale)) is not None:
                optimizer.step()
                losses.append(loss)
        return statistics.fmean(losses) if losses else None

    segment_count = math.ceil(step_count / _STEPS_PER_SEGMENT)
    train_module(run, trainer, optimizer, train_segment, segment_count, seeds_torch=False)
    if not trainer.has_pairs:
        raise ValueError(
            'No two words of the vocabulary share a line, so there is nothing to learn. Put '
            "sentences or documents on each line, decrease 'min_count', or increase 'subsample'"
        )
    trainer.update_model()
    if not model.word_emb.weight.square().isfinite().all():  # Distances need the squares.
        raise FloatingPointError('The squares of the coordinates overflow')
