"""Finds the labelled rows with the greatest loss in a slice and a span of time."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from heapq import nsmallest
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from streameval._extras import needs_extra
from streameval._formatting import format_number, html_paragraphs, html_table, strict_json, text_table
from streameval._text import printable, show, show_all
from streameval._types import Array, Label
from streameval.errors import InputError
from streameval.formulas.losses import logit_losses, probability_losses
from streameval.inputs import settings
from streameval.inputs.rows import Categorical
from streameval.inputs.slices import read_by
from streameval.inputs.times import moment_text
from streameval.monitoring.store import join, reading, schema
from streameval.monitoring.store.joined_rows import decode_scores, score_column
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import period_of
from streameval.monitoring.store.schema import END_OF_TIME, predictions
from streameval.monitoring.store.store import History
from streameval.monitoring.store.validation import labels_by_text, slice_value_text

if TYPE_CHECKING:
    import pandas as pd


class LabelledRow(NamedTuple):
    """One prediction with the label that counts for it.

    Attributes:
        id: Its id as text, or None if it came with its label and no id.
        time: The time of the prediction.
        label: The true label, or else the default one.
        score: Its score. With many classes, it is the score of the true label.
        loss: Its log loss or absolute error, without its weight. It is NaN for raw scores.
        slices: Its value in each column that the monitor slices by.
    """

    id: str | None
    time: datetime
    label: Label | float
    score: float
    loss: float
    slices: dict[str, str | None]


class LabelledRows(list[LabelledRow]):
    """A list of rows with the worst first, which prints as a table. `notes` say which could not be read."""

    notes: list[str]

    def to_json(self) -> str:
        """Return strict JSON with `rows`, each of which has the fields of a `LabelledRow`, and `notes`."""
        rows = [row._asdict() | {"time": row.time.isoformat()} for row in self]
        return strict_json({"rows": rows, "notes": self.notes})

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas DataFrame with the fields of a `LabelledRow`."""
        with needs_extra("pandas"):
            import pandas as pd

        return pd.DataFrame(self, columns=LabelledRow._fields)

    def __str__(self) -> str:
        table = text_table(row_table(self), "<<<") if self else "There are no labelled rows."
        return "\n".join([table, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return html_table(row_table(self)) + html_paragraphs(self.notes)


def row_table(rows: LabelledRows) -> list[list[str]]:
    """Return a header, and a line of text for each row."""
    table = [["id", "time", "label", "score", "loss", *(rows[0].slices if rows else ())]]
    for row in rows:
        numbers = format_number(row.score), format_number(row.loss)
        values = (value or "" for value in row.slices.values())
        table.append(
            [row.id or "", moment_text(row.time.replace(microsecond=0)), str(row.label), *numbers, *values]
        )
    return [[*map(printable, cells)] for cells in table]


class _Candidate(NamedTuple):
    """A row as it is stored. Candidates sort with the worst first, and then by time and by arrival."""

    negative_loss: float
    time: int
    arrived: int
    id: str | None
    label: str
    score: float
    slices: str


def worst_rows(history: History, start: Any, end: Any, by: Any, worst: Any) -> LabelledRows:
    """Do the work of `Monitor.rows`. It holds one chunk of rows at a time, and the worst so far."""
    layout, count = history.layout, settings.whole_number("worst", worst, 1)
    if not layout.takes_ids:
        raise InputError(
            f"A row has no loss of its own in a {type(layout.evaluator).__name__}.\n"
            "Read the rows from the view scored_rows."
        )
    first = -END_OF_TIME if start is None else layout.tick("start", start)
    stop = END_OF_TIME if end is None else layout.tick("end", end)
    if stop < first:
        raise InputError("end is before the start.\nPass the earlier time first.")
    pane_span = (
        first if start is None else layout.grid.index(first),
        stop if end is None else layout.grid.index(stop - 1) + 1,
    )
    in_span = (
        schema.panes.c.pane.between(pane_span[0], pane_span[1] - 1),
        predictions.c.time.between(first, stop - 1),
    )

    is_raw = layout.reader.schema.score_type == "raw" and not layout.is_regression
    kept: dict[str, list[_Candidate]] = {}
    for candidates in _candidates(history, in_span, _checked_slice(layout, by), count):
        # Raw scores can be ranked only within a label, so labels take turns.
        group = candidates[0].label if is_raw else ""
        kept[group] = nsmallest(count, [*kept.get(group, ()), *candidates])
    in_order = filter(None, chain.from_iterable(zip_longest(*(kept[group] for group in sorted(kept)))))

    label_of, rows = labels_by_text(history.session, layout), LabelledRows()
    for row in list(in_order)[:count]:
        loss, values = np.nan if is_raw else -row.negative_loss, json.loads(row.slices)
        slices = {name: values.get(name) for name in layout.by}
        label = float(row.label) if layout.is_regression else label_of[row.label]
        rows.append(LabelledRow(row.id, layout.grid.to_datetime(row.time), label, row.score, loss, slices))
    rows.notes = []
    panes = history.panes_between(*pane_span)
    if numbers := [pane.number for pane in panes if pane.state_count or pane.stage == "evicted"]:
        rows.notes.append(
            f"Some rows {period_of(layout, numbers)} are not here, "
            "since they were compacted, evicted or added as states."
        )
    return rows


def _checked_slice(layout: Layout, by: Any) -> dict[str, str | None]:
    """Return a user's slice with its values as they are stored."""
    if by is not None and not isinstance(by, Mapping):
        raise settings.setting_error("by", by, 'a value for some columns, such as {"country": "DE"}')
    for name in by or ():
        if name not in layout.by:
            remedy = f"It has {show_all(layout.by)}." if layout.by else "Name no slice."
            raise InputError(f"The monitor has no slice column {show(name)}.\n{remedy}")
    columns = read_by(by or {})
    if any(column.codes.ndim for column in columns.values()):
        raise settings.setting_error("by", by, "one value for each column")
    return {name: slice_value_text(column.values[int(column.codes)]) for name, column in columns.items()}


def _candidates(
    history: History, conditions: Sequence[join.Expression], by: Mapping[str, str | None], count: int
) -> Iterator[list[_Candidate]]:
    """Yield the `count` worst rows of each class in each chunk of the slice's rows."""
    layout, stored_scores = history.layout, score_column(history.layout, predictions)
    query = sa.select(
        *predictions.c["time", "arrived", "id", "slices"], join.LABEL, stored_scores
    ).select_from(join.ROWS)
    query = query.where(schema.panes.c.model == history.model, *conditions, join.COUNTS)
    query = query.where(stored_scores.is_not(None), predictions.c.weight > 0)
    for name, value in by.items():
        if value is not None:  # This spares the join most other rows. The exact test is below.
            pair = json.dumps({name: value}, separators=(",", ":"))[1:-1]
            query = query.where(predictions.c.slices.contains(pair, autoescape=True))
    ignored = None if (label := layout.spec.settings.get("ignore_label")) is None else str(label)
    for ticks, arrived, ids, slices, labels, stored in reading.column_chunks(history.session, layout, query):
        slice_column, label_column = Categorical.of(slices), Categorical.of(labels)
        matches = [
            all(row.get(name) == by[name] for name in by) for row in map(json.loads, slice_column.values)
        ]
        in_slice, all_scores = np.array(matches)[slice_column.codes], decode_scores(layout, stored)
        order = np.lexsort((arrived, ticks))
        is_counted = np.array([label not in (None, ignored) for label in label_column.values])
        # The loss of a class is computed for all its rows at once, and so is that of a whole regression.
        groups = np.zeros(len(labels), int) if layout.is_regression else label_column.codes
        is_wanted = in_slice & is_counted[label_column.codes]
        for group in np.unique(groups[is_wanted]).tolist():
            rows = order[(is_wanted & (groups == group))[order]]
            if layout.is_regression:
                scores = all_scores[rows]
                losses = np.abs(scores - np.array(labels, object)[rows].astype(float))
            else:
                scores, losses = _scores_and_losses(layout, labels[rows[0]], all_scores[rows])
            worst = np.argsort(-losses, kind="stable")[:count]
            values = zip(rows[worst].tolist(), scores[worst].tolist(), losses[worst].tolist(), strict=True)
            yield [
                _Candidate(-loss, ticks[row], arrived[row], ids[row], labels[row], score, slices[row])
                for row, score, loss in values
            ]


def _scores_and_losses(layout: Layout, label: str, scores: Array) -> tuple[Array, Array]:
    """Return the score to show and the log loss of rows with one label. For raw scores it only ranks them."""
    from scipy.special import log_softmax

    classes = [*map(str, layout.reader.known_labels)]
    are_probabilities = layout.reader.schema.score_type == "probability"
    if scores.ndim == 1:
        is_positive = label == classes[-1]
        if are_probabilities:
            return scores, probability_losses(scores, is_positive, eps=0)[0]
        if layout.reader.schema.score_type == "raw":
            return scores, -scores if is_positive else scores
        return scores, logit_losses(scores, is_positive)[0]
    of_label = scores[:, classes.index(label)]
    if are_probabilities:
        return of_label, probability_losses(of_label, positive=True, eps=0)[0]
    return of_label, -log_softmax(scores, axis=1)[:, classes.index(label)]
