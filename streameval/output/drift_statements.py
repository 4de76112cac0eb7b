"""The sentences on how far scores have moved. An alarm needs the whole of the PSI's interval behind it."""

import math
from collections.abc import Iterator

from streameval._formatting import format_estimate, interval_text, interval_title
from streameval._text import pluralize, show
from streameval.output.document import Statement, Tone
from streameval.output.results import DriftReference, Results, named_groups
from streameval.registry.metrics import ESTIMATED, describe, main_key
from streameval.report import Report
from streameval.statistics.comparison.jackknife import MIN_RELIABLE_ROWS, MIN_ROWS
from streameval.statistics.findings.finding import join_slice_titles, slice_count_notes
from streameval.statistics.unlabelled.drift import LARGE_PSI, MODERATE_PSI

_SCALE = f"Under {MODERATE_PSI} is usually read as stable, and over {LARGE_PSI} as a large shift."
_GROUP_CLAIMS: dict[Tone, str] = {
    "bad": f"moved a lot (PSI over {LARGE_PSI})",
    "warning": f"clearly moved (PSI over {MODERATE_PSI})",
}


def drift_statements(results: Results, reference: DriftReference) -> list[Statement]:
    """Return how far the scores moved, in all rows and in each group, with the worse news first."""
    overall: Report = results.overall
    if not has_rows_on_both_sides(overall):
        return [Statement("There is nothing to compare, since one side has no rows.", "warning")]
    verdict, alarms = _verdict(overall, reference), list(_group_alarms(results))
    statements = [verdict, *alarms] if verdict.tone == "bad" else [*alarms, verdict]
    new = [key for key, report in (results.slices or {}).items() if not report["reference_rows"]]
    statements += [
        Statement(line, "warning") for line in slice_count_notes(new, "had no rows in the reference")
    ]
    if estimate := estimate_sentence(overall, reference.report, main_key(reference.report)):
        statements.append(Statement(estimate, topic="Without labels"))
    return statements


def has_rows_on_both_sides(drift: Report) -> bool:
    """Return whether a report of drift has both current rows and reference rows."""
    return bool(drift["count"] and drift["reference_rows"])


def how_far_moved(drift: Report) -> str:
    """Return a few words on how far the scores have moved, for a report of drift whose PSI is not nan."""
    psi = drift["psi"]
    low, high = drift.intervals.get("psi", (psi, psi))  # Weighted rows have no interval.
    if low >= LARGE_PSI:
        return "moved a lot"
    if high < MODERATE_PSI:
        return "hardly moved"
    if low == 0:
        return "not clearly moved"
    return "moved a little" if high < LARGE_PSI else "moved"


def drift_tone(drift: Report) -> Tone:
    """Return "bad" for a shift that is surely large, and "warning" for one that is likely to matter."""
    low, high = drift.intervals.get("psi", (math.nan, math.nan))
    if low >= LARGE_PSI and _has_enough_rows(drift):
        return "bad"
    if low >= MODERATE_PSI or (math.isnan(low) and drift["psi"] >= LARGE_PSI):
        return "warning"
    return "good" if high < MODERATE_PSI else "plain"


def has_clearly_moved(drift: Report) -> bool:
    """Return whether a class, a slice or a window is one that the top of the page names."""
    return drift_tone(drift) in _GROUP_CLAIMS and _has_enough_rows(drift)


def psi_text(drift: Report) -> str:
    """Return a clause such as "PSI is 0.312 (95% interval 0.270 to 0.355)"."""
    ends = drift.intervals.get("psi")
    return f"PSI is {drift['psi']:.3f}" + (f" ({interval_title(0.95)} {interval_text(ends)})" if ends else "")


def estimate_sentence(drift: Report, reference: Report, key: str) -> str:
    """Return a sentence on the value of `key` that a report of drift estimates, or "" if it has none."""
    if math.isnan(estimate := drift.get(ESTIMATED + key, math.nan)) or drift["count"] < MIN_ROWS:
        return ""
    low, high = drift.intervals.get(ESTIMATED + key, (math.nan, math.nan))
    interval = f" ({interval_title(0.95)} {interval_text((low, high))})" if low <= high else ""
    value, before = format_estimate(estimate, width=1), format_estimate(reference.get(key, math.nan), width=1)
    return f"{describe(key).title} is estimated at {value}{interval}, against {before} in the reference."


def _has_enough_rows(drift: Report) -> bool:
    """Return whether both sides have enough rows for an alarm. A few are seldom a fair sample."""
    return min(drift["count"], drift["reference_rows"]) >= MIN_RELIABLE_ROWS


def _verdict(drift: Report, reference: DriftReference) -> Statement:
    of_class = ""
    if reference.leading_class is not None:
        of_class = f" The figures of drift are of the class {show(reference.leading_class)}"
        of_class += ", which moved most." if drift["psi"] >= MODERATE_PSI else "."
    if math.isnan(drift["psi"]):
        return Statement(
            "There are too few rows to say whether the scores have moved.", "warning", of_class.strip()
        )
    claim = f"On the whole, the scores have {how_far_moved(drift)} from the reference"
    detail = f"{psi_text(drift)}. {_SCALE}"
    if not _has_enough_rows(drift):
        claim += (
            f", but one side has only {pluralize(int(min(drift['count'], drift['reference_rows'])), 'row')}"
        )
    if "psi" not in drift.intervals:
        detail += " The rows are weighted, so chance is not allowed for."
    return Statement(f"{claim}.", drift_tone(drift), detail + of_class)


def _group_alarms(results: Results) -> Iterator[Statement]:
    """Yield sentences on the classes, slices and windows whose scores have moved, the worst first."""
    for tone, claim in _GROUP_CLAIMS.items():
        for kind, named in named_groups(results).items():
            shifts = {
                name: report["psi"]
                for name, report in named
                if drift_tone(report) == tone and _has_enough_rows(report)
            }
            if shifts and len(named) > 1:
                names = join_slice_titles(sorted(shifts, key=shifts.__getitem__, reverse=True))
                where = f"{len(shifts):,} of {len(named):,} {'classes' if kind == 'class' else f'{kind}s'}"
                yield Statement(f"The scores have {claim} in {where}: {names}.", tone)
