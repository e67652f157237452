"""The report's charts. A plot function returns None if the trials lack the data for it."""

from itertools import pairwise
from statistics import NormalDist

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from verifier.alignment.segments import LENGTH_CLASSES
from verifier.units import Doubles, Flags
from verifier_tools.evaluation import metrics
from verifier_tools.evaluation.estimates import estimate_rate
from verifier_tools.evaluation.style import AMBER, BLUE, GREEN, GREY, ORANGE, PINK, TEXT_COLOUR
from verifier_tools.evaluation.summary import ERROR_LABELS
from verifier_tools.evaluation.trials import ERROR_TYPES, TrialTable

SQUARE_SIZE, WIDE_SIZE, BAR_CHART_SIZE = (4.9, 4.3), (10.2, 3.5), (4.9, 3.1)  # inches
DET_PERCENTS = (0.1, 0.5, 2, 5, 10, 20, 40, 60, 80, 95)
ERROR_COLOURS = {"substitution": ORANGE, "oov": PINK, "noise": GREEN, "wrong": AMBER}
LENGTH_LABELS = ("1 syllable", "2 syllables", "3 or more syllables")
# FAR rises steeply below MIN_FRR, so that range is excluded from the y-axis scaling.
MIN_FRR, MAX_FRR = 0.01, 0.25
MIN_Y_LIMIT, LEGEND_HEADROOM = 0.05, 1.4
HISTOGRAM_AXES = {  # bin edges and axis label, by column
    "snr": ((10, 15, 20, 30, 40), "Signal-to-noise ratio, dB"),
    "pitch": ((100, 130, 170, 210, 260), "Median pitch, Hz"),
}
FRR_LABEL, FAR_LABEL = "False rejection rate (FRR)", "False acceptance rate (FAR)"


def plot_det_curves(trials: TrialTable) -> Figure | None:
    if not trials.has_both_classes:
        return None
    is_correct, is_accepted = trials.is_correct, trials.is_accepted
    figure = Figure(SQUARE_SIZE)
    axes = figure.subplots()
    ticks = _to_probit(np.array(DET_PERCENTS) / 100)
    axes.plot(ticks, ticks, color=GREY, linewidth=0.6, linestyle=":")
    for label, colour, confidence in _list_confidence_series(trials):
        _, frr, far = metrics.compute_det_curve(confidence, is_correct)
        label += f", EER {metrics.interpolate_eer(frr, far):.1%}"
        axes.plot(_to_probit(far), _to_probit(frr), color=colour, label=label)
    operating_point = [is_accepted[~is_correct].mean(), 1 - is_accepted[is_correct].mean()]
    x, y = _to_probit(operating_point).clip(ticks[0], ticks[-1])
    axes.plot(x, y, "o", color=TEXT_COLOUR, label="Operating point", clip_on=False)
    tick_labels = [f"{percent:g}" for percent in DET_PERCENTS]
    axes.set_xticks(ticks, tick_labels)
    axes.set_yticks(ticks, tick_labels)
    axes.set(xlim=ticks[[0, -1]], ylim=ticks[[0, -1]])
    axes.set(xlabel=f"{FAR_LABEL}, %", ylabel=f"{FRR_LABEL}, %")
    figure.legend(loc="outside upper left", ncols=2)
    return figure


def plot_calibration(trials: TrialTable) -> Figure:
    figure = Figure(SQUARE_SIZE)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6, linestyle=":")
    for label, colour, confidence in _list_confidence_series(trials):
        if 0 <= confidence.min() <= confidence.max() <= 1:
            bins = metrics.assign_calibration_bins(confidence)
            _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
            x = np.bincount(bins, confidence) / counts
            y = np.bincount(bins, trials.is_correct) / counts
            label += f", ECE {metrics.compute_ece(confidence, trials.is_correct):.3f}"
            axes.plot(x, y, color=colour, linewidth=1.2, label=label)
            areas = 10 + 400 * counts / len(trials)
            axes.scatter(x, y, areas, colour, edgecolors="white", zorder=3, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Confidence", ylabel="Correct hypotheses")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper left")
    return figure


def plot_errors_by_length(trials: TrialTable) -> Figure | None:
    if not trials.has_both_classes:
        return None
    figure = Figure(WIDE_SIZE)
    panels = figure.subplots(1, LENGTH_CLASSES, sharey=True)
    max_far = MIN_Y_LIMIT
    for length_class, (axes, title) in enumerate(zip(panels, LENGTH_LABELS, strict=True)):
        subset = trials.select_rows(trials["length_class"] == length_class)
        axes.set(title=f"{title} ({subset.is_correct.sum():,} correct)", xlabel=FRR_LABEL)
        axes.set_xlim(0, MAX_FRR)
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        if subset.has_both_classes:
            max_far = max(max_far, _plot_far_curves(axes, subset))
        else:
            note = "Requires correct and incorrect trials"
            axes.text(0.5, 0.5, note, color=GREY, ha="center", transform=axes.transAxes)
    panels[0].set(ylabel=FAR_LABEL, ylim=(0, min(1, max_far * LEGEND_HEADROOM)))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[0].locator_params("y", steps=[1, 2, 5, 10], nbins=7)
    return figure


def plot_binned_frr(trials: TrialTable, column: str) -> Figure | None:
    edges, axis_label = HISTOGRAM_AXES[column]
    if not len(correct_trials := trials.select_rows(trials.is_correct)):
        return None
    names = [f"< {edges[0]}", *(f"{a}-{b}" for a, b in pairwise(edges)), f"{edges[-1]}+", "none"]
    values = correct_trials[column]
    bins = np.where(np.isnan(values), len(names) - 1, np.digitize(values, edges))
    figure = Figure(BAR_CHART_SIZE)
    axes = figure.subplots()
    tick_labels = []
    for x, bin_index in enumerate(np.unique(bins)):
        subset = correct_trials.select_rows(bins == bin_index)
        frr = estimate_rate(~subset.is_accepted, subset)
        axes.bar(x, frr.value, 0.62, color=BLUE)
        if frr.low is not None and frr.high is not None:
            axes.vlines(x, frr.low, frr.high, TEXT_COLOUR, linewidth=1)
        anchor = x, frr.high or frr.value
        axes.annotate(f"{frr.value:.1%}", anchor, (0, 3), textcoords="offset points", ha="center")
        tick_labels.append(f"{names[bin_index]}\nn={len(subset):,}")
    axes.set_xticks(range(len(tick_labels)), tick_labels, fontsize=8)
    axes.set(xlabel=axis_label, ylabel=FRR_LABEL)
    axes.set_ylim(0, max(MIN_Y_LIMIT, axes.get_ylim()[1] * 1.06))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.locator_params("y", steps=[1, 2, 5, 10], nbins=5)
    axes.grid(False, axis="x")
    return figure


def _plot_far_curves(axes: Axes, trials: TrialTable) -> float:
    """Plot FAR against FRR for each error type, and return the highest FAR to display."""
    is_correct, is_accepted = trials.is_correct, trials.is_accepted
    ranking = metrics.ScoreRanking(trials["margin"])
    frr = ranking.compute_rejection_rates(is_correct)
    is_reachable = ranking.thresholds > -np.inf
    first_index, max_far = frr.searchsorted(MIN_FRR, "right") - 1, 0.0
    masks: dict[str, Flags] = {kind: trials.has_outcome(kind) for kind in ERROR_TYPES}
    if (~is_correct & ~np.any(list(masks.values()), axis=0)).any():
        masks["wrong"] = ~is_correct
    for kind, mask in masks.items():
        if mask.any():
            colour, label = ERROR_COLOURS[kind], f"{ERROR_LABELS[kind]} ({mask.sum():,})"
            far, operating_far = 1 - ranking.compute_rejection_rates(mask), is_accepted[mask].mean()
            axes.plot(frr[is_reachable], far[is_reachable], color=colour, label=label)
            axes.plot(1 - is_accepted[is_correct].mean(), operating_far, "o", color=colour)
            max_far = max(max_far, far[first_index], operating_far)
    axes.legend(loc="upper right")
    return max_far


def _list_confidence_series(trials: TrialTable) -> list[tuple[str, str, Doubles]]:
    series = ("Decoder", GREY, trials.decoder_confidences), ("Verifier", BLUE, trials["confidence"])
    return [(label, colour, values) for label, colour, values in series if values is not None]


def _to_probit(rates: ArrayLike) -> Doubles:
    """Convert to normal deviates, on which Gaussian scores give linear DET curves."""
    return np.array([NormalDist().inv_cdf(rate) for rate in metrics.clip_probability(rates)])
