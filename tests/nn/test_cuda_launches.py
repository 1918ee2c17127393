"""A training step on a GPU launches few kernels, and never waits for the device."""

import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GATConv, GCNConv, GINEConv

import torch_geometric_wpm as wpm


def record_step(cuda_probe, module, function, *inputs):
    """The launches of the second forward and backward pass of `function(module, *inputs)`."""
    module = cuda_probe.move(module)
    inputs = [cuda_probe.move(x).requires_grad_(x.is_floating_point()) for x in inputs]
    for _ in range(2):
        for tensor in *inputs, *module.parameters():
            tensor.grad = None
        with cuda_probe.record() as launches:
            cuda_probe.run_backward(function(module, *inputs))
    return launches


def call_module(module, *inputs):
    return module(*inputs)


def test_dist_takes_two_launches(cuda_probe):
    space = wpm.ProductSpace('H5 x S5 x E6')
    inputs = space.random(2, 1000, 16).detach().as_subclass(torch.Tensor)
    launches = record_step(cuda_probe, space, wpm.ProductSpace.dist, *inputs, torch.rand(3))
    assert launches == ['triton', 'triton']


def test_conv_launches_about_as_many_kernels_as_gcn_conv(cuda_probe):
    inputs = torch.randn(100, 8), torch.randint(100, (2, 500))
    conv = wpm.nn.ProductGCNConv(8, 'H8 x S8')
    launches = record_step(cuda_probe, conv, call_module, *inputs)
    # With self-loops GCNConv synchronises, and launches more kernels.
    peer = record_step(cuda_probe, GCNConv(8, 16, add_self_loops=False), call_module, *inputs)
    assert launches.count('triton') == 4
    assert len(launches) <= 1.5 * len(peer)


def test_gat_conv_launches_about_as_many_kernels_as_its_counterpart(cuda_probe):
    inputs = torch.randn(100, 8), torch.randint(100, (2, 500))
    options = {'heads': 4, 'add_self_loops': False}
    conv, peer = wpm.nn.ProductGATConv(8, 'H8 x S8', heads=4), GATConv(8, 16, **options)
    counts = [len(record_step(cuda_probe, each, call_module, *inputs)) for each in (conv, peer)]
    assert counts[0] <= 1.5 * counts[1]


def test_gine_conv_launches_about_as_many_kernels_as_its_counterpart(cuda_probe):
    inputs = torch.randn(100, 8), torch.randint(100, (2, 500)), torch.randn(500, 3)
    layers = torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 16)
    conv, peer = (
        wpm.nn.ProductGINEConv(8, 'H8 x S8', 3),
        GINEConv(torch.nn.Sequential(*layers), edge_dim=3),
    )
    counts = [len(record_step(cuda_probe, each, call_module, *inputs)) for each in (conv, peer)]
    assert counts[0] <= 1.5 * counts[1]


@pytest.mark.parametrize('in_channels', [8, 32])
def test_rgcn_conv_launches_do_not_grow_with_the_relations(cuda_probe, in_channels):
    """`RGCNConv` synchronises, and launches more than 10 kernels for each relation."""
    inputs = torch.randn(100, in_channels), torch.randint(100, (2, 500)), torch.randint(9, (500,))
    conv = wpm.nn.ProductRGCNConv(in_channels, 'H8 x S8', 9)
    assert len(record_step(cuda_probe, conv, call_module, *inputs)) <= 32


@pytest.mark.parametrize('options', [{'attention': True}, {'root_weight': True}, {'cached': True}])
def test_conv_does_not_synchronize(cuda_probe, options):
    inputs = torch.randn(100, 8), torch.randint(100, (2, 500)), torch.rand(500), torch.rand(4, 2)
    conv = wpm.nn.ProductGCNConv(8, 'H8 x S8', **options)
    launches = record_step(cuda_probe, conv, call_module, *inputs, torch.arange(100) // 25)
    assert 'triton' in launches


def test_decoder_does_not_synchronize(cuda_probe):
    inputs = torch.randn(100, 16), torch.randint(100, (2, 500))
    launches = record_step(cuda_probe, wpm.nn.DistanceDecoder('H8 x S8'), call_module, *inputs)
    assert launches.count('triton') == 4


@pytest.mark.parametrize('graph_count', [1, 4])
def test_gate_does_not_synchronize(cuda_probe, graph_count):
    def run_gate(gate, x, edge_index, batch):
        weight, *losses = gate(x, edge_index, batch, batch_size=graph_count)
        return weight.square().sum() + sum(losses)

    batch = torch.arange(100) * graph_count // 100
    inputs = torch.randn(100, 8), torch.randint(25, (2, 500)), batch
    launches = record_step(cuda_probe, wpm.nn.DiffPoolGate(8, 3), run_gate, *inputs)
    assert 'triton' in launches


@pytest.mark.parametrize('num_clusters', [(8,), ()])
def test_gated_model_does_not_synchronize_on_a_batch(cuda_probe, num_clusters):
    batch = Batch.from_data_list([Data(num_nodes=25)] * 4)

    def run_model(model, x, edge_index, batch_vector):
        batch.x, batch.edge_index, batch.batch = x, edge_index, batch_vector
        return model(batch)

    model = wpm.nn.ProductGCN(8, 'H4 x S4', 2, gate_kwargs={'num_clusters': num_clusters})
    inputs = torch.randn(100, 8), torch.randint(25, (2, 500)), batch.batch
    assert 'triton' in record_step(cuda_probe, model, run_model, *inputs)


def test_node_weights_do_not_synchronize(cuda_probe):
    def run_layers(layers, x, edge_index):
        gate, conv, decoder = layers
        weight = gate(x, edge_index)
        return decoder(conv(x, edge_index, node_weight=weight), edge_index, node_weight=weight)

    conv = wpm.nn.ProductGCNConv(8, 'H4 x S4', attention=True)
    decoder = wpm.nn.DistanceDecoder('H4 x S4', node_bias=True)
    layers = torch.nn.ModuleList([wpm.nn.NodeGate(8, 2), conv, decoder])
    inputs = torch.randn(100, 8), torch.randint(100, (2, 500))
    assert 'triton' in record_step(cuda_probe, layers, run_layers, *inputs)
