import dataclasses
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..utils.optional import import_extra
from ..utils.validation import check_choice
from ._base import VerifiedDataset, normalize_name
from ._download import Checksums
from .interactions import InteractionSplit, leave_one_out

_FILES: dict[str, Checksums] = {
    'ml-1m': {'ratings.dat': None, 'movies.dat': None, 'users.dat': None},
    'ml-100k': {
        'u1.base': None,
        'u1.test': None,
        'u.user': None,
        'u.item': '553841ebc7de3a0fd0d6b62a204ea30c1e651aacfb2814c7a6584ac52f2c5701',
    },
}
_NUM_RATINGS = {'ml-1m': 1_000_209, 'ml-100k': 100_000}
_NCF_FILES = {
    'ml-1m.test.negative': '127853228a76b7d21c0481e8ef8d00dd009cd5c88670dbdd9e9debfdb9f93de4'
}


def load_movielens(
    root: str | os.PathLike[str],
    name: str = 'ml-1m',
    hold_out: str = 'latest',
    validation: bool = True,
    seed: int = 0,
) -> InteractionSplit:
    r"""MovieLens (Harper and Konstan 2015) split by :func:`leave_one_out`, with 99 negatives.
    Every rating is an interaction. The items are the rated movies, in order of first appearance.
    Needs the extra :obj:`movielens`.

    Args:
        root (str): The parent of the data set's directory, which is named :obj:`name`.
        name (str, optional): :obj:`'ml-1m'` or :obj:`'ml-100k'`. (default: :obj:`'ml-1m'`)
        hold_out (str, optional): Each user's test item: :obj:`'latest'`, :obj:`'random'`, or
            :obj:`'ncf'` for the fixed test items and negatives of He et al. 2017, which exist for
            :obj:`'ml-1m'` only. (default: :obj:`'latest'`)
        validation (bool, optional): Whether to hold out a validation item too.
            (default: :obj:`True`)
        seed (int, optional): The random seed. (default: :obj:`0`)
    """
    name = normalize_name(name, _FILES)
    choices = ['latest', 'random', 'ncf'] if name == 'ml-1m' else ['latest', 'random']
    check_choice('hold_out', hold_out, choices)

    ratings = _Ratings(root, name)[0]
    time = None if hold_out == 'random' else ratings.time
    if hold_out == 'ncf':
        ncf_test_set = _NCFTestSet(root)[0]
        user, item = ratings.edge_index
        time = ratings.time.masked_fill(ncf_test_set.item[user] == item, ratings.time.max() + 1)
    split = leave_one_out(ratings.edge_index, time, validation=validation, seed=seed)
    if hold_out == 'ncf':
        return dataclasses.replace(split, test_negatives=ncf_test_set.negatives)
    return split


class _Ratings(VerifiedDataset):
    def __init__(self, root: str | os.PathLike[str], name: str) -> None:
        from torch_geometric.datasets import MovieLens1M, MovieLens100K

        self.name = name
        self.files = _FILES[name]
        self.pyg_class = MovieLens1M if name == 'ml-1m' else MovieLens100K
        self.url = self.pyg_class.url
        super().__init__(root)

    def read_graphs(self) -> list[Data]:
        import_extra('pandas', 'movielens')
        with self.create_temporary_root() as root:
            ratings = self.pyg_class(root)[0]['user', 'rates', 'movie']
        edge_index, time = ratings.edge_index, ratings.time
        if self.name == 'ml-100k':
            # PyG moves 20% of the ratings to `edge_label_index` and drops their timestamps.
            test_times = np.loadtxt(Path(self.raw_dir, 'u1.test'), np.int64, usecols=3)
            edge_index = torch.cat([edge_index, ratings.edge_label_index], dim=1)
            time = torch.cat([time, torch.from_numpy(test_times)])
        self.check_count(len(time), _NUM_RATINGS[self.name], 'ratings')
        user, movie = edge_index
        return [
            Data(edge_index=torch.stack([user, _renumber_by_first_appearance(movie)]), time=time)
        ]


class _NCFTestSet(VerifiedDataset):
    name = 'ncf'
    url = 'https://raw.githubusercontent.com/hexiangnan/neural_collaborative_filtering/master/Data'
    files = _NCF_FILES

    def read_graphs(self) -> list[Data]:
        # One line per user, in order: '(user,item)' and the negatives.
        lines = Path(self.raw_paths[0]).read_text().translate(str.maketrans('(,)', '   '))
        table = torch.from_numpy(np.loadtxt(lines.splitlines(), np.int64))
        return [Data(item=table[:, 1].clone(), negatives=table[:, 2:].contiguous())]


def _renumber_by_first_appearance(ids: Tensor) -> Tensor:
    _, first, inverse = np.unique(ids.numpy(), return_index=True, return_inverse=True)
    return torch.from_numpy(first.argsort().argsort()[inverse])
