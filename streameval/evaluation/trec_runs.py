"""The run behind `streameval trec`: from TREC qrels and runs to `Results`."""

from collections.abc import Sequence
from pathlib import Path

from streameval.core.spec import Spec
from streameval.evaluation import conclusions, loading
from streameval.evaluation.options import Options, misuse
from streameval.files.parts import single_file
from streameval.files.trec import TrecPair, compared_runs, fill_runs, trec_template
from streameval.output.results import Results
from streameval.statistics.comparison.resampled import Resampled

_USUAL_CUTOFFS = 5, 10


def evaluate_runs(qrels_path: Path | str, run_paths: Sequence[Path | str], options: Options) -> Results:
    """Evaluate one run, or compare several with the first."""
    qrels, runs = single_file(qrels_path), [*map(single_file, run_paths)]
    paths, is_comparison = [part.path for part in (qrels, *runs)], len(runs) > 1
    if is_comparison and options.per_query:
        raise misuse("--per-query takes one run.")
    evaluator = trec_template([*(options.k or _USUAL_CUTOFFS), None], options.min_grade)
    accumulator = compared_runs(evaluator, runs) if is_comparison else evaluator
    conclusions.check_findings_options(options, Spec.of(accumulator))
    conclusions.check_output_options(options, paths)
    conclusions.check_requirements(options, accumulator.compute(), is_comparison=is_comparison)

    if is_comparison:
        notes = fill_runs(accumulator, qrels, runs)
        results = Results.of(accumulator, input_notes=notes, key=options.key)
    else:
        pair, resampled = TrecPair(qrels, runs[0]), Resampled(evaluator) if options.html else None
        pair.fill(evaluator, resampled)
        results = Results.of(evaluator, input_notes=pair.notes, resampled=resampled)
        if options.per_query:
            results.slices = {("query", name): report for name, report in pair.per_query(evaluator)}
    results.source = loading.source_name(paths)
    return conclusions.conclude(results, options)
