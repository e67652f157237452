"""Matching of annotations to recordings, and classification of hypotheses against transcripts."""

import re
from dataclasses import replace
from pathlib import Path

from verifier import Verifier, VerifierError
from verifier_tools.dataset.names import RecordingIndex
from verifier_tools.formats.manifest import Outcome, is_blank
from verifier_tools.formats.sheet import TEXT_PREFIX
from verifier_tools.formats.transcripts import Annotation, read_transcripts

# Keyed by the 1-based utterance number, as in `call#2`, or by ENTIRE_RECORDING.
RecordingAnnotations = dict[int, Annotation]
ENTIRE_RECORDING = 0

_UTTERANCE_ID = re.compile(r"(.+)#([1-9][0-9]{0,5})")
_UNINTELLIGIBLE_TAG = re.compile(
    r"(?i)[\[<({*]\s*(unk|unintelligible|inaudible|unclear|spoken_noise|spn|foreign)\b"
)


def read_annotations(
    path: Path, index: RecordingIndex
) -> tuple[dict[str, RecordingAnnotations], list[str]]:
    """Return the annotations by recording id, and the names that match no recording."""
    annotations: dict[str, RecordingAnnotations] = {}
    unmatched_names = []
    for name, annotation in read_transcripts(path, lambda name: index.find(name) is not None):
        recording_id = index.find(name) or index.find(name.removeprefix(TEXT_PREFIX))
        number = ENTIRE_RECORDING
        if recording_id is None and (match := _UTTERANCE_ID.fullmatch(name)):
            recording_id, number = index.find(match[1]), int(match[2])
        if annotation.text is not None and is_blank(annotation.text):
            annotation = replace(annotation, text=None if annotation.outcome else "")
        if recording_id is None:
            unmatched_names.append(name)
        elif annotations.setdefault(recording_id, {}).setdefault(number, annotation) != annotation:
            raise VerifierError(f"{path} has two different rows for {name}")
    if not annotations:
        example = f"; the first is {unmatched_names[0]!r}" if unmatched_names else ""
        if unmatched_names and re.search(r"[/\\]", unmatched_names[0]):
            example += ": a name's last directory must be the recording's, or be omitted"
        raise VerifierError(f"no name in {path} matches a recording{example}")
    return annotations, unmatched_names


def classify_outcome(reference: str, hypothesis_text: str, verifier: Verifier) -> Outcome:
    if not verifier.normalise_text(reference):
        return Outcome.OOV if _UNINTELLIGIBLE_TAG.search(reference) else Outcome.NOISE
    if verifier.has_same_words(reference, hypothesis_text):
        return Outcome.CORRECT
    if verifier.grammar is None:
        return Outcome.INCORRECT
    return Outcome.SUBSTITUTION if verifier.is_in_grammar(reference) else Outcome.OOV


def resolve_outcome(
    reference: str, hypothesis_text: str, stored: Outcome | None, verifier: Verifier
) -> Outcome:
    """Classify by the transcript. Without a grammar, only `stored` can give the type of error."""
    outcome = classify_outcome(reference, hypothesis_text, verifier)
    if outcome is Outcome.INCORRECT and stored in (Outcome.SUBSTITUTION, Outcome.OOV):
        return stored
    return outcome
