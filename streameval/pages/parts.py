"""The sentences and tables that every kind of page has."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from streameval._text import in_words, show
from streameval.core.accumulator import settings_of
from streameval.inputs.times import period_text
from streameval.pages.page import Table, figure
from streameval.registry.metrics import describe, headline_keys, main_key, size_key
from streameval.report import Report, cells, header_of, interval_text, interval_title
from streameval.statistics.comparison.resampled import first_model
from streameval.statistics.comparison.sliced import all_notes
from streameval.views.view import View

_MOST_NOTES = 10
_ONE = {"rows": "row", "queries": "query"}


def amount(overall: Report) -> str:
    if (size := size_key(overall)) is None:
        return "Results"
    what = describe(size).title.lower()
    return f"{overall[size]:,} {_ONE.get(what, what) if overall[size] == 1 else what}"


def scope(view: View, overall: Report, sources: str) -> Iterator[str]:
    settings, windows = settings_of(first_model(view.results.whole)), view.results.windows
    when = f", in windows {period_text(windows[0].start, windows[-1].end)}" if windows else ""
    yield f"{amount(overall)} of {sources}{when}."
    if overall.get("skipped"):
        yield f"{overall['skipped']:,} more had a missing value, and were left out."
    if settings.get("pos_label") is not None:
        yield f"The positive class is {show(settings['pos_label'])}."
    if math.isfinite(overall.get("prevalence", math.nan)):
        yield f"Positives are {100 * overall['prevalence']:.3g}% of the total."
    if isinstance(settings.get("threshold"), list):
        yield "Each label has a threshold of its own."
    elif settings.get("threshold") is not None:
        yield f"A score of {settings['threshold']:g} or more is flagged as positive."


def interval_lines(report: Report, key: str) -> list[str]:
    low, high = ends = report.intervals.get(key, (math.nan, math.nan))
    return [f"{interval_title(0.95)}: {interval_text(ends)}"] if low < high else []


def all_metrics(report: Report, title: str = "All metrics") -> Table:
    header = [*(own.capitalize() for own in header_of(report)), "Meaning", "Key"]
    rows = [
        [
            describe(key).title,
            value.replace("nan", "undefined"),
            *interval,
            bounds if key in report.bounds else "",
            describe(key).meaning,
            key,
        ]
        for key, value, *interval, bounds in cells(report)
    ]
    binned = "Close scores were grouped to save memory. The exact value lies within the bounds."
    is_binned = any(low < high for low, high in report.bounds.values())
    return Table(title, [header, *rows], [binned] * is_binned, [len(header) - 2, len(header) - 1])


def part_tables(view: View) -> Iterator[Table]:
    for kind, named in view.results.tables.items():
        if named:
            keys = headline_keys(named[0][1])
            keys += [view.key] if view.key and view.key in named[0][1] and view.key not in keys else []
            rows = [[heading(view, kind), *(describe(key).title for key in keys)]]
            rows += [[name, *(figure(own.get(key, math.nan), 4) for key in keys)] for name, own in named]
            if any(main_key(keys) in own.intervals for _, own in named):
                ends = (interval_text(own.intervals.get(main_key(keys))) for _, own in named)
                for row, text in zip(rows, [interval_title(0.95), *ends], strict=True):
                    row.insert(keys.index(main_key(keys)) + 2, text)
            yield Table(f"By {kind} ({len(named):,})", rows, part_notes(named, view.overall_notes()))


def heading(view: View, kind: str) -> str:
    return f"Window start ({view.results.zone})" if kind == "window" else kind.capitalize()


def part_notes(named: Sequence[tuple[str, Any]], said: list[str]) -> list[str]:
    places: dict[str, list[str]] = {}
    for name, result in named:
        for note in all_notes(result):
            places.setdefault(note, []).append(name)
    notes = [f"{in_words(names, 3)}: " + note for note, names in places.items() if note not in said]
    more = f"There are {len(notes) - _MOST_NOTES:,} more notes like these."
    return notes[:_MOST_NOTES] + [more] * (len(notes) > _MOST_NOTES)
