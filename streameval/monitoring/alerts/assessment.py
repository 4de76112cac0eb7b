"""Gathers the findings of every kind: those about one version of the model, and those about the feeds."""

from collections.abc import Callable
from dataclasses import dataclass

from streameval._cached import cached
from streameval._text import join_with_and
from streameval.errors import InputError, message_of
from streameval.inputs import settings, times
from streameval.monitoring.alerts.evidence import Evidence
from streameval.monitoring.alerts.failing_join import join_health, join_outages
from streameval.monitoring.alerts.feeds import UNKNOWN, FeedHealth, Feeds
from streameval.monitoring.alerts.label_feed import label_health, label_outages
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.alerts.performance import performance_evidence, performance_findings
from streameval.monitoring.alerts.prediction_feed import prediction_health, volume_health
from streameval.monitoring.alerts.scores import score_evidence, with_trend
from streameval.monitoring.alerts.windows import Windows, newest_label, newest_prediction
from streameval.monitoring.store import queries
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import by_window
from streameval.monitoring.store.queries import Span
from streameval.monitoring.store.schema import END_OF_TIME
from streameval.monitoring.store.store import History, Store
from streameval.monitoring.store.versions import recent_versions
from streameval.slicing.timeline import as_tables
from streameval.statistics.findings.changes import empty_reference_error
from streameval.statistics.findings.finding import Finding, Findings, Kind, is_from_pooling
from streameval.statistics.findings.search import MAX_TIMED_FINDINGS
from streameval.statistics.findings.significance import check_min_effect
from streameval.statistics.findings.variance import estimator_for, keys_to_test


def checked_key(layout: Layout, key: str | None) -> str | None:
    """Return `key`, after checking that the monitor can test it."""
    if key is not None and key not in (keys := keys_to_test(layout.spec)):
        raise settings.setting_error("key", key, f"a metric that can be tested: {join_with_and(keys, 60)}")
    return key


def check_options(layout: Layout, options: AlertOptions) -> None:
    """Raise if any option but the reference is invalid, so that a later error is about the rows."""
    by_window(layout, options.window, [])
    checked_key(layout, options.key)
    settings.alpha(options.alpha)
    check_min_effect("", options.min_effect)


def require_testable_key(layout: Layout, key: str | None) -> None:
    """Refuse a key whose variance the monitor's template cannot give, whatever rows may come."""
    if key is not None:
        estimator_for(layout.inner, key, [as_tables(layout.inner, layout.slices_task.empty)])


def recent_histories(store: Store, session: Session, now: int) -> dict[str, History]:
    """Return the versions that a check covers, by name, with the oldest first."""
    versions = recent_versions(session, store.layout_in(session), now)
    histories = {name: store.history(session, model) for name, model in versions.items()}
    return {name: history for name, history in histories.items() if history.has_rows()}


def checked_windows(
    history: History, options: AlertOptions, now: int, *, may_pin: bool
) -> tuple[Windows, list[str]]:
    """Return the windows of a version that a check judges, and if it `may_pin`, pin their reference.

    If the version has no rows in the reference, its own first week stands in, and a note says so.
    """
    name, span = queries.resolve_reference(history, options.reference, options.window)
    windows, notes = Windows.read(history, options.window, span, None, now), []
    if not windows.reference_windows:
        first_week = AlertOptions.of(history.layout, options.window).reference
        span, asked_for = queries.earliest_span(history, first_week, options.window), windows.reference_text
        name, windows = str(span), Windows.read(history, options.window, span, None, now)
        notes.append(
            f"The reference, {asked_for}, has no rows of a version in use. "
            f"Its own rows {windows.reference_text} stand in."
        )
    # Older rows may yet come, so it waits for the reference to pass, unless `keep` could evict it first.
    is_due = windows.stop >= windows.reference[1] or history.layout.keep is not None
    if may_pin and windows.reference_windows and is_due:
        queries.pin_reference(history, name, span)
    return windows, notes


@dataclass(frozen=True)
class Assessment:
    """What the windows of one version show about the model itself, as of the tick `now`."""

    windows: Windows
    options: AlertOptions
    now: int
    feeds: Feeds

    @cached
    def _performance(self) -> Evidence | InputError:
        try:
            has_default = self.windows.history.layout.default_label is not None
            outages = label_outages(self.feeds) + join_outages(self.feeds) if has_default else []
            return performance_evidence(self.windows, self.options, self.now, outages)
        except InputError as error:
            return error

    @property
    def error(self) -> InputError | None:
        """Why the metric could not be tested, if it could not."""
        return self._performance if isinstance(self._performance, InputError) else None

    @cached
    def evidence(self) -> dict[Kind, Evidence]:
        performance = self._performance if isinstance(self._performance, Evidence) else Evidence([], 1.0)
        return {"performance": performance, "scores": score_evidence(self.windows, self.options.alpha)}

    def findings(self, is_ignored: Callable[[Finding], bool] = lambda finding: False) -> Findings:
        """Return the findings about the metric and the scores. A note says why, if the metric is untested."""
        of_metric, of_scores = (evidence.findings(is_ignored) for evidence in self.evidence.values())
        of_scores[:MAX_TIMED_FINDINGS] = [
            with_trend(one, self.evidence["scores"]) for one in of_scores[:MAX_TIMED_FINDINGS]
        ]
        # A finding about the scores already says that their scale has changed.
        found = [finding for finding in of_metric if not (of_scores and is_from_pooling(finding))] + of_scores
        if self.error is not None:
            return Findings(found, [message_of(self.error)])
        return performance_findings(self.evidence["performance"], self.windows, found)


def feed_health(feeds: Feeds) -> dict[Kind, FeedHealth]:
    """Return the outcome of each check of the feeds, with causes before their effects."""
    predictions = prediction_health(feeds)
    return {
        "predictions_stalled": predictions,
        "volume": UNKNOWN if predictions.finding else volume_health(feeds),
        "labels_stalled": label_health(feeds),
        "join": join_health(feeds),
    }


def find_changes(
    history: History,
    options: AlertOptions,
    reference: Span,
    start: int = -END_OF_TIME,
    end: int | None = None,
) -> Findings:
    """Return the findings of every kind in the whole windows between two ticks, with the feeds' first.

    Without an `end`, the feeds are judged as of the newest row. It raises if it finds nothing and the metric
    cannot be tested.
    """
    check_options(history.layout, options)
    queries.retained_panes(history, reference)  # This refuses a reference that was evicted.
    clock = times.ticks_ago(0)
    windows = Windows.read(
        history, options.window, reference, start, clock if end is None else min(end, clock)
    )
    if end is None:
        newest = newest_prediction(history, clock, of_any_version=True), newest_label(history.session)
        end = max((tick + 1 for tick in newest if tick is not None), default=clock)
    feeds = Feeds(windows, min(end, clock) - 1)
    assessment = Assessment(windows, options, clock, feeds)
    if not windows.reference_windows:
        raise empty_reference_error(windows.reference_text)
    findings = assessment.findings()
    findings[:0] = [health.finding for health in feed_health(feeds).values() if health.finding]
    if assessment.error is not None and not findings:
        raise assessment.error
    return findings
