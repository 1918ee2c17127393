import os
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import to_undirected
from tqdm.auto import tqdm

from ..utils.memory import check_memory
from ..utils.tokenizer import Text, Tokenizer
from ..utils.validation import check_integer, check_number
from ._token_file import TokenFile

# The text is shuffled in chunks. A window does not cross the boundary of a chunk.
_CHUNK_TOKENS, _BATCH_CHUNKS = 2**11, 32
MAX_BATCH_TOKENS = _CHUNK_TOKENS * _BATCH_CHUNKS
# The learning rate and the weights are updated only between batches, at the cost of about a chunk.
_MIN_BATCHES, _MIN_BATCH_CHUNKS = 8, 4
_GRAPH_EDGES_PER_WORD, _MIN_GRAPH_EDGES = 4, 2**12


class Corpus:
    r"""A text, read once and stored as token ids in a temporary file of 4 bytes per token.
    Memory use depends only on the vocabulary, not on the length of the text or of its lines.
    Threads and workers may share it. A pickle, such as a spawned worker gets, includes every id.

    Words are split at whitespace, and keep their case and punctuation. A context never crosses
    the end of a line. Shuffling and subsampling use torch's random number generator.

    Args:
        text (str or iterable): The path of a text file, or sentences as lists of words.
        min_count (int, optional): Words that occur less often are dropped. (default: :obj:`5`)
        subsample (float, optional): The frequency :math:`t` of word2vec's subsampling: a word of
            frequency :math:`f` is kept with probability :math:`\sqrt{t/f} + t/f`. :obj:`0` keeps
            all. (default: :obj:`2e-5`, or the frequency of 100 occurrences if that is higher)
        encoding (str, optional): The file's encoding. (default: UTF-8, with or without a BOM)
        progress (bool, optional): Whether to show progress. (default: :obj:`False`)

    Attributes:
        words ([str]): The vocabulary, the most frequent word first.
        counts (torch.Tensor): How often each word occurs.
        num_tokens (int): The number of words in the text, including the dropped ones.
        subsample (float): The frequency :math:`t` in use.
    """

    def __init__(
        self,
        text: Text,
        min_count: int = 5,
        subsample: float | None = None,
        encoding: str = 'utf-8-sig',
        progress: bool = False,
    ) -> None:
        check_integer('min_count', min_count, 1)
        if subsample is not None:
            check_number('subsample', subsample, 0)
        self._tokens = TokenFile()
        names, counts = self._read_tokens(text, encoding, progress)
        self._num_chunks = -(-len(self._tokens) // _CHUNK_TOKENS)
        counts[0] = 0
        self.num_tokens = int(counts.sum())

        source = f"'{text}'" if isinstance(text, str | os.PathLike) else 'The corpus'
        if self.num_tokens == 0:
            raise ValueError(f'{source} is empty: it contains no words')
        kept = np.argsort(-counts, kind='stable')[: np.count_nonzero(counts >= min_count)]
        if len(kept) < 2:
            raise ValueError(
                f'{source} has fewer than two words that occur min_count={min_count} times, among '
                f"its {self.num_tokens}. Pass more text, or decrease 'min_count'"
            )
        self.words = [names[i] for i in kept]
        if non_strings := [word for word in self.words if not isinstance(word, str)]:
            raise TypeError(f'Words must be strings, got {non_strings[0]!r}')
        self.counts = torch.from_numpy(counts[kept])

        # Both are indexed by the token ids in the file, which are in order of first appearance.
        self._word_index = np.zeros(len(counts), np.int32)
        self._word_index[kept] = np.arange(len(kept))
        self._keep_probability = np.zeros(len(counts), np.float32)
        total = counts[kept].sum()
        self.subsample = max(2e-5, 100 / int(total)) if subsample is None else subsample
        ratio = min(self.subsample, 1) * total / counts[kept]
        self._keep_probability[kept] = np.sqrt(ratio) + ratio if self.subsample else 1

    def _read_tokens(
        self, text: Text, encoding: str, progress: bool
    ) -> tuple[list[str], np.ndarray]:
        tokenizer = Tokenizer()
        vocabulary = tokenizer.vocabulary
        counts = np.zeros(1, np.int64)
        with tqdm(desc='Reading', unit=' words', unit_scale=True, disable=not progress) as bar:
            for tokens in tokenizer.encode_blocks(text, encoding):
                self._tokens.append(tokens)
                if len(vocabulary) > len(counts):
                    counts = np.pad(counts, (0, len(vocabulary)))
                np.add.at(counts, tokens, 1)
                bar.update(np.count_nonzero(tokens))
        return list(vocabulary), counts[: len(vocabulary)]

    @property
    def num_batches(self) -> int:
        r"""The number of :meth:`batches` in one pass."""
        min_count = min(-(-self._num_chunks // _MIN_BATCH_CHUNKS), _MIN_BATCHES)
        return max(-(-self._num_chunks // _BATCH_CHUNKS), min_count)

    def batches(self, generator: torch.Generator | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        r"""One pass over the subsampled text, in shuffled chunks of 2,048 words. Yields the
        indices of the words, and for each an id of its line."""
        seed = int(torch.randint(2**62, (), generator=generator))
        return self._read_batches([seed], range(self.num_batches))

    def _read_batches(self, seed: list[int], indices: range) -> Iterator[tuple[Tensor, Tensor]]:
        """Some batches of the pass that `seed` determines."""
        order = np.random.default_rng(seed).permutation(self._num_chunks)
        for index in indices:
            chunks = order[index :: self.num_batches]
            rng = np.random.default_rng([*seed, index + 1])
            # The last column stays a line end.
            rows = np.zeros((len(chunks), _CHUNK_TOKENS + 1), np.int32)
            self._tokens.read_into(rows[:, :-1], (chunks * _CHUNK_TOKENS).tolist())
            text = rows.ravel()
            kept = np.flatnonzero(
                rng.random(len(text), np.float32) < self._keep_probability.take(text)
            )
            lines = np.cumsum(text == 0, dtype=np.int32).take(kept)
            yield torch.from_numpy(self._word_index.take(text.take(kept))), torch.from_numpy(lines)

    def pairs(
        self, window: int = 5, batch_size: int = 8192, generator: torch.Generator | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        r"""One pass of words and their contexts, for :meth:`SkipGram.loss`.

        Args:
            window (int, optional): Each word takes the contexts up to a distance that is drawn from
                1 to this. (default: :obj:`5`)
            batch_size (int, optional): The most pairs in a batch. (default: :obj:`8192`)
            generator (torch.Generator, optional): The source of random numbers, here and in the
                other methods. (default: the global one)
        """
        check_integer('window', window, 1)
        check_integer('batch_size', batch_size, 1)
        max_pairs = 2 * int(window) * min(len(self._tokens), MAX_BATCH_TOKENS)
        check_memory(24 * max_pairs, f'A window of {window:,}', "Decrease 'window'")
        offset = torch.cat([torch.arange(-window, 0), torch.arange(1, window + 1)])
        for tokens, lines in self.batches(generator):
            context_index = torch.arange(len(tokens)).unsqueeze(1) + offset
            padded = torch.nn.functional.pad(lines, (window, window), value=-1)
            radius = torch.randint(1, window + 1, (len(tokens), 1), generator=generator)
            is_pair = (padded[context_index + window] == lines.unsqueeze(1)) & (
                offset.abs() <= radius
            )
            word, context = (
                tokens[is_pair.nonzero()[:, 0]].long(),
                tokens[context_index[is_pair]].long(),
            )
            if len(word):
                yield from zip(word.split(batch_size), context.split(batch_size), strict=True)

    def cooccurrence_graph(self, generator: torch.Generator | None = None) -> Tensor:
        r"""The :obj:`edge_index` of words that are adjacent after subsampling, from a random
        sample of the text that gives about four edges per word."""
        remaining_edges = max(_GRAPH_EDGES_PER_WORD * len(self.words), _MIN_GRAPH_EDGES)
        edges = [torch.empty(2, 0, dtype=torch.long)]
        for word, context in self.pairs(window=1, generator=generator):
            edges.append(torch.stack([word, context])[:, word < context])
            remaining_edges -= edges[-1].size(1)
            if remaining_edges <= 0:
                break
        return to_undirected(torch.cat(edges, dim=1), num_nodes=len(self.words))

    def __repr__(self) -> str:
        return f'{type(self).__name__}(num_words={len(self.words)}, num_tokens={self.num_tokens})'
