import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from ._base import VerifiedDataset, normalize_name
from ._download import Checksums, DownloadError


class _Source(NamedTuple):
    url: str
    files: Checksums
    score_column: int
    num_pairs: int


_SOURCES = {
    'ws353': _Source(
        'https://gabrilovich.com/resources/data/wordsim353/wordsim353.zip',
        {'combined.tab': None},
        score_column=2,
        num_pairs=353,
    ),
    'simlex999': _Source(
        'https://fh295.github.io/SimLex-999.zip',
        {'SimLex-999.txt': 'ca00ff8515a36cde32d13c2b83def23f5a167b67db93ebfcfb7dae039ba22c0b'},
        score_column=3,
        num_pairs=999,
    ),
}


class WordSimilarity(VerifiedDataset):
    r"""Word pairs that people scored from 0 to 10: WS-353 (Finkelstein et al. 2001) and
    SimLex-999 (Hill, Reichart and Korhonen 2015).

    The graph has the words, in lower case, as :obj:`node_names`, and one edge with a :obj:`score`
    per line of the file, repeats included. :obj:`pairs` gives the same as a list.

    Args:
        root (str): The parent of the data set's directory, which is named :obj:`name`.
        name (str): :obj:`'ws353'` or :obj:`'simlex999'`. Case and hyphens do not matter.
        transform (callable, optional): Applied to the graph on every access.
            (default: :obj:`None`)
        pre_transform (callable, optional): Applied to the graph before it is saved to disk.
            (default: :obj:`None`)
        force_reload (bool, optional): Whether to process the raw file again.
            (default: :obj:`False`)
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        name: str,
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        force_reload: bool = False,
    ) -> None:
        self.name = normalize_name(name.replace('-', ''), _SOURCES)
        self.url, self.files = _SOURCES[self.name][:2]
        super().__init__(root, transform, pre_transform, force_reload)

    @property
    def pairs(self) -> list[tuple[str, str, float]]:
        r"""Both words and the score of each pair."""
        data = self[0]
        first, second = ([data.node_names[i] for i in row] for row in data.edge_index.tolist())
        return list(zip(first, second, data.score.tolist(), strict=True))

    def read_graphs(self) -> list[Data]:
        source, path = _SOURCES[self.name], self.raw_paths[0]
        try:
            table = np.loadtxt(path, str, skiprows=1, usecols=(0, 1, source.score_column), ndmin=2)
            score = torch.from_numpy(table[:, 2].astype(float))
        except ValueError as error:
            raise DownloadError(f'{path} is corrupt. Remove it to download it again') from error
        self.check_count(len(table), source.num_pairs, 'pairs')
        words, word_indices = np.unique(np.char.lower(table[:, :2].T.ravel()), return_inverse=True)
        edge_index = torch.from_numpy(word_indices).view(2, -1)
        return [
            Data(
                edge_index=edge_index, score=score, node_names=words.tolist(), num_nodes=len(words)
            )
        ]
