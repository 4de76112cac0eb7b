"""Figures as SVG. All have one width, so that their text has one size on any screen."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Sized
from typing import Any, NamedTuple

from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from streameval import plots
from streameval.errors import InputError
from streameval.plots.parts import MOST_ROWS

_STYLE = {
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "svg.hashsalt": "streameval",
    "font.size": 9.5,
    "axes.titlesize": 11,
    "axes.titley": 1.0,  # Finding a place for it takes long.
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.6",
}


def calibration(accumulator: Any, ax: Any) -> Any:
    try:
        return plots.calibration(accumulator, ax, strategy="quantile")
    except InputError:  # It keeps no scores, but may have the bins of ece.
        return plots.calibration(accumulator, ax)


HOW_TO_READ: dict[Callable[..., Any], str] = {
    plots.roc: "Positives found against false alarms. The top left is best; the dotted line is chance.",
    plots.pr: "What finding more costs in precision. Nearer the top right is better.",
    plots.confusion_matrix: "Rows are the truth, and columns the prediction. The diagonal is right.",
    calibration: "On the dotted line, probabilities mean what they say. Larger dots hold more rows.",
    plots.scores: "Where the scores lie. The less two classes overlap, the better.",
    plots.thresholds: "What flagging every score from a threshold up would give.",
}


class Plan(NamedTuple):
    draw: Callable[[Any], Any]
    caption: str
    height: float = 3.9


class Picture(NamedTuple):
    encoded: str  # In base64.
    title: str
    caption: str


def height_for(rows: Sized) -> float:
    return 1.4 + 0.18 * min(len(rows), MOST_ROWS)


def drawn(plans: Iterable[Plan]) -> list[Picture]:
    """Those that the accumulator has."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|Tight layout")
        return [*filter(None, map(_picture, plans))]


def _picture(plan: Plan) -> Picture | None:
    figure = Figure((5, plan.height))
    try:
        ax = plan.draw(figure.add_subplot())
    except InputError:
        return None
    # A figure that has a layout engine is drawn twice.
    TightLayoutEngine(pad=0.6).execute(figure)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Picture(base64.b64encode(svg.getvalue()).decode(), " ".join(ax.get_title().split()), plan.caption)
