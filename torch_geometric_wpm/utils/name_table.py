"""The names of a result's rows: lookup in both directions, suggestions, and storage."""

import difflib
import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SUGGESTION_COUNT, _CANDIDATE_COUNT, _MIN_SIMILARITY = 3, 200, 0.7
_MAX_QUERY_BYTES = 64


class NameTable:
    """An immutable sequence of distinct strings. `noun` says what they name, for error messages.

    Lookups also take an integer for the name that spells it, since files store ids as text.
    """

    def __init__(self, names: Iterable[str], noun: str = 'name') -> None:
        self.names, self.noun = list(names), noun
        if not all(issubclass(kind, str) for kind in set(map(type, self.names))):
            invalid = next(name for name in self.names if not isinstance(name, str))
            raise TypeError(f'Each {noun} name must be a string, got {invalid!r}')
        self._indices = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(self._indices) < len(self.names):
            duplicate = next(n for i, n in enumerate(self.names) if self._indices[n] != i)
            raise ValueError(f'The {noun} name {duplicate!r} occurs more than once')

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, index: Any) -> Any:
        return self.names[index]

    def __contains__(self, name: object) -> bool:
        return to_name(name) in self._indices

    def __repr__(self) -> str:
        shown = ', '.join([*map(repr, self.names[:3]), *['...'] * (len(self) > 3)])
        return f'NameTable({len(self):,} {self.noun} names: {shown})'

    def get_index(self, name: str | int) -> int:
        """Raises a `KeyError` that suggests close names if `name` is unknown."""
        if not isinstance(key := to_name(name), str):
            raise TypeError(f'Each {self.noun} name must be a string or an integer, got {name!r}')
        if (index := self._indices.get(key)) is not None:
            return index
        raise KeyError(f'There is no {self.noun} named {key!r}{self.format_suggestions(key)}')

    def find_indices(self, names: Iterable[str | int]) -> Tensor:
        """The index of each name as an int64 tensor on the CPU, with -1 for unknown names."""
        get_index = self._indices.get
        indices = (get_index(n if type(n) is str else to_name(n), -1) for n in names)
        return torch.from_numpy(np.fromiter(indices, np.int64))

    def extend(self, names: Iterable[str]) -> 'NameTable':
        """Returns a table with the unknown `names` appended. Existing indices are unchanged."""
        return NameTable(dict.fromkeys([*self.names, *names]), self.noun)

    def label_scores(self, scores: Tensor, indices: Tensor) -> list[tuple[str, float]]:
        """`[(name, score), ...]` for one row of `top_k`, without its padding."""
        pairs = zip(indices.tolist(), scores.tolist(), strict=True)
        return [(self.names[index], score) for index, score in pairs if index < len(self.names)]

    def format_suggestions(self, name: str) -> str:
        """A question to append to an error message, or nothing if no name is close."""
        matches = ' or '.join(map(repr, self.find_close_names(name)))
        return matches and f'. Did you mean {matches}?'

    def find_close_names(self, name: str) -> list[str]:
        """Up to three names that resemble `name`, ignoring case, the closest first."""
        query = name.casefold()
        matcher, similarities = difflib.SequenceMatcher(None, '', query), {}
        for candidate in self._select_candidates(query):
            matcher.set_seq1(candidate.casefold())
            if matcher.real_quick_ratio() >= _MIN_SIMILARITY and matcher.ratio() >= _MIN_SIMILARITY:
                similarities[candidate] = matcher.ratio()
        return sorted(similarities, key=lambda each: -similarities[each])[:_SUGGESTION_COUNT]

    def _select_candidates(self, query: str) -> Sequence[str]:
        """The names that share most byte pairs with `query`. difflib alone needs seconds for a
        million names."""
        if len(self) <= _CANDIDATE_COUNT:
            return self.names
        pairs, starts = self._byte_pairs
        query_pairs = _encode_byte_pairs([query])[0][:_MAX_QUERY_BYTES]
        is_in_query = np.zeros(2**16, np.uint8)
        is_in_query[query_pairs] = 1
        shared_count = np.add.reduceat(is_in_query[pairs], starts, dtype=np.int32)
        total_count = np.diff(starts, append=len(pairs)) + len(query_pairs)
        similarity = np.minimum(shared_count, len(query_pairs)) / total_count
        indices = np.argpartition(-similarity, _CANDIDATE_COUNT)[:_CANDIDATE_COUNT]
        return [self.names[index] for index in np.sort(indices)]

    @functools.cached_property
    def _byte_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return _encode_byte_pairs(self.names)

    def to_tensor(self) -> Tensor:
        """The names as bytes, for `save_archive` and `compute_fingerprint`."""
        return torch.frombuffer(bytearray(json.dumps(self.names), 'ascii'), dtype=torch.uint8)

    @classmethod
    def from_tensor(cls, tensor: Tensor, noun: str = 'name') -> 'NameTable':
        """The inverse of `to_tensor`. Call it inside `wrap_load_errors`."""
        if not isinstance(names := json.loads(tensor.numpy().tobytes()), list):
            raise TypeError(f'the {noun} names are not a list')
        return cls(names, noun)


def to_name(name: Any) -> Any:
    """Spells an integer, and returns anything else unchanged."""
    return str(name) if isinstance(name, Integral) and not isinstance(name, bool) else name


def _encode_byte_pairs(names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of adjacent bytes of the NUL-delimited names, and the first pair of each name."""
    text = '\0'.join(['', *(name.replace('\0', ' ') for name in names), '']).casefold()
    codes = np.frombuffer(text.encode(errors='replace'), np.uint8)
    return codes[:-1].astype(np.uint16) << 8 | codes[1:], np.flatnonzero(codes[:-1] == 0)
