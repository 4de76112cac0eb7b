"""The run behind `evaluate` and `compare`: from files or a frame of predictions to `Results`."""

import inspect
from typing import Any

from streameval.core.spec import Spec
from streameval.evaluation import conclusions, loading
from streameval.evaluation.decisions import decision_sections
from streameval.evaluation.loading import Progress
from streameval.evaluation.model import Model
from streameval.evaluation.options import Options, misuse
from streameval.evaluators.mistakes import Mistakes
from streameval.inputs.slices import component_slices
from streameval.output.results import Results
from streameval.registry.metrics import main_key
from streameval.report import first_report
from streameval.slicing.selection import overall_result
from streameval.slicing.sliced import Sliced
from streameval.statistics.comparison.closed_forms import has_closed_form
from streameval.statistics.comparison.resampled import Resampled

_MISTAKES_PER_LABEL = 10


def evaluate_predictions(
    data: Any,
    options: Options,
    *,
    is_comparison: bool,
    for_page: bool,
    progress: Progress = loading.silent_progress,
) -> Results:
    """Read the rows once, and return all that the options ask for. Every option is checked before the read.

    With `for_page`, it also keeps what a page needs for its intervals and its weak slices.
    """
    if not (options.label or options.value):
        raise misuse("Missing option --label, the column of true labels.")
    if options.worst is not None and options.id is None:
        raise misuse("--worst needs --id, the column that names each row.")
    if options.label_id is not None and not options.labels:
        raise misuse("--label-id needs --labels, the file that has that column.")
    if not (options.labels or (is_comparison and loading.inputs_by_model(data, options))):
        if is_comparison and options.id is not None:
            raise misuse("In a comparison, --id needs --labels, or a file for each model.")
        inputs = loading.open_one_table(data, options, is_comparison=is_comparison)
        return _evaluate(inputs, options, progress, for_page=for_page, lists_worst=options.id is not None)
    if options.id is None:
        subject = "--labels needs" if options.labels else "A file for each model needs"
        raise misuse(f"{subject} --id, the column that says which rows belong together.")
    from streameval.evaluation.label_files import open_join  # This imports DuckDB.

    with open_join(data, options, is_comparison=is_comparison) as inputs:
        return _evaluate(inputs, options, progress, for_page=for_page, lists_worst=options.worst is not None)


def _evaluate(
    inputs: loading.Inputs, options: Options, progress: Progress, *, for_page: bool, lists_worst: bool
) -> Results:
    """Build the accumulators, check the remaining options against them, and read the rows."""
    model, is_comparison = inputs.model, bool(inputs.model.compared)
    spec = loading.spec_of(model)
    conclusions.check_findings_options(options, spec)
    baseline = conclusions.open_baseline(options, spec)
    gate_needs_jackknife = conclusions.gate_needs_jackknife(options, spec, baseline)
    # A page gets findings unasked. They may not change the kind of state that is saved.
    is_for_page_only = options.html is not None and options.save is None
    wants_findings = conclusions.asks_for_findings(options) or is_for_page_only
    if gate_needs_jackknife or (wants_findings and _findings_need_jackknife(spec, options)):
        spec = loading.spec_of(model.with_options(intervals=True))
    accumulator = spec.build()
    conclusions.check_output_options(options, [part.path for part in inputs.parts])
    conclusions.check_requirements(options, overall_result(accumulator), is_comparison=is_comparison)
    decision_sections(accumulator, options)  # With no rows yet, this only checks the options.
    resampled = _page_spec(model, spec).build() if for_page and not spec.has_intervals else None
    worst = _build_mistakes_accumulator(spec, options) if lists_worst else None

    targets = [target for target in (accumulator, resampled, worst) if target is not None]
    notes = inputs.read_into(targets, progress)

    results = Results.of(
        accumulator, source=inputs.name, input_notes=notes, key=options.key, resampled=resampled
    )
    results.columns = _columns_by_role(options, is_comparison=is_comparison)
    results.scores_every_item = not options.labels and options.id is None
    if options.labels or (is_comparison and options.id is not None):
        _drop_slices_of_unmatched_rows(results)
    results.sections = decision_sections(accumulator, options, worst)
    conclusions.add_findings(results, options, resampled if _findings_need_jackknife(spec, options) else None)
    return conclusions.conclude(results, options, baseline)


def _columns_by_role(options: Options, *, is_comparison: bool) -> dict[str, tuple[str, ...]]:
    """Return the columns that a page names. Those of compared models have a sentence of their own."""
    roles = {"labels": options.label}
    if not is_comparison:
        roles |= {"scores": options.score or options.value, "predictions": options.prediction}
    roles["weights"] = () if options.weight is None else (options.weight,)
    return {role: columns for role, columns in roles.items() if columns}


def _drop_slices_of_unmatched_rows(results: Results) -> None:
    """Drop each slice of a missing value that has only skipped rows, whose value a join could not find."""
    if results.slices:
        results.slices = {
            key: result
            for key, result in results.slices.items()
            if first_report(result).get("count") != 0
            or all(value is not None for _, value in component_slices(key))
        }


def _findings_need_jackknife(spec: Spec, options: Options) -> bool:
    """Return whether there are slices or windows to test, on a metric whose variance `spec` cannot give."""
    if spec.has_intervals or not (spec.has_slices or options.reference is not None):
        return False
    empty = spec.evaluator.compute()
    key = options.key or main_key(empty)
    return options.weight is not None or not has_closed_form(spec.evaluator, empty, key)


def _page_spec(model: Model, spec: Spec) -> Spec:
    """Return the description of a second accumulator, which gives a page its intervals in fixed memory."""
    resampled = Spec(model.with_options(exact=False, max_memory=None).evaluator()).wrapped_in(Resampled)
    return resampled.wrapped_in(Sliced) if _findings_need_jackknife(spec, model.options) else resampled


def _build_mistakes_accumulator(spec: Spec, options: Options) -> Mistakes:
    if not (spec.kind and spec.kind.has_mistakes):
        flag = "--worst" if options.labels else "--id"
        raise misuse(f"{flag} needs the scores of a two-class or multiclass model.")
    parameters = inspect.signature(Mistakes).parameters
    shared = {name: value for name, value in spec.settings.items() if name in parameters}
    return Mistakes(options.worst or _MISTAKES_PER_LABEL, **shared)
