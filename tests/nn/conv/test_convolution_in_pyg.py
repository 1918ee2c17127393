"""The layer and the model in the places where a PyG user would put a `GCNConv`."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
import torch_geometric.typing as pyg
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import to_hetero
from torch_geometric.utils import coalesce, to_torch_coo_tensor, to_torch_csr_tensor

from torch_geometric_wpm.nn import DistanceDecoder, ProductGCN, ProductGCNConv

SPACE, NODES = 'H3 x S3 x E2', 30

pytestmark = pytest.mark.filterwarnings('ignore:Sparse')
needs_sparse = pytest.mark.skipif(not pyg.WITH_TORCH_SPARSE, reason='needs torch-sparse')
needs_sampler = pytest.mark.skipif(
    not (pyg.WITH_TORCH_SPARSE or pyg.WITH_PYG_LIB), reason='needs torch-sparse or pyg-lib'
)


@pytest.fixture
def x():
    return torch.randn(NODES, 5)


@pytest.fixture
def edge_index():
    """Directed, and with a self-loop."""
    return coalesce(torch.cat([torch.randint(NODES, (2, 90)), torch.tensor([[3], [3]])], dim=1))


def randomize(module):
    """With biases and factor weights far from where they start, so that they show."""
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module


def compute_gradients(module, out):
    return torch.autograd.grad(out.square().sum(), list(module.parameters()), allow_unused=True)


ADJACENCIES = {
    'EdgeIndex': lambda index, value: (EdgeIndex(index, sort_order='row'), value),
    'int32': lambda index, value: (index.int(), value),
    'coo': lambda index, value: (to_torch_coo_tensor(index.flip(0), value, NODES), None),
    'csr': lambda index, value: (to_torch_csr_tensor(index.flip(0), value, NODES), None),
    'SparseTensor': lambda index, value: (
        pyg.SparseTensor.from_edge_index(index.flip(0), value, (NODES, NODES)),
        None,
    ),
}


@pytest.mark.parametrize('weighted', [False, True])
@pytest.mark.parametrize(
    'kind', [*list(ADJACENCIES)[:-1], pytest.param('SparseTensor', marks=needs_sparse)]
)
def test_adjacency_types(x, edge_index, kind, weighted):
    model = randomize(ProductGCN(5, SPACE, 2, attention=weighted, improved=True))
    value = torch.rand(edge_index.size(1)) if weighted else None
    out, expected = model(x, *ADJACENCIES[kind](edge_index, value)), model(x, edge_index, value)
    assert_close(out, expected)
    assert_close(
        compute_gradients(model, out), compute_gradients(model, expected), rtol=1e-3, atol=1e-4
    )


def test_cached(x, edge_index):
    plain, cached = randomize(ProductGCN(5, SPACE, 2)), ProductGCN(5, SPACE, 2, cached=True)
    cached.load_state_dict(plain.state_dict())
    with torch.inference_mode():
        assert_close(cached(x, edge_index), plain(x, edge_index))
    out, expected = cached(-x, edge_index[:, :5]), plain(-x, edge_index)
    assert_close(out, expected)
    assert_close(compute_gradients(cached, out), compute_gradients(plain, expected))
    cached.reset_parameters()
    cached.load_state_dict(plain.state_dict())
    assert_close(cached(x, edge_index[:, :5]), plain(x, edge_index[:, :5]))


def test_lazy(x, edge_index):
    lazy, sized = (ProductGCN(size, SPACE, 2, root_weight=True) for size in (-1, 5))
    with torch.inference_mode():
        out = lazy(x, edge_index)
    sized.load_state_dict(lazy.state_dict())
    assert_close(sized(x, edge_index), out)
    assert_close(*(compute_gradients(model, model(x, edge_index)) for model in (lazy, sized)))


@pytest.mark.parametrize('weighting', ['gate', 'free'])
def test_to_hetero_gives_each_relation_its_curvatures_and_weights(x, edge_index, weighting):
    xs = {'user': x, 'item': torch.randn(9, 3)}
    buys = torch.stack([torch.randint(NODES, (40,)), torch.randint(9, (40,))])
    edges = {
        ('user', 'knows', 'user'): edge_index,
        ('user', 'buys', 'item'): buys,
        ('item', 'sold_to', 'user'): buys.flip(0),
    }
    model = ProductGCN((-1, -1), SPACE, 2, weighting=weighting, attention=True)
    model = to_hetero(model, (list(xs), list(edges)))
    model(xs, edges)
    out = randomize(model)(xs, edges)

    def select_features(h, key):
        return h[key[0]] if key[0] == key[2] else (h[key[0]], h[key[2]])

    weights = {
        key: model.gate['__'.join(key)](select_features(xs, key), edges[key])[0] for key in edges
    }
    h = xs
    for layer, convs in enumerate(model.convs):
        sums = {'user': 0, 'item': 0}
        for key, index in edges.items():
            sums[key[2]] += convs['__'.join(key)](
                select_features(h, key), index, None, weights[key]
            )
        h = {kind: value if layer else value.relu() for kind, value in sums.items()}
    assert_close(out, h)
    assert torch.cat(list(weights.values())).std(0).max() > 1e-2
    assert len({id(conv.space) for conv in model.convs[0].values()}) == 3


@pytest.mark.parametrize('cached', [False, True])
def test_an_edge_mask_weighs_the_messages(x, edge_index, cached):
    conv = randomize(ProductGCNConv(5, SPACE, normalize=False, add_self_loops=True, cached=cached))
    mask = torch.rand(edge_index.size(1)).masked_fill(edge_index[0] == edge_index[1], 1)
    expected, unmasked = copy.deepcopy(conv)(x, edge_index, mask), conv(x, edge_index)
    set_masks(conv, mask, edge_index, apply_sigmoid=False)
    assert_close(conv(x, edge_index), expected)
    clear_masks(conv)
    assert_close(conv(x, edge_index), unmasked)


def test_gnn_explainer(x):
    path = torch.stack([torch.arange(NODES - 1), torch.arange(1, NODES)])
    explainer = Explainer(
        randomize(ProductGCN(5, SPACE, 2, 3, act='elu', attention=True)),
        GNNExplainer(epochs=3),
        explanation_type='model',
        model_config=dict(mode='multiclass_classification', task_level='node', return_type='raw'),
        node_mask_type='attributes',
        edge_mask_type='object',
    )
    explanation = explainer(x, path, index=10)
    assert explanation.validate() and explanation.node_mask[10].any()
    assert explanation.edge_mask.nonzero().flatten().tolist() == [8, 9]


@pytest.mark.parametrize('batched', [False, True])
def test_compiles_to_one_graph(x, edge_index, batched):
    model = randomize(ProductGCN(5, SPACE, 1, cached=not batched))
    both = torch.nn.ModuleList([model, DistanceDecoder(model.space)])
    batch = (torch.zeros(NODES, dtype=torch.long), 1) if batched else (None, None)

    def run(x):
        weight, loss = model.gate(x, edge_index, *batch)
        z = model(x, edge_index, batch=batch[0], factor_weight=weight)
        return z + loss if batched else both[1](z, edge_index, factor_weight=weight) + loss

    out, expected = torch.compile(run, fullgraph=True, backend='aot_eager')(x), run(x)
    assert_close(out, expected)
    assert_close(
        compute_gradients(both, out), compute_gradients(both, expected), rtol=1e-3, atol=1e-4
    )


def test_bfloat16(x, edge_index):
    model = randomize(ProductGCN(5, SPACE, 2, attention=True))
    expected = model(x, edge_index)
    with torch.autocast('cpu', torch.bfloat16):
        out = model(x, edge_index)
    assert_close(out, expected, rtol=0.03, atol=0.03)
    assert all(grad.isfinite().all() for grad in compute_gradients(model, out))
    out = model.bfloat16()(x.bfloat16(), edge_index)
    assert_close(out, expected.bfloat16(), rtol=0.1, atol=0.1)


@pytest.mark.parametrize('cached', [False, True])
def test_copies_after_training(x, edge_index, cached):
    model = randomize(ProductGCN(5, SPACE, 2, 3, attention=True, cached=cached))
    for _ in range(2):
        model(x, edge_index).sum().backward()
    loaded = ProductGCN(5, SPACE, 2, 3, attention=True)
    loaded.load_state_dict(model.state_dict())
    for other in loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_close(other(x, edge_index), model(x, edge_index))
        assert other.space is other.convs[1].space is not model.space


@needs_sampler
def test_neighbor_loader(x, edge_index):
    """Without normalisation, whose degrees a sample changes, full neighbourhoods are exact."""
    data = Data(x=x, edge_index=edge_index)
    model = randomize(ProductGCN(5, SPACE, 2, 3, normalize=False, root_weight=True)).eval()
    weight, _ = model.gate(x, edge_index)
    expected = model(x, edge_index)
    for batch in NeighborLoader(data, [-1, -1], batch_size=8):
        seeds = batch.n_id[: batch.batch_size]
        out = model(batch.x, batch.edge_index, factor_weight=weight)
        assert_close(out[: len(seeds)], expected[seeds])
    assert_close(model.inference(NeighborLoader(data, [-1], batch_size=8)), expected)

    batch = next(iter(NeighborLoader(data, [2, 2], batch_size=8)))
    out = model.train()(batch.x, batch.edge_index)[:8]
    assert all(grad.abs().max() > 0 for grad in compute_gradients(model, out))


def test_trimming_the_outer_hops_keeps_the_seed(x):
    tree = torch.tensor([[1, 2, 3, 4, 5], [0, 0, 1, 1, 2]])
    model = randomize(ProductGCN(5, SPACE, 2, normalize=False, root_weight=True))
    out = model(x[:6], tree, num_sampled_nodes_per_hop=[1, 2, 3], num_sampled_edges_per_hop=[2, 3])
    assert len(out) == 3
    assert_close(out[0], model(x[:6], tree)[0])


def test_two_processes_give_the_gradients_of_one(tmp_path, run_two_processes):
    run_two_processes(Path(__file__).with_name('ddp_worker.py'), tmp_path)
    for rank in range(2):
        for shared, alone in torch.load(tmp_path / f'{rank}.pt'):
            assert all(grad.abs().max() > 0 for grad in alone)
            assert_close(shared, alone, rtol=1e-4, atol=1e-6)
