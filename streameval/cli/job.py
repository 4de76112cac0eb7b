"""What the options of `evaluate` ask for: an accumulator, and the columns that feed it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import click

from streameval.cli.fitting import fitted
from streameval.cli.model import Model
from streameval.cli.options import taken
from streameval.cli.output import progress
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.columns import Columns
from streameval.core.user_adapter import schema_of
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.mistakes import Mistakes
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.files.feed import Feed
from streameval.files.parts import Part
from streameval.files.reading import Reading
from streameval.files.tables import Tables
from streameval.inputs.schema import Schema
from streameval.slicing.sliced import Sliced
from streameval.slicing.windowed import Windowed
from streameval.statistics.comparison.resampled import Compared, Resampled


@dataclass(frozen=True)
class Job:
    model: Model
    weight: str | None
    by: tuple[str, ...]
    ranges: Mapping[str, list[float]]
    cross: bool
    time: str | None
    window: float | str | None
    timezone: str | None
    match_case: bool
    na: tuple[str, ...]
    encoding: str | None
    escape_char: str | None
    sheet: str | None
    ignore_case: bool
    header: bool | None
    quotes: str | None
    allow_duplicates: bool = False
    intervals: bool = False
    unit: str | None = None
    id: str | None = None
    worst: int | None = None

    @classmethod
    def of(cls, **given: Any) -> "Job":
        model = taken(Model, given)
        job = cls(model.checked(), **given)
        if (job.time is None) != (job.window is None):
            raise click.UsageError("--time and --window go together, as in --time created --window 1d.")
        if job.timezone is not None and job.time is None:
            raise click.UsageError("--timezone needs --time and --window.")
        if job.worst is not None and job.id is None:
            raise click.UsageError("--worst needs --id, the column that names each row.")
        if job.cross and len(job.sliced_by) < 2:
            raise click.UsageError("--cross needs two columns or more, as in --by country --by device.")
        return job

    @property
    def sliced_by(self) -> list[str]:
        return list(dict.fromkeys([*self.by, *self.ranges]))

    @property
    def resamples(self) -> bool:
        return bool(self.model.models) or self.intervals or self.unit is not None

    def fitted(self, parts: list[Part]) -> tuple["Job", Tables]:
        """With the classes that the first rows show, and the tables to go on with."""
        model = self.model
        names = [*model.label, *model.outputs, *(name for own in model.models.values() for name in own)]
        names += model.confidence_in.values()
        names += filter(None, [self.id, self.unit, self.weight, model.query, *self.sliced_by, self.time])
        tables = Tables(parts, [*dict.fromkeys(names)], reading := self.reading())
        return replace(self, model=fitted(model, parts, tables, reading)), tables

    def accumulator(self) -> Accumulator:
        accumulator = Sliced(self.template(), cross=self.cross) if self.sliced_by else self.template()
        if self.window is None:
            return accumulator
        zone = self.timezone or ("UTC" if isinstance(self.window, str) else None)
        return Windowed(
            accumulator, self.window, None, max_future=None, naive_timezone=zone or "UTC", timezone=zone
        )

    def template(self) -> Accumulator:
        """What each slice and window holds."""
        evaluator, models = self.model.evaluator(), self.model.models
        return (
            Compared(evaluator, models) if models else Resampled(evaluator) if self.resamples else evaluator
        )

    def twin(self) -> Resampled:
        """For the intervals on a page."""
        return Resampled(replace(self.model, exact=False, max_memory=None).evaluator())

    def mistakes(self) -> Mistakes | None:
        if self.id is None:
            return None
        if not isinstance(evaluator := self.model.evaluator(), BinaryEvaluator | MulticlassEvaluator):
            raise click.UsageError("--id needs the scores of a two-class or multiclass model.")
        given = settings_of(evaluator)
        return Mistakes(
            self.worst or 10, **{own: given[own] for own in signature(Mistakes).parameters if own in given}
        )

    def reading(self) -> Reading:
        model = self.model
        return Reading(
            self.encoding,
            self.escape_char,
            self.sheet,
            self.na,
            model.label_separator,
            self.match_case,
            model.aliases(),
            self.ranges,
            model.named_classes if model.one_hot else (),
            model.multilabel and bool(model.prediction),
            header=self.header,
            quotes=self.quotes,
            allow_duplicates=self.allow_duplicates,
            ignore_case=self.ignore_case,
            confidence_in=model.confidence_in,
            has_threshold=model.threshold not in (None, 0.5),
        )

    def fill(self, takers: Sequence[Any], parts: list[Part], tables: Tables | None = None) -> list[str]:
        """Reads the files into the first and any others, and returns the notes on them."""
        schemas = [schema_of(own) if isinstance(own, Accumulator) else own.schema for own in takers]
        arguments = {name: own for schema in reversed(schemas) for name, own in schema.arguments.items()}
        schema = replace(schemas[0], arguments=arguments)
        if self.model.confidence_in and not self.model.label:
            # The scores' distribution knows no classes, and the predictions must be read as those.
            labelled = schema_of(replace(self.model, label=("",)).evaluator())
            schema = replace(labelled, arguments=arguments, times=schema.times)
        feed = Feed(self._columns(schema), parts, self.reading(), tables)
        sizes = [part.size for part in parts if part.size is not None]
        with progress(sum(sizes) if len(sizes) == len(parts) else None) as advance:
            feed.run([*zip(takers, schemas, strict=True)], advance)
        if "spelling" in feed.notes and not self.ignore_case:
            feed.notes["spelling"] += " If they are two, pass --match-case."
        return list(feed.notes.values())

    def _columns(self, schema: Schema) -> Columns:
        model = self.model
        outputs = {name: as_names(own) for name, own in model.models.items()} or as_names(model.outputs)
        return Columns(
            schema,
            ids=self.id,
            y_true=as_names(model.label),
            **{"y_score" if model.scores or model.multilabel else "y_pred": outputs},
            unit=self.unit,
            sample_weight=self.weight,
            query_id=model.query,
            by=self.sliced_by or None,
            time=self.time,
        )


def as_names(columns: Any) -> Any:
    """As `Columns` takes them."""
    return list(columns) if len(columns) > 1 else next(iter(columns), None)
