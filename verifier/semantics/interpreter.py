"""Evaluation of a parse's tags, which tracks the words that each property depends on."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from verifier.errors import GrammarError
from verifier.semantics import values
from verifier.semantics.script import CURRENT, LATEST, Node, Script
from verifier.semantics.values import ScriptError, ScriptObject

MAX_OPERATIONS = 100_000
_NO_WORDS: frozenset[int] = frozenset()


class MatchedWord(NamedTuple):
    text: str  # as written in the grammar
    indices: range  # of the input's tokens


class RuleStart(NamedTuple):
    name: str
    header: tuple[Script, ...] = ()  # the global tags of the rule's grammar


# A parse in left-to-right order. A str is an opaque JSGF tag, and None is the end of a rule.
ParseEvent = MatchedWord | RuleStart | Script | str | None


class Interpretation(NamedTuple):
    value: Any
    slot_sources: dict[str, frozenset[int]]  # token indices per property; empty if unknown


def interpret_parse(events: list[ParseEvent]) -> Interpretation:
    """Apply SISR to a parse of one rule. A script's run-time error raises GrammarError."""
    interpreter = _Interpreter()
    try:
        result = interpreter.process_events(events)
        value = values.to_json(result)
    except ScriptError as error:
        cause = str(error)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        cause = "an operand has an invalid type or value"
    else:
        sources = result.sources if isinstance(result, ScriptObject) else {}
        return Interpretation(value, {name: _expand_sources(result, name) for name in sources})
    raise GrammarError(f"grammar line {interpreter.line}: script failed: {cause}")


def collect_tags(events: list[ParseEvent]) -> Interpretation:
    """Return the only JSGF tag, all `name=value` tags as an object, a list, or else the text."""
    tags, indices = [], set[int]()
    for event in events:
        if isinstance(event, MatchedWord):
            indices.update(event.indices)
        elif isinstance(event, str):
            tags.append((event, frozenset(indices)))
            indices.clear()
    if not tags:
        return Interpretation(" ".join([e.text for e in events if isinstance(e, MatchedWord)]), {})
    pairs = [[part.strip(" \"';") for part in tag.split("=")] for tag, _ in tags]
    if all(len(pair) == 2 for pair in pairs) and len(slots := dict(pairs)) == len(pairs):
        return Interpretation(slots, dict(zip(slots, (s for _, s in tags), strict=True)))
    return Interpretation([tag for tag, _ in tags] if tags[1:] else tags[0][0], {})


class _RuleScope:
    def __init__(self, name: str, first_word: int) -> None:
        self.name, self.first_word = name, first_word
        self.first_untagged_word = first_word
        self.has_script = False
        self.variables, self.rules, self.meta = ScriptObject(), ScriptObject(), ScriptObject()
        self.variables.update(out=ScriptObject(), rules=self.rules, meta=self.meta)


class _Interpreter:
    def __init__(self) -> None:
        self.line = self._operation_count = 0
        self._words: list[MatchedWord] = []
        self._scope = _RuleScope("", 0)
        # The words that the current statement has read, and those since the previous tag.
        self._sources = self._default_sources = _NO_WORDS

    def process_events(self, events: list[ParseEvent]) -> Any:
        callers = []
        for event in events:
            if isinstance(event, MatchedWord):
                self._words.append(event)
            elif isinstance(event, RuleStart):
                callers.append(self._scope)
                self._scope = _RuleScope(event.name, len(self._words))
                for script in event.header:
                    self._run_script(script)
            elif isinstance(event, Script):
                self._run_script(event)
                self._scope.has_script = True
            elif event is None:
                self._return_to_rule(callers.pop())
        return self._scope.rules[LATEST]

    def _return_to_rule(self, caller: _RuleScope) -> None:
        scope, self._scope = self._scope, caller
        words = self._words[scope.first_word :]
        meta, sources = _build_meta(words), _collect_indices(words)
        value = scope.variables["out"]
        if not scope.has_script:
            value = scope.rules.get(LATEST, meta["text"])
        for name in (scope.name, LATEST):
            caller.rules[name], caller.meta[name] = value, meta
            caller.rules.sources[name] = caller.meta.sources[name] = sources

    def _run_script(self, script: Script) -> None:
        scope, self.line = self._scope, script.line
        self._sources = _NO_WORDS
        self._default_sources = _collect_indices(self._words[scope.first_untagged_word :])
        scope.first_untagged_word = len(self._words)
        self._evaluate_node(script.body)

    def _evaluate_node(self, node: Node) -> Any:
        self._operation_count += 1
        if self._operation_count > MAX_OPERATIONS:
            raise ScriptError(f"it exceeds the limit of {MAX_OPERATIONS:,} operations")
        kind, evaluate_node = node[0], self._evaluate_node
        if kind == "const":
            return node[1]
        if kind in ("name", "member"):
            return self._get_property(*self._resolve_reference(node))
        if kind == "assign":
            value = evaluate_node(node[2])
            sources = self._sources
            self._set_property(*self._resolve_reference(node[1]), value, sources)
        elif kind == "binary":
            value = evaluate_node(node[2])
            if node[1] not in ("&&", "||"):
                value = values.BINARY_OPERATORS[node[1]](value, evaluate_node(node[3]))
            elif values.to_boolean(value) == (node[1] == "&&"):
                value = evaluate_node(node[3])
        elif kind == "call":
            value = values.FUNCTIONS[node[1]](*map(evaluate_node, node[2:]))
        elif kind == "if":
            value = evaluate_node(node[2 if values.to_boolean(evaluate_node(node[1])) else 3])
        elif kind == "array":
            value = list(map(evaluate_node, node[1:]))
        else:
            value, outer_sources = ScriptObject(), self._sources
            all_sources = outer_sources
            for child in node[1:]:
                self._sources = outer_sources
                if kind == "object":
                    self._set_property(value, child[0], evaluate_node(child[1]), self._sources)
                else:
                    evaluate_node(child)
                all_sources |= self._sources
            self._sources = all_sources
        if isinstance(value, str | list) and len(value) > values.MAX_VALUE_LENGTH:
            raise ScriptError(f"a value exceeds the length limit of {values.MAX_VALUE_LENGTH:,}")
        return value

    def _resolve_reference(self, node: Node) -> tuple[Any, str]:
        """Return the container and the property name."""
        if node[0] == "name":
            return self._scope.variables, node[1]
        outer_sources = self._sources
        container = self._evaluate_node(node[1])
        if container is None:
            raise ScriptError("a property of an undefined value is accessed")
        # A property has its own sources, which are narrower than those of its object.
        container_sources, self._sources = self._sources, outer_sources
        name = values.to_string(self._evaluate_node(node[2]))
        if not (isinstance(container, ScriptObject) and name in container.sources):
            self._sources |= container_sources
        return container, name

    def _get_property(self, container: Any, name: str) -> Any:
        if isinstance(container, ScriptObject):
            if name == CURRENT:
                words = self._words[self._scope.first_word :]
                self._sources |= _collect_indices(words)
                return _build_meta(words)
            self._sources |= container.sources.get(name, _NO_WORDS)
            return container.get(name)
        if not isinstance(container, str | list):
            return None
        if name == "length":
            return float(len(container))
        return container[int(name)] if name.isdigit() and int(name) < len(container) else None

    def _set_property(self, container: Any, name: str, value: Any, sources: frozenset[int]) -> None:
        if isinstance(container, list):
            if not 0 <= int(name) <= len(container):
                raise ScriptError("an array index is out of range")
            container[int(name) : int(name) + 1] = [value]
        elif isinstance(container, ScriptObject):
            container[name], container.sources[name] = value, sources or self._default_sources
        else:
            raise ScriptError("a property is assigned to a value that is not an object")


def _build_meta(words: list[MatchedWord]) -> ScriptObject:
    meta = ScriptObject()
    meta["text"] = " ".join([word.text for word in words])
    return meta


def _collect_indices(words: Iterable[MatchedWord]) -> frozenset[int]:
    return frozenset([index for word in words for index in word.indices])


def _expand_sources(container: ScriptObject, name: str) -> frozenset[int]:
    """Include nested properties. An array's sources are unknown, since `push` records none."""
    value, sources = container[name], container.sources.get(name, _NO_WORDS)
    if isinstance(value, ScriptObject):
        nested_sources = [_expand_sources(value, key) for key in value]
        return sources.union(*nested_sources) if all(nested_sources) else _NO_WORDS
    return _NO_WORDS if isinstance(value, list) else sources
