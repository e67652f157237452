"""Describing and comparing model files. The dictionary keys are the documented JSON output."""

from collections.abc import Iterable, Iterator
from typing import Any

from firmware_bridge.update import keys, signature
from verifier import Model
from verifier.errors import ModelError
from verifier.storage import container
from verifier.storage.sections import decode_json, decompress_section

MAX_LISTED_CHANGES = 20
MAX_VALUE_CHARACTERS = 60
MAX_DEPTH = 6
# Small, user-edited sections. For the others, only the size is reported.
DIFFED_SECTIONS = ("about", "thresholds", "grouping", "language")


def describe_model(model: Model) -> dict[str, Any]:
    entries = container.build_entries(model.sections)
    return {
        "model": model.identity,
        "digest": container.compute_digest(entries).hex(),
        "format": container.FORMAT_VERSION,
        "bytes": len(model.to_bytes()),
        "kind": ("full" if model.has_network else "lite") if model.can_verify else "grouping only",
        "language": model.language.name,
        "words": len(_read_lexicon(model)),
        "contexts": sorted(model.contexts),
        "signature": _describe_signature(model),
        "about": model.about,
        "sections": {e.name: {"bytes": e.length, "sha256": e.sha256.hex()} for e in entries},
    }


def compare_models(old: Model, new: Model) -> dict[str, Any]:
    """Compare every section except the signature, which the model identity also excludes."""
    names = sorted({*old.sections, *new.sections} - {container.SIGNATURE_SECTION})
    changed = {}
    for name in names:
        before, after = old.sections.get(name), new.sections.get(name)
        if before != after:
            changed[name] = {
                "old_bytes": None if before is None else len(before),
                "new_bytes": None if after is None else len(after),
                "changes": [] if None in (before, after) else _list_changes(name, old, new),
            }
    cached = set(old.sections.values())
    uncached = [data for name in changed if (data := new.sections.get(name, b"")) not in cached]
    return {
        "old": old.identity,
        "new": new.identity,
        "same": not changed,
        "sections": changed,
        "bytes_to_flash": sum(map(len, uncached)),
    }


def format_unlisted_words(model: Model, tokens: Iterable[str]) -> str:
    """List the words of `tokens` that have no lexicon entry, truncated for display."""
    pronouncer = model.pronouncer
    words = {word for token in tokens for word in pronouncer.normaliser.to_words(token)}
    return _truncate_value(" ".join(sorted(w for w in words if not pronouncer.lookup_entries(w))))


def _describe_signature(model: Model) -> dict[str, Any] | None:
    if container.SIGNATURE_SECTION not in model.sections:
        return None
    try:
        parsed = signature.verify_sections(model.sections)
    except ModelError as error:
        return {"valid": False, "cause": str(error)}
    return {
        "valid": True,
        "key": keys.compute_fingerprint(parsed.public_key),
        "version": parsed.version,
        "signed": signature.format_version(parsed.version),
        "trial_only": parsed.trial_only,
    }


def _list_changes(section: str, old: Model, new: Model) -> list[str]:
    if section == "lexicon":
        return list(_diff_lexicons(_read_lexicon(old), _read_lexicon(new)))
    if section not in DIFFED_SECTIONS:
        return []
    changes = list(_diff_values((), *(decode_json(m.sections[section]) for m in (old, new))))
    if (excess := len(changes) - MAX_LISTED_CHANGES) > 0:
        changes[MAX_LISTED_CHANGES:] = [f"and {excess} more"]
    return changes


def _diff_values(path: tuple[str, ...], old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and len(path) < MAX_DEPTH:
        for key in old | new:
            yield from _diff_values((*path, key), old.get(key), new.get(key))
    elif old != new:
        yield f"{'.'.join(path)}: {_truncate_value(old)} -> {_truncate_value(new)}"


def _truncate_value(value: object) -> str:
    text = "none" if value is None else str(value)
    return text if len(text) <= MAX_VALUE_CHARACTERS else f"{text[:MAX_VALUE_CHARACTERS]}..."


def _diff_lexicons(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    changes = {
        "added": new.keys() - old.keys(),
        "removed": old.keys() - new.keys(),
        "pronounced differently": {word for word in old if new.get(word, old[word]) != old[word]},
    }
    for change, words in changes.items():
        if words:
            yield f"words {change} ({len(words):,}): {_truncate_value(' '.join(sorted(words)))}"


def _read_lexicon(model: Model) -> dict[str, str]:
    if "lexicon" not in model.sections:
        return {}
    lines = decompress_section(model.sections["lexicon"]).decode(errors="replace").splitlines()
    return dict(line.partition("\t")[::2] for line in lines)
