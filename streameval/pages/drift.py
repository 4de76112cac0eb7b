"""The page of drift: how far the scores moved, and the estimated metrics."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from streameval.pages import parts
from streameval.pages.page import Card, Page, Statement, figure
from streameval.pages.pictures import Plan, drawn, height_for
from streameval.plots.canvas import GUIDE
from streameval.plots.distributions import shift
from streameval.plots.parts import dots, timeline
from streameval.registry.metrics import ESTIMATED, card_keys, describe, main_key
from streameval.statistics.unlabelled.drift import MUCH_PSI
from streameval.statistics.unlabelled.estimate import BLIND_SPOT
from streameval.views.drift import DriftView

_MOST_ESTIMATES = 4


def drift_page(view: DriftView, sources: str, reference: str) -> Page:
    overall, before, notes = view.results.overall, view.before, view.overall_notes()
    shown = [ESTIMATED + key for key in card_keys(before) if ESTIMATED + key in overall][:_MOST_ESTIMATES]
    alarms = view.alarms() + view.opening()[: (overall["psi"] >= MUCH_PSI) * (1 + bool(view.results.leader))]
    return Page(
        "Drift of the scores",
        [*parts.scope(view, overall, sources), f"The reference is {before['count']:,} rows of {reference}."],
        [Statement(own, "bad" if own in alarms else "plain") for own in view.opening()],
        [note for note in notes if note == BLIND_SPOT],
        [_card(view, key) for key in ("psi", *(shown or ("mean", "p50", "p99")))],
        [note for note in notes if note != BLIND_SPOT],
        drawn(_plans(view)),
        [parts.all_metrics(overall), *parts.part_tables(view), parts.all_metrics(before, "The reference")],
    )


def _card(view: DriftView, key: str) -> Card:
    overall, before = view.results.overall, view.before.get(key.removeprefix(ESTIMATED), math.nan)
    lines = parts.interval_lines(overall, key)
    if math.isfinite(change := overall[key] - before):
        lines.append(f"{change:+z.3f} from the reference's {figure(before)}")
    return Card(describe(key).title, figure(overall[key]), lines, describe(key).meaning)


def _plans(view: DriftView) -> Iterator[Plan]:
    results = view.results
    yield Plan(partial(shift, results.before, results.whole), "Where the scores lay, and where they lie now.")
    lines = {"psi": (MUCH_PSI, "the usual mark of a large shift")}
    if (key := main_key(results.overall)).startswith(ESTIMATED):
        lines[key] = view.before[key.removeprefix(ESTIMATED)], "the reference's"
    for key, (line, meaning) in lines.items():
        if results.windows:
            yield Plan(partial(_over_time, view, key, line), f"The dotted line is {meaning}.")
        if named := results.tables.get("slice"):
            draw = partial(dots, named, key=key, kind="slice", overall=line)
            yield Plan(draw, f"The dotted line is {meaning}.", height_for(named))


def _over_time(view: DriftView, key: str, line: float, ax: Any) -> Any:
    ax = timeline(view.results.windows or [], ax, key, view.results.zone)
    ax.axhline(line, **GUIDE | {"color": "0.3"})
    return ax
