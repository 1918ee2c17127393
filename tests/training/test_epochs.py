"""`train_module`: resuming, early stopping and isolation from the caller's state."""

import signal
import subprocess
import sys

import pytest
import torch

import torch_geometric_wpm as wpm
from torch_geometric_wpm.training import (
    Run,
    compute_fingerprint,
    reset_torch_modes,
    resolve_device,
    seed_torch,
    train_module,
)


def train_model(checkpoint=None, interrupt_step=None, seed=0, scores=None, **options):
    """Returns the model, its history, and its points after each epoch that ran."""
    snapshots, steps = [], []
    with reset_torch_modes():
        with seed_torch(seed):
            model = wpm.nn.ProductEmbedding(12, 'H2 x S2', weighting='gate')
        model.set_graph(wpm.datasets.cycle_graph(12).edge_index)
        model.factor_weights.refresh_every = 2
        optimizer = torch.optim.Adam(model.parameters())

        def train_epoch(epoch):
            for fraction, rows in epoch.iterate_batches(12, 4):
                steps.append(None)
                if len(steps) == interrupt_step:
                    raise KeyboardInterrupt
                optimizer.param_groups[0]['lr'] = 0.05 * (1 - fraction)
                optimizer.zero_grad()
                loss = (model.cdist()[rows] - torch.rand(12)).square().mean()
                loss.backward()
                optimizer.step()
            snapshots.append(model.tangent.detach().clone())
            return loss

        run = Run('train_model', compute_fingerprint(seed), seed, checkpoint)
        validate = None if scores is None else lambda: scores.pop(0)
        history = train_module(run, model, optimizer, train_epoch, 5, validate, **options)
    return model, history, snapshots


@pytest.mark.parametrize(('interrupt_step', 'epochs_left'), [(2, 5), (8, 3), (None, 0)])
def test_a_resumed_run_equals_an_uninterrupted_one(interrupt_step, epochs_left, tmp_path):
    expected, expected_history, _ = train_model()
    if interrupt_step is None:
        train_model(tmp_path / 'run')
    else:
        with pytest.raises(KeyboardInterrupt):
            train_model(tmp_path / 'run', interrupt_step)
    model, history, snapshots = train_model(tmp_path / 'run')
    assert history == expected_history and len(snapshots) == epochs_left
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match='another data set or other arguments'):
        train_model(tmp_path / 'run', seed=1)


# Saves after every epoch, and blocks while it writes the checkpoint of the third.
BLOCKED_WRITER = """
import runpy, sys, numpy
from torch_geometric_wpm.training import loop
loop._CHECKPOINT_INTERVAL_SECONDS, save_arrays, files = -1, numpy.savez, []

def save_or_block(file, **arrays):
    files.append(file)
    if len(files) == 4:
        file.write(b'incomplete')
        file.flush()
        print('blocked', flush=True)
        sys.stdin.read()
    save_arrays(file, **arrays)

numpy.savez = save_or_block
runpy.run_path(sys.argv[1])['train_model'](sys.argv[2])
"""


@pytest.mark.skipif(sys.platform == 'win32', reason='There is no SIGKILL')
def test_resumes_after_sigkill_during_a_write(tmp_path):
    command = [sys.executable, '-c', BLOCKED_WRITER, __file__, tmp_path / 'run']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b'blocked\n'
        child.kill()
        assert child.wait() == -signal.SIGKILL
    expected, expected_history, _ = train_model()
    model, history, snapshots = train_model(tmp_path / 'run')
    assert history == expected_history and len(snapshots) == 3
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_stops_early_and_restores_the_best_state(tmp_path):
    options = {'checkpoint': tmp_path / 'run', 'max_stale_validations': 2}
    model, history, snapshots = train_model(scores=[1, 3, float('nan'), 3, 9], **options)
    assert len(snapshots) == 4 and (history.best_index, history.best_score) == (1, 3)
    assert model.tangent.equal(snapshots[1]) and not model.training
    resumed, _, later_snapshots = train_model(scores=[], **options)
    assert resumed.tangent.equal(snapshots[1]) and not later_snapshots


def test_final_epochs_continue_from_the_best_state():
    model, starts = torch.nn.Linear(1, 1).requires_grad_(False), []

    def train_epoch(epoch):
        starts.append((epoch.is_final, epoch.index, model.bias.item()))
        model.bias += 1

    def validate():
        return -abs(model.bias.item() - 2)

    model.bias.zero_()
    train_module(Run('fit', ''), model, None, train_epoch, 9, validate, 1, 2, final_epoch_count=3)
    assert starts == [(False, i, i) for i in range(4)] + [(True, i, 2 + i) for i in range(3)]
    assert model.bias.item() == 5


def test_validates_at_the_interval_and_after_the_last_epoch():
    assert train_model(scores=[1, 2, 3], validation_interval=2)[1].scores == (None, 1, None, 2, 3)


def test_is_independent_of_the_callers_state():
    expected, random_state = train_model()[0].tangent, torch.get_rng_state()
    with torch.inference_mode(), torch.autocast('cpu'):
        assert train_model()[0].tangent.equal(expected)
    assert torch.get_rng_state().equal(random_state)


def test_reports_divergence_and_unusable_devices():
    with pytest.raises(FloatingPointError, match='epoch 1 has loss nan'):
        train_module(Run('fit', ''), torch.nn.Linear(1, 1), None, lambda _: torch.nan, 3)
    with pytest.raises(ValueError, match="device='cuda:99' is not available"):
        resolve_device('cuda:99')
