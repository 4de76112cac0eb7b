"""`--baseline`: an earlier release's saved state, and how the new rows differ from it."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from streameval._flags import about_options
from streameval._formatting import Cell, format_estimate, interval_text, interval_title
from streameval._text import join_with_and, printable, show
from streameval.core.accumulator import Accumulator, load, settings_of
from streameval.core.evaluator import Evaluator, read_state
from streameval.core.spec import Spec
from streameval.errors import InputError
from streameval.evaluation.requirements import Requirement
from streameval.evaluation.unpaired import LEVEL, Sample, ValueWithInterval
from streameval.formulas.intervals import wilson_interval
from streameval.inputs.slices import SliceKey
from streameval.output.document import Statement, Table
from streameval.output.results import Results, Section
from streameval.registry.metrics import describe, size_key
from streameval.report import Heading, Report, first_report
from streameval.slicing import selection
from streameval.slicing.slice_names import slice_labels
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.comparison.jackknife import testable_keys
from streameval.statistics.comparison.resampled import first_model
from streameval.statistics.findings.finding import slice_count_notes, slice_titles

# A key means the same whatever these settings are. Any other must be equal, including those of a new kind.
_SETTINGS_THAT_MAY_DIFFER = {
    *("score_type", "threshold", "class_axis"),  # They belong to the model, which is what has changed.
    *("exact", "max_bins", "adaptive", "max_memory", "spill_dir", "class_names"),
    *("at_fpr", "at_top", "beta", "top_k", "k", "quantiles", "micro", "curves"),  # They only add keys.
}
_SAVE_AGAIN = "Save the baseline again with the options of this run."
_TOPIC = "Against the baseline"


class Baseline:
    """A saved evaluation that is comparable with the one about to be made."""

    def __init__(self, state: Path | Accumulator, spec: Spec) -> None:
        """Open the state, and refuse it unless its keys mean the same as those of `spec`."""
        self.name = printable(state.name) if isinstance(state, Path) else "the given accumulator"
        accumulator = _load(state) if isinstance(state, Path) else state
        self.spec = Spec.of(accumulator)
        if spec.models or self.spec.models:
            problem = "The baseline" if self.spec.models else "This"
            remedy = about_options("--baseline takes one model on each side. Evaluate it by itself.")
            raise InputError(f"{problem} is a comparison of models.\n" + remedy)
        _require_same_meaning(spec.evaluator, self.spec.evaluator)
        self.sample = Sample(selection.pooled_over_time(accumulator))
        self.overall = first_report(selection.overall_result(self.sample.accumulator))
        if not (isinstance(accumulator, Evaluator) and testable_keys(self.overall)):
            raise InputError("The baseline has no metric that can be tested.\nPass an evaluator's state.")
        if self.overall.get(size_key(self.overall) or "") == 0:
            raise InputError(f"The baseline has no rows.\n{_SAVE_AGAIN}")
        slices = selection.slice_results(self.sample.accumulator) or {}
        self._reports = {ALL_ROWS: self.overall} | {key: first_report(slices[key]) for key in slices}
        # Slices match by their text, since the value 1 in one format of file is "1" in another.
        self.slices = dict(zip(slice_labels(slices), slices, strict=True))

    def require_testable(self, key: str) -> None:
        """Refuse a key that the baseline lacks, or whose variance it cannot give."""
        if key not in testable_keys(self.overall):
            raise InputError(f"The baseline has no {show(key)} to test.\n{_SAVE_AGAIN}")
        try:
            self.sample.measure(key)
        except InputError:
            remedy = about_options("Save it again with --intervals, or as a Resampled.")
            problem = f"The baseline has no intervals, and a test of {printable(key)} needs them.\n"
            raise InputError(problem + remedy) from None

    def require_columns_in(self, columns: Collection[str], requirement: Requirement) -> None:
        """Refuse a difference that covers some of the baseline's slices, if the run lacks their column."""
        saved = dict.fromkeys(column for column, _ in self.slices)
        lacking = [
            show(column) for column in saved if column not in columns and requirement.covers_column(column)
        ]
        if requirement.is_difference and lacking:
            key = printable(requirement.key)
            raise InputError(
                f"The baseline has slices of {join_with_and(lacking)}, and this run has none of those.\n"
                + about_options("Slice it in the same way, with --by, --ranges or --cross. ")
                + f"To test only all rows together, write overall/{key}, or for one column COLUMN/*/{key}."
            )

    def require_same_sampling(self, results: Results) -> None:
        """Refuse rows that are weighted or grouped into units on one side only. Only rows can show that."""
        ours, theirs = _sampling_of(results.accumulator), _sampling_of(self.sample.accumulator)
        for (flag, noun), now, before in zip(_SAMPLING_OPTIONS, ours, theirs, strict=True):
            if bool(now) != bool(before):
                one, other = ("This run", "the baseline") if now else ("The baseline", "this run")
                remedy = about_options(f"Pass {flag} to both, or to neither.")
                raise InputError(f"{one} has {noun}, and {other} has none.\n" + remedy)
            if now != before:
                problem = f"The baseline's units are in {before} jackknife groups, and this run's in {now}."
                raise InputError(f"{problem}\n{_SAVE_AGAIN}")

    def counterparts(self, slices: Iterable[SliceKey]) -> dict[SliceKey, SliceKey]:
        """Return the baseline's key for `ALL_ROWS`, and for each of a run's slices that it has too."""
        slices = list(slices)
        labelled = zip(slices, slice_labels(slices), strict=True)
        return {ALL_ROWS: ALL_ROWS} | {
            key: self.slices[label] for key, label in labelled if label in self.slices
        }

    def value(self, key: str, counterpart: SliceKey | None) -> float:
        """Return a key's value in one of the baseline's slices, or nan for None."""
        return math.nan if counterpart is None else self._reports[counterpart].get(key, math.nan)

    def differences(
        self, results: Results, now: Sample, key: str, slices: Sequence[SliceKey]
    ) -> dict[SliceKey, ValueWithInterval]:
        """Return the new value less the baseline's in each of these slices, or in `[ALL_ROWS]`."""
        counterparts = self.counterparts(results.slices or ())
        tested = now.differences(key, self.sample, {s: counterparts[s] for s in slices if s in counterparts})
        return {
            place: tested.get(place)
            or ValueWithInterval(_value(results, key, place) - self.value(key, counterparts.get(place)))
            for place in slices
        }

    def skips_clearly_fewer(self, report: Report) -> bool:
        """Return whether the baseline left out a clearly smaller share of its rows than this report did."""
        (_, at_most), (at_least, _) = (
            wilson_interval(side.get("skipped", 0), side.get("count", 0), LEVEL)
            for side in (self.overall, report)
        )
        return at_most < at_least

    def section(self, results: Results, now: Sample, keys: Sequence[str]) -> Section:
        """Return the table and the JSON of each key's difference, in all rows and in each slice."""
        slices, records, statements = [*(results.slices or ())], [], []
        counterparts = self.counterparts(slices)
        titles = dict(zip([ALL_ROWS, *slices], slice_titles([ALL_ROWS, *slices]), strict=True))
        rows: list[list[Cell]] = []
        merits = []  # A page has all rows first, and then the slices that lost most.
        for key in keys:
            sign = {True: 1, False: -1, None: 0}[results.spec.describe(key).higher_is_better]
            try:
                differences = self.differences(results, now, key, [ALL_ROWS])
                differences |= self.differences(results, now, key, slices)
            except InputError:  # One side has no jackknife, and no requirement needs it.
                differences = {}
            for place, title in titles.items():
                before, after = self.value(key, counterparts.get(place)), _value(results, key, place)
                _, low, high, _ = differences.get(place, ValueWithInterval(math.nan))
                change = after - before
                interval = interval_text((low, high), "+")
                rows.append([title, Heading.of_metric(key), before, after, change, interval])
                merits.append((keys.index(key), place != ALL_ROWS, math.isnan(change), sign * change))
                numbers = {"baseline": before, "new": after, "difference": change, "low": low, "high": high}
                records.append({"key": key, "column": place[0], "value": place[1]} | numbers)
                if place == ALL_ROWS:
                    statement = self._statement(key, before, after, low, high)
                    is_worse = sign * low < 0 and sign * high < 0
                    statements.append(statement._replace(tone="bad") if is_worse else statement)
        header = [*map(Heading, ("slice", "metric", "baseline", "new", "difference", interval_title(LEVEL)))]
        explanation = "The test is unpaired." + (
            " Intervals allow for the number of slices." if slices else ""
        )
        table = Table(_TOPIC, header, rows, explanation, alignment="<<")
        json = {"baseline": {"source": self.name, "metrics": dict(self.overall), "differences": records}}
        page_table = table._replace(
            rows=[rows[row] for row in sorted(range(len(rows)), key=merits.__getitem__)]
        )
        return Section(json, table, statements, self._notes(results, counterparts), page_table=page_table)

    def _statement(self, key: str, before: float, after: float, low: float, high: float) -> Statement:
        new, old = (format_estimate(value, high - low) for value in (after, before))
        claim = f"{printable(describe(key).title)} is {new}, against {old} in the baseline ({self.name})."
        if math.isnan(low):
            return Statement(claim, detail="The difference has no interval.", topic=_TOPIC)
        interval = interval_text((low, high), "+")
        return Statement(
            claim, detail=f"The {interval_title(LEVEL)} of the difference is {interval}.", topic=_TOPIC
        )

    def _notes(self, results: Results, counterparts: Mapping[SliceKey, SliceKey]) -> list[str]:
        """Return notes on slices that have vanished, and on a threshold that has moved."""
        columns, matched = {column for column, _ in results.slices or ()}, set(counterparts.values())
        vanished = [key for key in self.slices.values() if key[0] in columns and key not in matched]
        notes = slice_count_notes(vanished, "had rows in the baseline, and none now")
        new, old = (_plain(spec.settings.get("threshold")) for spec in (results.spec, self.spec))
        if new != old:
            notes.append(f"The threshold is {show(new)}, and the baseline's was {show(old)}.")
        return notes


def _load(path: Path) -> Accumulator:
    try:
        accumulator: Accumulator = load(path)
    except (FileNotFoundError, IsADirectoryError):
        remedy = about_options("Pass a file that --save wrote. For a first release, leave out --baseline.")
        raise InputError(f"There is no saved state at {str(path)!r}.\n" + remedy) from None
    return accumulator


def _value(results: Results, key: str, place: SliceKey) -> float:
    report: Report = results.overall if place == ALL_ROWS else (results.slices or {})[place]
    return report.get(key, math.nan)


_SAMPLING_OPTIONS = ("--weight", "weights"), ("--unit", "units")


def _sampling_of(accumulator: Accumulator) -> tuple[int, int]:
    """Return whether the rows have weights, and the number of jackknife groups if they have units."""
    rows, model = selection.all_rows(accumulator), first_model(accumulator)
    is_weighted = isinstance(model, Evaluator) and getattr(read_state(model), "weighted", False)
    has_units = Spec.of(rows).has_intervals and read_state(cast(Evaluator, rows)).has_units
    return bool(is_weighted), settings_of(rows)["groups"] if has_units else 0


def _require_same_meaning(ours: Accumulator, theirs: Accumulator) -> None:
    """Refuse an evaluator of another kind, or one with a setting that changes what a key measures."""
    if type(ours) is not type(theirs):
        problem = f"The baseline is a {type(theirs).__name__}, and this run has a {type(ours).__name__}."
        raise InputError(f"{problem}\n{_SAVE_AGAIN}")
    now, before = _defining_settings(ours), _defining_settings(theirs)
    differences = [
        f"{name} is {show(settings_of(theirs).get(name))} there and {show(settings_of(ours).get(name))} here"
        for name in now | before
        if now.get(name) != before.get(name)
    ]
    if differences:
        raise InputError(
            f"The baseline measures something else: {join_with_and(differences)}.\n{_SAVE_AGAIN}"
        )


def _defining_settings(evaluator: Accumulator) -> dict[str, Any]:
    """Return the settings that define an evaluator's keys, in a form that is equal if they mean the same."""
    given = settings_of(evaluator)
    settings = {name: _plain(given[name]) for name in given if name not in _SETTINGS_THAT_MAY_DIFFER}
    if settings.get("missing") == "skip":  # The gate looks at how many rows were skipped.
        settings["missing"] = "raise"
    if settings.get("pos_label") == 1:  # That is the default.
        settings["pos_label"] = None
    for name in {"classes", "labels", "average_over"} & settings.keys():
        classes = range(settings[name]) if isinstance(settings[name], int) else settings[name]
        if isinstance(classes, list | range):  # A model may have its columns in any order.
            settings[name] = list(classes) if settings.get("ordinal") else set(classes)
    return settings


def _plain(setting: Any) -> Any:
    """Return a setting as lists and dicts, which `==` compares by value."""
    if isinstance(setting, Accumulator):
        return type(setting), _defining_settings(setting)
    if isinstance(setting, Mapping):
        return {name: _plain(value) for name, value in setting.items()}
    if isinstance(setting, np.ndarray):
        return setting.tolist()
    return [*map(_plain, setting)] if isinstance(setting, list | tuple) else setting
