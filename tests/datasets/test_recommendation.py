import numpy as np
import pytest
import torch
from torch_geometric.datasets import MovieLens1M

from torch_geometric_wpm.datasets import DownloadError, load_lastfm, load_movielens, movielens


def test_movielens_holds_out_the_latest_or_the_fixed_item(
    server, create_zip, monkeypatch, tmp_path
):
    pytest.importorskip('pandas')
    # Each user rates 100 movies of their own, in descending order of id and of time.
    ratings = [f'{1 + i // 100}::{300 - i}::3::{1000 - i}' for i in range(200)]
    files = {
        'ml-1m/ratings.dat': '\n'.join(ratings),
        'ml-1m/movies.dat': '\n'.join(f'{i}::Title::Drama' for i in range(1, 301)),
        'ml-1m/users.dat': '1::F::1::10::48067\n2::M::56::16::70072',
    }
    server.files['ml-1m.zip'] = create_zip(files)
    server.files['ml-1m.test.negative'] = b'(0,5)\t150\t151\n(1,107)\t3\t4\n'
    monkeypatch.setattr(MovieLens1M, 'url', f'{server.url}/ml-1m.zip')
    monkeypatch.setattr(movielens._NCFTestSet, 'url', server.url)
    monkeypatch.setattr(movielens._NCFTestSet, 'files', {'ml-1m.test.negative': None})

    with pytest.raises(DownloadError, match='200 ratings instead of 1000209'):
        load_movielens(tmp_path)
    monkeypatch.setitem(movielens._NUM_RATINGS, 'ml-1m', 200)
    split = load_movielens(tmp_path)
    assert (split.num_users, split.num_items) == (2, 200)
    assert split.test[1].tolist() == [0, 100] and split.val[1].tolist() == [1, 101]

    split = load_movielens(tmp_path, hold_out='ncf')
    assert split.test[1].tolist() == [5, 107] and split.val[1].tolist() == [0, 100]
    assert split.test_negatives.tolist() == [[150, 151], [3, 4]]


def test_unknown_hold_out(tmp_path):
    with pytest.raises(ValueError, match='hold_out'):
        load_movielens(tmp_path, 'ml-100k', hold_out='ncf')


def test_real_movielens_1m_gives_the_test_set_of_ncf(copy_real_data, real_data):
    pytest.importorskip('pandas')
    copy_real_data('recsys/ncf', 'ncf')
    split = load_movielens(
        copy_real_data('recsys/ml-1m-partial-timestamps', 'ml-1m'), hold_out='ncf'
    )
    expected = np.loadtxt(real_data / 'recsys/ncf/ml-1m.test.rating', int, usecols=(0, 1))
    assert split.test.T.tolist() == expected.tolist()
    assert (split.num_users, split.num_items) == (6040, 3706)
    assert split.train.size(1) == 1_000_209 - 2 * 6040 and split.test_negatives.shape == (6040, 99)


def test_real_movielens_100k_holds_out_a_latest_rating(copy_real_data):
    pytest.importorskip('pandas')
    root = copy_real_data('recsys/ml-100k', 'ml-100k')
    split = load_movielens(root, 'ml-100k')
    rows = np.vstack([np.loadtxt(root / f'ml-100k/raw/u1.{x}', int) for x in ('base', 'test')])
    movies = list(dict.fromkeys(rows[:, 1].tolist()))
    assert split.test.size(1) == 943
    for user, item in split.test.T.tolist():
        user_ratings = rows[rows[:, 0] == user + 1]
        assert (
            user_ratings[user_ratings[:, 1] == movies[item], 3].item() == user_ratings[:, 3].max()
        )


def test_real_lastfm(copy_real_data):
    split = load_lastfm(copy_real_data('recsys/hetrec2011-lastfm-2k', 'lastfm'))
    assert (split.num_users, split.num_items, split.test.size(1)) == (1892, 17632, 1892 - 8)
    user, artist = torch.cat([split.train, split.val, split.test], dim=1)
    assert len(user) == len((user * 17632 + artist).unique()) == 92834
