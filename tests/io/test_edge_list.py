import csv
import gzip
import random

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader
from torch_geometric.utils import remove_self_loops, to_undirected

from torch_geometric_wpm.graph import Adjacency
from torch_geometric_wpm.io import read_edge_list

IDS = {('0', '1'): None, ('1', '2'): None}
NAMES = {('a', 'b'): None, ('b', 'c'): None}
ID_LENGTHS = {('0', '1'): 0.5, ('1', '2'): 2}
LENGTHS = {('a', 'b'): 0.5, ('b', 'c'): 2}
MATRIX_MARKET = '%%MatrixMarket matrix coordinate pattern general\n'
CITIES = {('New York', 'San Jose'): None, ('Los Angeles', 'San Jose'): None}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **options):
        path = tmp_path / 'edges.txt'
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_edge_list(path, **options)

    return read_content


def get_edges(data, key='edge_length'):
    """Returns the value of each edge, by the sorted names of its nodes."""
    assert data.validate() and data.is_undirected() and data.is_coalesced()
    names = data.node_names if 'node_names' in data else list(map(str, range(data.num_nodes)))
    lengths = data[key].tolist() if key in data else [None] * data.num_edges
    return {
        tuple(sorted([names[u], names[v]])): length
        for u, v, length in zip(*data.edge_index.tolist(), lengths, strict=True)
    }


@pytest.mark.parametrize(
    ('text', 'expected'),
    [
        # Separators and line ends
        ('0 1\n1 2', IDS),
        ('\ufeff0,1\r\n1,2\r\n', IDS),
        ('0\t1\r1\t2\r', IDS),
        ('\n  0   1 \n \n\t1\t2\t\n\n', IDS),
        ('0 1\t0.5\n1 2\t2\n', ID_LENGTHS),
        ('a\t\tb\nb\tc\n', NAMES),
        ('a | b\nb | c\n', NAMES),
        ('a,\tb\nb,\tc ', NAMES),
        ('a,b,\n,,\nb,c\n', NAMES),
        (',a,b,\n,b,c,\n', NAMES),
        ('a\xa0;b\nb;c\n', NAMES),
        ('sep=;\na;b\nb;c\n', NAMES),
        ('1\t2\n2\t1 001\n', {('1', '2'): None, ('1 001', '2'): None}),
        ('```csv\na,b\nb,c\n```\n', NAMES),
        ('| from | to |\n|:--|---|\n| a | b |\n| b | c |\n', NAMES),
        ('0 -> 1\n1 -> 2\n', IDS),
        ('a b', {('a', 'b'): None}),
        # Names
        ('New York,San Jose\nSan Jose,Los Angeles\n', CITIES),
        ('New York,San\xa0Jose\nSan Jose,Los Angeles\n', CITIES),
        ('New York\tSan Jose\nSan Jose\tLos Angeles\n', CITIES),
        ('"New York"  "San Jose"\n"San Jose" "Los Angeles"\n', CITIES),
        ('"New York", "San Jose"\n"San Jose" , Los Angeles\n', CITIES),
        ('Li, B;Wu, A\nWu, A;Li, B\nLi, B;X', {('Li, B', 'Wu, A'): None, ('Li, B', 'X'): None}),
        ('"a, ""b""",c\nc,5" disk\n', {('a, "b"', 'c'): None, ('5" disk', 'c'): None}),
        ('C# voilà\nC# 東京\n', {('C#', 'voilà'): None, ('C#', '東京'): None}),
        ('7 007\n7 0x7\n', {('007', '7'): None, ('0x7', '7'): None}),
        ('1.1 1.10\n1.1 1\n', {('1.1', '1.10'): None, ('1', '1.1'): None}),
        (f'1 {2**70}\n', {('1', str(2**70)): None}),
        ('0 1.0\n1 2.0\n', IDS),
        ('007,1e5\n1e5,TRUE\n', {('007', '1e5'): None, ('1e5', 'TRUE'): None}),
        ('oslo,"NA"\nrome,"NA"\n', {('NA', 'oslo'): None, ('NA', 'rome'): None}),
        ('e\u0301,b\nb,\xe9\n', {('b', '\xe9'): None}),
        # Comments and titles
        ('source,target\n#tea,ann\nann,bob\n', {('#tea', 'ann'): None, ('ann', 'bob'): None}),
        ('source,target\na,b\n#second part\nb,c\n', NAMES),
        ('source,target\n#-a,b\n#---\n## c, d\n', {('#-a', 'b'): None}),
        ('source\ttarget\n%\ta\n#\ta\n', {('%', 'a'): None, ('#', 'a'): None}),
        ('a b  # first, "open\nb c\n', NAMES),
        ('# Nodes: 3, Edges: 2\n#From\tTo\n0\t1\n  % more\n1\t2\n# end', IDS),
        ('My small graph\n\n0 1\n1 2\n', IDS),
        ('sep=;\nRoads;;\nExported;2024;\nfrom;to;km\na;b;0,5\nb;c;2\n', LENGTHS),
        ('%%MatrixMarket matrix coordinate real general\n%\n2 2 1\n1 2 3\n', {('1', '2'): 3}),
        # Headers
        ('node_id\tnode_id\n0\t1\n1\t2\n', IDS),
        ('node_id\tnode_id\na\tb\nb\tc\n', NAMES),
        ('0,1\n10,20\n20,30\n', {('0', '1'): None, ('10', '20'): None, ('20', '30'): None}),
        ('from,to,,\na,b,,\nb,c,,\n', NAMES),
        ('from,to,note,note\na,b,x,y\nb,c,x,y\n', NAMES),
        ('Knoten,Nachbar\n0,1\n1,2\nKnoten,Nachbar\n' * 9, IDS),
        ('Source,Target\na,b\nb,c\n', NAMES),
        ('FromNodeId ToNodeId\na b\nb c\n', NAMES),
        ('gene1,gene2\na,b\nb,c\n', NAMES),
        ('Knoten,Nachbar\n0,1\n1,2\n', IDS),
        ('Node A\tNode B\n0\t1\n1\t2\n', IDS),
        ('a,b,length\na,b,.5\nb,c,2\n', LENGTHS),
        ('Id,Length,Target,Type,Source\n0,0.5,b,Undirected,a\n1,2,c,Undirected,b\n', LENGTHS),
        ('u,v,weight,distance_km\na,b,7,0.5\nb,c,7,2\n', LENGTHS),
        ('src,dst,year,note\na,b,1999,"two\nlines"\nb,c,2001\n', NAMES),
        ('"","V1","V2"\n"1","a","b"\n"2","b","c"\n', NAMES),
        (',0,1\n0,0,1\n1,1,2\n', IDS),
        ('from,to\na,b\nfrom,to\nb,c\n', NAMES),
        ('id,node1,node2\n1,a,b\n2,b,c\n', NAMES),
        ('id,friend_id,cost\n0,1,.5\n1,2,2\n', ID_LENGTHS),
        ('n1 n2\nn3 n4\n', {('n1', 'n2'): None, ('n3', 'n4'): None}),
        ('root 1\n1 2\n', {('1', 'root'): None, ('1', '2'): None}),
        ('\ufeffsource,target\r\na,b\r\n\ufeffsource,target\r\nb,c\r\n', NAMES),
        ('"V1" "V2"\n"1" 0 1\n"2" 1 2\n', IDS),
        ('"from" "to" "km"\n"3" "a" "b" 0.5\n"7" "b" "c" 2\n', LENGTHS),
        # Headers in comments, and comments that are none
        ('# id,source,target\n7,0,1\n8,1,2\n', IDS),
        ('# Roads\n# source target year\n0 1 1999\n1 2 2004\n', IDS),
        ('#source,target\na,b\nc,d\n', {('a', 'b'): None, ('c', 'd'): None}),
        ('# source target\nKnoten Nachbar\n0 1\n1 2\n', IDS),
        ('# source to target\n0 1 .5\n1 2 2\n', ID_LENGTHS),
        ('# sorted by year\n0 1 .5\n1 2 2\n', ID_LENGTHS),
        # Several pairs of headings, or a pair after other columns
        ('node1,node2,start_date,end_date\na,b,2020-01-01,2021-01-01\nb,c,2020-02-01,\n', NAMES),
        ('city1,city2,km,valid_from,valid_to\na,b,.5,2001,2010\nb,c,2,2005,2012\n', LENGTHS),
        (
            'Start date,End date,Start station,End station\n1/2/20,1/3/20,a,b\n1/4/20,1/5/20,b,c\n',
            NAMES,
        ),
        ('source_type,source,target_type,target\nx,a,y,b\nx,b,y,c\n', NAMES),
        ('user,friend,start_date,end_date\na,b,1/2/20,1/3/20\nb,c,1/4/20,1/5/20\n', NAMES),
        ('source,target,start,end\na,b,1/2/20,1/3/20\nb,c,1/4/20,1/5/20\n', NAMES),
        ('user1,user2,start,end\na,b,1/2/20,1/3/20\nb,c,1/4/20,1/5/20\n', NAMES),
        ('id1,name1,id2,name2\n0,a,1,b\n1,b,2,c\n', IDS),
        ('edge_id,node1,node2\n1,a,b\n2,b,c\n', NAMES),
        ('Unnamed: 0,node1,node2\n0,a,b\n1,b,c\n', NAMES),
        ('Unnamed: 0,who,whom\n0,a,b\n1,b,c\n', NAMES),
        ('road,city1,city2,km\nE16,a,b,.5\nE6,b,c,2\n', LENGTHS),
        ('airline,flight,from,to\nSK,SK1,a,b\nSK,SK2,b,c\n', NAMES),
        # Python's own notation
        ('(0, 1)\n(1, 2)\n', IDS),
        ('[0, 1]\n[1, 2]\n', IDS),
        ('[[0, 1, 0.5],\n [1, 2, 2]]\n', ID_LENGTHS),
        ('(np.int64(0), np.int64(1))\n(np.int64(1), np.int64(2))\n', IDS),
        ("('a', 'b', {'km': 0.5})\n('b', 'c', {'km': 2})\n", LENGTHS),
        ("""('a, (b)', "it's")\n("it's", 'c')""", {('a, (b)', "it's"): None, ('c', "it's"): None}),
        ('(a) (b)\n(b) (c)\n', {('(a)', '(b)'): None, ('(b)', '(c)'): None}),
        ("0 1 {'length': 0.5}\n1 2 {'length': 2}\n", ID_LENGTHS),
        ("0 1 {'weight': 7, 'distance': 0.5}\n1 2 {'weight': 7, 'distance': 2}\n", ID_LENGTHS),
        ("0 1 {'colour': 'red', 'year': 1999}\n1 2 {}\n", IDS),
        # Lengths
        ('from,to,speed_km_h,km\na,b,80,.5\nb,c,50,2\n', LENGTHS),
        ('a b 5e-1\nb c +2\n', LENGTHS),
        ('a b 0,5\nb c 2\n', LENGTHS),
        ('0 1 0,5\n1 2 2,0\n', ID_LENGTHS),
        ('a,b,"0,5"\nb,c,2\n', LENGTHS),
        ('a;b;0.5\nb;c;2.000\n', LENGTHS),
        ('a;b;1.234,5\nb;c;1.234\n', {('a', 'b'): 1234.5, ('b', 'c'): 1234}),
        ('a,b,"1,234.5"\nb,c,"1,234"\n', {('a', 'b'): 1234.5, ('b', 'c'): 1234}),
        ('a b 3\nb a 0.5\nb c 2\nb c 4\nc c 0\n', {**LENGTHS, ('c', 'c'): 0}),
    ],
)
def test_ordinary_files(read_content, text, expected):
    assert get_edges(read_content(text)) == expected


@pytest.mark.parametrize(
    ('content', 'advice', 'options', 'expected'),
    [
        ('person,friend\na,b\nb,c\n', 'line 1: .*header=True', {'header': True}, NAMES),
        ('a,b,\nc,7,\n', 'header=False', {'header': False}, {('a', 'b'): None, ('7', 'c'): None}),
        ('who,whom\na,b\nwho,whom\nb,c\n', 'header=True', {'header': True}, NAMES),
        ('u v 3\nv u 4\n', 'header=False', {'header': False}, {('u', 'v'): 3}),
        (
            '1704153600 0 1\n1704153700 1 2\n',
            'column 0 can have times',
            {'columns': (1, 2), 'length': None},
            IDS,
        ),
        ('Gate A,Gate B\na,b\nb,c\n', 'header=True', {'header': True}, NAMES),
        ('u v\nv w\n', 'header=False', {'header': False}, {('u', 'v'): None, ('v', 'w'): None}),
        ('9 2\n0 1\n1 2\n', 'counts .header=True', {'header': True}, IDS),
        ('3\n0 1\n1 2\n', "line 1: .*'skip_lines'", {'skip_lines': 1}, IDS),
        ('Friends\na,b\nb,c\n', "'skip_lines'", {'skip_lines': 1}, NAMES),
        ('My graph\nfrom to\n0 1\n1 2\n', 'line 2: .*skip_lines=1', {'skip_lines': 1}, IDS),
        ('Date,2024-01-05\nfrom,to\na,b\nb,c\n', 'skip_lines=1', {'skip_lines': 1}, NAMES),
        ('id,who,whom\n1,a,b\n2,b,c\n', "'columns'", {'columns': ('who', 'whom')}, NAMES),
        ('u,v,from,to\na,b,x,y\nb,c,x,z\n', "'columns'", {'columns': (0, 1)}, NAMES),
        ('x,y,from,to\na,b,1/2/20,1/3/20\nb,c,1/4/20,\n', "'columns'", {'columns': (0, 1)}, NAMES),
        ('0 pp 1\n1 pd 2\n', r'\(0, 2\)', {'columns': (0, 2)}, IDS),
        ('a binds b\nb binds c\n', r'\(0, 2\)', {'columns': (0, 2)}, NAMES),
        ('e 0 1\ne 1 2\n', r'\(1, 2\)', {'columns': (1, 2)}, IDS),
        ('a 1 2\n', r'\(0, 1\)', {'columns': (0, 1)}, {('1', 'a'): 2}),
        ('# u v score\na b .5\nb c 2\n', "length='score'", {'length': 'score'}, LENGTHS),
        ("a b {'gap': 0.5}\nb c {'gap': 2}\n", "length='gap'", {'length': 'gap'}, LENGTHS),
        ('a:b\nb:c\n', "'delimiter'", {'delimiter': ':', 'header': False}, NAMES),
        ('g|1 g|2\ng|2 g|1\n', "delimiter=' '", {'delimiter': ' '}, {('g|1', 'g|2'): None}),
        ('a,x|y\n', "delimiter=','", {'delimiter': ','}, {('a', 'x|y'): None}),
        ('a b .5 1999\nb c 2 2001\n', 'length=2', {'length': 2}, LENGTHS),
        ('a b 1082040961\nb c 1082155839\n', 'length=None', {'length': None}, NAMES),
        ('from,to,score\na,b,.5\nb,c,2\n', "length='score'", {'length': 'score'}, LENGTHS),
        ('u,v,km,miles\na,b,.5,1\nb,c,2,1\n', "length='km'", {'length': 'km'}, LENGTHS),
        ('# c\n\na b 1\nb c -1\n', "line 4: .*'-1'.*length=None", {'length': None}, NAMES),
        ('u,v,km\na,b,1\nu,v,km\nb,c\n', 'line 4: .*length=None', {'length': None}, NAMES),
        ('a,b,NA\nb,c,1\n', "line 1: .*'NA'.*length=None", {'length': None}, NAMES),
        ('a b 1\nb c inf\n', "line 2: .*'inf'.*length=None", {'length': None}, NAMES),
        ('a\tb\t1,234\n', "line 1: '1,234'.*decimal=','", {'decimal': ','}, {('a', 'b'): 1.234}),
        ('a;b;1.234\n', "line 1: '1.234'.*decimal=','", {'decimal': ','}, {('a', 'b'): 1234}),
        ('a #b\n#b a\n', 'line 2: .*comments=None', {'comments': None}, {('#b', 'a'): None}),
        ('#b a\na #b\n', 'comments=None', {'comments': None}, {('#b', 'a'): None}),
        ('a b\n#b d\nb c\n', "line 2: .*comments='#%'", {'comments': '#%'}, NAMES),
        ('a,b\nb,c # note\n', "line 2: .*comments='#'", {'comments': '#'}, NAMES),
        ('%\ta\na\t%\n', 'comments=None', {'comments': None}, {('%', 'a'): None}),
        ('a\t%\n%\ta\n', 'line 2: .*comments=None', {'comments': None}, {('%', 'a'): None}),
        ('0 1 1289241911.7\n1 2 1289241941.5\n', 'length=None', {'length': None}, IDS),
        ('Von;Nach;Weg\na;b;0,5\nb;c;2\n', "'columns'", {'length': 'Weg'}, LENGTHS),
        ('#a #b\n', 'comments=None', {'comments': None}, {('#a', '#b'): None}),
        ('a,NA\nNA,a\n', 'na_filter=False', {'na_filter': False}, {('NA', 'a'): None}),
        ('a b\nb c'.encode('utf-16-le'), "'encoding'", {'encoding': 'utf-16-le'}, NAMES),
    ],
)
def test_advice_in_an_error_leads_to_the_graph(read_content, content, advice, options, expected):
    with pytest.raises(ValueError, match=advice):
        read_content(content)
    assert get_edges(read_content(content, **options)) == expected


def test_error_shows_the_first_rows(read_content):
    with pytest.raises(ValueError, match=r"\['id', 'who', 'whom'\]\n  \['1', 'a', 'b'\]"):
        read_content('id,who,whom\n1,a,b\n2,b,c\n')


def test_length_none_does_not_select_the_wrong_columns(read_content):
    biogrid = (
        '#BioGRID Interaction ID\tEntrez Gene Interactor A\tEntrez Gene Interactor B\t'
        'Official Symbol Interactor A\tOfficial Symbol Interactor B\tPubmed ID\n'
        '103\t6416\t2318\ta\tb\t9006895\n117\t2318\t88\tb\tc\t11309420\n'
    )
    for text in 'a binds b\nb binds c\n', biogrid, '0 10 20\n1 20 30\n2 30 40\n':
        with pytest.raises(ValueError, match="'columns'"):
            read_content(text, length=None)
    columns = 'Official Symbol Interactor A', 'Official Symbol Interactor B'
    assert get_edges(read_content(biogrid, columns=columns, length=None)) == NAMES


@pytest.mark.parametrize(
    ('text', 'options', 'cause'),
    [
        ('', {}, 'no rows'),
        ('source,target\n', {}, 'no rows'),
        ('a b\nb c\nc\n', {}, 'line 3: column 1 is empty'),
        ('0,1\n,2\n', {}, 'line 2: column 0 is empty'),
        ('a b\nb c\nNew York c\n', {}, 'line 3: .* Quote names'),
        ('0 1\n1 2 3\n2 3 4\n', {}, 'line 1: expected 3 fields'),
        ('u,v,note\n' + 'a,b,x\n' * 30 + 'b,c,"open\nc,d,x\n', {}, 'line 32: a quotation mark'),
        ('a;b;0.5\nb;c;0,5\n', {}, "line 2: .*'0,5'"),
        ('0 1\n1 5\n', {'num_nodes': 5}, 'line 2: .*num_nodes=5'),
        ('a b\n', {'num_nodes': 5}, 'integer IDs'),
        ('u,v\na,b\n', {'length': 'km'}, "column 'km'"),
        ('0 1\n', {'columns': (0, 2)}, 'column 2'),
        ('0 1\n', {'columns': (0, 0)}, "'columns'"),
        ('0 1\n', {'delimiter': r'\s+'}, "'delimiter'"),
        ('0 1\n', {'skip_lines': -1}, "'skip_lines'"),
        ('0,1\n1,2\n2,NA\n', {}, "line 3: 'NA' indicates a missing value"),
        ('oslo,NA\nrome,NA\n', {}, "line 1: 'NA' indicates a missing value"),
        ('"from","to"\n"oslo","NA"\n"rome",NA\n', {}, "line 3: 'NA' indicates a missing value"),
        ('from,to\noslo,rome\n#REF!,bern\n', {}, "line 3: '#REF!' indicates a missing value"),
        ('from,to\na,b\n#REF!,#REF!\n', {}, "line 3: '#REF!'"),
        ('u,v\na,b\n', {'columns': ('u', 0)}, 'different columns'),
        ('1 2 3\n', {'length': 1}, 'a column of nodes'),
        ('0 1\n', {'num_nodes': 2**40}, 'at most'),
        ('1 2 3\n', {'weight': 0}, 'a column of nodes'),
        ('u,v,weight\n' + 'a,b,\n' * 30 + 'b,c,2\n', {}, 'line 2: expected a weight'),
        ('0 1 2 3\n1 0 2\n2 0 1\n3 0\n', {'length': None}, 'adjacency list'),
        ('0 1 2 3 4\n1 2 3 4 0\n', {'length': None}, 'transposed edge list'),
        ('0: 1\n1: 2\n', {}, 'adjacency list'),
        ('0 1 1\n1 0 1\n1 1 0\n', {}, 'a matrix'),
        ('0.0,0.5,0.2\n0.5,0.0,0.1\n0.2,0.1,0.0\n', {'length': None}, 'a matrix'),
        (',a,1.5\n,b,2\n', {}, 'no header identifies the two nodes'),
        ('0 1\n', {'columns': 'uv'}, "'columns' must be"),
        ('0 1\n', {'decimal': ';'}, "'decimal'"),
        (f'{MATRIX_MARKET}5 5 3\n1 2\n2 3\n', {}, 'count of the 2 rows'),
        (f'{MATRIX_MARKET}5 5 2\n1 2\n2 6\n', {}, 'line 4: .*out of range'),
    ],
)
def test_invalid_input(read_content, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        read_content(text, **options)


@pytest.mark.parametrize(
    ('text', 'node_count', 'edges'),
    [
        (f'{MATRIX_MARKET}5 5 2\n1 2\n2 3\n', 5, [('1', '2'), ('2', '3')]),
        (f'{MATRIX_MARKET}2 3 1\n1 1\n', 5, [('left:1', 'right:1')]),
        ('4 3\n0 1\n1 2\n2 3\n', 4, [('0', '1'), ('1', '2'), ('2', '3')]),
        ('4 3\n1 2\n1 3\n1 4\n', 4, [('1', '2'), ('1', '3'), ('1', '4')]),
        ('4 3\n0 1\n1 2\n', 5, [('0', '1'), ('1', '2'), ('3', '4')]),
        ('5 2\n0 1 .5\n1 2 2\n', 5, [('0', '1'), ('1', '2')]),
        (
            '% bip unweighted\n1 1\n1 2\n2 2\n3 1\n',
            5,
            [(f'left:{u}', f'right:{v}') for u, v in [(1, 1), (1, 2), (2, 2), (3, 1)]],
        ),
    ],
)
def test_node_count_follows_the_preamble(read_content, text, node_count, edges):
    data = read_content(text)
    assert data.num_nodes == node_count and sorted(get_edges(data)) == edges


@pytest.mark.parametrize(
    ('text', 'options', 'lengths', 'strengths'),
    [
        ('1 2 3\n', {}, [3, 3], None),
        ('u,v,distance\n1,2,3\n2,1,4\n', {}, [3, 3], None),
        ('u,v,weight\n1,2,3\n2,1,4\n', {}, None, [4, 4]),
        ('u,v,similarity\n1,2,-3\n', {}, None, [-3, -3]),
        ('u,v,weight,km\n1,2,3,5\n', {}, [5, 5], [3, 3]),
        ('u,v,weight\n1,2,3\n', {'length': 'weight'}, [3, 3], None),
        ('u,v,weight\n1,2,3\n', {'length': None}, None, None),
        ('u,v,score\n1,2,3\n', {'weight': 'score'}, None, [3, 3]),
        ('u,v,score,km\n1,2,3,5\n', {'weight': 'score'}, [5, 5], [3, 3]),
        ('1 2 3\n', {'weight': 2}, None, [3, 3]),
        ('1 2 3 5\n', {'weight': 2, 'length': 3}, [5, 5], [3, 3]),
        ('% sym positive\n% 1 2 2\n1 2 3 1082040961\n', {}, None, [3, 3]),
        ('% asym unweighted\n1 2 1 1082040961\n', {}, None, None),
    ],
)
def test_lengths_and_strengths_are_separate(read_content, text, options, lengths, strengths):
    data = read_content(text, **options)
    actual = [data[key].tolist() if key in data else None for key in ('edge_length', 'edge_weight')]
    assert actual == [lengths, strengths]


@pytest.mark.parametrize(
    ('text', 'names'),
    [
        ('2 0\n1 2\n', None),
        ('3 1\n2 3\n', ['1', '2', '3']),
        ('1e+05 3\n7 100000\n', ['3', '7', '100000']),
        ('10 -4\n9 10\n', ['-4', '9', '10']),
        (f'{2**62 + 1} 0\n{2**62} {2**62 + 1}\n', ['0', str(2**62), str(2**62 + 1)]),
    ],
)
def test_ids_are_numbered_in_ascending_order(read_content, text, names):
    data = read_content(text)
    assert data.edge_index.tolist() == [[0, 1, 2, 2], [2, 2, 0, 1]]
    assert data.get('node_names') == names and data.num_nodes == 3


@pytest.mark.parametrize('counts', ['3 2', f'{MATRIX_MARKET}3 3 2'])
def test_header_argument_refers_to_the_row_of_counts(read_content, counts):
    data = read_content(f'{counts}\n1 2 .5\n2 3 2\n', header=True)
    assert get_edges(data) == {('1', '2'): 0.5, ('2', '3'): 2}


def test_num_nodes_keeps_the_ids(read_content):
    data = read_content('1 3\n', num_nodes=5)
    assert data.edge_index.tolist() == [[1, 3], [3, 1]]
    assert data.num_nodes == 5 and 'node_names' not in data


def test_ids_too_large_to_share_a_sort_key_with_their_row(read_content):
    highest = 2**31 - 2
    data = read_content(f'{highest} 0 3\n0 1 4\n0 {highest} 2\n', num_nodes=highest + 1)
    assert data.edge_index.tolist() == [[0, 0, 1, highest], [1, highest, 0, 0]]
    assert data.edge_length.tolist() == [4, 2, 4, 2]
    with pytest.raises(ValueError, match='at most'):
        read_content(f'0 {highest + 1}', num_nodes=highest + 2)


def test_subgraph_removes_isolated_nodes_with_their_names(read_content):
    data = read_content('a b\nb c\nc d\n').subgraph(torch.tensor([0, 2, 3]))
    assert data.subgraph(data.edge_index.unique()).node_names == ['c', 'd']


def test_names_follow_subgraphs_and_batches(read_content):
    data = read_content('x,y\nz,a\nb,z\ny,b\n', columns=('y', 'x'))
    assert data.node_names == ['a', 'z', 'b', 'y']
    assert data.subgraph(torch.tensor([1, 3])).node_names == ['z', 'y']
    assert next(iter(DataLoader([data, data], batch_size=2)))[1].node_names == data.node_names


@pytest.mark.parametrize('write', [nx.write_edgelist, nx.write_weighted_edgelist])
@pytest.mark.parametrize('graph', [nx.les_miserables_graph(), nx.petersen_graph()])
def test_files_of_networkx(write, graph, tmp_path):
    write(graph, tmp_path / 'edges')
    expected = {tuple(sorted([str(u), str(v)])): w for u, v, w in graph.edges(data='weight')}
    key = 'edge_weight' if write is nx.write_edgelist else 'edge_length'
    assert get_edges(read_edge_list(tmp_path / 'edges'), key) == expected


def test_dimacs_with_its_preamble(read_content):
    assert (
        get_edges(read_content('c note\np edge 3 2\ne 0 1\ne 1 2\n', columns=(1, 2), comments='cp'))
        == IDS
    )


def test_another_attribute_of_networkx(read_content):
    text = "a b {'weight': 7, 'km': np.float64(0.5)}\nb c {'km': 2, 'weight': 7}\n"
    assert get_edges(read_content(text, length='km')) == LENGTHS
    assert get_edges(read_content(text, length=None)) == NAMES


def test_file_of_numpy(tmp_path):
    np.savetxt(tmp_path / 'edges.gz', [[0, 1, 0.5], [1, 2, 2]], header='u v length')
    assert gzip.decompress((tmp_path / 'edges.gz').read_bytes()).startswith(b'#')
    data = read_edge_list(tmp_path / 'edges.gz')
    assert get_edges(data) == ID_LENGTHS and 'node_names' not in data


@pytest.mark.parametrize('delimiter', ',;\t| ')
@pytest.mark.parametrize('seed', range(5))
def test_reads_back_what_csv_writes(delimiter, seed, tmp_path):
    rng = random.Random(seed)
    names = [f'n{"".join(rng.choices(",;| é-0", k=3))}{i}' for i in range(15)]
    rows = [(*rng.sample(names, 2), rng.random()) for _ in range(60)]
    with (tmp_path / 'edges.csv').open('w', newline='', encoding='utf-8') as file:
        csv.writer(file, delimiter=delimiter).writerows([('from', 'to', 'length'), *rows])
    expected = {tuple(sorted(row[:2])): row[2] for row in sorted(rows, key=lambda row: -row[2])}
    assert get_edges(read_edge_list(tmp_path / 'edges.csv')) == expected


@pytest.mark.parametrize('prefix', ['', 'node'])
def test_file_of_several_blocks_equals_to_undirected(read_content, prefix):
    edges, lengths = torch.randint(500, (2, 100_000)), torch.rand(100_000, dtype=torch.double)
    rows = zip(*edges.tolist(), lengths.tolist(), strict=True)
    data = read_content(''.join(f'{prefix}{u},{prefix}{v},{length}\n' for u, v, length in rows))
    ids = torch.tensor([int(name[4:]) for name in data.node_names] if prefix else range(500))
    edge_index, edge_length = to_undirected(ids.argsort()[edges], lengths, reduce='min')
    assert data.edge_index.equal(edge_index) and data.edge_length.equal(edge_length)


def test_adjacency_has_the_same_edges_but_for_loops(read_content):
    edges, lengths = torch.randint(9, (60, 2)).T, torch.rand(60, dtype=torch.double) + 1
    rows = zip(*edges.tolist(), lengths.tolist(), strict=True)
    data = read_content(''.join(f'{u} {v} {length}\n' for u, v, length in rows), num_nodes=40)
    edge_index, edge_length = remove_self_loops(data.edge_index, data.edge_length)
    graph = Adjacency.from_edge_index(edges, lengths, 40)
    assert [
        np.arange(40).repeat(graph.degree).tolist(),
        graph.indices.tolist(),
    ] == edge_index.tolist()
    assert graph.lengths.tolist() == edge_length.tolist()


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match='absent'):
        read_edge_list(tmp_path / 'absent.csv')
