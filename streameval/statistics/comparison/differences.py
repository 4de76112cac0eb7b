"""The result of a `Compared`: each model's report, and how each challenger differs from the baseline."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from streameval._extras import needs_extra
from streameval._formatting import (
    Cell,
    format_estimate,
    format_number,
    html_paragraphs,
    html_table,
    interval_text,
    interval_title,
    strict_json,
    text_table,
)
from streameval._text import escape_slashes, join_with_and, pluralize, printable, show_all
from streameval.core.spec import Spec
from streameval.inputs import settings
from streameval.registry.metrics import DELTA, describe, headline_keys, main_key, size_key
from streameval.report import (
    ModelReports,
    Report,
    as_report,
    first_report,
    notes_with_mentions,
    report_as_json,
    select_values,
    with_intervals,
)
from streameval.statistics.comparison.paired_tests import ModelPair

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Difference:
    """A challenger's metric minus the baseline's, with its confidence interval. It prints as a sentence.

    The verdict is "better", "worse" or "unclear". For a key with no good direction, the first two are
    "higher" and "lower".
    """

    key: str
    model: str
    baseline: str
    value: float
    low: float
    high: float
    p_value: float
    verdict: str
    level: float
    _higher_is_better: bool | None = field(repr=False, compare=False)  # The key's name may not tell.

    def __str__(self) -> str:
        model, baseline, title = map(printable, (self.model, self.baseline, describe(self.key).title))
        if self.low == self.high == 0:
            return f"{model} and {baseline} do not differ on {title} in these rows."
        amount = f"the difference is {format_estimate(self.value, self.high - self.low, '+')}"
        if math.isnan(self.p_value):
            return f"{model} and {baseline} cannot be compared on {title}: {amount}, with no interval."
        claim = f"{model} is {self.verdict}"
        if self.verdict == "unclear":
            claim = f"It is unclear whether {model} is {' or '.join(_verdict_words(self))}"
        interval = f"{interval_title(self.level)} {interval_text((self.low, self.high), '+')}"
        p_value = p_value_text(self.p_value, prefix="= ")
        return f"{claim} than {baseline} on {title}: {amount} ({interval}, p {p_value})."


_PUBLIC_FIELDS = [attribute.name for attribute in fields(Difference) if attribute.repr]


def _verdict_words(difference: Difference) -> tuple[str, str]:
    return ("higher", "lower") if difference._higher_is_better is None else ("better", "worse")


def with_verdict(difference: Difference, is_significant: bool) -> Difference:
    """Return the difference with the verdict that its sign gives, or "unclear" if it is not significant."""
    if not is_significant:
        return replace(difference, verdict="unclear")
    better, worse = _verdict_words(difference)
    is_better = (difference.value > 0) == (difference._higher_is_better is not False)
    return replace(difference, verdict=better if is_better else worse)


def p_value_text(p_value: float, prefix: str = "") -> str:
    """Format a p-value. `prefix` goes before a number, but not before "< 1e-12"."""
    if math.isnan(p_value):
        return ""
    return "< 1e-12" if p_value < 1e-12 else f"{prefix}{p_value:.2g}"


class Comparison(ModelReports):
    """A mapping from each model's name to its report, with intervals. The first model is the baseline.

    `notes` has the notes on the comparison itself. Each report has notes too, and printing shows them all.
    """

    _uneven_skips: str | None = None  # If the models skipped different rows, a sentence that says how many.

    def __init__(
        self, reports: Mapping[str, Report], differences: Mapping[tuple[str, str], Difference]
    ) -> None:
        super().__init__(reports)
        self._differences = differences  # By key and challenger.
        self.notes: list[str] = []

    def __missing__(self, key: object) -> Report:
        error = KeyError(key)
        error.add_note(f"The keys are the models: {show_all(list(self))}. See also difference(key).")
        raise error

    def difference(self, key: str | None = None, model: str | None = None) -> Difference:
        """Return a model's metric minus the baseline's, by default for the main key and only challenger."""
        baseline, *challengers = self
        if model is None and len(challengers) == 1:
            model = challengers[0]
        if model is None or model not in challengers:
            raise settings.setting_error("model", model, f"one of the challengers: {show_all(challengers)}")
        keys = list(self[baseline].intervals)
        if key is None and keys:
            key = self._main_key(keys)
        if key not in keys:
            raise settings.setting_error("key", key, f"one of {join_with_and(keys, 60)}")
        return self._differences[str(key), str(model)]

    def _main_key(self, keys: list[str]) -> str:
        """Return the registry's main key, or else the first of a user's keys in which any model differs."""
        if describe(main := main_key(keys)).is_registered:
            return main
        return next((difference.key for difference in self._differences.values() if difference.value), main)

    def to_dict(
        self, prefix: str = "", *, keys: str | Iterable[str] | None = None, nan: Any = math.nan
    ) -> dict[str, float]:
        """Return a flat dict, with keys such as `challenger/roc_auc` and `challenger/delta_roc_auc`."""
        flat = {
            f"{escape_slashes(name)}/{key}": value
            for name in self
            for key, value in with_deltas(self, name).items()
        }
        return select_values(flat, prefix, keys, nan)

    def to_json(self) -> str:
        """Return the models and differences as strict JSON, as `streameval compare --json` prints them."""
        return strict_json(json_ready_comparison(self))

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas DataFrame with a row per challenger and key, and the fields of `Difference`."""
        with needs_extra("pandas"):
            import pandas as pd

        return pd.DataFrame(difference_records(self))

    def copy(self) -> "Comparison":
        duplicate = Comparison({name: report.copy() for name, report in self.items()}, self._differences)
        duplicate.notes, duplicate._uneven_skips = list(self.notes), self._uneven_skips
        return duplicate

    def __str__(self) -> str:
        notes = (f"Note: {note}" for note in comparison_notes(self))
        return "\n".join([*opening_sentences(self), "", text_table(comparison_table(self)), *notes])

    def _repr_html_(self) -> str:
        opening, notes = html_paragraphs(opening_sentences(self)), html_paragraphs(comparison_notes(self))
        return opening + html_table(comparison_table(self)) + notes


def compare_pairs(spec: Spec, baseline: str, pairs: Mapping[str, ModelPair], level: float) -> Comparison:
    """Test every key of each challenger against the baseline. `pairs` has the challengers by name."""
    # The baseline's intervals come from the first pair by name, so the order of the models does not matter.
    models = {baseline: pairs[min(pairs)].baseline} | {name: pair.challenger for name, pair in pairs.items()}
    differences = {}
    for key in models[baseline].left_out:
        direction = spec.describe(key).higher_is_better
        for name, pair in pairs.items():
            value = pair.challenger.report.get(key, math.nan) - pair.baseline.report[key]
            # Bonferroni's rule allows for several challengers.
            low, high, p_value = pair.test(key, value, alpha=(1 - level) / len(pairs))
            p_value = min(p_value * len(pairs), 1.0)
            difference = Difference(key, name, baseline, value, low, high, p_value, "", level, direction)
            differences[key, name] = with_verdict(difference, is_significant=low > 0 or high < 0)
    reports = {name: model.report_with_intervals(level) for name, model in models.items()}
    comparison = Comparison(reports, differences)
    if len(pairs) > 1:
        comparison.notes.append(f"Intervals and p-values allow for testing {len(pairs)} challengers at once.")
    return comparison


def add_skip_notes(comparison: Comparison, skipped_by_model: list[int]) -> None:
    """Note how many rows were skipped, given the number that each model would have skipped on its own."""
    skipped = int(first_report(comparison).get("skipped", 0))
    if not skipped:
        return
    comparison.notes.insert(0, f"{skipped:,} rows had a missing value, and were skipped for every model.")
    if min(skipped_by_model) < skipped:
        sentence = f"The comparison leaves out {pluralize(skipped, 'row')} that some model lacks"
        if sum(skipped_by_model) >= skipped:  # State from 0.2.0 has the total, but not each model's share.
            counts = zip(map(printable, comparison), skipped_by_model, strict=True)
            sentence += ": " + join_with_and([f"{name} lacks {count:,}" for name, count in counts], 60)
        comparison._uneven_skips = sentence + "."


def uneven_skips(comparison: Comparison) -> list[str]:
    """Return a sentence on the rows that each model lacks, unless they all lack the same ones.

    A model that gives no answer on the hard rows can look better than it is on the rest.
    """
    return [comparison._uneven_skips] if comparison._uneven_skips else []


def opening_sentences(comparison: Comparison, key: str | None = None) -> list[str]:
    """Return the sentences that a comparison opens with: any warning of uneven skips, then the verdicts."""
    return uneven_skips(comparison) + verdict_sentences(comparison, key)


def differences_of(comparison: Comparison, key: str | None = None) -> list[Difference]:
    """Return each challenger's difference from the baseline in one key, by default the main one."""
    return [comparison.difference(key, name) for name in list(comparison)[1:]]


def _all_differences(comparison: Comparison) -> list[Difference]:
    keys = first_report(comparison).intervals
    return [difference for key in keys for difference in differences_of(comparison, key)]


def verdict_sentences(comparison: Comparison, key: str | None = None) -> list[str]:
    """Return each challenger's verdict on one key as a sentence, or nothing if no key can be compared."""
    return [*map(str, differences_of(comparison, key))] if first_report(comparison).intervals else []


def with_deltas(comparison: Comparison, name: str) -> Report:
    """Return a model's report. A challenger's also has each difference, as a key such as `delta_roc_auc`."""
    deltas = {DELTA + delta.key: delta for delta in _all_differences(comparison) if delta.model == name}
    if not deltas:
        return comparison[name]
    intervals = {key: (delta.low, delta.high) for key, delta in deltas.items()}
    level = next(iter(deltas.values())).level
    report = with_intervals(comparison[name], {**comparison[name].intervals, **intervals}, level)
    report.update({key: delta.value for key, delta in deltas.items()})
    return report


def difference_records(comparison: Comparison) -> list[dict[str, Any]]:
    """Return a dict for each key and challenger, with the fields of its `Difference` and both values."""
    return [
        {
            **{name: getattr(difference, name) for name in _PUBLIC_FIELDS},
            "model_value": comparison[difference.model].get(difference.key),
            "baseline_value": comparison[difference.baseline][difference.key],
        }
        for difference in _all_differences(comparison)
    ]


def json_ready_comparison(comparison: Comparison) -> dict[str, Any]:
    """Return the comparison as the dict that `to_json` writes."""
    return {
        "baseline": next(iter(comparison)),
        "models": {name: report_as_json(report) for name, report in comparison.items()},
        "differences": difference_records(comparison),
        "notes": uneven_skips(comparison) + comparison_notes(comparison),
    }


def comparison_notes(comparison: Comparison) -> list[str]:
    """Return the comparison's notes, then its models'. A note that only some models have names them."""
    models_by_note: dict[str, list[str]] = {}
    for name, report in comparison.items():
        for note in notes_with_mentions(report):
            models_by_note.setdefault(note, []).append(printable(name))
    return comparison.notes + [
        note if len(names) == len(comparison) else f"For {join_with_and(names)}: " + note
        for note, names in models_by_note.items()
    ]


def comparison_table(comparison: Comparison) -> list[list[Cell]]:
    """Return a table: a header, and a row for each key and challenger, headline keys first."""
    baseline = first_report(comparison)
    headlines = [key for key in headline_keys(baseline) if key in baseline.intervals]
    main_first = sorted(headlines, key=lambda key: key != main_key(headlines))
    keys = [key for key in dict.fromkeys([*main_first, *baseline.intervals]) if key != "prevalence"]
    differences = [difference for key in keys for difference in differences_of(comparison, key)]
    interval_header = interval_title(differences[0].level) if differences else ""
    table: list[list[Cell]] = [
        ["metric", *value_headers(comparison), "difference", interval_header, "p", "verdict"]
    ]
    if size := size_key(baseline):
        count = format_number(baseline[size])
        model_column = [""] if len(comparison) > 2 else []
        table.append([size, *model_column, count, count, "", "", "", ""])
    for difference in differences:
        cells = difference_cells(comparison, difference)
        table.append([printable(str(difference.key)), *cells, difference.verdict])
    return table


def value_headers(comparison: Comparison) -> list[str]:
    """Return the headers above the two values. With several challengers, a column names each row's model."""
    baseline, *challengers = map(printable, comparison)
    return ["model", baseline, "value"] if len(challengers) > 1 else [baseline, *challengers]


def difference_cells(comparison: Comparison, difference: Difference) -> list[Cell]:
    """Return the cells under `value_headers`, then those of the difference, its interval and its p-value."""
    cells: list[Cell] = [
        comparison[difference.baseline].get(difference.key, math.nan),
        comparison[difference.model].get(difference.key, math.nan),
        format_estimate(difference.value, difference.high - difference.low, "+"),
        interval_text((difference.low, difference.high), "+"),
        p_value_text(difference.p_value),
    ]
    return [printable(difference.model), *cells] if len(comparison) > 2 else cells


def reports_with_differences(result: object) -> Mapping[str | None, Report]:
    """Return each model's report by name, with `delta_` keys for a challenger. One model is named None."""
    if isinstance(result, Comparison):
        return {name: with_deltas(result, name) for name in result}
    return {None: as_report(result)}
