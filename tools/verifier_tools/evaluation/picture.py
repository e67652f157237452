"""An explanation as an image: spectrogram, pitch, words, phones and cue contributions."""

import io
import textwrap
import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from verifier import track_pitch
from verifier.frontend.features import validate_samples
from verifier.frontend.spectrum import MIN_POWER, compute_power_spectrum
from verifier.units import FRAME_RATE, SAMPLE_RATE, Floats
from verifier.verdict import Decision
from verifier_tools.evaluation import style
from verifier_tools.evaluation.explanation import Explanation
from verifier_tools.evaluation.style import AMBER, BLUE, GREEN, GREY, ORANGE, TEXT_COLOUR
from verifier_tools.formats.audio import Pcm
from verifier_tools.runtime.terminal import escape_unprintable

DECISION_COLOURS = {Decision.ACCEPT: GREEN, Decision.CONFIRM: AMBER, Decision.REJECT: ORANGE}
# In inches. The width grows with the duration, so that phone labels stay legible.
WIDTH_PER_SECOND, WIDTH_RANGE, CUE_PANEL_WIDTH, HEIGHT = 4.0, (8.5, 60.0), 4.4, 6.8
DOTS_PER_INCH = 120
DYNAMIC_RANGE_DECIBELS = 55
SPECTROGRAM_HOP_SAMPLES = 20
PITCH_RANGE_HERTZ = (50, 350)
MAX_TITLE_CHARACTERS = 70


def render_picture(explanation: Explanation, samples: Pcm, image_format: str) -> bytes:
    duration = max(len(samples) / SAMPLE_RATE, 1 / FRAME_RATE)
    width = float(np.clip(duration * WIDTH_PER_SECOND, *WIDTH_RANGE))
    with style.use_chart_style(), warnings.catch_warnings():
        # Missing glyphs are drawn as placeholders; the terminal output still has the text.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width + CUE_PANEL_WIDTH, HEIGHT))
        figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.06)
        _draw_title(figure, explanation)
        grid = figure.add_gridspec(1, 2, width_ratios=[width, CUE_PANEL_WIDTH], wspace=0.02)
        timeline, cue_panel = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        panels = timeline.subplots(4, sharex=True, height_ratios=[3.2, 1.3, 0.6, 2])
        _draw_spectrogram(panels[0], validate_samples(samples), duration)
        _draw_pitch(panels[1], track_pitch(samples))
        _draw_words(panels[2], explanation)
        _draw_phones(panels[3], explanation)
        for time in {time for phone in explanation.phones for time in (phone.start, phone.end)}:
            panels[0].axvline(time, color=BLUE, linewidth=0.6, alpha=0.7)
        panels[3].set(xlim=(0, duration), xlabel="Seconds")
        timeline.align_ylabels()
        _draw_cues(cue_panel.subplots(), explanation)
        buffer = io.BytesIO()
        figure.savefig(buffer, format=image_format, dpi=DOTS_PER_INCH)
    return buffer.getvalue()


def _draw_title(figure: Figure, explanation: Explanation) -> None:
    verdict = explanation.verdict
    text = textwrap.shorten(escape_unprintable(explanation.hypothesis.text), MAX_TITLE_CHARACTERS)
    title = f'{verdict.decision.capitalize()}  "{text}"    {verdict.reason}, '
    title += f"confidence {verdict.confidence:.3f}"
    colour = DECISION_COLOURS[verdict.decision]
    figure.suptitle(title, x=0.01, ha="left", fontsize=14, fontweight="bold", color=colour)


def _draw_spectrogram(axes: Axes, samples: Floats, duration: float) -> None:
    power = compute_power_spectrum(samples, slice(None, None, SPECTROGRAM_HOP_SAMPLES))
    decibels = 10 * np.log10(power.T + MIN_POWER)
    # The lower bound keeps digital silence white.
    vmax = max(decibels.max(), 10 * np.log10(MIN_POWER) + DYNAMIC_RANGE_DECIBELS)
    vmin, extent = vmax - DYNAMIC_RANGE_DECIBELS, (0, duration, 0, SAMPLE_RATE / 2000)
    axes.imshow(
        decibels, "Greys", aspect="auto", origin="lower", extent=extent, vmin=vmin, vmax=vmax
    )
    axes.set(title="Spectrogram", ylabel="kHz", yticks=range(5))
    axes.grid(False)


def _draw_pitch(axes: Axes, hertz: Floats) -> None:
    times, voiced_hertz = np.arange(len(hertz)) / FRAME_RATE, np.where(hertz > 0, hertz, np.nan)
    axes.plot(times, voiced_hertz, ".-", color=TEXT_COLOUR, linewidth=1, markersize=3)
    axes.set(title="Pitch", ylabel="Hz")
    axes.set_ylim(PITCH_RANGE_HERTZ[0], max(PITCH_RANGE_HERTZ[1], 1.05 * float(hertz.max())))


def _draw_words(axes: Axes, explanation: Explanation) -> None:
    for text, start, end, confidence in explanation.words:
        axes.axvspan(start, end, facecolor=_to_colour(confidence), edgecolor="white", linewidth=2)
        label = f"{text}\n{confidence:.2f}"
        axes.text((start + end) / 2, 0.47, label, ha="center", va="center", color="white")
    axes.set(title="Word confidences", yticks=[])
    axes.grid(False)


def _draw_phones(axes: Axes, explanation: Explanation) -> None:
    for phone, start, end, posterior, best_phone in explanation.phones:
        centre, colour = (start + end) / 2, _to_colour(posterior)
        axes.bar(centre, 1, end - start, color=colour, alpha=0.2, edgecolor="white")
        axes.bar(centre, posterior, end - start, color=colour, edgecolor="white")
        axes.text(centre, 1.05, phone, ha="center", fontweight="bold")
        if best_phone != phone:
            axes.text(centre, posterior + 0.05, best_phone, ha="center", style="italic")
    title = "Phone posteriors (italics: the most probable phone, if different)"
    axes.set(title=title, ylim=(0, 1.2), yticks=[0, 0.5, 1], ylabel="Probability")
    axes.grid(False)


def _draw_cues(axes: Axes, explanation: Explanation) -> None:
    verdict = explanation.verdict
    if explanation.baseline_score is None:
        axes.text(0.5, 0.5, f"No cue was measured:\n{verdict.reason}", ha="center", color=GREY)
        axes.set_axis_off()
        return
    scores = {name: cue.score for name, cue in explanation.cues.items()}
    scores |= {f"({label})": score for label, score in explanation.list_adjustments()}
    names = sorted(scores, key=lambda name: abs(scores[name]))
    colours = [BLUE if scores[name] >= 0 else ORANGE for name in names]
    bars = axes.barh(names, [scores[name] for name in names], 0.62, color=colours)
    axes.bar_label(bars, fmt="{:+.0f}", padding=3, fontsize=8)
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.locator_params("x", nbins=4)
    axes.use_sticky_edges = False
    axes.margins(x=0.22, y=0.02)
    axes.set_title(f"Score {verdict.score:+}, threshold {verdict.threshold:+}")
    axes.set_xlabel(f"Contribution (baseline {explanation.baseline_score:+})")
    axes.tick_params(axis="y", length=0, labelcolor=TEXT_COLOUR)
    axes.spines["left"].set_visible(False)
    axes.grid(False, axis="y")


def _to_colour(probability: float) -> str:
    return BLUE if probability >= 0.5 else ORANGE
