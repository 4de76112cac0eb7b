"""Works out how much of a change comes only from traffic that has moved between slices.

The reference's slices are reweighted to the shares that they have now. What that does to the reference's
metric is the *effect of the mix*, and a finding must be larger than it.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats
from streameval.core.table import positions_of
from streameval.formulas.blocks import Blocks
from streameval.inputs.slices import SliceKey, component_slices
from streameval.slicing.timeline import ALL_ROWS, SliceTables
from streameval.statistics.findings.finding import slice_titles
from streameval.statistics.findings.variance import SliceMetrics, score_blocks

_BINS = 64  # Both sides of an effect use the same bins, so their errors mostly cancel.
_NOTABLE_SHIFT = 0.1  # A note tells when this share of the rows has moved to other values of a column.
_MIN_ROWS_PER_SLICE = 100  # With fewer on average, chance alone would move that many.


@dataclass(frozen=True)
class Mix(ABC):
    """The reference's metrics, with the sums from which those of any mix of its slices follow."""

    measured: SliceMetrics

    @property
    @abstractmethod
    def _sums(self) -> Floats:
        """A row of sums for each slice of `measured`. The rows of slices add up to that of their union."""

    @abstractmethod
    def _metric_of(self, sums: Floats) -> Floats:
        """Return the metric for each row of sums."""

    @cached
    def _splits(self) -> "_Splits":
        return _Splits.of(self.measured)

    def effects(self, now: SliceMetrics, slices: Sequence[SliceKey]) -> Floats:
        """Return by how much each column's mix in `now` moves each of these slices, in a row for each slice.

        A slice that is not crossed with a column takes that column's effect on all rows.
        """
        then, splits = self.measured, self._splits
        of_splits = np.zeros(len(splits.wholes))
        if len(splits.wholes):
            growth = np.zeros(len(then.metrics.rows))
            growth[list(then.positions.values())] = [*map(now.rows, then.positions)]
            with np.errstate(all="ignore"):  # A slice may have no rows now.
                growth /= then.metrics.rows
                added = growth[splits.parts] / growth[splits.wholes].repeat(splits.sizes) - 1
                before = self._sums[splits.wholes]
                starts = splits.sizes.cumsum() - splits.sizes
                after = before + np.add.reduceat(added[:, None] * self._sums[splits.parts], starts)
                of_splits = np.nan_to_num(
                    self._metric_of(after) - self._metric_of(before), posinf=0, neginf=0
                )
        return np.asarray(np.append(of_splits, 0)[splits.of_slice[[then.positions[key] for key in slices]]])


class _Splits(NamedTuple):
    """The ways in which a column splits all rows, or a slice of another column, into testable slices."""

    wholes: Array  # For each split, the position of the slice that is split.
    sizes: Array  # For each split, the number of its parts.
    parts: Array  # The positions of the parts of all splits, end to end.
    of_slice: Array  # For each slice and column, the split whose effect applies to it, or -1 for none.

    @classmethod
    def of(cls, measured: SliceMetrics) -> "_Splits":
        testable, parts = dict.fromkeys(measured.testable_slices()), defaultdict(list)
        for key in testable:
            if len(components := component_slices(key)) == 2:
                for whole, (column, _) in (components, components[::-1]):
                    if whole in testable:
                        parts[whole, column].append(measured.positions[key])
            elif key != ALL_ROWS and ALL_ROWS in testable:
                parts[ALL_ROWS, key[0]].append(measured.positions[key])
        numbers, columns = positions_of(parts), [column for whole, column in parts if whole == ALL_ROWS]
        of_slice = np.full((len(measured.metrics.rows), len(columns)), -1)
        for key in testable:
            for index, column in enumerate(columns):
                if column not in dict(component_slices(key)):
                    of_slice[measured.positions[key], index] = numbers.get(
                        (key, column), numbers[ALL_ROWS, column]
                    )
        return cls(
            wholes=np.array([measured.positions[whole] for whole, _ in parts], np.intp),
            sizes=np.array([*map(len, parts.values())], np.intp),
            parts=np.array([position for positions in parts.values() for position in positions], np.intp),
            of_slice=of_slice,
        )


class MeanMix(Mix):
    """The mix of a metric that is a mean over rows or trials. For any other metric it is an approximation."""

    @cached
    def _sums(self) -> Floats:
        metrics = self.measured.metrics
        return np.column_stack([metrics.trials[:, 0] * metrics.value, metrics.trials[:, 0]])

    def _metric_of(self, sums: Floats) -> Floats:
        return np.asarray(sums[:, 0] / sums[:, 1])


@dataclass(frozen=True)
class AucMix(Mix):
    """The mix of the ROC AUC, which also depends on how one slice's scores rank among another's."""

    histograms: Floats  # For each slice, its positives in each bin of scores, and then its negatives.

    @classmethod
    def of(cls, measured: SliceMetrics, tables: SliceTables) -> "AucMix":
        """Return the mix of the tables that gave `measured`."""
        edges = _bin_edges(Blocks.concatenate(blocks for _, blocks in score_blocks(tables.overall)))
        histograms = np.zeros((2, len(measured.metrics.value) * _BINS))
        for offset, table in enumerate(tables):  # All rows come first, and then the slices.
            for positions, blocks in score_blocks(table):
                cells = (offset + positions) * _BINS + edges.searchsorted(blocks.lowest)
                for histogram, weights in zip(histograms, (blocks.positive, blocks.negative), strict=True):
                    np.add.at(histogram, cells, weights)
        return cls(measured, np.hstack(tuple(histograms.reshape(2, -1, _BINS))))

    @property
    def _sums(self) -> Floats:
        return self.histograms

    def _metric_of(self, sums: Floats) -> Floats:
        positives, negatives = np.hsplit(sums, 2)
        pairs_in_order = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
        return np.asarray(pairs_in_order / positives.sum(1) / negatives.sum(1))


def _bin_edges(descending: Blocks) -> Floats:
    """Return the edges between bins that would be equally full if the two classes were equally common."""
    lowest, _, positive, negative = descending.take(slice(None, None, -1))
    shares = (positive / max(positive.sum(), 1) + negative / max(negative.sum(), 1)).cumsum()
    return np.asarray(lowest[shares.searchsorted(shares[-1] * np.arange(1, _BINS) / _BINS)])


def mix_notes(then: SliceMetrics, now: SliceMetrics) -> list[str]:
    """Return a note for each column in which many of the rows have moved to other values."""
    if not (now.rows(ALL_ROWS) and then.rows(ALL_ROWS)):
        return []
    shares: dict[str, dict[SliceKey, tuple[float, float]]] = defaultdict(dict)
    for key in then.positions | now.positions:
        if isinstance(column := key[0], str):
            shares[column][key] = then.rows(key) / then.rows(ALL_ROWS), now.rows(key) / now.rows(ALL_ROWS)
    notes, rows = [], min(then.rows(ALL_ROWS), now.rows(ALL_ROWS))
    for of_column in shares.values():
        moves = Counter({key: abs(new - old) for key, (old, new) in of_column.items()})
        if moves.total() / 2 >= _NOTABLE_SHIFT and rows >= _MIN_ROWS_PER_SLICE * len(of_column):
            ((key, _),) = moves.most_common(1)
            old, new = of_column[key]
            notes.append(
                f"The mix of slices has moved: {slice_titles([key])[0]} went from {old:.0%} of the rows to "
                f"{new:.0%}. A change that this explains is no finding."
            )
    return notes
