"""A model: the parsed and validated sections of a model file."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import verifier_models
from verifier.acoustic.backends import BACKENDS, select_backend
from verifier.acoustic.codebook_backend import CodebookAcousticModel
from verifier.acoustic.interface import AcousticModel
from verifier.competitors.common_words import CommonWords
from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.competitors.neighbours import NeighbourScorer
from verifier.errors import ModelError, VerifierError
from verifier.grammar.grammar import Grammar
from verifier.grouping.grouper import Grouper
from verifier.prosody.tables import ProsodyTables
from verifier.scoring.fusion_set import FusionSet
from verifier.scoring.thresholds import Thresholds
from verifier.storage import container
from verifier.storage.atomic import write_atomically
from verifier.storage.sections import decode_json, decompress_section
from verifier.text.g2p import G2p, parse_g2p
from verifier.text.language import Language
from verifier.text.lexicon import Lexicon, LexiconEntries, read_entries
from verifier.text.pronouncer import Pronouncer

DEFAULT_MODEL = "en"
SUFFIX = ".uvm"
MAX_NAME_CHARACTERS = 40
_SHIPPED_DIRECTORY = Path(verifier_models.__file__).parent

ParsedSection = TypeVar("ParsedSection")


class Model:
    """Validates every JSON section on construction, and is not modified afterwards.

    A model without a `tables` section only groups numbers and rejects every hypothesis.
    """

    def __init__(self, sections: Mapping[str, bytes]) -> None:
        self.sections = dict(sections)
        self.can_verify = "tables" in sections
        self.has_network = "network" in sections
        self.about = self._parse_section("about", _parse_about)
        self.name: str = self.about["name"]
        # Absent in a model whose fusions and thresholds were fitted on untrimmed audio.
        self.skips_silence = self.about.get("skips_silence") is True
        digest = container.compute_digest(container.build_entries(sections))
        self.identity = f"{self.name}@{digest.hex()[:8]}"
        self.language = language = self._parse_section("language", Language)
        self.thresholds = self._parse_section("thresholds", Thresholds.from_fields)
        self.contexts = tuple(self.thresholds.contexts)
        self._lexicon = (
            _load_lexicon(sections["lexicon"]) if "lexicon" in sections else Lexicon(b"")
        )
        # G2P occupies megabytes, so it is discarded here and decoded again on first use.
        # The loader has no reference to the model, so that a replaced model is freed at once.
        self._load_g2p: Callable[[], G2p] = partial(parse_g2p, {})
        if "spelling" in sections:
            self._parse_section("spelling", _validate_g2p, language)
            self._load_g2p = cache(partial(_decode_g2p, sections["spelling"]))
        self.pronouncer = self.create_pronouncer(None)
        self._tables = self._fusions = self.codebook_model = self.grouper = None
        if self.can_verify:
            self._tables = self._parse_section("tables", ProsodyTables.from_fields, language)
        if self.can_verify or "fusion" in sections:
            self._fusions = self._parse_section("fusion", FusionSet)
        if not self.has_network and (self.can_verify or "codebooks" in sections):
            self.codebook_model = self._parse_section(
                "codebooks", CodebookAcousticModel.from_fields, len(language.phones)
            )
        if "grouping" in sections:
            self.grouper = self._parse_section("grouping", Grouper, self.pronouncer)
        self.neighbour_scorer = None
        if "common-words" in sections:
            common_words = self._parse_section(
                "common-words", CommonWords, len(language.phones), decode=decompress_section
            )
            self.neighbour_scorer = NeighbourScorer(common_words)
        if "test-answers" in sections:
            self._parse_section("test-answers", dict)

    def _parse_section(
        self,
        name: str,
        parse: Callable[..., ParsedSection],
        *arguments: object,
        decode: Callable[[bytes], Any] = decode_json,
    ) -> ParsedSection:
        if name not in self.sections:
            raise ModelError(f"the model has no '{name}' section")
        try:
            return parse(decode(self.sections[name]), *arguments)
        except KeyError as key:
            raise ModelError(f"the model's '{name}' section lacks {key}") from None
        except (AttributeError, IndexError, TypeError, ValueError, VerifierError) as error:
            raise ModelError(f"the model's '{name}' section is not valid: {error}") from None

    @property
    def tables(self) -> ProsodyTables:
        if self._tables is None:
            raise ModelError("the model has no 'tables' section")
        return self._tables

    @property
    def fusions(self) -> FusionSet:
        if self._fusions is None:
            raise ModelError("the model has no 'fusion' section")
        return self._fusions

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(container.unpack_sections(data))

    @classmethod
    def load(cls, source: str | PathLike[str] | None = None) -> Self:
        """Load a model from a path, or a shipped model by name."""
        return _read_model_file(source, cls)

    def to_bytes(self) -> bytes:
        return container.pack_sections(self.sections)

    def save(self, path: str | PathLike[str]) -> None:
        write_atomically(Path(path), self.to_bytes())

    def replace_sections(self, changes: Mapping[str, bytes]) -> Self:
        """Return a copy with `changes` applied, and without the old, now invalid, signature."""
        unsigned = {n: s for n, s in self.sections.items() if n != container.SIGNATURE_SECTION}
        return type(self)(unsigned | dict(changes))

    def create_pronouncer(
        self, pronunciations: str | PathLike[str] | LexiconEntries | None
    ) -> Pronouncer:
        user_entries = pronunciations or {}
        if not isinstance(user_entries, dict):
            user_entries = read_entries(Path(user_entries), self.language)
        return Pronouncer(self.language, self._lexicon, self._load_g2p, user_entries)

    def can_pronounce(self, text: str) -> bool:
        return all(map(self.pronouncer.pronounce_word, self.pronouncer.normaliser.to_words(text)))

    def compile_grammar(
        self, grammar: Grammar | None, pronouncer: Pronouncer | None = None
    ) -> CompiledGrammar:
        edit_costs = self._tables.edit_costs if self._tables else None
        return CompiledGrammar(grammar, pronouncer or self.pronouncer, edit_costs)


_networks: WeakKeyDictionary[Model, dict[str, AcousticModel]] = WeakKeyDictionary()
_shared_networks: WeakValueDictionary[tuple[str, bytes, int], AcousticModel] = WeakValueDictionary()
_lexicons: WeakValueDictionary[bytes, Lexicon] = WeakValueDictionary()


def create_acoustic_model(model: Model, backend: str | None = None) -> AcousticModel:
    """Return the acoustic model. Models with equal networks share one copy per back end."""
    backend = select_backend(backend)
    if not model.has_network:
        if model.codebook_model is None:
            raise ModelError("the model has no 'network' or 'codebooks' section")
        return model.codebook_model
    networks = _networks.setdefault(model, {})
    if backend not in networks:
        key = backend, model.sections["network"], len(model.language.phones)
        networks[backend] = _shared_networks.get(key) or BACKENDS[backend](*key[1:])
        _shared_networks[key] = networks[backend]
    return networks[backend]


def list_shipped_models() -> list[str]:
    return sorted(path.stem for path in _SHIPPED_DIRECTORY.glob(f"*{SUFFIX}"))


def read_language_name(source: str | PathLike[str] | None) -> str:
    """Return the language name of the model that `Model.load` reads, without parsing the rest."""

    def parse_name(sections: Mapping[str, bytes]) -> str:
        try:
            return str(decode_json(sections["language"])["name"])
        except (KeyError, TypeError, ValueError):
            raise ModelError("the model's 'language' section is missing or not valid") from None

    return _read_model_file(source, parse_name)


def _read_model_file(
    source: str | PathLike[str] | None, parse: Callable[[Mapping[str, bytes]], ParsedSection]
) -> ParsedSection:
    source = DEFAULT_MODEL if source is None else source
    names = list_shipped_models()
    file = _SHIPPED_DIRECTORY / f"{source}{SUFFIX}" if source in names else Path(source)
    try:
        with file.open("rb") as stream:
            sections = container.unpack_sections(stream.read(container.MAX_FILE_BYTES + 1))
        return parse(sections)
    except OSError as error:
        hint = f"; the shipped models are {', '.join(names)}"
        raise ModelError(f"cannot read the model {source}: {error.strerror}{hint}") from None
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None


def _load_lexicon(section: bytes) -> Lexicon:
    """Models share an equal lexicon, so that an update does not hold its megabytes twice."""
    lexicon = _lexicons.get(section) or Lexicon(decompress_section(section))
    return _lexicons.setdefault(section, lexicon)


def _parse_about(fields: Mapping[str, Any]) -> dict[str, Any]:
    if not (0 < len(fields["name"]) <= MAX_NAME_CHARACTERS and fields["name"].isprintable()):
        raise ValueError(f"name must have 1 to {MAX_NAME_CHARACTERS} printable characters")
    return dict(fields)


def _decode_g2p(section: bytes) -> G2p:
    return parse_g2p(decode_json(section))


def _validate_g2p(fields: Mapping[str, Any], language: Language) -> None:
    for phones in parse_g2p(fields).outputs:
        language.parse_phones(phones.split())
