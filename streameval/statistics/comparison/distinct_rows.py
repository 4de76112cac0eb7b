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
from streameval.evaluators.confusion_matrix import ConfusionMatrixTask
from streameval.evaluators.two_class import TwoClassTask
from streameval.formulas.ragged import is_run_start
from streameval.inputs.rows import PREDICTION, TRUTH, WEIGHTS, Categorical, Rows
from streameval.inputs.units import splitmix64
from streameval.summaries.binning import order_keys, scores_at

MAX_DISTINCT_ROWS = 50_000  # A single model's scores have one dimension, so they get an eighth of this.
_SCORE_BITS, _LABEL_BITS = 31, 21  # The bits that one score or one label takes in a key.
_DROPPED_BITS = 34  # A score keeps 30 of its 64 bits, so that two models and the label fit in one key.
_SIGN_BIT = np.uint64(1 << 63)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # The multiplier of Fibonacci hashing.
_MAX_SLOTS = 2**18 - 1


@dataclass(frozen=True, eq=False)
class DistinctRows(ABC):
    """A table of distinct rows, each packed into one integer key that holds its label and predictions.

    `keys` is ascending. For each key, `weights` is the sum of its rows' weights, and `squared_weights` is the
    sum of their squares. While every row weighs 1, those two are the same array.
    """

    model_count: int
    keys: Array
    weights: Floats
    squared_weights: Floats

    @abstractmethod
    def updated(self, models: Sequence[Rows]) -> Self | None:
        """Return the table with a batch added, given as one `Rows` per model, or None if it is too large."""

    @abstractmethod
    def merged(self, other: Self) -> Self | None:
        """Return the merge of the two tables, or None if it has too many distinct rows or labels."""

    @abstractmethod
    def unpack(self, model: int, keys: Array) -> Rows:
        """Unpack each key into its label and this model's prediction, in the form that the reader gives."""

    @abstractmethod
    def model_keys(self, model: int) -> Array:
        """Return the keys with only the label and this model's prediction left in them."""

    @abstractmethod
    def _dump_encoding(self) -> State:
        """Return the fields that must be saved with the keys in order to unpack them."""

    @abstractmethod
    def _restore_encoding(self, stored: State) -> Self:
        """Check and restore the fields that `_dump_encoding` saved. The keys must already be restored."""

    def _with_rows(self, keys: Array, weights: Floats | None, squares: Floats | None = None) -> Self:
        """Return a table of only the given keys, with the weights of equal keys summed.

        Without `weights`, each row weighs 1. `squares` has the squared weights of keys from other tables.
        """
        are_from_tables = squares is not None  # Such keys are nearly in order, which a stable sort exploits.
        if weights is None:
            keys, weights = _count_by_hashing(keys, expected_distinct=len(self.keys))
            squares = weights
        order = keys.argsort(kind="stable" if are_from_tables else "quicksort")
        keys = keys[order]
        starts = is_run_start(keys).nonzero()[0]
        with np.errstate(over="ignore", under="ignore"):  # `is_usable` detects both later.
            sums = squared_sums = np.add.reduceat(weights[order], starts)
            if squares is not weights:
                squared_sums = np.add.reduceat((weights**2 if squares is None else squares)[order], starts)
        return replace(self, keys=keys[starts], weights=sums, squared_weights=squared_sums)

    def _union(self, *tables: Self) -> Self:
        """Return one table of the rows of `tables`, whose keys must be packed as this table's are."""
        keys = np.concatenate([table.keys for table in tables])
        weights = np.concatenate([table.weights for table in tables])
        if all(table._has_unit_weights for table in tables):
            return self._with_rows(keys, weights, squares=weights)
        return self._with_rows(keys, weights, np.concatenate([table.squared_weights for table in tables]))

    @property
    def _has_unit_weights(self) -> bool:
        """Whether every row weighs 1."""
        return self.squared_weights is self.weights

    @property
    def is_usable(self) -> bool:
        """Whether the table has rows, and no weight is too large or too small to square."""
        squares = self.squared_weights
        return bool(len(self.keys) and 1e-280 < squares.min() <= squares.max() < 1e280)

    def split_into_groups(self, group_count: int) -> list[tuple[Rows, Array]]:
        """Split the rows into random jackknife groups, and return each model's rows and their group numbers.

        The seed comes from the table's content, so equal tables give equal groups.
        """
        # Rows with unequal weights vary as fewer rows of equal weight would.
        counts = np.maximum(np.rint(self.weights / self.squared_weights * self.weights), 1).astype(np.int64)
        seed = int(splitmix64(splitmix64(self.keys) + counts.astype(np.uint64)).sum())
        group_counts = np.random.default_rng(seed).multinomial(counts, np.full(group_count, 1 / group_count))
        group_weights = group_counts * (self.weights / counts)[:, None]
        models = []
        for model in range(self.model_count):
            # Rows that differ only in the other model's prediction are one row for this model.
            keys = self.model_keys(model)
            order = keys.argsort(kind="stable")
            starts = is_run_start(keys[order]).nonzero()[0]
            weights = np.add.reduceat(group_weights[order], starts)
            row, group = weights.nonzero()
            rows = self.unpack(model, keys[order[starts]][row])
            models.append((rows.with_columns({WEIGHTS: weights[row, group]}), group.astype(np.uint16)))
        return models

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes * (2 if self._has_unit_weights else 3)

    def dump(self) -> State:
        squares = None if self._has_unit_weights else self.squared_weights
        return {"keys": self.keys, "weights": self.weights, "squares": squares, **self._dump_encoding()}

    def restored(self, stored: State) -> Self:
        """Return a table with this one's settings and the rows that `dump` saved."""
        keys, weights = stored["keys"], stored["weights"]
        squares = weights if stored["squares"] is None else stored["squares"]
        expect(
            keys.dtype == np.uint64
            and weights.dtype == squares.dtype == np.float64
            and keys.shape == weights.shape == squares.shape == (len(keys),)
            and (keys[:-1] < keys[1:]).all()
            and (weights > 0).all()
            and (squares >= 0).all(),
            "its distinct rows are malformed",
        )
        return replace(self, keys=keys, weights=weights, squared_weights=squares)._restore_encoding(stored)


def _weights_or_none(rows: Rows) -> Floats | None:
    """Return the rows' weights, or None if each weighs 1, which lets them be counted more quickly."""
    weights = rows.columns.get(WEIGHTS)
    return None if weights is None or (weights == 1).all() else weights


def _count_by_hashing(keys: Array, expected_distinct: int) -> tuple[Array, Floats]:
    """Count the keys, and return them with their counts, in any order. A few may come more than once.

    A hash table counts several times faster than a sort. A key whose slot belongs to another key is returned
    once per occurrence, with a count of 1. `expected_distinct` sets the size of the hash table.
    """
    bits = min(16 * max(expected_distinct, 1024), 2 * len(keys), _MAX_SLOTS).bit_length()
    slots = (keys * _GOLDEN_RATIO >> np.uint64(64 - bits)).view(np.int64)
    slot_keys = np.zeros(2**bits, np.uint64)
    slot_keys[slots] = keys
    collided = (slot_keys.take(slots) != keys).nonzero()[0]
    counts = np.bincount(slots)
    np.subtract.at(counts, slots[collided], 1)
    used = counts.nonzero()[0]
    return np.append(slot_keys[used], keys[collided]), np.append(counts[used], np.ones(len(collided)))


@dataclass(frozen=True, eq=False, kw_only=True)
class DistinctScores(DistinctRows):
    """The distinct rows of two-class models, whose scores are rounded until the rows fit in the table.

    `shift` is the number of low bits that this rounding has removed from each score. From the lowest bit up,
    a key has the label and then, for each model, the side of the threshold and the score's leading bits.
    """

    task: TwoClassTask
    shift: int = 0

    @property
    def _is_probability(self) -> bool:
        return self.task.schema.score_type == "probability"

    @property
    def _threshold(self) -> float | None:
        return getattr(self.task, "threshold", None)

    @property
    def _max_rows(self) -> int:
        return MAX_DISTINCT_ROWS if self.model_count > 1 else MAX_DISTINCT_ROWS // 8

    def updated(self, models: Sequence[Rows]) -> Self:
        table, start, size = self, 0, models[0].size
        while start < size:
            # A small first batch finds most of the shift, so the other rows have fewer keys to sort.
            stop = size if len(table.keys) else 2 * self._max_rows
            table, start = table._with_batch([rows[start:stop] for rows in models]), stop
        return table

    def _with_batch(self, models: Sequence[Rows]) -> Self:
        """Return the table with a batch added. `models` has each model's view of the same rows."""
        keys = self.task.is_positive(models[0]).astype(np.uint64)
        for model, rows in enumerate(models):
            for start in range(0, rows.size, TUNING.chunk_rows):
                codes = self._score_codes(rows.columns[PREDICTION][start : start + TUNING.chunk_rows])
                codes <<= np.uint64(1 + _SCORE_BITS * model)
                keys[start : start + TUNING.chunk_rows] |= codes
        keys &= self._key_mask(self.shift)
        return self.merged(self._with_rows(keys, _weights_or_none(models[0])))

    def _score_codes(self, scores: Array) -> Array:
        """Return each score's leading bits, followed by a bit for its side of the threshold."""
        codes = order_keys(scores + 0, self._is_probability).view(np.uint64)  # Adding 0 turns -0.0 to 0.0.
        codes ^= _SIGN_BIT
        codes >>= np.uint64(_DROPPED_BITS)
        codes <<= np.uint64(1)
        if self._threshold is not None:
            codes |= scores >= np.array([self._threshold])
        return codes

    def _key_mask(self, shift: int) -> np.uint64:
        """Return the mask that clears the lowest `shift` bits of each model's score in a key."""
        dropped = sum((2**shift - 1) << (2 + _SCORE_BITS * model) for model in range(self.model_count))
        return ~np.uint64(dropped)

    def merged(self, other: Self) -> Self:
        if not len(other.keys):
            return self
        table, shift = self._union(self, other), max(self.shift, other.shift)
        if self.shift == other.shift and len(table.keys) <= self._max_rows:
            return table

        def fits(shift: int) -> bool:
            return bool(is_run_start(np.sort(table.keys & self._key_mask(shift))).sum() <= self._max_rows)

        # Find the smallest shift at which the rows fit.
        shift = bisect_left(range(_SCORE_BITS), True, shift, _SCORE_BITS - 1, key=fits)
        keys = table.keys & self._key_mask(shift)
        return replace(self, shift=shift)._with_rows(keys, table.weights, table.squared_weights)

    def model_keys(self, model: int) -> Array:
        return self.keys & np.uint64((2**_SCORE_BITS - 1) << (1 + _SCORE_BITS * model) | 1)

    def unpack(self, model: int, keys: Array) -> Rows:
        codes = keys >> np.uint64(1 + _SCORE_BITS * model) & np.uint64(2**_SCORE_BITS - 1)
        # Each score is restored to the middle of the range that was rounded to it.
        half_step = np.uint64(1 << (self.shift + _DROPPED_BITS - 1))
        middles = codes >> np.uint64(1) << np.uint64(_DROPPED_BITS) | half_step
        scores = scores_at((middles ^ _SIGN_BIT).view(np.int64), self._is_probability)
        if (threshold := self._threshold) is not None:  # No score may cross the threshold.
            is_above, just_below = codes & np.uint64(1) > 0, np.nextafter(threshold, -np.inf)
            scores = np.where(is_above, np.maximum(scores, threshold), np.minimum(scores, just_below))
        is_positive = keys & np.uint64(1) > 0
        truth: Array | Categorical = is_positive
        if self.task.schema.learns_negative:  # Any other label will do for the negatives.
            (positive,) = self.task.reader.known_labels
            truth = Categorical(is_positive.astype(np.intp), [f"not {positive}", positive])
        return Rows({TRUTH: truth, PREDICTION: scores}, len(keys))

    def _dump_encoding(self) -> State:
        return {"shift": self.shift}

    def _restore_encoding(self, stored: State) -> Self:
        shift = stored["shift"]
        expect(type(shift) is int and 0 <= shift < _SCORE_BITS, "its shift is out of range")
        return replace(self, shift=shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class DistinctLabels(DistinctRows):
    """The distinct rows of models that predict labels.

    A key holds the positions in `labels` of the true label and of each model's prediction.
    """

    is_categorical: bool  # Whether the reader gives `Categorical` labels, and not class numbers.
    labels: tuple[Label, ...] = ()

    def updated(self, models: Sequence[Rows]) -> Self | None:
        columns = [models[0].columns[TRUTH], *(rows.columns[PREDICTION] for rows in models)]
        if not self.is_categorical:
            columns = [Categorical.of_integers(column) for column in columns]
        columns = [column.without_unused() for column in columns]
        table = replace(self, labels=_sorted_labels([label for column in columns for label in column.values]))
        return self.merged(table._with_rows(table._pack(columns), _weights_or_none(models[0])))

    def _pack(self, columns: Sequence[Categorical]) -> Array:
        """Return one key for each row, from the column of true labels and each model's predictions."""
        code_of = {label: code for code, label in enumerate(self.labels)}
        keys = np.zeros(len(columns[0]), np.uint64)
        for position, column in enumerate(columns):
            codes = np.array([code_of[label] for label in column.values], np.uint64)
            keys |= (codes << np.uint64(_LABEL_BITS * position))[column.codes]
        return keys

    def _unpack_column(self, position: int, keys: Array) -> Categorical:
        codes = keys >> np.uint64(_LABEL_BITS * position) & np.uint64(2**_LABEL_BITS - 1)
        return Categorical(codes.astype(np.intp), self.labels)

    def merged(self, other: Self) -> Self | None:
        both = replace(self, labels=_sorted_labels([*self.labels, *other.labels]))
        if len(both.labels) > MAX_DISTINCT_ROWS:
            return None
        repacked = []
        for table in (self, other):
            columns = [table._unpack_column(position, table.keys) for position in range(1 + self.model_count)]
            repacked.append(replace(table, keys=both._pack(columns)))
        both = both._union(*repacked)
        return both if len(both.keys) <= MAX_DISTINCT_ROWS else None

    def model_keys(self, model: int) -> Array:
        label_mask = 2**_LABEL_BITS - 1
        return self.keys & np.uint64(label_mask | label_mask << (_LABEL_BITS * (1 + model)))

    def unpack(self, model: int, keys: Array) -> Rows:
        columns = {TRUTH: self._unpack_column(0, keys), PREDICTION: self._unpack_column(1 + model, keys)}
        if self.is_categorical:
            return Rows(columns, len(keys))
        classes = np.array(self.labels, np.int32)
        return Rows({name: classes[column.codes] for name, column in columns.items()}, len(keys))

    def _dump_encoding(self) -> State:
        return {"labels": list(self.labels)}

    def _restore_encoding(self, stored: State) -> Self:
        labels = tuple(stored["labels"])
        columns = (self._unpack_column(position, self.keys) for position in range(1 + self.model_count))
        max_code = max(column.codes.max(initial=-1) for column in columns)
        allowed_types = {int, str} if self.is_categorical else {int}
        is_valid = {*map(type, labels)} <= allowed_types and max_code < len(labels)
        expect(is_valid, "its distinct rows have malformed labels")
        return replace(self, labels=labels)


def _sorted_labels(labels: Sequence[Label]) -> tuple[Label, ...]:
    """Return the distinct labels in order, with the numbers before the texts."""
    return tuple(sorted(set(labels), key=lambda label: (type(label) is str, label)))


def empty_distinct_rows(task: Task[Any], model_count: int) -> DistinctRows | None:
    """Return an empty table for the task, or None unless a model predicts one score or label for each row."""
    keys, weights = np.zeros(0, np.uint64), np.zeros(0)
    if isinstance(task, TwoClassTask):
        return DistinctScores(model_count, keys, weights, weights, task=task)
    if isinstance(task, ConfusionMatrixTask):
        return DistinctLabels(model_count, keys, weights, weights, is_categorical=task.classes is None)
    return None
