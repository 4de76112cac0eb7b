"""How far unlabelled scores have moved from a reference, and what that is likely to do to the metrics."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._text import printable, show
from streameval._types import Label
from streameval.core.evaluator import read
from streameval.evaluators.distribution import ScoreDistribution
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import ESTIMATED, describe, main_key
from streameval.report import (
    Report,
    interval_text,
    interval_title,
    joined,
    plain_report,
    rounded,
)
from streameval.slicing.selection import Window
from streameval.slicing.sliced import each_slice, slice_or_empty
from streameval.slicing.windowed import Windowed
from streameval.statistics.findings.evidence import counted
from streameval.statistics.findings.finding import listed
from streameval.statistics.unlabelled.drift import MUCH_PSI, SOME_PSI, effective_rows
from streameval.statistics.unlabelled.estimate import MOST_WITH_INTERVALS
from streameval.statistics.unlabelled.outlook import outlook
from streameval.views.breakdown import Breakdown, sliced_in, whole_of, windows_in
from streameval.views.evaluation import EvaluationView

_LEVEL = 0.95
_CHI_SQUARED = 21.67  # Its 99th percentile with 9 degrees of freedom, which is that of PSI's 10 bins.


def how_far(report: Report) -> str:
    """Say how far the scores have moved, by a PSI that is not nan."""
    if (psi := report["psi"]) >= MUCH_PSI:
        return "moved a lot"
    is_chance = psi * effective_rows(report["count"], report["reference_rows"]) < _CHI_SQUARED
    return "hardly moved" if psi < SOME_PSI else "not clearly moved" if is_chance else "moved a little"


def has_both_sides(report: Report) -> bool:
    return bool(report["count"] and report["reference_rows"])


class DriftInputs(NamedTuple):
    """The accumulators behind one report of drift."""

    labelled: Any  # The reference's rows that have labels, or else the same as `reference`.
    reference: Any
    current: Any
    all_classes: Any = None  # If `labelled` has many classes, the current rows with the scores of them all.

    def map(self, part_of: Callable[[Any], Any]) -> "DriftInputs":
        return DriftInputs(*(None if side is None else part_of(side) for side in self))

    def report(self, level: float | None) -> Report:
        labelled = None if isinstance(self.labelled, ScoreDistribution) else self.labelled
        measured = outlook(labelled, self.reference, self.current, level, self.all_classes)
        return joined(self.current.compute(), measured)


class Drifts(Breakdown):
    """Each part of a `ScoreDistribution` against the same slice of a reference, which may have labels."""

    leader: str | None = None  # Of many classes, the one whose drift this is.
    classes: dict[Any, Report]

    @classmethod
    def of_classes(cls, classes: dict[Label, DriftInputs], model: tuple[Any, Any] | None) -> "Drifts":
        """Return the drift of the class that moved most, with a table of all the classes.

        `model` has the labelled reference and the current rows with every class, for the estimate.
        """
        names = [printable(str(label)) for label in classes]
        reports = _reports([inputs.map(whole_of) for inputs in classes.values()])
        # A class that has too few rows to tell comes before those that have hardly moved.
        most = int(np.nan_to_num([report["psi"] for report in reports], nan=SOME_PSI).argmax())
        inputs = [*classes.values()][most]
        if model is not None:
            inputs = inputs._replace(labelled=model[0], all_classes=model[1])
        drifts = cls(inputs, len(classes) if model else 1)
        drifts.leader, drifts.classes = names[most], dict(zip(classes, reports, strict=True))
        drifts.tables["class"] = [*zip(names, reports, strict=True)]
        return drifts

    def __init__(self, inputs: DriftInputs, class_count: int = 1) -> None:
        self.accumulator, self.sliced, self.reference = (
            inputs.current,
            sliced_in(inputs.current),
            inputs.reference,
        )
        whole = inputs.map(whole_of)
        self.labelled, self.before, self.whole = whole.labelled, whole.reference, whole.current
        self.overall, self.slices, self.windows = whole.report(_LEVEL), None, None
        if self.sliced is not None:
            keys, sliced = [key for key, _ in each_slice(self.sliced)], inputs.map(sliced_in)
            parts = [sliced.map(partial(slice_or_empty, key=key)) for key in keys]
            self.slices = dict[SliceKey, Any](zip(keys, _reports(parts, class_count), strict=True))
        if isinstance(inputs.current, Windowed):
            spans = [span for span in windows_in(inputs.current) if read(span[2]).count]
            all_classes = {start: rows for start, _, rows in windows_in(inputs.all_classes)}
            parts = [
                whole._replace(current=rows, all_classes=all_classes.get(start)) for start, _, rows in spans
            ]
            pairs = zip(spans, _reports(parts, class_count), strict=True)
            self.windows = [Window(start, end, report, None) for (start, end, _), report in pairs]


def _reports(parts: list[DriftInputs], class_count: int = 1) -> list[Report]:
    level = _LEVEL if len(parts) * class_count <= MOST_WITH_INTERVALS else None
    return [part.report(level) for part in parts]


class DriftView(EvaluationView):
    results: Drifts

    @cached
    def before(self) -> Report:
        return self.results.labelled.compute()  # type: ignore[no-any-return]

    def overall_notes(self) -> list[str]:
        lacking = self.results.before.compute()["count"] - self.before["count"]
        note = (
            f"{lacking:,} rows of the reference have no label that counts, so the estimate does without them."
        )
        return super().overall_notes() + [note] * bool(lacking)

    def opening(self) -> list[str]:
        overall = self.results.overall
        if not has_both_sides(overall):
            return ["There is nothing to compare, since one side has no rows."]
        scale = f"under {SOME_PSI} is usually read as stable, and over {MUCH_PSI} as a large shift"
        whole = "There are too few rows to say whether the scores have moved."
        if not math.isnan(psi := overall["psi"]):
            value = f"PSI is {psi:.3f} ({scale})"
            whole = f"On the whole, the scores have {how_far(overall)} from the reference: {value}."
        lines = [whole, *self.alarms()] if psi >= MUCH_PSI else [*self.alarms(), whole]
        if (leader := self.results.leader) is not None:
            lines.insert(0, f"The class {show(leader)} moved most. The figures of drift are of its scores.")
        return lines + self._estimate(main_key(self.before))

    def alarms(self) -> list[str]:
        lines = []
        for kind, named in self.results.tables.items():
            far = {name: report["psi"] for name, report in named if report["psi"] >= MUCH_PSI}
            if far:
                names = listed(sorted(far, key=far.__getitem__, reverse=True))
                where = f"{len(far):,} of {len(named):,} {kind}{'e' * kind.endswith('s')}s"
                lines.append(f"The scores have moved a lot (PSI over {MUCH_PSI}) in {where}: {names}.")
        new = [key for key, report in (self.results.slices or {}).items() if not report["reference_rows"]]
        return lines + counted(new, "had no rows in the reference")

    def _estimate(self, key: str) -> list[str]:
        if math.isnan(value := self.results.overall.get(ESTIMATED + key, math.nan)):
            return []
        ends = self.results.overall.intervals.get(ESTIMATED + key)
        interval = f" ({interval_title(_LEVEL)} {interval_text(ends)})" if ends else ""
        now, before = (rounded(own, 1) for own in (value, self.before[key]))
        return [f"{describe(key).title} is estimated at {now}{interval}, against {before} in the reference."]

    def _plain_whole(self) -> dict[str, Any]:
        whole = super()._plain_whole() | {"reference": plain_report(self.before)}
        if self.results.leader is None:
            return whole
        classes = [{"class": label} | plain_report(own) for label, own in self.results.classes.items()]
        return {"class": self.results.leader} | whole | {"classes": classes}
