"""The verdict's grammar fields: membership, interpretations, slots and the out-of-grammar rule."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.errors import GrammarError
from verifier.evidence import Evidence
from verifier.fixed_point import MIN_SCORE
from verifier.grammar.network import Parse
from verifier.text.pronouncer import Pronouncer
from verifier.verdict import MAX_RANKED, Decision, Reason, ScoredText, SlotValue, Verdict

# A competitor that scores within this many nats of the hypothesis fits the audio as well.
EQUAL_FIT_NATS = 2.0
# A rejection keeps its reason unless the offered reading is at least this probable.
MIN_OFFERED_CONFIDENCE = 0.5


def add_interpretations(
    verdict: Verdict, text: str, grammar: CompiledGrammar, pronouncer: Pronouncer
) -> Verdict:
    """`text` is the hypothesis. This follows number grouping, which can change `best`."""
    if grammar.is_unconstrained:
        return verdict
    parse = grammar.parse_text(text, pronouncer)
    if parse and parse.error:
        raise GrammarError(parse.error)
    best = parse if verdict.best == text else grammar.parse_text(verdict.best, pronouncer)
    has_slots = parse and isinstance(parse.value, dict)
    return replace(
        verdict,
        in_grammar=parse is not None,
        interpretation=parse and _copy_value(parse.value),
        best_interpretation=best and _copy_value(best.value),
        slots=_score_slots(verdict, parse, grammar, pronouncer) if parse and has_slots else (),
    )


def apply_out_of_grammar_rule(
    verdict: Verdict, evidence: Evidence, grammar: CompiledGrammar, pronouncer: Pronouncer
) -> Verdict:
    """Reject an out-of-grammar hypothesis if an in-grammar reading fits the audio as well.

    The offered reading receives the probability of the hypothesis in addition to its own.
    """
    score, text = evidence.alignment.score, evidence.hypothesis.text
    if grammar.contains_text(text, pronouncer):
        return verdict
    readings = (c for c in evidence.competitors if c.score > score - EQUAL_FIT_NATS)
    offered = next((c for c in readings if grammar.contains_text(c.text, pronouncer)), None)
    if offered is None:
        return verdict
    confidences = {candidate.text: candidate.confidence for candidate in verdict.ranked}
    confidence = verdict.confidence + confidences.pop(offered.text, 0)
    if verdict.decision is Decision.REJECT and (
        confidence < MIN_OFFERED_CONFIDENCE
        or (verdict.best == offered.text and offered.score > score + EQUAL_FIT_NATS)
    ):
        return verdict
    del confidences[text]
    others = [ScoredText(other, min(p, confidence)) for other, p in confidences.items()]
    ranked = (
        ScoredText(offered.text, confidence),
        *others[: MAX_RANKED - 2],
        ScoredText(text, 0.0),
    )
    return replace(
        verdict,
        decision=Decision.REJECT,
        reason=Reason.OUT_OF_GRAMMAR,
        confidence=0.0,
        score=MIN_SCORE,
        threshold=max(verdict.threshold, MIN_SCORE + 1),
        best=offered.text,
        best_confidence=confidence,
        ranked=ranked,
    )


def _score_slots(
    verdict: Verdict, parse: Parse, grammar: CompiledGrammar, pronouncer: Pronouncer
) -> tuple[SlotValue, ...]:
    """A slot is as probable as its least probable word, unless competitors give it another value.

    If its words are unknown, it has the confidence of the whole hypothesis.
    """
    spoken_text = " ".join([word.text for word in verdict.words])
    spoken = grammar.parse_text(spoken_text, pronouncer)
    is_aligned = len(pronouncer.tokenise_text(spoken_text)) == len(verdict.words)
    sources = spoken.slot_sources if spoken and spoken.value == parse.value and is_aligned else {}
    candidates = [
        (other.value, candidate.confidence)
        for candidate in verdict.ranked
        if (other := grammar.parse_text(candidate.text, pronouncer))
    ]
    slots = []
    for name, value in parse.value.items():
        confidence = min([verdict.words[i].confidence for i in sources.get(name, ())], default=0.0)
        opposed = sum([p for v, p in candidates if not isinstance(v, dict) or v.get(name) != value])
        confidence = max(verdict.confidence, min(confidence, 1 - opposed))
        slots.append(SlotValue(name, _copy_value(value), confidence))
    return tuple(slots)


def _copy_value(value: Any) -> Any:
    """Parses are cached, so a verdict must not share a mutable value with one."""
    return deepcopy(value) if isinstance(value, dict | list) else value
