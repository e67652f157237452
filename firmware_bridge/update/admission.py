"""Checks that a model must pass before it replaces the active model."""

import hashlib
from collections.abc import Collection, Iterable
from functools import cache

import numpy as np

from firmware_bridge.update.messages import UpdateCommand, UpdateOption, UpdateRejectedError
from firmware_bridge.update.record import SlotRecord
from firmware_bridge.update.signature import Signature, format_version, verify_signature
from firmware_bridge.update.traffic import RequestKind
from verifier import Hypothesis, Model, Phone, Verifier, VerifierError, Word
from verifier.fixed_point import MAX_SCORE
from verifier.storage import container
from verifier.storage.sections import decompress_section
from verifier.text.language_tags import get_primary_subtag

_MAX_LISTED_NAMES = 5
_PRONUNCIATION_SECTIONS = ("language", "lexicon", "spelling")
# Without a grammar any word may occur, and G2P is a poor substitute for the lexicon.
_MIN_LEXICON_FRACTION = 0.5


def parse_header(
    command: UpdateCommand, trusted_keys: Collection[bytes]
) -> tuple[list[container.SectionEntry], bytes, Signature]:
    """Verify a BEGIN body; return its section table, signature section and parsed signature."""
    entries, table_end = container.unpack_table(command.body)
    section, digest = command.body[table_end:], container.compute_digest(entries)
    signature = verify_signature(section, digest, trusted_keys)
    entry = (container.SIGNATURE_SECTION, len(section), hashlib.sha256(section).digest())
    if entry not in entries or digest != command.digest:
        raise UpdateRejectedError("the section table does not match the signature or the digest")
    return entries, section, signature


def check_version(version: int, record: SlotRecord, command: UpdateCommand) -> None:
    """Reject a downgrade or a reinstallation, unless an authenticated command permits it."""
    allows_older = command.is_authenticated and UpdateOption.ALLOW_OLDER in command.options
    if version < record.max_version and not allows_older:
        raise UpdateRejectedError(
            f"the model (signed {format_version(version)}) is older than one this gateway has run "
            f"(signed {format_version(record.max_version)}); use --key with --allow-older"
        )
    if version == record.max_version and not (command.is_authenticated or record.may_retry):
        raise UpdateRejectedError("this gateway has run the model before; reflashing needs --key")


def check_coverage(new: Model, active: Model, grammar_words: Iterable[str]) -> None:
    """Reject a model that cannot serve the requests that the active model serves."""
    missing = []
    if get_primary_subtag(new.language.name) != get_primary_subtag(active.language.name):
        missing.append(f"the language '{active.language.name}' (it has '{new.language.name}')")
    if contexts := set(active.contexts) - set(new.contexts):
        missing.append(f"the contexts {_format_names(contexts)}")
    differs = any(new.sections.get(n) != active.sections.get(n) for n in _PRONUNCIATION_SECTIONS)
    if differs and (words := {w for w in set(grammar_words) if _is_word_lost(new, active, w)}):
        missing.append(f"the loaded grammars' words {_format_names(words)}")
    if active.can_verify and not new.can_verify:
        missing.append("the scoring sections, so it would accept nothing")
    if missing:
        raise UpdateRejectedError(f"the model lacks {' and '.join(missing)}; --force overrides")


def check_traffic(new: Model, active: Model, kinds: Collection[RequestKind]) -> None:
    """Reject a model that fails a kind of request that the active model has served."""
    find_check_error = cache(lambda *fields: _find_check_error(new.sections["test-audio"], *fields))
    new_size, active_size = (len(model.sections.get("lexicon", b"")) for model in (new, active))
    for context, has_grammar, has_phone_times in kinds:
        if (error := find_check_error(new, has_phone_times)) and not find_check_error(
            active, has_phone_times
        ):
            form = "with" if has_phone_times else "without"
            problem = f"fails on hypotheses {form} phone times ({error})"
        elif _can_accept(active, context) and not _can_accept(new, context):
            problem = f"accepts nothing in the context '{context or 'default'}'"
        elif not has_grammar and new_size < active_size * _MIN_LEXICON_FRACTION:
            problem = "has too small a lexicon for requests without a grammar"
        else:
            continue
        raise UpdateRejectedError(
            f"the model {problem}, which this gateway serves; --force overrides"
        )


def _find_check_error(audio_section: bytes, model: Model, has_phone_times: bool) -> str | None:
    """Check the self-test's synthetic audio. Return the error, or the reason if it is unscored."""
    samples = np.frombuffer(decompress_section(audio_section), "<i2")
    text = next(iter(model.language.numerals.zeros), "a")
    word = Word(text, phones=(Phone(model.language.phones[1], 0.1, 0.4),))
    hypothesis = Hypothesis(text, (word,) if has_phone_times else ())
    try:
        result = Verifier(model).run_check(samples, hypothesis, skip_speech_detection=True)
    except VerifierError as error:
        return str(error)
    return None if result.evidence else result.verdict.reason.value


def _can_accept(model: Model, context: str) -> bool:
    settings = model.thresholds.contexts.get(context, model.thresholds.default)
    return settings.calibrate_score(MAX_SCORE) >= min(map(min, settings.table)) + settings.offset


def _is_word_lost(new: Model, active: Model, token: str) -> bool:
    """A G2P prediction does not substitute for an entry of the active model's lexicon."""
    words = active.pronouncer.normaliser.to_words(token)
    if unlisted := [word for word in words if not new.pronouncer.lookup_entries(word)]:
        if any(map(active.pronouncer.lookup_entries, unlisted)):
            return True
        return not new.can_pronounce(token) and active.can_pronounce(token)
    return False


def _format_names(names: set[str]) -> str:
    text = ", ".join(f"'{name[:40]}'" for name in sorted(names)[:_MAX_LISTED_NAMES])
    return text if len(names) <= _MAX_LISTED_NAMES else f"{text} ({len(names)} in total)"
