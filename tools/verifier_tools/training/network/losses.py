"""The network's loss. Log posteriors are [batch, frames, 2, phones]."""

import torch
from torch import Tensor
from torch.nn import functional

from verifier.acoustic.posteriors import FRAME_WEIGHT, LOG_ZERO

# Frame labels come from another aligner, so they weigh less than the transcript.
LABEL_WEIGHT = 0.2


def compute_loss(
    log_posteriors: Tensor,
    frame_labels: Tensor,
    transcripts: Tensor,
    lengths: Tensor,
    substitute_offsets: Tensor,
) -> Tensor:
    """Return nats per output frame, as the cross entropy against alignments and labels.

    `substitute_offsets`, [batch, positions, phones], are added to the logits in a position's
    frames: a transcript must exceed each of its near misses by that margin.
    """
    phone_count = log_posteriors.shape[3]
    by_position = compute_position_occupancy(log_posteriors, transcripts, lengths)
    target = sum_by_phone(by_position, transcripts, phone_count)
    target[:, :, 0] *= FRAME_WEIGHT
    target[:, :, 0] += LABEL_WEIGHT * functional.one_hot(frame_labels, phone_count)
    offsets = torch.einsum("pbt,bpq->btq", by_position[0], substitute_offsets)
    adjusted = (log_posteriors + offsets[:, :, None]).log_softmax(3)
    return -(adjusted * target).sum((2, 3)).mean()


def sum_by_phone(by_position: Tensor, transcripts: Tensor, phone_count: int) -> Tensor:
    """Return the occupancy of each output, [batch, frames, 2, phones], from that of positions."""
    phones = functional.one_hot(transcripts, phone_count).to(by_position.dtype)
    occupancy = torch.einsum("hpbt,bpq->bthq", by_position, phones).contiguous()
    occupancy[:, :, 1, 0] = occupancy[:, :, 0].sum(2) - occupancy[:, :, 1, 1:].sum(2)
    return occupancy


@torch.no_grad()
def compute_position_occupancy(
    log_posteriors: Tensor, transcripts: Tensor, lengths: Tensor
) -> Tensor:
    """Return [2, positions, batch, frames]: the posteriors that a phone covers or starts a frame.

    Forward-backward scores paths as `PhonePosteriors` does: a phone has one onset, at its first
    frame, and a silence has none. A transcript with more phones than there are frames gives zeros.
    """
    batch_size, frame_count = log_posteriors.shape[:2]
    frame, onset = log_posteriors.permute(2, 0, 3, 1)
    index = transcripts[:, :, None].expand(-1, -1, frame_count)
    weighted = FRAME_WEIGHT * frame.gather(1, index)
    # [position, batch, frames]. Frames s to e score entries[s] + cumulative[e].
    cumulative = (weighted + onset[:, :1]).cumsum(2).transpose(0, 1)
    entries = (weighted + onset.gather(1, index)).transpose(0, 1) - cumulative
    position_count = len(entries)
    # Column t scores the phones before a position over frames < t, or the others over frames >= t.
    shape = (2, position_count + 1, batch_size, frame_count + 1)
    forward, backward = entries.new_full(shape, float(LOG_ZERO))
    forward[0, :, 0] = 0
    is_end = torch.arange(position_count + 1, device=lengths.device)[:, None] == lengths
    backward[:, :, -1].masked_fill_(is_end, 0)
    for position in range(position_count):
        starts = (forward[position, :, :-1] + entries[position]).logcumsumexp(1)
        torch.add(starts, cumulative[position], out=forward[position + 1, :, 1:])
    for position in reversed(range(position_count)):
        ends = (backward[position + 1, :, 1:] + cumulative[position]).flip(1).logcumsumexp(1)
        torch.add(ends.flip(1), entries[position], out=backward[position, :, :-1])
    total = backward[0, :, :1]
    is_alignable = total > float(LOG_ZERO) / 2
    begins = (forward + backward - total)[:, :, :-1].clamp(max=0).exp() * is_alignable
    has_begun = begins.cumsum(2)
    return torch.stack([has_begun[:-1] - has_begun[1:], begins[:-1]])
