"""The run behind `streameval merge`: from saved states to `Results`."""

from collections.abc import Hashable, Sequence
from pathlib import Path

from streameval._text import join_with_and, show
from streameval._types import Label
from streameval.core.accumulator import Accumulator, load
from streameval.core.duplicates import duplicate_groups, fingerprint
from streameval.core.spec import Spec
from streameval.errors import Error, InputError, MergeError, message_of
from streameval.evaluation import conclusions, loading
from streameval.evaluation.decisions import decision_sections
from streameval.evaluation.options import Options
from streameval.files.labels import spelling_key
from streameval.files.parts import list_parts
from streameval.output.results import Results
from streameval.slicing.selection import overall_result
from streameval.statistics.comparison.resampled import models_of


def merge_states(paths: Sequence[Path], options: Options) -> Results:
    """Merge the states, one in memory at a time, and return the results of all their rows."""
    list_parts(paths)  # This refuses a file that is given twice.
    total = load(paths[0])
    spec = Spec.of(total)
    conclusions.check_findings_options(options, spec)
    conclusions.check_output_options(options, paths, may_save_over_input=True)
    baseline = conclusions.open_baseline(options, spec)
    conclusions.check_requirements(options, overall_result(spec.build()), is_comparison=bool(spec.models))

    spellings, fingerprints = _LabelSpellings(match_case=options.match_case), [fingerprint(total)]
    spellings.add(paths[0], total)
    for path in paths[1:]:
        state = load(path)
        spellings.add(path, state)
        fingerprints.append(fingerprint(state))
        try:
            total.merge(state)
        except Error as error:
            problem = f"{str(path)!r} does not fit the states before it. "
            raise MergeError(problem + message_of(error)) from error
    spellings.check()
    if not options.allow_duplicates and (groups := duplicate_groups(fingerprints)):
        copies = join_with_and([repr(str(paths[position])) for position in groups[0]])
        raise InputError(
            f"{copies} hold the same rows, which would count more than once.\n"
            "Pass only one of them, or pass --allow-duplicates to count them all."
        )

    results = Results.of(total, source=loading.source_name(paths), key=options.key)
    results.sections = decision_sections(total, options)
    conclusions.add_findings(results, options)
    return conclusions.conclude(results, options, baseline)


class _LabelSpellings:
    """Finds states that spell one label in two ways, which reading their files together would have joined."""

    def __init__(self, *, match_case: bool) -> None:
        self._match_case = match_case
        self._paths: dict[Hashable, dict[Label, Path]] = {}  # For each label, a file with each spelling.
        self._distinct: set[Hashable] = set()  # One state has two spellings of these, so they are two labels.

    def add(self, path: Path, state: Accumulator) -> None:
        """Note the labels that a state learned from its rows. Listed classes must match for any merge."""
        for evaluator in models_of(state).values():
            for label in getattr(evaluator, "classes", ()):
                self._paths.setdefault(self._normalized(label), {})[label] = path
        self._distinct |= {key for key, paths in self._paths.items() if [*paths.values()].count(path) > 1}

    def check(self) -> None:
        """Raise an error if two of the added states spell a label differently."""
        for key, paths in self._paths.items():
            if len(paths) > 1 and key not in self._distinct:
                (one, first), (other, second), *_ = paths.items()
                remedy = "Evaluate the files together, or each with the same --classes."
                if str(one).casefold() == str(other).casefold():
                    remedy += " If they are two classes, pass --match-case."
                raise InputError(
                    f"{str(first)!r} has the label {show(one)}, and {str(second)!r} has {show(other)}, "
                    f"so they would count as two classes.\n{remedy}"
                )

    def _normalized(self, label: Label) -> Hashable:
        key: Hashable = spelling_key(label, match_case=self._match_case) if isinstance(label, str) else label
        return label if key is None else key  # A class such as NA, which a file would have as missing.
