"""The gates, forward and backward."""

import torch
from inputs import generate_random_edges, generate_simple_graph
from torch_geometric.nn import SAGEConv, Sequential
from torch_peers import DenseGate

from torch_geometric_wpm import nn

from .layers import CHANNELS, GRAPH_SIZE, create_module_step, generate_inputs
from .table import Run, add_case, create_training_step


@add_case('DiffPoolGate.forward DiffPoolGate.prepare DiffPoolGate.weigh', '', 'nodes', 100, 4_000)
def benchmark_gate(size):
    inputs = generate_inputs(size)
    yield create_module_step(nn.DiffPoolGate(CHANNELS, 3), *inputs)
    yield Run('dense_diff_pool', create_module_step(DenseGate(CHANNELS, 3), *inputs), None, power=2)


@add_case('GraphWeights.forward', '', f'graphs of {GRAPH_SIZE}', 8, 256, module=nn.GraphWeights)
@add_case(
    'DiffPoolGate.forward', 'a batch', f'graphs of {GRAPH_SIZE}', 8, 256, module=nn.DiffPoolGate
)
def benchmark_gate_on_batch(size, module):
    num_nodes, options = size * GRAPH_SIZE, {'hidden_channels': 16, 'num_clusters': (16, 8)}
    batch = torch.arange(num_nodes) // GRAPH_SIZE
    inputs = (
        torch.randn(num_nodes, CHANNELS),
        generate_random_edges(num_nodes, 4 * num_nodes, size),
        batch,
    )
    yield create_module_step(module(CHANNELS, 3, **options), *inputs)
    yield Run(
        'dense_diff_pool', create_module_step(DenseGate(CHANNELS, 3, **options), *inputs), None
    )


@add_case('FactorWeights.set_graph', '', 'nodes', 100, 40_000)
def benchmark_set_graph(size):
    weights, data = nn.FactorWeights(3), generate_simple_graph(size)
    yield lambda: weights.set_graph(data.edge_index, size)


@add_case('FactorWeights.forward', 'a step that runs the gate', 'nodes', 100, 4_000)
def benchmark_factor_weights(size):
    weights = nn.FactorWeights(3, refresh_every=1)
    edge_index = generate_simple_graph(size).edge_index
    weights.set_graph(edge_index, size)
    yield create_module_step(weights)
    x, peer = torch.randn(size, 3), DenseGate(3, 3)
    yield Run(
        'dense_diff_pool', create_training_step(peer, lambda: peer(x, edge_index)), None, power=2
    )


@add_case('NodeGate.forward NodeGate.prepare NodeGate.weigh', '', 'nodes', 100, 10_000)
def benchmark_node_gate(size):
    inputs = generate_inputs(size)
    yield create_module_step(nn.NodeGate(CHANNELS, 3), *inputs)
    layers = torch.nn.LayerNorm(16), torch.nn.SiLU(), torch.nn.Linear(16, 3), torch.nn.Softmax(1)
    peer = Sequential('x, edge_index', [(SAGEConv(CHANNELS, 16), 'x, edge_index -> x'), *layers])
    yield Run('SAGEConv', create_module_step(peer, *inputs), None)
