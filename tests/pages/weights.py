import torch
from torch.testing import assert_close


def check_page(page):
    """Both gates start at uniform weights, which the layers treat as no weights."""
    batch = page.batch
    assert_close(page.node_weight, torch.full((batch.num_nodes, 2), 0.5))
    assert_close(page.out, page.model(batch, factor_weight=torch.full((2,), 0.5)))
    expected = page.decoder(page.conv(batch.x, batch.edge_index), batch.edge_index)
    assert_close(page.probability, expected)
    assert page.gate_loss == 0
