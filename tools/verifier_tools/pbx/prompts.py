"""Asterisk's prompt files, as the reference for echo detection."""

import os
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from verifier.caller import MIN_ECHO_FRACTION
from verifier.errors import AudioError
from verifier.frontend.echo import compute_echo_fraction
from verifier.frontend.features import validate_samples
from verifier.units import MAX_PROMPT_SECONDS
from verifier_tools.formats.audio import Pcm, read_audio
from verifier_tools.pbx.hook import logger
from verifier_tools.runtime.terminal import escape_unprintable

SUFFIXES = (".wav", ".sln", ".ulaw", ".alaw", ".sln16", ".gsm")
LANGUAGE_DIRECTORIES = ("en", "")  # Asterisk's search order for its default language
PROMPT_CACHE_SIZE = 64


def is_prompt_echo(
    directories: Sequence[Path], names: str, samples: Pcm, language: str = ""
) -> bool:
    """`names` are as in SpeechBackground: without suffixes, and joined by "&"."""
    paths = filter(
        None, (_find_prompt(directories, name, language) for name in names.split("&") if name)
    )
    prompts = [_read_prompt(path, path.stat().st_mtime_ns) for path in paths]
    if not sum(map(len, prompts)):
        return False
    prompt = validate_samples(np.concatenate(prompts), MAX_PROMPT_SECONDS)
    return compute_echo_fraction(validate_samples(samples), prompt) > MIN_ECHO_FRACTION


def _find_prompt(directories: Sequence[Path], name: str, turn_language: str) -> Path | None:
    languages = (turn_language or LANGUAGE_DIRECTORIES[0], *LANGUAGE_DIRECTORIES)
    for directory, language, suffix in product(directories, languages, SUFFIXES):
        # Symbolic links are not resolved: Debian's language directories are links.
        path = Path(os.path.normpath(directory / language / (name + suffix)))
        if path.is_relative_to(directory) and os.path.isfile(path):
            return path
    _warn_once(f"prompt {name} is not in --prompts")
    return None


@lru_cache(maxsize=PROMPT_CACHE_SIZE)
def _read_prompt(path: Path, modification_time: int) -> Pcm:
    try:
        return read_audio(path, max_duration=MAX_PROMPT_SECONDS)
    except AudioError as error:
        _warn_once(str(error))
        return np.empty(0, np.int16)


@lru_cache(maxsize=PROMPT_CACHE_SIZE)
def _warn_once(message: str) -> None:
    logger.warning("no echo detection: %s", escape_unprintable(message))
