"""The results of `changes` and `weak_slices`, and their wording."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from streameval._extras import needs_extra
from streameval._formatting import format_estimate, html_paragraphs, interval_text, strict_json
from streameval._text import pluralize, printable
from streameval.inputs.slices import SliceKey, component_slices
from streameval.inputs.times import period_text
from streameval.registry.metrics import Metric, describe
from streameval.slicing.slice_names import slice_names

if TYPE_CHECKING:
    import pandas as pd

_MAX_NAMED_SLICES = 3

Kind = Literal["performance", "scores", "predictions_stalled", "volume", "labels_stalled", "join"]


class Timing(NamedTuple):
    """The period of a change, the metric in it, and some sentences on how that differs from the test."""

    start: datetime
    end: datetime
    value: float
    text: str
    is_from_pooling: bool = False  # Whether each window alone is fine, and only their scales differ.


class Trend(NamedTuple):
    """What a finding that needs no labels has judged, over time, for its chart."""

    title: str
    values: Sequence[tuple[datetime, datetime, float]]  # The start, the end and the value of each window.


@dataclass(frozen=True)
class Finding:
    """A difference in a metric that chance does not explain. It prints as a few sentences.

    Attributes:
        key: The metric.
        column: The slice's column, or a pair of columns. It is None for all rows.
        value: The slice's value, or a pair of values. It is None for all rows.
        start: When the tested windows begin. It is None for a weak slice.
        end: When the tested windows end. It is None for a weak slice.
        observed: The metric in this slice and period.
        expected: The metric of the same slice in the reference, or the mean of the column's other slices.
        low: The low end of the confidence interval of `observed - expected`.
        high: The high end. Like `p_value`, the interval allows for all the tests that were made.
        p_value: The adjusted p-value, which is under `alpha`.
        rows: The number of rows or queries that `observed` rests on.
        related: Weaker findings that are likely the same failure.
        kind: "performance" if a metric got worse. A monitor has other kinds, which need no labels.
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
    kind: Kind = "performance"
    # These only affect the wording.
    _claim: str = field(default="", repr=False, compare=False)  # What happened, for the other kinds.
    _compared_with: str = field(default="the others", repr=False, compare=False)
    _caveat: str = field(default="", repr=False, compare=False)
    _timing: Timing | None = field(default=None, repr=False, compare=False)
    _trend: Trend | None = field(default=None, repr=False, compare=False)

    @property
    def onset(self) -> datetime | None:
        """When the first window of the change begins, as far as the rows show. It may differ from `start`."""
        return worst_span(self)[0]

    def __str__(self) -> str:
        return " ".join(filter(None, sentences_of(self)))


_PUBLIC_FIELDS = [attribute.name for attribute in fields(Finding) if attribute.repr]


class Findings(list[Finding]):
    """A list of findings, strongest first. `notes` say what went untested, and what would have shown."""

    def __init__(
        self, findings: Iterable[Finding] = (), notes: Iterable[str] = (), all_clear: str = ""
    ) -> None:
        """`all_clear` is printed if there are no findings. It is empty if nothing could be tested."""
        super().__init__(findings)
        self.notes, self._all_clear = list(notes), all_clear

    def to_json(self) -> str:
        """Return strict JSON with `findings`, each of which has the fields of a `Finding`, and `notes`."""
        return strict_json({"findings": [*map(json_ready_finding, self)], "notes": self.notes})

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas DataFrame with a row for each finding, and the fields of a `Finding`."""
        with needs_extra("pandas"):
            import pandas as pd

        dtypes = {"column": object, "value": object, "related": object}
        columns = {name: [getattr(finding, name) for finding in self] for name in _PUBLIC_FIELDS}
        return pd.DataFrame({name: pd.Series(columns[name], dtype=dtypes.get(name)) for name in columns})

    def __str__(self) -> str:
        return "\n".join([*lines_of(self), *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return html_paragraphs([*lines_of(self), *self.notes])


def slice_of(finding: Finding) -> SliceKey:
    return finding.column, finding.value


def is_about_a_feed(finding: Finding) -> bool:
    """Return whether a finding is about the rows that a monitor gets. It then has no interval or p-value."""
    return finding.kind not in ("performance", "scores")


def trend_of(finding: Finding) -> Trend | None:
    """Return the counts or the scores' ranks behind a finding that is not about a metric, if it has them."""
    return finding._trend


def is_rise(finding: Finding) -> bool:
    """Return whether the metric is higher than expected."""
    return finding.observed > finding.expected


def worst_span(finding: Finding) -> tuple[datetime | None, datetime | None]:
    """Return the start and end of the period that holds most of a change, or else of the tested windows."""
    period = finding._timing or finding
    return period.start, period.end


def worst_value(finding: Finding) -> float:
    """Return the metric in the `worst_span`."""
    return finding._timing.value if finding._timing else finding.observed


def is_from_pooling(finding: Finding) -> bool:
    """Return whether a drop comes only from ranking the scores of windows that have different scales."""
    return finding._timing is not None and finding._timing.is_from_pooling


def is_tested(findings: Findings) -> bool:
    """Return whether any test could be made, so that an empty list is good news."""
    return bool(findings or findings._all_clear)


def combined(searches: Sequence[Findings]) -> Findings:
    """Return the findings and notes of searches in several metrics, in order, with what they share once."""
    findings = {str(finding): finding for search in searches for finding in search}
    notes = dict.fromkeys(note for search in searches for note in search.notes)
    # A search that could test nothing gives no all-clear, and the others must not give one in its place.
    if not all(search._all_clear for search in searches):
        return Findings(findings.values(), notes)
    first, *others = (search._all_clear for search in searches)
    claims = [first, *(other.partition(": ")[2] for other in others)]
    return Findings(findings.values(), notes, " ".join(dict.fromkeys(claims)))


def findings_in_slice(findings: Findings, key: SliceKey) -> Findings:
    """Return each failure's strongest finding about this slice, or about a pair that includes it.

    The findings about a monitor's feeds concern every slice.
    """
    selected = []
    for leader in findings:
        for finding in (leader, *leader.related):
            if (
                is_about_a_feed(finding)
                or key == slice_of(finding)
                or key in component_slices(slice_of(finding))
            ):
                selected.append(finding)
                break
    claim = re.sub(r", in all rows or in any of [\d,]+ slices", "", findings._all_clear.partition(": ")[2])
    return Findings(selected, findings.notes, claim and f"No findings in this slice: {claim}")


def json_ready_finding(finding: Finding) -> dict[str, Any]:
    """Return the finding as the dict that `Findings.to_json` writes."""
    return {name: getattr(finding, name) for name in _PUBLIC_FIELDS} | {
        "start": finding.start and finding.start.isoformat(),
        "end": finding.end and finding.end.isoformat(),
        "onset": finding.onset and finding.onset.isoformat(),
        "related": [*map(json_ready_finding, finding.related)],
        "text": str(finding),
    }


def lines_of(findings: Findings) -> list[str]:
    """Return a line of text for each finding, or one line that says that there are none."""
    return [*map(str, findings)] or [findings._all_clear or "Nothing could be tested."]


class FindingSentences(NamedTuple):
    """The sentences of a finding. Those that do not apply are empty."""

    claim: str
    timing: str
    evidence: str
    elsewhere: str
    caveat: str


def sentences_of(finding: Finding) -> FindingSentences:
    """Return what happened, when, how sure that is, and where else it shows."""
    if is_about_a_feed(finding):
        return FindingSentences(finding._claim, "", "", "", "")
    width = finding.high - finding.low
    observed, expected = (
        format_estimate(worst_value(finding), width),
        format_estimate(finding.expected, width),
    )
    title = printable(describe(finding.key).title)
    place, *other_places = slice_titles(map(slice_of, (finding, *finding.related)))
    start, end = worst_span(finding)
    if start is None or end is None:
        verb = "is higher" if is_rise(finding) else "is lower"
        when, compared_with = "", finding._compared_with
    else:
        verb = "rose" if is_rise(finding) else "fell"
        when, compared_with = f" {period_text(start, end)}", "the reference"
    interval = interval_text((finding.low, finding.high), "+")
    return FindingSentences(
        claim=finding._claim
        or f"{title} {verb} in {place}: {observed}{when}, against {expected} in {compared_with}.",
        timing=finding._timing.text if finding._timing else "",
        evidence=f"Allowing for chance, the difference is {interval}, from a sample of {finding.rows:,}.",
        elsewhere=f"It also shows in {join_slice_titles(other_places)}." if other_places else "",
        caveat=finding._caveat,
    )


def slice_titles(keys: Iterable[SliceKey]) -> list[str]:
    """Return each slice's name for a sentence. The key of all rows is named "all rows"."""
    keys = list(keys)
    names = iter(slice_names((column, value) for column, value in keys if column is not None))
    return ["all rows" if column is None else next(names) for column, _ in keys]


def join_slice_titles(titles: list[str]) -> str:
    """List the first few slices' names, with semicolons, since the name of a pair holds a comma."""
    shown = titles[:_MAX_NAMED_SLICES]
    if len(titles) > _MAX_NAMED_SLICES:
        shown.append(f"and {len(titles) - _MAX_NAMED_SLICES:,} more")
    return "; ".join(shown)


def slice_count_notes(keys: Sequence[SliceKey], predicate: str) -> list[str]:
    """Return one note such as "2 slices could not be tested: a; b.", or none if there are no slices."""
    if not keys:
        return []
    return [f"{pluralize(len(keys), 'slice')} {predicate}: {join_slice_titles(slice_titles(keys))}."]


def not_clearly_worse(metric: Metric) -> str:
    """Return a clause such as "ROC AUC is not clearly lower"."""
    worse = {True: "lower", False: "higher", None: "different"}[metric.higher_is_better]
    return f"{printable(metric.title)} is not clearly {worse}"


def noun_for_worse(metric: Metric) -> str:
    """Return the word for a change for the worse in the metric, such as "drop"."""
    return {True: "drop", False: "rise", None: "difference"}[metric.higher_is_better]


def approximate_median(values: Iterable[float]) -> str:
    """Return the median to two significant digits, as text such as "about 0.012"."""
    return f"about {float(f'{np.median(list(values)):.2g}'):,.15g}"
