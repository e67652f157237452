"""Rescoring of the hypothesis and its competitors with trained integer weights."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property

from verifier.alignment.segments import Segmentation, to_segmentation
from verifier.alignment.viterbi import align_pronunciations
from verifier.competitors.search import Competitor
from verifier.evidence import Evidence
from verifier.fixed_point import SCORE_UNITS_PER_NAT, compute_softmax
from verifier.prosody import nuclei
from verifier.prosody.durations import find_duration_outliers
from verifier.verdict import CONFIDENCE_SCALE, MAX_RANKED

WEIGHT_BITS = 10
# Jones's score threshold and top-i limit: the candidates outside them are not aligned.
ALIGNMENT_BEAM_NATS = 2.0
MAX_ALIGNED_CANDIDATES = 3
# Score differences beyond this many nats are compressed logarithmically.
SCORE_GAP_SCALE = 6.0
# The length term is linear, so without a bound it would outweigh any compressed score gap.
MAX_PHONE_COUNT_GAP = 8


class CandidateList:
    """The hypothesis and its best competitors. Score lists end with the null candidate."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence: Evidence = evidence
        alignment = evidence.alignment
        hypothesis = Competitor(evidence.hypothesis.text, alignment.pronunciations, alignment.score)
        self.candidates: list[Competitor] = [hypothesis, *evidence.competitors[: MAX_RANKED - 1]]
        self._best_index = int(self.candidates[1].score > hypothesis.score)
        self._best_score: float = self.candidates[self._best_index].score
        self._phone_strings: list[bytes] = [
            b"".join([word.phones for word in c.pronunciations]) for c in self.candidates
        ]

    def compute_scores(self, weights: Mapping[str, int]) -> list[int]:
        """Return weighted sums of terms (1/256), relative to the acoustically best candidate."""
        scores, null_score = [0] * len(self.candidates), 0
        for name, weight in weights.items():
            if name in _NULL_TERMS:
                null_score += weight * int(SCORE_UNITS_PER_NAT * _NULL_TERMS[name](self))
            else:
                for index, value in enumerate(_CANDIDATE_TERMS[name](self)):
                    scores[index] += weight * int(SCORE_UNITS_PER_NAT * value)
        return [score - scores[self._best_index] for score in scores] + [null_score]

    def distribute_probability(self, weights: Mapping[str, int], probability: int) -> list[int]:
        """Return the competitors' probabilities, given the hypothesis's (all in 1/65,536)."""
        scores = [score >> WEIGHT_BITS for score in self.compute_scores(weights)[1:]]
        return compute_softmax(scores, CONFIDENCE_SCALE - 1 - probability)[:-1]

    def _compute_acoustic_gaps(self) -> list[float]:
        scale = SCORE_GAP_SCALE
        return [scale * math.asinh((c.score - self._best_score) / scale) for c in self.candidates]

    def _compute_length_gaps(self) -> list[int]:
        best_length, limit = len(self._phone_strings[self._best_index]), MAX_PHONE_COUNT_GAP
        return [
            max(-limit, min(len(string) - best_length, limit)) for string in self._phone_strings
        ]

    def _compare_nuclei(self, compute_distance: Callable[[bytes, bytes], int]) -> list[int]:
        language = self._evidence.language
        recognised = nuclei.to_nucleus_pattern(language, self._evidence.recognised_phones)
        patterns = [nuclei.to_nucleus_pattern(language, phones) for phones in self._phone_strings]
        return [compute_distance(recognised, pattern) for pattern in patterns]

    def _compute_decoder_gaps(self) -> list[float]:
        """Return the gaps to the best N-best score, compressed because decoders' scales differ."""
        scores = self._evidence.hypothesis.collect_nbest_scores()
        highest, lowest = max(scores.values(), default=0), min(scores.values(), default=0)
        return [-math.log1p(highest - scores.get(c.text, lowest)) for c in self.candidates]

    @cached_property
    def _violation_counts(self) -> list[tuple[int, int]]:
        """The terms that require an alignment. Unaligned candidates get the maximum."""
        evidence, counts = self._evidence, {}
        min_score = self._best_score - ALIGNMENT_BEAM_NATS
        in_beam = [c for c in self.candidates if c.score > min_score][:MAX_ALIGNED_CANDIDATES]
        for candidate in in_beam if len(in_beam) > 1 else ():
            if candidate is self.candidates[0]:
                counts[candidate] = self._count_violations(evidence.segmentation)
            elif alignment := align_pronunciations(evidence.posteriors, candidate.pronunciations):
                segmentation = to_segmentation(evidence.language, alignment)
                counts[candidate] = self._count_violations(segmentation)
        max_counts = max(counts.values(), default=(0, 0))
        return [counts.get(candidate, max_counts) for candidate in self.candidates]

    def _count_violations(self, segments: Segmentation) -> tuple[int, int]:
        evidence = self._evidence
        return (
            nuclei.count_words_without_nucleus(evidence.language, evidence.posteriors, segments),
            int(find_duration_outliers(evidence.tables, segments).sum()),
        )


# The term names are stored keys.
_JONES_TERMS: dict[str, Callable[[CandidateList], list[int]]] = {
    "nuclei": lambda c: c._compare_nuclei(nuclei.compute_pattern_distance),
    "merged_nuclei": lambda c: c._compare_nuclei(nuclei.compute_merged_pattern_distance),
    "words_without_nucleus": lambda c: [count for count, _ in c._violation_counts],
    "durations_out_of_limits": lambda c: [count for _, count in c._violation_counts],
}
_CANDIDATE_TERMS: dict[str, Callable[[CandidateList], list[float] | list[int]]] = {
    "phone_score": CandidateList._compute_acoustic_gaps,
    "phones": CandidateList._compute_length_gaps,
    "is_hypothesis": lambda c: [1] + [0] * (len(c.candidates) - 1),
    "decoder_score": CandidateList._compute_decoder_gaps,
    **_JONES_TERMS,
}
_NULL_TERMS: dict[str, Callable[[CandidateList], float]] = {
    "nothing": lambda c: 1,
    "nothing_by_mismatch": lambda c: math.log1p(abs(c._best_score)),
    "nothing_by_length": lambda c: math.log1p(len(c._evidence.recognised_phones)),
}
TERMS = (*_CANDIDATE_TERMS, *_NULL_TERMS)
JONES_TERMS = tuple(_JONES_TERMS)
