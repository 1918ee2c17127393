import networkx as nx
import pytest
import torch


def check_page(page):
    paths = nx.floyd_warshall_numpy(nx.Graph(page.data.edge_index.T.tolist()), range(40))
    source, target = torch.from_numpy(paths).nonzero().T
    errors = page.emb.dist(source, target).numpy() / paths[source, target] - 1
    assert abs(errors).mean() == pytest.approx(page.emb.distortion, rel=1e-3)
    assert page.table.shape == (40, 3) and page.cycle.distortion < 0.002
    assert page.families.dist('Medici', 'Strozzi') == pytest.approx(2, rel=0.25)
    assert page.roads.dist('Oslo', 'Mo i Rana') == pytest.approx(1568, rel=0.002)
    assert page.extended.dist('Medici', 'Orsini') == pytest.approx(1, rel=0.25)
    assert page.extended.points[:-1].equal(page.families.points)
