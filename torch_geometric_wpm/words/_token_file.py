import mmap
import tempfile
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..utils.memory import check_memory


class TokenFile:
    """Token ids in a temporary file. Once it is written, threads and forked processes may read it
    concurrently. A pickle includes its content."""

    def __init__(self, content: bytes = b'') -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._token_count = 0
        self.append(np.frombuffer(content, np.int32))

    def __len__(self) -> int:
        return self._token_count

    def append(self, tokens: np.ndarray) -> None:
        self._file.write(tokens.data)
        self._file.flush()
        self._token_count += len(tokens)

    def read_into(self, rows: np.ndarray, starts: Iterable[int]) -> None:
        """Copies the tokens from each offset in `starts` into a row, up to the end of the file."""
        with self._map_file() as content:
            for row, start in zip(rows, starts, strict=True):
                tokens = np.frombuffer(content[4 * start : 4 * (start + len(row))], np.int32)
                row[: len(tokens)] = tokens

    def _map_file(self) -> mmap.mmap:
        # With read(), all readers would share one offset. A persistent map would stay resident.
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def __reduce__(self) -> tuple[Any, ...]:
        check_memory(8 * len(self), 'Pickling this Corpus', "Pass the text's path instead")
        with self._map_file() as content:
            return type(self), (content[:],)
