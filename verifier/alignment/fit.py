"""Per-phone acoustic costs of a forced alignment."""

import numpy as np

from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.segments import PhoneticStructure
from verifier.alignment.viterbi import ForcedAlignment
from verifier.text.language import SILENCE
from verifier.units import Floats

MISMATCH_COST, ONSET_COST, FRAME_COST, PHONE_LOOP_COST, INSERTION_COST = range(5)


class AlignmentFit:
    """Costs are non-negative, in nats. `phone_costs` has a column per phone, and these rows:

    MISMATCH_COST: the phone loop's score minus that of the aligned path.
    ONSET_COST: the negative log posterior of the phone's onset.
    FRAME_COST: the mean negative log posterior of the phone's frames.
    PHONE_LOOP_COST: the phone loop's negated score, which is high where no phone matches.
    INSERTION_COST: the negative log posterior that no other phone starts within the phone.
    `gap_costs` is the mismatch cost of the silence before each phone, and after the last.
    """

    def __init__(
        self, posteriors: PhonePosteriors, alignment: ForcedAlignment, structure: PhoneticStructure
    ) -> None:
        phones, frame_count = structure.phones, posteriors.frame_count
        self._edges = np.empty(2 * len(phones) + 2, np.intp)
        self._edges[0], self._edges[-1] = 0, frame_count
        self._edges[1:-1:2], self._edges[2:-1:2] = alignment.starts, alignment.ends
        lengths = self._edges[1:] - self._edges[:-1]
        starts, self.phone_durations = self._edges[1:-1:2], lengths[1::2]
        labels = np.zeros(len(lengths), np.intp)
        labels[1::2] = phones
        self.path = labels.repeat(lengths)
        path_indices = self.path * frame_count + np.arange(frame_count)
        # The padding column allows an empty final segment.
        tracks = np.zeros((5, frame_count + 1), np.float32)
        tracks[MISMATCH_COST, :-1] = posteriors.self_loop_scores.take(path_indices)
        tracks[FRAME_COST, :-1] = posteriors.frame_log_posteriors.take(path_indices)
        tracks[PHONE_LOOP_COST, :-1] = posteriors.phone_loop_scores
        tracks[INSERTION_COST, :-1] = posteriors.onset_log_posteriors[SILENCE]
        onset_indices = path_indices[starts]
        tracks[MISMATCH_COST, starts] = posteriors.onset_scores.take(onset_indices)
        tracks[INSERTION_COST, starts] = 0
        sums = -np.add.reduceat(tracks, self._edges[:-1], 1)
        self.gap_costs: Floats = sums[MISMATCH_COST, ::2] * (lengths[::2] > 0)
        self.phone_costs: Floats = sums[:, 1::2]
        self.phone_costs[ONSET_COST] = -posteriors.onset_log_posteriors.take(onset_indices)
        self.phone_costs[FRAME_COST] /= self.phone_durations
        self.total_costs: list[float] = np.add.reduce(self.phone_costs, 1).tolist()
        self.max_costs: list[float] = np.maximum.reduce(self.phone_costs, 1).tolist()
        self.extra_speech_cost: float = sum(self.gap_costs.tolist())

    def compute_phone_means(self, track: Floats) -> Floats:
        """Average `track`, one value per output frame, over each phone."""
        sums = np.add.reduceat(np.append(track, 0), self._edges[:-1])
        return np.asarray(sums[1::2] / self.phone_durations)
