import pytest

from torch_geometric_wpm.io import read_interactions


@pytest.fixture
def read_pairs(tmp_path):
    def read_pairs(text, **options):
        (tmp_path / 'file').write_text(text, encoding='utf-8')
        data = read_interactions(tmp_path / 'file', **options)
        users, items = data['user'].node_names, data['item'].node_names
        assert (data['user'].num_nodes, data['item'].num_nodes) == (len(users), len(items))
        return [(users[u], items[i]) for u, i in data['user', 'item'].edge_index.T.tolist()]

    return read_pairs


@pytest.mark.parametrize(
    'text',
    [
        '1 7\n1 0\n7 0\n1 7\n',
        '1::7::5::978300760\n1::0::3::978300761\n7::0::4::978300762\n',
        '\ufeffuserId,movieId,rating\r\n1,7,5\r\n1,0,3.5\r\n7,0,4\r\n',
        'Rating;Item ID;User ID\n4,5;7;1\n3;0;1\n4;0;7\n',
        '# Exported\nthing\tuser\n7\t1\n0\t1\n0\t7\n',
        '# item user\n7 1\n0 1\n0 7\n',
        'user_id,business_id,stars\n1,7,5\n1,0,3\n7,0,4\n',
        'user,item,0\n1,7,5\n1,0,0\n7,0,4\n',
        ',user,what\n0,1,7\n1,1,0\n2,7,0\n',
    ],
)
def test_layouts(read_pairs, text):
    assert read_pairs(text) == [('1', '0'), ('1', '7'), ('7', '0')]


def test_names_between_double_colons(read_pairs):
    assert read_pairs('u-1::a.b::5\nu-1::c::4\n') == [('u-1', 'a.b'), ('u-1', 'c')]


def test_names_and_chosen_columns(read_pairs):
    text = 'day,bought,by\n1,"tea, green",ann\n2,ann,bob\n3,"tea, green",bob\n'
    expected = [('ann', 'tea, green'), ('bob', 'tea, green'), ('bob', 'ann')]
    assert read_pairs(text, columns=('by', 'bought')) == expected
    assert read_pairs(text, columns=(2, 1), header=True) == expected


def test_order_id_is_not_the_user(read_pairs):
    text = 'order_id,buyer,sku\n1001,ann,tea\n1002,bob,milk\n'
    assert read_pairs(text) == [('ann', 'tea'), ('bob', 'milk')]


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('shop,user,thing\n1,2,3\n', "'columns'"),
        ('who,what\n1,2\n', "'columns'"),
        ('1001,ann,tea\n1002,bob,milk\n', "'columns'"),
        ('0 4 7 9\n1 4 8 2 5\n2 7 3\n', 'line 2: expected 4 fields'),
        ('0 4 7 9\n1 4 8\n2 7\n', 'adjacency list'),
        ('0 4 7 9\n1 4 8 2\n2 7 3 5\n', 'adjacency list'),
        ('(0,25) 1064 174 2791\n(1,133) 1072 3154 3368\n', 'adjacency list'),
        ('0 2010-10-19T23:55:27Z 30.2 -97.7 228\n', "column 1 can have times.*'columns'"),
        ('#DIV/0!\t242\t3\t881250949\n186\t302\t3\t891717742\n', 'comments=None'),
        ('user,tea,milk,rice\nann,5,0,3\n', 'does not identify'),
        ('user,item\nann,tea\nbob,\n', 'line 3'),
        ('ann,tea\nbob,jam\n', 'header=True'),
        ('', 'no rows'),
    ],
)
def test_ambiguous_or_invalid_input(read_pairs, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_pairs(text)


@pytest.mark.parametrize('header', ['', 'user,item,timestamp\n'])
@pytest.mark.parametrize(
    ('early', 'late'),
    [
        ('1704153600', '1706659200'),
        ('2024-01-02', '2024-01-31'),
        ('2024-01-02T01:00:00+01:00', '2024-01-31T00:00:00Z'),
        ('02/01/2024', '31/01/2024'),
        ('1/2/2024 0:00', '1/31/2024 0:00'),
        ('02.01.2024', '31.01.2024'),
        ('02.01.24', '31.01.24'),
        ('1/2/24 12:00 AM', '1/31/24 12:00 AM'),
        ('1704153600.0', '1706659200.0'),
        ('2024-01-02 00:00:00 UTC', '2024-01-31 00:00:00 UTC'),
    ],
)
def test_each_pair_keeps_its_latest_time(tmp_path, header, early, late):
    (tmp_path / 'file').write_text(f'{header}2,7,{late}\n1,7,{early}\n2,7,{early}\n')
    store = read_interactions(tmp_path / 'file')['user', 'item']
    assert store.edge_index.tolist() == [[0, 1], [0, 0]]
    assert store.time.tolist() == [1704153600, 1706659200]
    assert 'time' not in read_interactions(tmp_path / 'file', time=None)['user', 'item']


@pytest.mark.parametrize(
    ('headings', 'cells', 'expected'),
    [
        ('created_at', '2024-01-02 00:00:00', [1704153600]),
        ('date', '"Jan 2, 2024"', [1704153600]),
        ('date', '2 January 2024', [1704153600]),
        ('ts', '1704153600.25', [1704153600.25]),
        ('time', '3', [3]),
        ('watch_time,timestamp', '31.5,1704153600', [1704153600]),
        ('watch_time', '31', None),
        ('release_date', '2020-01-01', None),
        ('signup_date,timestamp', '2020-01-01,1704153600', [1704153600]),
        ('order_id', '1704153600', None),
    ],
)
def test_heading_and_values_select_the_time_column(tmp_path, headings, cells, expected):
    (tmp_path / 'file').write_text(f'user,item,{headings}\nann,tea,{cells}\n')
    store = read_interactions(tmp_path / 'file')['user', 'item']
    assert (store.time.tolist() if 'time' in store else None) == expected


@pytest.mark.parametrize(
    ('dates', 'line'),
    [(['01/02/2024'], 2), (['2024-01-02', ''], 3), (['7', 'nan'], 2), (['31.02.2024'], 2)],
)
def test_invalid_times_raise_only_if_requested(tmp_path, dates, line):
    path, message = tmp_path / 'file', f'line {line}: .*invalid or ambiguous'
    path.write_text('user,item,date\n' + ''.join(f'ann,tea,{date}\n' for date in dates))
    with pytest.raises(ValueError, match=message):
        read_interactions(path, time='date')
    with pytest.warns(UserWarning, match=message):
        assert 'time' not in read_interactions(path)['user', 'item']


@pytest.mark.parametrize(
    ('name', 'expected'),
    [
        ('ml-100k/u.data', (943, 100_000)),
        ('ncf/ml-1m.test.rating', (6040, 6040)),
        ('hetrec2011-lastfm-2k/user_artists.dat', (1892, 92_834)),
    ],
)
def test_real_data(real_data, name, expected):
    data = read_interactions(real_data / 'recsys' / name)
    assert (data['user'].num_nodes, data.num_edges) == expected
