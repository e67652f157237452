"""The fusions of a model's `fusion` section, and their application to evidence."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from verifier.cues import CUES, compute_cues
from verifier.cues.words import WORD_CUES
from verifier.evidence import Evidence
from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.scoring.fusion import MAX_WEIGHT, Fusion
from verifier.scoring.rescoring import TERMS
from verifier.storage.sections import parse_integers
from verifier.units import Ints

# The score of a multi-word hypothesis exceeds its lowest word score by at most this margin.
MAX_WORD_SCORE_MARGIN = SCORE_UNITS_PER_NAT


class UtteranceFusions:
    """The utterance-level fusions and rescoring weights for one source of hypotheses."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.alone, self.with_competitors = Fusion(fields["alone"]), Fusion(fields["with_rivals"])
        if unknown := {*self.alone.cue_names, *self.with_competitors.cue_names} - CUES.keys():
            raise ValueError(f"this release has no cue '{min(unknown)}'")
        weights = parse_integers([fields["rescoring"][t] for t in TERMS], [len(TERMS)], MAX_WEIGHT)
        # A term with zero weight is never computed.
        self.rescoring_weights = {t: int(w) for t, w in zip(TERMS, weights, strict=True) if w}


class FusionSet:
    def __init__(self, fields: Mapping[str, Any]) -> None:
        # The word fusion of an earlier model lacks the last cue.
        if tuple(fields["word"]["cues"]) not in (WORD_CUES, WORD_CUES[:-1]):
            raise ValueError("the word fusion's cues differ from this release's word cues")
        self.word, self.default = Fusion(fields["word"]), UtteranceFusions(fields)
        self.decoders = {name: UtteranceFusions(f) for name, f in fields["decoders"].items()}

    def list_fusions(self) -> list[Fusion]:
        """Return every fusion, in the order of the stored self-test vectors."""
        sources = [self.default, *self.decoders.values()]
        return [self.word] + [f for s in sources for f in (s.alone, s.with_competitors)]


class FusionResult(NamedTuple):
    fusion: Fusion
    cue_values: list[float]  # in the order of `fusion.cue_names`
    quantised_cues: Ints
    raw_score: int  # 1/256 nat, before the context's calibration
    rescoring_weights: Mapping[str, int]


def score_evidence(evidence: Evidence, fusions: FusionSet) -> FusionResult:
    """Stage 7. Only the cues that the selected fusion names are computed."""
    source = fusions.default
    if evidence.hypothesis.confidence is not None:
        source = fusions.decoders.get(evidence.hypothesis.decoder, source)
    fusion = source.with_competitors if evidence.competitors else source.alone
    cue_values = compute_cues(evidence, fusion.cue_names)
    quantised_cues = fusion.quantise_cues(cue_values)
    score = int(fusion.compute_scores(quantised_cues))
    if len(evidence.word_scores) > 1:
        score = min(score, min(evidence.word_scores) + MAX_WORD_SCORE_MARGIN)
    return FusionResult(fusion, cue_values, quantised_cues, score, source.rescoring_weights)
