"""`ProductLinear`, `ProductBatchNorm`, `HyperplaneClassifier` and `MidpointAggregation`: against
torch at κ = 0, against geoopt factor by factor, and inside torch and PyG."""

import copy

import geoopt
import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.nn import GCN, MeanAggregation, SAGEConv

from torch_geometric_wpm import ProductSpace
from torch_geometric_wpm.nn import (
    HyperplaneClassifier,
    MidpointAggregation,
    ProductBatchNorm,
    ProductGCNConv,
    ProductLinear,
)

SIGNATURE, CURVATURE, DIM = 'H3 x S2 x H3 x E1', [-0.5, 2, -1.5, 0], 9
WEIGHT = torch.tensor([0.125, 0.25, 0.5, 0.125])


def create_space(curvature=CURVATURE):
    return ProductSpace(SIGNATURE, curvature)


def create_flat_space():
    return create_space([0, 0, 0, 0])


def randomize(layer):
    for parameter in layer.parameters(recurse=False):
        parameter.data.normal_(std=0.5)
    return layer.double()


def split_factors(*tensors):
    """The manifold, √(K·s) and each tensor's coordinates, for each factor."""
    manifolds = [geoopt.Stereographic(torch.tensor(kappa).double()) for kappa in CURVATURE]
    parts = [tensor.split([3, 2, 3, 1], -1) for tensor in tensors]
    return zip(manifolds, (4 * WEIGHT).double().sqrt(), *parts, strict=True)


def map_bounded(manifold, v, fraction):
    limit = fraction * (1.5 if manifold.k > 0 else 5)
    return manifold.expmap0(v / (1 + manifold.k.abs() * v.square().sum(-1, True) / limit**2).sqrt())


def add_bias(manifold, v, bias):
    total = manifold.mobius_add(map_bounded(manifold, v, 0.75), map_bounded(manifold, bias, 0.25))
    return manifold.logmap0(total)


def test_flat_linear_equals_linear():
    layer, x = randomize(ProductLinear(5, create_flat_space())), torch.randn(3, 7, 5).double()
    for features in x, x[0], x[0, 0]:
        assert_close(layer(features), features @ layer.weight.T + layer.bias)


def test_linear_equals_geoopt():
    layer, x = randomize(ProductLinear(5, create_space())), torch.randn(7, 5).double()
    factors = split_factors(x @ layer.weight.T, layer.bias)
    expected = torch.cat([add_bias(m, scale * v, bias) for m, scale, v, bias in factors], 1)
    assert_close(layer(x, WEIGHT), expected)


def test_lazy_linear_keeps_the_curvature():
    layer = ProductLinear(-1, create_space(), bias=False).double()
    layer.space.log_scale.data.fill_(1)
    assert layer(torch.randn(7, 5).double()).shape == (7, DIM)
    assert layer.in_channels == 5 and layer.space.log_scale.eq(1).all()


@pytest.mark.parametrize('shape', [(300, DIM), (5, DIM, 3)])
@pytest.mark.parametrize(
    'options',
    [{}, {'momentum': None, 'eps': 0.1}, {'affine': False}, {'track_running_stats': False}],
)
def test_flat_batch_norm_equals_batch_norm(shape, options):
    layer = randomize(ProductBatchNorm(create_flat_space(), **options))
    peer = torch.nn.BatchNorm1d(DIM, **options).double()
    assert not peer.load_state_dict(layer.state_dict(), strict=False).missing_keys
    for is_training in True, True, False:
        x = (3 * torch.randn(shape) + 5).double().requires_grad_()
        actual, expected = layer.train(is_training)(x), peer.train(is_training)(x)
        assert_close(actual, expected)
        upstream = torch.randn_like(x)
        assert_close(*(torch.autograd.grad(out, x, upstream) for out in (actual, expected)))
    assert_close(
        {key: layer.state_dict()[key] for key in peer.state_dict()}, dict(peer.state_dict())
    )


def test_batch_norm_equals_geoopt():
    layer = randomize(ProductBatchNorm(create_space(), momentum=1))
    x, expected, means = torch.randn(20, DIM).double() + 0.5, [], []
    for manifold, scale, v, gain, bias in split_factors(x, layer.weight, layer.bias):
        points = map_bounded(manifold, v, 0.5)
        midpoint = manifold.weighted_midpoint(points)
        u = manifold.transp0back(midpoint, manifold.logmap(midpoint, points))
        u = u / (u.square().mean(0) + 1e-5).sqrt()
        expected.append(add_bias(manifold, scale * gain * u, bias))
        means.append(manifold.logmap0(midpoint))
    assert_close(layer(x, factor_weight=WEIGHT), torch.cat(expected, 1))
    assert_close(layer.running_mean, torch.cat(means))
    layer.running_var *= 19 / 20  # The batch was divided by the biased variance.
    assert_close(layer.eval()(x, factor_weight=WEIGHT), torch.cat(expected, 1))


def test_batch_norm_of_fewer_than_two_rows():
    layer = ProductBatchNorm(create_space()).double()
    with pytest.raises(ValueError, match='more than 1 row'):
        layer(torch.randn(1, DIM).double())
    layer(torch.randn(0, DIM).double()).sum().backward()
    assert layer.running_var.eq(1).all() and layer.weight.grad.eq(0).all()
    assert layer.eval()(torch.randn(1, DIM).double()).isfinite().all()


def test_batch_norm_is_the_norm_of_a_model():
    x, edge_index = torch.randn(20, 5).double(), torch.randint(20, (2, 60))
    model = GCN(5, DIM, 3, norm=ProductBatchNorm(create_flat_space())).double()
    peer = GCN(5, DIM, 3, norm=torch.nn.BatchNorm1d(DIM)).double()
    peer.load_state_dict(model.state_dict(), strict=False)
    assert_close(model(x, edge_index, batch=torch.arange(20) // 10), peer(x, edge_index))


def test_flat_classifier_equals_any_linear():
    layer, peer = HyperplaneClassifier(create_flat_space(), 4).double(), torch.nn.Linear(DIM, 4)
    layer.weight.data = peer.double().weight.data
    layer.offset.data[:, 0] = -peer.bias.data / peer.weight.data[:, :3].norm(dim=1)
    x = torch.randn(3, 7, DIM).double()
    for features in x, x[0], x[0, 0]:
        assert_close(layer(features), peer(features))
        assert_close(layer(features, torch.ones(4)), 2 * peer(features))
    assert layer(x[0, :0]).shape == (0, 4)


def test_classifier_equals_geoopt():
    layer, x = randomize(HyperplaneClassifier(create_space(), 4)), torch.randn(20, DIM).double()
    expected = 0
    for factor, (manifold, scale, v, normal) in enumerate(split_factors(x, layer.weight)):
        offset = layer.offset[:, factor, None] * normal / normal.norm(dim=1, keepdim=True)
        points, anchor = map_bounded(manifold, v, 1)[:, None], map_bounded(manifold, offset, 1)
        expected += (
            scale / 2 * manifold.dist2plane(points, anchor, normal, signed=True, scaled=True)
        )
    assert_close(layer(x, WEIGHT), expected)


def test_classifier_learns_from_zero_weights():
    layer, x = HyperplaneClassifier(create_space(), 3), torch.randn(90, DIM)
    label, optimizer = x[:, [0, 5, 8]].argmax(1), torch.optim.Adam(layer.parameters(), 0.1)
    layer.weight.data.zero_()
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(layer(x), label).backward()
        optimizer.step()
    assert layer(x).argmax(1).eq(label).float().mean() > 0.9


@pytest.mark.parametrize(('shape', 'dim'), [((7, DIM), -2), ((2, 7, DIM), -2), ((7, 2, DIM), 0)])
def test_flat_aggregation_equals_the_mean(shape, dim):
    layer, x = MidpointAggregation(create_flat_space()), torch.randn(shape).double()
    index, ptr = torch.tensor([0, 0, 0, 2, 2, 3, 3]), torch.tensor([0, 3, 3, 5, 7, 7])
    expected = MeanAggregation()(x, index, dim_size=5, dim=dim)
    assert_close(layer(x, index, dim_size=5, dim=dim), expected)
    assert_close(layer(x.flip(dim), index.flip(0).int(), dim=dim), expected.narrow(dim, 0, 4))
    assert_close(layer(x, ptr=ptr, dim=dim), expected)
    assert_close(layer(x, ptr=ptr[1:4], dim=dim), expected.narrow(dim, 1, 2))
    assert_close(layer(x, dim=dim), x.mean(dim, keepdim=True))


def test_aggregation_equals_geoopt():
    layer, x = MidpointAggregation(create_space()).double(), torch.randn(3, 6, DIM).double()
    expected = [
        manifold.logmap0(
            manifold.weighted_midpoint(map_bounded(manifold, scale * v, 0.5), reducedim=[1])
        )
        for manifold, scale, v in split_factors(x)
    ]
    actual = layer(x.flatten(0, 1), torch.arange(18) // 6, dim_size=4, factor_weight=WEIGHT)
    assert_close(actual, torch.cat([torch.cat(expected, 1), torch.zeros(1, DIM)]))
    assert layer(x[0, :0], torch.arange(0), dim_size=2).tolist() == [[0] * DIM] * 2


def test_aggregation_is_the_aggr_of_a_layer():
    x, edge_index = (
        torch.randn(20, DIM).double(),
        EdgeIndex(torch.randint(20, (2, 30)), sparse_size=(20, 20)),
    )
    conv = SAGEConv(DIM, 4, aggr=MidpointAggregation(create_flat_space())).double()
    peer = SAGEConv(DIM, 4).double()
    peer.load_state_dict(conv.state_dict(), strict=False)
    for edges in edge_index.as_tensor(), edge_index.sort_by('col')[0]:
        assert_close(conv(x, edges), peer(x, edges))


def test_bad_aggregation_input():
    layer, x = MidpointAggregation(SIGNATURE), torch.zeros(3, DIM)
    with pytest.raises(ValueError, match=r"'index' must have shape \[3\], got \[2\]"):
        layer(x, torch.arange(2))
    with pytest.raises(ValueError, match='dim_size'):
        layer(x, torch.arange(3), dim_size=2)
    with pytest.raises(IndexError, match="'index' must hold ids from 0 to 1, got -1"):
        layer(x, torch.arange(3) - 1)
    with pytest.raises(ValueError, match="'dim' must not be the last axis"):
        layer(x, dim=-1)


FACTORIES = {
    'linear': lambda space: ProductLinear(DIM, space),
    'batch_norm': lambda space: ProductBatchNorm(space, momentum=None),
    'classifier': lambda space: HyperplaneClassifier(space, 4),
    'aggregation': MidpointAggregation,
}


@pytest.fixture(params=FACTORIES)
def layer(request):
    return randomize(FACTORIES[request.param](create_space())).float()


def run_layer(layer, x, **options):
    if isinstance(layer, MidpointAggregation):  # The first 6 of 12 rows give the first 3 groups.
        return layer(x, torch.arange(12, device=x.device) // 2, dim_size=7, **options)
    return layer(x, **options)


def differentiate(layer, x, function=run_layer):
    out = function(layer, x.requires_grad_())
    upstream = torch.linspace(-1, 2, out.numel()).view_as(out).to(out)
    return out, *torch.autograd.grad(out, [x, *layer.parameters()], upstream)


@pytest.mark.parametrize('size', [0, 1e-30, 1, 1e4, 1e30])
def test_float32_is_finite_and_close_to_float64(layer, size):
    x, reference = size * torch.randn(12, DIM), copy.deepcopy(layer).double()
    actual, expected = differentiate(layer, x), differentiate(reference, x.double())
    assert all(tensor.isfinite().all() for tensor in actual)
    assert_close(actual[0].double(), expected[0], rtol=2e-3, atol=2e-3)
    if size == 1:
        assert_close(actual, expected, rtol=1e-3, atol=1e-3, check_dtype=False)
        assert actual[-1][:3].ne(0).all()  # The gradient of the curvatures.


def test_each_graph_gets_its_factor_weight(layer):
    x, weight = torch.randn(12, DIM).double(), torch.stack([WEIGHT, WEIGHT.flip(0)])
    out = run_layer(layer.double(), x, factor_weight=weight, batch=torch.arange(12) // 6)
    first, second = (run_layer(layer, x, factor_weight=row) for row in weight)
    count = len(out) // 2
    assert_close(out, torch.cat([first[:count], second[count:]]))
    assert_close(run_layer(layer, x, factor_weight=torch.full((4,), 0.25)), run_layer(layer, x))
    assert not torch.allclose(first, second)


def test_compiles_to_one_graph(layer):
    x, eager = torch.randn(12, DIM), copy.deepcopy(layer)
    compiled = torch.compile(run_layer, fullgraph=True, backend='aot_eager')
    assert_close(differentiate(layer, x, compiled), differentiate(eager, x))
    assert_close(layer.state_dict(), eager.state_dict())


def test_autocast_and_half_precision(layer):
    x = torch.randn(12, DIM)
    expected = run_layer(layer, x)
    with torch.autocast('cpu'):
        assert_close(run_layer(layer, x), expected, rtol=0.02, atol=0.02)
    assert_close(
        run_layer(layer.bfloat16(), x.bfloat16()), expected.bfloat16(), rtol=0.05, atol=0.05
    )


def test_only_reset_parameters_resets_the_curvature(layer):
    layer.space.log_scale.data.fill_(1)
    for create_layer in FACTORIES.values():
        assert create_layer(layer.space).space.log_scale.eq(1).all()
    layer.reset_parameters()
    assert layer.space.curvature.tolist() == CURVATURE and SIGNATURE in repr(layer)


@pytest.mark.parametrize('name', FACTORIES)
def test_signature_starts_at_the_curvature_of_a_convolution(name):
    expected = ProductGCNConv(DIM, SIGNATURE).space.curvature
    assert_close(FACTORIES[name](SIGNATURE).space.curvature, expected)


def test_wrong_channel_count(layer):
    with pytest.raises(ValueError, match=r"(shape .*9.* got|'in_channels' is 9, .*) \[12, 5\]"):
        run_layer(layer, torch.zeros(12, 5))


def test_does_not_synchronize(layer, cuda_probe):
    layer = cuda_probe.move(layer)
    x, weight = (
        cuda_probe.move(t).requires_grad_() for t in (torch.randn(12, DIM), torch.rand(2, 4))
    )
    batch = cuda_probe.move(torch.arange(12) // 6)
    for _ in range(2):
        with cuda_probe.record() as launches:
            cuda_probe.run_backward(run_layer(layer, x, factor_weight=weight, batch=batch))
    assert 'triton' in launches


def test_node_weights_equal_a_graph_for_each_node():
    x, weight, space = torch.randn(6, DIM), torch.randn(6, 4).softmax(1), create_space()
    layers = ProductLinear(DIM, space), ProductBatchNorm(space), HyperplaneClassifier(space, 3)
    for layer in *layers, MidpointAggregation(space):
        expected = layer(x, factor_weight=weight, batch=torch.arange(6))
        assert_close(layer(x, node_weight=weight), expected)
        assert not torch.allclose(expected, layer(x), atol=1e-3)
