"""Compares versions of a model on the ids that they all scored."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from streameval._text import show_all
from streameval.errors import InputError
from streameval.inputs.rows import Categorical
from streameval.monitoring.store import join, reading, schema
from streameval.monitoring.store.joined_rows import decode_scores, score_column
from streameval.monitoring.store.panes import Pane, in_panes, in_runs
from streameval.monitoring.store.schema import predictions
from streameval.monitoring.store.store import History
from streameval.monitoring.store.validation import labels_by_text
from streameval.monitoring.store.versions import number_to_read
from streameval.slicing.sliced import Sliced
from streameval.statistics.comparison.resampled import Compared

_ROWS_PER_QUERY = 1 << 20


def compare_versions(baseline: History, panes: Sequence[Pane], names: list[str]) -> Compared | Sliced:
    """Return a comparison of the versions with these names, of which the first is the baseline's.

    An id's time, label, slices, weight and unit are those of the baseline's prediction.
    """
    session, layout = baseline.session, baseline.layout
    layout.require_ids()
    if len({*names}) < len(names):
        raise InputError("A version cannot be compared with itself.\nName two different versions.")
    query = reading.labelled_rows_query(layout).where(predictions.c.id.is_not(None), join.COUNTS)
    for name in names[1:]:
        other = predictions.alias()
        of_id = sa.select(score_column(layout, other)).where(
            other.c.id == predictions.c.id, other.c.model == number_to_read(session, name)
        )
        query = query.add_columns(of_id.order_by(other.c.time).limit(1).scalar_subquery())

    compared = Compared(layout.evaluator, names)
    sliced = Sliced(compared, max_slices=layout.max_slices, cross=layout.cross)
    label_of, has_pairs = labels_by_text(session, layout), False
    for run in in_runs(panes, _ROWS_PER_QUERY):
        for chunk in reading.column_chunks(
            session, layout, query.where(in_panes(session, schema.panes, run))
        ):
            columns, scores = chunk[: -len(names)], chunk[-len(names) :]
            is_paired = np.array([None not in row for row in zip(columns[0], *scores, strict=True)])
            if is_paired.any():
                decoded = (decode_scores(layout, column)[is_paired] for column in scores)
                paired = (Categorical.of(column)[is_paired] for column in columns)
                arguments = reading.update_arguments(layout, label_of, paired, layout.by)
                sliced.update(**{layout.output_argument: dict(zip(names, decoded, strict=True))}, **arguments)
                has_pairs = True
    if not has_pairs:
        raise InputError(
            f"The versions {show_all(names)} have no labelled id in common.\n"
            "Send each version's prediction under the same id, and compare dates that are not compacted."
        )
    return sliced if layout.by else sliced.overall.copy()
