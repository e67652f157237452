"""The result of a check: decision, confidence and reason code."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

# A confidence is a multiple of 1/65,536 below 1, so 16 bits represent it exactly.
CONFIDENCE_SCALE = 1 << 16
MAX_RANKED = 5


class Decision(StrEnum):
    REJECT = "reject"
    ACCEPT = "accept"
    CONFIRM = "confirm"


class Reason(StrEnum):
    MATCH = "match"
    UNSURE = "unsure"
    NO_SPEECH = "no_speech"
    TONE = "tone"
    TOO_NOISY = "too_noisy"
    WORDS_MISMATCH = "words_mismatch"
    EXTRA_SPEECH = "extra_speech"
    RIVAL_BETTER = "rival_better"
    TOO_SHORT = "too_short"
    EMPTY_AUDIO = "empty_audio"
    EMPTY_HYPOTHESIS = "empty_hypothesis"
    UNKNOWN_WORD = "unknown_word"
    NO_PHONE_TIMES = "no_phone_times"
    GROUPING_ONLY = "grouping_only"
    ECHO = "echo"
    UNKNOWN_SYMBOL = "unknown_symbol"
    OUT_OF_GRAMMAR = "out_of_grammar"


@dataclass(frozen=True, slots=True)
class ScoredText:
    """A word or a hypothesis, with the probability that it is correct."""

    text: str
    confidence: float
    is_guessed: bool = False  # a word pronounced by G2P


@dataclass(frozen=True, slots=True)
class SlotValue:
    """A property of the interpretation, with the probability that its value is correct."""

    name: str
    value: Any
    confidence: float


@dataclass(frozen=True, slots=True)
class Verdict:
    decision: Decision
    confidence: float
    score: int  # log odds in 1/256 nat; fits 16 signed bits, as does the threshold
    threshold: int
    reason: Reason
    model: str
    words: tuple[ScoredText, ...] = ()
    best: str = ""
    best_confidence: float = 0.0
    ranked: tuple[ScoredText, ...] = ()  # at most MAX_RANKED, `best` first
    groups: tuple[str, ...] = ()  # the words of each melodic unit of a spoken number
    digits: str = ""  # such as "300-5"; empty unless `best` is a number
    number: str = ""  # such as "3005"; empty if ambiguous
    detail: str = ""  # such as the symbol that cannot be spoken
    interpretation: Any = None  # JSON data, of the hypothesis
    best_interpretation: Any = None
    in_grammar: bool | None = None  # None with no grammar
    slots: tuple[SlotValue, ...] = ()
    speech_level: float | None = None  # of the caller, in dBFS

    @property
    def accepted(self) -> bool:
        return self.decision is Decision.ACCEPT

    def to_dict(self) -> dict[str, Any]:
        return {
            "decision": self.decision.value,
            "confidence": self.confidence,
            "score": self.score,
            "threshold": self.threshold,
            "reason": self.reason.value,
            "words": [
                {"word": w.text, "confidence": w.confidence, "guessed": w.is_guessed}
                for w in self.words
            ],
            "best": self.best,
            "best_confidence": self.best_confidence,
            "ranked": [{"text": r.text, "confidence": r.confidence} for r in self.ranked],
            "groups": list(self.groups),
            "digits": self.digits,
            "number": self.number,
            "detail": self.detail,
            "speech_level": self.speech_level,
            "in_grammar": self.in_grammar,
            "interpretation": self.interpretation,
            "best_interpretation": self.best_interpretation,
            "slots": [
                {"name": s.name, "value": s.value, "confidence": s.confidence} for s in self.slots
            ],
            "model": self.model,
        }
