"""Cues from the discrete prosodic densities."""

from verifier.cues.registry import register_cues
from verifier.evidence import Evidence
from verifier.prosody.tables import ANTI_MODELS, PROSODIC_FEATURES

_NOISE_INDEX = ANTI_MODELS.index("noise")


@register_cues(*PROSODIC_FEATURES, "prosody", family="densities")
def compute_density_ratios(evidence: Evidence) -> list[float]:
    """Jouvet's log likelihood ratios in 1/256 nat per phone, each against its best anti-model."""
    ratios = evidence.prosody.likelihood_ratios
    totals = [sum(column) for column in zip(*ratios, strict=True)]
    return [min(row) // len(evidence.prosody_segmentation.starts) for row in (*ratios, totals)]


@register_cues("against_noise", family="densities")
def compute_noise_ratio(evidence: Evidence) -> tuple[float]:
    """The total log likelihood ratio against the noise anti-model, in 1/256 nat per phone."""
    total = sum([row[_NOISE_INDEX] for row in evidence.prosody.likelihood_ratios])
    return (total // len(evidence.prosody_segmentation.starts),)


@register_cues("decoder_times", family="densities")
def has_decoder_times(evidence: Evidence) -> tuple[float]:
    """Whether the decoder supplied phone times."""
    return (evidence.decoder_segmentation is not None,)
