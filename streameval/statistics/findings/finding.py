"""The results of `changes` and `weak_slices`, and how they are shown."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, NamedTuple

from streameval._extras import needs_extra
from streameval._text import printable
from streameval.inputs.slices import SliceKey, members
from streameval.inputs.times import period_text
from streameval.registry.metrics import describe
from streameval.report import html_paragraphs, interval_text, rounded, strict_json
from streameval.slicing.slice_names import slice_names

_MOST_NAMED = 3


class Course(NamedTuple):
    """The windows that hold most of a change."""

    start: datetime
    end: datetime
    text: str


@dataclass(frozen=True)
class Finding:
    """A difference that chance does not explain. It prints as a sentence.

    Attributes:
        key: The metric.
        column: The slice's column, or its two. None, with `value`, for all rows.
        value: The slice's value, or its two.
        start: When the tested windows begin. None, with `end`, for a weak slice.
        end: When they end.
        observed: The metric there.
        expected: The same slice's in the reference, or the mean of the column's other slices.
        low: The low end of the interval for `observed - expected`.
        high: Its high end. Like `p_value`, the interval allows for all the tests that were made.
        p_value: It is under `alpha`.
        rows: The rows or queries that `observed` rests on.
        related: Weaker findings that are likely the same failure.
    """

    key: str
    column: str | tuple[str, str] | None
    value: Any
    start: datetime | None
    end: datetime | None
    observed: float
    expected: float
    low: float
    high: float
    p_value: float
    rows: int
    related: list["Finding"] = field(default_factory=list)
    _against: str = field(default="the others", repr=False, compare=False)
    _is_provisional: bool = field(default=False, repr=False, compare=False)
    _course: Course | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return " ".join(filter(None, sentences_of(self)))


_FIELDS = [own.name for own in fields(Finding) if own.repr]


def sentences_of(finding: Finding) -> tuple[str, ...]:
    """What happened, when, how sure that is, and where else it shows."""
    width, is_up = finding.high - finding.low, finding.observed > finding.expected
    observed, expected = (rounded(own, width) for own in (finding.observed, finding.expected))
    title = printable(describe(finding.key).title)
    place, *others = places([(own.column, own.value) for own in (finding, *finding.related)])
    if finding.start is None or finding.end is None:
        how, when, where = "is higher" if is_up else "is lower", "", finding._against
    else:
        how, when, where = (
            "rose" if is_up else "fell",
            f" {period_text(finding.start, finding.end)}",
            "the reference",
        )
    claim = f"{title} {how} in {place}: {observed}{when}, against {expected} in {where}."
    ends = interval_text((finding.low, finding.high), "+")
    evidence = f"Allowing for chance, the difference is {ends}, from a sample of {finding.rows:,}."
    course = finding._course.text if finding._course else ""
    elsewhere = f"It also shows in {listed(others)}." if others else ""
    return claim, course, evidence, elsewhere, "It rests on provisional rows." * finding._is_provisional


def worst_span(finding: Finding) -> tuple[datetime | None, datetime | None]:
    return finding._course[:2] if finding._course else (finding.start, finding.end)


def places(keys: Iterable[SliceKey]) -> list[str]:
    keys = list(keys)
    names = iter(slice_names(key for key in keys if key[0] is not None))
    return ["all rows" if key[0] is None else next(names) for key in keys]


def listed(names: list[str]) -> str:
    """With semicolons, since the name of a pair holds a comma."""
    more = [f"and {len(names) - _MOST_NAMED:,} more"] * (len(names) > _MOST_NAMED)
    return "; ".join(names[:_MOST_NAMED] + more)


class Findings(list[Finding]):
    """The findings, strongest first. `notes` say what went untested, and what would have shown."""

    def __init__(
        self, findings: Iterable[Finding] = (), notes: Iterable[str] = (), otherwise: str = ""
    ) -> None:
        super().__init__(findings)
        self.notes, self._otherwise = list(notes), otherwise

    def to_json(self) -> str:
        """Strict JSON: `findings`, each with the fields of a `Finding`, and `notes`."""
        return strict_json({"findings": [*map(plain_finding, self)], "notes": self.notes})

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each finding, and the fields of a `Finding`."""
        with needs_extra("pandas"):
            import pandas as pd

        kinds = {"column": object, "value": object, "related": object}
        return pd.DataFrame(
            {name: pd.Series([getattr(own, name) for own in self], dtype=kinds.get(name)) for name in _FIELDS}
        )

    def __str__(self) -> str:
        return "\n".join([*lines_of(self), *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return html_paragraphs([*lines_of(self), *self.notes])


def lines_of(findings: Findings) -> list[str]:
    """A sentence for each, or one that says that there are none."""
    return [*map(str, findings)] or [findings._otherwise or "Nothing could be tested."]


def is_tested(findings: Findings) -> bool:
    return bool(findings or findings._otherwise)


def plain_finding(finding: Finding) -> dict[str, Any]:
    times = {name: own and own.isoformat() for name, own in (("start", finding.start), ("end", finding.end))}
    plain = {name: getattr(finding, name) for name in _FIELDS}
    return plain | times | {"related": [*map(plain_finding, finding.related)], "text": str(finding)}


def only_about(findings: Findings, key: SliceKey) -> Findings:
    """Of each failure, the strongest finding that is of this slice, or of a pair inside it."""
    groups = (
        [
            own
            for own in (leader, *leader.related)
            if key in ((own.column, own.value), *members((own.column, own.value)))
        ]
        for leader in findings
    )
    otherwise = "No findings in this slice." * is_tested(findings)
    return Findings([own[0] for own in groups if own], findings.notes, otherwise)
