"""The verdict on a model: whether it beats chance, and predicting the mean or the commonest class."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from streameval._cached import cached
from streameval._flags import about_options
from streameval._formatting import interval_text, interval_title, short_estimate, short_number
from streameval._text import pluralize, printable, show
from streameval.core.evaluator import Evaluator, read_state
from streameval.core.spec import Spec
from streameval.evaluators.collection import Collection
from streameval.output.document import Statement, Tone
from streameval.output.results import Results
from streameval.registry.metrics import describe, main_key, size_key
from streameval.report import Report, as_report, with_intervals
from streameval.slicing.selection import all_rows
from streameval.statistics.comparison.chance import (
    CHANCE,
    ClassTests,
    Outcome,
    class_tests,
    correlation_interval,
    outcome_of,
    rules_out_a_useful_model,
)
from streameval.statistics.comparison.closed_forms import with_closed_intervals
from streameval.statistics.comparison.jackknife import MIN_ROWS, Interval
from streameval.statistics.comparison.resampled import models_of

_NO_INTERVAL = math.nan, math.nan
_WORST_FIRST = ["bad", "warning", "plain", "good"]
_BARELY: tuple[str, Tone] = "{model} is barely better than {rival}", "warning"
_MIN_CLASS_RECALL = 0.1  # A threshold that gets less of one class right makes good scores useless.
_CLAIMS: dict[Outcome, tuple[str, Tone]] = {
    "better": ("{model} is clearly better than {rival}", "good"),
    "worse": ("{model} is worse than {rival}", "bad"),
    "same": ("{model} does no better than {rival}", "bad"),
    "unclear": ("These rows do not show that {model} is better than {rival}", "warning"),
    "untested": ("{model} could not be tested against {rival}", "warning"),
}
_INVERTED = (
    "Its output may be inverted: check which class is positive, and which column belongs to which class."
)
_NEEDS_INTERVALS = about_options("For a test, evaluate the rows with --intervals.")


def model_verdicts(results: Results) -> list[Statement]:
    """Return the verdict on each compared model or each member of a collection, the worst first."""
    if results.drift is not None or not results.overall:
        return []
    verdicts = [_verdict(model) for model in _models_of(results)]
    return sorted(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict.tone))


@dataclass
class _Model:
    """One model or output that gets a verdict."""

    name: str | None
    evaluator: Any
    report: Report
    results: Results
    has_units: bool

    @cached
    def classes(self) -> Sequence[Report]:
        """Each class's report against the rest. A two-class model has only its own."""
        if self.report is self.results.overall and self.results.classes:
            return list(self.results.classes.values())
        has_classes = Spec(self.evaluator).has_classes
        return list(self.evaluator.per_class().values()) if has_classes else [self.report]

    @cached
    def has_plain_rows(self) -> bool:
        """Whether the rows are independent and unweighted, as the tests without a jackknife assume."""
        state = read_state(self.evaluator) if isinstance(self.evaluator, Evaluator) else None
        return state is not None and not (self.has_units or getattr(state, "weighted", True))

    def interval(self, key: str) -> Interval:
        """Return a key's 95% interval from the report, or else in closed form, or else nans."""
        report = self.report
        if key not in report.intervals and self.has_plain_rows:
            report = with_closed_intervals(self.evaluator, report, [key])
        return report.intervals.get(key, _NO_INTERVAL)

    def value_text(self, key: str, interval: Interval | None = None) -> str:
        """Return a clause such as "ROC AUC is 0.812 (95% interval 0.790 to 0.833)"."""
        low, high = interval or self.interval(key)
        ends = f" ({interval_title(0.95)} {interval_text((low, high))})" if high - low > 1e-9 else ""
        verb = "are" if describe(key).is_count and describe(key).title.endswith("s") else "is"
        return f"{describe(key).title} {verb} {short_estimate(self.report[key], (low, high))}{ends}"

    def says(self, claim: str, tone: Tone, *details: str, rival: str = "") -> Statement:
        """Return a statement, with this model's name in place of `{model}`."""
        text = claim.format(model=self.name or "the model", rival=rival) + "."
        if self.name not in [*map(printable, self.results.spec.models)]:  # A model's own name keeps its case.
            text = text[0].upper() + text[1:]
        return Statement(text, tone, " ".join(filter(None, details)), topic="Verdict")


def _models_of(results: Results) -> Iterator[_Model]:
    rows = all_rows(results.pooled)
    has_units = results.spec.has_intervals and read_state(cast(Evaluator, rows)).has_units
    for name, evaluator in models_of(rows).items():
        report = results.overall if name is None else results.overall[name]
        if not isinstance(evaluator, Collection):
            yield _Model(name and printable(name), evaluator, report, results, has_units)
            continue
        for member in results.spec.settings["members"]:
            of_member, prefix = evaluator.member(member), f"{member}/"
            intervals = {
                key.removeprefix(prefix): ends
                for key, ends in report.intervals.items()
                if key.startswith(prefix)
            }
            values = with_intervals(as_report(of_member.compute()), intervals, 0.95)
            title = f"the output {show(member)}" + ("" if name is None else f" of {printable(name)}")
            yield _Model(title, of_member, values, results, has_units)


def _verdict(model: _Model) -> Statement:
    report = model.report
    if report.get(size := size_key(report) or "") == 0:
        return model.says(
            f"No {describe(size).title.lower()} have been counted, so {{model}} cannot be judged", "warning"
        )
    if report.get("weight") == 0:
        return model.says("Every row has weight 0, so {model} cannot be judged", "warning")
    if "r2" in report:
        return _of_regression(model)
    if "roc_auc" in report:
        return _of_scores(model)
    if "mcc" in report:
        return _of_predicted_labels(model)
    if "hamming_loss" in report or "roc_auc_macro" in report:
        return _of_many_labels(model)
    if "gauc" in report and (verdict := _of_ranking(model)):
        return verdict
    return _without_a_rival(model)


def _against(model: _Model, rival: str, outcome: Outcome, *details: str) -> Statement:
    """Return the usual sentence for an outcome, with advice where the outcome calls for it."""
    advice = ""
    if outcome == "worse" and rival == "chance":
        advice = _INVERTED
    elif outcome == "untested":
        lacks_jackknife = not model.report.intervals and model.report.get("count", math.inf) >= MIN_ROWS
        advice = _NEEDS_INTERVALS if lacks_jackknife else "There are too few rows, or too few of one class."
    statement = model.says(*_CLAIMS[outcome], *details, rival=rival)
    return statement._replace(detail=statement.detail + " " + advice) if advice else statement


def _by_interval(model: _Model, key: str, *details: str) -> Statement:
    """Return the verdict that the interval of one of the keys in `CHANCE` gives."""
    chance, interval = CHANCE[key], model.interval(key)
    outcome, evidence = outcome_of(interval, chance), f"{model.value_text(key)}, and chance gives {chance:g}."
    if outcome == "better" and rules_out_a_useful_model(interval, chance):
        return model.says(*_BARELY, evidence, *details, rival="chance")
    return _against(model, "chance", outcome, evidence, *details)


def _one_class(model: _Model) -> Statement:
    labels = {0: "No row is positive", 1: "Every row is positive"}
    reason = labels.get(cast(int, model.report.get("prevalence")), "Every row has the same label")
    return model.says(reason + ", so {model} cannot be judged against chance", "warning")


def _of_scores(model: _Model) -> Statement:
    report = model.report
    if math.isnan(report["roc_auc"]):
        return _one_class(model)
    if report.bounds.get("ks", _NO_INTERVAL)[1] == 0 and report["count"] >= MIN_ROWS:
        return _against(model, "chance", "same", "It gives positives and negatives the very same scores.")
    is_better = outcome_of(model.interval("roc_auc"), CHANCE["roc_auc"]) == "better"
    return _by_interval(model, "roc_auc", _poor_threshold(report) if is_better else "")


def _poor_threshold(report: Report) -> str:
    """Return a sentence on a threshold that gives nearly every row one label, which ROC AUC cannot show."""
    if report.get("recall", 1) < _MIN_CLASS_RECALL:
        return f"But at this threshold, its recall is only {short_number(report['recall'])}."
    if report.get("specificity", 1) < _MIN_CLASS_RECALL:
        return f"But at this threshold, its false positive rate is {short_number(report['fpr'])}."
    return ""


def _of_predicted_labels(model: _Model) -> Statement:
    """Hold the accuracy to that of the commonest class. If it falls short, say whether it beats chance."""
    report, rival = model.report, "always guessing the commonest class"
    trivial_model = describe("accuracy").trivial_model
    assert trivial_model is not None
    _, commonest = trivial_model(report, model.classes)
    if not commonest < 1:
        return _one_class(model)
    evidence = f"{model.value_text('accuracy')}, and that guess scores {short_number(commonest)}."
    outcome = outcome_of(model.interval("accuracy"), commonest)
    if outcome == "better":
        if rules_out_a_useful_model(model.interval("accuracy"), commonest):
            return model.says(*_BARELY, evidence, rival=rival)
        return _against(model, rival, outcome, evidence)
    key = "roc_auc_macro" if "roc_auc_macro" in report else "mcc"
    if key == "mcc" and math.isnan(report[key]) and report["count"] >= MIN_ROWS:
        return _against(model, rival, "same", "It predicts the same for every row.", evidence)
    if model.has_plain_rows:
        against_chance = class_tests(model.classes).outcome
    else:
        against_chance = outcome_of(model.interval(key), CHANCE[key])
    of_chance = f"{model.value_text(key, _NO_INTERVAL)}, and chance gives {CHANCE[key]:g}."
    if against_chance == "worse":
        return _against(model, "chance", "worse", of_chance)
    if against_chance == "better":
        shortfall = "is below" if outcome == "worse" else "is not clearly above"
        claim = "{model} beats chance, but its accuracy " + shortfall + " that of {rival}"
        return model.says(claim, "warning", evidence, of_chance, rival=rival)
    if outcome == "unclear" and against_chance == "same":
        outcome = "same"
    return _against(model, rival, outcome, evidence)


def _of_many_labels(model: _Model) -> Statement:
    report = model.report
    value = f"{model.value_text(main_key(report))}."
    if not model.has_plain_rows:
        if not math.isnan(report.get("roc_auc_macro", math.nan)):
            return _by_interval(model, "roc_auc_macro")
        return _without_a_rival(model, "It was not tested against chance, which takes independent rows.")
    tests = class_tests(model.classes)
    if not tests.tested:
        return model.says("No label has both positives and negatives, so {model} cannot be judged", "warning")
    if tests.outcome != "better":
        return _against(model, "chance", tests.outcome, value)
    tone: Tone = "warning" if tests.worse or 2 * tests.better <= tests.tested else "good"
    inverted = f"It is worse than chance on {pluralize(tests.worse, 'label')}." if tests.worse else ""
    return model.says(
        "{model} is clearly better than chance on " + _labels_text(tests), tone, value, inverted
    )


def _labels_text(tests: ClassTests) -> str:
    if tests.better == tests.tested:
        return "every label that could be tested"
    return f"{tests.better:,} of the {tests.tested:,} labels that could be tested"


def _of_regression(model: _Model) -> Statement:
    """Test the correlation, which no model that beats the mean lacks, and then look at R²."""
    report, rival = model.report, "predicting the mean"
    if math.isnan(report["r2"]):
        claim = "Every target is the same, so {model} cannot be judged against {rival}"
        return model.says(claim, "warning", f"{model.value_text('mae')}.", rival=rival)
    errors, of_mean = f"{model.value_text('mae')}.", f"{model.value_text('r2')}, and {rival} gives 0."
    if math.isnan(report["pearson"]) and report["count"] >= MIN_ROWS:
        return _against(model, rival, "same", "Every prediction is the same.", of_mean)
    interval = model.interval("pearson")
    if model.has_plain_rows:
        interval = correlation_interval(report["pearson"], report["count"])
    outcome = outcome_of(interval, CHANCE["pearson"])
    correlation = f"{model.value_text('pearson', interval)}."
    if outcome == "worse":
        claim = "{model} is inverted: its predictions fall as the targets rise"
        return model.says(claim, "bad", correlation, of_mean)
    if outcome != "better":
        return _against(
            model, rival, "same" if model.interval("r2")[1] < 0 else outcome, of_mean, correlation
        )
    low, high = model.interval("r2")
    if report["r2"] > 0 and rules_out_a_useful_model(interval, CHANCE["pearson"]):
        return model.says(*_BARELY, of_mean, correlation, rival=rival if low > 0 else "chance")
    if low > 0:
        return _against(model, rival, "better", of_mean, errors)
    if report["r2"] > 0:
        return _against(model, "chance", "better", correlation, of_mean)
    claim = "{model} follows the targets, but in these rows it does no better than {rival}"
    advice = "Check the scale and the bias of its predictions."
    return model.says(claim, "warning" if high > 0 else "bad", of_mean, correlation, advice, rival=rival)


def _of_ranking(model: _Model) -> Statement | None:
    """Test the order within each query, if that can say anything.

    A relevant item that was not retrieved counts as last, so a good retriever may have a low group AUC.
    """
    outcome = outcome_of(model.interval("gauc"), CHANCE["gauc"])
    if outcome == "untested" or not (outcome == "better" or model.results.scores_every_item):
        return None
    verdict = _by_interval(model, "gauc", f"{model.value_text(main_key(model.report))}.")
    inverted = "Its scores may be inverted: a higher score must mean a better item."
    return verdict._replace(detail=verdict.detail.replace(_INVERTED, inverted))


def _without_a_rival(model: _Model, *details: str) -> Statement:
    """Return the leading value of a model for which chance has no known score."""
    report, results = model.report, model.results
    key = results.key if results.key and results.key in report else main_key(report)
    if report.get("entities") == 0:
        return model.says("The labels hold no entity, so {model} cannot be judged", "warning")
    if report.get("entities") and report["f1_micro"] == 0:
        return model.says("{model} finds none of the entities", "bad", f"{model.value_text('f1_micro')}.")
    if "queries" in report and report[main_key(report)] == 0:
        claim = "{model} ranks no relevant item high enough to count"
        return model.says(claim, "bad", f"{model.value_text(main_key(report))}.")
    text = model.value_text(key) if isinstance(report[key], int | float) else f"{key} is {report[key]}"
    claim = f"{text} for {model.name}." if model.name else f"{text}."
    metric = Spec(model.evaluator).describe(key)
    meaning = metric.meaning
    if metric.has_direction_of_scores:
        meaning = {True: "Higher is better.", False: "Lower is better.", None: ""}[metric.higher_is_better]
    return Statement(claim, detail=" ".join([meaning, *details]).strip(), topic="Result")
