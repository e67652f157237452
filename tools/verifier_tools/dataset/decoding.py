"""Grammar-constrained PocketSphinx decoding of telephone audio."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pocketsphinx

from verifier import Alternative, Grammar, Hypothesis, Model, Phone, Verifier, Word
from verifier.errors import GrammarError
from verifier.grammar.graph import END, START
from verifier.grammar.pls import convert_lexemes
from verifier.text.pronouncer import Pronouncer
from verifier.units import FRAME_RATE, MAX_SECONDS, SAMPLE_RATE, Seconds
from verifier_tools.formats.audio import MAX_RECORDING_SECONDS, Pcm
from verifier_tools.formats.hypotheses.results import DecoderResult, pad_spans, shift_times
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.runtime.verifier_cache import get_cached_verifier

DECODER_NAME = "pocketsphinx"
SEARCH_NAME = "grammar"
DECODER_CACHE_SIZE = 4
NBEST_SIZE = 10
# Most lattice paths differ only in their silences, so many are read per distinct text.
PATHS_PER_ALTERNATIVE = 10
# PocketSphinx stores path scores shifted right by ten bits.
SCORE_SCALE = 1024
# With a looping grammar, the default penalty lets channel noise be decoded as short words.
LOOP_INSERTION_PENALTY = 0.01
# The word sequence is fixed during alignment, so pruning is unnecessary.
ALIGNMENT_BEAMS = {"beam": 1e-120, "pbeam": 1e-120, "wbeam": 1e-120}

# Source state, target state and spoken word; the word of an epsilon arc is empty.
FsgArc = tuple[int, int, str]


class PocketSphinxDecoder:
    """A decoder for one grammar. Hypotheses are in spoken form: "twenty five", not "25"."""

    def __init__(self, grammar: Grammar, pronouncer: Pronouncer | None = None) -> None:
        pronouncer = pronouncer or Model.load("en").pronouncer
        pronouncer = pronouncer.extend_entries(convert_lexemes(grammar.lexemes, pronouncer))
        arcs = _remove_epsilon_arcs(list(_expand_arcs(grammar, pronouncer)))
        self._dictionary = _build_dictionary({word for _, _, word in arcs if word}, pronouncer)
        penalty = {"wip": LOOP_INSERTION_PENALTY} if grammar.graph else {}
        self._engine = self._create_engine(bestpath=True, **penalty)
        transitions = [(a, b, 1.0, word) if word else (a, b, 1.0) for a, b, word in arcs]
        fsg = self._engine.create_fsg(SEARCH_NAME, START, END, transitions)
        self._engine.add_fsg(SEARCH_NAME, fsg)
        self._engine.activate_search(SEARCH_NAME)

    def reset_noise_estimate(self) -> None:
        """Make the next result independent of the previous utterance."""
        self._engine.reinit_feat()

    def decode_text(self, samples: Pcm) -> str:
        """Decode in one pass, without alignment or an N-best list."""
        if not len(samples):
            return ""
        _run_search(self._engine, _upsample_audio(samples))
        best_path = self._engine.hyp()
        return str(best_path.hypstr) if best_path else ""

    def decode(self, samples: Pcm) -> Hypothesis:
        """Decode with times, phones, posteriors and N-best. No match gives an empty text."""
        self.reset_noise_estimate()
        if not (text := self.decode_text(samples)):
            return Hypothesis("")
        confidence = _round_probability(self._engine.hyp().prob)
        words = [_to_word(segment) for segment in self._engine.seg() if _is_spoken(segment.word)]
        nbest = self._extract_nbest()
        return Hypothesis(text, self._align_phones(samples, words), nbest, confidence, DECODER_NAME)

    def _create_engine(self, **settings: float) -> Any:
        engine = pocketsphinx.Decoder(lm=None, dict=None, loglevel="FATAL", **settings)
        for word, phones in self._dictionary.items():
            try:
                engine.add_word(word, phones, update=False)
            except RuntimeError:
                raise GrammarError(f"PocketSphinx lacks a phone of '{word}': {phones}") from None
        return engine

    @cached_property
    def _aligner(self) -> Any:
        # The lattice's best path has one-frame words at its ends, on which alignment fails.
        return self._create_engine(bestpath=False, **ALIGNMENT_BEAMS)

    def _extract_nbest(self) -> tuple[Alternative, ...]:
        scores: dict[str, float] = {}
        for path in islice(self._engine.nbest() or (), NBEST_SIZE * PATHS_PER_ALTERNATIVE):
            if path and path.score > 0:
                scores.setdefault(path.hypstr, round(math.log(path.score) * SCORE_SCALE, 2))
        return tuple(Alternative(*pair) for pair in islice(scores.items(), NBEST_SIZE))

    def _align_phones(self, samples: Pcm, words: list[Word]) -> tuple[Word, ...]:
        """Return `words` with phone times, or unchanged if forced alignment fails."""
        aligner, audio = self._aligner, _upsample_audio(samples)
        try:
            aligner.reinit_feat()
            aligner.set_align_text(" ".join(word.word for word in words))
            _run_search(aligner, audio)
            aligner.set_alignment()
            _run_search(aligner, audio)
        except RuntimeError:
            return tuple(words)
        # An entry is a view of its iterator, so it is copied before the next is read.
        aligned = [tuple(map(_to_phone, e)) for e in aligner.get_alignment() if _is_spoken(e.name)]
        if len(aligned) != len(words):
            return tuple(words)
        return tuple(
            Word(word.word, phones[0].start, phones[-1].end, word.confidence, phones)
            for word, phones in zip(words, aligned, strict=True)
        )


def decode_recording(
    model: str | None, pronunciations: Path | None, row: ManifestRow, duration: Seconds
) -> list[DecoderResult]:
    decoder = get_cached_decoder(get_cached_verifier(model, row.grammar, pronunciations))
    if duration <= MAX_SECONDS:
        return [DecoderResult(decoder.decode(row.read_samples()))]
    samples = row.read_samples(MAX_RECORDING_SECONDS)
    results = []
    for start, end in pad_spans(list(_detect_speech_spans(samples)), duration):
        end = min(end, start + MAX_SECONDS)
        hypothesis = decoder.decode(samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)])
        timed = shift_times(hypothesis, start)
        results.append(DecoderResult(timed, start, end, is_endpointed=True, has_exact_bounds=True))
    return results


@lru_cache(maxsize=DECODER_CACHE_SIZE)
def get_cached_decoder(verifier: Verifier) -> PocketSphinxDecoder:
    if verifier.grammar is None:
        raise GrammarError("decoding requires --grammar")
    return PocketSphinxDecoder(verifier.grammar, verifier.pronouncer)


def _detect_speech_spans(samples: Pcm) -> Iterator[tuple[Seconds, Seconds]]:
    endpointer = pocketsphinx.Endpointer(sample_rate=SAMPLE_RATE)
    frame_size = endpointer.frame_bytes // samples.itemsize
    for start in range(0, len(samples) - frame_size + 1, frame_size):
        speech = endpointer.process(samples[start : start + frame_size].tobytes())
        if speech is not None and not endpointer.in_speech:
            yield endpointer.speech_start, endpointer.speech_end
    if endpointer.in_speech:
        yield endpointer.speech_start, len(samples) / SAMPLE_RATE


def _expand_arcs(grammar: Grammar, pronouncer: Pronouncer) -> Iterator[FsgArc]:
    """Expand each written arc into one path per spoken form; "25" has two."""
    graph = grammar.graph
    new_states = count(graph.node_count if graph else END + 1)
    for source, target, text in graph.arcs if graph else [(START, END, e) for e in grammar.entries]:
        tokens = pronouncer.normaliser.tokenise_text(text) or [((),)]
        states = [source, *islice(new_states, len(tokens) - 1), target]
        for readings, start, end in zip(tokens, states, states[1:], strict=False):
            for reading in readings:
                path = [start, *islice(new_states, max(0, len(reading) - 1)), end]
                for word, a, b in zip(reading or [""], path, path[1:], strict=False):
                    forms = {v.word for v in pronouncer.pronounce_word(word)} if word else {""}
                    if not forms:
                        raise GrammarError(f"'{word}' has no pronunciation: see --pronunciations")
                    yield from ((a, b, form) for form in sorted(forms))


def _remove_epsilon_arcs(arcs: list[FsgArc]) -> list[FsgArc]:
    """Keep only the epsilon arcs into END, because PocketSphinx does not follow epsilon chains."""
    epsilon_targets, word_arcs = defaultdict(list), defaultdict(list)
    for source, target, word in arcs:
        if word:
            word_arcs[source].append((target, word))
        else:
            epsilon_targets[source].append(target)
    new_arcs: list[FsgArc] = []
    for state in sorted({START, *(target for _, target, word in arcs if word)}):
        closure, frontier = {state}, {state}
        while frontier := {target for s in frontier for target in epsilon_targets[s]} - closure:
            closure |= frontier
        new_arcs += [(state, *arc) for source in sorted(closure) for arc in word_arcs[source]]
        if state not in (START, END) and END in closure:
            new_arcs.append((state, END, ""))
    if not any(word for _, _, word in new_arcs):
        raise GrammarError("the grammar has no spoken words")
    return list(dict.fromkeys(new_arcs))


def _build_dictionary(words: set[str], pronouncer: Pronouncer) -> dict[str, str]:
    symbols = pronouncer.language.phones
    return {
        f"{word}({number})" if number > 1 else word: " ".join(symbols[p] for p in variant.phones)
        for word in sorted(words)
        for number, variant in enumerate(pronouncer.pronounce_word(word), 1)
    }


def _run_search(engine: Any, audio: bytes) -> None:
    engine.start_utt()
    engine.process_raw(audio, full_utt=True)
    engine.end_utt()


def _upsample_audio(samples: Pcm) -> bytes:
    """Interpolate linearly to 16 kHz: the spectral images fill the band that the model expects."""
    positions = np.arange(2 * len(samples)) / 2
    return np.interp(positions, positions[::2], samples).astype(np.int16).tobytes()


def _is_spoken(word: str) -> bool:
    return not word.startswith(("<", "[", "(NULL)"))


def _to_word(segment: Any) -> Word:
    times = segment.start_frame / FRAME_RATE, (segment.end_frame + 1) / FRAME_RATE
    return Word(segment.word.partition("(")[0], *times, _round_probability(segment.prob))


def _to_phone(entry: Any) -> Phone:
    return Phone(entry.name, entry.start / FRAME_RATE, (entry.start + entry.duration) / FRAME_RATE)


def _round_probability(value: float) -> float:
    return round(min(value, 1.0), 4)
