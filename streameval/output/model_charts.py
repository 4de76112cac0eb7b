"""Chooses the charts that show all the rows of one output, such as its curves and its classes."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from streameval.chart_data.curves import is_ranker
from streameval.chart_data.distributions import score_histograms
from streameval.chart_data.groups import extremes, values_of
from streameval.core.accumulator import Accumulator
from streameval.core.spec import Spec
from streameval.evaluators.mean import Mean
from streameval.output.vega import confusion, curves, distributions, rows
from streameval.output.vega.chart import Chart, Specification, lazy_chart
from streameval.output.vega.curves import Models
from streameval.output.vega.rows import MAX_DOTS, Dot, Level
from streameval.registry.metrics import class_key, describe
from streameval.report import Report


def output_charts(
    template: Accumulator, models: Callable[[], Models], classes: Mapping[Any, Report] | None = None
) -> Iterator[Chart]:
    """Yield the charts of one output. Every kind is tried, and builds only for a model that it suits.

    Args:
        template: An empty evaluator of the output.
        models: Gives the evaluator of each model, with all the rows.
        classes: Each class's report, if those have been computed already.
    """

    def of_each(build: Callable[[Models], Specification | None]) -> Specification | None:
        return build(models())

    def of_one(build: Callable[[Any], Specification | None]) -> Specification | None:
        return build(found[None]) if None in (found := models()) else None

    tradeoff = "What finding more costs in precision. Nearer the top right is better."
    if is_ranker(template):
        caption = "A longer list finds more, and usually holds more noise."
        yield lazy_chart("By length of the list", caption, of_one, curves.by_cutoff)
        yield lazy_chart("Precision and recall", tradeoff, of_each, curves.ranker_curves)
        return
    caption = "Positives found against false alarms. The top left is best; the dotted line is chance."
    yield lazy_chart("ROC curve", caption, of_each, partial(curves.classifier_curves, area="roc_auc"))
    precision_recall = partial(curves.classifier_curves, area="average_precision")
    yield lazy_chart("Precision and recall", tradeoff, of_each, precision_recall)
    caption = "Rows are the truth, and columns the prediction. The shade is the share of the true class."
    yield lazy_chart("Confusion matrix", caption, of_one, confusion.matrix)
    caption = "Each bar is a true class → what it was taken for, with the share of that true class."
    yield lazy_chart("Commonest mistakes", caption, of_one, confusion.commonest_mistakes)
    caption = "On the dotted line, probabilities mean what they say. Larger dots hold more rows."
    yield lazy_chart("Calibration", caption, of_each, distributions.calibration)
    caption = "Where the scores lie. The less two classes overlap, the better."
    yield lazy_chart("Scores", caption, of_one, _scores_of)
    caption = "What flagging every score from a threshold up would give."
    yield lazy_chart("Choosing a threshold", caption, of_one, curves.by_threshold)
    caption = "The height is the share of the rows at or below a value. The median is at 50%."
    title = "Scores" if isinstance(template, Mean) else "Absolute errors"
    yield lazy_chart(title, caption, of_each, distributions.cumulative)
    if Spec(template).has_classes:
        caption = "The dotted line is the macro average. Small classes stray furthest by chance."
        title = f"{describe(_key_of(classes)).title} by class" if classes else "By class"
        yield lazy_chart(title, caption, of_one, partial(_classes_of, known=classes))


def class_dots(classes: Mapping[Any, Report], key: str, level: Level) -> Specification:
    """Return a dot for each class, or of many for the extremes, with the worst first."""
    labels, reports = list(classes), list(classes.values())
    values = values_of(reports, key).tolist()
    shown, remark = extremes(values, MAX_DOTS)
    if describe(key).higher_is_better is False:
        shown.reverse()
    return rows.dots([Dot(str(labels[index]), reports[index]) for index in shown], key, level, remark, values)


def _scores_of(evaluator: Accumulator) -> Specification:
    return distributions.histograms(score_histograms(evaluator))


def _classes_of(evaluator: Any, known: Mapping[Any, Report] | None) -> Specification | None:
    if not (classes := known or evaluator.per_class()):
        return None
    key = _key_of(classes)
    return class_dots(classes, key, Level("Macro average", evaluator.compute().get(f"{key}_macro", math.nan)))


def _key_of(classes: Mapping[Any, Report]) -> str:
    return class_key(next(iter(classes.values())))
