"""Validates a batch of predictions or of labels, and converts it to the columns that are stored.

None of this reads the database, so it runs before the write lock is taken.
"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from streameval._text import pluralize
from streameval._types import Array, Label, Mask
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import is_missing, to_array
from streameval.inputs.indexes import require_aligned
from streameval.inputs.labels import as_label, read_ids
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, WEIGHTS, Categorical, Rows
from streameval.inputs.slices import SliceKey, read_by
from streameval.inputs.times import TimeReader, without_zone
from streameval.monitoring.store import validation
from streameval.monitoring.store.layout import END_OF_TIME, Layout
from streameval.monitoring.store.validation import Position

UNDATED = -END_OF_TIME  # The stored time of a label that came without one.
_MAX_WEIGHT = 1e15  # No number of such rows can overflow a total.
_MAX_TEXT_LENGTH = 1000  # For an id, a unit, a label or a slice value.
_NOT_STORABLE = "which cannot be stored", f"Use valid text of 1 to {_MAX_TEXT_LENGTH:,} characters."


@dataclass(frozen=True)
class PredictionBatch:
    """Valid predictions as the columns of their table, sorted by id."""

    ids: Array
    panes: Array
    times: Array
    scores: Array  # A float, or for many classes the bytes of a row of floats.
    weights: Array
    units: Array  # Empty text if the rows have no units.
    slices: Array  # Each row's slice values, as a JSON list.
    slice_keys: dict[SliceKey, Position]  # Each slice, with its first row.
    skipped: int  # The number of rows that were left out for a missing value.


@dataclass(frozen=True)
class LabelBatch:
    """Valid labels as the columns of their table, sorted by id."""

    ids: Array
    times: Array
    labels: Array
    negatives: dict[Label, Position]  # Labels that the settings do not name, each with its first row.
    skipped: int  # The number of rows that were left out for a missing value.


def read_predictions(
    layout: Layout, ids: Any, y_score: Any, time: Any, by: Any, sample_weight: Any, unit: Any
) -> PredictionBatch:
    """Validate and convert the arguments of `Monitor.add_predictions`."""
    require_aligned(
        {"ids": ids, "y_score": y_score, "time": time, "by": by, "sample_weight": sample_weight, "unit": unit}
    )
    reader, id_texts = layout.reader, _read_ids_as_text("ids", ids)
    if time is None:
        raise InputError("time is None.\nPass each prediction's own time, so that a replay changes nothing.")
    if unit is not None and not layout.spec.has_intervals:
        raise InputError(
            "unit is for intervals, and this monitor has none.\nCreate it with a Resampled template."
        )
    ticks = _broadcast_to_ids("time", TimeReader(None, layout.timezone).read(time), id_texts)
    scores = to_array(y_score, "y_score")
    _require_row_per_id("y_score", scores, id_texts)

    # The reader takes complete rows, so each score is paired with a label that is known to be valid.
    example_label, example_score = reader.schema.example
    if not scores.size:
        y_score = np.zeros((0, *np.shape(example_score)))
    rows = reader.read((np.full(id_texts.shape, example_label), y_score, sample_weight))
    scores = rows.columns[PREDICTION].astype(float)
    if scores.ndim > 1:
        scores = np.array([row.tobytes() for row in scores.astype("<f8")], object)
    weights, is_kept = rows.columns.get(WEIGHTS, np.ones(rows.size)), _not_skipped(rows)
    if (is_too_heavy := is_kept & (weights > _MAX_WEIGHT)).any():
        row = int(is_too_heavy.argmax())
        raise rows.error("sample_weight", row, weights[row], "which is over 1e15", "Scale the weights down.")

    units = np.array("", object) if unit is None else _read_ids_as_text("unit", unit)
    units = _broadcast_to_ids("unit", units, id_texts)
    slices, slice_keys = _read_slices(layout, {} if by is None else by, id_texts)
    id_texts = id_texts.reshape(-1)
    order = _kept_rows_by_id(id_texts, is_kept)
    return PredictionBatch(
        ids=id_texts[order],
        panes=layout.grid.indexes(ticks)[order],
        times=ticks[order],
        scores=scores[order],
        weights=weights[order],
        units=units[order],
        slices=slices[order],
        slice_keys=slice_keys,
        skipped=rows.size - len(order),
    )


def read_labels(layout: Layout, ids: Any, y_true: Any, time: Any) -> LabelBatch:
    """Validate and convert the arguments of `Monitor.add_labels`."""
    require_aligned({"ids": ids, "y_true": y_true, "time": time})
    reader, id_texts = layout.reader, _read_ids_as_text("ids", ids)
    raw_labels = to_array(y_true, "y_true")
    _require_row_per_id("y_true", raw_labels, id_texts)

    # The reader takes complete rows, so each label is paired with a score that is known to be valid.
    example_score = np.array(reader.schema.example[1])
    rows = reader.read((y_true, np.broadcast_to(example_score, (id_texts.size, *example_score.shape)), None))
    is_kept = _not_skipped(rows)
    labels = Categorical.of(raw_labels.reshape(-1)[is_kept].tolist())
    distinct: list[Any] = [*map(as_label, labels.values)]
    negative_codes = [code for code, label in enumerate(distinct) if label not in reader.schema.labels]
    negatives = {}
    for code in negative_codes[:2]:  # A monitor takes only one, so the second is enough to refuse the batch.
        row = int(np.flatnonzero(is_kept)[np.argmax(labels.codes == code)])
        if not is_storable(label := distinct[code]):
            raise rows.error("y_true", row, label, *_NOT_STORABLE)
        negatives[label] = rows.position(row)

    ticks = _broadcast_to_ids("time", _read_label_times(layout, time), id_texts)
    id_texts = id_texts.reshape(-1)
    order = _kept_rows_by_id(id_texts, is_kept)
    label_of_row = np.empty(len(id_texts), object)
    label_of_row[is_kept] = np.array(distinct, object)[labels.codes]
    return LabelBatch(id_texts[order], ticks[order], label_of_row[order], negatives, rows.size - len(order))


def is_storable(value: Label) -> bool:
    """Return whether a value is a 64-bit integer, or valid Unicode that is neither empty nor too long."""
    if isinstance(value, int):
        return abs(value) < 2**63
    return 0 < len(value) <= _MAX_TEXT_LENGTH and value.encode(errors="replace").decode() == value


def _kept_rows_by_id(ids: Array, is_kept: Mask) -> Array:
    """Return the indexes of the kept rows in the order of their ids, which SQLite inserts fastest."""
    return np.array(sorted(np.flatnonzero(is_kept).tolist(), key=ids.tolist().__getitem__), np.intp)


def _not_skipped(rows: Rows) -> Mask:
    """Mark the rows to store. An `ignore_label` is stored, or its prediction would get the default label."""
    return np.asarray(rows.columns.get(MARKS, np.zeros(rows.size, np.uint8)) & SKIPPED == 0)


def _require_row_per_id(argument: str, values: Array, ids: Array) -> None:
    count = len(values) if values.ndim else 1
    if ids.ndim and count != len(ids):
        problem = f"has {pluralize(count, 'row')}, for {pluralize(len(ids), 'id')}"
        raise bad_value(Fault(argument, (), problem, "Pass one per id."))


def _broadcast_to_ids(argument: str, values: Array, ids: Array) -> Array:
    """Return a value for each id, given either that or one value for them all."""
    if values.ndim and len(values) != ids.size:
        problem = f"has {pluralize(len(values), 'value')}, for {pluralize(ids.size, 'id')}"
        raise bad_value(Fault(argument, (), problem, "Pass one per id, or one for them all."))
    return values if values.ndim else np.full(ids.size, values, values.dtype)


def _read_ids_as_text(argument: str, values: Any) -> Array:
    """Return ids or units as an array of text, whose shape is () if the caller passed a single one."""
    ids, is_single = read_ids(values, argument)
    texts = [*map(str, ids)]
    # This test of the whole batch is much faster than `is_storable` on each text.
    if not ("".join(texts).isascii() and all(texts) and max(map(len, texts), default=0) <= _MAX_TEXT_LENGTH):
        for row, text in enumerate(texts):
            if not is_storable(text):
                raise bad_value(Fault(argument, () if is_single else (row,), *_NOT_STORABLE, value=text))
    return np.array(texts[0] if is_single else texts, object)


def _read_label_times(layout: Layout, time: Any) -> Array:
    """Return the times of labels as ticks, with `UNDATED` for each missing one."""
    time, had_zone = without_zone(time)
    values = np.array(to_array(time, "time"))
    # Only NaN and NaT differ from themselves. Missing times are read as 1970, and replaced afterwards.
    missing = np.vectorize(is_missing, [bool])(values) if values.dtype == object else values != values
    values[missing] = 0 if values.dtype.kind != "M" else np.datetime64(0, "s")
    ticks = TimeReader(None, "UTC" if had_zone else layout.timezone).read(values)
    return np.where(missing.reshape(ticks.shape), UNDATED, ticks)


def _read_slices(layout: Layout, by: Any, ids: Array) -> tuple[Array, dict[SliceKey, Position]]:
    """Return each row's slice values as JSON, and each slice with its first row."""
    columns = read_by(by)
    validation.require_slice_columns(layout, columns, layout.by)
    # Each row's tuple of slice values, which grows by one column at a time.
    tuples = Categorical(np.zeros(ids.size, np.int64), [()])
    for name in layout.by:
        column = _slice_column_as_text(layout, name, columns[name], ids)
        width = len(column.values)
        pair_codes = tuples.codes.astype(np.int64) * width + column.codes
        paired = Categorical.of_integers(pair_codes).without_unused()
        pairs = (divmod(code, width) for code in paired.values)
        tuples = Categorical(paired.codes, [(*tuples.values[old], column.values[new]) for old, new in pairs])
    first_rows: dict[SliceKey, Position] = {}
    for row in _first_row_of_each_value(tuples):
        values = tuples.values[tuples.codes[row]]
        for key in layout.slices_task.slices_of(zip(layout.by, values, strict=True)):
            first_rows.setdefault(key, (row,) if ids.ndim else ())
        if len(first_rows) > layout.max_slices:
            break  # These are enough for `register_slices` to refuse the batch.
    as_json = [json.dumps(values, separators=(",", ":")) for values in tuples.values]
    return np.array(as_json, object)[tuples.codes], first_rows


def _slice_column_as_text(layout: Layout, name: str, column: Categorical, ids: Array) -> Categorical:
    """Validate one column of `by`, and return it with a code for each id and its values as text."""
    codes = _broadcast_to_ids(f"by[{name!r}]", column.codes, ids)
    column = Categorical(codes, column.values).without_unused()
    if len(column.values) > layout.max_slices:
        row = _first_row_of_each_value(column)[layout.max_slices]
        raise validation.too_many_slices_error(layout, (name, column.values[column.codes[row]]), (row,))
    texts = [*map(validation.slice_value_text, column.values)]
    for code, text in enumerate(texts):
        if text and not is_storable(text):
            row = int(np.argmax(column.codes == code))
            raise bad_value(Fault("by", (row,), *_NOT_STORABLE, key=name, value=text))
    return Categorical(column.codes, texts)


def _first_row_of_each_value(column: Categorical) -> list[int]:
    return sorted(np.unique(column.codes, return_index=True)[1].tolist())
