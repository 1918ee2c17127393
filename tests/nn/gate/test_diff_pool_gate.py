import copy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn import dense_diff_pool
from torch_geometric.utils import erdos_renyi_graph, to_dense_adj

from torch_geometric_wpm.datasets import cycle_graph
from torch_geometric_wpm.nn import DiffPoolGate
from torch_geometric_wpm.nn.gate._sparse_graphs import SparseGraphs
from torch_geometric_wpm.ops.reference.gate import coarse_diff_pool, sparse_diff_pool


def make_random_graphs(sizes=(12, 1, 30, 7)):
    return [Data(x=torch.randn(n, 5), edge_index=erdos_renyi_graph(n, 0.25)) for n in sizes]


def make_nonuniform_gate(in_channels):
    """A gate whose weights are far from uniform, so that differences exceed the tolerance."""
    gate = DiffPoolGate(in_channels, 3).double()
    for parameter in gate.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return gate


def run_gate(gate, data):
    x = data.x if gate.in_channels else None
    return gate(x, data.edge_index, batch=data.batch, num_nodes=data.num_nodes)


@pytest.mark.parametrize('sizes', [(12,), (12, 1, 30, 7)])
def test_first_level_equals_dense_diff_pool(sizes):
    data = Batch.from_data_list(make_random_graphs(sizes))
    x = data.x.double().requires_grad_()
    logits = torch.randn(data.num_nodes, 4).double().requires_grad_()
    batch = data.batch if len(sizes) > 1 else None
    graphs = SparseGraphs.from_edge_index(data.edge_index, data.num_nodes, batch, len(sizes))
    out, adj, size, *losses = sparse_diff_pool(x, graphs, logits)
    actual = out, adj, *losses
    assert_close(size[..., 0], torch.stack([s.sum(0) for s in logits.softmax(1).split(sizes)]))

    adjs = [to_dense_adj(g.edge_index, max_num_nodes=g.num_nodes) for g in data.to_data_list()]
    dense = [
        dense_diff_pool(nodes, adj.double(), graph_logits, normalize=False)
        for nodes, adj, graph_logits in zip(x.split(sizes), adjs, logits.split(sizes), strict=True)
    ]
    expected = [
        torch.stack(part).view_as(reference)
        for part, reference in zip(zip(*dense, strict=True), actual, strict=True)
    ]
    assert_close(actual, expected)
    upstream = [torch.randn_like(part) for part in actual]
    assert_close(*(torch.autograd.grad(out, (x, logits), upstream) for out in (actual, expected)))


def test_later_levels_equal_dense_diff_pool():
    x, adj, logits = inputs = torch.randn(3, 6, 5), torch.rand(3, 6, 6), torch.randn(3, 6, 4)
    out, pooled_adj, size, *losses = coarse_diff_pool(x, adj, x[..., :1], logits)
    assert_close(size, out[..., :1])
    for graph, actual in enumerate(zip(out, pooled_adj, *losses, strict=True)):
        expected = dense_diff_pool(*(tensor[graph] for tensor in inputs), normalize=False)
        assert_close(*([part.squeeze() for part in parts] for parts in (actual, expected)))


@pytest.mark.parametrize('in_channels', [0, 5])
def test_ignores_other_graphs_of_the_batch(in_channels):
    gate, graphs = make_nonuniform_gate(in_channels), make_random_graphs()
    weight, link, entropy = run_gate(gate, Batch.from_data_list(graphs))
    separate = list(zip(*(run_gate(gate, graph) for graph in graphs), strict=True))
    assert_close(weight, torch.cat(separate[0]))
    assert_close(
        (link, entropy), (torch.stack(separate[1]).mean(), torch.stack(separate[2]).mean())
    )
    assert_close(weight.sum(1), torch.ones(4).double())
    assert (weight > 0).all() and weight.std(0).max() > 1e-3


@pytest.mark.parametrize('in_channels', [0, 5])
def test_ignores_node_order_direction_loops_and_repeats(in_channels):
    gate, (data,) = make_nonuniform_gate(in_channels), make_random_graphs([30])
    order = torch.randperm(30)
    one_way = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    redundant = torch.cat([one_way, one_way[:, :5], torch.tensor([[3], [3]])], dim=1)
    other = Data(x=data.x[order], edge_index=order.argsort()[redundant])
    assert_close(run_gate(gate, other), run_gate(gate, data), rtol=1e-5, atol=1e-6)


def test_task_loss_reaches_every_parameter():
    gate = DiffPoolGate(-1, 3)
    gate.assigners[-1].reset_parameters()  # At 0, it passes no gradient to the other layers.
    data = Batch.from_data_list(make_random_graphs())
    weight, _, _ = run_gate(gate, data)
    weight[:, 0].sum().backward()
    assert all(parameter.grad.abs().max() > 0 for parameter in gate.parameters())
    assert_close(run_gate(copy.deepcopy(gate), data)[0], weight)


def test_auxiliary_losses_do_not_collapse_the_weights():
    gate, data = DiffPoolGate(0, 3), cycle_graph(30)
    optimizer = torch.optim.Adam(gate.parameters(), 0.05)
    history = []
    for _ in range(60):
        optimizer.zero_grad()
        weight, link, entropy = run_gate(gate, data)
        (link + entropy).backward()
        optimizer.step()
        history.append((link + entropy).item())
    assert history[-1] < history[0] / 2 and weight.min() > 0.25


def test_outputs_do_not_grow_with_the_node_count():
    gate = DiffPoolGate(0, 3)
    small, large = run_gate(gate, cycle_graph(1000)), run_gate(gate, cycle_graph(200_000))
    assert_close(small, large, rtol=0.1, atol=0)


@pytest.mark.parametrize('num_nodes', [0, 3])
def test_graphs_without_edges(num_nodes):
    gate, expected = DiffPoolGate(0, 2), torch.tensor([0.25, 0.75])
    # Every cluster has the same assignment, which is then the attention-weighted mean.
    gate.assigners[-1].load_state_dict({'weight': torch.zeros(2, 16), 'bias': expected.log()})
    out = gate(None, torch.empty(2, 0, dtype=torch.long), num_nodes=num_nodes)
    sum(part.sum() for part in out).backward()
    assert_close(out[0][0], expected)
    assert all(parameter.grad.isfinite().all() for parameter in gate.parameters())


def test_a_batch_of_no_graphs_has_no_loss():
    no_edges = torch.empty(2, 0, dtype=torch.long)
    weight, link, entropy = DiffPoolGate(0, 2)(None, no_edges, no_edges[0], batch_size=0)
    assert weight.shape == (0, 2) and link == entropy == 0


def test_autocast_does_not_change_the_result():
    gate, (data,) = DiffPoolGate(5, 3), make_random_graphs([30])
    with torch.autocast('cpu', torch.bfloat16):
        autocast_result = run_gate(gate, data)
    assert_close(autocast_result, run_gate(gate, data))


def test_compiles_to_one_graph():
    gate, data = make_nonuniform_gate(0), Batch.from_data_list(make_random_graphs())
    inputs = None, data.edge_index, data.batch, data.num_graphs
    assert_close(torch.compile(gate, fullgraph=True, backend='eager')(*inputs), gate(*inputs))


def test_features_whose_squares_overflow_float32():
    gate, (data,) = DiffPoolGate(5, 3), make_random_graphs([30])
    expected = copy.deepcopy(gate).double()(1e30 * data.x.double(), data.edge_index)
    weight, link, entropy = gate(1e30 * data.x, data.edge_index)
    (weight[0, 0] + link + entropy).backward()
    assert_close((weight, link, entropy), tuple(part.float() for part in expected))
    assert all(parameter.grad.isfinite().all() for parameter in gate.parameters())


def test_bad_input():
    (data,) = make_random_graphs([12])
    with pytest.raises(ValueError, match='in_channels=0'):
        DiffPoolGate(5, 2)(None, data.edge_index)
    with pytest.raises(ValueError, match='in_channels=0'):
        DiffPoolGate(0, 2)(data.x, data.edge_index)
    with pytest.raises(IndexError, match="'edge_index' must hold ids from 0 to 2"):
        DiffPoolGate(5, 2)(data.x[:3], data.edge_index)
    with pytest.raises(ValueError, match='num_factors'):
        DiffPoolGate(5, 0)
    with pytest.raises(ValueError, match=r"'x' must have shape \[num_nodes, channels\]"):
        DiffPoolGate(5, 2)(data.x.unsqueeze(0), data.edge_index)


@pytest.mark.parametrize('in_channels', [0, 5])
def test_bad_batch(in_channels):
    gate, data = DiffPoolGate(in_channels, 2), Batch.from_data_list(make_random_graphs())
    inputs = data.x if in_channels else None, data.edge_index
    with pytest.raises(IndexError, match="'batch' must hold ids from 0 to 1, got 3"):
        gate(*inputs, data.batch, batch_size=2)
    with pytest.raises(IndexError, match=r"'batch' must hold ids .* got -1"):
        gate(*inputs, data.batch - 1)
    with pytest.raises(ValueError, match="batch_size=3 needs 'batch'"):
        gate(*inputs, batch_size=3)
    for batch in data.batch.float(), data.batch.unsqueeze(1):
        with pytest.raises((TypeError, ValueError), match=r"'batch' must (be a tensor|have shape)"):
            gate(*inputs, batch)
    assert len(gate(*inputs, batch_size=1)[0]) == 1
    assert len(gate(*inputs, data.batch, batch_size=6)[0]) == 6


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    """The cycle has more nodes than float16 can count."""
    gate = DiffPoolGate(0, 3).to(dtype)
    for data in Batch.from_data_list(make_random_graphs()), cycle_graph(70_000):
        out, expected = run_gate(gate, data), run_gate(copy.deepcopy(gate).float(), data)
        assert_close(out, tuple(part.to(dtype) for part in expected), rtol=0.03, atol=1e-5)
        (out[0][0, 0] + out[1] + out[2]).backward()
        assert all(parameter.grad.isfinite().all() for parameter in gate.parameters())
