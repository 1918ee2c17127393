"""Converts a text to token ids, in blocks of bounded size."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

Text = str | os.PathLike[str] | Iterable[Sequence[str]]

_LINE_END = '\n'  # It cannot collide with a word of a file, which contains no whitespace.
_BLOCK_CHARACTERS = 2**18
_BLOCK_WORDS = 2**16


class Tokenizer:
    """Splits at whitespace. `vocabulary` maps each word to its id, which counts from 1 in order of
    first appearance. The id 0 marks the end of a line."""

    def __init__(self) -> None:
        self.vocabulary: dict[str, int] = defaultdict(itertools.count(1).__next__, {_LINE_END: 0})

    def encode_blocks(self, text: Text, encoding: str) -> Iterator[np.ndarray]:
        """Yields the int32 ids of a file, or of sentences that are lists of words."""
        if isinstance(text, str | os.PathLike):
            blocks = _read_file_blocks(Path(text).expanduser(), encoding)
        else:
            blocks = _read_sentence_blocks(text)
        for words in blocks:
            yield np.fromiter(map(self.vocabulary.__getitem__, words), np.int32, len(words))


def _read_file_blocks(path: Path, encoding: str) -> Iterator[list[str]]:
    partial_word = ''
    try:
        with open(path, encoding=encoding) as file:
            while block := file.read(_BLOCK_CHARACTERS):
                if '\0' in block:
                    raise UnicodeError('it contains null characters')
                first_line, *other_lines = (partial_word + block).split('\n')
                words = first_line.split()
                for line in other_lines:
                    words.append(_LINE_END)
                    words += line.split()
                partial_word = '' if block[-1].isspace() else words.pop()
                if len(partial_word) > _BLOCK_CHARACTERS:
                    raise ValueError(f'{path} must have whitespace between its words')
                yield words
    except UnicodeError as error:
        raise ValueError(
            f'{path} is not {encoding} text ({error}). Decompress it if it is compressed, or pass '
            "its encoding, such as encoding='cp1252' or encoding='utf-16'"
        ) from None
    yield partial_word.split()


def _read_sentence_blocks(sentences: Iterable[Sequence[str]]) -> Iterator[list[str]]:
    def append_line_end(sentence: Sequence[str]) -> Iterable[str]:
        if isinstance(sentence, str | bytes):
            raise TypeError(
                f'Each sentence must be a list of words, got the string {sentence[:40]!r}. Split '
                'it, or pass the path of a text file'
            )
        return itertools.chain(sentence, [_LINE_END])

    words = itertools.chain.from_iterable(map(append_line_end, sentences))
    while block := list(itertools.islice(words, _BLOCK_WORDS)):
        yield block
