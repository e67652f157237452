"""NLSML, the recognition result format of MRCP (RFC 6787, and RFC 4463 before it)."""

import re
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser, fromstring

from verifier.errors import HypothesisError
from verifier.hypothesis import Alternative, Hypothesis
from verifier_tools.formats.hypotheses.json_formats import parse_json
from verifier_tools.formats.hypotheses.results import merge_results, remove_times
from verifier_tools.formats.lines import parse_number

MAX_DOCUMENT_BYTES = 1 << 20
MRCP_V2_NAMESPACE = "{urn:ietf:params:xml:ns:mrcpv2}"

_NLSML_START = re.compile(r"\s*<(\?xml|!|(\w+:)?result\b)")
_URI_ENCODED_START = re.compile(r"(\s|%0[9AD]|%20)*%(3C|7B)", re.IGNORECASE)
_KEY_NAMES = {"star": "*", "pound": "#", "dtmf-": "", " ": ""}


@dataclass(frozen=True, slots=True)
class KeyPresses:
    keys: str  # from 0-9, *, # and A-D


class _NoDoctypeTreeBuilder(TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise HypothesisError("NLSML with a DOCTYPE is not supported")


def parse_mrcp_result(body: str) -> Hypothesis | KeyPresses:
    """Parse NLSML or a decoder's JSON, either of which may be URI-encoded, or else plain text."""
    if _URI_ENCODED_START.match(body):
        body = unquote_to_bytes(body).decode(errors="replace")
    if _NLSML_START.match(body):
        return parse_nlsml(body)
    if body.lstrip().startswith("{"):
        # The times count from the start of the call, not of this turn's audio.
        return remove_times(merge_results(parse_json(body)).hypothesis)
    return Hypothesis(body)


def parse_nlsml(document: bytes | str) -> Hypothesis | KeyPresses:
    """Return the first interpretation as the hypothesis, with all of them as its N-best list."""
    if len(document) > MAX_DOCUMENT_BYTES:
        raise HypothesisError(f"the NLSML exceeds the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    try:
        root = fromstring(document.lstrip(), XMLParser(target=_NoDoctypeTreeBuilder()))
    except (ParseError, LookupError, ValueError) as error:
        raise HypothesisError(f"the NLSML is not well-formed XML: {error}") from None
    if root.tag.rpartition("}")[2] != "result":
        raise HypothesisError("the XML is not NLSML: the root element is not <result>")
    interpretations = root.findall("{*}interpretation")
    texts = [_parse_input_text(interpretation) for interpretation in interpretations]
    if not texts or not texts[0]:
        return Hypothesis("")
    if any(e.get("mode", "").lower() == "dtmf" for e in interpretations[0].findall(".//{*}input")):
        return _parse_keys(texts[0])
    scores, is_probability = _parse_scores(interpretations, root.tag.startswith(MRCP_V2_NAMESPACE))
    nbest = tuple(Alternative(t, score) for t, score in zip(texts, scores, strict=True) if t)
    nbest, confidence = nbest if len(nbest) > 1 else (), scores[0] if is_probability else None
    decoder = "" if confidence is None else "nlsml"
    return Hypothesis(texts[0], (), nbest, confidence, decoder)


def _parse_keys(text: str) -> KeyPresses:
    keys = text.lower()
    for name, key in _KEY_NAMES.items():
        keys = keys.replace(name, key)
    if not re.fullmatch("[0-9*#a-d]+", keys):
        raise HypothesisError("the NLSML 'dtmf' input has keys other than 0-9, *, # and A-D")
    return KeyPresses(keys.upper())


def _parse_input_text(interpretation: Element) -> str:
    if any(interpretation.find(f".//{{*}}{tag}") is not None for tag in ("nomatch", "noinput")):
        return ""
    if (element := interpretation.find("{*}input")) is None:
        raise HypothesisError("the NLSML has an interpretation with no <input>")
    return " ".join(" ".join(element.itertext()).split())


def _find_confidence(interpretation: Element) -> str:
    elements = (interpretation, *interpretation.findall("{*}input"))
    return next(filter(None, (element.get("confidence") for element in elements)), "").strip()


def _parse_scores(
    interpretations: list[Element], is_mrcp_v2: bool
) -> tuple[list[float | None], bool]:
    """Return the scores, and whether they are probabilities rather than only a ranking.

    MRCP v1 has integer percentages, v2 may omit its namespace, and Vosk writes a log likelihood.
    """
    texts = [_find_confidence(interpretation) for interpretation in interpretations]
    values = [parse_number(text, "NLSML confidence") if text else None for text in texts]
    numbers = [value for value in values if value is not None]
    are_percentages = all(number.is_integer() and 0 <= number <= 100 for number in numbers)
    if are_percentages and max(numbers, default=0) > 1:
        return [None if value is None else value / 100 for value in values], True
    is_ambiguous = are_percentages and "1" in texts and not is_mrcp_v2  # either 1% or 100%
    return values, not is_ambiguous and all(0 <= number <= 1 for number in numbers)
