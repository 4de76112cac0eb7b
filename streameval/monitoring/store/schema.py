"""The monitor's tables. docs/reference/state-format.md says what they hold."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table

from streameval.inputs.times import SECOND

VERSION = 2
END_OF_TIME = 2**62  # After any tick or pane number. Its negative is before any.
UNDATED = -END_OF_TIME  # The stored time of a label that came without one.
NO_TTL = END_OF_TIME // 2  # The stored `ttl` of a monitor that has none. Adding it to a tick cannot overflow.

# Text is compared byte by byte on both databases, whatever the server's language.
Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
metadata = sa.MetaData()


def _required(name: str, kind: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=None if default is None else sa.text(default))


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _prediction_columns() -> list[Column[Any]]:
    return [
        Column("id", Text),  # NULL in a row that came with its label.
        _required("model", Integer),
        _required("pane", BigInteger),
        _required("time", BigInteger),
        Column("score", Double),
        Column("scores", Text),  # A JSON list, for a model with many classes.
        Column("arguments", Text),  # A JSON object, for a model whose rows fit no other column.
        Column("label", Text),  # Only in a row without an id.
        _required("weight", Double, "1"),
        Column("unit", Text),
        _required("slices", Text),  # A JSON object.
        Column("source", Integer),
        _required("arrived", BigInteger),  # A tick that no other row has.
    ]


# It has one row, which every transaction reads and every writer locks.
monitor = Table(
    "monitor",
    metadata,
    _required("version", Integer),
    _required("facts", Text),
    _required("template", LargeBinary),
    _required("settings", Text),
    # The settings that the view `scored_rows` needs.
    _required("ttl", BigInteger),
    Column("default_label", Text),
    Column("ignored_label", Text),
)
models = Table("model_versions", metadata, _key("model", Integer), _required("name", Text))
panes = Table(
    "panes",
    metadata,
    _key("model", Integer),
    _key("pane", BigInteger),
    _required("stop", BigInteger),  # The tick at which it ends.
    _required("stage", Text, "'open'"),
    _required("revision", BigInteger),  # It changes whenever the pane's results may have.
    _required("id_rows", BigInteger, "0"),
    _required("whole_rows", BigInteger, "0"),  # They came with their labels, one by one or in a state.
    _required("state_count", Integer, "0"),  # Of states that were added or compacted.
    _required("cached_revision", BigInteger, "0"),
    _required("joined_revision", BigInteger, "0"),  # That of its entry in `joined_rows`.
    # A `Tally` of the rows with ids, and the revision at which it was taken.
    _required("tallied_revision", BigInteger, "0"),
    _required("predictions", BigInteger, "0"),
    _required("labelled", BigInteger, "0"),
    _required("overdue", BigInteger, "0"),
    Column("newest_prediction", BigInteger),
    Column("newest_label", BigInteger),
    _required("delays", Text, "'[]'"),
)
predictions = Table("predictions", metadata, *_prediction_columns())
# A row's pane follows from its time. It is in this index so that a label finds it without reading the row.
Index(
    "predictions_by_id",
    *predictions.c["id", "model", "time", "pane"],
    unique=True,
    sqlite_where=predictions.c.id.is_not(None),
    postgresql_where=predictions.c.id.is_not(None),
)
Index("predictions_by_pane", *predictions.c["pane", "model"])
# Predictions that do not count, because they are "late" for a compacted pane or in "conflict" with another.
set_apart = Table(
    "set_apart", metadata, *_prediction_columns(), _required("reason", Text), Index("set_apart_by_id", "id")
)
labels = Table(
    "labels",
    metadata,
    _key("id", Text),
    _key("time", BigInteger),
    _key("label", Text),
    Column("number", BigInteger),  # The label again if it is an integer, since "10" sorts before "9".
    Column("source", Integer),
    _required("arrived", BigInteger),
    sqlite_with_rowid=False,
)
# How many labels became known in each pane's stretch of time. Deleting labels does not lower the counts.
label_counts = Table(
    "label_counts",
    metadata,
    _key("pane", BigInteger),
    _required("labels", BigInteger),
    _required("newest", BigInteger),  # The tick at which the last of them became known.
    _required("revision", BigInteger),
)
# The ids that have a label and no prediction. `undated_label_time` dates an undated label.
unmatched_ids = Table(
    "unmatched_ids", metadata, _key("id", Text), Column("time", BigInteger), sqlite_with_rowid=False
)
states = Table(
    "states",
    metadata,
    _required("model", Integer),
    _required("pane", BigInteger),
    _required("role", Text),  # "cache", "added", "compacted" or "conflict".
    Column("source", Integer),
    _required("row_count", BigInteger),
    Column("labelled", LargeBinary),
    Column("unlabelled", LargeBinary),
    Index("states_by_pane", "pane", "model"),
)
# A cache of each pane's predictions and labels, in the form that `joined_rows.to_bytes` gives.
joined_rows = Table(
    "joined_rows",
    metadata,
    _key("model", Integer),
    _key("pane", BigInteger),
    _required("arrays", LargeBinary),
)
IS_STATE_IN_CONFLICT = states.c.role == sa.literal_column("'conflict'")
Index(
    "states_in_conflict",
    states.c.source,
    sqlite_where=IS_STATE_IN_CONFLICT,
    postgresql_where=IS_STATE_IN_CONFLICT,
)
sources = Table(
    "sources",
    metadata,
    _key("source", Integer),
    _required("name", Text),
    _required("kind", Text),  # "state" for `Monitor.add`, or else the kind of rows in a file.
    Column("model", Integer),
    _required("arrived", BigInteger),
    _required("row_count", BigInteger, "0"),
    _required("is_compacted", Boolean, "false"),  # Whether some of its rows can no longer be told apart.
    _required("is_deleted", Boolean, "false"),
    # JSON: the span of its compacted panes, and for a state its row counts, metrics and deleted panes.
    Column("contents", Text),
    # For a file: the digests of its first row, of its first few dozen, and of all `row_count` rows.
    Column("first_row_digest", LargeBinary),
    Column("opening_digest", LargeBinary),
    Column("digest", LargeBinary),
    Index("sources_by_name", "name"),
    Index("sources_by_first_row", "first_row_digest"),
)
# The digests of the bytes of files that were read to their end.
finished_files = Table(
    "finished_files",
    metadata,
    _key("digest", LargeBinary),
    _key("name", Text),
    Column("source", Integer),
    sqlite_with_rowid=False,
)
# The rows of each file without ids, as hashes in the file's order, by which an overlap is found.
row_hashes = Table(
    "row_hashes",
    metadata,
    _key("source", Integer),
    _key("first_row", BigInteger),
    _required("model", Integer),
    _required("earliest", BigInteger),
    _required("latest", BigInteger),
    _required("hashes", LargeBinary),
    Index("row_hashes_by_time", "latest"),
)
slices = Table("slices", metadata, _key("digest", LargeBinary), sqlite_with_rowid=False)
pins = Table(
    "pins",
    metadata,
    _key("model", Integer),
    _key("name", Text),
    _required("start", BigInteger),
    _required("stop", BigInteger),
)
spellings = Table("spellings", metadata, _required("labels", Text))
# The fields of an `Incident`. Times are ticks, and a number that is NaN is NULL.
incidents = Table(
    "incidents",
    metadata,
    _key("id", BigInteger),
    _required("kind", Text),
    Column("model_version", Text),  # The name, since an incident outlasts its version.
    _required("key", Text),
    _required("slices", Text),  # A JSON object, which is empty for all rows.
    _required("start", BigInteger),
    Column("observed", Double),
    Column("expected", Double),
    _required("text", Text),
    _required("opened", BigInteger),
    Column("resolved", BigInteger),
    Column("acknowledged", BigInteger),
    _required("memo", Text),
    _required("is_withdrawn", Boolean, "false"),  # Its version or its slice's column is gone.
)
# Each time that an incident opened or resolved, in order. Every recipient gets a message for each.
outbox = Table(
    "outbox",
    metadata,
    _key("number", BigInteger),
    _required("incident", BigInteger),
    _required("event", Text),  # "opened" or "resolved".
)
recipients = Table(
    "recipients",
    metadata,
    _key("digest", LargeBinary),  # Of its URL, which holds secrets and so is not stored.
    _required("joined_after", BigInteger),  # The last number in the outbox when it was first named.
    _required("delivered", BigInteger),  # The number of the last message that it got.
    Column("lease_holder", Text),  # A random name of the process that is sending it the next one.
    Column("lease_end", BigInteger),
)
# docs/reference/service.md describes this one for users.
metric_history = Table(
    "metric_history",
    metadata,
    _required("model_version", Text),
    _required("window_length", Text),
    _required("time", Double),
    _required("end_time", Double),
    _required("slice", Text),
    _required("slices", Text),
    _required("key", Text),
    Column("value", Double),
    Column("row_count", BigInteger),
    _required("provisional", Boolean),
    Index("metric_history_by_window", "model_version", "window_length", "time"),
)
# The windows in `metric_history`, each with a digest of the revisions of its panes when it was written.
metric_windows = Table(
    "metric_windows",
    metadata,
    _key("model_version", Text),
    _key("window_length", Text),
    _key("start", BigInteger),
    _required("digest", LargeBinary),
)


def incident_history() -> sa.Select[Any]:
    """Return the query of the view `incident_history`, which docs/reference/service.md describes."""
    return sa.select(
        *incidents.c["id", "kind", "model_version", "key", "slices", "observed", "expected", "text"],
        *(
            sa.cast(ticks, Double).op("/")(SECOND).label(ticks.name)
            for ticks in incidents.c["start", "opened", "resolved", "acknowledged"]
        ),
    )
