import pytest
from torch_geometric.datasets import FB15k_237, WordNet18RR

from torch_geometric_wpm.datasets import knowledge_graph, load_knowledge_graph


@pytest.mark.parametrize(('name', 'pyg_class'), [('WN18RR', WordNet18RR), ('FB15k-237', FB15k_237)])
def test_each_split_contains_only_its_triples(name, pyg_class, server, monkeypatch, tmp_path):
    server.files = {
        'train.txt': b'a\t_also_see\tb\nb\t_also_see\ta\n',
        'valid.txt': b'a\t_also_see\tc\n',
        'test.txt': b'd\t_derivationally_related_form\tb\n',
    }
    monkeypatch.setattr(pyg_class, 'url', server.url)
    monkeypatch.setitem(knowledge_graph._FILES, name.lower(), dict.fromkeys(server.files))
    parts = load_knowledge_graph(tmp_path, name)
    assert [part.edge_index.T.tolist() for part in parts] == [[[0, 1], [1, 0]], [[0, 2]], [[3, 1]]]
    assert [part.edge_type.tolist() for part in parts] == [[0, 0], [0], [1]]
    assert {(part.num_nodes, part.num_relations) for part in parts} == {(4, 2)}


@pytest.mark.parametrize(
    ('name', 'triples', 'sizes'),
    [
        ('WN18RR', [86835, 3034, 3134], (40943, 11)),
        ('FB15k-237', [272115, 17535, 20466], (14541, 237)),
    ],
)
def test_real_triple_counts(copy_real_data, name, triples, sizes):
    parts = load_knowledge_graph(copy_real_data(f'kg/{name}', name.lower()), name)
    assert [part.num_edges for part in parts] == triples
    assert {(part.num_nodes, part.num_relations) for part in parts} == {sizes}
