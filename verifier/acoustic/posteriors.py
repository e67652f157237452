"""Phone posteriors per 20 ms output frame, and the path scores derived from them."""

from functools import cached_property

import numpy as np

from verifier.text.language import SILENCE
from verifier.units import Flags, Floats

# The weight of the frame log posteriors relative to the onset log posteriors.
FRAME_WEIGHT = 0.3
# Bounds the cost of a single frame, in nats.
LOG_FLOOR = -14.0
LOG_ZERO = np.float32(-1e9)


class PhonePosteriors:
    """Arrays are [phones, output frames], in nats. Path scores are relative to the phone loop.

    frame_log_posteriors[p, t]: log probability that frame t belongs to phone p.
    onset_log_posteriors[p, t]: log probability that p starts at t; row 0, that no phone starts.
    phone_loop_scores[t]: the best score at t over all phones, with no lexical constraint.
    cumulative_scores[p, t]: the sum of p's self-loop scores over frames 0 to t - 1.
    entry_scores: p over frames s to e - 1 scores entry_scores[p, s] + cumulative_scores[p, e].
    """

    def __init__(
        self, frame_log_posteriors: Floats, onset_log_posteriors: Floats | None = None
    ) -> None:
        self.has_onsets = onset_log_posteriors is not None
        if onset_log_posteriors is None:
            onset_log_posteriors = np.zeros_like(frame_log_posteriors)
        self.frame_log_posteriors = frame_log_posteriors
        self.onset_log_posteriors = onset_log_posteriors
        self.frame_count: int = frame_log_posteriors.shape[1]
        weighted = frame_log_posteriors * np.float32(FRAME_WEIGHT)
        self.self_loop_scores = weighted + onset_log_posteriors[SILENCE]
        self.onset_scores = weighted + onset_log_posteriors
        best_scores = np.maximum(self.self_loop_scores, self.onset_scores)
        self.phone_loop_scores = np.maximum.reduce(best_scores)
        self.self_loop_scores -= self.phone_loop_scores
        self.onset_scores -= self.phone_loop_scores
        self.cumulative_scores = np.zeros((len(weighted), self.frame_count + 1), np.float32)
        np.add.accumulate(self.self_loop_scores, axis=1, out=self.cumulative_scores[:, 1:])
        self.entry_scores = self.onset_scores - self.cumulative_scores[:, 1:]

    def mask_frames(self, is_masked: Flags) -> "PhonePosteriors":
        """Return a copy in which the output frames that `is_masked` selects are silence."""
        silence = np.full((len(self.frame_log_posteriors), 1), LOG_FLOOR, np.float32)
        silence[SILENCE] = 0
        onsets = np.where(is_masked, silence, self.onset_log_posteriors)
        frames = np.where(is_masked, silence, self.frame_log_posteriors)
        return PhonePosteriors(frames, onsets if self.has_onsets else None)

    def decode_phone_loop(self, start: int = 0, end: int | None = None) -> bytes:
        """Return the non-silence phones that start in output frames `start` to `end` - 1."""
        return bytes(self._phone_loop_onsets[start:end]).replace(bytes([SILENCE]), b"")

    @cached_property
    def _phone_loop_onsets(self) -> list[int]:
        posteriors = self.onset_log_posteriors if self.has_onsets else self.frame_log_posteriors
        best_phones = posteriors.argmax(axis=0)
        onsets = best_phones.copy()
        onsets[1:] *= best_phones[1:] != best_phones[:-1]
        if not self.has_onsets:
            # Frame posteriors are noisy, so a phone has a minimum duration of two frames.
            onsets[:-1] *= best_phones[1:] == best_phones[:-1]
        phones: list[int] = onsets.tolist()
        return phones
