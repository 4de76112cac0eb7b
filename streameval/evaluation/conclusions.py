"""The steps that all runs share: checking options before the read, and findings and outputs after it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from streameval._flags import flag_or_keyword
from streameval._text import join_with_and, show
from streameval.core.accumulator import Accumulator
from streameval.core.columns import did_you_mean
from streameval.core.spec import Spec
from streameval.errors import Error, InputError, message_of
from streameval.evaluation.decisions import threshold_goal
from streameval.evaluation.options import Options, invalid, misuse
from streameval.evaluation.requirements import Requirement, check_all
from streameval.output.results import Check, ReferencePeriod, Results
from streameval.registry.metrics import describe
from streameval.report import Result, first_report
from streameval.slicing.timeline import timeline_of
from streameval.statistics.findings.changes import CHANGE_ALPHA, changes
from streameval.statistics.findings.finding import Findings, is_tested
from streameval.statistics.findings.variance import keys_to_test
from streameval.statistics.findings.weak_slices import WEAK_SLICE_ALPHA, weak_slices


def asks_for_findings(options: Options) -> bool:
    """Return whether findings were asked for. If not, they are sought only where no jackknife is needed."""
    return any(
        map(options.is_given, ("key", "reference", "fail_on_findings", "cross", "alpha", "min_effect"))
    )


def check_findings_options(options: Options, spec: Spec) -> None:
    """Refuse, before any row is read, a search for findings that this accumulator cannot support."""
    if spec.models and (options.reference is not None or options.fail_on_findings):
        raise misuse("Findings are about one model. To check a comparison, use --require.")
    if options.reference is not None:
        if (timeline := timeline_of(spec.build())) is None:
            example = flag_or_keyword("--time created --window 1d", 'time="created", window="1d"')
            raise misuse("--reference needs windows, as ", example + " gives.")
        timeline.reference_range(options.reference)
    elif options.fail_on_findings and not spec.has_slices:
        raise misuse("--fail-on-findings needs --by or --reference.")
    elif (options.is_given("alpha") or options.is_given("min_effect")) and not spec.has_slices:
        raise misuse("--alpha and --min-effect need --by or --reference.")
    if options.key is not None:
        if not (spec.models or spec.has_windows or spec.has_slices):
            raise invalid("--key", "it applies only to models, slices and windows.")
        if options.key not in (keys := keys_to_test(spec)):
            advice = did_you_mean(options.key, keys) or f"Use one of {join_with_and(keys, 60)}."
            raise invalid("--key", f"there is no metric {show(options.key)} to test. {advice}")


def check_output_options(
    options: Options, inputs: Sequence[Path], *, may_save_over_input: bool = False
) -> None:
    """Refuse, before any row is read, an output that could not be written or would destroy an input."""
    outputs = {"--save": None if may_save_over_input else options.save, "--html": options.html}
    for flag, output in outputs.items():
        if output and output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise invalid(flag, "it would overwrite an input file.")
    if options.html is not None:
        if options.save is not None and options.html.resolve() == options.save.resolve():
            raise invalid("--html", "it would overwrite the state.")
        import streameval.output.html  # noqa: F401  This fails now if the plot extra is missing.


def check_requirements(options: Options, empty: Result, *, is_comparison: bool) -> None:
    """Refuse a requirement that could not be tested, given `empty`, the result of no rows."""
    seeks_threshold = bool(threshold_goal(options))
    for requirement in map(Requirement.parse, options.require):
        if seeks_threshold and describe(requirement.key).from_predicted_labels:
            raise misuse(
                f"--require would test {requirement.key} at --threshold, and not at the best threshold. "
                "Find that first, and pass it as --threshold."
            )
        requirement.require_key_in(first_report(empty), is_comparison=is_comparison)


def add_findings(results: Results, options: Options, source: Accumulator | None = None) -> None:
    """Look for changes since the reference, or else for weak slices, in `source` or `results.accumulator`.

    If a search that was asked for fails, the results say why, since they are still worth having.
    """
    results.findings_requested = asks_for_findings(options)
    if results.spec.models:
        return
    try:
        if options.reference is not None:
            alpha = CHANGE_ALPHA if options.alpha is None else options.alpha
            results.findings = changes(
                results.accumulator, options.reference, options.key, None, alpha, options.min_effect
            )
            results.reference = _reference_period(results.accumulator, options.reference)
        elif results.spec.has_slices:
            alpha = WEAK_SLICE_ALPHA if options.alpha is None else options.alpha
            results.findings = weak_slices(
                source or results.accumulator, options.key, alpha, options.min_effect
            )
    except Error as error:
        if results.findings_requested:
            results.findings_error = message_of(error)


def conclude(results: Results, options: Options) -> Results:
    """Give the results their title and the outcome of every check, and return them."""
    checks = check_all([*map(Requirement.parse, options.require)], results)
    if options.fail_on_findings and results.findings_error is None:
        checks.append(_no_findings_check(results.findings))
    results.checks = [*checks, *(check for section in results.sections for check in section.checks)]
    results.title = options.title
    return results


def conclude_on_settled(results: Results, options: Options, settled: Callable[[], Results]) -> Results:
    """Like `conclude`, but hold only a monitor's `settled` results to the requirements."""
    conclude(results, replace(options, require=()))
    if not options.require:
        return results
    try:
        judged = settled()
        count = first_report(judged.overall).get("count")
    except InputError:  # Two versions have no settled row in common.
        count = 0
    if count == 0:
        checks: Sequence[Check] = [
            Check(False, "a requirement judges only settled rows, and there are none.")
        ]
    else:
        checks = conclude(judged, Options(require=options.require)).checks
    if count and count != first_report(results.overall)["count"]:
        note = f"The requirements are judged on the {count:,} rows that are no longer provisional."
        results.input_notes = [*results.input_notes, note]
    results.checks = [*checks, *results.checks]
    return results


def write_outputs(results: Results, options: Options) -> None:
    """Save the state and write the page, if the options name files for them."""
    if options.save is not None:
        results.accumulator.save(options.save)
    if options.html is not None:
        results.to_html(options.html)


def _no_findings_check(findings: Findings | None) -> Check:
    """Return the outcome of `--fail-on-findings`, which also fails if nothing could be tested."""
    if findings is None or not is_tested(findings):
        return Check(False, "there are too few rows to look for findings.")
    reason = "there is 1 finding." if len(findings) == 1 else f"there are {len(findings):,} findings."
    return Check(not findings, reason)


def _reference_period(accumulator: Accumulator, reference: object) -> ReferencePeriod:
    """Return the reference's start and end, with the reports of the rows in it and after it."""
    timeline = timeline_of(accumulator)
    assert timeline is not None
    first, stop = timeline.reference_range(reference)
    start, end = timeline.task.grid.start_datetime(first), timeline.task.grid.start_datetime(stop)
    during, since = timeline.accumulator_between(first, stop), timeline.accumulator_between(stop, None)
    return ReferencePeriod(start, end, during.compute(), since.compute())
