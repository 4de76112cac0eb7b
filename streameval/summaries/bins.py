"""`Bins`: a histogram of scores in bounded memory. It depends on the set of scores, never on their order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Mask, State
from streameval.errors import expect
from streameval.formulas.blocks import Blocks, CurveFormula, Estimate, RankedBlocks
from streameval.formulas.ragged import (
    group_sort_keys,
    prefix_sums,
    scatter_reduce,
    segment_lengths,
    segment_reduce,
    segment_sums,
)
from streameval.summaries.base import expect_weights
from streameval.summaries.binary_rows import GroupedRows, GroupedRun, expect_sizes
from streameval.summaries.binning import LARGEST_SHIFT, bin_starts
from streameval.summaries.grouped_summary import GroupedSummary, empty_bin_array, expect_groups, one_group
from streameval.summaries.score_summary import ScoreSummary

DEFAULT_MAX_BINS = 65536
COARSE_BINS = 1024  # For the many groups of a jackknife.
MAX_BYTES_PER_BIN = 32
_BYTES_PER_GROUP = 25
_GROUP_FIELDS = ("shift", "lightest", "whole", "sizes")


class _SourceBins(NamedTuple):
    """One input of a merge: bins that ascend within each group, and the target group of each group."""

    targets: Array
    sizes: Array
    lowest: Array
    highest: Array
    weights_by_label: dict[int, Array]  # New rows have only one of the labels 0 and 1.


@dataclass(frozen=True, eq=False)
class Bins(GroupedSummary, ScoreSummary):
    """At most `max_bins` occupied score bins for each group, in ascending order, with the groups end to end.

    Scores are float32 and counts uint16 where that loses nothing, so a bin takes from 12 to 32 bytes.
    """

    name = "bins"
    stored = ("shift", "lowest", "highest", "positive", "negative", "lightest", "whole")

    probability: bool  # Whether the scores are probabilities, which get finer bins near 1.
    max_bins: int
    # These have an entry for each group.
    shift: Array = one_group(dtype=np.int64)  # How coarse the bins are. See binning.py.
    lightest: Floats = one_group(fill=1)  # The smallest weight of any row, capped at 1.
    whole: Mask = one_group(dtype=bool, fill=True)  # Whether every weight is a whole number.
    sizes: Array = one_group(dtype=np.int64)  # The number of bins.
    # These have an entry for each bin: its lowest and highest score, and the weight of each class.
    lowest: Array = empty_bin_array(np.float32)
    highest: Array = empty_bin_array(np.float32)
    positive: Array = empty_bin_array(np.uint16)
    negative: Array = empty_bin_array(np.uint16)

    @cached
    def edges(self) -> Array:
        """The position of each group's first bin, and then the total number of bins."""
        return prefix_sums(self.sizes)

    @property
    def bins_per_group(self) -> Array:
        return self.sizes

    @property
    def bin_count(self) -> int:
        return len(self.lowest)

    @cached
    def class_weights(self) -> Floats:
        totals = [segment_reduce(np.add, weights, self.edges) for weights in (self.negative, self.positive)]
        return np.column_stack(totals)

    def _stored_blocks(self, group: int) -> Blocks:
        """Return a view of one group's bins, in the compact dtypes in which they are stored."""
        bins = slice(self.edges[group], self.edges[group + 1])
        return Blocks(self.lowest[bins], self.highest[bins], self.positive[bins], self.negative[bins])

    def group_blocks(self, group: int) -> Blocks:
        """Return one group's bins in new float64 arrays."""
        return self._stored_blocks(group).as_float64()

    def group_range(self, start: int, stop: int) -> Self:
        if stop - start == self.group_count:
            return self
        bins = slice(self.edges[start], self.edges[stop])
        # These are copies, so that a few groups do not keep all the others in memory.
        columns = {name: getattr(self, name)[bins].copy() for name in Blocks._fields}
        return replace(self, **columns, **{name: getattr(self, name)[start:stop] for name in _GROUP_FIELDS})

    # Merging

    def pooled(self, others: Sequence[Self]) -> Self:
        sources = [(bins, np.zeros(bins.group_count, np.intp)) for bins in (self, *others)]
        return replace(self, max_bins=max(self.max_bins, DEFAULT_MAX_BINS))._merge_groups(sources, 1, None)

    def _merge_groups(
        self, sources: Sequence[tuple[Self, Array]], group_count: int, rows: GroupedRows | None
    ) -> Self:
        all_targets = np.concatenate([targets for _, targets in sources])

        def merged_field(name: str, operation: np.ufunc, initial: int) -> Array:
            values = np.concatenate([getattr(bins, name) for bins, _ in sources])
            return scatter_reduce(operation, values, all_targets, group_count, initial)

        shift = merged_field("shift", np.maximum, 0)
        lightest = merged_field("lightest", np.minimum, 1)
        whole = merged_field("whole", np.logical_and, 1)
        inputs = [
            _SourceBins(targets, bins.sizes, bins.lowest, bins.highest, {0: bins.negative, 1: bins.positive})
            for bins, targets in sources
        ]
        for label, grouped in enumerate(rows or ()):
            new_bins, shift = self._bin_rows(grouped, label, shift)
            inputs.append(new_bins)
            if (weights := grouped.run.weights) is not None:
                groups = grouped.sizes.nonzero()[0]
                lightest_new = np.minimum.reduceat(weights, grouped.edges[groups])
                lightest[groups] = np.minimum(lightest[groups], lightest_new)
                whole &= segment_sums(weights != np.floor(weights), grouped.edges) == 0
        return replace(self, lightest=lightest, whole=whole, **self._merge_bins(inputs, shift))

    def _bin_rows(self, grouped: GroupedRun, label: int, shift: Array) -> tuple[_SourceBins, Array]:
        """Return the bins of one class's sorted rows, and each group's shift, which may have risen."""
        scores, weights = run = grouped.run
        starts, shift = bin_starts(scores, grouped.edges, self.probability, shift, self.max_bins)
        sizes, edges = segment_lengths(starts.searchsorted(grouped.edges)), np.append(starts, len(scores))
        are_counts = weights is None and len(scores) < 2**32
        totals = segment_lengths(edges).astype(np.uint32) if are_counts else run.weights_between(edges)
        if len(starts) == len(scores):
            lowest = highest = scores
        else:
            lowest, highest = scores[starts], scores[edges[1:] - 1]
        return _SourceBins(np.arange(len(sizes)), sizes, lowest, highest, {label: totals}), shift

    def _merge_bins(self, inputs: list[_SourceBins], shift: Array) -> State:
        """Return the fields of the merged bins. No input may be coarser than its target group's shift."""
        inputs = [source for source in inputs if len(source.lowest)] or inputs[:1]
        if len(inputs) == 1 and len(inputs[0].weights_by_label) == 1:
            # The only input is the new rows of one class, which are in their bins already.
            _, sizes, lowest, highest, by_label = inputs[0]
            (totals,) = by_label.values()
            positive, negative = (by_label.get(label, np.zeros_like(totals)) for label in (1, 0))
            merged = Blocks(lowest.copy(), highest.copy(), positive, negative)
            return _compact_fields(merged) | {"shift": shift, "sizes": sizes}
        lowest, merged_bin_of, sizes, shift = self._assign_bins(inputs, shift)
        columns = [column for source in inputs for column in source.weights_by_label.values()]
        are_counts = all(column.dtype.kind == "u" for column in columns)
        fits_uint32 = are_counts and sum(int(column.sum()) for column in columns) < 2**32
        dtype = np.uint32 if fits_uint32 else np.float64
        highest = lowest.copy()
        weights: list[Array] = [np.zeros(len(lowest), dtype), np.zeros(len(lowest), dtype)]
        for source in inputs:
            bins, merged_bin_of = merged_bin_of[: len(source.lowest)], merged_bin_of[len(source.lowest) :]
            np.maximum.at(highest, bins, source.highest.astype(highest.dtype, copy=False))
            for label, column in source.weights_by_label.items():
                np.add.at(weights[label], bins, column.astype(dtype, copy=False))
        merged = Blocks(lowest, highest, positive=weights[1], negative=weights[0])
        return _compact_fields(merged) | {"shift": shift, "sizes": sizes}

    def _assign_bins(self, inputs: list[_SourceBins], shift: Array) -> tuple[Array, Array, Array, Array]:
        """Decide which merged bin each input bin goes into.

        Returns each merged bin's lowest score, each input bin's merged bin, and each group's size and shift.
        """
        targets = np.concatenate([source.targets for source in inputs])
        sizes = np.concatenate([source.sizes for source in inputs])
        scores = np.concatenate([source.lowest for source in inputs])
        keys = scores if len(shift) == 1 else group_sort_keys(targets.astype(np.int64).repeat(sizes), scores)
        order = keys.argsort(kind="stable")  # This is Timsort, which only has to merge the sorted inputs.
        scores, edges = scores[order], prefix_sums(scatter_reduce(np.add, sizes, targets, len(shift)))
        starts, shift = bin_starts(scores, edges, self.probability, shift, self.max_bins)
        opens_bin = np.zeros(len(order), np.intp)
        opens_bin[starts[1:]] = 1
        merged_bin_of = np.empty(len(order), np.intp)
        merged_bin_of[order] = opens_bin.cumsum(out=opens_bin)
        return scores[starts], merged_bin_of, segment_lengths(starts.searchsorted(edges)), shift

    # Reading

    def ranked_blocks(self, *, every_threshold: bool) -> RankedBlocks:
        """Return the bins from the top score down. The groups are reversed too, so the last comes first."""
        lowest, highest = self.lowest[::-1], self.highest[::-1]
        if every_threshold:
            lowest, highest = lowest.astype(np.float64), highest.astype(np.float64)
        weights = (side[::-1].astype(np.float64) for side in (self.positive, self.negative))
        descending = Blocks(lowest, highest, *weights)
        negatives, positives = self.class_weights.T
        # Past 2**53 the sums are rounded and every float is whole, so such weights are not counts.
        are_counts = self.whole & (negatives + positives < 2**53)
        by_group = positives, negatives, self.lightest, are_counts
        if self.group_count == 1:
            return RankedBlocks(lambda: [descending], *(values[0] for values in by_group))
        edges = self.edges[-1] - self.edges[::-1]
        return RankedBlocks(lambda: [descending], *(values[::-1] for values in by_group), edges=edges)  # type: ignore[misc]

    def estimates(
        self, metrics: Mapping[str, CurveFormula], prevalence: float | None = None
    ) -> dict[str, Estimate]:
        # Above shift 0, average precision is estimated from a bin's neighbours, so they cannot be joined.
        last_first = ScoreSummary.estimates(self._with_negatives_joined(self.shift == 0), metrics, prevalence)
        return {key: Estimate(*(values[::-1] for values in estimate)) for key, estimate in last_first.items()}

    def for_auc(self) -> "Bins":
        return self._with_negatives_joined(np.ones(self.group_count, bool))

    def _with_negatives_joined(self, is_chosen: Mask) -> Self:
        """In the chosen groups, join adjacent bins that hold only negatives. The result is only to read."""
        if not self.bin_count or not is_chosen.any():
            return self
        if is_chosen.all():
            is_edge = np.zeros(self.bin_count + 1, bool)
        else:
            is_edge = np.append(~is_chosen.repeat(self.sizes), True)
        with_positives = (self.positive > 0).nonzero()[0]
        is_edge[with_positives] = is_edge[with_positives + 1] = is_edge[self.edges] = True
        edges = is_edge.nonzero()[0]
        starts = edges[:-1]
        return replace(
            self,
            sizes=segment_lengths(edges.searchsorted(self.edges)),
            lowest=self.lowest[starts],
            highest=self.highest[edges[1:] - 1],
            positive=self.positive[starts],
            negative=np.add.reduceat(self.negative, starts, dtype=np.float64),
        )

    # Storing

    @property
    def nbytes(self) -> int:
        return 2 * (self.lowest.nbytes + self.positive.nbytes) + _BYTES_PER_GROUP * self.group_count

    @property
    def max_bytes(self) -> int:
        return MAX_BYTES_PER_BIN * self.max_bins

    def dump(self) -> State:
        state = {name: getattr(self, name).item() for name in _GROUP_FIELDS} | self.group_blocks(0)._asdict()
        return {name: state[name] for name in Bins.stored}

    def _with_state(self, state: State) -> Self:
        state = state | {"sizes": len(state["lowest"])}
        fields: State = {name: np.array([state[name]], getattr(self, name).dtype) for name in _GROUP_FIELDS}
        return replace(self, **fields, **_compact_fields(Blocks(*(state[name] for name in Blocks._fields))))

    def dump_groups(self) -> State:
        return {name: getattr(self, name) for name in (*Bins.stored, "sizes")}

    def restored_groups(self, state: State, group_count: int) -> Self:
        expect(set(state) == {*Bins.stored, "sizes"}, "its bins have the wrong fields")
        for name in _GROUP_FIELDS:
            expect_groups(state[name], getattr(self, name), group_count, f"its bins have a malformed {name}")
        allowed_dtypes = {("lowest", "highest"): ("f4", "f8"), ("positive", "negative"): ("u2", "u4", "f8")}
        for (name, other), dtypes in allowed_dtypes.items():
            fits = state[name].dtype == state[other].dtype and state[other].dtype in dtypes
            expect(fits and state[name].ndim == state[other].ndim == 1, f"its bins have a malformed {name}")
        return replace(self, **state)

    def check(self, weight: float | Floats) -> None:
        for name in Blocks._fields:
            expect_sizes(self.sizes, self.group_count, len(getattr(self, name)), "bins")
        expect(self.sizes.max() <= self.max_bins, "its bins are miscounted")
        shift_fits = (self.shift >= 0) & (self.shift <= LARGEST_SHIFT)
        expect((shift_fits & (self.lightest > 0) & (self.lightest <= 1)).all(), "its bins are out of range")
        smaller_weights = np.minimum(self.positive, self.negative)
        expect((smaller_weights >= 0).all(), "its bins have a negative or missing weight")
        expect_weights(self.name, weight, self.class_weights)
        expect(np.maximum(self.positive, self.negative).all(), "it has an empty bin")
        ends = np.empty(2 * len(self.lowest), self.lowest.dtype)
        ends[::2], ends[1::2] = self.lowest, self.highest
        ascends = np.ones(len(ends) + 1, bool)
        ascends[1:-1] = ends[:-1] <= ends[1:]
        ascends[2 * self.edges] = True
        expect(ascends.all(), "its bins are out of order")
        # Binning the bins' ends again, with no limit that could raise the shift, must give the same bins.
        starts, _ = bin_starts(ends, 2 * self.edges, self.probability, self.shift, len(ends) + 3)
        expect(np.array_equal(starts, np.arange(0, len(ends), 2)), "its bins disagree with its shift")


def _compact_fields(blocks: Blocks) -> State:
    """Return bins as fields in the narrowest lossless dtypes, so that equal bins always have equal size."""
    ends = _in_narrowest_dtype((blocks.lowest, blocks.highest), np.float32)
    weights = _in_narrowest_dtype((blocks.positive, blocks.negative), np.uint16, np.uint32)
    return dict(zip(Blocks._fields, (*ends, *weights), strict=True))


def _in_narrowest_dtype(columns: Sequence[Array], *dtypes: type[np.number]) -> Sequence[Array]:
    """Convert the columns to the first dtype that holds them all exactly, or leave them if none does."""
    for dtype in dtypes:
        if all(column.dtype == dtype for column in columns):
            break
        with np.errstate(all="ignore"):
            converted = [column.astype(dtype) for column in columns]
        if all(map(np.array_equal, converted, columns)):
            return converted
    return columns
