"""The stages of a check, in order. Training calls the same stages with its own tables."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from verifier import caller
from verifier.acoustic.interface import AcousticModel
from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment import decoder_times
from verifier.alignment.courtesy import apply_courtesy
from verifier.alignment.fit import AlignmentFit
from verifier.alignment.segments import to_segmentation
from verifier.alignment.viterbi import ForcedAlignment, SearchWindow, align_tokens
from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.competitors.garbage import mask_garbage
from verifier.competitors.neighbours import NeighbourScorer
from verifier.competitors.search import find_competitors
from verifier.cues.words import compute_word_cues
from verifier.errors import HypothesisError
from verifier.evidence import AlignedUtterance, Evidence, ProsodyScores
from verifier.frontend.energy import estimate_snr
from verifier.frontend.features import extract_features, validate_samples
from verifier.hypothesis import Hypothesis, Word
from verifier.model import Model
from verifier.prosody import densities
from verifier.prosody.tables import ProsodyTables
from verifier.scoring.decision import build_early_rejection, decide_verdict
from verifier.scoring.fusion import Fusion
from verifier.scoring.fusion_set import FusionResult, score_evidence
from verifier.scoring.interpretation import add_interpretations, apply_out_of_grammar_rule
from verifier.scoring.thresholds import ThresholdSettings
from verifier.text.numerals import TokenReadings
from verifier.text.pronouncer import Pronouncer, PronunciationVariants, is_symbol
from verifier.units import FRAME_SAMPLES, MAX_WORDS, SAMPLE_RATE, Floats
from verifier.verdict import Reason, Verdict

MIN_SAMPLES = 2 * FRAME_SAMPLES
# SNR covers the words and this margin on each side, so that long silences do not affect it.
SNR_MARGIN_FRAMES = 30
MAX_DETAIL_CHARACTERS = 40


class CheckResult(NamedTuple):
    """`evidence` and `fusion_result` are None if the hypothesis was rejected before scoring."""

    verdict: Verdict
    evidence: Evidence | None = None
    fusion_result: FusionResult | None = None


class PronunciationLattice(NamedTuple):
    tokens: list[TokenReadings]
    pronounce_word: Callable[[str], PronunciationVariants]
    windows: list[SearchWindow]  # one per token, or none


def run_check(
    samples: ArrayLike,
    hypothesis: Hypothesis,
    model: Model,
    acoustic_model: AcousticModel | None,
    pronouncer: Pronouncer,
    grammar: CompiledGrammar,
    settings: ThresholdSettings,
    echo_reference: caller.EchoReference,
    *,
    skip_speech_detection: bool = False,
) -> CheckResult:
    utterance = align_utterance(
        samples,
        hypothesis,
        pronouncer,
        acoustic_model,
        grammar,
        neighbour_scorer=model.neighbour_scorer,
        skips_silence=model.skips_silence,
        skip_speech_detection=skip_speech_detection,
    )
    is_in_grammar = partial(grammar.contains_text, pronouncer=pronouncer)
    speech_level, echo_detail = None, ""
    if not isinstance(utterance, Reason):
        speech_level = caller.measure_speech_level(utterance)
        if echo_detail := echo_reference.describe_echo(samples, utterance):
            utterance = Reason.ECHO
    if isinstance(utterance, Reason):
        words = pronouncer.normaliser.to_words(hypothesis.text)
        verdict = build_early_rejection(hypothesis.text, words, utterance, settings, model.identity)
        verdict = replace(verdict, detail=echo_detail, speech_level=speech_level)
        if utterance in (Reason.UNKNOWN_WORD, Reason.GROUPING_ONLY):
            verdict = _name_unknown_word(verdict, pronouncer.find_unknown_word(hypothesis.text))
        if utterance is Reason.GROUPING_ONLY and model.grouper:
            features = extract_features(validate_samples(samples))
            verdict = model.grouper.group_from_times(verdict, hypothesis, features, is_in_grammar)
        return CheckResult(add_interpretations(verdict, hypothesis.text, grammar, pronouncer))
    fusions = model.fusions
    evidence = collect_evidence(utterance, pronouncer, grammar, model.tables, fusions.word)
    fusion_result = score_evidence(evidence, fusions)
    verdict = decide_verdict(evidence, fusion_result, settings, model.identity, speech_level)
    verdict = apply_out_of_grammar_rule(verdict, evidence, grammar, pronouncer)
    if model.grouper:
        verdict = model.grouper.group_from_evidence(verdict, evidence, is_in_grammar)
    verdict = add_interpretations(verdict, hypothesis.text, grammar, pronouncer)
    return CheckResult(verdict, evidence, fusion_result)


def _name_unknown_word(verdict: Verdict, word: str) -> Verdict:
    if word and is_symbol(word):
        detail = f"the model has no spoken form for the symbol '{word}'"
        return replace(verdict, reason=Reason.UNKNOWN_SYMBOL, detail=detail)
    if verdict.reason is Reason.UNKNOWN_WORD:
        return replace(
            verdict, detail=f"the model cannot pronounce '{word[:MAX_DETAIL_CHARACTERS]}'"
        )
    return verdict


def align_utterance(
    samples: ArrayLike,
    hypothesis: Hypothesis,
    pronouncer: Pronouncer,
    acoustic_model: AcousticModel | None,
    grammar: CompiledGrammar | None = None,
    *,
    neighbour_scorer: NeighbourScorer | None = None,
    skips_silence: bool = False,
    skip_speech_detection: bool = False,
) -> AlignedUtterance | Reason:
    """Run stages 1 to 4, or return the first reason for an early rejection.

    `acoustic_model` is None for a grouping-only model.
    """
    audio = validate_samples(samples)
    if reason := _validate_input(audio, hypothesis, pronouncer):
        return reason
    if acoustic_model is None:
        return Reason.GROUPING_ONLY
    analysis = caller.analyse_audio(audio, acoustic_model, skips_silence, skip_speech_detection)
    if isinstance(analysis, Reason):
        return analysis
    features, posteriors = analysis
    if grammar and grammar.has_garbage:
        posteriors = mask_garbage(grammar, pronouncer, hypothesis, posteriors)
    timed_words = decoder_times.select_spoken_words(pronouncer, hypothesis)
    decoder_segmentation = decoder_times.build_decoder_segmentation(
        pronouncer, timed_words, len(features.energy)
    )
    if acoustic_model.requires_phone_times and not decoder_segmentation:
        return Reason.NO_PHONE_TIMES
    lattice = expand_hypothesis(hypothesis, timed_words, pronouncer)
    if isinstance(lattice, Reason):
        return lattice
    alignment = align_hypothesis(lattice, posteriors)
    if isinstance(alignment, Reason):
        return alignment
    if not skip_speech_detection:
        posteriors, alignment = caller.mask_background(
            pronouncer.language, features, posteriors, alignment, partial(align_hypothesis, lattice)
        )
    posteriors, alignment = apply_courtesy(lattice.tokens, pronouncer, posteriors, alignment)
    segmentation = to_segmentation(pronouncer.language, alignment)
    snr_start = max(0, segmentation.starts.item(0) - SNR_MARGIN_FRAMES)
    snr_end = segmentation.ends.item(-1) + SNR_MARGIN_FRAMES
    fit = AlignmentFit(posteriors, alignment, segmentation.structure)
    margins = [0.0] * len(alignment.pronunciations)
    if neighbour_scorer:
        margins = neighbour_scorer.compute_margins(
            posteriors, alignment, fit, lattice.pronounce_word
        )
    return AlignedUtterance(
        language=pronouncer.language,
        hypothesis=hypothesis,
        features=features,
        posteriors=posteriors,
        phone_probabilities=np.exp(posteriors.frame_log_posteriors),
        recognised_phones=posteriors.decode_phone_loop(),
        alignment=alignment,
        fit=fit,
        segmentation=segmentation,
        decoder_segmentation=decoder_segmentation,
        prosody_segmentation=decoder_segmentation or segmentation,
        snr=estimate_snr(features.energy[snr_start:snr_end]),
        neighbour_margins=margins,
    )


def _validate_input(audio: Floats, hypothesis: Hypothesis, pronouncer: Pronouncer) -> Reason | None:
    """Raise HypothesisError for invalid input; return a reason for empty or too short input."""
    tokens = pronouncer.tokenise_text(hypothesis.text)
    word_count = sum([len(readings[0]) for readings in tokens])
    if max(word_count, len(tokens) // 2) > MAX_WORDS:
        raise HypothesisError(f"the hypothesis exceeds the limit of {MAX_WORDS} words")
    if not len(audio):
        return Reason.EMPTY_AUDIO
    decoder_times.validate_times(hypothesis, len(audio) / SAMPLE_RATE)
    if not word_count:
        return Reason.EMPTY_HYPOTHESIS
    return Reason.TOO_SHORT if len(audio) < MIN_SAMPLES else None


def expand_hypothesis(
    hypothesis: Hypothesis, timed_words: list[Word], pronouncer: Pronouncer
) -> PronunciationLattice | Reason:
    """Stage 3. For a word outside the lexicon, the decoder's phones take precedence over G2P."""
    overrides = {
        pronunciation.word: (pronunciation,)
        for word in timed_words
        if word.phones
        and (pronunciation := decoder_times.parse_decoder_pronunciation(pronouncer, word))
        and pronunciation not in pronouncer.pronounce_word(pronunciation.word)
        and not pronouncer.lookup_entries(pronunciation.word)
    }

    def pronounce_with_overrides(word: str) -> PronunciationVariants:
        return overrides.get(word) or pronouncer.pronounce_word(word)

    pronounce_word = pronounce_with_overrides if overrides else pronouncer.pronounce_word
    tokens = [
        tuple(reading for reading in readings if all(map(pronounce_word, reading)))
        for readings in pronouncer.tokenise_text(hypothesis.text)
    ]
    if not all(tokens):
        return Reason.UNKNOWN_WORD
    windows = decoder_times.compute_search_windows(pronouncer, timed_words)
    return PronunciationLattice(tokens, pronounce_word, windows)


def align_hypothesis(
    lattice: PronunciationLattice, posteriors: PhonePosteriors
) -> ForcedAlignment | Reason:
    """Stage 4. The search windows are dropped if no path satisfies them."""
    return (
        align_tokens(posteriors, lattice.tokens, lattice.pronounce_word, lattice.windows)
        or align_tokens(posteriors, lattice.tokens, lattice.pronounce_word)
        or Reason.TOO_SHORT
    )


def collect_evidence(
    utterance: AlignedUtterance,
    pronouncer: Pronouncer,
    grammar: CompiledGrammar,
    tables: ProsodyTables,
    word_fusion: Fusion,
) -> Evidence:
    """Run stages 5 and 6."""
    prosody = score_prosody(utterance, tables)
    word_scores = score_words(utterance, word_fusion)
    lexical_match = grammar.match_phones(utterance.recognised_phones)
    competitors = find_competitors(
        grammar,
        pronouncer,
        utterance.hypothesis,
        utterance.posteriors,
        utterance.alignment,
        word_scores,
        lexical_match,
    )
    return Evidence(
        **vars(utterance),
        tables=tables,
        prosody=prosody,
        word_scores=word_scores,
        lexical_match=lexical_match,
        competitors=competitors,
    )


def score_prosody(utterance: AlignedUtterance, tables: ProsodyTables) -> ProsodyScores:
    language = utterance.language
    vowel_posteriors = language.vowel_weights @ utterance.phone_probabilities
    rows = densities.select_density_rows(
        language, tables, utterance.prosody_segmentation, utterance.features, vowel_posteriors
    )
    ratios = densities.compute_likelihood_ratios(tables.density_ratios, rows)
    return ProsodyScores(rows, ratios, densities.select_anti_model(ratios))


def score_words(utterance: AlignedUtterance, word_fusion: Fusion) -> list[int]:
    cues = compute_word_cues(utterance)[:, : len(word_fusion.cue_names)]
    quantised_cues = word_fusion.quantise_cues(cues)
    scores: list[int] = word_fusion.compute_scores(quantised_cues).tolist()
    return scores
