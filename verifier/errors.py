"""Exceptions whose messages name the cause and are suitable for display to users."""


class VerifierError(Exception):
    """Base class for invalid input. An error is never a verdict."""


class AudioError(VerifierError):
    pass


class HypothesisError(VerifierError):
    pass


class GrammarError(VerifierError):
    pass


class LanguageError(GrammarError):
    """No loaded model has the language of a grammar or a request."""


class ModelError(VerifierError):
    pass
