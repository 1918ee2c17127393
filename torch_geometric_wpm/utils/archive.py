"""The file format of saved results: a zip of NumPy arrays, one of which is a JSON header."""

import contextlib
import functools
import json
import os
import shutil
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Opens a temporary file that replaces `path` once it is complete and on disk. As with `open`,
    symbolic links are followed, and an existing file keeps its mode and, if allowed, its owner."""
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
        with open(path, 'wb') as file:
            yield file
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write '{path}': its directory does not exist")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot write '{path}': the file is read-only")
    temporary_path = path.with_name(f'.{uuid.uuid4().hex}.partial')
    # No other user may open it before it has the permissions of the file that it replaces.
    opener = functools.partial(os.open, mode=0o600 if path.exists() else 0o666)
    try:
        with open(temporary_path, 'xb', opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            _copy_permissions(path, temporary_path)
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    if os.name == 'posix':
        status = source.stat()
        with contextlib.suppress(OSError):  # Only root may change the owner.
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    shutil.copymode(source, destination)


def save_archive(
    path: PathLike, kind: str, version: int, fields: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    """Saves `fields`, which must be JSON-serialisable, and `tensors`."""
    header = json.dumps({'kind': kind, 'version': version, 'fields': fields}).encode()
    # NumPy has no bfloat16.
    tensors = {n: t.float() if t.dtype == torch.bfloat16 else t for n, t in tensors.items()}
    arrays: dict[str, Any] = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    with atomic_write(path) as file:
        np.savez(file, header=np.frombuffer(header, np.uint8), **arrays)


def load_archive(
    path: PathLike, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the fields and tensors of a file of this `kind` and of at most this `version`."""
    with open(Path(path).expanduser(), 'rb') as file:
        try:
            archive = zipfile.ZipFile(file)
            header = json.loads(_read_array(archive, 'header.npy').tobytes())
            stored_kind, is_newer = header['kind'], header['version'] > version
            if stored_kind == kind and not is_newer:
                return header['fields'], {
                    name.removesuffix('.npy'): torch.from_numpy(_read_array(archive, name))
                    for name in archive.namelist()
                    if name != 'header.npy'
                }
        except _READ_ERRORS as error:
            raise ValueError(
                f"'{path}' is truncated or damaged, or contains no {kind} saved by "
                f'torch_geometric_wpm ({error})'
            ) from error
    if stored_kind != kind:
        raise ValueError(f"'{path}' holds {stored_kind!r}, not {kind!r}")
    raise ValueError(
        f"'{path}' has format version {header['version']}, but this release reads up to "
        f'{version}: upgrade torch_geometric_wpm'
    )


@contextlib.contextmanager
def wrap_load_errors(path: PathLike) -> Iterator[None]:
    """Reports errors in building an object from `load_archive`'s result as damage to `path`."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"'{path}' is damaged: the entry {error} is missing") from error
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"'{path}' is damaged: {error}") from error


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # The checksum is compared at the member's end, which a damaged shape could stop short of.
        if member.read(1):
            raise ValueError(f'{name} has more bytes than its shape requires')
    return array


_READ_ERRORS = (
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    AttributeError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)
