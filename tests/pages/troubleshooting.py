import re
import warnings
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

import torch_geometric_wpm as wpm

TEXT = (Path(__file__).parents[2] / 'docs' / 'troubleshooting.md').read_text()
QUOTED_MESSAGE = re.compile(r'^\| `([^`]+)` \|', re.MULTILINE)


def create_files():
    Path('scores.csv').write_text('from,to,score\na,b,1\nb,c,2\n')
    Path('countries.csv').write_text('from,to\nNA,US\nUS,DE\n')
    Path('numbers.csv').write_text('from,to\n1,2\n2,3\n')


def create_failing_calls(page):
    """One mistake for each message of the page's tables, in the same order."""
    edges, x, conv = wpm.datasets.tree_graph().edge_index, torch.randn(40, 8), page.almost_flat
    attention = wpm.nn.ProductGATConv(8, 'H8 x S8', heads=2)
    cached = wpm.nn.ProductGCNConv(8, 'H8 x S8', cached=True)
    cached(x, edges)
    weights = wpm.nn.FactorWeights(2, refresh_every=2)
    weights.set_graph(edges)
    bonds = torch.ones(edges.size(1), 3)
    star = Data(edge_index=torch.tensor([[0, 0, 0, 0], [1, 2, 3, 4]]), num_nodes=5)
    options = dict(effort=0.01, weighting='uniform', checkpoint='run.wpm')
    embedding = wpm.embed('numbers.csv', 'E1', **options)
    return [
        lambda: wpm.nn.ProductGCNConv(8, 16),
        lambda: wpm.ProductSpace('H8 + S8'),
        lambda: wpm.ProductSpace('H2 x S2', curvature=[1, 1]),
        lambda: wpm.nn.DistanceDecoder(attention.space)(attention(x, edges), edges),
        lambda: wpm.nn.ProductGINEConv(8, 'H8 x S8', edge_dim=3)(x, edges, bonds.long()),
        lambda: wpm.nn.ProductGINEConv(8, 'H8 x S8')(x, edges, bonds),
        lambda: conv(x, edges, factor_weight=torch.ones(3, 2)),
        lambda: wpm.nn.ProductRotH(40, 1, '(H2)^2').loss(edges[0], 0 * edges[0], edges[1]),
        lambda: cached(x[:5], edges[:, :0]),
        lambda: wpm.nn.ProductGCNConv(8, 'H4 x S12').load_state_dict(conv.state_dict()),
        lambda: torch.autograd.grad(weights()[0][0], weights.parameters(), create_graph=True),
        lambda: wpm.use_backend('cpu')(page.flat.dist)(page.points, page.points),
        lambda: page.flat.cdist(*torch.zeros(2, 1, 2).expand(2, 10**7, 2)),
        lambda: wpm.embed(Data(edge_index=edges, edge_weight=edges.sum(0), num_nodes=40), 'H2'),
        lambda: wpm.io.read_edge_list('scores.csv'),
        lambda: wpm.io.read_edge_list('countries.csv'),
        lambda: embedding.nearest(1),
        lambda: wpm.embed_hierarchy(star),
        lambda: wpm.embed('numbers.csv', 'E1', seed=1, **options),
    ]


def check_page(page):
    assert page.almost_flat.space.curvature.tolist() == pytest.approx([-0.01, 0.01])
    assert page.curved.space.curvature.tolist() == pytest.approx([-1, 0.1])
    assert page.reason.endswith('kernels compute in float32, got torch.float64')
    for message, call in zip(QUOTED_MESSAGE.findall(TEXT), create_failing_calls(page), strict=True):
        with warnings.catch_warnings(), pytest.raises(Exception, match=re.escape(message)):
            warnings.filterwarnings('error', 'The hierarchy', UserWarning)
            call()
