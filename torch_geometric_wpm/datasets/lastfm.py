import os

import numpy as np
import torch
from torch_geometric.data import HeteroData

from ._base import VerifiedDataset
from .interactions import InteractionSplit, leave_one_out

_FILES = {'user_artists.dat': '001400dc3c7d2667fca6e4ea6dc6acc31a9dd28ad5cd0f74cea988c019934d3b'}


class HetrecLastFM(VerifiedDataset):
    r"""The artists to whom 1,892 Last.fm users listened most (HetRec 2011; Cantador et al. 2011),
    for non-commercial use. This is not PyG's :class:`~torch_geometric.datasets.LastFM`.

    The graph has the edge type :obj:`('user', 'listens_to', 'artist')` and its reverse,
    :obj:`'listened_by'`, both with :obj:`play_count`. Nodes keep the file's :obj:`original_id`.

    Args:
        root (str): The parent of the data set's directory, :obj:`lastfm`.
        transform (callable, optional): Applied to the graph on every access.
            (default: :obj:`None`)
        pre_transform (callable, optional): Applied to the graph before it is saved to disk.
            (default: :obj:`None`)
        force_reload (bool, optional): Whether to process the raw file again.
            (default: :obj:`False`)
    """

    name = 'lastfm'
    url = 'https://files.grouplens.org/datasets/hetrec2011/hetrec2011-lastfm-2k.zip'
    files = _FILES

    def read_graphs(self) -> list[HeteroData]:
        table = torch.from_numpy(np.loadtxt(self.raw_paths[0], np.int64, skiprows=1))
        data = HeteroData()
        node_indices = []
        for column, node_type in enumerate(['user', 'artist']):
            ids, index = table[:, column].unique(return_inverse=True)
            data[node_type].update({'num_nodes': len(ids), 'original_id': ids})
            node_indices.append(index)
        edge_index, play_count = torch.stack(node_indices), table[:, 2].clone()
        data['user', 'listens_to', 'artist'].update(
            {'edge_index': edge_index, 'play_count': play_count}
        )
        data['artist', 'listened_by', 'user'].update(
            {'edge_index': edge_index.flip(0), 'play_count': play_count}
        )
        return [data]


def load_lastfm(
    root: str | os.PathLike[str], validation: bool = True, seed: int = 0
) -> InteractionSplit:
    r""":class:`HetrecLastFM` split by :func:`leave_one_out`, with 99 negatives. The file has no
    times, so the held-out artists are random.

    Args:
        root (str): The parent of the data set's directory, :obj:`lastfm`.
        validation (bool, optional): Whether to hold out a validation artist too.
            (default: :obj:`True`)
        seed (int, optional): The random seed. (default: :obj:`0`)
    """
    listens = HetrecLastFM(root)[0]['user', 'listens_to', 'artist']
    return leave_one_out(listens.edge_index, validation=validation, seed=seed)
