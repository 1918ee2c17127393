import geoopt
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GAE, InnerProductDecoder

from torch_geometric_wpm import ProductSpace
from torch_geometric_wpm.datasets import tree_graph
from torch_geometric_wpm.nn import DistanceDecoder, ProductGCN


def test_equals_fermi_dirac_on_geoopt_distances():
    z, pairs = torch.randn(20, 6).double(), torch.randint(20, (2, 50))
    weight, dist2 = torch.tensor([0.5, 0.3, 0.2]).double(), 0
    for kappa, max_norm, factor_weight_k, v in zip(
        [-0.5, 2, 0], [5, 1.5, 1], weight, z.split(2, 1), strict=True
    ):
        manifold = geoopt.Stereographic(torch.tensor(kappa).double())
        saturation = abs(kappa) * v.square().sum(1, keepdim=True) / max_norm**2
        dist2 = dist2 + 3 * factor_weight_k * manifold.dist2(
            *manifold.expmap0(v / (1 + saturation).sqrt())[pairs]
        )
    decoder = DistanceDecoder(ProductSpace('H2 x S2 x E2', [-0.5, 2, 0]), 3, 4).double()
    expected = 1 / (((dist2 - 3) / 4).exp() + 1)
    assert_close(decoder(z, pairs, factor_weight=weight), expected)
    assert_close(decoder(z, pairs, False, weight).sigmoid(), expected)


def test_node_bias_starts_as_inner_product_decoder_in_flat_space():
    z, pairs = torch.randn(20, 5).double(), torch.randint(20, (2, 50))
    decoder = DistanceDecoder('E2 x E3', node_bias=True).double()
    assert_close(decoder(z, pairs), InnerProductDecoder()(z, pairs))
    assert_close(decoder.forward_all(z), InnerProductDecoder().forward_all(z))


def test_node_bias_equals_weighted_squared_distance_from_origin():
    z, pairs = torch.randn(20, 4).double(), torch.randint(20, (2, 50))
    weight = torch.tensor([0.75, 0.25]).double()
    plain = DistanceDecoder('H2 x S2', temperature=4).double()
    biased = DistanceDecoder('H2 x S2', 2, 4, node_bias=True).double()
    biased.bias_coefficient.data = torch.tensor([0.5, -2]).double()
    length2 = z.view(20, 2, 2).square().sum(2)
    dist2 = 4 * length2 / (1 + length2 / torch.tensor([5, 1.5]).square())
    bias = dist2 @ (2 * weight * biased.bias_coefficient) / 4
    expected = plain(z, pairs, False, weight) + bias[pairs].sum(0)
    assert_close(biased(z, pairs, False, weight), expected)
    assert set(biased.state_dict()) - set(plain.state_dict()) == {'bias_coefficient'}
    biased.reset_parameters()
    assert biased.bias_coefficient.tolist() == [1, 1]


@pytest.mark.parametrize('node_bias', [False, True])
def test_all_pairs_sides_and_batches_agree(node_bias):
    decoder, z = DistanceDecoder('H2 x S3', node_bias=node_bias), 0.3 * torch.randn(6, 5)
    weight, batch = torch.tensor([[0.9, 0.1], [0.2, 0.8]]), torch.tensor([0, 0, 0, 1, 1, 1])
    pairs = torch.cartesian_prod(torch.arange(6), torch.arange(4)).T
    per_pair = decoder(z, pairs, True, weight, batch).view(6, 4)
    assert_close(decoder.forward_all(z, True, weight, batch)[:, :4], per_pair)
    assert_close(decoder.forward_all((z[3:], z[:4]), True, weight[1]), per_pair[3:])
    assert_close(decoder((z, z[:4]), pairs, True, weight[0])[:12], per_pair[:3].flatten())


@pytest.mark.parametrize('node_bias', [False, True])
def test_trains_in_gae(node_bias):
    edge_index = tree_graph().edge_index
    x = torch.eye(int(edge_index.max()) + 1)
    encoder = ProductGCN(len(x), ProductSpace('H4 x S2'), 1, cached=True)
    model = GAE(encoder, DistanceDecoder(encoder.space, node_bias=node_bias))
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    radius = model.decoder.radius.item()
    for _ in range(40):
        optimizer.zero_grad()
        model.recon_loss(model.encode(x, edge_index), edge_index).backward()
        optimizer.step()
    z = model.encode(x, edge_index)
    auc = (model.decode(z, edge_index) > model.decoder.forward_all(z).view(-1, 1)).float().mean()
    assert auc > 0.9 and model.decoder.radius != radius and model.decoder.space.curvature[0] != -1
    model.reset_parameters()
    assert model.decoder.radius == radius and model.decoder.space.curvature[0] == -1


@pytest.mark.parametrize('size', [0, 1e-30, 1e4, 1e30])
@pytest.mark.parametrize('node_bias', [False, True])
def test_stays_finite(size, node_bias):
    decoder = DistanceDecoder('H2 x S2 x E2', node_bias=node_bias)
    z = (size * torch.randn(9, 6)).requires_grad_()
    logits = torch.cat(
        [decoder(z, torch.randint(9, (2, 30)), False), *decoder.forward_all(z, False)]
    )
    torch.nn.functional.softplus(-logits).mean().backward()
    assert all(
        t.isfinite().all() for t in (logits, z.grad, *(p.grad for p in decoder.parameters()))
    )


def test_fixed_radius_and_bad_input():
    decoder = DistanceDecoder(ProductSpace('H2', learnable=False), learnable=False)
    assert not list(decoder.parameters())
    with pytest.raises(ValueError, match="'z' must have shape"):
        decoder(torch.zeros(3, 5), torch.zeros(2, 1, dtype=torch.long))
    with pytest.raises(ValueError, match='num_edges'):
        decoder(torch.zeros(3, 2), torch.zeros(3, 2, dtype=torch.long))
    with pytest.raises(ValueError, match='temperature'):
        DistanceDecoder('H2', temperature=0)


def test_weights_must_fit_the_batch():
    decoder, z, pairs = DistanceDecoder('H2 x S2'), torch.zeros(3, 4), torch.tensor([[0], [1]])
    weight = torch.full((2, 2), 0.5)
    for batch in torch.tensor([1]), torch.tensor([0, 0, 1, 1]):
        with pytest.raises(ValueError, match=f"3 nodes, but 'batch' has {len(batch)}"):
            decoder(z, pairs, factor_weight=weight, batch=batch)
    with pytest.raises(IndexError, match="'batch' must hold ids from 0 to 1, got 2"):
        decoder(z, pairs, factor_weight=weight, batch=torch.arange(3))


@pytest.mark.parametrize('node_bias', [False, True])
def test_node_weights_give_each_pair_their_geometric_mean(node_bias):
    decoder, z = DistanceDecoder('H2 x S3', node_bias=node_bias), 0.5 * torch.randn(5, 5)
    weight = torch.randn(5, 2).softmax(1)
    pairs = torch.cartesian_prod(torch.arange(5), torch.arange(3)).T
    expected = torch.cat(
        [decoder(z, pair[:, None], False, weight[pair].prod(0).sqrt()) for pair in pairs.T]
    )
    assert_close(decoder(z, pairs, False, node_weight=weight), expected)
    sides, weights = (z, z[:3]), (weight, weight[:3])
    assert_close(decoder(sides, pairs, False, node_weight=weights), expected)
    assert_close(decoder.forward_all(sides, False, node_weight=weights).flatten(), expected)
    assert_close(decoder.forward_all(z, False, node_weight=weight)[:, :3].flatten(), expected)
    with pytest.raises(ValueError, match=r"'node_weight' must have shape \[3, 2\]"):
        decoder(sides, pairs, node_weight=weight)
