"""The laws that every accumulator obeys."""

import copy
import itertools
import math
import pickle
import re
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streameval as se
from streameval.core.accumulator import settings_of
from streameval.statistics.comparison.resampled import models_of
from tests.checks import FLOAT_SUMS, assert_close
from tests.laws.cases import CASES, CONTAINERS, WEIGHTS, rows_of

pytestmark = [
    pytest.mark.usefixtures("tiny"),
    pytest.mark.parametrize(("template", "task"), CASES.values(), ids=CASES),
]

TALLIES = ("count", "skipped", "queries")
# For the laws on how state is handled, which depend little on the values in the rows.
half_the_examples = settings(max_examples=math.ceil(settings().max_examples / 2))
any_weights = st.sampled_from(list(WEIGHTS.values()))


def add(accumulator, rows, container=list):
    labels, scores, weights = (container([row[at] for row in rows]) for at in range(3))
    accumulator.update(labels, scores, None if all(row[2] == 1 for row in rows) else weights)
    return accumulator


def draw_rows(data, task):
    return data.draw(rows_of(task, data.draw(any_weights)))


def draw_parts(data, rows):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(rows)), max_size=3)))
    return [rows[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(rows)])]


def add_somehow(data, accumulator, rows):
    for batch in draw_parts(data, rows):
        if container := data.draw(st.sampled_from([*CONTAINERS, None])):
            add(accumulator, batch, container)
        else:
            for label, score, weight in batch:
                accumulator.update(label, score, None if weight == 1 else weight)
        if data.draw(st.booleans()):
            accumulator.compute()
    return accumulator


def notes_of(report):
    return [note for note in report.notes if "interval" not in note and "upper limit" not in note]


def is_counted(accumulator):
    return any(map(accumulator.compute().get, TALLIES))


class Results(NamedTuple):
    """All that can be read from an accumulator. Reading is slow, so each test does it once."""

    report: se.Report
    arrays: list
    parts: dict  # The results of each slice and window.


def results_of(accumulator):
    report = accumulator.compute()
    if hasattr(accumulator, "parts"):
        return Results(report, [], {key: results_of(part) for key, part in accumulator.parts().items()})
    if "entities" in report:
        return Results(
            report, [np.array([[*of_type.values()] for of_type in accumulator.per_class().values()])], {}
        )
    if "queries" in report:
        return Results(report, [np.array(accumulator.pr_curve())], {})
    model = [*models_of(accumulator).values()][-1]
    arrays = [model.confusion_matrix()] if {"accuracy", "subset_accuracy"} & set(report) else []
    for label in [()] * ("roc_auc" in report) + [(0,), (2,)] * ("roc_auc_macro" in report):
        arrays += [*model.roc_curve(*label), *model.pr_curve(*label)]
    return Results(report, arrays, {})


def results_for(template, rows):
    return results_of(add(template.fresh(), rows))


def assert_same(found, expected, *, to_the_bit, but=()):
    assert but or list(found.parts) == list(expected.parts)  # Rows of weight 0 open a part, to count in.
    for key, part in expected.parts.items():
        assert_same(found.parts[key], part, to_the_bit=to_the_bit, but=but)
    ours, theirs = found.report, expected.report
    assert list(ours) == list(theirs)
    assert_close(ours, {key: value for key, value in theirs.items() if key not in but}, 1e-9)
    is_ranking = "queries" in ours  # Every ranking metric is a sum of floats.
    rigid = [key for key in ours if to_the_bit and not is_ranking and key not in (*FLOAT_SUMS, *but)]
    assert repr([(ours[key], ours.bounds.get(key)) for key in rigid]) == repr(
        [(theirs[key], theirs.bounds.get(key)) for key in rigid]
    )
    for our_array, their_array in zip(found.arrays, expected.arrays, strict=True):
        if repr(our_array.tolist()) != repr(their_array.tolist()):  # Tells -0.0 from 0.0.
            assert is_ranking or not to_the_bit, (our_array, their_array)
            np.testing.assert_allclose(our_array, their_array, rtol=1e-9, atol=1e-9 if is_ranking else 1e-300)


@pytest.mark.usefixtures("ordinary_bins")
@given(data=st.data())
def test_any_split_gives_the_same_answer(template, task, data):
    kind = data.draw(st.sampled_from(["absent", "whole", *WEIGHTS]))
    rows = data.draw(rows_of(task, WEIGHTS[kind]))
    shuffled = data.draw(st.permutations(rows))
    parts = [add_somehow(data, template.fresh(), shard) for shard in draw_parts(data, shuffled)]
    while len(parts) > 1:
        taken = parts.pop(data.draw(st.integers(0, len(parts) - 1)))
        data.draw(st.sampled_from(parts)).merge(taken)
    merged, whole = results_of(parts[0]), results_for(template, rows)
    assert_same(merged, whole, to_the_bit=kind in ("absent", "whole"))
    assert notes_of(merged.report) == notes_of(whole.report) or kind not in ("absent", "whole")


@given(data=st.data())
def test_values_are_right_and_bounds_are_true(template, task, data):
    rows = draw_rows(data, task)
    report, truth = add_somehow(data, template.fresh(), rows).compute(), task.truth(rows)
    assert len(truth.keys() & report.keys()) >= 2
    for key in truth.keys() & report.keys() - report.bounds.keys():
        # A sum may absorb a weight 1e16 times lighter, and MCC divides by that weight's square root.
        assert_close(report, {key: truth[key]}, 1e-7 if key == "mcc" else 1e-9)
    for key, (low, high) in report.bounds.items():
        if math.isnan(truth[key]):
            assert np.isnan([report[key], low, high]).all()
        else:
            assert low - 1e-12 <= truth[key] <= high + 1e-12
            assert low <= report[key] <= high
            assert low == high or not (
                settings_of(template).get("exact") or isinstance(template, se.ScoreBuffer)
            )


@pytest.mark.usefixtures("ordinary_bins")
@half_the_examples
@given(data=st.data())
def test_a_refused_call_changes_nothing(template, task, data):
    rows, more = draw_rows(data, task), draw_rows(data, task)
    accumulator = add_somehow(data, template.fresh(), rows)
    good = data.draw(task.pairs.filter(lambda pair: is_counted(add(template.fresh(), [(*pair, 1)]))))
    faults = [(*pair, 1) for pair in task.bad_pairs] + [(*good, w) for w in (-1, math.inf, math.nan, 1.7e308)]
    bad = data.draw(st.sampled_from(faults))
    for refused in (lambda: add(accumulator, [*more, bad]), lambda: accumulator.update(*bad)):
        with pytest.raises(se.InputError):
            refused()
    with pytest.raises(se.MergeError):
        accumulator.merge(add(se.BinaryEvaluator(max_bins=1234), [(1, 0.5, 1)]))
    assert_same(results_of(add(accumulator, more)), results_for(template, rows + more), to_the_bit=False)


def through_state_dict(accumulator):
    restored = accumulator.fresh()
    restored.load_state_dict(accumulator.state_dict())
    return restored


@half_the_examples
@given(data=st.data())
def test_a_restored_accumulator_goes_on_as_the_original_would(template, task, data):
    original = add_somehow(data, template.fresh(), draw_rows(data, task))
    restored = [
        se.from_bytes(original.to_bytes()),
        pickle.loads(pickle.dumps(original)),
        through_state_dict(original),
        copy.deepcopy(original),
        original.copy(),
    ]
    more = draw_rows(data, task)
    expected = add(original, more).to_bytes()
    assert [add(twin, more).to_bytes() for twin in restored] == [expected] * len(restored)


@pytest.mark.usefixtures("ordinary_bins")
@given(data=st.data())
def test_a_weight_of_k_is_k_copies(template, task, data):
    rows = data.draw(rows_of(task, st.integers(0, 4), max_size=15))
    copies = task.copies(rows)
    assert_same(results_for(template, rows), results_for(template, copies), to_the_bit=True, but=TALLIES)


@pytest.mark.usefixtures("ordinary_bins")
@half_the_examples
@given(data=st.data())
def test_merging_leaves_the_other_parts_alone(template, task, data):
    first, second = (data.draw(rows_of(task, WEIGHTS["whole"], max_size=8)) for _ in range(2))
    one, other = (add(template.fresh(), rows) for rows in (first, second))
    both = results_for(template, first + second)
    for total in (one + other, sum([one, other]), se.merge(iter([one, other])), one.copy().merge(other)):
        assert_same(results_of(total), both, to_the_bit=True)
        add(total, first + second)
    add(sum([one]), second)
    assert_same(results_of(one), results_for(template, first), to_the_bit=True)
    assert_same(results_of(other), results_for(template, second), to_the_bit=True)
    assert_same(results_of(one.merge(one)), results_for(template, first + first), to_the_bit=True)


@pytest.mark.usefixtures("ordinary_bins")
@half_the_examples
@given(data=st.data())
def test_step_reports_its_own_batch_and_reset_forgets(template, task, data):
    first, second = (data.draw(rows_of(task, WEIGHTS["absent"], max_size=8)) for _ in range(2))
    accumulator = add(template.fresh(), first)
    result = accumulator.step([row[0] for row in second], [row[1] for row in second])
    assert_close(result, add(template.fresh(), second).compute())
    assert_same(results_of(accumulator), results_for(template, first + second), to_the_bit=True)
    accumulator.reset()
    assert accumulator.to_bytes() == template.to_bytes()


@pytest.mark.usefixtures("ordinary_bins")
@half_the_examples
@given(data=st.data())
def test_the_callers_arrays_are_neither_kept_nor_changed(template, task, data):
    rows = draw_rows(data, task)
    given_arrays = []

    def remembered(values):
        given_arrays.append((np.array(values), np.array(values)))
        return given_arrays[-1][0]

    accumulator = add(template.fresh(), rows, remembered)
    for array, before in given_arrays:
        assert repr(array.tolist()) == repr(before.tolist())
        array[:] = array[:1]
    for array in results_of(accumulator).arrays:
        array[:] = 7
    assert_same(results_of(accumulator), results_for(template, rows), to_the_bit=True)


@given(data=st.data())
def test_reports_hold_plain_numbers_under_fixed_keys_and_explain_each_nan(template, task, data):
    report = add(template.fresh(), draw_rows(data, task)).compute()
    assert list(report) == list(empty := template.compute())
    assert list(report.bounds) == list(empty.bounds)
    assert all(re.fullmatch("[a-z][a-z0-9_]*", key) and type(report[key]) in (int, float) for key in report)
    for key in [key for key in report if math.isnan(report[key])]:
        assert any(re.search(rf"(\b{key}\b.* nan because \w|metrics are nan)", note) for note in report.notes)
    text = str(report)
    assert all(key in text for key in report)
