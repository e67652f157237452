"""Identification of audio files: by their header, or else by their name or a stated format."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from verifier.errors import AudioError
from verifier.units import SAMPLE_RATE

SUBTYPE_BY_ENCODING = {"ulaw": "ULAW", "alaw": "ALAW", "pcm16": "PCM_16", "gsm": "GSM610"}
FORMAT_HINT = "pass --audio-format ENCODING[:RATE], such as ulaw or pcm16:16000"
# The suffixes that Asterisk and FreeSWITCH give to headerless files.
FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".ulaw", ".ul", ".ulw", ".mu", ".pcmu", ".pcm"), "ulaw"),
    **dict.fromkeys((".alaw", ".al", ".alw", ".pcma"), "alaw"),
    **dict.fromkeys((".sln", ".slin", ".raw"), "pcm16"),
    **{f".sln{khz}": f"pcm16:{khz}000" for khz in (12, 16, 24, 32, 48, 96, 192)},
    **{f".r{khz}": f"pcm16:{khz}000" for khz in (8, 16, 24, 32)},
    ".sln44": "pcm16:44100",
    ".gsm": "gsm",
}
# Programs disagree on the encoding of these, so the content must agree with the default.
AMBIGUOUS_SUFFIXES = (".pcm", ".raw")
CONTAINER_SUFFIXES = {
    *(".wav", ".wav16", ".wav49", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
    *(".au", ".sph", ".aiff", ".aif", ".aifc", ".caf", ".vox"),
}
UNSUPPORTED_SUFFIXES = {
    *(".g719", ".g722", ".g723", ".g729", ".g726-16", ".g726-24", ".g726-32", ".g726-40", ".ilbc"),
    *(".siren7", ".siren14", ".3gp", ".aac", ".amr", ".awb", ".m4a", ".mp4", ".webm", ".wma"),
}
AUDIO_SUFFIXES = frozenset(FORMAT_BY_SUFFIX) | CONTAINER_SUFFIXES | UNSUPPORTED_SUFFIXES
SNIFF_BYTES = 1 << 20
MIN_SNIFF_PAIRS = 200
# For speech, the distance tends to 0 in G.711, and is well above this in 16-bit PCM.
MIN_PCM16_DISTANCE = 0.3

_HEADER = re.compile(
    rb"(?s)(RIFF|RIFX|RF64)....WAVE|FORM....AIF|fLaC|OggS\0|\.snd\0|NIST_1A|caff\0|ID3[\2-\4]\0"
)
_UNIMRCP_NAME = re.compile(r"utter-(8|16|32|48)kHz-.*\.pcm", re.IGNORECASE)


class RawFormat(NamedTuple):
    subtype: str  # libsndfile's name of the encoding
    sample_rate: int


def parse_audio_format(text: str) -> RawFormat:
    match = re.fullmatch(r"(\w+)(?::([1-9][0-9]{3,5}))?", text.strip().lower())
    if match and match[1] in SUBTYPE_BY_ENCODING:
        return RawFormat(SUBTYPE_BY_ENCODING[match[1]], int(match[2] or SAMPLE_RATE))
    raise AudioError(
        f"audio format {text[:40]!r} is not ENCODING[:RATE], with one of "
        f"{', '.join(SUBTYPE_BY_ENCODING)} and a rate in Hz, as in pcm16:16000"
    )


def has_audio_header(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_HEADER.match(file.read(12)))


def find_raw_format(path: Path, audio_format: str | None) -> RawFormat | None:
    """Return the format of a headerless file, or None for a container."""
    suffix = path.suffix.lower()
    if suffix in CONTAINER_SUFFIXES and (suffix == ".mp3" or not audio_format):
        return None
    if has_audio_header(path):
        return None
    if suffix in UNSUPPORTED_SUFFIXES:
        raise AudioError(f"{path}: {suffix} is not supported: convert it to WAV, as with ffmpeg")
    if audio_format:
        return parse_audio_format(audio_format)
    if match := _UNIMRCP_NAME.fullmatch(path.name):
        return parse_audio_format(f"pcm16:{match[1]}000")
    if suffix not in FORMAT_BY_SUFFIX:
        raise AudioError(f"{path} has no audio header or known suffix: {FORMAT_HINT}")
    raw_format = parse_audio_format(FORMAT_BY_SUFFIX[suffix])
    is_pcm16 = raw_format.subtype == "PCM_16"
    if suffix in AMBIGUOUS_SUFFIXES and _detect_pcm16(path) not in (None, is_pcm16):
        content = "G.711" if is_pcm16 else "16-bit PCM of an unknown rate"
        raise AudioError(
            f"{path} appears to be {content}, not Asterisk's {FORMAT_BY_SUFFIX[suffix]}: "
            + FORMAT_HINT
        )
    return raw_format


def _detect_pcm16(path: Path) -> bool | None:
    """Return whether even and odd bytes differ in distribution; None if that is inconclusive.

    They do in 16-bit PCM, and do not in an 8-bit encoding. The measure is total variation distance.
    """
    data = np.fromfile(path, np.uint8, min(path.stat().st_size, SNIFF_BYTES) // 2 * 2)
    pairs = data.reshape(-1, 2)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]  # Digital silence is no evidence.
    if len(pairs) < MIN_SNIFF_PAIRS:
        return None
    even_counts, odd_counts = (np.bincount(column, minlength=256) for column in pairs.T)
    distance = np.abs(even_counts - odd_counts).sum() / (2 * len(pairs))
    if distance < MIN_PCM16_DISTANCE:
        return False
    sampling_error = np.sqrt(even_counts + odd_counts).sum() / (2 * len(pairs))
    return True if distance - sampling_error > MIN_PCM16_DISTANCE else None
