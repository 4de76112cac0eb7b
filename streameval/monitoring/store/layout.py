"""`Layout`: a monitor's settings, and the empty accumulators that follow from them."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from streameval._cached import cached
from streameval._types import Label
from streameval.core.accumulator import Accumulator, from_bytes, settings_of
from streameval.core.evaluator import engine_of
from streameval.core.spec import Spec
from streameval.core.user_adapter import schema_of, task_of
from streameval.errors import InputError
from streameval.evaluators.summarized import Summarized
from streameval.inputs import settings, times
from streameval.inputs.binary import BinaryReader
from streameval.inputs.class_scores import ClassScoreReader
from streameval.inputs.reader import Reader
from streameval.inputs.slices import crossed
from streameval.monitoring.store.database import Session
from streameval.slicing.grid import Grid
from streameval.slicing.panes import Panes
from streameval.slicing.sliced import Sliced
from streameval.slicing.slices import Slices
from streameval.slicing.windowed import Windowed, edge_of, tick_of

FAR = 2**62  # Before or after any time or pane.


def horizon() -> int:
    """A later time is a stray. Its row is kept, but says nothing of how far its stream has got."""
    return times.ago(-3600)


@dataclass(frozen=True)
class Layout:
    """The lengths are in seconds, or calendar months as text."""

    inner: Accumulator
    by: list[str]
    cross: bool
    step: float | str
    ttl: float
    default_label: Label | None
    keep: float | None
    timezone: str | None
    max_slices: int
    reading: Mapping[str, Any] = field(default_factory=dict)  # The command's options for files.

    @classmethod
    def checked(cls, template: Any, by: Any, **given: Any) -> "Layout":
        names = (
            [] if by is None else list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
        )
        if isinstance(by, Mapping) or not all(isinstance(own, str) for own in names):
            raise settings.refusal("by", by, 'the names of columns, such as ["country", "device"]')
        spec = Spec.of(template) if isinstance(template, Accumulator) else None
        if spec is not None and (spec.has_slices or spec.has_windows):
            raise InputError(
                "The template is a Sliced or a Windowed.\nPass the evaluator inside, with by= and step=."
            )
        sliced = Sliced(template, max_slices=given["max_slices"], cross=given["cross"])
        keep = given["keep"]
        layout = cls(
            template.fresh(),
            sorted(set(map(str, names))),
            bool(given["cross"]),
            times.length("step", given["step"]),
            times.duration("ttl", given["ttl"], may_be_zero=True),
            settings.label("default_label", given["default_label"]),
            None if keep is None else times.at_most(times.length("keep", keep)),
            times.zone_name(given["timezone"], "timezone"),
            settings_of(sliced)["max_slices"],
            given.get("reading", {}),
        )
        layout.windowed(layout.step)
        return layout

    def write(self, session: Session) -> None:
        session.record("template", self.inner.to_bytes())
        session.record(
            "settings", json.dumps({own.name: getattr(self, own.name) for own in fields(self)[1:]})
        )

    @classmethod
    def read(cls, session: Session) -> "Layout":
        return cls(from_bytes(session.fact("template")), **json.loads(session.fact("settings")))

    @cached
    def sliced(self) -> Sliced:
        return Sliced(self.inner, max_slices=self.max_slices, cross=self.cross)

    @property
    def slices(self) -> Slices:
        task: Slices = engine_of(self.sliced).task
        return task

    @cached
    def columns(self) -> set[Any]:
        """Those of the slices, pairs included."""
        return {column for column, _ in (crossed if self.cross else list)((own, None) for own in self.by)}

    def windowed(self, size: Any, template: Accumulator | None = None, naive: str | None = None) -> Windowed:
        zone = self.timezone or ("UTC" if isinstance(times.length("window", size), str) else None)
        template = self.sliced if template is None else template
        return Windowed(template, size, None, max_future=None, naive_timezone=zone or naive, timezone=zone)

    def template(self, naive: str | None = None) -> Windowed:
        """To be filled with whole rows."""
        return self.windowed(self.step, None if self.by else self.inner, naive)

    def windows(self, size: Any) -> Panes:
        task: Panes = engine_of(self.windowed(size)).task
        return task

    @cached
    def panes(self) -> Panes:
        return self.windows(self.step)

    @property
    def grid(self) -> Grid:
        return self.panes.grid

    def edge(self, name: str, time: Any) -> int:
        """The pane that begins at this time."""
        return edge_of(self.panes, name, time)

    def tick(self, name: str, time: Any) -> int:
        return tick_of(self.panes, name, time)

    @property
    def ttl_ticks(self) -> int:
        return times.units(self.ttl)

    @cached
    def spec(self) -> Spec:
        """The description of what one slice of one pane holds."""
        return Spec.of(self.inner)

    @property
    def plain(self) -> Any:
        """The template without intervals. A comparison stays as it is."""
        return self.inner if self.spec.models else self.spec.evaluator

    @property
    def takes_ids(self) -> bool:
        """Only of our own tasks can we know that they will take a pair whose halves they took."""
        if not isinstance(task := task_of(self.plain), Summarized) or len(schema_of(self.inner).example) != 2:
            return False
        is_by_row = settings_of(self.plain).get("class_axis") in (None, -1, 1)
        return type(task.reader) in (BinaryReader, ClassScoreReader) and is_by_row

    def require_ids(self) -> None:
        if not self.takes_ids:
            raise InputError(
                "Rows by id need a two-class or multiclass evaluator, "
                f"and this monitor has a {type(self.plain).__name__}.\n"
                "Give it rows that come with their labels."
            )

    @cached
    def reader(self) -> Reader:
        """That of rows by id."""
        self.require_ids()
        return task_of(self.plain).reader
