import gzip

import pytest

from torch_geometric_wpm.io import read_triples


def get_triples(data):
    rows = zip(*data.edge_index.tolist(), data.edge_type.tolist(), strict=True)
    return [(data.node_names[h], data.relation_names[r], data.node_names[t]) for h, t, r in rows]


def test_files_share_one_numbering(tmp_path):
    (tmp_path / 'a').write_text('New York\tin\tUSA\n\n007\tin\t7\n')
    (tmp_path / 'b.gz').write_bytes(gzip.compress('Köln\tlike\tNew York'.encode()))
    first, second = read_triples(tmp_path / 'a', tmp_path / 'b.gz')
    assert get_triples(first) == [('New York', 'in', 'USA'), ('007', 'in', '7')]
    assert get_triples(second) == [('Köln', 'like', 'New York')]
    assert (
        (first.num_nodes, first.num_relations) == (second.num_nodes, second.num_relations) == (5, 2)
    )
    assert second.edge_index.tolist() == [[4], [0]]
    for data in first, second:
        assert data.node_names == ['New York', 'USA', '007', '7', 'Köln']
        assert data.relation_names == ['in', 'like']


@pytest.mark.parametrize(
    ('text', 'head'),
    [
        ('\ufeffa\tr\tb\r\n', 'a'),
        ('a  r b \n', 'a'),
        ('a, r, b\n', 'a'),
        ('a a;r;b\n', 'a a'),
        ('sep=;\na;r;b\n', 'a'),
        ('head,tail,relation\na,b,r\n', 'a'),
        ('Object;Subject;Predicate\n"b";a;r\n', 'a'),
        ('"a, a",r,b\n', 'a, a'),
        ('"Weird_Al"_Yankovic\tr\tb\n', '"Weird_Al"_Yankovic'),
        ('"a,a,a\tr\tb\n', '"a,a,a'),
    ],
)
def test_layouts(tmp_path, text, head):
    (tmp_path / 'a').write_bytes(text.encode())
    assert get_triples(read_triples(tmp_path / 'a')[0]) == [(head, 'r', 'b')]


CAPITALS = [('oslo', 'capital_of', 'norway'), ('rome', 'capital_of', 'italy')]


@pytest.mark.parametrize(
    ('header', 'template'),
    [
        ('source,target,type', '{h},{t},{r}'),
        ('h,r,t', '{h},{r},{t}'),
        ('S P O', '{h} {r} {t}'),
        (':START_ID,:END_ID,:TYPE', '{h},{t},{r}'),
        ('head_id:token\trelation_id:token\ttail_id:token', '{h}\t{r}\t{t}'),
        ('source_type,source,target_type,target,relation', 'x,{h},y,{t},{r}'),
        (',head,relation,tail', '{i},{h},{r},{t}'),
        ('', '{i},{h},{r},{t}'),
    ],
)
def test_headers_and_index_columns(tmp_path, header, template):
    rows = [template.format(i=i, h=h, r=r, t=t) for i, (h, r, t) in enumerate(CAPITALS)]
    (tmp_path / 'a').write_text('\n'.join([header, *rows]))
    assert get_triples(read_triples(tmp_path / 'a')[0]) == CAPITALS


@pytest.mark.parametrize(
    ('text', 'advice', 'options'),
    [
        ('oslo norway capital_of\nrome italy capital_of', r'\(0, 2, 1\)', {'columns': (0, 2, 1)}),
        (
            'city,country,role\noslo,norway,capital_of\nrome,italy,capital_of',
            "header=True and 'columns'",
            {'header': True, 'columns': ('city', 'role', 'country')},
        ),
        (
            'Capitals\noslo,capital_of,norway\nrome,capital_of,italy',
            "'skip_lines'",
            {'skip_lines': 1},
        ),
    ],
)
def test_advice_in_an_error_leads_to_the_triples(tmp_path, text, advice, options):
    (tmp_path / 'a').write_text(text)
    with pytest.raises(ValueError, match=advice):
        read_triples(tmp_path / 'a')
    assert get_triples(read_triples(tmp_path / 'a', **options)[0]) == CAPITALS


def test_shared_names_identify_the_tails_among_many_relations(tmp_path):
    triples = [(h, f'relation{r}', t) for h, t in ('ab', 'bc', 'ca') for r in range(8)]
    (tmp_path / 'a').write_text(''.join(f'{h} {r} {t}\n' for h, r, t in triples))
    assert get_triples(read_triples(tmp_path / 'a')[0]) == triples
    (tmp_path / 'a').write_text(''.join(f'{h} {t} {r}\n' for h, r, t in triples))
    with pytest.raises(ValueError, match=r'columns=\(0, 2, 1\)'):
        read_triples(tmp_path / 'a')


def test_openke(tmp_path):
    (tmp_path / 'a').write_text('3\n0 1 0\n1 2 0\n2 0 1\n')
    expected = [('0', '0', '1'), ('1', '0', '2'), ('2', '1', '0')]
    assert get_triples(read_triples(tmp_path / 'a')[0]) == expected


@pytest.mark.parametrize(
    ('text', 'options', 'message'),
    [
        (' \n', {}, 'no rows'),
        ('a\tr\tb\n\na\tb\n', {}, 'line 3'),
        ('a,r,b\na,,b\n', {}, 'line 2'),
        ('a r b c\n', {}, "'columns'"),
        ('x,y,z\na,r,b\n', {'header': True}, "'columns'"),
        ('head,tail,score\na,b,0.5\n', {}, "'columns'"),
        ('h,r,t\n' + 'a,x,b\n' * 30 + 'h,t,r\nc,d,x\n', {}, 'line 32: a second header'),
    ],
)
def test_invalid_input(tmp_path, text, options, message):
    (tmp_path / 'a').write_text(text)
    with pytest.raises(ValueError, match=message):
        read_triples(tmp_path / 'a', **options)


def test_umls(real_data):
    parts = read_triples(*(real_data / f'kg/umls/{p}.txt' for p in ('train', 'valid', 'test')))
    assert [part.num_edges for part in parts] == [5216, 652, 661]
    assert (parts[0].num_nodes, parts[0].num_relations) == (135, 46)


def test_skips_headings_and_comments(tmp_path):
    (tmp_path / 'kg.csv').write_text('# a comment\nHead,Relation,Tail\nhead,part_of,body\n')
    (data,) = read_triples(tmp_path / 'kg.csv')
    assert (data.node_names, data.relation_names) == (['head', 'body'], ['part_of'])
