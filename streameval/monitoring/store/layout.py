"""`Layout`: a monitor's settings, and the empty accumulators and grids of panes that follow from them."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import tzinfo
from typing import Any

from streameval._cached import cached
from streameval._types import Label
from streameval.core.accumulator import Accumulator, from_bytes, settings_of
from streameval.core.evaluator import engine_of
from streameval.core.spec import Spec
from streameval.core.user_adapter import schema_of, task_of
from streameval.errors import FormatError, InputError
from streameval.evaluators.summary_task import SummaryTask
from streameval.inputs import settings, times
from streameval.inputs.binary import BinaryReader
from streameval.inputs.class_scores import ClassScoreReader
from streameval.inputs.measurements import RegressionReader
from streameval.inputs.reader import Reader
from streameval.inputs.slices import with_crossed_slices
from streameval.monitoring.store import schema
from streameval.monitoring.store.database import Session
from streameval.slicing.grid import PaneGrid, is_whole_weeks
from streameval.slicing.panes import WindowedTask
from streameval.slicing.sliced import Sliced
from streameval.slicing.slices import SlicedTask
from streameval.slicing.windowed import Duration, Windowed, pane_starting_at, read_tick


def latest_plausible_tick() -> int:
    """Return the time an hour from now. A row that is dated later is kept, but settles and evicts nothing."""
    return times.ticks_ago(-3600)


@dataclass(frozen=True)
class Layout:
    """The settings that `Monitor.create` describes. A length is in seconds, or in calendar months as text.

    The fields after `inner` are stored under their names, so they cannot be renamed.
    """

    inner: Accumulator  # The user's template, which is what one slice of one pane holds. It stays empty.
    by: list[str]
    cross: bool
    step: float | str
    ttl: float | None
    default_label: Label | None
    keep: float | None
    timezone: str | None
    max_slices: int
    reading: Mapping[str, Any] = field(default_factory=dict)  # The command's options for reading files.
    week_start: str = "monday"  # A monitor from version 1 of the database may have weeks from Thursday.

    @classmethod
    def from_settings(
        cls,
        template: Accumulator,
        by: Any,
        *,
        cross: bool,
        step: Duration,
        ttl: Duration | None,
        default_label: Label | None,
        keep: Duration | None,
        timezone: str | tzinfo | None,
        max_slices: int,
        reading: Mapping[str, Any] | None = None,
        week_start: str = "monday",
    ) -> "Layout":
        """Validate a user's settings, and return them in the form that is stored."""
        columns = _column_names(by)
        spec = Spec.of(template) if isinstance(template, Accumulator) else None
        if spec is not None and (spec.has_slices or spec.has_windows):
            raise InputError(
                "The template is a Sliced or a Windowed.\nPass the evaluator inside, with by= and step=."
            )
        sliced = Sliced(template, max_slices=max_slices, cross=cross)  # This validates all three.
        layout = cls(
            inner=template.fresh(),
            by=columns,
            cross=bool(cross),
            step=times.parse_length("step", step),
            ttl=None if ttl is None else times.parse_duration("ttl", ttl, may_be_zero=True),
            default_label=settings.label("default_label", default_label),
            keep=None if keep is None else times.max_seconds(times.parse_length("keep", keep)),
            timezone=times.zone_name(timezone, "timezone"),
            max_slices=settings_of(sliced)["max_slices"],
            reading=reading or {},
            week_start=week_start,
        )
        layout.windowed(layout.step)  # This refuses a template or a step that windows cannot take.
        return layout

    @property
    def settings(self) -> dict[str, Any]:
        """The fields other than the template, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "inner"}

    @cached
    def stored(self) -> dict[str, Any]:
        """The template and the other settings, as the table `monitor` holds them."""
        return {"template": self.inner.to_bytes(), "settings": json.dumps(self.settings)}

    def write(self, session: Session) -> None:
        """Store the settings in place of any others, and make every process read them again."""
        ignored_label = self.spec.settings.get("ignore_label") if self.takes_ids else None
        row = self.stored | {
            "ttl": schema.NO_TTL if self.ttl is None else times.ticks_or_months(self.ttl),
            "default_label": None if self.default_label is None else str(self.default_label),
            "ignored_label": None if ignored_label is None else str(ignored_label),
        }
        # The row is updated and not replaced, since other writers wait for the lock on it.
        if not session.execute(schema.monitor.update(), row).rowcount:
            session.execute(schema.monitor.insert(), row | {"version": schema.VERSION, "facts": "{}"})
        session.facts["settings_revision"] = session.take_ticks()

    @cached
    def spec(self) -> Spec:
        """The description of what one slice of one pane holds."""
        return Spec.of(self.inner)

    @property
    def evaluator(self) -> Accumulator:
        """The empty template without its intervals. A comparison of models stays as it is."""
        return self.inner if self.spec.models else self.spec.evaluator

    @cached
    def sliced(self) -> Sliced:
        """The empty accumulator of one pane."""
        return Sliced(self.inner, max_slices=self.max_slices, cross=self.cross)

    @property
    def slices_task(self) -> SlicedTask:
        """The task that creates and merges the states of panes."""
        task: SlicedTask = engine_of(self.sliced).task
        return task

    @cached
    def slice_columns(self) -> set[str | tuple[str, str]]:
        """The names of the columns to slice by, and with `cross`, each pair of them."""
        keys = [(name, None) for name in self.by]
        return {column for column, _ in (with_crossed_slices(keys) if self.cross else keys)}

    def windowed(
        self, size: Duration, template: Accumulator | None = None, naive: str | None = None
    ) -> Windowed:
        """Return an empty `Windowed` that never evicts, around `sliced` by default.

        `naive` is the zone of times that have none, if the monitor has no zone either.
        """
        is_in_months = isinstance(times.parse_length("window", size), str)  # Months need a zone.
        zone = self.timezone or ("UTC" if is_in_months else None)
        template = self.sliced if template is None else template
        return Windowed(
            template,
            size,
            None,
            max_future=None,
            naive_timezone=zone or naive,
            timezone=zone,
            week_start=self.week_start if self._has_edge_at_start_of_week else "thursday",
        )

    @cached
    def _has_edge_at_start_of_week(self) -> bool:
        """Whether windows of whole weeks that begin on `week_start` cut no pane, as three days would."""
        if isinstance(self.step, str) or is_whole_weeks(self.step):
            return True
        # Shorter panes count from a Thursday, four days before the first Monday.
        return 4 * times.DAY % times.ticks_or_months(self.step) == 0

    def template(self, naive: str | None = None) -> Windowed:
        """Return `Monitor.template`. `naive` is as for `windowed`."""
        return self.windowed(self.step, None if self.by else self.inner, naive)

    def windows(self, size: Duration) -> WindowedTask:
        """Return the task of windows of this size, whose `grid` says where each one begins."""
        task: WindowedTask = engine_of(self.windowed(size)).task
        return task

    @cached
    def _panes_task(self) -> WindowedTask:
        return self.windows(self.step)

    @property
    def grid(self) -> PaneGrid:
        """The grid that converts between ticks and the numbers of the monitor's panes."""
        return self._panes_task.grid

    @cached
    def day_grid(self) -> PaneGrid:
        """The grid of the days in the monitor's zone."""
        return self.windows("1d").grid

    def pane_starting_at(self, argument: str, time: Any) -> int:
        """Return the number of the pane that begins at a user's time, or raise if none does."""
        return pane_starting_at(self._panes_task, argument, time)

    def tick(self, argument: str, time: Any) -> int:
        """Convert a user's time to a tick. None means now."""
        return read_tick(self._panes_task, argument, time)

    @cached
    def takes_ids(self) -> bool:
        """Whether predictions and labels can be added separately, and joined by id.

        A read must never refuse a row. Only the built-in evaluators of scores and of regression are known to
        accept every pair of a prediction and a label that are each valid.
        """
        task = task_of(self.evaluator)
        if not isinstance(task, SummaryTask) or len(schema_of(self.inner).example) != 2:
            return False
        has_row_per_id = settings_of(self.evaluator).get("class_axis") in (None, -1, 1)
        return type(task.reader) in (BinaryReader, ClassScoreReader, RegressionReader) and has_row_per_id

    @property
    def is_regression(self) -> bool:
        """Whether rows by id have a number as their label, and a predicted number as their score."""
        return self.takes_ids and type(self.reader) is RegressionReader

    @property
    def has_two_class_scores(self) -> bool:
        """Whether rows by id have the score of a positive class, which drift and estimates need."""
        return self.takes_ids and type(self.reader) is BinaryReader

    @property
    def output_argument(self) -> str:
        """The argument of the template's `update` that takes the scores of rows by id."""
        return "y_pred" if self.is_regression else "y_score"

    def require_ids(self) -> None:
        if not self.takes_ids:
            raise InputError(
                "Rows by id need a two-class or regression evaluator, or a multiclass one with curves, "
                f"and this monitor has a {type(self.evaluator).__name__}.\n"
                "Give it rows that come with their labels."
            )

    @cached
    def reader(self) -> Reader:
        """The reader that validates the predictions and labels that come with ids."""
        self.require_ids()
        return task_of(self.evaluator).reader


def read_layout(session: Session, template: Any, stored_settings: Any) -> Layout:
    """Return the layout that `Layout.write` stored as these two values."""
    try:
        return Layout(from_bytes(template), **json.loads(stored_settings))
    except (FormatError, TypeError, ValueError) as error:
        raise session.database.damaged_error("its settings cannot be read") from error


def _column_names(by: Any) -> list[str]:
    """Return the sorted, distinct names in a user's `by`."""
    if by is None:
        return []
    names = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    if isinstance(by, Mapping) or not all(isinstance(name, str) for name in names):
        raise settings.setting_error("by", by, 'the names of columns, such as ["country", "device"]')
    return sorted(set(map(str, names)))
