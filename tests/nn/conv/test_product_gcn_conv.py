import copy
import math

import geoopt
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_dense_adj

from torch_geometric_wpm import ProductSpace
from torch_geometric_wpm.nn import ProductGCNConv

NODES = 40
WEIGHT = torch.tensor([0.6, 0.3, 0.1], dtype=torch.float64)


@pytest.fixture
def graph():
    """Directed, with repeats, a self-loop and an isolated last node."""
    edge_index = torch.randint(NODES - 1, (2, 120))
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    edge_index = torch.cat([edge_index, edge_index[:, :3], torch.tensor([[4], [4]])], dim=1)
    return torch.randn(NODES, 6).double(), edge_index, torch.rand(edge_index.size(1)).double() + 0.1


def create_hgcn_conv(curvature=(-0.7, 1.3, 0), in_channels=6, **kwargs):
    torch.manual_seed(1)
    space = ProductSpace('H3 x S4 x E2', curvature)
    conv = ProductGCNConv(in_channels, space, bias_first=True, **kwargs).double()
    torch.nn.init.normal_(conv.bias, std=0.5)
    return conv


def compute_with_geoopt(conv, x, edge_index, edge_weight, weight):
    """HGCN's formulas, one factor at a time and with a dense adjacency."""

    def map_bounded(manifold, v, fraction):
        limit = fraction * (1.5 if manifold.k > 0 else 5)
        excess = manifold.k.abs() * v.square().sum(-1, keepdim=True) / limit**2
        return manifold.expmap0(v / (1 + excess).sqrt(), project=False)

    space, tangents, dist2 = conv.space, [], 0
    blocks = conv.lin(x).split(space.dims, 1), conv.bias.split(space.dims)
    for kappa, fraction, v, bias in zip(space.curvature.detach(), 3 * weight, *blocks, strict=True):
        manifold = geoopt.Stereographic(kappa)
        points = map_bounded(manifold, fraction.sqrt() * v, 0.75), map_bounded(manifold, bias, 0.25)
        tangents.append(manifold.logmap0(manifold.mobius_add(*points, project=False)))
        h = map_bounded(manifold, tangents[-1], 1)
        dist2 = dist2 + fraction * manifold.dist2(h.unsqueeze(0), h.unsqueeze(1))
    index, value = gcn_norm(edge_index, edge_weight, NODES)
    adj = to_dense_adj(index, edge_attr=value)[0].T
    if conv.attention:
        attended = adj * (-F.softplus(conv.sharpness) / space.dim * dist2).exp()
        adj = attended * (adj.sum(1) / attended.sum(1)).unsqueeze(1)
    return adj @ torch.cat(tangents, 1)


@pytest.mark.parametrize('attention', [False, True])
def test_equals_geoopt(graph, attention):
    conv = create_hgcn_conv(attention=attention)
    expected = compute_with_geoopt(conv, *graph, WEIGHT)
    assert_close(conv(*graph, WEIGHT), expected)
    x, edge_index, edge_weight = graph
    fused = conv.float()(x.float(), edge_index, edge_weight.float(), WEIGHT.float())
    assert_close(fused, expected.float(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    'options',
    [
        {},
        {'improved': True},
        {'add_self_loops': False},
        {'normalize': False},
        {'flow': 'target_to_source'},
        {'aggr': 'max'},
        {'aggr': 'mean', 'flow': 'target_to_source'},
    ],
    ids=str,
)
def test_a_flat_space_gives_gcn_conv(graph, options):
    x, edge_index, edge_weight = graph[0].float(), graph[1], graph[2].float()
    ours = ProductGCNConv(6, 'E2 x E3', bias=False, **options)
    peer = GCNConv(6, 5, bias=False, **options)
    peer.lin.load_state_dict(ours.lin.state_dict())
    inputs = x.requires_grad_(), edge_weight.requires_grad_()
    outs = [conv(x, edge_index, edge_weight) for conv in (ours, peer)]
    assert_close(*outs)
    assert_close(
        *(torch.autograd.grad(out.square().sum(), inputs) for out in outs), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize('attention', [False, True])
def test_gradients_match_finite_differences(attention):
    conv = create_hgcn_conv(attention=attention, root_weight=True)
    edge_index, batch = torch.tensor([[0, 1, 1, 2, 3], [1, 0, 1, 3, 2]]), torch.tensor([0, 0, 1, 1])
    names = [name for name, _ in conv.named_parameters() if 'lin' not in name]

    def run(x, edge_weight, weight, *parameters):
        state = dict(zip(names, parameters, strict=True))
        return torch.func.functional_call(conv, state, (x, edge_index, edge_weight, weight, batch))

    inputs = [torch.randn(4, 6), torch.rand(5) + 0.5, torch.rand(2, 3) + 0.1]
    inputs = [
        t.detach().double().requires_grad_() for t in (*inputs, *map(conv.get_parameter, names))
    ]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)


def test_of_repeated_self_loops_only_the_one_that_counts_has_a_gradient():
    conv, x = create_hgcn_conv(), torch.randn(2, 6).double()
    edge_index = torch.tensor([[0, 0, 1, 0], [0, 1, 0, 0]])
    edge_weight = (torch.rand(4).double() + 0.5).requires_grad_()
    assert torch.autograd.gradcheck(lambda weight: conv(x, edge_index, weight), edge_weight)
    assert_close(conv(x, edge_index, edge_weight), conv(x, edge_index, edge_weight.detach()))


def test_curvature_turns_the_output(graph):
    x, no_edges = graph[0], graph[1][:, :0]
    curved, flatter = (create_hgcn_conv((-size, size, 0))(x, no_edges) for size in (1, 0.01))
    for block in slice(0, 3), slice(3, 7):
        assert F.cosine_similarity(curved[:, block], flatter[:, block]).min().acos() > 0.1
    assert_close(curved[:, 7:], flatter[:, 7:])


def test_weights_do_more_than_rescale_the_blocks(graph):
    conv = create_hgcn_conv(bias=True)
    weighted, uniform = conv(*graph, WEIGHT), conv(*graph)
    assert_close(conv(*graph, torch.ones(3).double() / 3), uniform)
    for a, b in zip(weighted.split([3, 4, 2], 1), uniform.split([3, 4, 2], 1), strict=True):
        best_rescaling = b * (a * b).sum() / b.square().sum()
        assert (a - best_rescaling).norm() > 0.005 * a.norm()


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_each_graph_of_a_batch_has_its_own_weights(graph, dtype):
    conv, x, edge_index = create_hgcn_conv(attention=True).to(dtype), graph[0].to(dtype), graph[1]
    weight = torch.stack([WEIGHT, WEIGHT.flip(0)]).to(dtype)
    both = torch.cat([x, x]), torch.cat([edge_index, edge_index + NODES], 1)
    out = conv(*both, factor_weight=weight, batch=torch.arange(2).repeat_interleave(NODES))
    assert_close(out, torch.cat([conv(x, edge_index, factor_weight=own) for own in weight]))


@pytest.mark.parametrize('flow', ['source_to_target', 'target_to_source'])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_bipartite(dtype, flow):
    source, target = torch.randn(7, 6, dtype=dtype), torch.randn(4, 2, dtype=dtype)
    edge_index = torch.stack([torch.randint(7, (15,)), torch.randint(3, (15,))])
    adj = to_dense_adj(edge_index, max_num_nodes=7)[0].T[:4].to(dtype)
    adj = adj / (adj.sum(0) * adj.sum(1, keepdim=True)).clamp_min(1).sqrt()
    order = 1 if flow == 'source_to_target' else -1
    edge_index = edge_index[[0, 1][::order]]
    conv, alone = create_hgcn_conv(flow=flow).to(dtype), edge_index[:, :0]
    expected = adj @ conv(source, alone)
    assert_close(conv((source, target)[::order], edge_index), expected)
    assert_close(conv((source, None)[::order], edge_index, size=(7, 4)[::order]), expected)

    rooted = create_hgcn_conv(in_channels=(6, 2)[::order], root_weight=True, flow=flow).to(dtype)
    rooted.load_state_dict(conv.state_dict(), strict=False)
    own = copy.deepcopy(conv)
    own.lin = rooted.lin_target
    assert_close(rooted((source, target)[::order], edge_index), expected + own(target, alone))


def test_bipartite_attention_prefers_the_near_source():
    conv = ProductGCNConv((1, 1), 'E1', attention=True, normalize=False)
    for lin in conv.lin, conv.lin_target:
        torch.nn.init.ones_(lin.weight)
    x = torch.tensor([[1.0], [9.0]]), torch.tensor([[9.0], [1.0]])
    out = conv(x, torch.tensor([[0, 1, 0, 1], [0, 0, 1, 1]]))
    assert_close(out, 2 * x[1])


def test_leading_dimensions(graph):
    conv, (x, edge_index, _) = create_hgcn_conv(attention=True), graph
    out = conv(torch.stack([x, -x]), edge_index)
    assert_close(out, torch.stack([conv(x, edge_index), conv(-x, edge_index)]))


def test_spheres_never_wrap_around():
    conv = ProductGCNConv(2, ProductSpace('S2', [4.0]))
    torch.nn.init.eye_(conv.lin.weight)
    torch.nn.init.constant_(conv.bias, 100)
    x = torch.logspace(-3, 2, 50).unsqueeze(1).expand(-1, 2)
    norm = conv(x, torch.empty(2, 0, dtype=torch.long)).norm(dim=1)
    assert (norm.diff() > -1e-6).all() and 1.4 < 2 * norm[-1] < math.pi / 2


def test_hooks_and_subclasses_see_the_messages(graph):
    class Doubled(ProductGCNConv):
        def message(self, x_j, edge_weight):
            return 2 * super().message(x_j, edge_weight)

    x, edge_index = graph[0].float(), graph[1]
    conv, doubled = ProductGCNConv(6, 'E4'), Doubled(6, 'E4')
    doubled.load_state_dict(conv.state_dict())
    expected = 2 * conv(x, edge_index)
    assert_close(doubled(x, edge_index), expected)
    conv.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    assert_close(conv(x, edge_index), expected)


def test_only_a_reset_touches_the_curvature():
    space = ProductSpace('H2')
    torch.nn.init.ones_(space.log_scale)
    conv = ProductGCNConv(3, space)
    assert conv.space is space and space.curvature.item() == pytest.approx(-math.e)
    conv.reset_parameters()
    assert space.curvature.item() == -1 and repr(conv) == "ProductGCNConv(3, 'H2')"


def test_torch_func(graph):
    conv, x, edge_index = create_hgcn_conv().float(), graph[0].float().requires_grad_(), graph[1]
    conv(x, edge_index).sum().backward()
    assert_close(
        torch.func.grad(lambda x: conv(x, edge_index).sum())(x), x.grad, rtol=1e-3, atol=1e-4
    )


def test_learned_edge_weights_are_not_cached_and_get_their_gradient(graph):
    (x, edge_index, edge_weight), conv = graph, create_hgcn_conv(cached=True, add_self_loops=False)
    adj = torch.sparse_coo_tensor(
        edge_index.flip(0), edge_weight.requires_grad_(), (NODES, NODES), check_invariants=True
    )
    outs = conv(x, edge_index, edge_weight), conv(x, adj)
    assert_close(*(torch.autograd.grad(out.sum(), edge_weight) for out in outs))


def test_evaluating_first_does_not_freeze_learned_edge_weights(graph):
    (x, edge_index, logits), cached, plain = (
        graph,
        create_hgcn_conv(cached=True),
        create_hgcn_conv(),
    )
    for _ in range(2):
        logits = torch.randn_like(logits).requires_grad_()
        with torch.no_grad():
            assert_close(*(conv(x, edge_index, logits.exp()) for conv in (cached, plain)))
        outs = [conv(x, edge_index, logits.exp()).sum() for conv in (cached, plain)]
        assert_close(*(torch.autograd.grad(out, logits) for out in outs))


def test_no_nodes():
    conv = create_hgcn_conv(attention=True).float()
    out = conv(torch.empty(0, 6), torch.empty(2, 0, dtype=torch.long))
    out.sum().backward()
    assert out.shape == (0, 9) and not conv.bias.grad.any()


def test_bad_input(graph):
    x, edge_index, edge_weight = graph[0].float(), graph[1], graph[2].float()
    conv, two = create_hgcn_conv().float(), torch.ones(2, 3) / 3
    adj = torch.eye(NODES).to_sparse()
    for message, call in {
        'must have shape .3.': lambda: conv(x, edge_index, factor_weight=torch.ones(2)),
        "'batch' is needed": lambda: conv(x, edge_index, factor_weight=two),
        "'batch' has 2": lambda: conv(x, edge_index, None, two, torch.arange(2)),
        "'edge_weight' must have": lambda: conv(x, edge_index, edge_weight[1:]),
        'its own weights': lambda: conv(x, adj, torch.ones(NODES)),
        'transposed adjacency': lambda: conv(x[1:], adj),
        'integers': lambda: conv(x, edge_index.T),
        'transpose it': lambda: create_hgcn_conv(flow='target_to_source').float()(x, adj),
        'no self-loops': lambda: create_hgcn_conv(add_self_loops=True).float()((x, x), edge_index),
        'features of the targets': lambda: create_hgcn_conv(root_weight=True).float()(
            (x, None), edge_index
        ),
        'two sizes': lambda: create_hgcn_conv(attention=True).float()((x, x[:, :2]), edge_index),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize('is_bipartite', [False, True])
def test_attention_uses_the_node_weights_of_both_ends(is_bipartite):
    """In a flat space, two sources send to one target with a softmax of squared distances."""
    conv = ProductGCNConv(2, 'E1 x E1', normalize=False, bias=False, attention=True)
    torch.nn.init.eye_(conv.lin.weight)
    x, weight = torch.randn(3, 2), torch.randn(3, 2).softmax(1)
    dist2 = (2 * (weight[1:] * weight[0]).sqrt() * 4 * (x[1:] - x[0]).square()).sum(1)
    attention = 2 * (-torch.tensor(2.0).log() / 2 * dist2).softmax(0)
    expected = (2 * weight[0]).sqrt() * (attention @ x[1:])
    inputs = ((x, x[:1]), (weight, weight[:1])) if is_bipartite else (x, weight)
    out = conv(inputs[0], torch.tensor([[1, 2], [0, 0]]), node_weight=inputs[1])
    assert_close(out[0], expected)
