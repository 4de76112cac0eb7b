"""`Monitor`: predictions and labels, kept in one database that many processes share."""

import os
from collections.abc import Iterable, Mapping
from datetime import tzinfo
from typing import Any, Self

from streameval._types import Label
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import engine_of, evaluator_with_state
from streameval.core.notes import Note
from streameval.errors import InputError, warn
from streameval.inputs import settings
from streameval.monitoring.alerts import checking, metric_history, records
from streameval.monitoring.alerts.assessment import find_changes
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.alerts.recipients import recipients_of
from streameval.monitoring.store import (
    batches,
    comparing,
    configuring,
    deleting,
    pane_batches,
    queries,
    removal,
    settling,
    versions,
    writing,
)
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.locations import Location, copy_monitor, database_at
from streameval.monitoring.store.panes import Pane, any_provisional, by_window, period_of
from streameval.monitoring.store.status import Status, read_status
from streameval.monitoring.store.store import Store, windowed_of
from streameval.monitoring.store.worst_rows import LabelledRows, worst_rows
from streameval.monitoring.store.writing import OnConflict
from streameval.output.results import Results
from streameval.report import Report
from streameval.slicing.sliced import Sliced
from streameval.slicing.windowed import Duration, Windowed
from streameval.statistics.findings.finding import Findings

_UNCHANGED: Any = ...


class Monitor:
    """A database that keeps a model's predictions and labels, and gives their results by time and by slice.

    `Monitor(path)` opens one that `create` made, in a SQLite file or at a `postgresql://` URL. Threads and
    processes may share it. Once a call has returned, its rows are on disk. Writes without a `model_version`
    go to the version "default", and reads without one take the first version that the monitor saw.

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

    def __init__(self, path: Location) -> None:
        self._store = Store(path)

    @classmethod
    def create(
        cls,
        path: Location,
        template: Accumulator,
        *,
        by: Iterable[str] | None = None,
        cross: bool = False,
        step: Duration = "1h",
        ttl: Duration | None = None,
        default_label: Label | None = None,
        keep: Duration | None = None,
        timezone: str | tzinfo | None = None,
        max_slices: int = 10_000,
    ) -> Self:
        """Make a new monitor, and open it. `configure` can change all but `step` and `timezone` later.

        Args:
            path: A file that does not exist yet, or the URL of a PostgreSQL database without a monitor.
            template: Any accumulator that merges. Rows by id need a two-class, multiclass or regression one.
            by: The names of the columns to slice by. Their values become text.
            cross: Also slice by each pair of them.
            step: A pane's length. Windows are multiples of it.
            ttl: If set, a label counts only if it is dated within this of the end of its prediction's pane.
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
        configuring.create(path, layout)
        return cls(path)

    def configure(
        self,
        *,
        template: Accumulator = _UNCHANGED,
        by: Iterable[str] | None = _UNCHANGED,
        cross: bool = _UNCHANGED,
        ttl: Duration | None = _UNCHANGED,
        default_label: Label | None = _UNCHANGED,
        keep: Duration | None = _UNCHANGED,
        max_slices: int = _UNCHANGED,
    ) -> None:
        """Change some settings of `create`, for old rows and new, and rebuild the cache.

        It raises, and changes nothing, if a change would need rows that were compacted or added as states.
        """
        given = {"template": template, "by": by, "cross": cross, "ttl": ttl, "default_label": default_label}
        given |= {"keep": keep, "max_slices": max_slices}
        configuring.configure(
            self._store, {name: value for name, value in given.items() if value is not _UNCHANGED}
        )

    @property
    def template(self) -> Windowed:
        """An empty `Windowed` with the monitor's panes and slices, to fill for `add`."""
        return self._store.current_layout().template()

    @property
    def model_versions(self) -> list[str]:
        """The names of the model's versions, in the order in which the monitor first saw them."""
        with self._store.database.reading() as session:
            return list(versions.version_numbers(session))

    def add_predictions(
        self,
        ids: Any,
        y_score: Any,
        *,
        time: Any,
        by: Any = None,
        sample_weight: Any = None,
        unit: Any = None,
        model_version: str | None = None,
        on_conflict: OnConflict = "raise",
    ) -> dict[str, int]:
        """Add one prediction or a batch, or raise and add nothing. If an id repeats, the earliest time wins.

        A *conflict* has the id and time of a stored prediction, and other values. With
        `on_conflict="replace"` it takes that one's place, and with `"keep"` it is set apart.

        Returns how many were `added`, `duplicates`, `late` or `skipped`, and with those two choices also how
        many were `replaced` or `conflicts`. Late rows give a warning too.
        """
        counts = add_predictions(
            self._store, ids, y_score, time, by, sample_weight, unit, model_version, on_conflict
        )
        _warn_if_late(counts)
        return counts

    def add_labels(
        self, ids: Any, y_true: Any, *, time: Any = None, on_conflict: OnConflict = "raise"
    ) -> dict[str, int]:
        """Add one label or a batch. `time` is when they became known. If an id repeats, the latest wins.

        Labels never conflict. With `on_conflict="replace"`, each takes the place of its id's other labels
        that have the same time, or that are undated as it is.
        """
        return add_labels(self._store, ids, y_true, time, on_conflict)

    def add(
        self,
        windowed: Accumulator,
        source: str | None = None,
        *,
        model_version: str | None = None,
        on_conflict: OnConflict = "raise",
    ) -> dict[str, int]:
        """Merge in panes that were filled elsewhere. A `source` counts once, however often it is added.

        A source that comes again with other counts or metrics is a conflict, as in `add_predictions`.
        """
        if source is not None and not (isinstance(source, str) and batches.is_storable(source)):
            raise settings.setting_error("source", source, 'a name, such as "2026-12-01"')
        layout, on_conflict = self._store.current_layout(), writing.checked_on_conflict(on_conflict)
        batch = pane_batches.read_pane_batch(layout, windowed, has_source=source is not None)
        with self._store.writing(layout) as session:
            model = versions.number_to_write(session, model_version, has_rows=bool(batch.states))
            counts = pane_batches.write_pane_batch(session, layout, batch, model, source, on_conflict)
        _warn_if_late(counts)
        return counts

    def delete(
        self,
        *,
        ids: Any = None,
        source: str | os.PathLike[str] | None = None,
        start: Any = None,
        end: Any = None,
        model_version: str | None = None,
    ) -> dict[str, int]:
        """Delete rows for good, and return the numbers of `predictions` and `labels`.

        Args:
            ids: Delete the predictions and the labels with these ids.
            source: Or delete what this ingested file, or this source of `add`, brought.
            start: Or delete the predictions from this edge of a pane on. Their labels stay.
            end: The edge, which is excluded, up to which they are deleted.
            model_version: Delete only this version's predictions, and no labels. Alone, it deletes them all.
        """
        return deleting.delete(self._store, ids, source, start, end, model_version)

    def settle(self, until: Any = None) -> dict[str, int]:
        """Mark the panes whose labels have had time to come as no longer provisional, and refresh the cache.

        With `until`, settle the panes that ended by that time instead. It deletes nothing but for `keep`.
        Returns how many `panes` and `rows` settled, and how many more labels are now `unmatched`.
        """
        cutoff = None if until is None else self._store.current_layout().tick("until", until)
        return settling.settle(self._store, cutoff)

    def compact(self, before: Any) -> dict[str, int]:
        """Fold the rows of the panes that ended by the time `before` into states, and forget their ids.

        Results stay the same, but those rows take no more labels or corrections. Returns how many `panes` and
        `rows` were folded. A pinned reference keeps its rows with ids, and `reference_panes` counts them.
        """
        if before is None:
            raise settings.setting_error("before", before, 'a time, such as "2026-01-01"')
        with self._store.database.reading() as session:
            layout = self._store.layout_in(session)
            wait = settling.wait_ticks(session, layout)
        return removal.compact(self._store, layout, layout.tick("before", before), wait)

    def copy(self, target: Location) -> None:
        """Copy the monitor as it is now, even while others write, to a new file or PostgreSQL database."""
        database = database_at(target)
        try:
            copy_monitor(self._store.database, database)
        finally:
            database.close()

    def between(
        self, start: Any, end: Any, provisional: bool = True, *, model_version: str | None = None
    ) -> Sliced:
        """Return an accumulator of the rows from `start` up to `end`, which are edges of panes or None.

        `provisional` includes the rows that have not settled. The result is a copy.
        """
        with self._store.reading(model_version) as history:
            layout = history.layout
            panes = queries.retained_panes(history, queries.pane_span(layout, start, end))
            contents = history.contents(panes, provisional=provisional)
        notes = provisional_notes(layout, panes) if provisional else []
        return evaluator_with_state(layout.sliced, contents.labelled, tuple(map(Note, notes)))

    def windowed(
        self,
        size: Duration,
        start: Any = None,
        end: Any = None,
        provisional: bool = True,
        *,
        model_version: str | None = None,
    ) -> Windowed:
        """Return the rows from `start` up to `end` in windows of `size`, for `history` and plots."""
        with self._store.reading(model_version) as history:
            layout = history.layout
            windows = by_window(layout, size, history.panes_between(*queries.pane_span(layout, start, end)))
            contents = {
                index: history.contents(panes, provisional=provisional) for index, panes in windows.items()
            }
        windowed = windowed_of(layout.windowed(size), contents)
        if provisional:
            engine_of(windowed).notes = tuple(
                Note(text, index)
                for index, panes in windows.items()
                for text in provisional_notes(layout, panes)
            )
        return windowed

    def compare(self, baseline: str, *others: str, start: Any = None, end: Any = None) -> Results:
        """Compare versions of the model on the labelled ids that they all scored, overall and by slice.

        It returns what `se.compare` does, so `.overall.difference("roc_auc")` has the verdict.
        """
        return compare(self._store, [baseline, *others], start, end)

    def changes(
        self,
        size: Duration,
        reference: Any,
        key: str | None = None,
        at: Any = None,
        alpha: float = 0.01,
        min_effect: float | None = None,
        *,
        model_version: str | None = None,
    ) -> Findings:
        """Return the findings of every kind in windows of `size`, given the arguments of `se.changes`.

        The feeds are judged as of `at`, or else of the newest row. The reference is pinned: a length keeps
        the dates that it had at first, and neither `keep` nor `compact` takes their rows.
        """
        with self._store.reading(model_version) as history:
            name, span = queries.resolve_reference(history, reference, size)
            options, end = (
                AlertOptions(size, reference, key, alpha, min_effect),
                None if at is None else history.layout.tick("at", at),
            )
            findings = find_changes(history, options, span, end=end)
            queries.pin_reference(history, name, span)
        return findings

    def check(
        self,
        size: Duration | None = None,
        reference: Any = None,
        key: str | None = None,
        at: Any = None,
        alpha: float = 0.01,
        min_effect: float | None = None,
        *,
        notify: str | Iterable[str] = (),
        link: str | None = None,
        history: bool = True,
    ) -> list[Incident]:
        """Look for failures in the feeds and in every recent version of the model, and update the incidents.

        It settles first, and returns the open incidents. It warns if the metric cannot be tested, and of a
        message that could not be delivered.

        Args:
            size: A window's length. The default is a day, or one pane if panes do not divide a day.
            reference: The healthy period to compare with: two times, or a length from the first rows on.
                The default is the first week, in whole windows.
            key: The metric to test. The default is the main one.
            at: The time that stands in for the clock, to replay or simulate. The default is now.
            alpha: The chance of a false finding, as in `changes`.
            min_effect: A smaller change in the metric is no finding.
            notify: Apprise URLs, each of which gets a message when an incident opens and when it resolves.
            link: The dashboard's address, for the link in those messages.
            history: Also bring the table `metric_history` up to date, which rereads each window that changed.
        """
        layout, recipients = self._store.current_layout(), recipients_of(notify)
        options = AlertOptions.of(layout, size, reference, key, alpha, min_effect)
        settling.settle(self._store, None)  # Otherwise labels of an unknown age would never be tested.
        result = checking.check(self._store, options, layout.tick("at", at), recipients, link)
        if history:
            metric_history.refresh(self._store, options.window)
        for problem in (*result.warnings, *result.errors, *result.failures):
            warn(problem)
        return list(result.open)

    def incidents(self) -> list[Incident]:
        """Return all the incidents that `check` has stored, open and resolved, with the oldest first."""
        return records.read_incidents(self._store)

    def acknowledge(self, id: int) -> Incident:
        """Record that someone knows of an incident, and return it. It stays open until it is mended."""
        return records.acknowledge(self._store, id)

    def rows(
        self,
        *,
        start: Any = None,
        end: Any = None,
        by: Mapping[str, Any] | None = None,
        worst: int = 20,
        model_version: str | None = None,
    ) -> LabelledRows:
        """Return the `worst` labelled rows by log loss or absolute error, from `start` up to `end`.

        `by` chooses a slice, as in `{"country": "DE"}`. Raw scores have no loss, so each label's worst rows
        take turns.
        """
        with self._store.reading(model_version) as history:
            return worst_rows(history, start, end, by, worst)

    def drift(
        self, reference: Any, start: Any = None, end: Any = None, *, model_version: str | None = None
    ) -> Report:
        """Return `se.drift` of the scores from `start` up to `end`, and `se.estimate` as `estimated_` keys.

        Those scores need no labels. `start` is the reference's end by default.
        """
        with self._store.reading(model_version) as history:
            name, reference_span = queries.resolve_reference(history, reference, history.layout.step)
            first, stop = queries.pane_span(history.layout, start, end)
            if start is None:
                _, first = reference_span
            reference_panes = queries.retained_panes(history, reference_span)
            current_panes = queries.retained_panes(history, (first, stop))
            report = queries.cached_drift_report(history, reference_panes, current_panes, has_intervals=True)
            if reference_panes and current_panes:
                queries.pin_reference(history, name, reference_span)
        return report.copy()

    def status(self, *, model_version: str | None = None) -> Status:
        """Return what became of the rows, how far the panes have settled, and what settling waits for."""
        with self._store.reading(model_version) as history:
            return read_status(history)

    def close(self) -> None:
        """Close the connections. A later call opens a new one."""
        self._store.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._store.database.location,)

    def __repr__(self) -> str:
        return f"Monitor({self._store.database.name})"


def add_predictions(
    store: Store,
    ids: Any,
    y_score: Any,
    time: Any,
    by: Any,
    sample_weight: Any,
    unit: Any,
    model_version: object,
    on_conflict: object,
) -> dict[str, int]:
    """Do the work of `Monitor.add_predictions`, but give no warning about late rows."""
    layout, policy = store.current_layout(), writing.checked_on_conflict(on_conflict)
    batch = batches.read_predictions(layout, ids, y_score, time, by, sample_weight, unit)
    with store.writing(layout) as session:
        model = versions.number_to_write(session, model_version, has_rows=len(batch) > 0)
        return writing.write_predictions(session, layout, batch, model, policy)


def add_labels(store: Store, ids: Any, y_true: Any, time: Any, on_conflict: object) -> dict[str, int]:
    """Do the work of `Monitor.add_labels`."""
    layout, policy = store.current_layout(), writing.checked_on_conflict(on_conflict)
    batch = batches.read_labels(layout, ids, y_true, time)
    with store.writing(layout) as session:
        return writing.write_labels(session, layout, batch, policy)


def compare(
    store: Store,
    model_versions: list[str],
    start: Any,
    end: Any,
    key: str | None = None,
    *,
    provisional: bool = True,
) -> Results:
    """Do the work of `Monitor.compare`. `key` is the metric that the results lead with.

    `provisional` includes the panes that have not settled.
    """
    if len(names := [*map(versions.version_name, model_versions)]) < 2:
        raise InputError(
            "A comparison needs two versions of the model.\nName the baseline, and then another."
        )
    with store.reading(names[0]) as history:
        layout = history.layout
        panes = queries.retained_panes(history, queries.pane_span(layout, start, end))
        panes = [pane for pane in panes if provisional or not pane.is_provisional]
        compared = comparing.compare_versions(history, panes, names)
    notes = provisional_notes(layout, panes)
    if compacted := [pane.number for pane in panes if pane.stage == "compacted"]:
        notes.append(f"The rows {period_of(layout, compacted)} were compacted, so they cannot be paired.")
    return Results.of(compared, source=store.database.title, input_notes=notes, key=key)


def provisional_notes(layout: Layout, panes: Iterable[Pane]) -> list[str]:
    """Return a note that the results may still change, if any of these panes is provisional."""
    if not any_provisional(panes):
        return []
    treatment = "are left out" if layout.default_label is None else "count under the default label"
    return [f"This is provisional, since labels may still come. Rows without one {treatment}."]


def late_notes(counts: dict[str, int]) -> list[str]:
    """Return a note on the late rows in the counts of a write, if there were any."""
    if not counts["late"]:
        return []
    return [f"{counts['late']:,} rows came for panes that were compacted or evicted, and were not counted."]


def _warn_if_late(counts: dict[str, int]) -> None:
    for note in late_notes(counts):
        warn(note)
