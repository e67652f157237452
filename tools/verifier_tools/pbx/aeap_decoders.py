"""The speech engine's decoders: PocketSphinx in worker processes, or a vosk-server."""

import json
import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from verifier import Grammar, Hypothesis
from verifier.errors import GrammarError, LanguageError
from verifier.grammar.builtin import DEFAULT_LANGUAGE
from verifier.model import list_shipped_models
from verifier.units import SAMPLE_RATE
from verifier_tools.formats.audio import Pcm
from verifier_tools.formats.hypotheses.json_formats import parse_json_object
from verifier_tools.formats.hypotheses.results import merge_results
from verifier_tools.pbx import vosk_upstream
from verifier_tools.pbx.hook import MAX_CALLS
from verifier_tools.runtime.parallel import exit_with_parent
from verifier_tools.runtime.verifier_cache import get_cached_verifier

if TYPE_CHECKING:
    from verifier_tools.dataset.decoding import PocketSphinxDecoder

GRAMMAR_CACHE_SIZE = 32
VOSK_CHUNK_BYTES = 8000


class GrammarFile(NamedTuple):
    path: str  # or a built-in name
    id: str = ""  # changes when the daemon reloads the file
    language: str = ""  # a primary subtag


class Decoder(Protocol):
    def prepare_grammar(self, grammar: GrammarFile | None) -> None:
        """Start compiling `grammar`, without blocking. `submit` reports any error."""

    def submit(self, grammar: GrammarFile | None, samples: Pcm) -> Future[Hypothesis]: ...

    def close(self) -> None: ...


class PocketSphinxPool:
    """Processes, because PocketSphinx holds the interpreter lock while it decodes."""

    def __init__(self, job_count: int, pronunciations: Path | None) -> None:
        import_module("pocketsphinx")  # Report a missing extra at start-up.
        self._job_count, self._pronunciations = job_count, pronunciations
        self._executor = self._create_executor()

    def prepare_grammar(self, grammar: GrammarFile | None) -> None:
        # Compilation takes long enough for each idle worker to receive one of these.
        for _ in range(self._job_count):
            self.submit(grammar, np.empty(0, np.int16))

    def submit(self, grammar: GrammarFile | None, samples: Pcm) -> Future[Hypothesis]:
        arguments = grammar, self._pronunciations, samples
        try:
            return self._executor.submit(_decode_with_pocketsphinx, *arguments)
        except BrokenProcessPool:
            self._executor = self._create_executor()
            return self._executor.submit(_decode_with_pocketsphinx, *arguments)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _create_executor(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(self._job_count, context, _initialise_worker, (os.getpid(),))


def _initialise_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(parent_pid)


def _decode_with_pocketsphinx(
    grammar: GrammarFile | None, pronunciations: Path | None, samples: Pcm
) -> Hypothesis:
    if grammar is None:
        raise GrammarError("PocketSphinx requires SPEECH_ENGINE(grammar) or --grammar")
    if grammar.language not in ("", DEFAULT_LANGUAGE):
        raise LanguageError(
            f"the turn's language is {grammar.language!r}, PocketSphinx's '{DEFAULT_LANGUAGE}': "
            f"add --upstream {grammar.language}=ws://HOST:PORT"
        )
    decoder = _load_pocketsphinx(grammar, pronunciations)
    decoder.reset_noise_estimate()
    return Hypothesis(decoder.decode_text(samples))


@lru_cache(maxsize=GRAMMAR_CACHE_SIZE)
def _load_pocketsphinx(grammar: GrammarFile, pronunciations: Path | None) -> "PocketSphinxDecoder":
    from verifier_tools.dataset.decoding import PocketSphinxDecoder

    pronouncer = get_cached_verifier(pronunciations=pronunciations).pronouncer
    return PocketSphinxDecoder(Grammar.load(grammar.path), pronouncer)


class VoskDecoder:
    """Sends each utterance over its own connection, since a recogniser's grammar is fixed."""

    def __init__(self, url: str) -> None:
        vosk_upstream.validate_url(url)
        self._url, self._executor = url, ThreadPoolExecutor(MAX_CALLS)

    def prepare_grammar(self, grammar: GrammarFile | None) -> None:
        self._executor.submit(_build_vosk_config, grammar)

    def submit(self, grammar: GrammarFile | None, samples: Pcm) -> Future[Hypothesis]:
        return self._executor.submit(self._decode_samples, grammar, samples)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _decode_samples(self, grammar: GrammarFile | None, samples: Pcm) -> Hypothesis:
        audio, results = samples.astype("<i2").tobytes(), []
        offsets = range(0, len(audio), VOSK_CHUNK_BYTES)
        chunks: list[str | bytes] = [audio[start : start + VOSK_CHUNK_BYTES] for start in offsets]
        with vosk_upstream.connect_upstream(self._url) as server:
            vosk_upstream.exchange_config(server, _build_vosk_config(grammar))
            for message in (*chunks, vosk_upstream.EOF_MESSAGE):
                fields = vosk_upstream.parse_reply(vosk_upstream.exchange_message(server, message))
                if not vosk_upstream.is_partial_result(fields):
                    results += parse_json_object(fields)
        return Hypothesis(merge_results(results).hypothesis.text)


@lru_cache(maxsize=GRAMMAR_CACHE_SIZE)
def _build_vosk_config(grammar_file: GrammarFile | None) -> str:
    """Vosk estimates a language model from `phrase_list`, so a graph is sent as its vocabulary."""
    config: dict[str, object] = {"sample_rate": SAMPLE_RATE}
    if grammar_file:
        language = grammar_file.language or DEFAULT_LANGUAGE
        grammar = Grammar.load(grammar_file.path).apply_model_language(language)
        texts = grammar.entries or sorted(grammar.words)
        split_text: Callable[[str], list[str]] = str.split  # if no shipped model has the language
        if language in list_shipped_models():
            split_text = get_cached_verifier(language).normalise_text
        phrases = (" ".join(split_text(text)) for text in texts)
        config["phrase_list"] = [*filter(None, phrases), vosk_upstream.UNKNOWN_WORD]
    return json.dumps({"config": config})
