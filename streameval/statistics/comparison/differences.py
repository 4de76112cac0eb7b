"""The result of a `Compared`: each model's report, and how each challenger differs from the baseline."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from streameval._extras import needs_extra
from streameval._text import in_words, path_part, printable, show_all, so_many
from streameval.inputs import settings
from streameval.registry.metrics import DELTA, describe, headline_keys, main_key, size_key
from streameval.report import (
    ModelReports,
    Report,
    aligned,
    as_report,
    chosen,
    html_paragraphs,
    html_table,
    interval_text,
    interval_title,
    number,
    plain_report,
    rounded,
    sentences,
    strict_json,
    with_intervals,
)
from streameval.statistics.comparison.paired import Pair


@dataclass(frozen=True)
class Difference:
    """A model's value less the baseline's, with its interval. It prints as a sentence.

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

    def __str__(self) -> str:
        model, baseline, title = (
            printable(self.model),
            printable(self.baseline),
            printable(describe(self.key).title),
        )
        if self.low == self.high:
            return f"{model} and {baseline} do not differ on {title} in these rows."
        amount = f"the difference is {rounded(self.value, self.high - self.low, '+')}"
        if math.isnan(self.p_value):
            return f"{model} and {baseline} cannot be compared on {title}: {amount}, with no interval."
        claim = f"{model} is {self.verdict}"
        if self.verdict == "unclear":
            claim = f"It is unclear whether {model} is {' or '.join(_verdicts(self.key))}"
        interval = f"{interval_title(self.level)} {interval_text((self.low, self.high), '+')}"
        return f"{claim} than {baseline} on {title}: {amount} ({interval}, p {p_text(self.p_value, '= ')})."


def _verdicts(key: str) -> tuple[str, str]:
    return ("higher", "lower") if describe(key).higher_is_better is None else ("better", "worse")


def judged(difference: Difference, is_clear: bool) -> Difference:
    is_up = (difference.value > 0) == (describe(difference.key).higher_is_better is not False)
    return replace(difference, verdict=_verdicts(difference.key)[not is_up] if is_clear else "unclear")


def p_text(p_value: float, equals: str = "") -> str:
    return "< 1e-12" if p_value < 1e-12 else "" if math.isnan(p_value) else f"{equals}{p_value:.2g}"


class Comparison(ModelReports):
    """Each model's report by its name, with intervals. The first is the baseline.

    `notes` has those about the comparison. Each model's report has its own, and printing shows both.
    """

    _uneven: str | None = None  # If the models lack different rows, a sentence that says how many.

    def __init__(
        self, reports: Mapping[str, Report], differences: Mapping[tuple[str, str], Difference]
    ) -> None:
        super().__init__(reports)
        self._differences = differences
        self.notes: list[str] = []

    def __missing__(self, key: Any) -> Any:
        error = KeyError(key)
        error.add_note(f"The keys are the models: {show_all(list(self))}. See also difference(key).")
        raise error

    def difference(self, key: str | None = None, model: str | None = None) -> Difference:
        """That model's key less the baseline's. The defaults are the main key, and the only challenger."""
        baseline, *challengers = self
        if (model := challengers[0] if model is None and len(challengers) == 1 else model) not in challengers:
            raise settings.refusal("model", model, f"one of the challengers: {show_all(challengers)}")
        keys = list(self[baseline].intervals)
        if (key := self._main_key(keys) if key is None and keys else key) not in keys:
            raise settings.refusal("key", key, f"one of {in_words(keys, 60)}")
        return self._differences[str(key), str(model)]

    def _main_key(self, keys: list[str]) -> str:
        """Of a user's own keys, the first in which any model differs."""
        if describe(main := main_key(keys)).is_registered:
            return main
        return next((own.key for own in self._differences.values() if own.value), main)

    def to_dict(
        self, prefix: str = "", *, keys: str | Iterable[str] | None = None, nan: Any = math.nan
    ) -> dict[str, float]:
        """A flat dict, with keys such as `challenger/roc_auc` and `challenger/delta_roc_auc`."""
        flat = {
            f"{path_part(name)}/{key}": own for name in self for key, own in with_deltas(self, name).items()
        }
        return chosen(flat, prefix, keys, nan)

    def to_json(self) -> str:
        """The models and the differences as strict JSON, as `streameval compare --json` prints them."""
        return strict_json(as_plain(self))

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each challenger and key, and the fields of `Difference`."""
        with needs_extra("pandas"):
            import pandas as pd

        return pd.DataFrame(records(self))

    def copy(self) -> "Comparison":
        duplicate = Comparison({name: own.copy() for name, own in self.items()}, self._differences)
        duplicate.notes, duplicate._uneven = list(self.notes), self._uneven
        return duplicate

    def __str__(self) -> str:
        notes = (f"Note: {note}" for note in notes_of(self))
        return "\n".join([*opening_of(self), "", aligned(cells_of(self)), *notes])

    def _repr_html_(self) -> str:
        return (
            html_paragraphs(opening_of(self)) + html_table(cells_of(self)) + html_paragraphs(notes_of(self))
        )


def _difference(key: str, names: tuple[str, str], pair: Pair, level: float, tests: int) -> Difference:
    value = pair.challenger.report.get(key, math.nan) - pair.baseline.report[key]
    low, high, p_value = pair.test(key, value, (1 - level) / tests)
    found = Difference(key, *names, value, low, high, min(p_value * tests, 1.0), "", level)
    return judged(found, low > 0 or high < 0)


def compared(baseline: str, pairs: Mapping[str, Pair], level: float) -> Comparison:
    """Compare each challenger, by its name, with the baseline."""
    first = pairs[min(pairs)].baseline  # By name, so that the order of the models moves no interval.
    differences = {
        (key, name): _difference(key, (name, baseline), pair, level, len(pairs))
        for key in first.left_out
        for name, pair in pairs.items()
    }
    models = {baseline: first} | {name: pair.challenger for name, pair in pairs.items()}
    result = Comparison({name: own.reported(level) for name, own in models.items()}, differences)
    if len(pairs) > 1:
        result.notes.append(f"Differences and p-values allow for testing {len(pairs)} challengers at once.")
    return result


def with_skipped(comparison: Comparison, lacking: list[int]) -> Comparison:
    """Say how many rows were skipped. `lacking` has the number that each model would have skipped alone."""
    if skipped := int(next(iter(comparison.values())).get("skipped", 0)):
        note = f"{skipped:,} rows had a missing value, and were skipped for every model."
        if min(lacking) < skipped:
            counts = in_words(
                [
                    f"{printable(name)} lacks {count:,}"
                    for name, count in zip(comparison, lacking, strict=True)
                ],
                60,
            )
            # State from 0.2.0 has the total, but not each model's share of it.
            shares = f": {counts}" if sum(lacking) >= skipped else ""
            comparison._uneven = (
                f"The comparison leaves out {so_many(skipped, 'row')} that some model lacks{shares}."
            )
        comparison.notes.insert(0, note)
    return comparison


def uneven_skips(comparison: Comparison) -> list[str]:
    """Return a sentence on the rows that each model lacks, unless they all lack the same ones.

    A model that gives no answer on the hard rows can look better than it is on the rest.
    """
    return [comparison._uneven] if comparison._uneven else []


def opening_of(comparison: Comparison, key: str | None = None) -> list[str]:
    """Return the sentences that a comparison opens with."""
    return uneven_skips(comparison) + verdicts_of(comparison, key)


def differences_of(comparison: Comparison, key: str | None = None) -> list[Difference]:
    """Each challenger's."""
    return [comparison.difference(key, name) for name in list(comparison)[1:]]


def _all_differences(comparison: Comparison) -> Iterator[Difference]:
    return (
        own for key in next(iter(comparison.values())).intervals for own in differences_of(comparison, key)
    )


def verdicts_of(comparison: Comparison, key: str | None = None) -> list[str]:
    return [*map(str, differences_of(comparison, key))] if any(_all_differences(comparison)) else []


def with_deltas(comparison: Comparison, name: str) -> Report:
    """A model's report, and for a challenger also a key with `DELTA` for each difference."""
    found = {DELTA + own.key: own for own in _all_differences(comparison) if own.model == name}
    if not found:
        return comparison[name]
    intervals = {**comparison[name].intervals, **{key: (own.low, own.high) for key, own in found.items()}}
    report = with_intervals(comparison[name], intervals, next(iter(found.values())).level)
    report.update({key: own.value for key, own in found.items()})
    return report


def records(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        asdict(own)
        | {
            "model_value": comparison[own.model].get(own.key),
            "baseline_value": comparison[own.baseline][own.key],
        }
        for own in _all_differences(comparison)
    ]


def as_plain(comparison: Comparison) -> dict[str, Any]:
    return {
        "baseline": next(iter(comparison)),
        "models": {name: plain_report(own) for name, own in comparison.items()},
        "differences": records(comparison),
        "notes": uneven_skips(comparison) + notes_of(comparison),
    }


def notes_of(comparison: Comparison) -> list[str]:
    """Its own, then its models'. One that not all the models have says whose it is."""
    owners: dict[str, list[str]] = {}
    for name, report in comparison.items():
        for note in sentences(report):
            owners.setdefault(note, []).append(printable(name))
    return comparison.notes + [
        note if len(names) == len(comparison) else f"For {in_words(names)}: " + note
        for note, names in owners.items()
    ]


def cells_of(comparison: Comparison) -> list[list[str]]:
    """A header, and a row for each key and challenger, with the leading keys first."""
    baseline, first = next(iter(comparison.items()))
    leading = [key for key in headline_keys(first) if key in first.intervals]
    keys = dict.fromkeys([*sorted(leading, key=lambda key: key != main_key(leading)), *first.intervals])
    found = [own for key in keys if key != "prevalence" for own in differences_of(comparison, key)]
    several = len(comparison) > 2
    names = ["model", printable(baseline), "value"] if several else [*map(printable, comparison)]
    return [
        ["metric", *names, "difference", interval_title(found[0].level) if found else "", "p", "verdict"],
        *(
            [size, *[""] * several, *[number(first[size])] * 2, "", "", "", ""]
            for size in filter(None, [size_key(first)])
        ),
        *(
            [
                printable(str(own.key)),
                *[printable(own.model)] * several,
                *difference_cells(comparison, own),
                own.verdict,
            ]
            for own in found
        ),
    ]


def difference_cells(comparison: Comparison, own: Difference) -> list[str]:
    """The two values, their difference, its interval and its p-value."""
    values = (number(comparison[name].get(own.key, math.nan)) for name in (own.baseline, own.model))
    return [
        *values,
        rounded(own.value, own.high - own.low, "+"),
        interval_text((own.low, own.high), "+"),
        p_text(own.p_value),
    ]


def reports_with_differences(result: Any) -> Mapping[str | None, Report]:
    """Return each model's report by name, with `delta_` keys for a challenger. One model is named None."""
    if isinstance(result, Comparison):
        return {name: with_deltas(result, name) for name in result}
    return {None: as_report(result)}
