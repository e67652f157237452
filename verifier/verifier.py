"""The public entry point: argument conversion, then the pipeline."""

from collections.abc import Iterable
from os import PathLike

from numpy.typing import ArrayLike

from verifier.caller import EchoReference
from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.errors import HypothesisError
from verifier.grammar.grammar import Grammar
from verifier.hypothesis import Hypothesis
from verifier.model import Model, create_acoustic_model
from verifier.pipeline import CheckResult, run_check
from verifier.text.language_tags import find_language_index
from verifier.text.lexicon import LexiconEntries
from verifier.verdict import Verdict


class Verifier:
    """Compiles its grammar once. `check` is stateless, so threads may share a Verifier.

    A CompiledGrammar must have been compiled for the same model and pronunciations.
    `backend` is "numpy" or "onnxruntime"; by default, onnxruntime if it is installed.
    """

    def __init__(
        self,
        model: Model | str | PathLike[str] | None = None,
        grammar: Grammar | CompiledGrammar | str | PathLike[str] | Iterable[str] | None = None,
        pronunciations: str | PathLike[str] | LexiconEntries | None = None,
        *,
        backend: str | None = None,
    ) -> None:
        self.model = model = model if isinstance(model, Model) else Model.load(model)
        if isinstance(grammar, str | PathLike):
            grammar = Grammar.load(grammar)
        elif not isinstance(grammar, Grammar | CompiledGrammar | None):
            grammar = Grammar.from_entries(grammar)
        self.grammar = grammar if isinstance(grammar, Grammar) else None
        self.pronouncer = (
            model.create_pronouncer(pronunciations) if pronunciations else model.pronouncer
        )
        self.acoustic_model = create_acoustic_model(model, backend) if model.can_verify else None
        if not isinstance(grammar, CompiledGrammar):
            grammar = model.compile_grammar(grammar, self.pronouncer)
        self.compiled_grammar = grammar
        self.pronouncer = self.pronouncer.extend_entries(grammar.pronunciations)

    def check(
        self,
        samples: ArrayLike,
        hypothesis: Hypothesis | str,
        context: str | None = None,
        *,
        prompt: ArrayLike | None = None,
        caller_level: float | None = None,
        language: str | None = None,
    ) -> Verdict:
        """`samples` are mono at 8 kHz, int16 or float in ±1. Invalid input raises VerifierError.

        Echo is rejected given `prompt`, the samples that were being played, or `caller_level`,
        the `speech_level` of the caller's earlier accepted turns. A `language` tag that is not the
        model's is an error.
        """
        if language:
            find_language_index(language, [self.model.language.name])
        return self.run_check(
            samples, hypothesis, context, prompt=prompt, caller_level=caller_level
        ).verdict

    def run_check(
        self,
        samples: ArrayLike,
        hypothesis: Hypothesis | str,
        context: str | None = None,
        *,
        prompt: ArrayLike | None = None,
        caller_level: float | None = None,
        skip_speech_detection: bool = False,
    ) -> CheckResult:
        """Like `check`, but also return the stage outputs."""
        settings = self.model.thresholds.get_settings(context)
        if isinstance(hypothesis, str):
            hypothesis = Hypothesis(hypothesis)
        elif not isinstance(hypothesis, Hypothesis):
            raise HypothesisError("the hypothesis must be a string or a Hypothesis")
        return run_check(
            samples,
            hypothesis,
            self.model,
            self.acoustic_model,
            self.pronouncer,
            self.compiled_grammar,
            settings,
            EchoReference.from_arguments(prompt, caller_level),
            skip_speech_detection=skip_speech_detection,
        )

    def normalise_text(self, text: str) -> list[str]:
        """Return the words of the most common spoken form of `text`."""
        return self.pronouncer.normaliser.to_words(text)

    def has_same_words(self, first_text: str, second_text: str) -> bool:
        return self.pronouncer.normaliser.has_same_words(first_text, second_text)

    def is_in_grammar(self, text: str) -> bool:
        """Return True for every text if there is no grammar."""
        return self.compiled_grammar.contains_text(text, self.pronouncer)
