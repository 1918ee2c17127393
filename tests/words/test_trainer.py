import copy
import math

import pytest
import torch

from torch_geometric_wpm import ProductSpace, use_backend
from torch_geometric_wpm.nn import SkipGram
from torch_geometric_wpm.ops.reference.skip_gram import (
    GRADIENT_NORM_WEIGHT,
    MAX_ACCUMULATOR_GROWTH,
    RADIAL_DAMPING,
)
from torch_geometric_wpm.words import _trainer
from torch_geometric_wpm.words._blocks import BlockLayout
from torch_geometric_wpm.words._trainer import INITIAL_ACCUMULATOR, Trainer


@pytest.fixture(params=['cpu', 'reference'])
def backend(request):
    """A context in which the trainer must use that backend."""
    return use_backend(request.param)


def list_weighted_pairs(lines, window):
    """Each pair of indices, and the probability that word2vec's random window contains it."""
    indices = range(len(lines))
    return [
        (i, j, (window + 1 - abs(i - j)) / window)
        for i in indices
        for j in indices
        if 0 < abs(i - j) <= window and lines[i] == lines[j]
    ]


def compute_total_loss(model, tokens, pairs, negatives):
    i, j, probability = map(torch.tensor, zip(*pairs, strict=True))
    total = 0
    for value in probability.unique():
        mask = probability == value
        total = total + value * mask.sum() * model.loss(tokens[i[mask]], tokens[j[mask]], negatives)
    return total, probability.sum()


def create_model(num_words, space, std):
    model = SkipGram(num_words, space, 'free', num_negatives=3, theta=2.5)
    for table in model.word_emb, model.context_emb, model.factor_weights:
        torch.nn.init.normal_(next(table.parameters()), std=std)
    return model


@pytest.mark.parametrize(
    ('signature', 'std', 'p'),
    [
        ('H3 x S2 x E2', 0.3, 2),
        ('H3 x S2 x E2', 0.3, math.inf),
        ('E3 x E1', 1.5, 1),
        ('E3 x E1', 1.5, 3.5),
    ],
)
def test_the_trainer_has_the_loss_and_gradients_of_the_module(
    signature, std, p, backend, monkeypatch
):
    model = create_model(200, ProductSpace(signature, p=p), std)
    reference = copy.deepcopy(model).double()
    window, layout = 4, BlockLayout(4, 3)
    # Three blocks, the last one short, with lines that end inside them.
    tokens = torch.randint(200, (2 * layout.row_count + 9,), dtype=torch.int32)
    lines = (torch.arange(len(tokens)) // 29).int()
    negatives = torch.randint(200, (layout.negative_count,), dtype=torch.int32)
    monkeypatch.setattr(model, 'draw_negatives', lambda *_: negatives.repeat(3))

    with backend:
        loss = Trainer(model, window).step(tokens, lines, lr=0, sample_interval=1)

    # The trainer differentiates at fixed points, and the module at fixed tangent vectors.
    points = [x.detach() for x in (reference.word_points(), reference.context_points())]
    reference.word_points, reference.context_points = (x.__getitem__ for x in points)
    total, count = compute_total_loss(
        reference, tokens, list_weighted_pairs(lines, window), negatives
    )
    (total / count).backward()
    assert loss == pytest.approx((total / count).item(), rel=1e-4)
    for name in 'factor_weights.logits', 'space.log_scale':
        actual, expected = (m.get_parameter(name).grad.double() for m in (model, reference))
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4 * loss)


@pytest.mark.parametrize('p', [2, math.inf])
def test_a_step_follows_the_damped_riemannian_gradient(p, backend, monkeypatch):
    space = ProductSpace('H3 x S2 x E2', p=p)
    model, layout = create_model(100, space, 0.3), BlockLayout(3, 3)
    tokens, negatives = (
        torch.randperm(100).int()[: 20 + layout.negative_count].split([20, layout.negative_count])
    )
    lines = torch.zeros_like(tokens)
    monkeypatch.setattr(model, 'draw_negatives', lambda *_: negatives)
    trainer = Trainer(model, 3)
    before = trainer.table[:, :-1].clone().requires_grad_()
    centres = trainer.compute_centres(negatives)

    with backend:
        trainer.step(tokens, lines, lr=0.1)

    model.word_points, model.context_points = (x.__getitem__ for x in before.chunk(2))
    compute_total_loss(model, tokens, list_weighted_pairs(lines, 3), negatives)[0].backward()
    centre_dist = space.dist(before, centres.flip(0).repeat_interleave(100, dim=0), model.weight)
    (centre_grad,) = torch.autograd.grad(centre_dist.sum(), before)
    with torch.no_grad():
        grad, centre_rgrad = (3 * space.egrad2rgrad(before, g) for g in (before.grad, centre_grad))
        coefficient = (grad * centre_grad).sum(1, keepdim=True) / (centre_rgrad * centre_grad).sum(
            1, keepdim=True
        )
        step = grad - RADIAL_DAMPING * coefficient * centre_rgrad
        squares = (step * before.grad).sum(1, keepdim=True)
        expected_points = (
            before - 0.1 * step / (INITIAL_ACCUMULATOR + GRADIENT_NORM_WEIGHT * squares).sqrt()
        )
        accumulator = INITIAL_ACCUMULATOR + squares.clamp_max(
            MAX_ACCUMULATOR_GROWTH * INITIAL_ACCUMULATOR
        )
        expected = torch.cat([expected_points, accumulator], dim=1)
    torch.testing.assert_close(trainer.table, expected, rtol=1e-4, atol=1e-6)


def test_points_that_left_the_manifold_are_projected():
    model = SkipGram(4, 'H2 x S2', 'uniform')
    trainer = Trainer(model, 2)
    trainer.table[:, :-1] = 1e6 * torch.randn(8, 4)
    tokens = torch.randint(4, (500,), dtype=torch.int32)
    assert math.isfinite(trainer.step(tokens, torch.zeros_like(tokens), lr=0))
    assert model.space.check_point_on_manifold(trainer.table[:, :-1])
    assert trainer.table[:, :-1].abs().max() <= 10.001


def test_the_kernels_follow_the_references_through_batches_of_several_sizes(threads, monkeypatch):
    threads(1)
    monkeypatch.setattr(_trainer, 'MAX_BATCH_TOKENS', 100)  # So that the buffers must grow.
    model = create_model(50, ProductSpace('H3 x S2 x E2'), 0.3)
    batches = [torch.randint(50, (size,)) for size in (90, 500, 200)]
    results = []
    for name in 'cpu', 'reference':
        trainer = Trainer(copy.deepcopy(model), 2, torch.Generator().manual_seed(0))
        # A kernel may read the accumulator of a repeated word before or after its first update.
        trainer.table[:, -1] = 1e7
        with use_backend(name):
            losses = [trainer.step(each, torch.arange(len(each)) // 17, 10, 4) for each in batches]
        results.append((losses, trainer.table, trainer.model.space.log_scale.grad))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_threads_train_every_block_once(threads):
    model = create_model(6002, ProductSpace('H3 x S2 x E2'), 0.3)
    tokens, results = torch.arange(1, 6002), []
    for thread_count in 1, 3:
        threads(thread_count)
        trainer = Trainer(copy.deepcopy(model), 2, torch.Generator().manual_seed(0))
        # At lr=0 only the accumulators change, and each word's in one block, so without a race.
        loss = trainer.step(tokens, torch.zeros_like(tokens), lr=0)
        results.append((loss, trainer.table[tokens, -1]))
    assert (results[0][1] > INITIAL_ACCUMULATOR).all()
    torch.testing.assert_close(*results, rtol=1e-6, atol=0)
