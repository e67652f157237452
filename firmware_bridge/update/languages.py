"""Assigns state directories and update requests to the models of a gateway."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from firmware_bridge.update.messages import RequestType, UpdateResponse, UpdateStatus
from firmware_bridge.update.record import load_record
from firmware_bridge.update.state_directory import StateDirectory
from firmware_bridge.update.updater import Updater
from verifier.errors import LanguageError, VerifierError
from verifier.model import read_language_name
from verifier.text.language_tags import find_language_index, get_primary_subtag, is_language_tag

DIRECTORY_PREFIX = "language-"

ModelSource = str | Path | None


class ModelAssignment(NamedTuple):
    initial_model: ModelSource
    state_directory: Path | None
    language: str  # a primary subtag; empty for a sole model, whose language `--force` may change


def assign_state_directories(
    root: Path | None, models: Sequence[ModelSource]
) -> list[ModelAssignment]:
    """Return an assignment per model. A flashed model keeps its language in any order of `models`.

    `root` itself holds the slots of one language, and each other language has a subdirectory.
    """
    if len(models) == 1 and not (root and any(root.glob(f"{DIRECTORY_PREFIX}*"))):
        return [ModelAssignment(models[0], root, "")]
    languages = [get_primary_subtag(read_language_name(model)) for model in models]
    for model, language in zip(models, languages, strict=True):
        if not is_language_tag(language):
            raise VerifierError(f"--model {model} has language {language!r}, not a BCP 47 tag")
        if languages.count(language) > 1:
            raise VerifierError(f"--model {model} is one of several with language '{language}'")
    directories: dict[str, Path] = {}
    if root:
        directories = {language: root / f"{DIRECTORY_PREFIX}{language}" for language in languages}
        unassigned = [language for language, path in directories.items() if not path.exists()]
        if (owner := _read_flashed_language(root) or next(iter(unassigned), "")) in unassigned:
            directories[owner] = root
    return [
        ModelAssignment(model, directories.get(language), language)
        for model, language in zip(models, languages, strict=True)
    ]


def route_request(updaters: Sequence[Updater], request: bytes, calls_active: bool) -> bytes:
    """Return the response of the updater that `request` is for; by default, of the first.

    STATE names a language. A command has its updater's challenge, and a chunk its transfer's tag.
    """
    if request[:1] != bytes([RequestType.STATE]):
        updater = max(updaters, key=lambda updater: updater.rank_request(request))
    elif tag := request[1:].decode(errors="replace"):
        try:
            updater = updaters[find_language_index(tag, [u.language for u in updaters], "update")]
        except LanguageError as error:
            message = f"{error}; `verifier serve --model` adds a language"
            return UpdateResponse(UpdateStatus.REJECTED, calls_active, message.encode()).pack()
    else:
        updater = updaters[0]
    return updater.handle_request(request, calls_active)


def _read_flashed_language(path: Path) -> str:
    directory = StateDirectory(path)
    try:
        record = load_record(directory)[0]
    finally:
        directory.close()
    return get_primary_subtag(record.active.language) if record and record.active else ""
