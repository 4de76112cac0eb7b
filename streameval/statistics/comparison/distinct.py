"""`DistinctRows` keeps the distinct rows of one or two models, with their weights, in fixed memory.

The table does not depend on the order of the rows, so the variance that is read from it is the same in any
order and over any shards. docs/methods/statistics.md has the method.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, Floats, Label, State
from streameval.core.task import Task
from streameval.errors import expect
from streameval.evaluators.confusion_matrix import MatrixTask
from streameval.evaluators.two_class import TwoClass
from streameval.formulas.ragged import is_first
from streameval.inputs.rows import PREDICTION, TRUTH, WEIGHTS, Categorical, Rows
from streameval.inputs.units import mixed
from streameval.summaries.binning import order_keys, scores_at

# This limits a table's distinct rows. One model's scores have one dimension, so they get an eighth of it.
MOST_ROWS = 50_000
_SCORE_BITS, _LABEL_BITS = 31, 21
_DROPPED_BITS = 34  # A score keeps 30 of its 64 bits, so that two models and the label fit in one key.
_NOTHING = np.zeros(0)
_GOLDEN_RATIO, _MOST_SLOTS = np.uint64(0x9E3779B97F4A7C15), 2**18 - 1  # These are for `_mostly_counted`.


@dataclass(frozen=True, eq=False)
class DistinctRows(ABC):
    """A table of distinct rows, each packed into one integer key that holds its label and predictions.

    `keys` is ascending. For each key, `weights` is the sum of its rows' weights, and `squares` is the sum of
    their squared weights.
    """

    models: int
    keys: Array
    weights: Floats
    squares: Floats

    @abstractmethod
    def updated(self, models: Sequence[Rows]) -> Self | None:
        """Return the table with a batch added, given as one `Rows` per model, or None if it is too large."""

    @abstractmethod
    def merged(self, other: Self) -> Self | None:
        """Return the merge of the two tables, or None if it has too many distinct rows or labels."""

    @abstractmethod
    def rows(self, model: int, keys: Array) -> Rows:
        """Unpack each key into its label and this model's prediction, in the form that the reader gives."""

    @abstractmethod
    def keys_of(self, model: int) -> Array:
        """Return the keys with only the label and this model's prediction left in them."""

    @abstractmethod
    def _coding(self) -> State:
        """Return the fields that must be saved with the keys in order to unpack them."""

    @abstractmethod
    def _with_coding(self, stored: State) -> Self:
        """Check and restore the fields that `_coding` saved. The keys must already be restored."""

    def _holding(self, keys: Array, weights: Floats | None, squares: Floats | None = None) -> Self:
        """Return a table of only the given keys, with the weights of equal keys summed.

        Without `weights`, each row weighs 1. `squares` is given only if the keys come from other tables.
        """
        are_tables = squares is not None  # Their keys are nearly in order, which a stable sort exploits.
        if weights is None:
            keys, weights = _mostly_counted(keys, expected=len(self.keys))
            squares = weights
        order = keys.argsort(kind="stable" if are_tables else "quicksort")
        starts = is_first(keys := keys[order]).nonzero()[0]
        with np.errstate(over="ignore", under="ignore"):  # `is_usable` detects both later.
            totals = np.add.reduceat(weights[order], starts)
            if squares is not weights:
                squares = np.add.reduceat((weights**2 if squares is None else squares)[order], starts)
        return replace(
            self, keys=keys[starts], weights=totals, squares=totals if squares is weights else squares
        )

    def _joined(self, *tables: Self) -> Self:
        """Return one table of the rows of `tables`, whose keys must be packed as this table's are."""
        keys = np.concatenate([table.keys for table in tables])
        weights = np.concatenate([table.weights for table in tables])
        are_counts = all(table.squares is table.weights for table in tables)
        squares = weights if are_counts else np.concatenate([table.squares for table in tables])
        return self._holding(keys, weights, squares)

    @property
    def is_usable(self) -> bool:
        """Return whether the table has rows, and no weight is too large or too small to square."""
        return bool(len(self.keys) and 1e-280 < self.squares.min() <= self.squares.max() < 1e280)

    def dealt(self, groups: int) -> list[tuple[Rows, Array]]:
        """Split the rows into random jackknife groups, and return each model's rows and their group numbers.

        The seed comes from the table's content, so equal tables give equal groups.
        """
        # Rows with unequal weights vary as fewer rows of equal weight would.
        counts = np.maximum(np.rint(self.weights / self.squares * self.weights), 1).astype(np.int64)
        seed = int(mixed(mixed(self.keys) + counts.astype(np.uint64)).sum())
        drawn = np.random.default_rng(seed).multinomial(counts, np.full(groups, 1 / groups))
        by_group = drawn * (self.weights / counts)[:, None]
        models = []
        for model in range(self.models):
            order = (keys := self.keys_of(model)).argsort(kind="stable")
            starts = is_first(keys[order]).nonzero()[0]
            weights = np.add.reduceat(by_group[order], starts)
            row, group = weights.nonzero()
            rows = self.rows(model, keys[order[starts]][row])
            models.append((rows.having({WEIGHTS: weights[row, group]}), group.astype(np.uint16)))
        return models

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes * (2 if self.squares is self.weights else 3)

    def dump(self) -> State:
        squares = None if self.squares is self.weights else self.squares
        return {"keys": self.keys, "weights": self.weights, "squares": squares, **self._coding()}

    def restored(self, stored: State) -> Self:
        """Return a table with this one's settings and the rows that `dump` saved."""
        keys, weights = stored["keys"], stored["weights"]
        squares = weights if stored["squares"] is None else stored["squares"]
        fits = keys.dtype == np.uint64 and weights.dtype == squares.dtype == np.float64
        fits = fits and keys.shape == weights.shape == squares.shape == (len(keys),)
        fits = fits and (keys[:-1] < keys[1:]).all() and (weights > 0).all() and (squares >= 0).all()
        expect(fits, "its distinct rows are malformed")
        return replace(self, keys=keys, weights=weights, squares=squares)._with_coding(stored)


def _weights_of(rows: Rows) -> Floats | None:
    """Return the rows' weights, or None if each weighs 1, which lets them be counted more quickly."""
    weights = rows.columns.get(WEIGHTS)
    return None if weights is None or (weights == 1).all() else weights


def _mostly_counted(keys: Array, expected: int) -> tuple[Array, Floats]:
    """Count the keys, and return them with their counts, in any order. A few may come more than once.

    A hash table counts several times faster than a sort. A key whose slot belongs to another key is returned
    once per occurrence, with a count of 1. `expected` is about how many distinct keys there are.
    """
    bits = min(16 * max(expected, 1024), 2 * len(keys), _MOST_SLOTS).bit_length()
    slots = (keys * _GOLDEN_RATIO >> np.uint64(64 - bits)).view(np.int64)
    owners = np.zeros(2**bits, np.uint64)
    owners[slots] = keys
    left_over = (owners.take(slots) != keys).nonzero()[0]
    counts = np.bincount(slots)
    np.subtract.at(counts, slots[left_over], 1)
    taken = counts.nonzero()[0]
    return np.append(owners[taken], keys[left_over]), np.append(counts[taken], np.ones(len(left_over)))


@dataclass(frozen=True, eq=False, kw_only=True)
class DistinctScores(DistinctRows):
    """The distinct rows of two-class models, whose scores are rounded until the rows fit in the table.

    `shift` is the number of low bits that this rounding has removed from each score. From the lowest bit up,
    a key has the label and then, for each model, the side of the threshold and the score's leading bits.
    """

    task: TwoClass
    shift: int = 0

    @property
    def _is_probability(self) -> bool:
        return self.task.schema.score_type == "probability"

    @property
    def _threshold(self) -> float | None:
        return getattr(self.task, "threshold", None)

    @property
    def _most_rows(self) -> int:
        return MOST_ROWS if self.models > 1 else MOST_ROWS // 8

    def updated(self, models: Sequence[Rows]) -> Self:
        table, start, size = self, 0, models[0].size
        while start < size:
            # A small first batch finds most of the shift, so the other rows have fewer keys to sort.
            stop = size if len(table.keys) else 2 * self._most_rows
            table, start = table._updated([rows[start:stop] for rows in models]), stop
        return table

    def _updated(self, models: Sequence[Rows]) -> Self:
        keys = self.task.is_positive(models[0]).astype(np.uint64)
        for model, rows in enumerate(models):
            for start in range(0, rows.size, TUNING.chunk_rows):
                codes = self._codes(rows.columns[PREDICTION][start : start + TUNING.chunk_rows])
                codes <<= np.uint64(1 + _SCORE_BITS * model)
                keys[start : start + TUNING.chunk_rows] |= codes
        keys &= self._kept_bits(self.shift)
        return self.merged(self._holding(keys, _weights_of(models[0])))

    def _codes(self, scores: Array) -> Array:
        codes = order_keys(scores + 0, self._is_probability).view(np.uint64)  # Adding 0 turns -0.0 to 0.0.
        codes ^= np.uint64(1 << 63)
        codes >>= np.uint64(_DROPPED_BITS)
        codes <<= np.uint64(1)
        if self._threshold is not None:
            codes |= scores >= np.array([self._threshold])
        return codes

    def _kept_bits(self, shift: int) -> np.uint64:
        dropped = sum((2**shift - 1) << (2 + _SCORE_BITS * model) for model in range(self.models))
        return ~np.uint64(dropped)

    def merged(self, other: Self) -> Self:
        if not len(other.keys):
            return self
        table, shift = self._joined(self, other), max(self.shift, other.shift)
        most = self._most_rows
        if self.shift == other.shift and len(table.keys) <= most:
            return table

        def fits(shift: int) -> bool:
            return bool(is_first(np.sort(table.keys & self._kept_bits(shift))).sum() <= most)

        shift = bisect_left(range(_SCORE_BITS), True, shift, _SCORE_BITS - 1, key=fits)
        keys = table.keys & self._kept_bits(shift)
        return replace(self, shift=shift)._holding(keys, table.weights, table.squares)

    def keys_of(self, model: int) -> Array:
        return self.keys & np.uint64((2**_SCORE_BITS - 1) << (1 + _SCORE_BITS * model) | 1)

    def rows(self, model: int, keys: Array) -> Rows:
        codes = keys >> np.uint64(1 + _SCORE_BITS * model) & np.uint64(2**_SCORE_BITS - 1)
        middles = codes >> np.uint64(1) << np.uint64(_DROPPED_BITS) | np.uint64(
            1 << self.shift + _DROPPED_BITS - 1
        )
        scores = scores_at((middles ^ np.uint64(1 << 63)).view(np.int64), self._is_probability)
        if (cut := self._threshold) is not None:
            is_above = codes & np.uint64(1) > 0
            scores = np.where(
                is_above, np.maximum(scores, cut), np.minimum(scores, np.nextafter(cut, -np.inf))
            )
        truth: Any = keys & np.uint64(1) > 0
        if self.task.schema.learns_negative:  # Any other label will do for the negatives.
            (positive,) = self.task.reader.known
            truth = Categorical(truth.astype(np.intp), [f"not {positive}", positive])
        return Rows({TRUTH: truth, PREDICTION: scores}, len(keys))

    def _coding(self) -> State:
        return {"shift": self.shift}

    def _with_coding(self, stored: State) -> Self:
        expect(
            type(shift := stored["shift"]) is int and 0 <= shift < _SCORE_BITS, "its shift is out of range"
        )
        return replace(self, shift=shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class DistinctLabels(DistinctRows):
    """The distinct rows of models that predict labels.

    A key holds the positions in `labels` of the true label and of each model's prediction.
    """

    is_coded: (
        bool  # This is true if the reader gives `Categorical` labels, and false if it gives class numbers.
    )
    labels: tuple[Label, ...] = ()

    def updated(self, models: Sequence[Rows]) -> Self | None:
        columns = [models[0].columns[TRUTH], *(rows.columns[PREDICTION] for rows in models)]
        coded = [(column if self.is_coded else Categorical.of_integers(column)).dense() for column in columns]
        table = replace(self, labels=_in_order([label for column in coded for label in column.values]))
        return self.merged(table._holding(table._packed(coded), _weights_of(models[0])))

    def _packed(self, columns: Sequence[Categorical]) -> Array:
        place_of = {label: place for place, label in enumerate(self.labels)}
        keys = np.zeros(len(columns[0]), np.uint64)
        for at, column in enumerate(columns):
            places = np.array([place_of[label] for label in column.values], np.uint64)
            keys |= (places << np.uint64(_LABEL_BITS * at))[column.codes]
        return keys

    def _column(self, at: int, keys: Array) -> Categorical:
        places = keys >> np.uint64(_LABEL_BITS * at) & np.uint64(2**_LABEL_BITS - 1)
        return Categorical(places.astype(np.intp), self.labels)

    def merged(self, other: Self) -> Self | None:
        both = replace(self, labels=_in_order([*self.labels, *other.labels]))
        if len(both.labels) > MOST_ROWS:
            return None
        recoded = (
            replace(
                table, keys=both._packed([table._column(at, table.keys) for at in range(1 + self.models)])
            )
            for table in (self, other)
        )
        both = both._joined(*recoded)
        return both if len(both.keys) <= MOST_ROWS else None

    def keys_of(self, model: int) -> Array:
        return self.keys & np.uint64((2**_LABEL_BITS - 1) * (1 + (1 << _LABEL_BITS * (1 + model))))

    def rows(self, model: int, keys: Array) -> Rows:
        columns = {TRUTH: self._column(0, keys), PREDICTION: self._column(1 + model, keys)}
        if self.is_coded:
            return Rows(columns, len(keys))
        numbers = np.array(self.labels, np.int32)
        return Rows({name: numbers[column.codes] for name, column in columns.items()}, len(keys))

    def _coding(self) -> State:
        return {"labels": list(self.labels)}

    def _with_coding(self, stored: State) -> Self:
        labels = tuple(stored["labels"])
        places = [self._column(at, self.keys).codes.max(initial=-1) for at in range(1 + self.models)]
        fits = {*map(type, labels)} <= ({int, str} if self.is_coded else {int}) and max(places) < len(labels)
        expect(fits, "its distinct rows have malformed labels")
        return replace(self, labels=labels)


def _in_order(labels: Sequence[Label]) -> tuple[Label, ...]:
    return tuple(sorted(set(labels), key=lambda label: (type(label) is str, label)))


def distinct_rows_for(task: Task[Any], models: int) -> DistinctRows | None:
    """Return an empty table for `models` models, or None unless each predicts one score or label per row."""
    nothing = models, np.zeros(0, np.uint64), _NOTHING, _NOTHING
    if isinstance(task, TwoClass):
        return DistinctScores(*nothing, task=task)
    if isinstance(task, MatrixTask):
        return DistinctLabels(*nothing, is_coded=task.classes is None)
    return None
