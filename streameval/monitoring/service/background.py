"""`Service`: the steps that a served monitor runs in the background, and what they have prepared."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from streameval.errors import Error
from streameval.inputs import times
from streameval.monitoring.alerts import checking, metric_history, outbox
from streameval.monitoring.alerts.assessment import check_options, require_testable_key
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.alerts.recipients import Recipient
from streameval.monitoring.report import Query
from streameval.monitoring.service import metrics
from streameval.monitoring.service.dashboard.figures import FigureCache
from streameval.monitoring.service.holding import Hold
from streameval.monitoring.service.worker import LOG, Worker
from streameval.monitoring.store import settling
from streameval.monitoring.store.store import Store
from streameval.slicing.timeline import pane_after_reference
from streameval.slicing.windowed import pane_range_between


@dataclass
class Service:
    """A monitor that is being served. Making one raises if its options would make every check fail.

    Attributes:
        store: The monitor.
        options: What it is checked for. Pages and reports take their defaults from these too.
        title: The heading of the dashboard.
        settle_after: If set, the panes that ended so many seconds ago settle, whether or not labels came.
        slice_keys: The keys that /metrics has for each slice, besides the main one.
        recipients: Who gets a message when an incident opens or resolves.
        link: The dashboard's address, for those messages.
        last_check: What this service's last check found, or None if it has finished none.
    """

    store: Store
    options: AlertOptions
    title: str | None = None
    settle_after: float | None = None
    slice_keys: Sequence[str] = ()
    recipients: Sequence[Recipient] = ()
    link: str | None = None
    last_check: checking.Check | None = field(default=None, init=False)
    _hold: Hold | None = field(default=None, init=False)
    _problems: Sequence[str] = field(default=(), init=False)  # Those of the last check, which were logged.

    def __post_init__(self) -> None:
        self._validate()
        self.defaults = Query(**vars(self.options), by_clock=True, checked=self.options)
        self.figures = FigureCache(self.store, self.defaults)
        self._prepared: dict[str, metrics.Exposition] = {}  # By the step that prepared it.
        steps = {
            "settle": self._settle,
            "page": self.figures.prepare,  # It is quick, and a visitor should not wait for a check.
            "check": self._check,
            "metrics": self._prepare_metrics,
            "deliver": self._deliver,
        }
        # The first refresh of this table reads all the history, which must delay no check.
        history = {"history": partial(metric_history.refresh, self.store, self.options.window)}
        self.worker = Worker(steps, history)

    def scrape(self, names: Sequence[str]) -> bytes:
        """Return the text of /metrics, which has only the metrics with these `names` if there are any."""
        overdue, prepared = self.worker.overdue_steps(), self._prepared.copy()
        parts = [exposition for step, exposition in prepared.items() if step not in overdue]
        return metrics.scrape(self.store, self.worker, parts, names)

    def _validate(self) -> None:
        layout, options = self.store.current_layout(), self.options
        check_options(layout, options)
        require_testable_key(layout, options.key)
        metrics.keys_for_slices(layout, options.key, self.slice_keys)
        windows = layout.windows(options.window)
        if isinstance(options.reference, str):
            pane_after_reference(windows, 0, options.reference)
        else:
            start, end = options.reference
            pane_range_between(windows, windows.empty, start, end, of="The reference's ")

    def _settle(self) -> None:
        settling.settle(self.store, None if self.settle_after is None else times.ticks_ago(self.settle_after))

    def _check(self) -> None:
        hold = Hold(self.store, now := times.ticks_ago(0), self._hold)
        check = checking.check(self.store, self.options, now, may_open=hold.may_open)
        problems = [*check.warnings, *check.errors]
        for problem in set(problems) - set(self._problems):
            LOG.warning("%s", problem)
        self.last_check, self._hold, self._problems = check, hold, problems
        released = {version: hold.released(version, findings) for version, findings in check.findings.items()}
        self._prepared["check"] = metrics.of_findings(self.store, released)

    def _prepare_metrics(self) -> None:
        self._prepared["metrics"] = metrics.of_windows(self.store, self.defaults, self.slice_keys)

    def _deliver(self) -> None:
        if failures := outbox.deliver(self.store, self.recipients, self.link):
            raise Error(" ".join(failures))
