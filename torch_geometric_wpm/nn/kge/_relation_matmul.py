import torch
from torch import Tensor

from ...utils.modes import can_check_values

_MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE = 8, 64


def multiply_by_relation(x: Tensor, matrices: Tensor, relation: Tensor) -> Tensor:
    """`x[i] @ matrices[relation[i]]` for each row. Rows of one relation are padded to chunks that
    share one copy of its matrix. It does not synchronise a device."""
    row_count, relation_count = len(x), len(matrices)
    if row_count <= max(relation_count, _MAX_CHUNK_SIZE):
        return torch.bmm(x.unsqueeze(1), matrices.index_select(0, relation)).squeeze(1)
    size = min(max(2 * row_count // relation_count, _MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE)
    sorted_relation, order = relation.long().sort(stable=True)
    bounds = torch.searchsorted(sorted_relation, torch.arange(relation_count + 1, device=x.device))
    chunk_counts = (bounds.diff() + size - 1) // size
    chunk_stops = chunk_counts.cumsum(0)
    shift = ((chunk_stops - chunk_counts) * size - bounds[:-1]).index_select(0, sorted_relation)
    position = torch.empty_like(order).scatter_(
        0, order, shift + torch.arange(row_count, device=x.device)
    )
    is_readable = can_check_values(relation)
    chunk_count = int(chunk_stops[-1]) if is_readable else row_count // size + relation_count
    chunk = torch.arange(chunk_count, device=x.device)
    chunk_relation = torch.searchsorted(chunk_stops[:-1], chunk, right=True)
    padded = x.new_zeros(chunk_count * size, x.size(1)).index_copy(0, position, x)
    products = torch.bmm(
        padded.view(chunk_count, size, -1), matrices.index_select(0, chunk_relation)
    )
    return products.flatten(0, 1).index_select(0, position)
