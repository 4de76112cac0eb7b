"""What every figure needs: axes, an accumulator that suits it, and users' text as text."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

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

TWO_CLASSES = (BinaryEvaluator, ScoreHistogram, ScoreBuffer)
GUIDE = {"color": "0.6", "linewidth": 1, "linestyle": ":", "zorder": 1}
UNIT = (-0.02, 1.02)
_LONGEST_NAME = 32


def axes(ax: Any, *, grid: bool = True, **labels: Any) -> Any:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(**labels)
    if grid:
        ax.grid(color="0.92")
        ax.set_axisbelow(True)
    return ax


def leaf(accumulator: Any, kinds: Any, holding: str) -> Any:
    found = models_of(whole := all_rows(accumulator)).get(None, whole)
    if not isinstance(found, kinds):
        raise unsuited(found, holding)
    return found


def for_each_model(plot: Callable[P, Any]) -> Callable[P, Any]:
    """Lets a figure take a `Compared`, whose models then share its axes."""

    @functools.wraps(plot)
    def overlaid(accumulator: Any, ax: Any = None, *, label: str | None = None, **options: Any) -> Any:
        for name, own in models_of(accumulator).items():
            ax = plot(own, ax, label=", ".join(part for part in (label, name) if part) or label, **options)  # type: ignore[arg-type]
        return ax

    return overlaid  # type: ignore[return-value]


def unsuited(given: object, holding: str) -> InputError:
    what = f"a {type(given).__name__}" if isinstance(given, Accumulator | dict) else show(given)
    if isinstance(given, Accumulator) and Spec.of(given).models:
        holding += ", such as this one's model(name)"
    return InputError(f"This figure cannot be drawn from {what}.\nPass {holding}.")


def text(value: object, longest: int = _LONGEST_NAME) -> str:
    """Short, and without matplotlib's meanings for a dollar sign and a leading underscore."""
    name = printable(str(value))
    if len(name) > longest:
        name = f"{name[: longest - 11]}…{name[-10:]}"
    return (f" {name}" if name.startswith("_") else name).replace("$", r"\$")


def title_of(key: str) -> str:
    return describe(key).title.replace("$", r"\$")


def caption(*parts: object) -> str:
    """A legend's entry, from users' names. None is left out."""
    return ", ".join(text(part) for part in parts if part is not None)


def legend(ax: Any, place: str = "best") -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc=place, fontsize="small", framealpha=0.85, edgecolor="0.9")


def say(ax: Any, sentence: str) -> Any:
    """In place of a figure that would be empty."""
    ax.text(0.5, 0.6, sentence, ha="center", color="0.4", transform=ax.transAxes)
    return ax
