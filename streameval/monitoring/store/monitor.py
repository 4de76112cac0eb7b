"""`Monitor`: predictions, labels and panes, kept in one file that many processes share."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import tzinfo
from typing import Any, Self

from streameval._types import Label
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import engine_of, evaluator_with_state
from streameval.core.notes import Note
from streameval.errors import InputError, warn
from streameval.inputs import settings
from streameval.monitoring.store import batches, open_rows, pane_batches, queries, settling, validation
from streameval.monitoring.store.database import Database, Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Pane, any_provisional, panes_between, panes_numbered
from streameval.monitoring.store.status import Status, read_status
from streameval.monitoring.store.store import Store, windowed_of
from streameval.report import Report
from streameval.slicing.sliced import Sliced
from streameval.slicing.windowed import Duration, Windowed
from streameval.statistics.findings.finding import Findings

_MAX_PIECES = 8  # `add` compacts a pane whose state is in more pieces than this.


class Monitor:
    """A file that joins predictions with their labels, and keeps the results by time and by slice.

    `Monitor(path)` opens a file that `create` made. Threads and processes may share it. Once a call has
    returned, its rows are on disk.

    >>> import tempfile
    >>> from streameval import BinaryEvaluator
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with Monitor.create(f"{folder}/fraud.db", BinaryEvaluator(), default_label=0) as monitor:
    ...         monitor.add_predictions(["a", "b"], [0.9, 0.2], time="2026-03-01T12:00Z")
    ...         monitor.add_labels(["a"], [1], time="2026-03-02T09:00Z")["added"]
    ...         monitor.between("2026-03-01", "2026-03-02").compute().overall["roc_auc"]
    {'added': 2, 'duplicates': 0, 'late': 0, 'skipped': 0}
    1
    1.0
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._store = Store(Database(path))

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        template: Accumulator,
        *,
        by: Iterable[str] | None = None,
        cross: bool = False,
        step: Duration = "1h",
        ttl: Duration = "3d",
        default_label: Label | None = None,
        keep: Duration | None = None,
        timezone: str | tzinfo | None = None,
        max_slices: int = 10_000,
    ) -> Self:
        """Make a new file, and open it. The settings cannot be changed later.

        Args:
            path: The file to make, which must not exist yet.
            template: Any accumulator that merges. Rows by id need a two-class or multiclass one.
            by: The names of the columns to slice by. Their values become text.
            cross: Also slice by each pair of them.
            step: A pane's length. Windows are multiples of it.
            ttl: A label counts if it is dated no later than this after the end of its prediction's pane.
            default_label: The label of a prediction that has none. By default such a prediction is left out.
            keep: A settled pane is evicted once it is this much older than the newest. None keeps them all.
            timezone: The zone whose days the panes and windows follow, and of times that have no zone.
            max_slices: The limit on slices, pairs included. A batch that would add one more is refused.
        """
        layout = Layout.from_settings(
            template,
            by,
            cross=cross,
            step=step,
            ttl=ttl,
            default_label=default_label,
            keep=keep,
            timezone=timezone,
            max_slices=max_slices,
        )
        create_file(path, layout)
        return cls(path)

    @property
    def template(self) -> Windowed:
        """An empty `Windowed` with the monitor's panes and slices, to fill for `add`."""
        return self._store.layout.template()

    def add_predictions(
        self,
        ids: Any,
        y_score: Any,
        *,
        time: Any,
        by: Any = None,
        sample_weight: Any = None,
        unit: Any = None,
    ) -> dict[str, int]:
        """Add one prediction or a batch, or raise and add nothing. If an id repeats, the earliest time wins.

        Returns how many were `added`, `duplicates`, `late` or `skipped`. Late ones also give a warning.
        """
        counts = add_predictions(self._store, ids, y_score, time, by, sample_weight, unit)
        _warn_if_late(counts)
        return counts

    def add_labels(self, ids: Any, y_true: Any, *, time: Any = None) -> dict[str, int]:
        """Add one label or a batch. `time` is when they became known. If an id repeats, the latest wins."""
        return add_labels(self._store, ids, y_true, time)

    def add(self, windowed: Accumulator, source: str | None = None) -> dict[str, int]:
        """Merge in panes that were filled elsewhere. A `source` counts once, however often it is added."""
        if source is not None and not (isinstance(source, str) and batches.is_storable(source)):
            raise settings.setting_error("source", source, 'a name, such as "2026-12-01"')
        store = self._store
        batch = pane_batches.read_pane_batch(store.layout, windowed)
        with store.database.writing() as session:
            counts = pane_batches.write_pane_batch(session, store.layout, batch, source)
            panes = panes_numbered(session, batch.row_counts)
        with suppress(OSError):  # The rows are committed, and the caller must not be told otherwise.
            for pane in panes:
                if pane.piece_count > _MAX_PIECES:
                    settling.compact_pane(store, pane.number)
        _warn_if_late(counts)
        return counts

    def settle(self, until: Any = None) -> dict[str, int]:
        """Make final the panes that ended `ttl` before both the newest prediction and the newest label.

        With `until`, settle the panes that ended by that time instead. Returns how many `panes` and `rows`
        settled, and how many labels were dropped as `unmatched`.
        """
        cutoff = None if until is None else self._store.layout.tick("until", until)
        return settling.settle(self._store, cutoff, settling.SettlePolicy(waits_for_ingests=until is None))

    def between(self, start: Any, end: Any, provisional: bool = True) -> Sliced:
        """Return an accumulator of the rows from `start` up to `end`, which are edges of panes or None.

        `provisional` includes the rows that have not settled. The result is a copy.
        """
        store, layout = self._store, self._store.layout
        with store.database.reading() as session:
            panes = queries.retained_panes(session, layout, queries.pane_span(layout, start, end))
            contents = store.contents(session, panes, provisional=provisional)
        notes = provisional_notes(layout, panes) if provisional else []
        return evaluator_with_state(layout.sliced, contents.labelled, tuple(map(Note, notes)))

    def windowed(
        self, size: Duration, start: Any = None, end: Any = None, provisional: bool = True
    ) -> Windowed:
        """Return the rows from `start` up to `end` in windows of `size`, for `history` and plots."""
        store, layout = self._store, self._store.layout
        with store.database.reading() as session:
            windows = store.by_window(size, panes_between(session, *queries.pane_span(layout, start, end)))
            contents = {
                index: store.contents(session, panes, provisional=provisional)
                for index, panes in windows.items()
            }
        windowed = windowed_of(layout.windowed(size), contents)
        if provisional:
            engine_of(windowed).notes = tuple(
                Note(text, index)
                for index, panes in windows.items()
                for text in provisional_notes(layout, panes)
            )
        return windowed

    def changes(
        self,
        size: Duration,
        reference: Any,
        key: str | None = None,
        at: Any = None,
        alpha: float = 0.01,
        min_effect: float | None = None,
    ) -> Findings:
        """Run `se.changes` on windows of `size`. Only ROC AUC is tested on provisional rows.

        The reference is pinned: a length keeps the dates that it had at first, and `keep` never evicts them.
        """
        store = self._store
        with store.database.reading() as session:
            name, span = queries.resolve_reference(session, store, reference, size)
            findings = queries.find_changes(
                session, store, size, span, key=key, at=at, alpha=alpha, min_effect=min_effect
            )
        queries.pin_reference(store, name, span)
        return findings

    def drift(self, reference: Any, start: Any = None, end: Any = None) -> Report:
        """Return `se.drift` of the scores from `start` up to `end`, and `se.estimate` as `estimated_` keys.

        Those scores need no labels. `start` is the reference's end by default.
        """
        store, layout = self._store, self._store.layout
        with store.database.reading() as session:
            name, reference_span = queries.resolve_reference(session, store, reference, layout.step)
            first, stop = queries.pane_span(layout, start, end)
            if start is None:
                _, first = reference_span
            reference_panes = queries.retained_panes(session, layout, reference_span)
            current_panes = queries.retained_panes(session, layout, (first, stop))
            report = queries.cached_drift_report(
                session, store, reference_panes, current_panes, has_intervals=True
            )
        if reference_panes and current_panes:
            queries.pin_reference(store, name, reference_span)
        return report.copy()

    def status(self) -> Status:
        """Return what became of the rows, how far the panes have settled, and what settling waits for."""
        with self._store.database.reading() as session:
            return read_status(session, self._store)

    def close(self) -> None:
        """Close the file. A later call opens it again."""
        self._store.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (str(self._store.database.path),)

    def __repr__(self) -> str:
        return f"Monitor({self._store.database.name})"


def create_file(path: str | os.PathLike[str], layout: Layout) -> None:
    """Make the file of an empty monitor, after checking that its default label is a valid label."""
    negatives = {}
    if (label := layout.default_label) is not None:
        layout.require_ids()
        try:
            negatives = batches.read_labels(layout, ids="id", y_true=label, time=None).negatives
        except InputError:
            raise settings.setting_error("default_label", label, "one of the template's labels") from None

    def initialize(session: Session) -> None:
        layout.write(session)
        validation.register_negative_label(session, negatives)

    Database(path, initialize).close()


def add_predictions(
    store: Store, ids: Any, y_score: Any, time: Any, by: Any, sample_weight: Any, unit: Any
) -> dict[str, int]:
    """Do the work of `Monitor.add_predictions`, but give no warning about late rows."""
    batch = batches.read_predictions(store.layout, ids, y_score, time, by, sample_weight, unit)
    with store.database.writing() as session:
        return open_rows.write_predictions(session, store.layout, batch)


def add_labels(store: Store, ids: Any, y_true: Any, time: Any) -> dict[str, int]:
    """Do the work of `Monitor.add_labels`."""
    batch = batches.read_labels(store.layout, ids, y_true, time)
    with store.database.writing() as session:
        return open_rows.write_labels(session, batch)


def provisional_notes(layout: Layout, panes: Iterable[Pane]) -> list[str]:
    """Return a note that the results may still change, if any of these panes has open rows."""
    if not any_provisional(panes):
        return []
    treatment = "are left out" if layout.default_label is None else "count under the default label"
    return [f"This is provisional, since labels may still come. Rows without one {treatment}."]


def late_notes(counts: dict[str, int]) -> list[str]:
    """Return a note on the late rows in the counts of a write, if there were any."""
    if not counts["late"]:
        return []
    return [f"{counts['late']:,} rows came for panes that had settled or been evicted, and were not counted."]


def _warn_if_late(counts: dict[str, int]) -> None:
    for note in late_notes(counts):
        warn(note)
