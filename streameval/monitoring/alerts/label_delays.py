"""How long the reference's labels took, and the label ages at which later windows are compared with it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats
from streameval.inputs.times import DAY, HOUR
from streameval.monitoring.alerts.windows import Windows
from streameval.monitoring.store import join, schema
from streameval.monitoring.store.panes import in_panes

# Delays are rounded up to these, so that an age stays the same while the reference gains labels.
_DELAYS = np.array(
    [
        *(minutes * HOUR // 60 for minutes in (0, 1, 2, 5, 10, 15, 30)),
        *(hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12, 18, 24, 30, 36, 48, 60)),
        *(days * DAY for days in (3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 21, 25, 30, 35, 42, 50, 60, 75, 90)),
        *(days * DAY for days in (105, 120, 150, 180, 225, 270, 365, 550, 730, 36_500)),
    ]
)
_QUANTILES = 0.2, 0.5, 0.9
_MAX_UNKNOWN_SHARE = 0.1


class LabelDelays(NamedTuple):
    """The delays of the labels in a reference's first week."""

    counts: Array  # For each of `_DELAYS`, how many labels came within it.
    predictions: int

    def labels_per_prediction(self, age: int) -> float:
        """Return how many labels a prediction has on average at one of the `ages`."""
        return float(self.counts[_DELAYS.searchsorted(age)] / self.predictions)

    @property
    def longest(self) -> int:
        return int(_DELAYS[self.counts.argmax()])

    def bins(self) -> Iterator[tuple[float, Floats]]:
        """Yield each bin of delays as its labels per prediction, and some delays from all over the bin."""
        for index in np.flatnonzero(counts := np.diff(self.counts, prepend=0)).tolist():
            yield counts[index] / self.predictions, np.linspace(_DELAYS[max(index - 1, 0)], _DELAYS[index], 9)

    def ages(self, window: int, wait: int) -> list[int]:
        """Return some quantiles of the delay, youngest first, given a window's length and its wait.

        An age is left out if the next one, or the settled window with all its labels, follows soon after it.
        """
        *candidates, slow = _DELAYS[
            self.counts.searchsorted(np.multiply(_QUANTILES, self.counts[-1]))
        ].tolist()
        ages = [slow] if slow <= wait / 2 else []
        for age in reversed(candidates):
            if not ages or ages[0] - age >= window / 2:
                ages.insert(0, age)
        return ages


def reference_delays(windows: Windows) -> LabelDelays | None:
    """Return the delays of the reference's labels, or None if it has none or they cannot be told."""
    session, reference = windows.history.session, windows.reference_windows
    with_ids = [index for index in reference if any(pane.id_rows for pane in windows.panes[index])]
    if not with_ids or any(map(windows.has_lost_label_times, with_ids)):
        return None
    # The first week has had the most time for its slow labels.
    indexes = [index for index in with_ids if (index - with_ids[0]) * windows.length < 7 * DAY]

    def count_delays(index: int) -> Array:
        """Count a window's labels by their delay, with those of an unknown one last."""
        counts = np.zeros(len(_DELAYS) + 1, np.int64)
        for rows in session.chunks(
            join.LABEL_AGES.where(in_panes(session, schema.panes, windows.panes[index]))
        ):
            delays = np.array([delay for (delay,) in rows], float).clip(max=_DELAYS[-1])
            counts += np.bincount(_DELAYS.searchsorted(delays), minlength=len(counts))
        return counts

    def counts_of(index: int) -> Array:
        stamp = windows.label_stamp([index], None)
        return windows.remembered(("delays", index), stamp, lambda: count_delays(index), lambda counts: 0)

    counts = np.sum([*map(counts_of, indexes)], axis=0)
    if counts[-1] >= _MAX_UNKNOWN_SHARE * counts.sum():
        return None
    return LabelDelays(
        counts[:-1].cumsum(), sum(pane.id_rows for index in indexes for pane in windows.panes[index])
    )


def usual_delays(windows: Windows) -> LabelDelays | None:
    """Return the delays in the reference, or if those are lost, in the first week that still has rows."""
    return reference_delays(windows) or reference_delays(windows.rebased)
