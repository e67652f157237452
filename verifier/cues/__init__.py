"""Utterance-level cues. Importing a module here registers its cues."""

from verifier.cues import acoustic, competition, decoder, densities, lexical, rate  # noqa: F401
from verifier.cues.registry import CUES, compute_cues, list_cues

__all__ = ["CUES", "compute_cues", "list_cues"]
