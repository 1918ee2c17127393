"""Atomic downloads with checksum verification."""

import hashlib
import os
import shutil
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path, PurePosixPath

from tqdm.auto import tqdm

# File name to SHA-256, or to None where no checksum is known.
Checksums = Mapping[str, str | None]

_BLOCK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60


class DownloadError(OSError):
    r"""A data set's file could not be downloaded, or failed verification."""


@contextmanager
def create_staging_dir(directory: Path) -> Iterator[Path]:
    """Yields a temporary subdirectory of `directory`, from which a rename is atomic."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix='.partial-') as staging_dir:
        yield Path(staging_dir)


def verify_checksum(path: Path, sha256: str | None) -> None:
    if sha256 is None:
        return
    digest = hashlib.sha256()
    with path.open('rb') as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    if digest.hexdigest() != sha256:
        raise DownloadError(f"'{path.name}' has SHA-256 {digest.hexdigest()} instead of {sha256}")


def download_file(url: str, path: Path, sha256: str | None) -> None:
    with _wrap_download_errors(url, path), create_staging_dir(path.parent) as staging_dir:
        _fetch_url(url, staging_dir / path.name)
        verify_checksum(staging_dir / path.name, sha256)
        os.replace(staging_dir / path.name, path)


def download_from_zip(url: str, directory: Path, files: Checksums) -> None:
    """Extracts `files` into `directory`, matching archive members by base name."""
    with open_zip(url, directory) as (archive, staging_dir):
        members = {PurePosixPath(member).name: member for member in archive.namelist()}
        for name, sha256 in files.items():
            if name not in members:
                raise DownloadError(f"the archive contains no '{name}'")
            with archive.open(members[name]) as source, (staging_dir / name).open('wb') as target:
                shutil.copyfileobj(source, target)
            verify_checksum(staging_dir / name, sha256)
        for name in files:
            os.replace(staging_dir / name, directory / name)


@contextmanager
def open_zip(url: str, directory: Path) -> Iterator[tuple[zipfile.ZipFile, Path]]:
    """Yields the archive at `url`, or an existing copy in `directory`, and a staging directory for
    extraction. `zipfile` checks each member's CRC as it is read."""
    path = directory / url.rpartition('/')[2]
    with _wrap_download_errors(url, path), create_staging_dir(directory) as staging_dir:
        if not path.exists():
            path = staging_dir / path.name
            _fetch_url(url, path)
        with zipfile.ZipFile(path) as archive:
            yield archive, staging_dir


@contextmanager
def _wrap_download_errors(url: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, HTTPException, zipfile.BadZipFile, zlib.error) as error:
        raise DownloadError(
            f"Could not download '{path.name}': {error}. "
            f'Download {url} manually and save it as {path}'
        ) from error


def _fetch_url(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open('wb') as file:
        size = response.length
        with tqdm(desc=path.name, total=size, unit='B', unit_scale=True, delay=1) as progress:
            while block := response.read(_BLOCK_BYTES):
                progress.update(file.write(block))
        # Reading in blocks does not detect a connection that closes early.
        if size is not None and file.tell() != size:
            raise DownloadError(f'the download stopped after {file.tell()} of {size} bytes')
