import pytest
import torch
from torch_geometric.data import Data

from torch_geometric_wpm.datasets import split_triples
from torch_geometric_wpm.nn.kge.triples import find_distinct_triples


def to_rows(data):
    return list(zip(*data.edge_index.tolist(), data.edge_type.tolist(), strict=True))


@pytest.mark.parametrize('seed', range(3))
def test_parts_are_disjoint_and_training_has_every_name(seed, device):
    edges, types = torch.randint(150, (2, 200)), torch.randint(60, (200,))
    data = Data(edge_index=edges.repeat(1, 2), edge_type=types.repeat(2)).to(device)
    data.num_nodes, data.edge_attr = 150, data.edge_type.float()
    data.relation_names = list(map(str, range(400)))  # As long as the edges.
    train, val, test = parts = split_triples(data, 0.1, 15, seed)
    assert (val.num_edges, test.num_edges) == (20, 15)
    assert sorted(row for part in parts for row in to_rows(part)) == sorted(set(to_rows(data)))
    assert train.edge_index.unique().equal(data.edge_index.unique())
    assert train.edge_type.unique().equal(data.edge_type.unique())
    for part in parts:
        assert (part.num_nodes, part.relation_names) == (150, data.relation_names)
        assert part.edge_attr.equal(part.edge_type.float())
    assert to_rows(split_triples(data, 0.1, 15, seed)[1]) == to_rows(val)
    assert to_rows(split_triples(data, 0.1, 15, seed + 1)[1]) != to_rows(val)


def test_bad_input():
    star = torch.stack([torch.zeros(40, dtype=torch.long), torch.arange(1, 41)])
    with pytest.raises(ValueError, match='only 0 can be held out'):
        split_triples(Data(edge_index=star, edge_type=star[0], num_nodes=41))
    with pytest.raises(TypeError, match='edge_type'):
        split_triples(Data(edge_index=star, num_nodes=41))
    with pytest.raises(TypeError, match='read_triples'):
        split_triples('triples.csv')


def test_large_ids_do_not_collide():
    top = 2**31 - 1
    triples = torch.tensor([[0, top, top], [4, top, top], [0, top, top], [top, 0, 0]]).T
    assert find_distinct_triples(triples).tolist() == [0, 1, 3]


def test_edge_type_must_match_edge_index():
    data = Data(edge_index=torch.zeros(2, 5).long(), edge_type=torch.zeros(4).long())
    with pytest.raises(ValueError, match=r"'edge_type' must be \[5\], got \[4\]"):
        split_triples(data)
