"""A self-contained HTML report: no scripts, external files or network requests."""

import base64
import heapq
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib import resources
from itertools import count
from pathlib import Path

import jinja2
import soundfile
from matplotlib.figure import Figure

from verifier.units import SAMPLE_RATE
from verifier_tools.evaluation import charts
from verifier_tools.evaluation.attribution import group_cues_by_description
from verifier_tools.evaluation.style import use_chart_style
from verifier_tools.evaluation.summary import EvaluationSummary, format_metric
from verifier_tools.evaluation.trials import CheckedTrial, TrialTable
from verifier_tools.formats.manifest import Outcome

MAX_LISTED_ERRORS = 10


class HtmlReport:
    """Accumulates cue contributions and the worst errors in constant memory."""

    def __init__(self, include_audio: bool) -> None:
        self._include_audio = include_audio
        # These three are keyed by whether the hypothesis is correct.
        self._contribution_sums = {key: defaultdict[str, float](float) for key in (True, False)}
        self._scored_counts = Counter[bool]()
        self._error_heaps: dict[bool, list[tuple[float, int, CheckedTrial]]] = {True: [], False: []}
        self._tie_breaker = count(step=-1)

    def add_trial(self, trial: CheckedTrial) -> None:
        is_correct, verdict = trial.row.outcome is Outcome.CORRECT, trial.verdict
        self._scored_counts[is_correct] += bool(trial.cue_contributions)
        for cue, contribution in trial.cue_contributions.items():
            self._contribution_sums[is_correct][cue] += contribution
        if trial.words and verdict.accepted != is_correct:
            entry = -verdict.score if is_correct else verdict.score, next(self._tie_breaker), trial
            heap = self._error_heaps[is_correct]
            (heapq.heappush if len(heap) < MAX_LISTED_ERRORS else heapq.heappushpop)(heap, entry)

    def render(
        self, trials: TrialTable, summary: EvaluationSummary, manifests: Sequence[Path]
    ) -> str:
        # Per cue, the mean over correct and over incorrect scored trials, for whichever fusion.
        means = {
            cue: [
                sums[cue] / max(1, self._scored_counts[is_correct])
                for is_correct, sums in self._contribution_sums.items()
            ]
            for cue in self._contribution_sums[True] | self._contribution_sums[False]
        }
        template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        return environment.from_string(template).render(
            model_identity=summary.model_identity,
            notes=summary.format_notes(),
            tables=summary.build_tables(),
            format_metric=lambda key: format_metric(summary.overall, key),
            manifest_names=[path.name for path in manifests],
            images=_render_charts(trials),
            mean_contributions=means,
            cue_groups=group_cues_by_description({cue: a - b for cue, (a, b) in means.items()}),
            max_contribution=max([1.0, *(abs(mean) for pair in means.values() for mean in pair)]),
            false_acceptances=[trial for *_, trial in sorted(self._error_heaps[False])[::-1]],
            false_rejections=[trial for *_, trial in sorted(self._error_heaps[True])[::-1]],
            encode_audio=_encode_audio if self._include_audio else None,
        )


def _render_charts(trials: TrialTable) -> dict[str, str]:
    """Return a data URI for each chart that has data, by HTML element id."""
    with use_chart_style():
        plots = {
            "detection_error_tradeoff": charts.plot_det_curves(trials),
            "calibration": charts.plot_calibration(trials),
            "errors_by_length": charts.plot_errors_by_length(trials),
            "false_rejection_by_snr": charts.plot_binned_frr(trials, "snr"),
            "false_rejection_by_pitch": charts.plot_binned_frr(trials, "pitch"),
        }
        return {name: _encode_figure(figure) for name, figure in plots.items() if figure}


def _encode_figure(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return _to_data_uri("image/svg+xml", buffer)


def _encode_audio(trial: CheckedTrial) -> str:
    buffer = io.BytesIO()
    soundfile.write(buffer, trial.row.read_samples(), SAMPLE_RATE, "PCM_16", format="WAV")
    return _to_data_uri("audio/wav", buffer)


def _to_data_uri(media_type: str, buffer: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
