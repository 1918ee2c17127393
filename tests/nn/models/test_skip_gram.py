import functools
import math

import geoopt
import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import torch_geometric_wpm as wpm
from torch_geometric_wpm.nn import SkipGram


@pytest.mark.parametrize('p', [2, 1, math.inf])
def test_the_objective_agrees_with_geoopt(p):
    model = SkipGram(9, wpm.ProductSpace('H2 x S3', p=p), 'free', num_negatives=4, theta=2)
    for parameter in model.word_emb.weight, model.context_emb.weight, model.factor_weights.logits:
        torch.nn.init.normal_(parameter, std=0.3)
    dists = []
    for kappa, part in (-1.0, slice(0, 2)), (1.0, slice(2, 5)):
        factor = geoopt.Stereographic(kappa)
        x, y = (factor.expmap0(emb.weight[:, part]) for emb in (model.word_emb, model.context_emb))
        dists.append(factor.dist(x[:, None], y))
    logit = 2 - (torch.stack(dists, -1) * model.weight.sqrt()).norm(p, dim=-1).cosh()

    word, context, negative = torch.randint(9, (3, 12))
    torch.testing.assert_close(model(word, context), logit[word, context], atol=1e-4, rtol=1e-4)
    noise = F.logsigmoid(-logit[word][:, negative]).mean(1)
    expected = -(F.logsigmoid(logit[word, context]) + 4 * noise).mean()
    torch.testing.assert_close(model.loss(word, context, negative), expected, atol=1e-4, rtol=1e-4)


def test_distant_pairs_have_a_finite_loss_and_a_gradient():
    model, index = SkipGram(2, 'E2', 'uniform'), torch.tensor([0])
    model.word_emb.weight.data[0] = 1e4
    loss = model.loss(index, index)
    loss.backward()
    assert loss.isfinite() and (model.word_emb.weight.grad[0] > 1).all()


def test_negatives_follow_the_counts_to_the_power_three_quarters():
    model = SkipGram(4, 'H2', counts=torch.tensor([256, 0, 81, 1]))
    actual = model.draw_negatives(92_000).bincount()
    assert actual.tolist() == pytest.approx([64_000, 0, 27_000, 1_000], rel=0.1)


def test_a_training_loop_learns_cooccurrence():
    corpus = wpm.words.Corpus([list('abab'), list('cdcd'), list('efef')] * 20, subsample=0)
    model = SkipGram(6, '(H2)^2', counts=corpus.counts)
    model.set_graph(corpus.cooccurrence_graph())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(40):
        for word, context in corpus.pairs(window=3):
            optimizer.zero_grad()
            model.loss(word, context).backward()
            optimizer.step()
    assert all(parameter.grad is not None for parameter in model.parameters())
    words = wpm.WordEmbedding.from_model(model, corpus.words)
    assert [words.most_similar(word)[0][0] for word in 'abcdef'] == list('badcfe')


def test_bad_input():
    index = torch.tensor([0, 1])
    with pytest.raises(RuntimeError, match='set_graph'):
        SkipGram(2, 'H2 x E1').loss(index, index)
    with pytest.raises(IndexError, match='context_index'):
        SkipGram(2, 'H2', 'uniform')(index, index + 1)
    for counts in [1, -1], [0, 0], [1, 2, 3]:
        with pytest.raises(ValueError, match='counts'):
            SkipGram(2, 'H2', counts=torch.tensor(counts))


@pytest.mark.parametrize('shape', [(0,), (1, 1)])
def test_negatives_are_one_vector(shape):
    index = torch.tensor([0])
    with pytest.raises(ValueError, match="'negative_index'"):
        SkipGram(2, 'E2', 'uniform').loss(index, index, index.new_zeros(shape))


class LossModule(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, word, context, negative):
        return self.model.loss(word, context, negative) + self.model(word, context).mean()


def create_loss_module():
    model = SkipGram(9, 'H2 x S3', 'free', torch.arange(1, 10))
    return LossModule(model), tuple(torch.randint(9, (3, 12)))


def compute_value_and_gradients(function, parameters, indices):
    value = function(*indices)
    return value, torch.autograd.grad(value, list(parameters))


def trace_with_make_fx(module, indices):
    traced = make_fx(module)(*indices)
    with torch.no_grad():  # A trace must not hold the curvature as a constant.
        module.model.space.log_scale += 0.5
    return traced


@pytest.mark.parametrize(
    'transform',
    [
        lambda module, _: torch.compile(module, fullgraph=True, backend='aot_eager'),
        lambda module, indices: torch.export.export(module, indices).module(),
        lambda module, _: functools.partial(checkpoint, module, use_reentrant=False),
        trace_with_make_fx,
    ],
    ids=['compile', 'export', 'checkpoint', 'make_fx'],
)
def test_a_transformed_loss_equals_the_reference(transform, device):
    module, indices = create_loss_module()
    module, indices = module.to(device), tuple(index.to(device) for index in indices)
    function = transform(module, indices)
    indices = tuple(torch.randint(4, (3, 12), device=device))
    actual = compute_value_and_gradients(function, module.parameters(), indices)
    with wpm.use_backend('reference'):
        expected = compute_value_and_gradients(module, module.parameters(), indices)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_first_and_second_derivatives():
    module, indices = create_loss_module()
    names, parameters = zip(*module.double().named_parameters(), strict=True)

    def compute_loss(*values):
        return torch.func.functional_call(module, dict(zip(names, values, strict=True)), indices)

    assert torch.autograd.gradcheck(compute_loss, parameters, fast_mode=True)
    assert torch.autograd.gradgradcheck(compute_loss, parameters, fast_mode=True)
    expected = torch.autograd.grad(compute_loss(*parameters), parameters)
    actual = torch.autograd.functional.jacobian(compute_loss, parameters, vectorize=True)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize('weighting', ['gate', 'free'])
def test_the_meta_device(weighting):
    model = SkipGram(9, 'H2 x S3', weighting, torch.ones(9)).to('meta')
    model.set_graph(torch.randint(9, (2, 20)))
    model.loss(*torch.randint(9, (2, 12), device='meta')).backward()
    assert model.word_emb.weight.grad.is_meta and model.word_emb.weight.grad.shape == (9, 5)


def test_a_gpu_step_has_few_launches_and_no_synchronisation(cuda_probe):
    model = cuda_probe.move(SkipGram(9, 'H2 x S3', 'free'))
    word, context = (cuda_probe.move(index) for index in torch.randint(9, (2, 12)))
    with cuda_probe.record() as launches:
        cuda_probe.run_backward(model.loss(word, context))
    assert len(launches) <= 48
