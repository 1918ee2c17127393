"""The gates' CPU kernel against the same module in float64, which runs the reference."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import coalesce, remove_self_loops, to_dense_adj, to_undirected

import torch_geometric_wpm as wpm
from torch_geometric_wpm.nn import DiffPoolGate, NodeGate
from torch_geometric_wpm.nn.gate._sparse_graphs import SparseGraphs
from torch_geometric_wpm.ops.matrix.launch import Kernel

SIZES = 12, 1, 0, 300, 7, 0


@pytest.fixture
def kernel_runs(monkeypatch):
    runs, run = [], Kernel.run
    monkeypatch.setattr(Kernel, 'run', lambda *args: [run(*args), runs.append(1)][0])
    return runs


def make_inputs(channels=5, sizes=SIZES):
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    source = torch.randint(len(batch) - 3, (3 * len(batch),))
    target = (source + torch.randint_like(source, 9)).clamp_max(len(batch) - 1)
    edge_index = torch.stack([source, target])[:, batch[source] == batch[target]]
    return [torch.randn(len(batch), channels).requires_grad_(), edge_index, batch, len(sizes)]


def make_gate(channels=5, *sizes):
    gate = DiffPoolGate(channels, 3, *(sizes or (8, (8,))))
    for parameter in gate.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return gate


def compute_results(gate, x, *arguments, order=1):
    """The outputs, and the gradients of a function of them."""
    x = x.detach().to(gate.assigners[0].weight.dtype).requires_grad_(x.requires_grad)
    outputs = gate(x, *arguments)
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    leaves = [tensor for tensor in (x, *gate.parameters()) if tensor.requires_grad]
    loss = outputs[0].square().sum() + 30 * sum(outputs[1:])
    if order == 2:
        loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
    return [*outputs, *torch.autograd.grad(loss, leaves)]


def assert_matches_float64(gate, *inputs, order=1):
    actual = compute_results(gate, *inputs, order=order)
    expected = compute_results(copy.deepcopy(gate).double(), *inputs, order=order)
    for result, oracle in zip(actual, expected, strict=True):
        assert_close(result.double(), oracle, rtol=0, atol=1e-6 + 5e-4 * oracle.abs().max().item())


@pytest.mark.parametrize(
    'sizes',
    [(5, 8, (8,)), (70, 8, (8,)), (5, 16, (16, 8)), (1, 3, (5, 1, 2), 1), (5, 7, ())],
    ids=str,
)
def test_graph_weights(sizes, kernel_runs):
    assert_matches_float64(make_gate(*sizes), *make_inputs(sizes[0]))
    assert len(kernel_runs) == 2


def test_node_weights_of_fixed_features(kernel_runs):
    gate, (x, edge_index, *_) = NodeGate(5, 3), make_inputs()
    gate.assigners[0].reset_parameters()
    assert_matches_float64(gate, x.detach(), edge_index)
    assert len(kernel_runs) == 2


def test_threads_split_the_graphs(threads, kernel_runs):
    threads(2)
    assert_matches_float64(make_gate(), *make_inputs(sizes=[20, 70] * 50))
    assert len(kernel_runs) == 2


def test_second_derivatives():
    assert_matches_float64(make_gate(), *make_inputs(sizes=[9, 14]), order=2)


@pytest.mark.parametrize('cause', ['unsorted batch', 'edge between graphs', 'hook', 'backend'])
def test_falls_back_to_the_reference(cause, kernel_runs):
    gate, inputs = make_gate(), make_inputs(sizes=[9, 14])
    if cause == 'unsorted batch':
        inputs[2] = 1 - inputs[2]
    elif cause == 'edge between graphs':
        inputs[1] = torch.cat([inputs[1], torch.tensor([[0], [22]])], 1)
    elif cause == 'hook':
        gate.assigners[1].register_forward_hook(lambda _, __, out: 2 * out)
    with wpm.use_backend('reference' if cause == 'backend' else 'auto'):
        assert_matches_float64(gate, *inputs)
    assert not kernel_runs


@pytest.mark.parametrize('form', ['random', 'sorted', 'sorted and directed', 'simple'])
def test_compressed_edges_equal_the_dense_simple_graph(form):
    edge_index = torch.randint(1, 9, (2, 30))
    if form != 'random':
        edge_index = coalesce(edge_index) if 'directed' in form else to_undirected(edge_index)
    if form in ('sorted and directed', 'simple'):
        edge_index = remove_self_loops(edge_index)[0]
    adj = to_dense_adj(edge_index, max_num_nodes=11)[0]
    expected = (adj + adj.T).clamp_max(1).fill_diagonal_(0)
    graphs = SparseGraphs.from_edge_index(edge_index.int(), 11)
    assert graphs.sum_neighbours(torch.eye(11)).equal(expected)
    assert graphs.degree.equal(expected.sum(1).long())
