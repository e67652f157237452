"""The VoiceXML built-in grammars, which are ABNF files in `verifier_models/grammars/LANGUAGE`."""

import re
from pathlib import Path

import verifier_models
from verifier.errors import GrammarError
from verifier.text.language_tags import get_primary_subtag
from verifier.units import MAX_WORDS

BUILTIN_SCHEME = "builtin:"
DEFAULT_LANGUAGE = "en"
# A file takes the length parameters if it contains this repeat.
_LENGTH_PLACEHOLDER = "<LENGTH>"
_LENGTH_PARAMETERS = ("length", "minlength", "maxlength")


def is_builtin(name: object) -> bool:
    return str(name).startswith(BUILTIN_SCHEME)


def read_language_file(language: str, name: str) -> str:
    for directory in (Path(verifier_models.__file__).parent / "grammars").iterdir():
        if directory.name == get_primary_subtag(language):
            files = {file.name: file for file in directory.iterdir()}
            if name in files:
                return files[name].read_text(encoding="utf-8")
            names = sorted(n.removesuffix(".abnf") for n in files if re.match(r"[a-z]+\.abnf", n))
            raise GrammarError(
                f"no built-in grammar '{name.removesuffix('.abnf')[:40]}': "
                f"expected one of {', '.join(names)}"
            )
    raise GrammarError(f"no built-in grammar data for language '{language[:40]}'")


def parse_builtin_uri(uri: str) -> tuple[str, dict[str, str]]:
    """Return the name and the parameters."""
    name, _, query = uri.removeprefix(BUILTIN_SCHEME).partition("?")
    pairs = (pair.partition("=") for pair in re.split("[;&]", query) if pair)
    return name, {key.strip().lower(): value.strip() for key, _, value in pairs}


def read_builtin(uri: str, default_language: str) -> str:
    """Return the ABNF for a URI such as `builtin:grammar/digits?minlength=3;maxlength=5`."""
    name, parameters = parse_builtin_uri(uri)
    language = parameters.pop("language", default_language)
    text = read_language_file(language, name.lower().removeprefix("grammar/") + ".abnf")
    allowed_names = _LENGTH_PARAMETERS if _LENGTH_PLACEHOLDER in text else ()
    for key, value in parameters.items():
        if key not in allowed_names:
            raise GrammarError(f"builtin:{name} has no parameter '{key[:40]}'")
        if not re.fullmatch("[0-9]{1,3}", value) or not 0 < int(value) <= MAX_WORDS:
            raise GrammarError(f"{key}={value[:40]} is not an integer from 1 to {MAX_WORDS}")
    lengths = {key: int(value) for key, value in parameters.items()}
    min_length = max(lengths.get("length", 1), lengths.get("minlength", 1))
    max_length = min(lengths.get("length", MAX_WORDS), lengths.get("maxlength", MAX_WORDS))
    if min_length > max_length:
        raise GrammarError(f"the minimum length {min_length} exceeds the maximum {max_length}")
    counts = f"<{min_length}-{'' if max_length == MAX_WORDS else max_length}>"
    return text.replace(_LENGTH_PLACEHOLDER, counts)
