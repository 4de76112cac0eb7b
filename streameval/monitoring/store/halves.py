"""Checks a batch of predictions or labels by itself, and puts it in the form that is stored."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from streameval._text import so_many
from streameval._types import Array, Label, Mask
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import is_missing, to_array
from streameval.inputs.indexes import require_aligned
from streameval.inputs.labels import as_label
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, WEIGHTS, Categorical, Rows
from streameval.inputs.slices import SliceKey, read_by, read_ids
from streameval.inputs.times import TimeReader, without_zone
from streameval.monitoring.store.guards import (
    LONGEST_TEXT,
    Position,
    one_slice_too_many,
    require_columns,
    value_text,
)
from streameval.monitoring.store.layout import FAR, Layout

UNDATED = -FAR
_HEAVIEST = 1e15  # No number of such rows can overflow a total.


@dataclass(frozen=True)
class Predictions:
    """The columns of those that count."""

    ids: Array
    panes: Array
    times: Array
    scores: Array
    weights: Array
    units: Array  # Empty text, without units.
    slices: Array  # A row's values, as JSON.
    keys: dict[SliceKey, Position]
    skipped: int


@dataclass(frozen=True)
class Labels:
    ids: Array
    times: Array
    labels: Array
    negatives: dict[Label, Position]
    skipped: int


def read_predictions(
    layout: Layout, ids: Any, y_score: Any, time: Any, by: Any, sample_weight: Any, unit: Any
) -> Predictions:
    require_aligned(
        {"ids": ids, "y_score": y_score, "time": time, "by": by, "sample_weight": sample_weight, "unit": unit}
    )
    reader, keys = layout.reader, _texts("ids", ids)
    if time is None:
        raise InputError("time is None.\nPass each prediction's own time, so that a replay changes nothing.")
    if unit is not None and layout.plain is layout.inner:
        raise InputError(
            "unit is for intervals, and this monitor has none.\nCreate it with a Resampled template."
        )
    ticks = _spread("time", TimeReader(None, layout.timezone).read(time), keys)
    _require_rows("y_score", scores := to_array(y_score, "y_score"), keys)
    labels = np.full(keys.shape, reader.schema.example[0])
    rows = reader.read((labels, y_score if scores.size else _no_scores(layout), sample_weight))
    scores = rows.columns[PREDICTION].astype(float)
    if scores.ndim > 1:
        scores = np.array([own.tobytes() for own in scores.astype("<f8")], object)
    weights, kept = rows.columns.get(WEIGHTS, np.ones(rows.size)), _kept(rows)
    if (heavy := kept & (weights > _HEAVIEST)).any():
        row = int(heavy.argmax())
        raise rows.error("sample_weight", row, weights[row], "which is over 1e15", "Scale the weights down.")
    units = _spread("unit", np.array("", object) if unit is None else _texts("unit", unit), keys)
    slices, slice_keys = _slices(layout, {} if by is None else by, keys)
    columns = keys.reshape(-1), layout.grid.indexes(ticks), ticks, scores, weights, units, slices
    order = _by_id(columns[0], kept)
    return Predictions(*(own[order] for own in columns), slice_keys, rows.size - int(kept.sum()))  # type: ignore[call-arg, arg-type]


def read_labels(layout: Layout, ids: Any, y_true: Any, time: Any) -> Labels:
    require_aligned({"ids": ids, "y_true": y_true, "time": time})
    reader, keys = layout.reader, _texts("ids", ids)
    _require_rows("y_true", given := to_array(y_true, "y_true"), keys)
    example = np.array(reader.schema.example[1])
    kept = _kept(rows := reader.read((y_true, np.broadcast_to(example, (keys.size, *example.shape)), None)))
    labels = Categorical.of(given.reshape(-1)[kept].tolist())
    values: list[Any] = [*map(as_label, labels.values)]
    negatives = {}
    for code in [code for code, own in enumerate(values) if own not in reader.schema.labels][:2]:
        row = int(np.flatnonzero(kept)[np.argmax(labels.codes == code)])
        if not is_storable(label := values[code]):
            raise rows.error("y_true", row, label, *_NOT_STORABLE)
        negatives[label] = rows.position(row)
    ticks = _spread("time", _times_or_undated(layout, time), keys)
    order = _by_id(texts := keys.reshape(-1)[kept], np.ones(len(texts), bool))
    columns = texts[order], ticks[kept][order], np.array(values, object)[labels.codes[order]]
    return Labels(*columns, negatives, rows.size - len(texts))


def _by_id(ids: Array, kept: Mask) -> Array:
    """The rows that count, in the order in which an index takes them fastest."""
    return np.array(sorted(np.flatnonzero(kept).tolist(), key=ids.tolist().__getitem__), np.intp)


def _no_scores(layout: Layout) -> Array:
    return np.zeros((0, *np.shape(layout.reader.schema.example[1])))


def _kept(rows: Rows) -> Mask:
    """An ignored label stays, so that its prediction does not get the default."""
    return np.asarray(rows.columns.get(MARKS, np.zeros(rows.size, np.uint8)) & SKIPPED == 0)


def _require_rows(name: str, values: Array, ids: Array) -> None:
    if ids.ndim and (len(values) if values.ndim else 1) != len(ids):
        count = len(values) if values.ndim else 1
        raise bad_value(
            Fault(name, (), f"has {so_many(count, 'row')}, for {so_many(len(ids), 'id')}", "Pass one per id.")
        )


def _spread(name: str, values: Array, ids: Array) -> Array:
    if values.ndim and len(values) != ids.size:
        problem = f"has {so_many(len(values), 'value')}, for {so_many(ids.size, 'id')}"
        raise bad_value(Fault(name, (), problem, "Pass one per id, or one for them all."))
    return values if values.ndim else np.full(ids.size, values, values.dtype)


_NOT_STORABLE = "which cannot be stored", f"Use valid text of 1 to {LONGEST_TEXT:,} characters."


def is_storable(value: Label) -> bool:
    if isinstance(value, int):
        return abs(value) < 2**63
    return 0 < len(value) <= LONGEST_TEXT and value.encode(errors="replace").decode() == value


def _texts(name: str, given: Any) -> Array:
    """Ids or units. One that came alone has the shape ()."""
    found, alone = read_ids(given, name)
    texts = [*map(str, found)]
    is_plain = "".join(texts).isascii() and all(texts) and max(map(len, texts), default=0) <= LONGEST_TEXT
    for row in () if is_plain else (row for row, own in enumerate(texts) if not is_storable(own)):
        raise bad_value(Fault(name, (row,) * (not alone), *_NOT_STORABLE, value=texts[row]))
    return np.array(texts[0] if alone else texts, object)


def _times_or_undated(layout: Layout, time: Any) -> Array:
    time, is_aware = without_zone(time)
    values = np.array(to_array(time, "time"))
    missing = np.vectorize(is_missing, [bool])(values) if values.dtype == object else values != values
    values[missing] = 0 if values.dtype.kind != "M" else np.datetime64(0, "s")
    ticks = TimeReader(None, "UTC" if is_aware else layout.timezone).read(values)
    return np.where(missing.reshape(ticks.shape), UNDATED, ticks)


def _slices(layout: Layout, by: Any, ids: Array) -> tuple[Array, dict[SliceKey, Position]]:
    require_columns(layout, columns := read_by(by), layout.by)
    kinds = Categorical(np.zeros(ids.size, np.int64), [()])  # The distinct rows of slice values.
    for name in layout.by:
        column = Categorical(_spread(f"by[{name!r}]", columns[name].codes, ids), columns[name].values).dense()
        if len(column.values) > layout.max_slices:
            row = int(np.sort(np.unique(column.codes, return_index=True)[1])[layout.max_slices])
            raise one_slice_too_many(layout, (name, column.values[column.codes[row]]), (row,))
        texts = [*map(value_text, column.values)]
        for code in (code for code, own in enumerate(texts) if own and not is_storable(own)):
            raise bad_value(
                Fault("by", (int(np.argmax(column.codes == code)),), *_NOT_STORABLE, name, texts[code])
            )
        both = Categorical.of_integers(kinds.codes.astype(np.int64) * len(texts) + column.codes).dense()
        pairs = (divmod(own, len(texts)) for own in both.values)
        kinds = Categorical(both.codes, [(*kinds.values[kind], texts[code]) for kind, code in pairs])
    keys: dict[SliceKey, Position] = {}
    for row in np.sort(np.unique(kinds.codes, return_index=True)[1]).tolist():
        for key in layout.slices.slices_of(zip(layout.by, kinds.values[kinds.codes[row]], strict=True)):
            keys.setdefault(key, (row,) * ids.ndim)
        if len(keys) > layout.max_slices:
            break  # It will be refused.
    spelled = [json.dumps(own, separators=(",", ":")) for own in kinds.values]
    return np.array(spelled, object)[kinds.codes], keys
