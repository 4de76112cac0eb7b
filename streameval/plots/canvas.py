"""What every figure needs: axes, an evaluator that suits it, and labels in which users' text stays text."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

from streameval._text import printable, show
from streameval.core.accumulator import Accumulator
from streameval.core.spec import Spec
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.scores import ScoreBuffer, ScoreHistogram
from streameval.registry.metrics import describe
from streameval.slicing.selection import all_rows
from streameval.statistics.comparison.resampled import models_of

P = ParamSpec("P")
Axes: TypeAlias = Any  # Matplotlib's, which mypy does not follow here.

TWO_CLASS_EVALUATORS = (BinaryEvaluator, ScoreHistogram, ScoreBuffer)
GUIDE_LINE = {"color": "0.6", "linewidth": 1, "linestyle": ":", "zorder": 1}
ZERO_TO_ONE = (-0.02, 1.02)  # The limits of an axis, with a little space at each end.
MAX_DRAWABLE = 1e300  # Matplotlib overflows on larger scores.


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


def evaluator_for_plot(accumulator: Accumulator, kinds: tuple[type, ...], wanted: str) -> Any:
    """Return the evaluator of all rows, without wrappers. If it is not of these kinds, ask for `wanted`."""
    rows = all_rows(accumulator)
    evaluator = models_of(rows).get(None, rows)
    if not isinstance(evaluator, kinds):
        raise cannot_draw(evaluator, wanted)
    return evaluator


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


def cannot_draw(given: object, wanted: str) -> InputError:
    """Return the error for a figure that was given the wrong kind of accumulator."""
    what = f"a {type(given).__name__}" if isinstance(given, Accumulator | dict) else show(given)
    if isinstance(given, Accumulator) and Spec.of(given).models:
        wanted += ", such as this one's model(name)"
    return InputError(f"This figure cannot be drawn from {what}.\nPass {wanted}.")


def safe_text(value: object, max_length: int = 32) -> str:
    """Return a user's value as a short label, in which Matplotlib gives `$` and `_` no meaning."""
    name = printable(str(value))
    if len(name) > max_length:
        name = f"{name[: max_length - 11]}…{name[-10:]}"
    return (f" {name}" if name.startswith("_") else name).replace("$", r"\$")


def metric_title(key: str) -> str:
    """Return a metric's title as a label."""
    return describe(key).title.replace("$", r"\$")


def legend_entry(*names: object) -> str:
    """Join users' names into one entry of a legend, leaving out any that is None."""
    return ", ".join(safe_text(name) for name in names if name is not None)


def add_legend(ax: Axes, location: str = "best") -> None:
    """Add a legend, if anything that was drawn has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc=location, fontsize="small", framealpha=0.85, edgecolor="0.9")


def show_message(ax: Axes, sentence: str) -> Axes:
    """Write a sentence in the middle of a figure that would otherwise be empty."""
    ax.text(0.5, 0.6, sentence, ha="center", color="0.4", transform=ax.transAxes)
    return ax
