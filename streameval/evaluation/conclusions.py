"""The steps that all runs share: checking options before the read, and findings and outputs after it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from streameval._flags import about_options, flag_or_keyword
from streameval._text import join_with_and, printable, show
from streameval.core.accumulator import Accumulator
from streameval.core.columns import did_you_mean
from streameval.core.spec import Spec
from streameval.errors import Error, InputError, message_of
from streameval.evaluation.baseline import Baseline
from streameval.evaluation.decisions import threshold_goal
from streameval.evaluation.gate import check_all
from streameval.evaluation.options import Options, invalid, misuse
from streameval.evaluation.requirements import Requirement, refuse_reversed
from streameval.evaluation.unpaired import Sample
from streameval.output.results import Check, ReferencePeriod, Results
from streameval.registry.metrics import describe, main_key
from streameval.report import Report, Result, first_report
from streameval.slicing.slice_names import slice_labels
from streameval.slicing.timeline import timeline_of
from streameval.statistics.comparison.closed_forms import has_closed_form
from streameval.statistics.comparison.jackknife import testable_keys
from streameval.statistics.findings.changes import CHANGE_ALPHA, changes
from streameval.statistics.findings.finding import is_tested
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
        if not (spec.models or spec.has_windows or spec.has_slices or options.baseline is not None):
            raise invalid("--key", "it applies only to models, slices and windows.")
        if options.key not in (keys := keys_to_test(spec)):
            advice = did_you_mean(options.key, keys) or f"Use one of {join_with_and(keys, 60)}."
            raise invalid("--key", f"there is no metric {show(options.key)} to test. {advice}")


def check_output_options(
    options: Options, inputs: Sequence[Path], *, may_save_over_input: bool = False
) -> None:
    """Refuse, before any row is read, an output that could not be written or would destroy an input."""
    outputs = {"--save": options.save, "--html": options.html, "--markdown": options.markdown}
    written: dict[Path, str] = {}
    for flag, output in outputs.items():
        if output is None:
            continue
        if _is_among(output, inputs) and not (may_save_over_input and flag == "--save"):
            raise invalid(flag, "it would overwrite an input file.")
        if isinstance(options.baseline, Path) and _is_among(output, [options.baseline]):
            problem = "it would overwrite the baseline, even if this release fails."
            raise invalid(flag, f"{problem} Write another file, and copy that once the release has passed.")
        if (earlier := written.setdefault(output.resolve(), flag)) != flag:
            raise invalid(flag, f"it would overwrite the {'state' if earlier == '--save' else 'page'}.")
    if options.html is not None:
        import streameval.output.html  # noqa: F401  This fails now if the html extra is missing.


def check_requirements(options: Options, empty: Result, *, is_comparison: bool) -> None:
    """Refuse a requirement that could not be tested, given `empty`, the result of no rows."""
    seeks_threshold, report = bool(threshold_goal(options)), first_report(empty)
    for requirement in _requirements(options, report):
        if seeks_threshold and describe(requirement.metric).from_predicted_labels:
            raise misuse(
                f"--require would test {requirement.key} at --threshold, and not at the best threshold. "
                "Find that first, and pass it as --threshold."
            )
        has_baseline = options.baseline is not None
        requirement.require_key_in(report, is_comparison=is_comparison, has_baseline=has_baseline)
        if (
            _reads_rows(options)
            and requirement.names_slices
            and not any(map(requirement.covers_column, _columns(options)))
        ):
            problem = f"there are no slices of {show(requirement.scope[0])}. "
            raise invalid("--require", problem + about_options("Name the column in --by or --ranges."))
    refuse_reversed(_requirements(options, report))


def open_baseline(options: Options, spec: Spec) -> Baseline | None:
    """Return any baseline, or refuse one with which the requirements could not be tested."""
    if options.baseline is None:
        return None
    baseline, report = Baseline(options.baseline, spec), _empty_report(spec)
    saved_columns = {column for column, _ in baseline.slices}
    for requirement in _requirements(options, report):
        requirement.require_key_in(report, is_comparison=False, has_baseline=True)
        if requirement.is_difference:
            baseline.require_testable(requirement.metric)
            for column in filter(requirement.covers_column, _columns(options)):
                if column not in saved_columns:
                    raise InputError(
                        f"The baseline has no slices of {show(column)}.\nSave it again with them, or write "
                        f"overall/{printable(requirement.key)} to test only all rows together."
                    )
            if _reads_rows(options):
                baseline.require_columns_in(_columns(options), requirement)
    return baseline


def gate_needs_jackknife(options: Options, spec: Spec, baseline: Baseline | None) -> bool:
    """Return whether the baseline or a requirement on slices needs a variance that `spec` cannot give."""
    if spec.has_intervals:
        return False
    if baseline is not None and baseline.spec.has_intervals:
        return True
    report = _empty_report(spec)
    return any(
        options.weight is not None or not has_closed_form(spec.evaluator, report, requirement.key)
        for requirement in _requirements(options, report)
        if requirement.names_slices and requirement.key in testable_keys(report)
    )


def add_findings(results: Results, options: Options, source: Accumulator | None = None) -> None:
    """Look for weak slices in `source` or `results.accumulator`, and for changes since any reference.

    If a search that was asked for fails, the results say why, since they are still worth having.
    """
    results.findings_requested = asks_for_findings(options)
    if results.spec.models:
        return
    if results.spec.has_slices:
        alpha = WEAK_SLICE_ALPHA if options.alpha is None else options.alpha
        try:
            results.weak_slices = weak_slices(
                source or results.accumulator, options.key, alpha, options.min_effect
            )
        except Error as error:
            if results.findings_requested and options.reference is None:
                results.findings_error = message_of(error)
    if options.reference is None:
        results.findings = results.weak_slices
        return
    try:
        alpha = CHANGE_ALPHA if options.alpha is None else options.alpha
        results.findings = changes(
            results.accumulator, options.reference, options.key, None, alpha, options.min_effect
        )
        results.reference = _reference_period(results.accumulator, options.reference)
    except Error as error:
        results.findings_error = message_of(error)


def conclude(results: Results, options: Options, baseline: Baseline | None = None) -> Results:
    """Give the results their title, their differences from any baseline, and the outcome of every check."""
    requirements, sample = _requirements(options, first_report(results.overall)), Sample(results.accumulator)
    if baseline is not None:
        baseline.require_same_sampling(results)
        if not _reads_rows(options):
            columns = {column for column, _ in slice_labels(results.slices or ())}
            for requirement in requirements:
                baseline.require_columns_in(columns, requirement)
        keys = [requirement.metric for requirement in requirements if requirement.is_difference]
        shown = [*dict.fromkeys(keys)] or [options.key or main_key(results.overall)]
        section = baseline.section(results, sample, shown)
        if not keys:
            note = about_options("The baseline decides nothing, since --require names no delta_ key.")
            section = section._replace(notes=[note, *section.notes])
        results.sections = [section, *results.sections]
    checks = check_all(requirements, results, sample, baseline)
    if options.fail_on_findings and results.findings_error is None:
        checks.append(_no_findings_check(results))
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
    """Save the state and write the page and the Markdown, if the options name files for them."""
    if options.save is not None:
        results.accumulator.save(options.save)
    if options.html is not None:
        results.to_html(options.html)
    if options.markdown is not None:
        results.to_markdown(options.markdown)


def _is_among(output: Path, paths: Sequence[Path]) -> bool:
    return output.exists() and any(path.exists() and output.samefile(path) for path in paths)


def _requirements(options: Options, report: Report) -> list[Requirement]:
    return [Requirement.parse(text, report) for text in options.require]


def _empty_report(spec: Spec) -> Report:
    return first_report(spec.evaluator.compute())


def _reads_rows(options: Options) -> bool:
    """Return whether the options name the slices, as they do not for a saved state or a monitor."""
    return bool(options.label or options.value or options.slice_columns)


def _columns(options: Options) -> list[str]:
    """Return the columns that the options slice by, with each crossed pair as `a,b`."""
    pairs = combinations(sorted(options.slice_columns), 2) if options.cross else ()
    return [*options.slice_columns, *map(",".join, pairs)]


def _no_findings_check(results: Results) -> Check:
    """Return the outcome of `--fail-on-findings`, which also fails if nothing could be tested."""
    if (findings := results.findings) is None or not is_tested(findings):
        return Check(False, "there are too few rows to look for findings.")
    reason = "there is 1 finding." if len(findings) == 1 else f"there are {len(findings):,} findings."
    if results.weak_slices and results.weak_slices is not findings:
        reason += " With a reference, only changes count, and weak slices do not."
    return Check(not findings, reason)


def _reference_period(accumulator: Accumulator, reference: object) -> ReferencePeriod:
    """Return the reference's start and end, with the reports of the rows in it and after it."""
    timeline = timeline_of(accumulator)
    assert timeline is not None
    first, stop = timeline.reference_range(reference)
    start, end = timeline.task.grid.start_datetime(first), timeline.task.grid.start_datetime(stop)
    during, since = timeline.accumulator_between(first, stop), timeline.accumulator_between(stop, None)
    return ReferencePeriod(start, end, during.compute(), since.compute())
