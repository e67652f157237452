import multiprocessing
import tempfile
from itertools import combinations, pairwise

import numpy as np
import pytest

from verifier import VerifierError
from verifier.acoustic.onnx_backend import OnnxAcousticModel

pytest.importorskip("torch", reason="needs the 'network' extra")

import torch

from verifier_tools.augmentation.examples import Example
from verifier_tools.training.network import (
    batches,
    export,
    layers,
    losses,
    muon,
    prior,
    restore,
    train,
)


class BandExamples:
    """Examples in which phone p has high energy in band 8p."""

    phone_count = 4

    def __init__(self, max_examples=np.inf):
        self.remaining_count = max_examples

    def sample(self, shard_index, rng, is_strong):
        self.remaining_count -= 1
        if self.remaining_count < 0:
            raise OSError("stopped")
        phones = rng.permutation(4)
        log_mel = rng.normal(-8, 1, (16, 32)).astype(np.float32)
        log_mel[np.arange(16), phones.repeat(4) * 8] += 8
        return Example(log_mel, phones.repeat(2), phones.tolist())


def compute_brute_force_log_likelihood(scores, phones):
    frame_scores, onset = scores.unbind(1)
    paths = [
        sum(
            0.3 * frame_scores[step, phone] + onset[step, phone if step == start else 0]
            for phone, (start, end) in zip(phones, pairwise([0, *cuts, len(scores)]), strict=True)
            for step in range(start, end)
        )
        for cuts in combinations(range(1, len(scores)), len(phones) - 1)
    ]
    return torch.stack(paths).logsumexp(0)


@pytest.mark.parametrize("logit_scale", [1, 30])
def test_occupancy_matches_brute_force_gradient(logit_scale):
    logits = logit_scale * torch.randn(2, 6, 2, 3, generator=torch.manual_seed(0))
    scores = logits.log_softmax(3).requires_grad_()
    log_likelihood = sum(map(compute_brute_force_log_likelihood, scores, [[0, 2, 1], [1, 1]]))
    expected = torch.autograd.grad(log_likelihood, scores)[0] / torch.tensor([[0.3], [1]])
    padded, lengths = torch.tensor([[0, 2, 1, 0], [1, 1, 0, 0]]), torch.tensor([3, 2])
    by_position = losses.compute_position_occupancy(scores, padded, lengths)
    actual = losses.sum_by_phone(by_position, padded, 3)
    assert actual.numpy() == pytest.approx(expected.numpy(), abs=1e-4)


def test_unalignable_transcript_has_zero_occupancy():
    scores, phones = torch.zeros(1, 8, 2, 3).log_softmax(3), torch.ones(1, 9, dtype=int)
    by_position = losses.compute_position_occupancy(scores, phones, torch.tensor([9]))
    assert not losses.sum_by_phone(by_position, phones, 3).any()


def test_prior_gives_log_odds_of_substitutes_in_context():
    phonotactic_prior = prior.PhonotacticPrior(5)
    transcripts = torch.tensor([[1, 2, 0]] * 899 + [[1, 3, 0]] * 99)
    log_odds = phonotactic_prior(transcripts)
    smoothing = prior.SMOOTHING_FRACTION * 1003 / 5
    expected = np.log((900 + smoothing) / (100 + smoothing))
    assert log_odds[-1, 1, 2] == pytest.approx(expected) == -log_odds[0, 1, 3]
    assert not log_odds[0, 1, :3].any()  # Silence, the previous phone and the phone itself.
    assert not log_odds[:, 2].any()


@pytest.mark.parametrize(("prior_weight", "expected_log_odds"), [(0, np.log(3)), (1, 0.05)])
def test_prior_weight_excludes_phone_frequency_from_posteriors(prior_weight, expected_log_odds):
    """Phones 1 and 2 have identical inputs, and phone 1 is three times as frequent."""
    transcripts, lengths = torch.tensor([[1]] * 300 + [[2]] * 100), torch.ones(400, dtype=int)
    offsets = prior_weight * prior.PhonotacticPrior(3)(transcripts)
    logits = torch.zeros(2, 3, requires_grad=True)
    optimiser = torch.optim.SGD([logits], 2)
    for _ in range(150):
        optimiser.zero_grad()
        log_posteriors = logits.log_softmax(1).expand(400, 1, 2, 3)
        losses.compute_loss(log_posteriors, transcripts, transcripts, lengths, offsets).backward()
        optimiser.step()
    log_odds = (logits[:, 1] - logits[:, 2]).tolist()
    assert log_odds == pytest.approx([expected_log_odds] * 2, abs=0.06)


@pytest.mark.parametrize("update_count", [1, 2, 9, 8000])
def test_learning_rate_is_always_positive(update_count):
    rates = list(map(train.Schedule(update_count).compute_learning_rate, range(update_count)))
    assert 0 < min(rates) <= max(rates) <= 0.003


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalised_singular_values_are_near_one(shape):
    matrices = torch.randn(3, *shape, generator=torch.manual_seed(0)) * (torch.rand(shape[1]) + 0.2)
    singular_values = torch.linalg.svdvals(muon.orthogonalise_matrices(matrices))
    assert singular_values.numpy() == pytest.approx(1, abs=0.35)


def train_tiny_network(source, update_count, checkpoint):
    torch.manual_seed(0)
    network = layers.PhoneNet(4, layers.Architecture((4, 4, 8), 16, ((1, 2),)))
    schedule = train.Schedule(update_count, 0.03, prior_weight=0.6)
    train.train_network(network, source, schedule, checkpoint)
    return network


@pytest.mark.slow
def test_network_learns_frame_labels_and_leaves_no_process(tmp_path):
    children = set(multiprocessing.active_children())
    network = train_tiny_network(BandExamples(), 100, tmp_path / "checkpoint")
    assert set(multiprocessing.active_children()) == children
    example = BandExamples().sample(0, np.random.default_rng(9999), False)
    recognised = network(torch.from_numpy(example.log_mel)[None])[0, :, 0].argmax(1)
    assert recognised.tolist() == example.frame_labels.tolist()


@pytest.mark.slow
def test_resumed_training_matches_uninterrupted_training(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "CHECKPOINT_UPDATES", 2)
    monkeypatch.setattr(batches, "count_loader_workers", lambda: 1)
    uninterrupted = train_tiny_network(BandExamples(), 5, tmp_path / "whole")
    with pytest.raises(OSError, match="stopped"):
        train_tiny_network(BandExamples(3 * batches.BATCH_SIZE), 5, tmp_path / "parts")
    assert torch.load(tmp_path / "parts")[0] == 2
    resumed = train_tiny_network(BandExamples(), 5, tmp_path / "parts")
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


def test_batches_load_when_temporary_path_exceeds_socket_limit(tmp_path, monkeypatch):
    (directory := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    (batch,) = batches.load_batches(BandExamples(), range(1), 3)
    assert batch.log_mel.shape == (3, 16, 32)
    assert all(isinstance(array, np.ndarray) for array in batch)


def test_foreign_checkpoint_is_rejected_and_preserved(tmp_path):
    (tmp_path / "notes").write_text("not weights")
    with pytest.raises(VerifierError, match="notes is not a checkpoint"):
        train_tiny_network(BandExamples(), 1, tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "not weights"


@pytest.mark.parametrize("frame_count", [2, 15, 16])
@pytest.mark.slow
def test_int8_export_and_restored_network_match_torch(frame_count):
    torch.manual_seed(0)
    network = layers.PhoneNet(4, layers.SMALL)
    log_mel = BandExamples().sample(0, np.random.default_rng(0), True).log_mel
    batch = torch.from_numpy(log_mel)[None]
    for _ in range(40):  # converges the batch-norm statistics
        network(batch)
    expected = network.eval()(batch[:, :frame_count])[0].detach().numpy()
    section = export.export_int8_onnx(network, [log_mel[:frame_count]])
    actual = OnnxAcousticModel(section, 4).compute_log_posteriors(log_mel[:frame_count])
    assert actual.transpose(2, 0, 1) == pytest.approx(expected, abs=0.25)
    restored = restore.restore_network(section, batch)(batch[:, :frame_count])
    assert restored[0].detach().numpy() == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize("weight", [0, 1])
def test_blend_at_either_end_equals_one_network(weight):
    torch.manual_seed(0)
    networks = [layers.PhoneNet(4, layers.Architecture((4, 4, 8), 16, ((1, 2),))) for _ in range(2)]
    log_mel = torch.randn(2, 16, 32)
    for network in networks:
        network(log_mel)  # moves the batch-norm statistics
    expected = networks[weight].eval()(log_mel)
    layers.blend_networks(*(network.eval() for network in networks), weight)
    torch.testing.assert_close(networks[0](log_mel), expected, atol=1e-3, rtol=0)
