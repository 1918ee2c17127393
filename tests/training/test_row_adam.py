import pytest
import torch

from torch_geometric_wpm.training import RowAdam


@pytest.mark.parametrize('betas', [(0.9, 0.99), (0.0, 0.9)])
def test_row_adam_is_adam_on_the_rows_with_a_gradient(betas, device):
    tables = [torch.zeros(4, 1, device=device) for _ in range(3)]
    optimizer = RowAdam([{'params': tables, 'lr': 0.1}], betas)
    rows = [torch.zeros(1, device=device) for _ in range(4)]
    oracle = torch.optim.Adam(rows, 0.1, betas, eps=0)
    for index in torch.tensor([[0, 0], [0, 1], [2, 1], [1, 1], [2, 0]]):
        grad = torch.sparse_coo_tensor(index[None], torch.randn(2, 1), (4, 1)).to(device)
        tables[0].grad, tables[1].grad, tables[2].grad = grad, grad.coalesce(), grad.to_dense()
        for row, row_grad in zip(rows, grad.to_dense(), strict=True):
            row.grad = row_grad if row_grad.any() else None
        optimizer.step()
        oracle.step()
    torch.testing.assert_close(tables, [torch.stack(rows)] * 3)
