import bz2
import gzip
import lzma
import socket
import sys
import zipfile

import networkx as nx
import pandas as pd
import pyarrow as pa
import pytest

from torch_geometric_wpm.io import read_edge_list, read_interactions, read_triples

READERS = [read_edge_list, read_interactions, read_triples]
TEXT = 'from,to,km\nBodø,007,0.5\n007,Zürich,2\n'
FRAME = pd.DataFrame({'from': ['Bodø', '007'], 'to': ['007', 'Zürich'], 'km': [0.5, 2]})


def assert_roads(data):
    assert data.node_names == ['Bodø', '007', 'Zürich']
    assert data.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert data.edge_length.tolist() == [0.5, 0.5, 2, 2]


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16', 'cp1252'])
def test_encodings(tmp_path, encoding):
    (tmp_path / 'roads').write_text(TEXT, encoding, newline='\r\n')
    assert_roads(read_edge_list(tmp_path / 'roads'))


@pytest.mark.parametrize(
    ('suffix', 'compress'),
    [
        ('GZ', gzip.compress),
        ('bz2', bz2.compress),
        ('xz', lzma.compress),
        ('zst', lambda content: pa.compress(content, 'zstd', asbytes=True)),
    ],
)
def test_compression(tmp_path, suffix, compress):
    path = tmp_path / f'roads.csv.{suffix}'
    path.write_bytes(compress(TEXT.encode()))
    assert_roads(read_edge_list(path))
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(ValueError, match='cannot be read'):
        read_edge_list(path)


def test_zip_archive_needs_exactly_one_file(tmp_path):
    path = tmp_path / 'roads.zip'
    with zipfile.ZipFile(path, 'w') as archive:
        archive.writestr('roads.csv', TEXT)
        archive.writestr('__MACOSX/._roads.csv', '')
    assert_roads(read_edge_list(path))
    with zipfile.ZipFile(path, 'a') as archive:
        archive.writestr('railways.csv', TEXT)
    with pytest.raises(ValueError, match=r'railways\.csv'):
        read_edge_list(path)


def test_zip_member_selects_the_format(tmp_path):
    with zipfile.ZipFile(tmp_path / 'roads.zip', 'w') as archive:
        archive.writestr('roads.parquet', FRAME.to_parquet())
    assert_roads(read_edge_list(tmp_path / 'roads.zip'))


def test_decompressed_size_is_limited(tmp_path):
    (tmp_path / 'a.gz').write_bytes(gzip.compress(b'0 1\n' * 2**18) * 100)
    with pytest.raises(ValueError, match='expands to over 64 MiB'):
        read_edge_list(tmp_path / 'a.gz')


def test_dataframe_and_parquet(tmp_path):
    frame = FRAME.set_axis([5, 3]).astype({'to': 'category'}).assign(tags=[['a'], []])
    frame.to_parquet(tmp_path / 'roads.parquet')
    assert_roads(read_edge_list(frame))
    assert_roads(read_edge_list(FRAME.set_index(['from', 'to'])))
    assert_roads(read_edge_list(FRAME.set_index('from', drop=False)))
    assert_roads(read_edge_list(pd.concat([FRAME[:1], FRAME[1:]])))
    assert_roads(read_edge_list(tmp_path / 'roads.parquet'))
    assert_roads(read_edge_list(FRAME.set_axis(range(3), axis=1)))


def test_dataframe_values():
    frame = pd.DataFrame({'user': ['NA', 7], 'item': [1.0, 2.0], 'relation': ['r', 'r']})
    frame['date'] = pd.to_datetime(['2024-01-02 01:00'] * 2).tz_localize('Europe/Oslo')
    data = read_interactions(frame)
    assert (data['user'].node_names, data['item'].node_names) == (['NA', '7'], ['1', '2'])
    assert data['user', 'item'].time.tolist() == [1704153600] * 2
    assert read_triples(frame, columns=('user', 'relation', 'item'))[0].relation_names == ['r']
    frame.loc[1, 'item'] = None
    with pytest.raises(ValueError, match='row 1: column 1 is empty'):
        read_interactions(frame)


def test_workbook_needs_exactly_one_worksheet(tmp_path):
    path = tmp_path / 'roads.xlsx'
    FRAME.replace('Zürich', 'Zu\u0308rich\xa0').to_excel(path, startrow=2)
    assert_roads(read_edge_list(path))
    with pd.ExcelWriter(path, mode='a') as writer:
        FRAME.to_excel(writer, sheet_name='Railways')
    with pytest.raises(ValueError, match='Railways'):
        read_edge_list(path)


@pytest.mark.parametrize(
    ('name', 'write'),
    [('a.graphml', nx.write_graphml), ('a.gml.gz', nx.write_gml), ('a.net', nx.write_pajek)],
)
def test_graph_formats_keep_isolated_nodes(tmp_path, name, write):
    graph = nx.Graph([('New York', 'b', {'weight': 0.5}), ('b', 'c', {'weight': 2.0})])
    graph.add_node('isolated')
    write(graph, tmp_path / name)
    data = read_edge_list(tmp_path / name)
    assert data.node_names == ['New York', 'b', 'c', 'isolated'] and data.num_nodes == 4
    assert data.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert data.edge_weight.tolist() == [0.5, 0.5, 2, 2]


def test_gml_without_labels(tmp_path):
    nodes = ' '.join(f'node [ id {index} ]' for index in (1, 2, 3))
    (tmp_path / 'a.gml').write_text(f'graph [ {nodes} edge [ source 1 target 3 ] ]')
    data = read_edge_list(tmp_path / 'a.gml')
    assert data.node_names == ['1', '2', '3'] and data.edge_index.tolist() == [[0, 2], [2, 0]]


@pytest.mark.parametrize(('name', 'module'), [('a.gml', 'networkx'), ('a.xlsx', 'openpyxl')])
def test_missing_library_names_the_extra(tmp_path, monkeypatch, name, module):
    (tmp_path / name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=rf'{module}.*\[formats\]'):
        read_edge_list(tmp_path / name)


@pytest.mark.parametrize('reader', READERS)
def test_home_directory_is_expanded(tmp_path, monkeypatch, reader):
    monkeypatch.setenv('HOME', str(tmp_path))
    (tmp_path / 'a[1]*.txt').write_text('1 2 0.5\n')
    result = reader('~/a[1]*.txt')
    assert (result[0] if reader is read_triples else result).num_nodes == 2


@pytest.mark.parametrize('reader', READERS)
def test_url_is_never_opened(reader):
    with socket.create_server(('127.0.0.1', 0)) as server:
        with pytest.raises(ValueError, match='local path'):
            reader(f'http://127.0.0.1:{server.getsockname()[1]}/a.csv')
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_other_source_types_are_rejected():
    with pytest.raises(TypeError, match='got list'):
        read_edge_list([(0, 1)])
