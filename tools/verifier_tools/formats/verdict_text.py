"""Text and JSON output for verdicts."""

import json

from verifier import Hypothesis, Verdict
from verifier_tools.runtime.terminal import escape_unprintable


def format_verdict_json(utterance_id: str, verdict: Verdict) -> str:
    return json.dumps({"id": utterance_id} | verdict.to_dict())


def format_verdict_line(verdict: Verdict, hypothesis: Hypothesis) -> str:
    return f'{verdict.decision:7}  {verdict.confidence:.3f}  {verdict.reason}  "{hypothesis.text}"'


def format_verdict(verdict: Verdict, hypothesis: Hypothesis) -> str:
    """Return the verdict line, then any word confidences, better hypothesis, number and detail."""
    lines = [format_verdict_line(verdict, hypothesis)]
    if len(verdict.words) > 1:
        lines.append("words    " + ", ".join(f"{w.text} {w.confidence:.3f}" for w in verdict.words))
    if verdict.best_confidence > verdict.confidence:
        lines.append(f'best     {verdict.best_confidence:.3f}  "{verdict.best}"')
    if verdict.digits and verdict.groups:
        lines.append(f"digits   {verdict.digits}")
    if verdict.number and verdict.number != verdict.digits:
        lines.append(f"number   {verdict.number}")
    if guessed := [word.text for word in verdict.words if word.is_guessed]:
        lines.append(f"guessed  {', '.join(guessed)}")
    if verdict.detail:
        lines.append(f"detail   {verdict.detail}")
    return "\n".join(map(escape_unprintable, lines))
