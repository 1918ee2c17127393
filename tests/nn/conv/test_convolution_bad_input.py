"""Every route by which a size or an id could reach a kernel."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex

from torch_geometric_wpm import ProductSpace, ops
from torch_geometric_wpm.nn import (
    DiffPoolGate,
    DistanceDecoder,
    FactorWeights,
    GraphWeights,
    ProductEmbedding,
    ProductGCN,
    ProductGCNConv,
)
from torch_geometric_wpm.nn._edges import sum_messages

SPACE = 'H2 x S2'
X = torch.linspace(-1, 1, 20).view(5, 4)
EDGES = torch.tensor([[0, 1, 2, 4], [1, 2, 0, 4]])

pytestmark = pytest.mark.filterwarnings('ignore:Sparse')


def readers():
    return [
        ProductGCNConv(4, SPACE),
        ProductGCNConv(4, SPACE, normalize=False, attention=True),
        GraphWeights(4, 2),
        GraphWeights(0, 2),
    ]


@pytest.mark.parametrize('node', [-1, 5, 2**32])
@pytest.mark.parametrize('row', [0, 1])
def test_ids_out_of_range(row, node):
    edges = EDGES.clone()
    edges[row, 1] = node
    lying = EdgeIndex(edges, sparse_size=(5, 5), sort_order='row', is_undirected=True)
    coo = torch.sparse_coo_tensor(edges, torch.ones(4), (5, 5), check_invariants=False)
    offsets = torch.tensor([0, 1, 2, 3, 4, 4])
    csr = torch.sparse_csr_tensor(
        offsets, edges[row], torch.ones(4), (5, 5), check_invariants=False
    )
    calls = [(module, adj) for module in readers() for adj in (edges, lying, coo, csr)]
    for module, adj in (*calls, (DistanceDecoder(SPACE), edges), (DistanceDecoder(SPACE), lying)):
        with pytest.raises(IndexError, match=f'from 0 to 4, got {node}'):
            module(X, adj)


def test_each_side_has_its_own_range():
    for module in *readers(), DistanceDecoder(SPACE):
        with pytest.raises(IndexError, match='from 0 to 2, got 4'):
            module((X[:3], X), EDGES)


@pytest.mark.parametrize('make', [torch.sparse_csr_tensor, torch.sparse_csc_tensor])
@pytest.mark.parametrize('offsets', [[0, 4], [0, 9, 2, 3, 4, 4], [0] * 5 + [2**40], [1] + [4] * 5])
def test_bad_offsets(make, offsets):
    adj = make(torch.tensor(offsets), EDGES[0], torch.ones(4), (5, 5), check_invariants=False)
    with pytest.raises(ValueError, match='offsets'):
        ProductGCNConv(4, SPACE)(X, adj)


def test_what_an_edge_index_says_of_itself_is_not_used():
    lying = EdgeIndex(EDGES, sparse_size=(2, 2), sort_order='col', is_undirected=True)
    for module in *readers(), DistanceDecoder(SPACE):
        assert_close(module(X, lying), module(X, EDGES))


def test_a_compiled_graph_leaves_the_check_to_the_kernel():
    conv = torch.compile(ProductGCNConv(4, SPACE, normalize=False), backend='eager', fullgraph=True)
    for node in 5, -1:
        with pytest.raises(IndexError, match=f'ids from 0 to 4, got {node}'):
            conv(X, torch.tensor([[0], [node]]))


def test_the_kernels_refuse_sizes_that_do_not_fit():
    for weight, target in (torch.ones(9), EDGES[1]), (torch.ones(4), EDGES[1, :2]):
        with pytest.raises(ValueError, match=r'\[(9, 1|2)\]'):
            sum_messages(X, weight, EDGES[0], target, 5)
    for scale, kappa in (torch.ones(3, 2), torch.ones(2)), (torch.ones(1, 2), torch.ones(3)):
        with pytest.raises(ValueError, match='Expected a tensor of the shape'):
            ops.mobius_bias(X, scale, X[0], kappa, ProductSpace(SPACE).layout)


def test_a_swapped_space_or_bias():
    conv = ProductGCNConv(4, SPACE)
    with pytest.raises(ValueError, match=r'the bias has shape \[99\]'):
        torch.func.functional_call(conv, {'bias': torch.zeros(99)}, (X, EDGES))
    conv.space = ProductSpace('(H8)^50')
    with pytest.raises(ValueError, match='has 400 dimensions'):
        conv(X, EDGES)


@pytest.mark.parametrize('nodes', [0, 3, 10])
def test_a_cached_graph_refuses_other_nodes(nodes):
    for module in readers():
        if not getattr(module, 'normalize', True):
            continue
        module.cached = True
        module(X, EDGES)
        with pytest.raises(ValueError, match=f'has 5 nodes, but this input has {nodes}'):
            module(torch.randn(nodes, 4), EDGES)


def test_a_cached_graph_is_a_copy():
    model = ProductGCN(4, SPACE, 1, cached=True)
    inputs = EDGES.clone(), torch.ones(4), None, torch.tensor([0, 0, 0, 1, 1])
    expected = model(X, *inputs)
    for tensor in inputs[0], inputs[1], inputs[3]:
        tensor += 99
    assert_close(model(X, EDGES, batch=inputs[3] - 99), expected)


def test_requests_beyond_memory():
    many, one = 10**7, torch.zeros(1, 1, dtype=torch.long)
    wide = ProductGCNConv(1, 'E65536', attention=True, normalize=False).double()
    x = torch.zeros(1, 65536).double()  # In float32 nothing is kept for each edge and coordinate.
    for remedy, call in {
        'block of rows': lambda: DistanceDecoder('H1').forward_all(torch.zeros(10**6, 1)),
        'in parts': lambda: DistanceDecoder('E65536')(x, one.expand(2, many)),
        'NeighborLoader': lambda: wide(x[:, :1], one.expand(2, many)),
        "'batch' without gaps": lambda: DiffPoolGate(4, 2)(X, EDGES, torch.full((5,), 10**12)),
        'nodes without gaps': lambda: ProductEmbedding(10**13, SPACE),
    }.items():
        with pytest.raises(MemoryError, match=remedy):
            call()


def test_other_bad_arguments():
    conv, two = ProductGCNConv(4, SPACE), torch.full((2, 2), 0.5)
    for message, call in {
        "'x' must be a tensor": lambda: GraphWeights(0, 2)(None, EDGES),
        "'x' must have shape": lambda: conv(X[0], EDGES),
        r'got \[1, 5, 4\]': lambda: ProductGCNConv(4, SPACE, node_dim=0)(X[None], EDGES),
        "'edge_index' must be a tensor": lambda: DiffPoolGate(0, 2)(None, EDGES.tolist()),
        'got torch.bool': lambda: conv(X, EDGES.bool()),
        "'edge_weight' must be a tensor": lambda: conv(X, EDGES, [1.0] * 4),
        'negative sum': lambda: conv(X, EDGES, torch.full((4,), -2.0)),
        'must not be negative': lambda: conv(X, EDGES, None, torch.tensor([2.0, -1])),
        "'batch' must have shape": lambda: conv(X, EDGES, None, two, torch.zeros(5, 1).long()),
        "but 'x' has 5 nodes": lambda: conv(X, EDGES, size=(5, 9)),
        "'size' must be at least 0": lambda: conv((X, None), EDGES, size=(5, -1)),
        "9 nodes, but 'x' has 5": lambda: DiffPoolGate(4, 2)(X, EDGES, num_nodes=9),
        "'in_channels' must be an integer": lambda: ProductGCNConv((4, 2.0), SPACE),
        "'num_clusters' must be a sequence": lambda: DiffPoolGate(0, 2, num_clusters=8),
        "'num_factors' must be at least 1": lambda: FactorWeights(0, 'free'),
        "'refresh_every' must be an integer": lambda: GraphWeights(4, 2, refresh_every=2.5),
        "'num_nodes' must be at least 0": lambda: ProductEmbedding(-1, SPACE),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
