"""Open Graph Benchmark data sets, parsed by OGB's readers but fetched and cached here: OGB's own
classes prompt, unpickle without restriction, and fail under `torch.load`'s current default."""

import csv
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..utils.optional import import_extra
from ..utils.validation import check_choice
from ._base import CachedDataset
from ._download import DownloadError, open_zip
from ._safe_load import load_tensors

_PACKAGES = {'ogbn': 'nodeproppred', 'ogbl': 'linkproppred', 'ogbg': 'graphproppred'}
_PARTS = ('train', 'valid', 'test')
# Held while `sys.modules` or `sys.stdout` is changed: threads would restore each other's change.
_SYS_LOCK = threading.RLock()


def load_ogb(
    root: str | os.PathLike[str],
    name: str,
    transform: Callable | None = None,
    pre_transform: Callable | None = None,
    force_reload: bool = False,
) -> 'OGBDataset':
    r"""Loads a node, link or graph data set of the Open Graph Benchmark (Hu et al. 2020), with no
    prompt, no online version check and no unrestricted unpickling. Needs the extra :obj:`ogb`.

    Args:
        root (str): The directory that contains OGB's data sets, in OGB's own layout.
        name (str): OGB's name, such as :obj:`'ogbn-arxiv'`, :obj:`'ogbl-ddi'` or
            :obj:`'ogbg-molbace'`.
        transform (callable, optional): Applied to a graph on every access. (default: :obj:`None`)
        pre_transform (callable, optional): Applied to each graph before it is saved to disk.
            (default: :obj:`None`)
        force_reload (bool, optional): Whether to process the raw files again.
            (default: :obj:`False`)
    """
    return OGBDataset(root, name, transform, pre_transform, force_reload)


class OGBDataset(CachedDataset):
    r"""The result of :func:`load_ogb`: the graphs, labels and splits of OGB's PyG classes, except
    that a heterogeneous graph is a :class:`~torch_geometric.data.HeteroData`."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        name: str,
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        force_reload: bool = False,
    ) -> None:
        self.name = name
        self.meta_info = _read_meta_info(name)
        self.task_type = self.meta_info['task type']
        self.eval_metric = self.meta_info['eval metric']
        self.num_tasks = int(self.meta_info.get('num tasks', 1))
        self.is_hetero = self.meta_info.get('is hetero') == 'True'
        self.binary = self.meta_info['binary'] == 'True'

        directory = Path(root, name.replace('-', '_')).expanduser()
        release = f'RELEASE_v{self.meta_info["version"]}.txt'
        if any(directory.glob('RELEASE_v*.txt')) and not (directory / release).exists():
            raise DownloadError(
                f'{directory} contains another release of {name}: it has no {release}. '
                'Move or remove the directory to download the current one'
            )
        super().__init__(directory, transform, pre_transform, force_reload)

    @property
    def num_classes(self) -> int:
        return int(self.meta_info.get('num classes', 0))

    def evaluator(self) -> Any:
        r"""OGB's :obj:`Evaluator` for this data set."""
        return _import_offline(f'ogb.{_PACKAGES[self.name[:4]]}').Evaluator(self.name)

    def get_idx_split(self, split_type: str | None = None) -> dict[str, Any]:
        r"""The nodes or graphs under :obj:`'train'`, :obj:`'valid'` and :obj:`'test'`."""
        if self.name.startswith('ogbl'):
            raise ValueError(f'{self.name} splits links: call get_edge_split()')
        return self._read_split(split_type)

    def get_edge_split(self, split_type: str | None = None) -> dict[str, Any]:
        r"""The links under :obj:`'train'`, :obj:`'valid'` and :obj:`'test'`."""
        if not self.name.startswith('ogbl'):
            raise ValueError(f'{self.name} does not split links: call get_idx_split()')
        return self._read_split(split_type)

    @property
    def raw_file_names(self) -> str:
        if self.binary:
            return 'edge_index_dict.npz' if self.is_hetero else 'data.npz'
        return 'triplet-type-list.csv.gz' if self.is_hetero else 'edge.csv.gz'

    def download(self) -> None:
        with open_zip(self.meta_info['url'], Path(self.root).parent) as (archive, staging_dir):
            archive.extractall(staging_dir)
            extracted_dir = staging_dir / self.meta_info['download_name']
            marker = extracted_dir / 'raw' / self.raw_file_names
            if not marker.exists():
                raise DownloadError(f"the archive contains no '{marker.relative_to(staging_dir)}'")
            # The marker file is moved last, because its presence means a complete download.
            for path in sorted(filter(Path.is_file, extracted_dir.rglob('*')), key=marker.__eq__):
                target = self.root / path.relative_to(extracted_dir)
                target.parent.mkdir(parents=True, exist_ok=True)
                os.replace(path, target)

    def read_graphs(self) -> list[Data | HeteroData]:
        readers = _import_offline('ogb.io.read_graph_pyg')
        read_graphs = readers.read_heterograph_pyg if self.is_hetero else readers.read_graph_pyg
        node_files, edge_files = (
            [name for name in self.meta_info[key].split(',') if name != 'None']
            for key in ('additional node files', 'additional edge files')
        )
        add_inverse = self.meta_info['add_inverse_edge'] == 'True'
        with _SYS_LOCK, redirect_stdout(io.StringIO()):
            graphs = read_graphs(self.raw_dir, add_inverse, node_files, edge_files, self.binary)

        if self.is_hetero:
            graphs = [_to_hetero_data(graphs[0], node_files + edge_files)]
            if self.name.startswith('ogbn'):
                labels = _import_offline('ogb.io.read_graph_raw').read_node_label_hetero(
                    self.raw_dir
                )
                graphs[0].set_value_dict(
                    'y', {k: self._convert_labels(v) for k, v in labels.items()}
                )
        elif self.name.startswith('ogbn'):
            graphs[0].y = self._convert_labels(self._read_labels('node'))
        elif self.name.startswith('ogbg'):
            if self.task_type == 'subtoken prediction':
                targets: Any = [str(row[0]).split(' ') for row in self._read_labels('graph')]
            else:
                targets = self._convert_labels(self._read_labels('graph')).view(len(graphs), 1, -1)
            for graph, y in zip(graphs, targets, strict=True):
                graph.y = y
        return graphs

    def _read_labels(self, level: str) -> np.ndarray:
        if self.binary:
            return np.load(Path(self.raw_dir, f'{level}-label.npz'))[f'{level}_label']
        return _read_table(Path(self.raw_dir, f'{level}-label.csv.gz'))

    def _convert_labels(self, labels: np.ndarray) -> Tensor:
        is_class = 'classification' in self.task_type and not np.isnan(labels).any()
        return torch.tensor(labels, dtype=torch.long if is_class else torch.float)

    def _read_split(self, split_type: str | None) -> dict[str, Any]:
        directory = Path(self.root, 'split', split_type or self.meta_info['split'])
        if (directory / 'split_dict.pt').exists():
            return _convert_to_tensors(load_tensors(directory / 'split_dict.pt'))
        if self.name.startswith('ogbl'):
            parts = [load_tensors(directory / f'{part}.pt') for part in _PARTS]
        elif self.is_hetero:
            parts = _import_offline('ogb.io.read_graph_raw').read_nodesplitidx_split_hetero(
                directory
            )
        else:
            parts = [_read_table(directory / f'{part}.csv.gz')[:, 0] for part in _PARTS]
        return _convert_to_tensors(dict(zip(_PARTS, parts, strict=True)))

    def __repr__(self) -> str:
        return f"OGBDataset('{self.name}')"


def _read_meta_info(name: str) -> dict[str, str]:
    meta_info_by_name: dict[str, dict[str, str]] = {}
    for package in _PACKAGES.values():
        with Path(_import_offline('ogb').__path__[0], package, 'master.csv').open() as file:
            keys, *columns = zip(*csv.reader(file), strict=True)
        meta_info_by_name |= {
            column[0]: dict(zip(keys[1:], column[1:], strict=True)) for column in columns
        }
    check_choice('name', name, meta_info_by_name)
    return meta_info_by_name[name]


def _to_hetero_data(graph: Data, additional_keys: list[str]) -> HeteroData:
    """OGB keeps a heterogeneous graph as dictionaries in a `Data`, which no transform reads."""
    data = HeteroData()
    for key in ['num_nodes_dict', 'x_dict', 'edge_index_dict', 'edge_attr_dict', *additional_keys]:
        if key in graph:
            data.set_value_dict(key.removesuffix('_dict'), graph[key])
    return data


def _read_table(path: Path) -> np.ndarray:
    return _import_offline('pandas').read_csv(path, header=None).to_numpy()


def _convert_to_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_to_tensors(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.require(value, requirements='W'))
    return value


def _import_offline(module: str) -> ModuleType:
    # With 'outdated', importing ogb queries the network for a newer version.
    with _SYS_LOCK, _block_import('outdated'):
        return import_extra(module, 'ogb')


@contextmanager
def _block_import(module: str) -> Iterator[None]:
    modules: dict[str, Any] = sys.modules
    original_module = modules.get(module)
    modules[module] = None
    try:
        yield
    finally:
        del modules[module]
        if original_module is not None:
            modules[module] = original_module
