"""Wire encodings of Hypothesis and Verdict."""

import json
from collections.abc import Sequence
from dataclasses import replace
from struct import Struct
from typing import Any

from firmware_bridge.protocol import messages
from firmware_bridge.protocol.messages import I32, U8, U16, FieldReader, pack_text
from verifier.hypothesis import Alternative, Hypothesis, Phone, Word
from verifier.verdict import CONFIDENCE_SCALE, Decision, Reason, ScoredText, SlotValue, Verdict

MILLISECONDS_PER_SECOND = 1000
CONFIDENCE_DIGITS, SCORE_DIGITS = 4, 2
I32_MAX = (1 << 31) - 1

# A value's wire code is its index.
DECISIONS = (Decision.REJECT, Decision.ACCEPT, Decision.CONFIRM)
REASONS = (
    None,
    Reason.MATCH,
    Reason.UNSURE,
    Reason.NO_SPEECH,
    Reason.TONE,
    Reason.TOO_NOISY,
    Reason.WORDS_MISMATCH,
    Reason.EXTRA_SPEECH,
    Reason.RIVAL_BETTER,
    Reason.TOO_SHORT,
    Reason.EMPTY_AUDIO,
    Reason.EMPTY_HYPOTHESIS,
    Reason.UNKNOWN_WORD,
    Reason.NO_PHONE_TIMES,
    Reason.GROUPING_ONLY,
    Reason.ECHO,
    Reason.UNKNOWN_SYMBOL,
    Reason.OUT_OF_GRAMMAR,
)
# What a client that does not set EXTENDED_FLAG gets in place of the reasons that it lacks.
BASIC_REASONS = {
    Reason.ECHO: Reason.NO_SPEECH,
    Reason.UNKNOWN_SYMBOL: Reason.UNKNOWN_WORD,
    Reason.OUT_OF_GRAMMAR: Reason.RIVAL_BETTER,
}
IN_GRAMMAR_VALUES = (None, True, False)
# Accept flag, decision, reason, confidence, best confidence, score, threshold.
_VERDICT_FIELDS = Struct("<BBBHHhh")

WireItem = tuple[str, float | None, float | None, float | None]  # text, start, end, score


def quantise_item(item: WireItem, score_digits: int = CONFIDENCE_DIGITS) -> tuple[int, list[int]]:
    """Return the presence mask and integer start, end and score, rounded as in scoring."""
    presence_mask = sum(1 << bit for bit, value in enumerate(item[1:]) if value is not None)
    start, end, score = (value or 0 for value in item[1:])
    scaled_score = round(score, score_digits) * 10**score_digits
    scaled = start * MILLISECONDS_PER_SECOND, end * MILLISECONDS_PER_SECOND, scaled_score
    return presence_mask, [round(max(-I32_MAX, min(I32_MAX, value))) for value in scaled]


def pack_hypothesis(hypothesis: Hypothesis) -> bytes:
    words = [
        _pack_item((word.word, word.start, word.end, word.confidence))
        + _pack_list([_pack_item((p.phone, p.start, p.end, None)) for p in word.phones])
        for word in hypothesis.words
    ]
    nbest = [_pack_item((a.text, None, None, a.score), SCORE_DIGITS) for a in hypothesis.nbest]
    utterance = _pack_item((hypothesis.text, None, None, hypothesis.confidence))
    return pack_text(hypothesis.decoder) + utterance + _pack_list(words) + _pack_list(nbest)


def read_hypothesis(reader: FieldReader) -> Hypothesis:
    decoder = reader.read_text()
    text, _, _, confidence = _read_item(reader)
    words = [Word(*_read_item(reader), _read_phones(reader)) for _ in _read_list_range(reader)]
    items = [_read_item(reader, SCORE_DIGITS) for _ in _read_list_range(reader)]
    nbest = tuple([Alternative(item_text, score) for item_text, _, _, score in items])
    return Hypothesis(text, tuple(words), nbest, confidence, decoder)


def pack_verdict(verdict: Verdict, flags: int) -> bytes:
    """`flags` are the request's."""
    is_brief, is_extended = flags & messages.BRIEF_FLAG, flags & messages.EXTENDED_FLAG
    reason = verdict.reason if is_extended else BASIC_REASONS.get(verdict.reason, verdict.reason)
    fields = _VERDICT_FIELDS.pack(
        verdict.accepted,
        DECISIONS.index(verdict.decision),
        REASONS.index(reason),
        round(verdict.confidence * CONFIDENCE_SCALE),
        round(verdict.best_confidence * CONFIDENCE_SCALE),
        verdict.score,
        verdict.threshold,
    )
    confidences = _pack_list([_pack_confidence(word.confidence) for word in verdict.words])
    parts = [fields, pack_text(verdict.model), confidences]
    parts += pack_text(verdict.digits), pack_text(verdict.best)
    if not is_brief:
        ranked = [pack_text(r.text) + _pack_confidence(r.confidence) for r in verdict.ranked]
        parts += [pack_text(word.text) for word in verdict.words]
        parts += _pack_list(ranked), _pack_list([pack_text(group) for group in verdict.groups])
    if is_extended:
        parts.append(pack_text(verdict.number))
        parts += () if is_brief else _pack_details(verdict)
    return b"".join(parts)


def _pack_details(verdict: Verdict) -> list[bytes]:
    slots = [
        pack_text(slot.name) + _pack_json(slot.value) + _pack_confidence(slot.confidence)
        for slot in verdict.slots
    ]
    return [
        pack_text(verdict.detail),
        _pack_json(verdict.interpretation),
        _pack_json(verdict.best_interpretation),
        U8.pack(IN_GRAMMAR_VALUES.index(verdict.in_grammar)),
        messages.pack_level(verdict.speech_level),
        bytes(word.is_guessed for word in verdict.words),
        _pack_list(slots),
    ]


def read_verdict(reader: FieldReader) -> Verdict:
    """Read a verdict that is not brief."""
    accept, decision, code, confidence, best, score, threshold = reader.unpack(_VERDICT_FIELDS)
    reason = REASONS[code] if code < len(REASONS) else None
    if reason is None or decision >= len(DECISIONS) or accept != (decision == 1):
        raise messages.MalformedMessageError(f"bad verdict: {accept=}, {decision=}, reason={code}")
    model = reader.read_text()
    word_confidences = [_read_confidence(reader) for _ in _read_list_range(reader)]
    verdict = Verdict(  # the text fields are read in wire order
        decision=DECISIONS[decision],
        confidence=confidence / CONFIDENCE_SCALE,
        score=score,
        threshold=threshold,
        reason=reason,
        model=model,
        digits=reader.read_text(),
        best=reader.read_text(),
        best_confidence=best / CONFIDENCE_SCALE,
        words=tuple(ScoredText(reader.read_text(), value) for value in word_confidences),
        ranked=tuple(
            ScoredText(reader.read_text(), _read_confidence(reader))
            for _ in _read_list_range(reader)
        ),
        groups=tuple(reader.read_text() for _ in _read_list_range(reader)),
    )
    return verdict if reader.is_exhausted else _read_details(reader, verdict)


def _read_details(reader: FieldReader, verdict: Verdict) -> Verdict:
    return replace(
        verdict,
        number=reader.read_text(),
        detail=reader.read_text(),
        interpretation=_read_json(reader),
        best_interpretation=_read_json(reader),
        in_grammar=IN_GRAMMAR_VALUES[min(reader.read_integer(U8), 2)],
        speech_level=messages.read_level(reader),
        words=tuple(replace(w, is_guessed=bool(reader.read_integer(U8))) for w in verdict.words),
        slots=tuple(
            SlotValue(reader.read_text(), _read_json(reader), _read_confidence(reader))
            for _ in _read_list_range(reader)
        ),
    )


def _pack_json(value: Any) -> bytes:
    return pack_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _read_json(reader: FieldReader) -> Any:
    try:
        return json.loads(reader.read_text())
    except (ValueError, RecursionError) as error:
        raise messages.MalformedMessageError(f"verdict field is not JSON: {error}") from None


def _pack_item(item: WireItem, score_digits: int = CONFIDENCE_DIGITS) -> bytes:
    presence_mask, values = quantise_item(item, score_digits)
    fields = [I32.pack(value) for bit, value in enumerate(values) if presence_mask >> bit & 1]
    return pack_text(item[0]) + U8.pack(presence_mask) + b"".join(fields)


def _read_item(reader: FieldReader, score_digits: int = CONFIDENCE_DIGITS) -> WireItem:
    text, presence_mask = reader.read_text(), reader.read_integer(U8)
    start = reader.read_integer(I32) / MILLISECONDS_PER_SECOND if presence_mask & 1 else None
    end = reader.read_integer(I32) / MILLISECONDS_PER_SECOND if presence_mask & 2 else None
    score = reader.read_integer(I32) / 10**score_digits if presence_mask & 4 else None
    return text, start, end, score


def _read_phones(reader: FieldReader) -> tuple[Phone, ...]:
    return tuple([Phone(*_read_item(reader)[:3]) for _ in _read_list_range(reader)])


def _pack_list(items: Sequence[bytes]) -> bytes:
    return U16.pack(len(items)) + b"".join(items)


def _read_list_range(reader: FieldReader) -> range:
    return range(reader.read_integer(U16))


def _pack_confidence(confidence: float) -> bytes:
    return U16.pack(round(confidence * CONFIDENCE_SCALE))


def _read_confidence(reader: FieldReader) -> float:
    return reader.read_integer(U16) / CONFIDENCE_SCALE
