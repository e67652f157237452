"""Train the acoustic network on a GPU or the CPU, resuming from a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

from verifier import VerifierError
from verifier.storage.atomic import replace_atomically
from verifier_tools.training.network import losses
from verifier_tools.training.network.batches import BATCH_SIZE, ExampleSource, load_batches
from verifier_tools.training.network.layers import PhoneNet
from verifier_tools.training.network.muon import Muon
from verifier_tools.training.network.prior import PhonotacticPrior

WEIGHT_DECAY, MAX_GRADIENT_NORM = 0.05, 2.0
WARM_UP_UPDATES, DECAY_FRACTION = 100, 0.6
CHECKPOINT_UPDATES = 250

Stateful = torch.nn.Module | torch.optim.Optimizer


@dataclass(frozen=True)
class Schedule:
    update_count: int
    peak_learning_rate: float = 0.003
    batch_size: int = BATCH_SIZE
    # The fraction of the phonotactic prior that the loss excludes from the posteriors.
    prior_weight: float = 0.0

    def compute_learning_rate(self, update: int) -> float:
        """Return a linear warm-up, a plateau, then a linear decay towards zero."""
        decay = (1 - update / self.update_count) / DECAY_FRACTION
        return self.peak_learning_rate * min((update + 1) / WARM_UP_UPDATES, 1, decay)


def train_network(
    network: PhoneNet, source: ExampleSource, schedule: Schedule, checkpoint: Path | None
) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    # Without hardware support, bfloat16 is several times slower than single precision.
    has_bfloat16 = device.type == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16", False)
    parameters = list(network.to(device).train().parameters())
    optimisers: list[torch.optim.Optimizer] = [
        Muon([p for p in parameters if p.ndim == 4], WEIGHT_DECAY),
        torch.optim.AdamW([p for p in parameters if p.ndim < 4], fused=True),
    ]
    prior = PhonotacticPrior(source.phone_count).to(device)
    parts: list[Stateful] = [network, prior, *optimisers]
    first_update = _load_checkpoint(checkpoint, parts) if checkpoint and checkpoint.exists() else 0
    updates = range(first_update, schedule.update_count)
    batches = load_batches(source, updates, schedule.batch_size)
    progress = tqdm(updates, "network", updates.stop, initial=updates.start, mininterval=5)
    for update, batch in zip(progress, batches, strict=True):
        log_mel, labels, transcripts, lengths = (torch.from_numpy(a).to(device) for a in batch)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16):
            log_posteriors = network(log_mel)
        offsets = schedule.prior_weight * prior(transcripts)
        loss = losses.compute_loss(log_posteriors, labels, transcripts, lengths, offsets)
        network.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = schedule.compute_learning_rate(update)
            optimiser.step()
        if (update + 1) % CHECKPOINT_UPDATES == 0 or update + 1 == updates.stop:
            progress.set_postfix(loss=loss.item(), refresh=False)
            if checkpoint:
                with replace_atomically(checkpoint) as partial, partial.open("wb") as file:
                    torch.save([update + 1, *(part.state_dict() for part in parts)], file)
    network.cpu().eval()


def _load_checkpoint(checkpoint: Path, parts: Sequence[Stateful]) -> int:
    try:
        update_count, *states = torch.load(checkpoint, "cpu", weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    except Exception:  # torch's errors for a foreign or corrupt file share no narrower base.
        raise VerifierError(
            f"{checkpoint} is not a checkpoint of this network: move it away to start again"
        ) from None
    return int(update_count)
