"""How long the reference's labels took, and the label ages at which later windows are compared with it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats
from streameval.inputs.times import DAY
from streameval.monitoring.alerts.windows import Windows
from streameval.monitoring.store.joined_rows import DELAYS

_QUANTILES = 0.2, 0.5, 0.9
_MAX_UNKNOWN_SHARE = 0.1


class LabelDelays(NamedTuple):
    """The delays of the labels in a reference's first week."""

    counts: Array  # For each of `DELAYS`, how many labels came within it.
    predictions: int

    def labels_per_prediction(self, age: int) -> float:
        """Return how many labels a prediction has on average at one of the `ages`."""
        return float(self.counts[DELAYS.searchsorted(age)] / self.predictions)

    @property
    def longest(self) -> int:
        return int(DELAYS[self.counts.argmax()])

    def bins(self) -> Iterator[tuple[float, Floats]]:
        """Yield each bin of delays as its labels per prediction, and some delays from all over the bin."""
        for index in np.flatnonzero(counts := np.diff(self.counts, prepend=0)).tolist():
            yield counts[index] / self.predictions, np.linspace(DELAYS[max(index - 1, 0)], DELAYS[index], 9)

    def ages(self, window: int, wait: int) -> list[int]:
        """Return some quantiles of the delay, youngest first, given a window's length and its wait.

        An age is left out if the next one, or the settled window with all its labels, follows soon after it.
        """
        *candidates, slow = DELAYS[
            self.counts.searchsorted(np.multiply(_QUANTILES, self.counts[-1]))
        ].tolist()
        ages = [slow] if slow <= wait / 2 else []
        for age in reversed(candidates):
            if not ages or ages[0] - age >= window / 2:
                ages.insert(0, age)
        return ages


def reference_delays(windows: Windows) -> LabelDelays | None:
    """Return the delays of the reference's labels, or None if it has none or they cannot be told."""
    reference = windows.reference_windows
    with_ids = [index for index in reference if any(pane.id_rows for pane in windows.panes[index])]
    if not with_ids or any(map(windows.has_lost_label_times, with_ids)):
        return None
    # The first week has had the most time for its slow labels.
    indexes = [index for index in with_ids if (index - with_ids[0]) * windows.length < 7 * DAY]

    def count_delays(index: int) -> Array:
        """Count a window's labels by their delay, with those of an unknown one last."""
        joined = windows.history.joined_rows(windows.panes[index])
        return sum((rows.count_delays() for rows in joined), np.zeros(len(DELAYS) + 1, np.int64))

    def counts_of(index: int) -> Array:
        stamp = windows.label_stamp([index], None)
        return windows.cached_value(("delays", index), stamp, lambda: count_delays(index), lambda counts: 0)

    counts = np.sum([*map(counts_of, indexes)], axis=0)
    if counts[-1] >= _MAX_UNKNOWN_SHARE * counts.sum():
        return None
    return LabelDelays(
        counts[:-1].cumsum(), sum(pane.id_rows for index in indexes for pane in windows.panes[index])
    )


def usual_delays(windows: Windows) -> LabelDelays | None:
    """Return the delays in the reference, or if those are lost, in the first week that still has rows."""
    return reference_delays(windows) or reference_delays(windows.rebased)
