"""Size-limited reading of UTF-8 text files."""

from pathlib import Path

from verifier.errors import VerifierError


def read_text(
    path: Path, max_characters: int, description: str, error_type: type[VerifierError]
) -> str:
    subject = f"the {description} {path}"
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_characters + 1)
    except OSError as error:
        raise error_type(f"cannot read {subject}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise error_type(f"{subject} is not UTF-8 text: save it as UTF-8")
    if len(text) > max_characters:
        raise error_type(f"{subject} is over the limit of {max_characters >> 20} MiB")
    return text
