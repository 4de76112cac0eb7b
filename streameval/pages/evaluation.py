"""The page of one model: findings, headline figures, charts and tables."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from streameval.inputs.slices import SliceKey
from streameval.pages import parts
from streameval.pages.charts import Charts
from streameval.pages.page import Card, Page, Statement, Table, figure
from streameval.registry.metrics import card_keys, describe, main_key
from streameval.report import Report, interval_text, interval_title, with_intervals
from streameval.statistics.comparison.closed_forms import with_closed_intervals
from streameval.statistics.comparison.resampled import Resampled, first_model
from streameval.statistics.findings.finding import lines_of, sentences_of
from streameval.views.decisions import Section
from streameval.views.evaluation import EvaluationView

Address = Callable[[SliceKey], str]
_TITLES = {
    "BinaryEvaluator": "Two-class evaluation",
    "MulticlassEvaluator": "Multiclass evaluation",
    "MultilabelEvaluator": "Multilabel evaluation",
    "RankingEvaluator": "Ranking evaluation",
    "ConfusionMatrix": "Evaluation of predicted labels",
}
_MOST_CARDS, _MOST_CHARTS = 5, 10
_NO_SEARCH = "No changes or weak slices were looked for. That takes --reference, or --by with --key."


def evaluation_page(
    view: EvaluationView, sources: str, twin: Resampled | None = None, address: Address | None = None
) -> Page:
    """A `twin` that holds the same rows lends its intervals. `address` gives that of a slice's own page."""
    results = view.results
    overall = with_closed_intervals(results.whole, results.overall)
    notes = view.overall_notes()
    if twin is not None:
        overall = with_intervals(overall, (lent := twin.compute()).intervals, 0.95)
        notes += [own for own in lent.notes if own.startswith(("There are no intervals", "The intervals"))]
    key = view.key or (main_key(overall) if overall else "")
    periods, charts = view.periods(), Charts(view, key)
    cards = [_card(view, overall, own, periods) for own in dict.fromkeys([key, *card_keys(overall)]) if own]
    no_search = (
        ("There was no search for findings. " + view.unsought).replace("\n", " ")
        if view.unsought
        else _NO_SEARCH
    )
    return Page(
        _TITLES.get(type(first_model(results.whole)).__name__, "Evaluation"),
        list(parts.scope(view, overall, sources)),
        list(_statements(view, overall, key, charts, address)),
        [no_search] if view.findings is None else view.findings.notes,
        cards[:_MOST_CARDS],
        notes,
        charts.gallery(),
        [parts.all_metrics(overall), *_part_tables(view, address), *map(_decision_table, view.decisions)],
    )


def _decision_table(section: Section) -> Table:
    header = [
        describe(own).title if describe(own).meaning and " " not in own else own.capitalize()
        for own in section.rows[0]
    ]
    return Table(section.title, [header, *section.rows[1:]], [section.remark])


def _part_tables(view: EvaluationView, address: Address | None) -> Iterator[Table]:
    keys = list(view.results.slices or ())
    found = {(own.column, own.value) for leader in view.findings or () for own in (leader, *leader.related)}
    marked = {at for at, key in enumerate(keys) if key in found}
    for kind, table in zip(view.results.tables, parts.part_tables(view), strict=False):
        yield (
            table._replace(links=[*map(address, keys)] if address else (), marked=marked)
            if kind == "slice"
            else table
        )


def _statements(
    view: EvaluationView, overall: Report, key: str, charts: Charts, address: Address | None
) -> Iterator[Statement]:
    for at, finding in enumerate(view.findings or ()):
        claim, *details = sentences_of(finding)
        yield Statement(
            claim,
            "bad",
            " ".join(filter(None, details)),
            charts.of_finding(finding) if at < _MOST_CHARTS else None,
            address((finding.column, finding.value)) if address and finding.column else None,
        )
    if view.findings is not None and not view.findings:
        yield Statement(lines_of(view.findings)[0])
    if view.findings is None and key:
        ends = overall.intervals.get(key, (math.nan, math.nan))
        interval = f" ({interval_title(0.95)} {interval_text(ends)})" if ends[0] < ends[1] else ""
        yield Statement(f"{describe(key).title} is {figure(overall[key])}{interval}.")
    yield from (Statement(own.claim) for own in view.decisions if own.claim)


def _card(view: EvaluationView, overall: Report, key: str, periods: list[Any]) -> Card:
    lines = parts.interval_lines(overall, key) + list(_baseline(view, overall, key))
    before, after = [own[key] for own in periods] or [math.nan] * 2
    if math.isfinite(after - before):
        provisional = ", provisional" * bool(view.provisional)
        lines.append(f"Since the reference: {figure(after)} ({after - before:+z.3f}{provisional})")
    is_found = any(
        (own.key, own.column) == (key, None)
        for leader in view.findings or ()
        for own in (leader, *leader.related)
    )
    return Card(
        describe(key).title,
        figure(overall[key]),
        lines,
        describe(key).meaning,
        "bad" if is_found else "plain",
    )


def _baseline(view: EvaluationView, overall: Report, key: str) -> Iterator[str]:
    """What a model that knows nothing would score, where that is not obvious."""
    prevalence = overall.get("prevalence", math.nan)
    supports = [
        own.get("support", own.get("tp", 0) + own.get("fn", 0))
        for _, own in view.results.tables.get("class", ())
    ]
    if key == "accuracy" and math.isfinite(prevalence):
        what = "nothing" if prevalence < 0.5 else "everything"
        yield f"Flagging {what} scores {figure(max(prevalence, 1 - prevalence))}"
    elif key == "accuracy" and sum(supports):
        yield f"Always guessing the commonest class scores {figure(max(supports) / sum(supports))}"
    elif key in ("average_precision", "precision") and math.isfinite(prevalence):
        yield f"Guessing at random scores {figure(prevalence)}"
    elif key == "log_loss" and overall.get("normalized_entropy", 0) > 0:
        yield f"A constant guess scores {figure(overall[key] / overall['normalized_entropy'])}"
