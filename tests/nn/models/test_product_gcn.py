import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCN
from torch_geometric.utils import erdos_renyi_graph

from torch_geometric_wpm.nn import GraphWeights, ProductBatchNorm, ProductGCN

SPACE = 'H3 x S3 x E2'


def make_random_graph(nodes=30):
    """Its last three nodes are isolated."""
    return Data(x=torch.randn(nodes, 5), edge_index=erdos_renyi_graph(nodes - 3, 0.2))


def are_all_finite(model, *tensors):
    grads = [parameter.grad for parameter in model.parameters()]
    return all(tensor.isfinite().all() for tensor in (*tensors, *grads, *model.parameters()))


@pytest.mark.parametrize(
    'options',
    [
        {},
        {'out_channels': 3, 'jk': 'last', 'norm': 'batch_norm', 'act_first': True},
        {'out_channels': 3, 'jk': 'cat', 'norm': 'graph_norm', 'act': 'elu'},
        {'jk': 'max', 'act': None, 'dropout': 0.5},
    ],
    ids=str,
)
def test_a_flat_space_gives_pygs_gcn(options):
    data = Batch.from_data_list([make_random_graph(), make_random_graph(12)])
    product_gcn, gcn = (
        ProductGCN(5, 'E8', 3, bias=False, **options),
        GCN(5, 8, 3, bias=False, **options),
    )
    assert not gcn.load_state_dict(product_gcn.state_dict(), strict=False).missing_keys
    edge_weight, outs = torch.rand(data.num_edges), []
    for model in product_gcn, gcn:
        torch.manual_seed(0)
        outs.append(model(data.x, data.edge_index, edge_weight, batch=data.batch))
    assert_close(*outs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize('gate_kwargs', [None, {'in_channels': 0, 'num_clusters': (4, 2)}], ids=str)
def test_graphs_of_a_batch_get_their_own_weights(gate_kwargs):
    model = ProductGCN(5, SPACE, 2, 4, gate_kwargs=gate_kwargs)
    for parameter in model.gate.parameters():
        torch.nn.init.normal_(parameter)
    graphs = [make_random_graph(nodes) for nodes in (30, 8, 15)]
    data = Batch.from_data_list(graphs)
    weight, loss = model.gate(data.x, data.edge_index, data.batch)
    assert weight.shape == (3, 3) and weight.std(0).max() > 1e-3 and loss > 0
    out = model(data.x, data.edge_index, batch=data.batch)
    assert_close(out, torch.cat([model(graph.x, graph.edge_index) for graph in graphs]))
    assert_close(model(data.x, data.edge_index, batch=data.batch, factor_weight=weight), out)
    other = model(data.x, data.edge_index, batch=data.batch, factor_weight=weight.flip(1))
    assert (other - out).abs().max() > 1e-2


@pytest.mark.parametrize('weighting', ['gate', 'free', 'uniform'])
def test_the_task_trains_the_weights(weighting):
    model, data = ProductGCN(5, SPACE, 2, 2, weighting=weighting), make_random_graph()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(10):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index), (data.x[:, 0] > 0).long()).backward()
        optimizer.step()
    weight, loss = model.gate(data.x, data.edge_index)
    assert ((weight - 1 / 3).abs().max() > 0.02) == (weighting != 'uniform')
    assert (loss > 0) == (weighting == 'gate') and weight.shape == (1, 3)
    model.reset_parameters()
    assert (model.gate(data.x, data.edge_index)[0] - 1 / 3).abs().max() < 0.05
    assert model.space.curvature.tolist() == pytest.approx([-0.01, 0.01, 0])


def test_a_cached_gate_runs_every_few_steps_and_loses_no_gradient(monkeypatch):
    data, scheduled = make_random_graph(), GraphWeights(5, 3, cached=True, refresh_every=4)
    unscheduled, runs = copy.deepcopy(scheduled), []
    unscheduled.cached = False
    weigh = scheduled.gate.weigh
    monkeypatch.setattr(scheduled.gate, 'weigh', lambda *args: runs.append(1) or weigh(*args))
    for upstream in torch.randn(9, 1, 3):
        for weights in scheduled, unscheduled:
            weights(data.x, data.edge_index)[0].backward(upstream)
    assert len(runs) == 3
    assert_close(*([p.grad for p in weights.parameters()] for weights in (scheduled, unscheduled)))
    assert_close(scheduled.eval()(-data.x, data.edge_index), unscheduled(-data.x, data.edge_index))


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
@pytest.mark.parametrize('attention', [False, True])
@pytest.mark.parametrize('size', [0, 1e-30, 1e4, 1e30])
def test_stays_finite_for_any_features(size, attention, dtype):
    model, data = ProductGCN(5, SPACE, 2, attention=attention).to(dtype), make_random_graph()
    x = (size * data.x).to(dtype).requires_grad_()
    weight, gate_loss = model.gate(x, data.edge_index)
    out = model(x, data.edge_index, factor_weight=weight)
    (out.mean() + gate_loss).backward()
    assert are_all_finite(model, out, x.grad)


def test_stays_finite_for_weights_of_zero():
    model, data = ProductGCN(5, SPACE, 2, attention=True, weighting='uniform'), make_random_graph()
    weight = torch.tensor([1.0, 0, 0], requires_grad=True)
    edge_weight = torch.zeros(data.num_edges, requires_grad=True)
    out = model(data.x, data.edge_index, edge_weight, factor_weight=weight)
    out.sum().backward()
    assert are_all_finite(model, out, weight.grad, edge_weight.grad)


@pytest.mark.parametrize('layers, lr, attention', [(16, 0.01, False), (2, 3, False), (2, 3, True)])
def test_stays_finite_when_deep_or_at_a_high_learning_rate(layers, lr, attention):
    model, data = ProductGCN(5, SPACE, layers, 3, attention=attention), make_random_graph()
    optimizer, y = torch.optim.Adam(model.parameters(), lr), torch.randint(3, (30,))
    for _ in range(20):
        optimizer.zero_grad()
        weight, gate_loss = model.gate(data.x, data.edge_index)
        out = model(data.x, data.edge_index, factor_weight=weight)
        (F.cross_entropy(out, y) + gate_loss).backward()
        assert are_all_finite(model, out)
        optimizer.step()
    assert model.space.curvature.sign().tolist() == [-1, 1, 0]
    assert model.space.log_scale.abs().max() > lr


def test_bad_input():
    model, data = ProductGCN(5, SPACE, 2), make_random_graph()
    with pytest.raises(ValueError, match='num_layers'):
        ProductGCN(5, SPACE, 0)
    with pytest.raises(ValueError, match="'weighting' must be"):
        ProductGCN(5, SPACE, 2, weighting='gated')
    with pytest.raises(ValueError, match='edge_attr'):
        model(data.x, data.edge_index, edge_attr=torch.ones(data.num_edges, 2))
    with pytest.raises(ValueError, match='factor_weight'):
        model.inference_per_layer(0, data.x, data.edge_index, 4)
    with pytest.raises(ValueError, match='features of the targets'):
        model((data.x, None), data.edge_index)
    for batch in torch.zeros(30).long(), (torch.zeros(30).long(), None):
        with pytest.raises(ValueError, match="'batch' of both sides"):
            model((data.x, data.x[:27]), data.edge_index, batch=batch)


def test_trains_on_a_batch_cached_in_inference_mode():
    model, data = (
        ProductGCN(5, SPACE, 2, cached=True),
        Batch.from_data_list([make_random_graph()] * 2),
    )
    with torch.inference_mode():
        model(data.x, data.edge_index, batch=data.batch.clone())
    model(data.x, data.edge_index, batch=data.batch).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_cached_gate_follows_a_change_of_type():
    model, data = ProductGCN(5, SPACE, 2, cached=True), make_random_graph()
    for dtype in torch.float32, torch.float64, torch.float16:
        weight, _ = model.to(dtype).gate(data.x.to(dtype), data.edge_index)
        out = model(data.x.to(dtype), data.edge_index, factor_weight=weight)
        out.sum().backward()
        assert weight.dtype == out.dtype == dtype and are_all_finite(model, out)


@pytest.mark.parametrize('normalize', [True, False])
def test_cached_uses_the_same_edges_as_gcn_conv(normalize):
    model, first, second = (
        ProductGCN(5, SPACE, 1, cached=True, normalize=normalize).eval(),
        make_random_graph(),
        make_random_graph(),
    )
    uncached = GraphWeights(5, 3)
    for parameter in model.gate.parameters():
        torch.nn.init.normal_(parameter)
    uncached.load_state_dict(model.gate.state_dict())
    model.gate(first.x, first.edge_index)
    expected = uncached(second.x, (first if normalize else second).edge_index)
    assert_close(model.gate(second.x, second.edge_index), expected)


def test_a_cached_gate_reads_the_batch_of_each_call():
    data, weights = (
        Batch.from_data_list([make_random_graph(), make_random_graph(9)]),
        GraphWeights(5, 3),
    )
    inputs = [(data.x, data.edge_index, batch) for batch in (None, data.batch, 1 - data.batch)]
    expected = [weights(*arguments) for arguments in inputs]
    weights.cached = True
    assert_close([weights(*arguments) for arguments in inputs], expected)


def test_loads_a_state_dict_of_version_0_1():
    saved = torch.load(Path(__file__).with_name('product_gcn_0_1.pt'), weights_only=True)
    model = ProductGCN(3, 'H2 x S2', 2).eval()
    model.load_state_dict(saved['state_dict'])
    torch.testing.assert_close(model(saved['x'], saved['edge_index']), saved['out'])


def test_node_weights_replace_the_gate_in_layers_and_norms():
    data, weight = make_random_graph(), torch.randn(30, 3).softmax(1)
    model = ProductGCN(5, SPACE, 2, norm=ProductBatchNorm(SPACE))
    h = model.convs[0](data.x, data.edge_index, node_weight=weight)
    h = model.norms[0](h, node_weight=weight).relu()
    expected = model.convs[1](h, data.edge_index, node_weight=weight)
    assert_close(model(data, node_weight=weight), expected)


def test_a_gated_model_starts_as_the_uniform_one():
    data = Batch.from_data_list([make_random_graph(), make_random_graph(12)])
    gated, uniform = (ProductGCN(5, SPACE, 2, weighting=name) for name in ('gate', 'uniform'))
    assert not uniform.load_state_dict(gated.state_dict(), strict=False).missing_keys
    assert_close(gated(data), uniform(data))


def test_a_structural_gate_takes_a_batch_without_features():
    graphs = [Data(edge_index=erdos_renyi_graph(n, 0.3), num_nodes=n + 1) for n in (5, 9)]
    weights, batch = GraphWeights(0, 3), Batch.from_data_list(graphs)
    weights.gate.assigners[-1].reset_parameters()
    assert_close(weights(batch)[0], weights.gate(None, batch.edge_index, batch.batch)[0])
