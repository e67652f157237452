"""Construction of the verdict: calibration, threshold, word confidences and ranking."""

from collections.abc import Mapping

from verifier.evidence import Evidence
from verifier.fixed_point import MIN_SCORE, compute_logistic
from verifier.scoring.fusion_set import FusionResult
from verifier.scoring.reasons import select_rejection_reason
from verifier.scoring.rescoring import CandidateList
from verifier.scoring.thresholds import ThresholdSettings
from verifier.verdict import CONFIDENCE_SCALE, Decision, Reason, ScoredText, Verdict


def decide_verdict(
    evidence: Evidence,
    fusion_result: FusionResult,
    settings: ThresholdSettings,
    identity: str,
    speech_level: float | None,
) -> Verdict:
    """Stage 8, before number grouping. `identity` is the model's."""
    score = settings.calibrate_score(fusion_result.raw_score)
    length_class = evidence.prosody_segmentation.structure.length_class
    threshold = settings.get_threshold(length_class, evidence.prosody.anti_model)
    decision = settings.make_decision(score, threshold)
    probability = compute_logistic(score)
    ranked = _rank_candidates(evidence, fusion_result.rescoring_weights, probability)
    best = ranked[0]
    if decision is Decision.REJECT:
        is_competitor_likely = best.text != evidence.hypothesis.text and best.confidence > 0.5
        reason = select_rejection_reason(evidence, is_competitor_likely)
    else:
        reason = Reason.MATCH if decision is Decision.ACCEPT else Reason.UNSURE
    # A word is at least as likely to be correct as the hypothesis; a single word equally likely.
    word_probabilities = [probability]
    if len(evidence.word_scores) > 1:
        word_scores = map(settings.calibrate_score, evidence.word_scores)
        word_probabilities = [max(compute_logistic(s), probability) for s in word_scores]
    pairs = zip(evidence.alignment.pronunciations, word_probabilities, strict=True)
    words = tuple([ScoredText(w.word, p / CONFIDENCE_SCALE, w.is_guessed) for w, p in pairs])
    return Verdict(
        decision, probability / CONFIDENCE_SCALE, score, threshold, reason, identity,
        words, best.text, best.confidence, ranked, speech_level=speech_level,
    )  # fmt: skip


def build_early_rejection(
    text: str, words: list[str], reason: Reason, settings: ThresholdSettings, identity: str
) -> Verdict:
    """Return the verdict for a hypothesis that cannot be scored."""
    scored_words = tuple(ScoredText(word, 0.0) for word in words)
    threshold = max(settings.get_threshold(0, 0), MIN_SCORE + 1)
    return Verdict(Decision.REJECT, 0.0, MIN_SCORE, threshold, reason, identity, scored_words, text)


def _rank_candidates(
    evidence: Evidence, weights: Mapping[str, int], probability: int
) -> tuple[ScoredText, ...]:
    ranked = [(evidence.hypothesis.text, probability)]
    if evidence.competitors:
        probabilities = CandidateList(evidence).distribute_probability(weights, probability)
        ranked += zip([c.text for c in evidence.competitors], probabilities, strict=False)
        ranked.sort(key=lambda pair: -pair[1])
    return tuple([ScoredText(text, p / CONFIDENCE_SCALE) for text, p in ranked])
