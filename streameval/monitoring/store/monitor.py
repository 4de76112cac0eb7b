"""`Monitor`: predictions, labels and panes, kept in one file that many processes share."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import tzinfo
from typing import Any, Self

from streameval._types import Label
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import engine_of, holding
from streameval.core.notes import Note
from streameval.errors import InputError, warn
from streameval.inputs import settings
from streameval.monitoring.store import guards, halves, join, review, settling, shipments
from streameval.monitoring.store.database import Database, Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Pane, any_provisional, panes_between
from streameval.monitoring.store.status import Status, status_of
from streameval.monitoring.store.store import Store, windowed_of
from streameval.report import Report
from streameval.slicing.sliced import Sliced
from streameval.slicing.windowed import Duration, Windowed
from streameval.statistics.findings.finding import Findings


class Monitor:
    """Opens a monitor that `create` made. Threads and processes may share it.

    A call that has returned is on disk.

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
        """Make a new file, and open it. The settings stay as they are for good.

        Args:
            path: It must not exist yet.
            template: Any accumulator that merges. Rows by id need a two-class or multiclass one.
            by: The names of the columns to slice by. Their values become text.
            cross: Also slice by each pair of them.
            step: A pane's length. Windows are multiples of it.
            ttl: A label counts if it is dated no later than this after the end of its prediction's pane.
            default_label: The label of a prediction that has none. Without it, that one is left out.
            keep: A settled pane is evicted once it is this much older than the newest. None keeps them all.
            timezone: Panes and windows follow its days, and times without a zone are in it.
            max_slices: The most slices, pairs included. A batch that would add one more is refused.
        """
        given = {"step": step, "ttl": ttl, "default_label": default_label, "keep": keep, "timezone": timezone}
        create_file(path, Layout.checked(template, by, cross=cross, max_slices=max_slices, **given))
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
        """Add one prediction or a batch, or raise and add nothing. Of one id's, the earliest in time wins.

        Returns how many were `added`, `duplicates`, `late` or `skipped`. Late ones also give a warning.
        """
        return _said_aloud(add_predictions(self._store, ids, y_score, time, by, sample_weight, unit))

    def add_labels(self, ids: Any, y_true: Any, *, time: Any = None) -> dict[str, int]:
        """Add one label or a batch. `time` is when they became known. Of one id's, the latest wins."""
        return add_labels(self._store, ids, y_true, time)

    def add(self, windowed: Accumulator, source: str | None = None) -> dict[str, int]:
        """Merge in panes that were filled elsewhere. A `source` counts once, however often it is added."""
        if source is not None and not (isinstance(source, str) and halves.is_storable(source)):
            raise settings.refusal("source", source, 'a name, such as "2026-12-01"')
        store, shipment = self._store, shipments.read_shipment(self._store.layout, windowed)
        with store.database.writing() as session:
            tallies = shipments.write_shipment(session, store.layout, shipment, source)
            added = [own for pane in shipment.rows for own in panes_between(session, pane, pane + 1)]
        with suppress(OSError):  # The rows are in, and the caller must not be told otherwise.
            for pane in (own for own in added if own.pieces > settling.MOST_PIECES):
                settling.rewrite(store, [pane.number])
        return _said_aloud(tallies)

    def settle(self, until: Any = None) -> dict[str, int]:
        """Make final the panes that ended `ttl` before both streams' newest times, or else by `until`.

        Returns how many `panes` and `rows` that was, and how many labels it dropped as `unmatched`.
        """
        cutoff = None if until is None else self._store.layout.tick("until", until)
        return settling.settle(self._store, cutoff, settling.Caution(waits_for_ingests=until is None))

    def between(self, start: Any, end: Any, provisional: bool = True) -> Sliced:
        """The rows from `start` up to `end`, which are edges of panes or None.

        `provisional` includes the rows that have not settled. The result is a copy.
        """
        store, layout = self._store, self._store.layout
        with store.database.reading() as session:
            panes = review.held_between(session, layout, review.span_of(layout, start, end))
            contents = store.contents(session, panes, provisional=provisional)
        notes = provisional_notes(layout, panes if provisional else [])
        return holding(layout.sliced, contents.labelled, tuple(map(Note, notes)))

    def windowed(
        self, size: Duration, start: Any = None, end: Any = None, provisional: bool = True
    ) -> Windowed:
        """The same rows in windows of `size`, for `history` and plots."""
        store, layout = self._store, self._store.layout
        with store.database.reading() as session:
            groups = store.by_window(size, panes_between(session, *review.span_of(layout, start, end)))
            windows = {
                index: store.contents(session, own, provisional=provisional) for index, own in groups.items()
            }
        windowed = windowed_of(layout.windowed(size), windows)
        if provisional:
            engine_of(windowed).notes = tuple(
                Note(text, index)
                for index, panes in groups.items()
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
        """`se.changes` on windows of `size`. Only ROC AUC is tested on provisional rows.

        The reference is pinned: a length keeps the dates that it had at first, and `keep` never evicts them.
        """
        with self._store.database.reading() as session:
            name, span = review.reference_of(session, self._store, reference, size)
            options = {"key": key, "at": at, "alpha": alpha, "min_effect": min_effect}
            findings = review.changes_of(session, self._store, size, span, **options)
        review.pin(self._store, name, span)
        return findings

    def drift(self, reference: Any, start: Any = None, end: Any = None) -> Report:
        """`se.drift` of all the scores from `start` up to `end`, and `se.estimate` as `estimated_` keys.

        Those scores need no labels. `start` is the reference's end by default.
        """
        store, layout = self._store, self._store.layout
        with store.database.reading() as session:
            name, span = review.reference_of(session, store, reference, layout.step)
            first, stop = review.span_of(layout, start, end)
            spans = span, (span[1] if start is None else first, stop)
            before, now = (review.held_between(session, layout, own) for own in spans)
            report = review.outlook_of(session, store, before, now, has_intervals=True).copy()
        if before and now:
            review.pin(store, name, span)
        return report

    def status(self) -> Status:
        """The join's tallies, how far it has settled, and what holds that up."""
        with self._store.database.reading() as session:
            return status_of(session, self._store)

    def close(self) -> None:
        """Let go of the file. A later call opens it again."""
        self._store.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self._store.database.path),)

    def __repr__(self) -> str:
        return f"Monitor({self._store.database.name})"


def create_file(path: str | os.PathLike[str], layout: Layout) -> None:
    negatives = {}
    if layout.default_label is not None:
        layout.require_ids()
        try:
            negatives = halves.read_labels(layout, "id", layout.default_label, None).negatives
        except InputError:
            raise settings.refusal(
                "default_label", layout.default_label, "one of the template's labels"
            ) from None

    def fill(session: Session) -> None:
        layout.write(session)
        guards.admit_negatives(session, negatives)

    Database(path, fill).close()


def add_predictions(store: Store, *arguments: Any) -> dict[str, int]:
    batch = halves.read_predictions(store.layout, *arguments)
    with store.database.writing() as session:
        return join.write_predictions(session, store.layout, batch)


def add_labels(store: Store, *arguments: Any) -> dict[str, int]:
    batch = halves.read_labels(store.layout, *arguments)
    with store.database.writing() as session:
        return join.write_labels(session, batch)


def provisional_notes(layout: Layout, panes: Iterable[Pane]) -> list[str]:
    if not any_provisional(panes):
        return []
    rest = "are left out" if layout.default_label is None else "count under the default label"
    return [f"This is provisional, since labels may still come. Rows without one {rest}."]


def late_notes(tallies: dict[str, int]) -> list[str]:
    text = f"{tallies['late']:,} rows came for panes that had settled or been evicted, and were not counted."
    return [text] * bool(tallies["late"])


def _said_aloud(tallies: dict[str, int]) -> dict[str, int]:
    for note in late_notes(tallies):
        warn(note)
    return tallies
