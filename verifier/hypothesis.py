"""A decoder's output. Only the text is required.

Scoring reads times to the millisecond, confidences to 1/10,000 and N-best scores to 1/100, so a
transport that preserves this precision gives the same verdict.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from verifier.errors import HypothesisError
from verifier.units import MAX_NBEST, MAX_WORDS, Seconds

MAX_TEXT_CHARACTERS = 8000
MAX_WORD_PHONES = 100
# Decoders list pauses and noises as words too.
MAX_TIMED_WORDS = 2 * MAX_WORDS + 2


@dataclass(frozen=True, slots=True)
class Phone:
    phone: str
    start: Seconds | None = None
    end: Seconds | None = None


@dataclass(frozen=True, slots=True)
class Word:
    word: str
    start: Seconds | None = None
    end: Seconds | None = None
    confidence: float | None = None
    phones: tuple[Phone, ...] = ()


@dataclass(frozen=True, slots=True)
class Alternative:
    text: str
    score: float | None = None  # higher is better


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """Times are relative to the first checked sample. `decoder` names the source of the scores."""

    text: str
    words: tuple[Word, ...] = ()
    nbest: tuple[Alternative, ...] = ()
    confidence: float | None = None
    decoder: str = ""

    def __post_init__(self) -> None:
        _validate_count(len(self.words), MAX_TIMED_WORDS, "timed words and fillers")
        _validate_count(len(self.nbest), MAX_NBEST, "N-best entries")
        _validate_text(self.text, "text")
        _validate_text(self.decoder, "decoder")
        _validate_numbers("confidence", self.confidence)
        for alternative in self.nbest:
            _validate_text(alternative.text, "N-best text")
            _validate_numbers("N-best score", alternative.score)
        for word in self.words:
            _validate_text(word.word, "word")
            _validate_numbers("word time or confidence", word.start, word.end, word.confidence)
            _validate_count(len(word.phones), MAX_WORD_PHONES, "phones in one word")
            for phone in word.phones:
                _validate_text(phone.phone, "phone")
                _validate_numbers("phone time", phone.start, phone.end)

    def collect_nbest_scores(self) -> dict[str, float]:
        """Map each N-best text to the score of its first scored occurrence."""
        return {n.text: round(n.score, 2) for n in reversed(self.nbest) if n.score is not None}

    @classmethod
    def from_dict(cls, fields: Any) -> Self:
        """Parse the `hypothesis` object of a manifest row. Unknown keys are ignored."""
        try:
            words = tuple(map(_parse_word, fields.get("words") or ()))
            nbest = tuple(Alternative(n["text"], n.get("score")) for n in fields.get("nbest") or ())
            decoder = fields.get("decoder") or ""
            return cls(fields["text"], words, nbest, fields.get("confidence"), decoder)
        except KeyError as key:
            raise HypothesisError(f"the hypothesis lacks a {key} field") from None
        except (AttributeError, TypeError):
            raise HypothesisError(
                "the hypothesis must be an object, and its words, phones and nbest lists of objects"
            ) from None

    def to_dict(self) -> dict[str, Any]:
        words = tuple(map(_serialise_word, self.words))
        nbest = tuple({"text": n.text} | _omit_empty(score=n.score) for n in self.nbest)
        return {"text": self.text} | _omit_empty(
            words=words, nbest=nbest, confidence=self.confidence, decoder=self.decoder
        )


def _omit_empty(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, (), "")}


def _serialise_word(word: Word) -> dict[str, Any]:
    phones = tuple({"phone": p.phone} | _omit_empty(start=p.start, end=p.end) for p in word.phones)
    return {"word": word.word} | _omit_empty(
        start=word.start, end=word.end, confidence=word.confidence, phones=phones
    )


def _parse_word(fields: Any) -> Word:
    phones = (Phone(p["phone"], p.get("start"), p.get("end")) for p in fields.get("phones") or ())
    times = fields.get("start"), fields.get("end")
    return Word(fields["word"], *times, fields.get("confidence"), tuple(phones))


def _validate_count(count: int, max_count: int, description: str) -> None:
    if count > max_count:
        raise HypothesisError(f"the hypothesis has {count} {description}; the limit is {max_count}")


def _validate_text(value: object, field_name: str) -> None:
    if not isinstance(value, str):
        raise HypothesisError(f"the hypothesis {field_name} must be a string")
    _validate_count(len(value), MAX_TEXT_CHARACTERS, f"characters of {field_name}")


def _validate_numbers(field_name: str, *values: Any) -> None:
    try:
        is_valid = all(value is None or math.isfinite(value) for value in values)
    except (TypeError, OverflowError):
        is_valid = False
    if not is_valid:
        raise HypothesisError(f"the hypothesis has a {field_name} that is not a finite number")
