import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from ..io import read_edge_list
from ._base import VerifiedDataset, normalize_name
from ._download import Checksums, DownloadError
from .splits import split_nodes

_FILES: dict[str, Checksums] = {
    'airport': {'airport.p': 'ab16b04cea3666e87dbd8a5bff3de68da61330f4604fa21082f7a17e806e64d8'},
    'disease_lp': {
        'disease_lp.edges.csv': 'b5b7e41bbfd28fc7f61590e5587622103ee9c3aa1b59911c74873a6f328dca07',
        'disease_lp.labels.npy': '8f2b26602764fbb785b93775d9f71194f1f36920e185af8bc5c31aea07dde858',
        'disease_lp.feats.npz': 'b4a726b13598c036a75e1b49f08e92820553b972966ad950b8d4d5416eb339f8',
    },
    'disease_nc': {
        'disease_nc.edges.csv': '08b2dcf00db1e6a8f491af5294dee98197f1251a63bc9190d05fb4e77507782e',
        'disease_nc.labels.npy': '70be7f91a854d924f3b7ac423615d75b1f9ee2506261c44113de27cc2caadd51',
        'disease_nc.feats.npz': None,
    },
}
_POPULATION_BINS = [1, 8 / 7, 9 / 7]


class HGCNDataset(VerifiedDataset):
    r"""The AIRPORT and DISEASE graphs of *Hyperbolic Graph Convolutional Neural Networks*
    (Chami et al. 2019), with :obj:`x`, :obj:`y` and disjoint, seeded node masks.

    AIRPORT is split 70/15/15. Its label is binned from the fifth raw column, so :obj:`x` has the
    other four. The DISEASE graphs hold out 10% and 60% of the smaller class, and as many of the
    larger. For link prediction, pass the graph to :func:`split_links`.

    Args:
        root (str): The parent of the data set's directory, which is named :obj:`name`.
        name (str): :obj:`'airport'`, :obj:`'disease_nc'` or :obj:`'disease_lp'`.
        transform (callable, optional): Applied to the graph on every access.
            (default: :obj:`None`)
        pre_transform (callable, optional): Applied to the graph before it is saved to disk.
            (default: :obj:`None`)
        force_reload (bool, optional): Whether to process the raw files again.
            (default: :obj:`False`)
        seed (int, optional): The seed of the node masks, which :obj:`pre_transform` can read and
            replace. (default: :obj:`0`)
        use_node_attr (bool, optional): If :obj:`False`, the graph has no :obj:`x` and needs no
            feature file. (default: :obj:`True`)
    """

    url = (
        'https://raw.githubusercontent.com/HazyResearch/hgcn/'
        'a526385744da25fc880f3da346e17d0fe33817f8/data'
    )

    def __init__(
        self,
        root: str | os.PathLike[str],
        name: str,
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        force_reload: bool = False,
        seed: int = 0,
        use_node_attr: bool = True,
    ) -> None:
        self.name = normalize_name(name, _FILES)
        self.url = f'{self.url}/{self.name}'
        self.seed = seed
        self.use_node_attr = use_node_attr
        self.files = {
            file: sha256
            for file, sha256 in _FILES[self.name].items()
            if use_node_attr or not file.endswith('.feats.npz')
        }
        super().__init__(root, transform, pre_transform, force_reload)

    @property
    def processed_file_names(self) -> str:
        prefix = '' if self.use_node_attr else 'featureless_'
        return f'{prefix}seed{self.seed}_{super().processed_file_names}'

    def read_graphs(self) -> list[Data]:
        data = (_read_airport if self.name == 'airport' else _read_disease)(*self.raw_paths)
        if not self.use_node_attr:
            data.x = None
        if self.name == 'airport':
            return [split_nodes(data, 0.15, 0.15, self.seed)]
        return [split_nodes(data, 0.1, 0.6, self.seed, balanced=True)]


def _read_disease(edge_path: str, label_path: str, feature_path: str | None = None) -> Data:
    from scipy.sparse import load_npz

    data = read_edge_list(edge_path)
    data.y = torch.from_numpy(np.load(label_path)).long()
    if feature_path is not None:
        try:
            data.x = torch.from_numpy(load_npz(feature_path).toarray()).float()
        except Exception as error:  # A corrupt archive raises one of many types.
            raise DownloadError(
                f'{feature_path} is corrupt. Remove it to download it again'
            ) from error
        if data.x.size(0) != data.num_nodes:
            raise DownloadError(
                f'{feature_path} has {data.x.size(0)} rows for {data.num_nodes} nodes'
            )
    return data


def _read_airport(path: str) -> Data:
    with Path(path).open('rb') as file:
        graph = _GraphUnpickler(file).load().state
    index = {airport: i for i, airport in enumerate(graph['_node'])}
    columns = np.array([attributes['feat'] for attributes in graph['_node'].values()])
    routes = [(index[a], index[b]) for a, neighbours in graph['_adj'].items() for b in neighbours]
    return Data(
        x=torch.from_numpy(columns[:, :4]).float(),
        edge_index=to_undirected(torch.tensor(routes).T),
        y=torch.from_numpy(np.digitize(columns[:, 4], _POPULATION_BINS)),
        num_nodes=len(index),
    )


class _StateHolder:
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state


class _GraphUnpickler(pickle.Unpickler):
    """Reads a pickled networkx graph as plain dictionaries, and imports nothing."""

    def find_class(self, module: str, name: str) -> type:
        match f'{module}.{name}':
            case 'builtins.dict':
                return dict
            case 'networkx.classes.graph.Graph' | 'networkx.classes.reportviews.NodeView':
                return _StateHolder
        raise pickle.UnpicklingError(
            f"The graph file references '{module}.{name}', which is not allowed"
        )
