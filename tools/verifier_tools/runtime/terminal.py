"""Escaping of untrusted text for terminal output."""


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that `text` cannot inject a line or an escape sequence."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
