"""Reads and compiles grammars in a child process.

Compilation takes seconds of pure Python. On a thread it would contend for the GIL at every socket
read of the event loop, and its garbage would stay in the daemon's heap.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from firmware_bridge.daemon.config import MEGABYTE
from firmware_bridge.daemon.memory import (
    limit_private_memory,
    read_memory_bytes,
    release_free_memory,
)
from firmware_bridge.protocol.messages import COMPILE_TIMEOUT_SECONDS
from verifier import Grammar, Model
from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.errors import GrammarError, VerifierError
from verifier.text.lexicon import LexiconEntries

CHILD_NICENESS = 10
# Unpickling holds the GIL for a whole pickle frame, so the reader sleeps before each large one.
THROTTLE_SECONDS = 0.005
THROTTLED_READ_BYTES = 1 << 15
# The child exits before a larger response is unpickled, so that their peaks do not add up.
LARGE_RESPONSE_BYTES = 1 << 20


class CompilationResult(NamedTuple):
    grammar: CompiledGrammar | str  # or the compilation error
    language: str  # as declared
    words: str  # space-separated, as written in the source
    cpu_seconds: float
    pickled_bytes: int = 0  # an estimate of memory use


def compile_source(
    model: Model, pronunciations: LexiconEntries, source: bytes
) -> CompilationResult:
    start_time = time.thread_time()
    try:
        grammar = Grammar.parse(source.decode()).apply_model_language(model.language.name)
    except UnicodeDecodeError as error:
        raise GrammarError(f"the grammar is not UTF-8 text at byte {error.start}") from None
    pronouncer = model.create_pronouncer(pronunciations) if pronunciations else None
    try:
        compiled: CompiledGrammar | str = model.compile_grammar(grammar, pronouncer)
    except VerifierError as error:
        compiled = str(error)  # not raised, since the caller also needs the language
    words = " ".join(grammar.words)
    return CompilationResult(compiled, grammar.language, words, time.thread_time() - start_time)


class CompilerProcess:
    """Starts its child on demand. Only `close` is thread-safe.

    `memory_limit_bytes` bounds the resident memory of this process and the child together.
    """

    def __init__(self, memory_limit_bytes: int | None) -> None:
        self._memory_limit_bytes = memory_limit_bytes
        self._child: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def read_source(self, path: Path) -> bytes:
        source: bytes = self._call_child(_read_source, path)[0]
        return source

    def compile(
        self, model: Model, pronunciations: LexiconEntries, source: bytes
    ) -> CompilationResult:
        sections = tuple(model.sections.items())
        result, byte_count = self._call_child(_compile_sections, sections, pronunciations, source)
        return CompilationResult(*result)._replace(pickled_bytes=byte_count)

    def stop_child(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(OSError), child:
                child.kill()

    def close(self) -> None:
        self._is_closed = True
        if child := self._child:
            child.kill()

    def _call_child(self, function: Callable[..., Any], *arguments: object) -> tuple[Any, int]:
        """Return the function's result and its pickled size."""
        limit = self._memory_limit_bytes
        max_child_bytes = limit and limit - read_memory_bytes("VmRSS")
        try:
            if self._is_closed:
                raise EOFError
            if self._child is None or self._child.poll() is not None:
                self.stop_child()
                command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
                self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, process_group=0)
            assert self._child.stdin and self._child.stdout
            pickle.dump((max_child_bytes, function, arguments), self._child.stdin)
            self._child.stdin.flush()
            data = pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.stop_child()
            message = "the grammar compiler crashed, or ran out of time or memory"
            if limit:
                message += f" under --memory-limit {limit // MEGABYTE}"
            raise GrammarError(message) from None
        if len(data) > LARGE_RESPONSE_BYTES:
            self.stop_child()
        if isinstance(response := pickle.load(_ThrottledReader(data)), str):
            raise GrammarError(response)
        return response, len(data)


class _ThrottledReader:
    def __init__(self, data: bytes) -> None:
        self._file = io.BytesIO(data)
        self.readline = self._file.readline

    def read(self, size: int, /) -> bytes:
        if size >= THROTTLED_READ_BYTES:
            time.sleep(THROTTLE_SECONDS)
        return self._file.read(size)


def _read_source(path: Path) -> bytes:
    return Grammar.load(path).source.encode()


@lru_cache(2)
def _parse_model(sections: tuple[tuple[str, bytes], ...]) -> Model:
    return Model(dict(sections))


def _compile_sections(
    sections: tuple[tuple[str, bytes], ...], pronunciations: LexiconEntries, source: bytes
) -> CompilationResult:
    return compile_source(_parse_model(sections), pronunciations, source)


def _serve_parent() -> None:
    """The child's main loop. It ends when the parent exits or memory is exhausted."""
    os.nice(CHILD_NICENESS)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError, MemoryError):
        while True:
            max_bytes, function, arguments = pickle.load(sys.stdin.buffer)
            signal.alarm(COMPILE_TIMEOUT_SECONDS)
            limit_private_memory(max_bytes)
            try:
                response = function(*arguments)
            except VerifierError as error:
                response = str(error)
            release_free_memory()
            response = pickle.dumps(response, 5)  # earlier protocols copy each array
            release_free_memory()  # the parent now allocates its copy
            limit_private_memory(None)
            pickle.dump(response, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            signal.alarm(0)


if __name__ == "__main__":
    _serve_parent()
