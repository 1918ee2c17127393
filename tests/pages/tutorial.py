import os
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.utils import stochastic_blockmodel_graph

RAW_SUFFIXES = 'x', 'tx', 'allx', 'y', 'ty', 'ally', 'graph', 'test.index'
REAL_DATA = os.environ.get('WPM_DATA')
REPLACEMENTS = {} if REAL_DATA else {'range(5)': 'range(2)', 'range(100)': 'range(40)'}


def create_files():
    """Provides Cora if WPM_DATA is set, and otherwise a small graph of five communities."""
    root = Path('data/Cora')
    if REAL_DATA:
        shutil.copytree(Path(REAL_DATA, 'planetoid/Cora/raw'), root / 'raw')
        return
    for name in 'raw', 'processed':
        (root / name).mkdir(parents=True)
    for suffix in RAW_SUFFIXES:
        (root / 'raw' / f'ind.cora.{suffix}').touch()
    edge_index = stochastic_blockmodel_graph([30] * 5, 0.2 * torch.eye(5) + 0.002)
    x = F.one_hot(torch.arange(150) // 30, 128) + 0.05 * torch.randn(150, 128)
    Planetoid.save([Data(x, edge_index)], root / 'processed' / 'data.pt')


def check_page(page):
    test_auc = {name: scores[:, 1].mean().item() for name, scores in page.results.items()}
    assert min(test_auc.values()) > 80  # Chance is 50.
    assert page.negative_share > 0 and page.positive_share > 0 and page.delta > 0
    if REAL_DATA:
        assert page.negative_share.item() == pytest.approx(0.25, abs=0.01)
        assert page.positive_share.item() == pytest.approx(0.48, abs=0.01)
        assert page.delta == 4 and page.best == 'H4' and page.gain.mean() > 1
        expected = {'GCNConv': 89.4, 'E4': 89.0, 'H4': 91.3, 'H2 x S2': 90.0}
        assert test_auc == pytest.approx(expected, abs=1)
