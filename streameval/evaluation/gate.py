"""Tests each requirement on the results, which passes or fails a release.

All rows together must meet a requirement outright. A slice or a saved baseline gives weaker evidence, so
there it fails only if it is clearly violated, or if nothing could be tested.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from streameval._flags import about_options, flag_or_keyword
from streameval._formatting import interval_title
from streameval._text import join_with_and, pluralize, printable
from streameval.core.columns import did_you_mean
from streameval.evaluation.baseline import Baseline
from streameval.evaluation.requirements import ANY, Requirement
from streameval.evaluation.undefined import has_enough_labels, is_mostly_skipped, undefined_text
from streameval.evaluation.unpaired import LEVEL, Sample, ValueWithInterval, narrowed_without_outliers
from streameval.inputs.slices import SliceKey
from streameval.output.results import Check, Results
from streameval.registry.metrics import describe
from streameval.report import Report, first_report
from streameval.slicing import selection
from streameval.slicing.slice_names import slice_labels, slice_names
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.comparison.differences import differences_of, uneven_skips
from streameval.statistics.comparison.jackknife import testable_keys
from streameval.statistics.comparison.resampled import Compared
from streameval.statistics.findings.finding import approximate_median
from streameval.statistics.findings.outliers import can_have_outliers

_MAX_NAMED_SLICES = 5


def check_all(
    requirements: Sequence[Requirement], results: Results, sample: Sample, baseline: Baseline | None
) -> list[Check]:
    """Return each requirement's outcome. A difference also fails if skipped rows could have decided it."""
    limits_skips = any(requirement.key == "skipped" for requirement in requirements)
    tests = (_Test(requirement, results, sample, baseline, limits_skips) for requirement in requirements)
    checks = [check for test in tests for check in test.checks()]
    if any(requirement.key == "skipped" and not requirement.names_slices for requirement in requirements):
        return checks
    overall = first_report(results.overall)
    if requirements and results.spec.models and uneven_skips(results.overall):
        problem = "the models lack different rows, and leaving those out can reverse a comparison. "
    elif (
        any(test.is_difference for test in requirements)
        and baseline
        and baseline.skips_clearly_fewer(overall)
    ):
        problem = "more of the rows were skipped than in the baseline, and that can hide a drop. "
    else:
        return checks
    limit = f'"skipped<={overall["skipped"]}"'
    remedy = "To accept that many, add " + flag_or_keyword(f"--require {limit}.", f"{limit} to `require`.")
    return [Check(False, problem + remedy), *checks]


class _Test:
    """The test of one requirement."""

    def __init__(
        self,
        requirement: Requirement,
        results: Results,
        sample: Sample,
        baseline: Baseline | None,
        limits_skips: bool,
    ) -> None:
        self._limits_skips = limits_skips  # Whether another requirement says how many rows may be skipped.
        self._requirement, self._results, self._sample = requirement, results, sample
        self._key, self._slices = requirement.metric, results.slices or {}
        self._baseline = baseline if requirement.is_difference else None

    def checks(self) -> Iterator[Check]:
        """Yield the outcome in all rows and then in the slices. Each challenger has its own."""
        requirement, results = self._requirement, self._results
        challengers = results.spec.models[1:] if requirement.is_difference else ()
        if requirement.names_slices:
            pass
        elif challengers:
            yield from self._check_paired_differences()
        else:
            yield self._check_against(self._baseline) if self._baseline else self._check_value()
        if requirement.names_slices or (requirement.covers_slices and self._slices):
            yield from map(self._check_slices, challengers or [None])

    def _outcome(self, passed: bool, reason: str, estimate: ValueWithInterval, **details: Any) -> Check:
        details = {"scope": "overall", "low": estimate.low, "high": estimate.high} | details
        return Check(passed, reason, self._requirement.text, estimate.value, details)

    def _check_value(self) -> Check:
        """Pass only if all of the range between the value's error bounds meets it."""
        is_met_by = self._requirement.is_met_by
        value, low, high, _ = estimate = _with_bounds(first_report(self._results.overall), self._key)
        passed = is_met_by(low) and is_met_by(high)
        if is_met_by(low) != is_met_by(high):
            found: str = about_options(f"it lies between {low:.9g} and {high:.9g}. Pass --exact to settle it")
        elif math.isnan(value):
            found = f"it is {undefined_text(first_report(self._results.overall), self._key)}"
        elif is_met_by(float(f"{value:.6g}")) == passed:
            found = f"it is {value:.6g}"
        else:  # Rounding would put the value on the other side of the limit.
            found = f"it is {value!r}"
        return self._outcome(passed, f"{self._requirement.in_words}, and " + found + ".", estimate)

    def _check_paired_differences(self) -> Iterator[Check]:
        """Pass only if the whole confidence interval meets it."""
        requirement = self._requirement
        for difference in differences_of(self._results.overall, self._key):
            estimate = ValueWithInterval(difference.value, difference.low, difference.high)
            found = f"its {interval_title(difference.level)} is {self._interval_text(estimate)}"
            found = found if estimate.has_interval else "it has no interval"
            reason = f"{requirement.in_words}, and for {printable(difference.model)} {found}"
            reason += f". Its value is {self._number(estimate.value)}."
            passed = requirement.is_met_by(estimate.low) and requirement.is_met_by(estimate.high)
            yield self._outcome(passed, reason, estimate, model=difference.model)

    def _check_against(self, baseline: Baseline) -> Check:
        """Pass if some of the unpaired difference's interval meets it."""
        requirement = self._requirement
        (estimate,) = baseline.differences(self._results, self._sample, self._key, [ALL_ROWS]).values()
        reason = f"{requirement.in_words}, and it is {self._number(estimate.value)}"
        if not estimate.has_interval:
            needed = self._sample.measure(self._key)[0].requirement
            return self._outcome(False, f"{reason}. A test takes {needed}, on both sides.", estimate)
        reason += f" ({interval_title(LEVEL)} {self._interval_text(estimate)})"
        if not requirement.is_met_within(estimate.low, estimate.high):
            return self._outcome(False, f"{reason}, which clearly falls short.", estimate)
        if not requirement.is_met_by(estimate.value):
            reason += ", which does not clearly fall short"
        return self._outcome(True, f"{reason}.{self._power_sentence([estimate], '')}", estimate)

    def _check_slices(self, model: str | None) -> Check:
        """Pass if some slices can be tested, and none of them clearly falls short."""
        requirement = self._requirement
        slices = requirement.slices_among(self._slices)
        estimates, is_tested = self._slice_estimates(slices, model)
        names = dict(zip(self._slices, slice_names(self._slices), strict=True))
        tested = {key: estimates[key] for key in slices if estimates[key].has_interval}
        faults = {
            key: fault
            for key in slices
            if key not in tested and (fault := self._fault_of_untested(key, model, estimates[key], is_tested))
        }
        failed = [*faults, *(key for key in tested if self._falls_short(tested[key], is_tested))]
        untested = [key for key in slices if key not in tested and key not in faults]
        # The slice that is furthest on the wrong side of the limit gives the value.
        side = -1 if requirement.sign.startswith("<") else 1
        worst = min(tested, key=lambda key: side * tested[key].value, default=None)

        reason = f"{requirement.in_words} in {self._place_text()}, and "
        subject = "it" if model is None else printable(model)
        problem = self._why_nothing_was_tested(slices, tested)
        if failed:
            failed.sort(key=lambda key: side * tested[key].value if key in tested else -math.inf)
            texts = [faults.get(key) or self._estimate_text(estimates[key], is_tested) for key in failed]
            places = [f"{names[key]} ({text})" for key, text in zip(failed, texts, strict=True)]
            reason += (
                f"{subject} {_falls_short_text(is_tested)} in {join_with_and(places, _MAX_NAMED_SLICES)}."
            )
        elif problem or worst is None:
            reason += problem
        elif len(slices) == 1 and requirement.names_slices:
            reason += f"{'it' if model is None else f'for {printable(model)} it'} is "
            reason += self._estimate_text(tested[worst], is_tested)
            is_met = requirement.is_met_by(tested[worst].value)
            reason += "." if is_met else ", which does not clearly fall short."
        else:
            none, falls = f"none of the {len(tested):,} tested", _falls_short_text(is_tested)
            reason += f"{none} {falls}. " if model is None else f"{subject} {falls} in {none}. "
            reason += f"The {'lowest' if side > 0 else 'highest'} is {self._number(tested[worst].value)}, "
            reason += f"in {names[worst]}."
        passed = not (failed or problem)
        if passed:
            reason += self._power_sentence(
                [*tested.values()], " in a typical slice" if len(tested) > 1 else ""
            )
        elif not requirement.scope:
            reason += f" To test only all rows together, write overall/{printable(requirement.key)}."
        counterparts = self._baseline.counterparts(self._slices) if self._baseline else self._slices
        by_predicate = defaultdict(list)
        for key in untested:
            by_predicate[
                self._why_untested(key, model) if key in counterparts else "had no rows in the baseline"
            ].append(names[key])
        for predicate, listed in by_predicate.items():
            reason += (
                f" {pluralize(len(listed), 'slice')} {predicate}: {join_with_and(listed, _MAX_NAMED_SLICES)}."
            )
        details = {"scope": "slices", "failed": _records(failed), "untested": _records(untested)}
        details |= {} if model is None else {"model": model}
        return self._outcome(
            passed, reason, ValueWithInterval(math.nan) if worst is None else tested[worst], **details
        )

    def _slice_estimates(
        self, slices: list[SliceKey], model: str | None
    ) -> tuple[Mapping[SliceKey, ValueWithInterval], bool]:
        """Return each slice's estimate, and whether it has a confidence interval, and not only its bounds."""
        results = self._results
        if model is not None:
            return self._paired_estimates(slices, model), True
        if self._baseline is not None:
            return self._baseline.differences(results, self._sample, self._key, slices), True
        reports = {key: first_report(self._slices[key]) for key in slices}
        has_states = results.spec.has_slices and results.drift is None and not results.spec.models
        if not (slices and has_states and self._key in testable_keys(results.overall)):
            return {key: _with_bounds(reports[key], self._key) for key in slices}, False
        tested = self._sample.values(self._key, slices, self._requirement.limit)
        return {key: tested.get(key) or ValueWithInterval(reports[key][self._key]) for key in slices}, True

    def _paired_estimates(self, slices: list[SliceKey], model: str) -> dict[SliceKey, ValueWithInterval]:
        """Return a challenger's differences, with Bonferroni's correction wherever it could matter."""

        def estimate(comparison: Any) -> ValueWithInterval:
            difference = comparison.difference(self._key, model)
            return ValueWithInterval(difference.value, difference.low, difference.high)

        estimates = {key: estimate(self._slices[key]) for key in slices}
        tested = [key for key in slices if estimates[key].has_interval]
        # The correction only widens an interval, so a slice that passes without it needs no second look,
        # unless outliers may have widened it.
        has_outliers, is_met_by = can_have_outliers(describe(self._key)), self._requirement.is_met_by
        doubtful = [
            key
            for key in tested
            if self._falls_short(estimates[key], is_tested=True)
            or (has_outliers and not is_met_by(estimates[key].value))
        ]
        if doubtful:
            level = 1 - (1 - LEVEL) / len(tested)
            for key in doubtful:
                compared = cast(Compared, selection.one_slice(self._results.pooled, key))
                estimates[key] = estimate(compared.compute(level=level))
                if has_outliers:
                    estimates[key] = narrowed_without_outliers(
                        estimates[key], compared, self._key, model, level
                    )
        return estimates

    def _falls_short(self, estimate: ValueWithInterval, is_tested: bool) -> bool:
        """Return whether a slice fails. Without a test of chance, all of its bounds must meet the limit."""
        requirement, (value, low, high, _) = self._requirement, estimate
        if not is_tested:
            return not (requirement.is_met_by(low) and requirement.is_met_by(high))
        is_evidence = low < high or value != 0  # Models that agree on every row are none.
        return is_evidence and not requirement.is_met_within(low, high)

    def _report(self, key: SliceKey, model: str | None) -> Report:
        return first_report(self._slices[key]) if model is None else self._slices[key][model]

    def _is_undefined_before(self, key: SliceKey, model: str | None) -> bool:
        """Return whether a difference is from a baseline that has no value in this slice."""
        if self._baseline is not None:
            return math.isnan(self._baseline.value(self._key, self._baseline.counterparts([key]).get(key)))
        return model is not None and math.isnan(first_report(self._slices[key])[self._key])

    def _fault_of_untested(
        self, key: SliceKey, model: str | None, estimate: ValueWithInterval, is_tested: bool
    ) -> str:
        """Return why a slice that has no interval fails. It is empty if the slice only lacks data."""
        report = self._report(key, model)
        if not self._limits_skips and is_mostly_skipped(report, first_report(self._results.overall)):
            return f"{report['skipped']:,} rows were skipped, which leaves too few to test"
        if not has_enough_labels(report, self._key):
            return ""
        if math.isnan(report.get(self._key, math.nan)):
            # A model that flags nothing is no worse than a baseline that flagged nothing.
            is_unchanged = describe(self._key).from_predicted_labels and self._is_undefined_before(key, model)
            return "" if is_unchanged else undefined_text(report, self._key)
        if (
            model is not None
            or not is_tested
            or math.isnan(estimate.value)
            or self._requirement.is_met_by(estimate.value)
        ):
            return ""
        # One row may be all that keeps the value defined. Then the jackknife fails, however large the slice.
        _, measured = self._sample.measure(self._key)
        lacks_variance = measured.has_enough_rows(key) and math.isnan(measured.value(key))
        return f"{self._number(estimate.value)}, and undefined but for a few rows" if lacks_variance else ""

    def _why_untested(self, key: SliceKey, model: str | None) -> str:
        """Return why a slice was not tested and did not fail, as the predicate of a sentence."""
        if has_enough_labels(self._report(key, model), self._key) and self._is_undefined_before(key, model):
            return "had no value in the baseline"
        return "had too little data to test"

    def _why_nothing_was_tested(
        self, slices: list[SliceKey], tested: Mapping[SliceKey, ValueWithInterval]
    ) -> str:
        """Return why the slices, or those of a whole column, give no evidence. It is empty if they do."""
        if not slices:
            paths = ["/".join(label) for label in slice_labels(self._slices)]
            advice = did_you_mean("/".join(self._requirement.scope), paths)
            return f"there is no such slice. {advice}".rstrip()
        if self._baseline is not None:
            shared = self._baseline.counterparts(self._slices)
            columns = dict(zip(slices, (column for column, _ in slice_labels(slices)), strict=True))
            if lacking := {*columns.values()} - {columns[key] for key in slices if key in shared}:
                return (
                    f"the baseline has none of those of {join_with_and([*map(printable, sorted(lacking))])}."
                )
        return "" if tested else "nothing could be tested."

    def _power_sentence(self, estimates: Sequence[ValueWithInterval], place: str) -> str:
        """Return a sentence on how bad a value would have failed, to go after a space. It may be empty."""
        requirement = self._requirement
        if requirement.sign == "==" or math.isnan(estimates[0].detectable):
            return ""
        side = -1 if requirement.sign.startswith(">") else 1
        failing = [requirement.limit + side * estimate.detectable for estimate in estimates]
        if requirement.is_difference and side * requirement.limit >= 0:
            size = approximate_median(map(abs, failing))
            return f" A {'drop' if side < 0 else 'rise'} of {size} would have shown{place}."
        size = approximate_median(estimate.detectable for estimate in estimates)
        return f" A shortfall of {size} would have shown{place}."

    def _place_text(self) -> str:
        """Return the slices that the requirement names, in words."""
        column, value = map(printable, self._requirement.scope or (ANY, ANY))
        if value == ANY:
            return "every slice" if column == ANY else f"every slice of {column}"
        return f"{column} = {value}"

    def _number(self, value: float) -> str:
        return "undefined" if math.isnan(value) else f"{value:{'+' * self._requirement.is_difference}.6g}"

    def _interval_text(self, estimate: ValueWithInterval) -> str:
        return f"{self._number(estimate.low)} to {self._number(estimate.high)}"

    def _estimate_text(self, estimate: ValueWithInterval, is_tested: bool) -> str:
        if not estimate.low < estimate.high:
            return self._number(estimate.value)
        kind = "interval" if is_tested else "bounds"
        return f"{self._number(estimate.value)}, {kind} {self._interval_text(estimate)}"


def _with_bounds(report: Report, key: str) -> ValueWithInterval:
    """Return a key's value, with its error bounds in place of a confidence interval."""
    value = report.get(key, math.nan)
    return ValueWithInterval(value, *report.bounds.get(key, (value, value)))


def _falls_short_text(is_tested: bool) -> str:
    return "clearly falls short" if is_tested else "falls short"


def _records(slices: Sequence[SliceKey]) -> list[dict[str, Any]]:
    return [{"column": column, "value": value} for column, value in slices]
