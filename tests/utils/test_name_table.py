import numpy as np
import pytest
import torch

from torch_geometric_wpm.utils.name_table import NameTable


def test_looks_up_names_and_integers():
    table = NameTable(['tea', '7', 'milk'], 'item')
    assert [table.get_index(name) for name in ('milk', 7, np.int64(7))] == [2, 1, 1]
    assert table.find_indices(['milk', 'jam', 7, 0]).tolist() == [2, -1, 1, -1]
    assert 7 in table and 'jam' not in table
    assert list(table.extend(['jam', 'tea', 'jam'])) == ['tea', '7', 'milk', 'jam']
    padded = torch.tensor([0.5, -torch.inf]), torch.tensor([2, 3])
    assert table.label_scores(*padded) == [('milk', 0.5)]


@pytest.mark.parametrize('filler_count', [0, 5000])
def test_an_unknown_name_raises_with_suggestions(filler_count):
    table = NameTable([*(f'drug{i}' for i in range(filler_count)), '', 'a\0', 'Aspirin'], 'entity')
    with pytest.raises(KeyError, match=r"no entity named 'asprin'. Did you mean 'Aspirin'\?"):
        table.get_index('asprin')
    assert table.find_close_names('zebra') == []


def test_rejects_invalid_names():
    with pytest.raises(ValueError, match="'a' occurs more than once"):
        NameTable(['a', 'b', 'a'])
    with pytest.raises(TypeError, match='must be a string, got 1'):
        NameTable(['a', 1])
    with pytest.raises(TypeError, match='string or an integer, got None'):
        NameTable(['a']).get_index(None)


@pytest.mark.parametrize('names', [[], ['', 'é\n', '\0', '\ud800', '"']])
def test_round_trips_through_a_tensor(names):
    assert list(NameTable.from_tensor(NameTable(names).to_tensor())) == names
