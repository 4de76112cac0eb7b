"""How far unlabelled scores have moved from a reference, and what that is likely to do to the metrics."""

import math
from typing import Any

from streameval._cached import cached
from streameval._text import printable, show
from streameval._types import Label
from streameval.core.accumulator import Accumulator
from streameval.evaluators.distribution import ScoreDistribution
from streameval.findings.evidence import counted
from streameval.findings.finding import listed
from streameval.inputs.slices import SliceKey
from streameval.keys import ESTIMATED, describe
from streameval.report import (
    Report,
    interval_text,
    interval_title,
    joined,
    plain_report,
    rounded,
)
from streameval.slicing.breakdown import Breakdown, Window, sliced_in, whole_of, windows_in
from streameval.slicing.sliced import Sliced, each_slice
from streameval.slicing.windowed import Windowed
from streameval.unlabelled.drift import FEWEST_ROWS_PER_BIN
from streameval.unlabelled.outlook import outlook
from streameval.views.evaluation import EvaluationView

SOME, MUCH = 0.1, 0.25  # The customary limits on PSI.
_LEVEL, _MOST_WITH_INTERVALS = 0.95, 100


def how_far(psi: float) -> str:
    return "hardly moved" if psi < SOME else "moved a little" if psi < MUCH else "moved a lot"


def is_enough(report: Report) -> bool:
    """With fewer rows, chance alone gives a large PSI."""
    return min(report["count"], report.get("reference_rows", math.inf)) >= 10 * FEWEST_ROWS_PER_BIN


class Drifts(Breakdown):
    """Each part of a `ScoreDistribution` against the same slice of a reference, which may have labels."""

    leader: str | None = None  # Of many classes, the one that these figures are of.
    classes: dict[Any, Report]

    @classmethod
    def of_classes(cls, sides: dict[Label | None, list[Accumulator]]) -> "Drifts":
        """Those of the class that moved most, with a table of them all. Two classes have the label None."""
        if None in sides:
            return cls(*sides[None])
        names = [printable(str(label)) for label in sides]
        reports = _each([[*map(whole_of, own)] for own in sides.values()])
        most = max(range(len(names)), key=lambda at: reports[at]["psi"] if reports[at]["psi"] > 0 else 0)
        drifts = cls(*[*sides.values()][most])
        drifts.leader, drifts.classes = names[most], dict(zip(sides, reports, strict=True))
        drifts.tables["class"] = [*zip(names, reports, strict=True)]
        return drifts

    def __init__(self, labelled: Any, reference: Accumulator, current: Accumulator) -> None:
        """`labelled` has the reference's rows that have labels, or else is the reference."""
        self.accumulator, self.sliced, self.reference = current, sliced_in(current), reference
        self.whole = whole_of(current if self.sliced is None else self.sliced)
        self.labelled, self.before = whole_of(labelled), whole_of(reference)
        self.overall, self.slices, self.windows = (
            _measured(self.labelled, self.before, self.whole, _LEVEL),
            None,
            None,
        )
        if isinstance(reference, Sliced) and self.sliced is not None:
            slices = dict(each_slice(self.sliced))
            reports = _each(
                [[labelled.slice(*key), reference.slice(*key), own] for key, own in slices.items()]
            )
            self.slices = dict[SliceKey, Any](zip(slices, reports, strict=True))
        if isinstance(current, Windowed):
            spans = list(windows_in(current))
            reports = _each([[self.labelled, self.before, own] for _, _, own in spans])
            pairs = zip(spans, reports, strict=True)
            self.windows = [Window(start, end, own, None) for (start, end, _), own in pairs if own["count"]]


def _each(sides: list[list[Any]]) -> list[Report]:
    level = _LEVEL if len(sides) <= _MOST_WITH_INTERVALS else None
    return [_measured(labelled, reference, current, level) for labelled, reference, current in sides]


def _measured(labelled: Any, reference: Any, current: Any, level: float | None) -> Report:
    labelled = None if isinstance(labelled, ScoreDistribution) else labelled
    return joined(current.compute(), outlook(labelled, reference, current, level))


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
        if math.isnan(psi := self.results.overall["psi"]):
            return ["There is nothing to compare, since one side has no rows."]
        scale = f"under {SOME} is usually read as stable, and over {MUCH} as a large shift"
        whole = (
            f"On the whole, the scores have {how_far(psi)} from the reference: PSI is {psi:.3f} ({scale})."
        )
        lines = [whole, *self.alarms()] if psi >= MUCH else [*self.alarms(), whole]
        if (leader := self.results.leader) is not None:
            lines.insert(
                0, f"The class {show(leader)} moved most. These figures are of it, against the rest."
            )
        return lines + self._estimate("roc_auc")

    def alarms(self) -> list[str]:
        lines = []
        for kind, named in self.results.tables.items():
            far = [own for own in named if own[1]["psi"] >= MUCH and is_enough(own[1])]
            if far := sorted(far, key=lambda own: -own[1]["psi"]):
                names = listed([name for name, _ in far])
                where = f"{len(far):,} of {len(named):,} {kind}{'e' * kind.endswith('s')}s"
                lines.append(f"The scores have moved a lot (PSI over {MUCH}) in {where}: {names}.")
        new = [key for key, own in (self.results.slices or {}).items() if math.isnan(own["psi"])]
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
