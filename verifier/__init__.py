"""Utterance verification: accept or reject an ASR hypothesis for 8 kHz telephone audio."""

from verifier.errors import VerifierError
from verifier.frontend.features import track_pitch
from verifier.grammar.grammar import Grammar
from verifier.hypothesis import Alternative, Hypothesis, Phone, Word
from verifier.model import Model
from verifier.verdict import Decision, Reason, Verdict
from verifier.verifier import Verifier

__all__ = [
    "Alternative",
    "Decision",
    "Grammar",
    "Hypothesis",
    "Model",
    "Phone",
    "Reason",
    "Verdict",
    "Verifier",
    "VerifierError",
    "Word",
    "track_pitch",
]
