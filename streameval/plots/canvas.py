"""What every figure needs: axes, a legend, and labels in which users' text stays text."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

from streameval.chart_data.labels import wrapped
from streameval.core.accumulator import Accumulator
from streameval.registry.metrics import describe
from streameval.statistics.comparison.resampled import models_of

P = ParamSpec("P")
Axes: TypeAlias = Any  # Matplotlib's, which mypy does not follow here.

GUIDE_LINE = {"color": "0.6", "linewidth": 1, "linestyle": ":", "zorder": 1}
ZERO_TO_ONE = (-0.02, 1.02)  # The limits of an axis, with a little space at each end.
_LEGEND_LETTERS, _LETTERS_ACROSS, _MAX_LEGEND_LINES = 48, 60, 14


def prepare_axes(ax: Axes | None, *, grid: bool = True, **properties: Any) -> Axes:
    """Return the user's axes, or those of a new figure, with a grid and properties such as the title."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(**properties)
    if grid:
        ax.grid(color="0.92")
        ax.set_axisbelow(True)
    return ax


def unit_square_axes(ax: Axes | None, title: str, xlabel: str, ylabel: str) -> Axes:
    """Like `prepare_axes`, for a figure in which both axes run from 0 to 1."""
    return prepare_axes(ax, title=title, xlabel=xlabel, ylabel=ylabel, xlim=ZERO_TO_ONE, ylim=ZERO_TO_ONE)


def for_each_model(plot: Callable[P, Axes]) -> Callable[P, Axes]:
    """Let a figure take a `Compared`, whose models then share its axes."""

    @functools.wraps(plot)
    def overlay(
        accumulator: Accumulator, ax: Axes = None, *, label: str | None = None, **options: Any
    ) -> Axes:
        for name, evaluator in models_of(accumulator).items():
            model_label = ", ".join(filter(None, (label, name))) or label
            ax = plot(evaluator, ax, label=model_label, **options)  # type: ignore[arg-type]
        return ax

    return overlay  # type: ignore[return-value]


def safe_text(value: object, width: int = 32, max_lines: int = 1) -> str:
    """Return a user's value as a label, in which Matplotlib gives `$` and `_` no meaning."""
    name = "\n".join(wrapped(value, width, max_lines))
    return (f" {name}" if name.startswith("_") else name).replace("$", r"\$")


def metric_title(key: str) -> str:
    """Return a metric's title as a label."""
    return describe(key).title.replace("$", r"\$")


def legend_entry(*names: object) -> str:
    """Join users' names into one entry of a legend, leaving out any that is None."""
    return safe_text(", ".join(str(name) for name in names if name is not None), _LEGEND_LETTERS, max_lines=5)


def add_legend(ax: Axes) -> None:
    """Add a legend below the axes, if anything that was drawn has a label.

    Where there is no room below, as in a figure without a layout engine, it goes where it covers least.
    """
    if not (labels := ax.get_legend_handles_labels()[1]):
        return
    lines = "\n".join(labels).splitlines()
    columns = max(_LETTERS_ACROSS // (max(map(len, lines)) + 5), 1)
    if ax.figure.get_layout_engine() is None or len(lines) > columns * _MAX_LEGEND_LINES:
        ax.legend(loc="best", fontsize="small", framealpha=0.85, edgecolor="0.9")
    else:
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.5}
        ax.legend(**below, ncols=columns, fontsize="small", frameon=False)


def add_remark(ax: Axes, remark: str) -> None:
    """Say under the title what the figure leaves out, unless `remark` is empty."""
    if remark:
        ax.set_title(f"{ax.get_title()}\n({remark})")


def show_message(ax: Axes, sentence: str) -> Axes:
    """Write a sentence in the middle of a figure that would otherwise be empty."""
    ax.text(0.5, 0.6, sentence, ha="center", color="0.4", transform=ax.transAxes)
    return ax
