"""Loads a local file or a DataFrame as text or as a table."""

import bz2
import gzip
import io
import lzma
import os
import re
import unicodedata
import zipfile
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa

from ..utils.memory import check_memory
from ..utils.optional import import_extra
from ._table import SAMPLE_SIZE, Table

_ENCODINGS = ['utf_8', 'utf_16', 'cp1252']


def load_source(source: Any, encoding: str | None) -> Table:
    """Returns a table that has either its columns, or text that remains to be parsed."""
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, 'itertuples'):
            raise TypeError(f'Expected a path or a pandas DataFrame, got {type(source).__name__}')
        if levels := [n for n in source.index.names if n is not None and n not in source]:
            source = source.reset_index(levels)  # groupby and set_index move columns there.
        series = (s.astype('string') if s.dtype == object else s for _, s in source.items())
        return _create_table('DataFrame', list(map(str, source)), list(map(pa.array, series)))
    if re.match(r'\w\w+://', name := os.fspath(source)):
        raise ValueError(f'Expected a local path, got the URL {name!r}. Download the file first')
    try:
        content, suffix = _read_bytes(Path(name).expanduser())
        if suffix in _LOADERS:
            return _LOADERS[suffix](name, io.BytesIO(content), suffix)
        return Table(name, _decode_text(content, encoding))
    except Exception as error:  # Each library has its own exception types for a corrupt file.
        if isinstance(error, ImportError | MemoryError) or getattr(error, 'filename', None):
            raise
        raise ValueError(f'{name} cannot be read: {error!s:.500}') from error


def _read_bytes(path: Path) -> tuple[bytes, str]:
    if (suffix := path.suffix.lower()) not in _DECOMPRESSORS:
        return path.read_bytes(), suffix
    content = io.BytesIO()
    with path.open('rb') as raw, _DECOMPRESSORS[suffix](raw) as file:
        while content.write(file.read(1 << 22)):
            _check_decompressed_size(content.tell(), path.stat().st_size)
    return content.getvalue(), Path(file.name if suffix == '.zip' else path.stem).suffix.lower()


def _open_zip(file: Any) -> Any:
    archive = zipfile.ZipFile(file)
    if len(names := [n for n in archive.namelist() if not re.search('/$|__MACOSX', n)]) != 1:
        raise ValueError(f'expected one file in the archive, got {names}. Extract one')
    return archive.open(names[0])


def _check_decompressed_size(size: int, compressed_size: int) -> None:
    if size > max(1 << 26, 200 * compressed_size):
        raise ValueError('it expands to over 64 MiB and 200 times its size. Decompress it first')
    check_memory(8 * size, 'Reading the decompressed file', 'Split it into smaller files')


def _decode_text(content: bytes, encoding: str | None) -> str:
    if content.isascii() and not encoding:  # Avoids a second decoding.
        encoding = 'ascii'
    # chunk_size=0 disables the statistics: the BOM and validity alone select the encoding.
    decoded = content.decode(encoding) if encoding else charset_normalizer.from_bytes(
        content, 1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()  # fmt: skip
    if decoded is None or '\0' in (text := str(decoded)):
        raise ValueError("it has NUL or undecodable bytes. If it is text, pass its 'encoding'")
    return _normalize_text(text)


def _normalize_text(text: str) -> str:
    text = io.IncrementalNewlineDecoder(None, True).decode(text, True) if '\r' in text else text
    return unicodedata.normalize('NFC', text.replace('\xa0', ' ').replace('\ufeff', ''))


def _create_table(name: str, headings: list[str], arrays: list[Any]) -> Table:
    arrays = [pa.nulls(len(array)) if pa.types.is_nested(array.type) else array for array in arrays]
    strings = [array.cast(pa.string()).fill_null('') for array in arrays]
    columns = [s if isinstance(s, pa.ChunkedArray) else pa.chunked_array([s]) for s in strings]
    rows = zip(*(column[:SAMPLE_SIZE].to_pylist() for column in columns), strict=True)
    return Table(name, sample=list(map(list, rows)), headings=headings, columns=columns)


def _load_workbook(name: str, file: io.BytesIO, suffix: str) -> Table:
    pandas, _ = import_extra('pandas', 'formats'), import_extra('openpyxl', 'formats')
    size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    _check_decompressed_size(size, len(file.getvalue()))
    sheets = pandas.read_excel(file, sheet_name=None, header=None, dtype=str, na_filter=False)
    if len(names := [title for title, sheet in sheets.items() if not sheet.empty]) != 1:
        raise ValueError(f'expected one worksheet, got {names}. Pass one as a DataFrame')
    text = sheets[names[0]].to_csv(header=False, index=False, lineterminator='\n')
    return Table(name, _normalize_text(text), delimiter=',')


def _load_parquet(name: str, file: io.BytesIO, suffix: str) -> Table:
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(file)
    headings = [h for h in parquet.schema_arrow.names if not h.startswith('__index_level_')]
    _check_decompressed_size(parquet.metadata.num_rows * len(headings), len(file.getvalue()))
    return _create_table(name, headings, parquet.read(headings).columns)


def _load_graph(name: str, file: io.BytesIO, suffix: str) -> Table:
    nx = import_extra('networkx', 'formats')
    if suffix == '.gml':  # Its labels are optional.
        has_labels = re.search(rb'node\s*\[[^]]*\slabel\s', file.getvalue())
        graph = nx.read_gml(file, label='label' if has_labels else 'id')
    else:
        graph = nx.read_pajek(file) if suffix == '.net' else nx.read_graphml(file)
    rows = [{**values, 'source': u, 'target': v} for u, v, values in graph.edges(data=True)]
    headings = list(dict.fromkeys(['source', 'target', *(key for row in rows for key in row)]))
    arrays = [pa.array([str(row.get(key, '')) for row in rows], pa.string()) for key in headings]
    table = _create_table(name, headings, arrays)
    table.declared_nodes, table.is_undirected = list(map(str, graph)), not graph.is_directed()
    return table


_DECOMPRESSORS: dict[str, Any] = {'.gz': gzip.open, '.bz2': bz2.open, '.xz': lzma.open}
_DECOMPRESSORS |= {'.zip': _open_zip, '.zst': lambda file: pa.CompressedInputStream(file, 'zstd')}
_LOADERS = {'.xlsx': _load_workbook, '.parquet': _load_parquet}
_LOADERS |= dict.fromkeys(['.graphml', '.gml', '.net'], _load_graph)
