"""Base classes of the data sets: verified raw files, and a cache that executes no pickled code."""

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset

from ..transforms._attributes import get_graph_attribute_names, mark_graph_attributes
from ..utils.validation import check_choice
from ._download import (
    Checksums,
    DownloadError,
    create_staging_dir,
    download_file,
    download_from_zip,
    verify_checksum,
)
from ._fingerprint import compute_fingerprint
from ._safe_load import load_tensors


class CachedDataset(InMemoryDataset):
    """An `InMemoryDataset` that keeps one processed file per `pre_transform`.

    PyG reads its cache with `weights_only=False`, and returns stale data after `pre_transform`
    changes. Subclasses implement `read_graphs` instead of `process`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        force_reload: bool = False,
    ) -> None:
        # Computed once, because a transform may change its own state when it runs.
        self._cache_key = compute_fingerprint(
            [type(self), pre_transform, str(torch.get_default_dtype())]
        )
        super().__init__(os.fspath(root), transform, pre_transform, force_reload=force_reload)
        path = Path(self.processed_paths[0])
        if force_reload or self._cache_key is None or not path.exists():
            self.process()
        attributes, self.slices, data_class, self._graph_attribute_names = load_tensors(path)
        self.data = data_class.from_dict(attributes)

    def read_graphs(self) -> list[Data | HeteroData]:
        """Parses the raw files."""
        raise NotImplementedError

    def get(self, idx: int) -> Data | HeteroData:
        data = super().get(idx)
        mark_graph_attributes(data, self._graph_attribute_names)
        return data

    @property
    def has_process(self) -> bool:
        return False  # Prevents PyG's constructor from reading the cache.

    @property
    def processed_file_names(self) -> str:
        return f'wpm_{self._cache_key or "uncached"}.pt'

    def process(self) -> None:
        graphs = self.read_graphs()
        if self.pre_transform is not None:
            graphs = [self.pre_transform(graph) for graph in graphs]
        data, slices = self.collate(graphs)
        contents = data.to_dict(), slices, type(data), get_graph_attribute_names(graphs[0])
        path = Path(self.processed_paths[0])
        with create_staging_dir(path.parent) as staging_dir:
            torch.save(contents, staging_dir / path.name)
            os.replace(staging_dir / path.name, path)


class VerifiedDataset(CachedDataset):
    """A data set in `root/name`, whose `files` come from the directory or zip archive at `url`."""

    name: str
    url: str
    files: Checksums

    @property
    def raw_dir(self) -> str:
        return os.path.join(self.root, self.name, 'raw')

    @property
    def processed_dir(self) -> str:
        return os.path.join(self.root, self.name, 'processed')

    @property
    def raw_file_names(self) -> list[str]:
        return list(self.files)

    def download(self) -> None:
        directory = Path(self.raw_dir)
        missing_files = {
            name: sha for name, sha in self.files.items() if not (directory / name).exists()
        }
        if self.url.endswith('.zip'):
            download_from_zip(self.url, directory, missing_files)
        else:
            for name, sha256 in missing_files.items():
                download_file(f'{self.url}/{name}', directory / name, sha256)

    def process(self) -> None:
        # Files that the user copied into `raw_dir` have not been verified yet.
        for name, sha256 in self.files.items():
            path = Path(self.raw_dir, name)
            try:
                verify_checksum(path, sha256)
            except DownloadError as error:
                raise DownloadError(f'{error}. Remove {path} to download it again') from None
        super().process()

    def check_count(self, actual: int, expected: int, unit: str) -> None:
        """Validates a file that has no known checksum by its number of records."""
        if actual != expected:
            raise DownloadError(
                f'{self.raw_paths[0]} contains {actual} {unit} instead of {expected}. '
                'Remove it to download it again'
            )

    @contextmanager
    def create_temporary_root(self) -> Iterator[str]:
        """Yields a root with only the verified raw files, in which a PyG data set class neither
        downloads nor reads an untrusted cache."""
        with create_staging_dir(Path(self.processed_dir)) as staging_dir:
            shutil.copytree(self.raw_dir, staging_dir / 'raw')
            yield str(staging_dir)

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self.name}')"


def normalize_name(name: str, names: Collection[str]) -> str:
    name = name.lower() if isinstance(name, str) else name
    check_choice('name', name, names)
    return name
