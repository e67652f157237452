"""CTM and STM output for NIST's sclite. An utterance's id is its file name in both formats."""

from dataclasses import dataclass, field
from typing import TextIO
from urllib.parse import quote

from verifier.errors import VerifierError
from verifier_tools.evaluation.metrics import clip_probability
from verifier_tools.evaluation.trials import CheckedTrial

CHANNEL = 1
UNSCORED_SEGMENT = "IGNORE_TIME_SEGMENT_IN_SCORING"


@dataclass
class NistWriter:
    ctm: TextIO | None
    stm: TextIO | None
    _written_ids: set[str] = field(default_factory=set)

    def write(self, trial: CheckedTrial) -> None:
        file_id = _escape_field(trial.row.id)
        if file_id.lower() in self._written_ids:  # sclite ignores case
            raise VerifierError(f"duplicate row id {file_id}: --ctm and --stm require unique ids")
        self._written_ids.add(file_id.lower())
        if self.ctm:
            for word, start, end, confidence in trial.words:
                fields = f"{start:.3f} {end - start:.3f} {word} {clip_probability(confidence):.6f}"
                self.ctm.write(f"{file_id} {CHANNEL} {fields}\n")
        if self.stm:
            speaker = _escape_field(trial.row.speaker or trial.row.audio.stem)
            end = max([trial.duration, *(word.end for word in trial.words)])
            reference = UNSCORED_SEGMENT if trial.reference is None else " ".join(trial.reference)
            self.stm.write(f"{file_id} {CHANNEL} {speaker} 0.000 {end:.3f} {reference}\n")


def _escape_field(text: str) -> str:
    """Percent-encode `text`, so that it has no whitespace and no comment prefix."""
    return quote(text, safe="/#+@:", errors="replace")
