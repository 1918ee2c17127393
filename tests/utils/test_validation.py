import pytest
import torch
from torch._subclasses import FakeTensorMode

from torch_geometric_wpm.utils.validation import check_edge_index, check_ids


class AcceleratorTensor(torch.Tensor):
    """A tensor with values that reports another device than the CPU."""

    is_cpu = False


def test_the_range_check_is_skipped_only_on_an_accelerator_without_synchronize():
    index = torch.tensor([[0], [5]])
    device_index = index.as_subclass(AcceleratorTensor)

    check_edge_index(device_index, 3, 3)
    for call in (
        lambda: check_edge_index(index, 3, 3),
        lambda: check_ids('edge_index', device_index, 3),
    ):
        with pytest.raises(IndexError, match='from 0 to 2, got 5'):
            call()


def test_tensors_without_values_get_only_the_dtype_check():
    for context in torch.device('meta'), FakeTensorMode():
        with context:
            check_ids('ids', torch.arange(9), 3)
            with pytest.raises(TypeError, match='int64'):
                check_ids('ids', torch.ones(9), 3)
