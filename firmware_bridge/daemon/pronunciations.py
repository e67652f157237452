"""The `--pronunciations` file of each model."""

import logging
from collections.abc import Sequence

from firmware_bridge.daemon.config import DaemonConfig
from verifier import Model, VerifierError
from verifier.storage.textfile import read_text
from verifier.text import lexicon
from verifier.text.language_tags import find_language_index

log = logging.getLogger(__name__)


class PronunciationFiles:
    """Holds each file's validated text, which is parsed again for each flashed model."""

    def __init__(
        self, config: DaemonConfig, languages: Sequence[str], models: Sequence[Model | None]
    ) -> None:
        self._paths = {0: config.pronunciations} if config.pronunciations else {}
        for tag, path in config.pronunciations_by_language:
            index = find_language_index(tag, languages, "pronunciation file")
            if index in self._paths:
                raise VerifierError(f"--pronunciations has several files for language '{tag}'")
            self._paths[index] = path
        self._texts = {index: self._read_text(index, models[index]) for index in self._paths}

    def reload_files(self, models: Sequence[Model | None]) -> None:
        for index in self._paths:
            try:
                self._texts[index] = self._read_text(index, models[index])
            except VerifierError as error:
                log.warning("keeping the previous pronunciations: %s", error)

    def parse_entries(self, index: int, model: Model | None) -> lexicon.LexiconEntries:
        if model is None or index not in self._paths:
            return {}
        try:
            return lexicon.parse_entries(
                self._texts[index], model.language, str(self._paths[index])
            )
        except VerifierError as error:
            log.warning("%s cannot use the pronunciations: %s", model.identity, error)
            return {}

    def _read_text(self, index: int, model: Model | None) -> str:
        path = self._paths[index]
        text = read_text(path, lexicon.MAX_FILE_BYTES, "pronunciation file", VerifierError)
        if model:
            lexicon.parse_entries(text, model.language, str(path))
        return text
