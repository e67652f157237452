"""Praat TextGrids, in long or short form, with a word tier and an optional phone tier."""

import codecs
import re
from bisect import bisect_left

from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from verifier.errors import HypothesisError
from verifier.hypothesis import Phone, Word

# The tier names of the Montreal Forced Aligner ("words", "caller - words") and MAUS.
WORD_TIER = re.compile(r"(.* - )?(words?|ort(-mau)?)", re.IGNORECASE)
PHONE_TIER = re.compile(r"(.* - )?(phones?|phonemes?|mau)", re.IGNORECASE)
SILENCES = frozenset(("sil", "sp", "<eps>", "<p:>", "<sil>"))

TierInterval = tuple[float, float, str]


def parse_textgrid(content: bytes) -> list[Word]:
    tiers = _parse_interval_tiers(content)
    phone_tiers = [intervals for name, intervals in tiers if PHONE_TIER.fullmatch(name)]
    word_tiers = [intervals for name, intervals in tiers if WORD_TIER.fullmatch(name)] or [
        intervals for name, intervals in tiers if not PHONE_TIER.fullmatch(name)
    ]
    if len(word_tiers) != 1 or len(phone_tiers) > 1:
        raise HypothesisError(
            "expected one interval tier named 'words' and at most one named 'phones'; "
            f"the tiers are {[name for name, _ in tiers]}"
        )
    phones = [Phone(label, start, end) for tier in phone_tiers for start, end, label in tier]
    midpoints = [(start + end) / 2 for tier in phone_tiers for start, end, _ in tier]
    words = []
    for start, end, label in word_tiers[0]:
        word_phones = phones[bisect_left(midpoints, start) : bisect_left(midpoints, end)]
        words.append(Word(label, start, end, phones=tuple(word_phones)))
    return words


def _parse_interval_tiers(content: bytes) -> list[tuple[str, list[TierInterval]]]:
    # Praat writes UTF-16 with a byte order mark if any label is not ASCII.
    is_utf16 = content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE))
    try:
        lines = content.decode("utf-16" if is_utf16 else "utf-8-sig").splitlines()
        # praatio drops the short form's last interval unless a line break follows it.
        tiers = parseTextgridStr("\n".join([*lines, ""]))["tiers"]
        return [
            (tier["name"].strip(), _parse_speech_intervals(tier["entries"]))
            for tier in tiers
            if tier["class"] == "IntervalTier"
        ]
    except UnicodeError:
        raise HypothesisError("the file is neither UTF-8 nor UTF-16 text") from None
    except (PraatioException, AttributeError, LookupError, TypeError, ValueError, RecursionError):
        raise HypothesisError("not a valid TextGrid in Praat's long or short form") from None


def _parse_speech_intervals(entries: list[tuple[str, str, str]]) -> list[TierInterval]:
    return [(float(a), float(b), label) for a, b, label in entries if label.lower() not in SILENCES]
