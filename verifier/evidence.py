"""Immutable records of the pipeline's stage outputs for one hypothesis and one recording."""

from dataclasses import dataclass

from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.fit import AlignmentFit
from verifier.alignment.segments import Segmentation
from verifier.alignment.viterbi import ForcedAlignment
from verifier.competitors.lexical_access import LexicalMatch
from verifier.competitors.search import Competitor
from verifier.frontend.features import Features
from verifier.hypothesis import Hypothesis
from verifier.prosody.tables import ProsodyTables
from verifier.text.language import Language
from verifier.units import Floats, Ints


@dataclass(frozen=True)
class AlignedUtterance:
    """The outputs of stages 1 to 4, which use no trained tables or fusions."""

    language: Language
    hypothesis: Hypothesis
    features: Features
    posteriors: PhonePosteriors
    phone_probabilities: Floats  # [phones, output frames]
    recognised_phones: bytes  # from phone-loop decoding
    alignment: ForcedAlignment
    fit: AlignmentFit
    segmentation: Segmentation  # of `alignment`
    decoder_segmentation: Segmentation | None
    prosody_segmentation: Segmentation  # the decoder's if present, as in the papers
    snr: float  # decibels
    neighbour_margins: list[float]  # per word, in nats; 0 if the model has no common words


@dataclass(frozen=True)
class ProsodyScores:
    density_rows: Ints  # [prosodic features, phones]
    likelihood_ratios: list[list[int]]  # 1/256 nat, [prosodic features][anti-models]
    anti_model: int  # index of the most likely anti-model


@dataclass(frozen=True)
class Evidence(AlignedUtterance):
    """Adds the outputs of stages 5 and 6, and the tables that they used."""

    tables: ProsodyTables
    prosody: ProsodyScores
    word_scores: list[int]  # 1/256 nat
    lexical_match: LexicalMatch | None  # None unless the grammar is a list
    competitors: list[Competitor]  # in descending order of score
