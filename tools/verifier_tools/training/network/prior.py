"""The phonotactic prior of the training transcripts, by which the loss weights near misses."""

import torch
from torch import Tensor, nn

# Added to each count, as a fraction of its context's mean count, so that offsets are bounded.
SMOOTHING_FRACTION = 0.1


class PhonotacticPrior(nn.Module):
    """Running counts of each phone between each pair of adjacent phones."""

    counts: Tensor  # [previous phone, next phone, phone]

    def __init__(self, phone_count: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.ones((phone_count,) * 3, dtype=torch.int64))

    def forward(self, transcripts: Tensor) -> Tensor:
        """Count `transcripts`, and return the log odds of each substitute against each phone.

        The result is [batch, positions, phones]. It is zero for silence, at a silence, and for the
        adjacent phones, which compete for a boundary and are not substitutes.
        """
        padded = nn.functional.pad(transcripts, (1, 1))
        previous, following, is_speech = padded[:, :-2], padded[:, 2:], transcripts > 0
        phone_count = len(self.counts)
        indices = (previous * phone_count + following) * phone_count + transcripts
        self.counts.view(-1).index_add_(0, indices.flatten(), is_speech.flatten().long())
        counts = self.counts[previous, following].float()
        log_counts = (counts + SMOOTHING_FRACTION * counts.mean(2, keepdim=True)).log()
        log_odds = log_counts - log_counts.gather(2, transcripts[:, :, None])
        excluded = torch.stack([previous, following, torch.zeros_like(previous)], 2)
        return log_odds.scatter(2, excluded, 0) * is_speech[:, :, None]
