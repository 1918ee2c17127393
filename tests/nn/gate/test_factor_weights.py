import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

from torch_geometric_wpm.datasets import tree_graph
from torch_geometric_wpm.nn import FactorWeights
from torch_geometric_wpm.nn.gate import factor_weights


def make_gated_weights(refresh_every=None):
    weights = FactorWeights(3, refresh_every=refresh_every)
    weights.set_graph(tree_graph().edge_index)
    return weights


def train(weights, steps=20):
    optimizer = torch.optim.Adam(weights.parameters(), 0.02, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        weight, loss = weights()
        (loss - weight[0]).backward()
        optimizer.step()


def test_uniform_and_free():
    assert_close(FactorWeights(4, 'uniform')(), (torch.full((4,), 0.25), torch.zeros(())))
    free = FactorWeights(3, 'free')
    train(free)
    assert free()[0][0] > 0.45
    with pytest.raises(ValueError, match="'weighting' must be"):
        FactorWeights(3, 'gated')


@pytest.mark.parametrize('training', [True, False])
def test_raises_without_a_graph(training):
    weights = FactorWeights(3).train(training)
    for _ in range(2):
        with pytest.raises(RuntimeError, match='set_graph'):
            weights()


def test_accumulated_gradient_equals_that_of_every_step(monkeypatch):
    monkeypatch.setattr(factor_weights, '_UNDAMPED_PERIOD', 1)
    scheduled = make_gated_weights(refresh_every=4)
    unscheduled = copy.deepcopy(scheduled)
    unscheduled.refresh_every = 1
    upstream = torch.randn(9, 3)
    for weights in scheduled, unscheduled:
        for grad in upstream:
            weights()[0].backward(grad)
    for actual, expected in zip(scheduled.parameters(), unscheduled.parameters(), strict=True):
        assert_close(actual.grad, expected.grad)


def test_the_gate_runs_once_per_period_and_after_updates(monkeypatch):
    weights, runs = make_gated_weights(refresh_every=5), []
    weigh = weights.gate.weigh
    monkeypatch.setattr(weights.gate, 'weigh', lambda *args: runs.append(1) or weigh(*args))
    train(weights, steps=10)
    assert len(runs) == 2
    first = weights.eval()()[0]
    assert weights()[0].equal(first) and len(runs) == 3
    train(weights.train(), steps=1)
    assert not weights.eval()()[0].equal(first)


def test_copies_give_the_same_weights():
    weights = make_gated_weights()
    train(weights)
    without_graph, with_graph = FactorWeights(3), make_gated_weights()
    for loaded in without_graph, with_graph:
        loaded.load_state_dict(weights.state_dict())
    expected = weights.eval()()[0]
    assert expected[0] > 0.4
    for other in (
        without_graph,
        with_graph,
        copy.deepcopy(weights),
        pickle.loads(pickle.dumps(weights)),
    ):
        assert other.eval()()[0].equal(expected)


def test_a_new_period_updates_the_saved_weights():
    weights = make_gated_weights(refresh_every=20).eval()
    undamped = weights()[0]
    weights.refresh_every = 10
    assert_close(weights()[0], undamped.sqrt() / undamped.sqrt().sum())


def test_a_frozen_gate_keeps_its_schedule():
    weights = make_gated_weights(refresh_every=3).requires_grad_(False)
    assert [weights()[1].item() > 0 for _ in range(4)] == [True, False, False, True]


def test_second_derivatives_need_a_gate_that_runs_on_every_step():
    weights = make_gated_weights(refresh_every=2)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="Set 'refresh_every' to 1"):
            torch.autograd.grad(weights()[0][0], weights.parameters(), create_graph=True)
    weights, name = make_gated_weights(refresh_every=1).double(), 'gate.assigners.2.bias'
    assert torch.autograd.gradgradcheck(
        lambda bias: torch.func.functional_call(weights, {name: bias})[0],
        torch.randn(3).double().requires_grad_(),
    )


@pytest.mark.parametrize('training', [True, False])
def test_torch_func_runs_the_gate_and_caches_nothing(training):
    weights = make_gated_weights(refresh_every=4).train(training)
    grads = torch.func.grad(lambda state: torch.func.functional_call(weights, state)[0][0])(
        dict(weights.named_parameters())
    )
    copied = copy.deepcopy(weights).train()
    expected = torch.autograd.grad(copied()[0][0], copied.parameters())
    assert_close(list(grads.values()), [training * grad for grad in expected])


def test_loading_drops_the_accumulated_gradient():
    trained, untrained = make_gated_weights(refresh_every=4), make_gated_weights(refresh_every=4)
    train(trained, steps=3)
    trained.load_state_dict(untrained.state_dict())
    assert_close(
        *(
            torch.autograd.grad(weights()[0][0], weights.parameters())
            for weights in (trained, untrained)
        )
    )


def test_trains_on_a_graph_given_in_inference_mode():
    weights = FactorWeights(3)
    with torch.inference_mode():
        weights.set_graph(tree_graph().edge_index)
        before = weights()[0][0].item()
    train(weights)
    assert weights()[0][0] > before + 0.05
