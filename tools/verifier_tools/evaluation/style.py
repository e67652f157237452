"""The matplotlib style shared by all charts."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib

TEXT_COLOUR, GREY, LIGHT_GREY = "#1d2733", "#66727f", "#e4e8ec"
# From the Okabe-Ito palette, which is distinguishable with colour vision deficiency.
BLUE, ORANGE, GREEN, PINK, AMBER = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"

_RC_PARAMS: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.labelcolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "grid.color": LIGHT_GREY,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "svg.hashsalt": "verifier",
    "text.color": TEXT_COLOUR,
    "text.parse_math": False,  # "$5" in a hypothesis is literal text
    "xtick.color": GREY,
    "ytick.color": GREY,
}


def use_chart_style() -> AbstractContextManager[Any]:
    return matplotlib.rc_context(_RC_PARAMS)
