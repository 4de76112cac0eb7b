"""Validates a batch of predictions or of labels, and converts it to the columns that are stored.

None of this reads the database, so it runs before the write lock is taken.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._text import pluralize
from streameval._types import Array, Label, Mask
from streameval.core.evaluator import engine_of, read_state
from streameval.errors import Fault, InputError, bad_value, fault_of
from streameval.inputs.arrays import is_missing, to_array
from streameval.inputs.indexes import require_aligned
from streameval.inputs.labels import as_label, read_ids
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, TRUTH, WEIGHTS, Categorical, Rows
from streameval.inputs.slices import SliceKey, read_by
from streameval.inputs.times import TimeReader, without_zone
from streameval.monitoring.store import validation
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import UNDATED
from streameval.monitoring.store.validation import Position
from streameval.slicing.windowed import Windowed
from streameval.summaries.binning import order_keys

_MAX_WEIGHT = 1e15  # No number of such rows can overflow a total.
# For an id, a unit, a label or a slice value. PostgreSQL cannot index more bytes.
_MAX_TEXT_LENGTH, _MAX_TEXT_BYTES = 1000, 2000
_NOT_STORABLE = (
    "which cannot be stored",
    f"Use valid text of 1 to {_MAX_TEXT_LENGTH:,} characters, and at most {_MAX_TEXT_BYTES:,} bytes.",
)


@dataclass(frozen=True)
class Batch:
    """Valid predictions or labels, as the columns of their table.

    Attributes:
        columns: The arrays by the names of the table's columns. One that is left out takes its default.
        positions: Each row's index in the caller's batch.
        skipped: The number of rows that were left out for a missing value.
        constraints: What the monitor must check against its earlier rows.
    """

    columns: dict[str, Array]
    positions: Array
    skipped: int
    constraints: validation.Constraints

    def __len__(self) -> int:
        return len(self.positions)

    @cached
    def distinct_ids(self) -> list[str]:
        """The ids in ascending order, each once."""
        ids: Array = self.columns["id"]
        return list(ids[np.append(True, ids[1:] != ids[:-1])[: len(ids)]].tolist())

    def take(self, rows: Array | slice) -> "Batch":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, positions=self.positions[rows])


def read_predictions(
    layout: Layout,
    ids: Any,
    y_score: Any,
    time: Any,
    by: Any,
    sample_weight: Any,
    unit: Any,
    score_argument: str = "y_score",
) -> Batch:
    """Validate and convert the arguments of `Monitor.add_predictions`.

    `score_argument` is what errors call the scores.
    """
    require_aligned(
        {"ids": ids, "y_score": y_score, "time": time, "by": by, "sample_weight": sample_weight, "unit": unit}
    )
    layout.require_ids()
    id_texts = read_ids_as_text("ids", ids)
    columns, slices = _read_times_and_slices(layout, id_texts, time, by)
    try:
        scores, is_kept = _read_scores(layout, id_texts, y_score, sample_weight, unit)
    except InputError as error:
        if (fault := fault_of(error)) is None or fault.argument not in ("y_score", "y_pred"):
            raise
        raise bad_value(fault._replace(argument=score_argument)) from None
    constraints = validation.Constraints(slices=slices, has_units=unit is not None)
    return _sorted_by_id({"id": id_texts.reshape(-1), **columns, **scores}, is_kept, constraints)


def read_labels(layout: Layout, ids: Any, y_true: Any, time: Any) -> Batch:
    """Validate and convert the arguments of `Monitor.add_labels`."""
    require_aligned({"ids": ids, "y_true": y_true, "time": time})
    layout.require_ids()
    id_texts = read_ids_as_text("ids", ids)
    labels, is_kept, negatives = _read_labels(layout, id_texts, y_true)
    columns = {
        "id": id_texts.reshape(-1),
        "time": _broadcast_to_ids("time", _read_label_times(layout, time), id_texts),
        "label": _of_each_row(labels, str),
        "number": _sort_keys(layout, labels),
    }
    return _sorted_by_id(columns, is_kept, validation.Constraints(negatives=negatives))


def read_scored_rows(layout: Layout, arguments: Mapping[str, Any]) -> Batch:
    """Validate and convert rows that have scores, labels and no ids, as a file's reader gives them.

    A row with a missing value is kept without its score, so that reports count it as skipped.
    """
    rows = np.arange(len(arguments["time"]))
    columns, slices = _read_times_and_slices(layout, rows, arguments["time"], arguments.get("by"))
    of_scores = map(arguments.get, (layout.output_argument, "sample_weight", "unit"))
    scores, has_score = _read_scores(layout, rows, *of_scores)
    labels, has_label, negatives = _read_labels(layout, rows, arguments["y_true"])
    columns |= scores | {"label": _of_each_row(labels, str)}
    if (is_skipped := ~(has_score & has_label)).any():
        name = "score" if "score" in columns else "scores"
        columns[name] = np.where(is_skipped, np.array(None), columns[name])
        if "weight" in columns:
            columns["weight"] = np.where(is_skipped, 1.0, columns["weight"])
    return Batch(columns, rows, 0, validation.Constraints(slices, negatives, has_units="unit" in columns))


def read_other_rows(layout: Layout, arguments: Mapping[str, Any], windowed: Windowed) -> Batch:
    """Convert any other kind of model's rows to JSON. They are validated by adding them to `windowed`."""
    windowed.update(**arguments)
    rows = np.arange(len(arguments["time"]))
    columns, slices = _read_times_and_slices(layout, rows, arguments["time"], arguments.get("by"))
    of_model = {name: values for name, values in arguments.items() if name not in ("time", "by")}
    columns["arguments"] = np.array([*map(_compact_json, _as_rows(of_model))], object)
    constraints = validation.constraints_of(engine_of(windowed).task, read_state(windowed))
    return Batch(columns, rows, 0, constraints._replace(slices=slices))


def is_storable(value: Label) -> bool:
    """Return whether a value is a 64-bit integer, or valid Unicode that is neither empty nor too long."""
    if isinstance(value, int):
        return abs(value) < 2**63
    encoded = value.encode(errors="replace")
    fits = 0 < len(value) <= _MAX_TEXT_LENGTH and len(encoded) <= _MAX_TEXT_BYTES
    return fits and encoded.decode() == value and "\0" not in value


def slices_as_json(layout: Layout, values: Sequence[str | None]) -> str:
    """Return a row's value in each column of `layout.by`, in the form that is stored."""
    return _compact_json(dict(zip(layout.by, values, strict=True)))


_compact_json = json.JSONEncoder(separators=(",", ":"), default=lambda value: value.tolist()).encode


def _as_rows(values: Any) -> list[Any]:
    """Return a column as a list of Python values, or a dict of columns as a list of dicts."""
    if not isinstance(values, Mapping):
        return list(values.to_pylist() if hasattr(values, "to_pylist") else values.tolist())
    return [dict(zip(values, row, strict=True)) for row in zip(*map(_as_rows, values.values()), strict=True)]


def _read_times_and_slices(
    layout: Layout, ids: Array, time: Any, by: Any
) -> tuple[dict[str, Array], dict[SliceKey, Position]]:
    """Return the columns that place each prediction in a pane and in slices, and each slice's first row."""
    if time is None:
        raise InputError("time is None.\nPass each prediction's own time, so that a replay changes nothing.")
    ticks = _broadcast_to_ids("time", TimeReader(None, layout.timezone).read(time), ids)
    slices, first_rows = _read_slices(layout, {} if by is None else by, ids)
    return {"pane": layout.grid.indexes(ticks), "time": ticks, "slices": slices}, first_rows


def _read_scores(
    layout: Layout, ids: Array, y_score: Any, sample_weight: Any, unit: Any
) -> tuple[dict[str, Array], Mask]:
    """Return the columns of the scores and of any weights and units, and which rows miss no value."""
    if unit is not None and not layout.spec.has_intervals:
        raise InputError(
            "unit is for intervals, and this monitor has none.\nCreate it with a Resampled template."
        )
    scores = to_array(y_score, "y_score")
    _require_row_per_id("y_score", scores, ids)

    # The reader takes complete rows, so each score is paired with a label that is known to be valid.
    example_label, example_score = layout.reader.schema.example
    if not scores.size:
        y_score = np.zeros((0, *np.shape(example_score)))
    rows = layout.reader.read((np.full(ids.shape, example_label), y_score, sample_weight))
    scores, is_kept = rows.columns[PREDICTION].astype(float), _not_skipped(rows)
    columns = {"score": scores}
    if scores.ndim > 1:
        columns = {"scores": np.array([*map(_compact_json, scores.tolist())], object)}
    if (weights := rows.columns.get(WEIGHTS)) is not None:
        if (is_too_heavy := is_kept & (weights > _MAX_WEIGHT)).any():
            row = int(is_too_heavy.argmax())
            remedy = "Scale the weights down."
            raise rows.error("sample_weight", row, weights[row], "which is over 1e15", remedy)
        columns["weight"] = weights.astype(float)
    if unit is not None:
        columns["unit"] = _broadcast_to_ids("unit", read_ids_as_text("unit", unit), ids)
    return columns, is_kept


def _read_labels(layout: Layout, ids: Array, y_true: Any) -> tuple[Categorical, Mask, dict[Label, Position]]:
    """Return the labels, which rows have one, and the first rows of those that the settings do not name."""
    reader, raw_labels = layout.reader, to_array(y_true, "y_true")
    _require_row_per_id("y_true", raw_labels, ids)

    # The reader takes complete rows, so each label is paired with a score that is known to be valid.
    example_label, example_score = reader.schema.example[0], np.array(reader.schema.example[1])
    rows = reader.read((y_true, np.broadcast_to(example_score, (ids.size, *example_score.shape)), None))
    is_kept = _not_skipped(rows)
    if layout.is_regression:
        return _as_targets(np.where(is_kept, rows.columns[TRUTH], example_label)), is_kept, {}
    kept = Categorical.of(raw_labels.reshape(-1)[is_kept].tolist())
    distinct: list[Any] = [
        *map(as_label, kept.values),
        example_label,
    ]  # The last stands in for a missing one.
    labels = Categorical(np.full(ids.size, len(kept.values)), distinct)
    labels.codes[is_kept] = kept.codes
    negatives = {}
    # A monitor takes only one negative, so the second is enough to refuse the batch.
    for label in [label for label in distinct if label not in reader.schema.labels][:2]:
        row = labels.first_row(label)
        if not is_storable(label):
            raise rows.error("y_true", row, label, *_NOT_STORABLE)
        negatives[label] = rows.position(row)
    return labels, is_kept, negatives


def _as_targets(numbers: Array) -> Categorical:
    """Return a regression's targets with whole ones as integers, so that each is stored as one text."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    floats: list[float] = distinct.tolist()
    return Categorical(codes, [number if (whole := as_label(number)) is None else whole for number in floats])


def _sort_keys(layout: Layout, labels: Categorical) -> Array:
    """Return the column `number`: integers that are in the order of the labels, and None for text."""
    if layout.is_regression:
        return order_keys(np.array([*labels.values, 0], float), probability=False)[labels.codes]
    return _of_each_row(labels, lambda label: label if isinstance(label, int) else None)


def _of_each_row(column: Categorical, convert: Callable[[Any], object]) -> Array:
    return np.array([*map(convert, column.values)], object)[column.codes]


def _sorted_by_id(columns: dict[str, Array], is_kept: Mask, constraints: validation.Constraints) -> Batch:
    """Return the kept rows in the order of their ids, which an index takes fastest. Equal ids keep theirs."""
    order = np.array(
        sorted(np.flatnonzero(is_kept).tolist(), key=columns["id"].tolist().__getitem__), np.intp
    )
    batch = Batch(columns, np.arange(len(is_kept)), len(is_kept) - len(order), constraints).take(order)
    # New strings lie in memory in their order, which halves the time of each later pass over them.
    batch.columns["id"][:] = "\0".join(batch.columns["id"].tolist()).split("\0")
    return batch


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


def read_ids_as_text(argument: str, values: Any) -> Array:
    """Return ids or units as an array of text, whose shape is () if the caller passed a single one."""
    ids, is_single = read_ids(values, argument)
    texts = [*map(str, ids)]
    # This test of the whole batch is much faster than `is_storable` on each text.
    joined, longest = "".join(texts), max(map(len, texts), default=0)
    if not (joined.isascii() and "\0" not in joined and all(texts) and longest <= _MAX_TEXT_LENGTH):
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
            break  # These are enough for the monitor to refuse the batch.
    as_json = [slices_as_json(layout, values) for values in tuples.values]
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
