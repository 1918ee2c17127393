import pytest
import torch


def _check_loss_gradient(model, batch):
    """`gradcheck` of the loss in all parameters, with the same negatives in every call."""
    parameters = dict(model.double().named_parameters())

    def compute_loss(*values):
        torch.manual_seed(1)
        state = dict(zip(parameters, values, strict=True))
        return torch.func.functional_call(model, state, batch, {'return_loss': True})

    assert torch.autograd.gradcheck(compute_loss, tuple(parameters.values()), fast_mode=True)


@pytest.fixture
def check_loss_gradient():
    return _check_loss_gradient
