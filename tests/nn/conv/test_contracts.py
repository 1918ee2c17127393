"""What PyG's users expect of any convolution. The oracle is the same layer on plain input, which
`test_counterparts.py` compares with PyG and geoopt."""

import copy
from typing import NamedTuple

import pytest
import torch
import torch_geometric.typing as pyg
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import Sequential, to_hetero
from torch_geometric.utils import coalesce, to_torch_coo_tensor, to_torch_csr_tensor

import torch_geometric_wpm as wpm

SIGNATURE, NODES, CHANNELS = 'H3 x S3 x E2', 30, 8

pytestmark = pytest.mark.filterwarnings('ignore:Sparse')
needs_sparse = pytest.mark.skipif(not pyg.WITH_TORCH_SPARSE, reason='needs torch-sparse')


class Kind(NamedTuple):
    name: str
    cls: type
    argument: str
    options: dict

    def create(self, in_channels=CHANNELS, **options):
        return self.cls(in_channels, wpm.ProductSpace(SIGNATURE), **self.options, **options)

    def create_model(self, in_channels=CHANNELS, **options):
        options = {'weighting': 'free', 'conv': self.name, **self.options, **options}
        return wpm.nn.ProductGCN(in_channels, wpm.ProductSpace(SIGNATURE), 2, **options)

    def create_values(self, count):
        if self.argument == 'edge_type':
            return torch.randint(3, (count,))
        return torch.rand(count) + 0.1 if self.argument == 'edge_weight' else torch.randn(count, 2)


KINDS = [
    Kind('gcn', wpm.nn.ProductGCNConv, 'edge_weight', {}),
    Kind('gat', wpm.nn.ProductGATConv, 'edge_attr', {'heads': 2, 'concat': False, 'edge_dim': 2}),
    Kind('gine', wpm.nn.ProductGINEConv, 'edge_attr', {'edge_dim': 2}),
    Kind('rgcn', wpm.nn.ProductRGCNConv, 'edge_type', {'num_relations': 3}),
]


@pytest.fixture(params=KINDS, ids=lambda kind: kind.name)
def kind(request):
    return request.param


@pytest.fixture
def inputs(kind):
    edge_index = coalesce(torch.cat([torch.randint(NODES, (2, 90)), torch.tensor([[3], [3]])], 1))
    return torch.randn(NODES, CHANNELS), edge_index, kind.create_values(edge_index.size(1))


@pytest.fixture
def conv(kind):
    return randomize(kind.create())


def randomize(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module


def assert_equivalent(actual, module, expected, oracle):
    """Compares two results, and the gradients of the modules that computed them."""
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    grads = (
        torch.autograd.grad(out.square().sum(), list(each.parameters()))
        for out, each in ((actual, module), (expected, oracle))
    )
    assert_close(*grads, rtol=1e-3, atol=1e-4)


def test_lazy_input_size(kind, inputs):
    lazy, sized, loaded = kind.create(-1), kind.create(), copy.deepcopy(kind.create(-1))
    with torch.inference_mode():
        lazy(*inputs)
    sized.load_state_dict(lazy.state_dict())
    loaded.load_state_dict(lazy.state_dict())
    for other in lazy, loaded:
        assert_equivalent(other(*inputs), other, sized(*inputs), sized)


def test_bipartite_input(kind, inputs):
    """It equals the last nodes of one graph that holds both sides."""
    options = {'gcn': {'normalize': False}, 'gat': {'add_self_loops': False}}.get(kind.name, {})
    conv, (x, edge_index, values) = randomize(kind.create(**options)), inputs
    x_target, edge_index = torch.randn(7, CHANNELS), edge_index % torch.tensor([[NODES], [7]])
    whole = conv(torch.cat([x, x_target]), edge_index + torch.tensor([[0], [NODES]]), values)
    assert_equivalent(conv((x, x_target), edge_index, values), conv, whole[NODES:], conv)


ADJACENCIES = {
    'EdgeIndex': lambda index, value: (EdgeIndex(index, sort_order='row'), value),
    'int32': lambda index, value: (index.int(), value),
    'coo': lambda index, value: (to_torch_coo_tensor(index.flip(0), value, NODES),),
    'csr': lambda index, value: (to_torch_csr_tensor(index.flip(0), value, NODES),),
    'SparseTensor': lambda index, value: (
        pyg.SparseTensor.from_edge_index(index.flip(0), value, (NODES, NODES)),
    ),
}


@pytest.mark.parametrize(
    'name', [*list(ADJACENCIES)[:-1], pytest.param('SparseTensor', marks=needs_sparse)]
)
def test_adjacency_types(conv, inputs, name):
    actual = conv(inputs[0], *ADJACENCIES[name](*inputs[1:]))
    assert_equivalent(actual, conv, conv(*inputs), conv)


def test_the_fused_path_equals_propagate(conv, inputs):
    hooked, calls = copy.deepcopy(conv), []
    hooked.register_message_forward_hook(lambda *_: calls.append(1))
    assert_equivalent(conv(*inputs), conv, hooked(*inputs), hooked)
    assert calls == [1]


def test_no_edges_and_isolated_nodes(conv, inputs):
    x, edge_index, values = inputs
    alone = conv(x, edge_index[:, :0], values[:0])
    together = conv(torch.cat([x, x]), edge_index, values)
    assert_close(together, torch.cat([conv(*inputs), alone]), rtol=1e-4, atol=1e-4)
    assert alone.isfinite().all() and alone.std(0).min() > 0
    assert conv(x[:0], edge_index[:, :0], values[:0]).shape == (0, conv.space.dim)


def test_each_graph_has_its_factor_weights(conv, inputs):
    x, edge_index, values = inputs
    weight, batch = torch.rand(2, 3).softmax(1), torch.arange(2 * NODES) // NODES
    edges = torch.cat([edge_index, edge_index + NODES], 1), torch.cat([values, values])
    actual = conv(torch.cat([x, x]), *edges, factor_weight=weight, batch=batch)
    assert_close(actual, torch.cat([conv(*inputs, factor_weight=row) for row in weight]))
    assert not torch.allclose(actual[:NODES], actual[NODES:])


def test_sequential_and_deepcopy(conv, inputs):
    layers = [(copy.deepcopy(conv), 'x, edge_index, values -> x'), torch.nn.ReLU()]
    model = Sequential('x, edge_index, values', layers)
    assert_equivalent(model(*inputs), model, conv(*inputs).relu(), conv)


def test_to_hetero_with_a_shared_space(kind, inputs):
    x, edge_index, values = inputs
    xs = {'user': x, 'item': torch.randn(NODES, CHANNELS)}
    keys = [('user', 'knows', 'user'), ('user', 'buys', 'item'), ('item', 'sold_to', 'user')]
    edges = dict(zip(keys, [edge_index, edge_index, edge_index.flip(0)], strict=True))
    model = to_hetero(kind.create_model(-1, weighting='uniform'), (list(xs), keys))
    model = wpm.nn.share_space(model)
    arguments = {kind.argument: dict.fromkeys(keys, values)}
    model(xs, edges, **arguments)
    actual, h = randomize(model)(xs, edges, **arguments), xs
    for layer, convs in enumerate(model.convs):
        sums = {'user': 0, 'item': 0}
        for (source, _, target), conv, index in zip(
            keys, convs.values(), edges.values(), strict=True
        ):
            sums[target] += conv(
                h[source] if source == target else (h[source], h[target]), index, values
            )
        h = {name: value if layer else value.relu() for name, value in sums.items()}
    assert_close(actual, h)
    assert sum(name.endswith('log_scale') for name, _ in model.named_parameters()) == 1


@needs_sparse
def test_neighbor_loader(kind, inputs):
    """Three full hops hold all that two layers read, the degrees too."""
    model, (x, edge_index, values) = randomize(kind.create_model()), inputs
    data = Data(x=x, edge_index=edge_index, edge_values=values)
    expected = model(x, edge_index, **{kind.argument: values})
    for batch in NeighborLoader(data, [-1] * 3, batch_size=8):
        out = model(batch.x, batch.edge_index, **{kind.argument: batch.edge_values})
        assert_close(out[: batch.batch_size], expected[batch.n_id[: batch.batch_size]])


def test_explainer(kind, inputs):
    path = torch.stack([torch.arange(NODES - 1), torch.arange(1, NODES)])
    explainer = Explainer(
        randomize(kind.create_model(out_channels=3, act='elu')),
        GNNExplainer(epochs=2),
        explanation_type='model',
        model_config=dict(mode='multiclass_classification', task_level='node', return_type='raw'),
        edge_mask_type='object',
    )
    values = {kind.argument: kind.create_values(NODES - 1)}
    explanation = explainer(inputs[0], path, index=10, **values)
    assert explanation.edge_mask.nonzero().flatten().tolist() == [8, 9]


def test_compiles_to_one_fused_graph(conv, inputs):
    targets = []

    def record_graph(graph, _):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return torch._dynamo.lookup_backend('aot_eager')(graph, _)

    torch.compiler.reset()
    compiled = torch.compile(conv, fullgraph=True, backend=record_graph)
    assert_equivalent(compiled(*inputs), conv, conv(*inputs), conv)
    assert sum('torch_geometric_wpm.apply' in target for target in targets) >= 2


def test_autocast(conv, inputs):
    with torch.autocast('cpu', torch.bfloat16):
        actual = conv(*inputs)
    assert_close(actual, conv(*inputs), rtol=0.05, atol=0.05)
    assert all(g.isfinite().all() for g in torch.autograd.grad(actual.sum(), conv.parameters()))


def test_distributed_data_parallel(conv, inputs):
    """The second step fails if the first left a parameter unused."""
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group('gloo', store=store, rank=0, world_size=1)
    try:
        wrapped = DistributedDataParallel(copy.deepcopy(conv))
        for module in wrapped, conv, wrapped, conv:
            module(*inputs).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_close(*([p.grad for p in module.parameters()] for module in (wrapped, conv)))


@pytest.mark.parametrize('kind', KINDS[1:], ids=lambda kind: kind.name)
def test_edge_values_are_never_reordered_or_added(kind, conv, inputs):
    x, edge_index, values = inputs
    adj = torch.sparse_coo_tensor(edge_index.flip(0), torch.ones(len(values)), (NODES, NODES))
    with pytest.raises(ValueError, match='Pass a coalesced matrix'):
        conv(x, adj, values)
    with pytest.raises(ValueError, match=f"'inference' cannot pass '{kind.argument}'"):
        kind.create_model().inference(None)


def test_a_norm_keeps_the_factor_weights():
    space = wpm.ProductSpace('E2 x E2')
    model = wpm.nn.ProductGCN(3, space, 1, act=None, jk='last', norm=wpm.nn.ProductBatchNorm(space))
    model.lin = torch.nn.Identity()
    weight = torch.tensor([0.9, 0.1])
    out = model(torch.randn(500, 3), torch.randint(500, (2, 900)), factor_weight=weight)
    assert_close(out.var(0), 2 * weight.repeat_interleave(2), rtol=0.02, atol=0)


def test_a_new_layer_keeps_a_trained_space():
    space = wpm.ProductSpace('E2 x H2')
    lazy = wpm.nn.ProductRGCNConv(-1, space, 2, aggr=wpm.nn.MidpointAggregation(space))
    space.log_scale.data.fill_(1)
    wpm.nn.ProductGINEConv(wpm.nn.ProductLinear(4, space), space)
    lazy.double()(torch.randn(2, 4).double(), torch.tensor([[0], [1]]), torch.tensor([1]))
    assert space.log_scale.tolist() == [1, 1]


def test_node_weights_equal_a_graph_for_each_node(kind, conv, inputs):
    weight = torch.randn(NODES, 3).softmax(1)
    expected = conv(*inputs, factor_weight=weight, batch=torch.arange(NODES))
    assert_equivalent(conv(*inputs, node_weight=weight), conv, expected, conv)
    assert not torch.allclose(expected, conv(*inputs), atol=1e-2)
    with pytest.raises(ValueError, match=r"'node_weight' must have shape \[30, 3\]"):
        conv(*inputs, node_weight=weight[:1])
    with pytest.raises(ValueError, match="'node_weight' must not be negative"):
        conv(*inputs, node_weight=-weight)
    with pytest.raises(ValueError, match='pass only one'):
        conv(*inputs, factor_weight=weight[0], node_weight=weight)
    with pytest.raises(ValueError, match="for each node as 'node_weight'"):
        conv(*inputs, factor_weight=weight)


@pytest.mark.parametrize('attribute', ['edge_index', 'adj_t'])
def test_a_model_takes_a_batch_in_place_of_its_tensors(kind, inputs, attribute):
    model, (x, edge_index, values) = randomize(kind.create_model(weighting='gate')), inputs
    expected = [model(z, edge_index, **{kind.argument: values}) for z in (x, -x)]
    fields = {'edge_index': edge_index, kind.argument: values}
    batch = Batch.from_data_list([Data(x=z, **fields) for z in (x, -x)])
    if attribute == 'adj_t':
        index, values = batch.pop('edge_index').flip(0), batch.pop(kind.argument)
        batch.adj_t = to_torch_coo_tensor(index, values, 2 * NODES)
    assert_equivalent(model(batch), model, torch.cat(expected), model)
    assert model.gate(batch)[0].shape == (2, 3)
