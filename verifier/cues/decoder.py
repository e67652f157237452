"""Cues from the decoder's scores. A model uses them only for the decoder it was trained on."""

import math

from verifier.cues.registry import register_cues
from verifier.evidence import Evidence


@register_cues("decoder_confidence", "decoder_weakest_word", "decoder_margin", family="decoder")
def summarise_decoder_scores(evidence: Evidence) -> tuple[float, float, float]:
    """The decoder's confidence, its lowest word confidence, and its N-best score margin."""
    hypothesis = evidence.hypothesis
    confidence = hypothesis.confidence or 0
    word_confidences = [word.confidence for word in hypothesis.words if word.confidence is not None]
    min_confidence = min(word_confidences, default=confidence)
    nbest_scores = hypothesis.collect_nbest_scores()
    score = nbest_scores.pop(hypothesis.text, None)
    margin = score - max(nbest_scores.values()) if score is not None and nbest_scores else 0
    return round(confidence, 4), round(min_confidence, 4), math.asinh(margin)
