"""How each challenger differs from the baseline, key by key."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.plots.canvas import axes, caption, legend, text, title_of, unsuited
from streameval.registry.metrics import describe, headline_keys
from streameval.slicing.selection import overall_result
from streameval.statistics.comparison.differences import Comparison

_BETTER = {True: "", False: "\n(lower is better)", None: ""}


def differences(accumulator: Accumulator, ax: Any = None, *, keys: Sequence[str] | None = None) -> Any:
    """Each difference of a `Compared` with its interval. One that stays clear of 0 has a filled dot."""
    if not isinstance(accumulator, Accumulator) or not isinstance(
        result := overall_result(accumulator), Comparison
    ):
        raise unsuited(accumulator, "a Compared")
    baseline, *challengers = result
    if keys is None:
        keys = [
            key
            for key in headline_keys(result[baseline])
            if key in result[baseline].intervals and key != "prevalence"
        ]
    keys = [keys] if isinstance(keys, str) else keys
    ax = axes(
        ax,
        title=f"Difference from {text(baseline)}",
        xlabel="Model less baseline (a hollow dot is unclear)",
    )
    for at, name in enumerate(challengers):
        found = [result.difference(key, name) for key in keys]
        places = np.arange(len(keys)) + 0.6 * ((at + 0.5) / len(challengers) - 0.5)
        values, lows, highs = np.array([(own.value, own.low, own.high) for own in found]).reshape(-1, 3).T
        (line,) = ax.plot(values, places, "o", label=caption(name), zorder=3)
        ax.hlines(places, lows, highs, color=line.get_color())
        is_unclear = np.array([own.verdict == "unclear" for own in found], bool)
        ax.scatter(values[is_unclear], places[is_unclear], s=16, color="white", zorder=4)
    ax.axvline(0, color="0.3", linewidth=1)
    ax.set_yticks(range(len(keys)), [title_of(key) + _BETTER[describe(key).higher_is_better] for key in keys])
    ax.set_ylim(len(keys) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=4)
    legend(ax)
    return ax
