import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.nn import global_mean_pool
from torch_geometric.utils import erdos_renyi_graph, to_dense_adj, to_torch_csr_tensor

from torch_geometric_wpm.nn import DiffPoolGate, NodeGate, ProductGCN

NO_EDGES = torch.empty(2, 0, dtype=torch.long)


def make_graphs():
    """The last nodes of each graph are isolated."""
    return [Data(x=torch.randn(n + 2, 5), edge_index=erdos_renyi_graph(n, 0.3)) for n in (9, 1, 20)]


def randomize(gate):
    for parameter in gate.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return gate


def test_equals_the_dense_formula():
    gate, data = randomize(NodeGate(5, 3)), make_graphs()[2]
    adj = to_dense_adj(data.edge_index, max_num_nodes=data.num_nodes)[0]
    root, message = gate.encoders[0](data.x).chunk(2, 1)
    hidden = root + F.normalize(adj, p=1) @ message
    expected = gate.assigners[0](F.silu(F.layer_norm(hidden, [16]))).softmax(1)
    assert_close(gate(data.x, data.edge_index), expected)
    assert expected.std(0).min() > 0.01


@pytest.mark.parametrize('in_channels', [-1, 0, 5])
def test_both_gates_start_at_uniform_weights(in_channels):
    data = Batch.from_data_list(make_graphs())
    assert_close(NodeGate(in_channels, 4)(data), torch.full((36, 4), 0.25))
    assert_close(DiffPoolGate(in_channels, 4)(data)[0], torch.full((3, 4), 0.25))


@pytest.mark.parametrize('in_channels', [0, 5])
def test_ignores_other_graphs_of_the_batch(in_channels):
    gate, graphs = randomize(NodeGate(in_channels, 3)), make_graphs()
    assert_close(gate(Batch.from_data_list(graphs)), torch.cat(list(map(gate, graphs))))


@pytest.mark.parametrize('num_nodes', [0, 3])
def test_graphs_without_edges(num_nodes):
    gate = randomize(NodeGate(0, 2))
    weight = gate(None, NO_EDGES, num_nodes=num_nodes)
    weight[:, 0].sum().backward()
    assert_close(weight.sum(1), torch.ones(num_nodes))
    assert all(parameter.grad.isfinite().all() for parameter in gate.parameters())


def test_bad_data():
    gate, data = NodeGate(5, 2), make_graphs()[0]
    with pytest.raises(ValueError, match='must not be passed again'):
        gate(data, data.edge_index)
    with pytest.raises(ValueError, match="must have an 'edge_index'"):
        gate(Data(x=data.x))
    with pytest.raises(TypeError, match='got HeteroData'):
        gate(HeteroData())
    with pytest.raises(TypeError, match="'edge_index' must be a tensor"):
        gate(data.x)
    with pytest.raises(TypeError, match='a Data or a Batch, got tuple'):
        gate((data.x, data.x), data.edge_index)


@pytest.mark.parametrize('in_channels', [0, 5])
def test_takes_a_sparse_adjacency(in_channels):
    gate, data = randomize(NodeGate(in_channels, 3)), make_graphs()[0]
    adj = to_torch_csr_tensor(data.edge_index, size=data.num_nodes)
    assert_close(gate(data.x if in_channels else None, adj), gate(data))


def test_compiles_as_one_graph_on_a_batch():
    gate, model = randomize(NodeGate(5, 2)), ProductGCN(5, 'H2 x S2', 1)
    data = Batch.from_data_list(make_graphs())

    def run_models(data):
        return model(data), model(data, node_weight=gate(data))

    assert_close(torch.compile(run_models, backend='eager', fullgraph=True)(data), run_models(data))


def test_node_weights_replace_the_gate_of_a_model():
    model, data = randomize(ProductGCN(5, 'H2 x S2', 1)), Batch.from_data_list(make_graphs())
    weight = torch.rand(data.num_nodes, 2)
    expected = model.convs[0](data.x, data.edge_index, node_weight=weight)
    assert_close(model(data, node_weight=weight), expected)
    assert_close(model(data, node_weight=(weight, weight)), expected)
    with pytest.raises(TypeError, match="'node_weight' must be a tensor, got ndarray"):
        model(data, node_weight=weight.numpy())


def test_diff_pool_gate_without_clusters_pools_the_rows():
    data, gate = Batch.from_data_list(make_graphs()), randomize(DiffPoolGate(5, 3, 16, ()))
    node_gate = NodeGate(5, 3)
    assert node_gate.load_state_dict(gate.state_dict(), False).unexpected_keys == [
        'attention.weight'
    ]
    torch.nn.init.zeros_(gate.attention.weight)
    weight, link, entropy = gate(data)
    assert_close(weight, global_mean_pool(node_gate(data), data.batch))
    assert link == entropy == 0
