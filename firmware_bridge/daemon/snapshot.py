"""The models, with the pronunciations and grammars that are served with them."""

from collections.abc import Sequence

from firmware_bridge.protocol.messages import Failure, Refusal
from verifier import Model, Verifier
from verifier.acoustic.interface import AcousticModel
from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.errors import LanguageError
from verifier.text.language_tags import find_language_index, get_primary_subtag
from verifier.text.lexicon import LexiconEntries

NO_MODEL_MESSAGE = "the gateway has no model: install one with `verifier flash`"


class ModelSnapshot:
    """Has a Verifier or a compilation error for each grammar name ("" for no grammar)."""

    def __init__(self, model: Model | None, pronunciations: LexiconEntries) -> None:
        self.model, self.pronunciations = model, pronunciations
        self.verifiers: dict[str, Verifier | str] = {}
        self.sources: dict[str, bytes] = {}
        self.acoustic_model: AcousticModel | None = None
        if model:
            self.verifiers[""] = verifier = Verifier(model, None, pronunciations)
            self.acoustic_model, self._pronouncer = verifier.acoustic_model, verifier.pronouncer
            self._pronouncer.normaliser.compile_rules()  # so that no call waits for it

    def add_grammar(self, name: str, source: bytes, grammar: CompiledGrammar) -> None:
        verifier = Verifier(self.model, grammar)
        verifier.pronouncer = self._pronouncer  # one set of caches for all grammars
        self.sources[name], self.verifiers[name] = source, verifier

    def copy_grammar(self, name: str, other: "ModelSnapshot") -> None:
        self.remove_grammar(name)
        if name in other.sources:
            self.sources[name] = other.sources[name]
        if name in other.verifiers:
            self.verifiers[name] = other.verifiers[name]

    def remove_grammar(self, name: str) -> None:
        self.verifiers.pop(name, None)
        self.sources.pop(name, None)

    def is_compiled(self, name: str) -> bool:
        return isinstance(self.verifiers.get(name), Verifier)

    def has_error(self, name: str) -> bool:
        return isinstance(self.verifiers.get(name), str)

    def get_verifier(self, name: str) -> Verifier:
        if self.model is None:
            raise Refusal(Failure.NO_MODEL, NO_MODEL_MESSAGE)
        verifier = self.verifiers.get(name)
        if verifier is None:
            raise Refusal(Failure.UNKNOWN_GRAMMAR, f"the gateway has no grammar named {name!r}")
        if isinstance(verifier, str):
            raise Refusal(Failure.BAD_GRAMMAR, verifier)
        return verifier

    def collect_errors(self) -> dict[str, str]:
        return {name: v for name, v in self.verifiers.copy().items() if isinstance(v, str)}


class ServingSnapshot:
    """A ModelSnapshot per language, the default first. It chooses the model for a request.

    A grammar that declares its language is only in that language's snapshot; any other is in all.
    """

    def __init__(self, models: Sequence[ModelSnapshot], languages: Sequence[str]) -> None:
        self.models = list(models)
        self.languages = list(languages)  # "" for a sole model that is missing
        self.grammar_languages: dict[str, str] = {}  # as declared, by grammar name

    def select_model_index(self, grammar_name: str, language: str) -> int:
        declared = self.grammar_languages.get(grammar_name, "")
        if not (tag := language or declared):
            return 0
        try:
            index = find_language_index(tag, self.languages, "request" if language else "grammar")
        except LanguageError as error:
            raise Refusal(
                Failure.UNKNOWN_LANGUAGE if language else Failure.BAD_GRAMMAR, str(error)
            ) from None
        if declared and get_primary_subtag(declared) != get_primary_subtag(tag):
            message = f"the grammar's language is {declared[:40]!r}, the request's {language!r}"
            raise Refusal(Failure.BAD_REQUEST, message)
        return index

    def accepts_grammar(self, index: int, declared_language: str) -> bool:
        """Return whether the model at `index` serves such a grammar; raise if no model does."""
        tag = declared_language
        return not tag or find_language_index(tag, self.languages, "grammar") == index

    def has_grammar(self, name: str) -> bool:
        return any(name in model.verifiers for model in self.models)

    def is_compiled(self, name: str) -> bool:
        return any(model.is_compiled(name) for model in self.models)

    def remove_grammar(self, name: str) -> None:
        self.grammar_languages.pop(name, None)
        for model in self.models:
            model.remove_grammar(name)

    def collect_errors(self) -> dict[str, str]:
        """Return the first error of each grammar that no model compiles."""
        errors = (item for model in self.models[::-1] for item in model.collect_errors().items())
        return {name: error for name, error in errors if not self.is_compiled(name)}

    def describe_models(self) -> str:
        return ", ".join(s.model.identity if s.model else "no model" for s in self.models)
