"""The page of a comparison: the verdicts, and each difference with its interval."""

from collections.abc import Iterator
from functools import partial

from streameval import plots
from streameval.pages import parts
from streameval.pages.page import Card, Page, Statement, Table, figure
from streameval.pages.pictures import HOW_TO_READ, Plan, calibration, drawn, height_for
from streameval.registry.metrics import card_keys, describe
from streameval.report import interval_text, interval_title, rounded
from streameval.statistics.comparison.differences import (
    Comparison,
    Difference,
    cells_of,
    differences_of,
    uneven_skips,
    verdicts_of,
)
from streameval.statistics.comparison.sliced import ADJUSTED, part_cells
from streameval.views.comparison import ComparisonView

_TONES = {"better": "good", "worse": "bad"}
_MOST_KEYS = 5
_UNCLEAR = '"Unclear" does not mean equal. The true difference may lie anywhere in its interval.'


def comparison_page(view: ComparisonView, sources: str) -> Page:
    overall: Comparison = view.results.overall
    baseline, first = next(iter(overall.items()))
    leading = differences_of(overall, view.key) if verdicts_of(overall) else []
    keys = dict.fromkeys(
        [*(own.key for own in leading), *(key for key in card_keys(first) if key in first.intervals)]
    )
    header, *rows = cells_of(overall)
    tables = [Table("All metrics", [header, *([describe(key).title, *rest] for key, *rest in rows)])]
    for kind, named in view.results.tables.items():
        notes = [ADJUSTED, *parts.part_notes(named, view.overall_notes())]
        tables.append(
            Table(
                f"By {kind} ({len(named):,})", part_cells(parts.heading(view, kind), named, view.key), notes
            )
        )
    return Page(
        "Comparison of models",
        [*parts.scope(view, first, sources), f"The baseline is {baseline}."],
        [Statement(line, "bad") for line in uneven_skips(overall)]
        + [Statement(str(own), _TONES.get(own.verdict, "plain")) for own in leading]
        + [Statement(own, "bad") for own in view.exceptions()],
        [_UNCLEAR] * any(own.verdict == "unclear" for own in leading),
        [_card(overall, own) for key in list(keys)[:_MOST_KEYS] for own in differences_of(overall, key)],
        view.overall_notes(),
        drawn(_plans(view)) if leading else [],
        tables,
    )


def _card(overall: Comparison, own: Difference) -> Card:
    lines = [
        f"{interval_title(own.level)}: {interval_text((own.low, own.high), '+')}",
        *(f"{name}: {figure(overall[name][own.key], 4)}" for name in (own.model, own.baseline)),
    ]
    value = f"{rounded(own.value, own.high - own.low, '+')} {own.verdict}"
    return Card(
        describe(own.key).title, value, lines, describe(own.key).meaning, _TONES.get(own.verdict, "plain")
    )


def _plans(view: ComparisonView) -> Iterator[Plan]:
    results = view.results
    yield Plan(
        partial(plots.differences, results.whole), "A line that stays clear of 0 is a clear difference."
    )
    for plot in (plots.roc, plots.pr, calibration):
        yield Plan(partial(plot, results.whole), HOW_TO_READ[plot])
    if results.windows:
        yield Plan(
            partial(plots.over_time, results.accumulator, key=view.key),
            "The band is each window's 95% interval.",
        )
    if named := results.tables.get("slice"):
        caption = "Each line is a slice's 95% interval. The dotted line is all rows."
        yield Plan(partial(plots.by_slice, results.accumulator, key=view.key), caption, height_for(named))
