"""Recent windows are compared with the reference on labels of the same age."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.monitoring.alerts.days import DAY, START, add_days, new_monitor, rows_of
from tests.monitoring.store.traffic import location_of
from tests.running import invoke


def with_fast_mistakes(monitor, days, fails_on=99, set_clock=None):
    """Mistakes are labelled within hours, and most others after four days. With a clock, none is dated."""
    waiting = []
    for day in range(days):
        ids, when, groups, scores, labels = rows_of(day, 1500, auc=0.9 if day < fails_on else 0.65)
        is_slow = ((scores > 0.5) == labels) & (ids % 3 > 0)
        waiting.append((ids, labels, when + np.where(is_slow, 4, 0.1), when, scores))
        if set_clock:
            set_clock(day + 1)
        monitor.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups})
        ids, labels, known, _, _ = map(np.concatenate, zip(*waiting, strict=True))
        today = known // 1 == day
        monitor.add_labels(ids[today], labels[today], time=None if set_clock else START + known[today] * DAY)
    return [*map(np.concatenate, zip(*waiting, strict=True))]


@pytest.mark.parametrize("key", ["roc_auc", "accuracy"])
@pytest.mark.parametrize("is_dated", [True, False])
def test_mistakes_that_are_labelled_first_raise_no_alarm_and_a_failure_shows_before_it_settles(
    tmp_path, set_clock, key, is_dated
):
    set_clock(99 if is_dated else 0)
    with new_monitor(tmp_path / "healthy.db") as healthy, new_monitor(tmp_path / "failing.db") as failing:
        with_fast_mistakes(healthy, 14, set_clock=None if is_dated else set_clock)
        with_fast_mistakes(failing, 14, 11, set_clock=None if is_dated else set_clock)
        assert se.changes(healthy.windowed("1d"), "7d", key)  # At unequal ages, it looks like a failure.
        assert str(healthy.changes("1d", "7d", key)).startswith("No findings")
        found = failing.changes("1d", "7d", key)[0]
        assert (found.kind, found.column, found.start.timestamp()) == ("performance", None, START + 11 * DAY)


def test_both_values_are_those_of_the_labels_that_came_within_the_age(monitor):
    _, labels, known, when, scores = with_fast_mistakes(monitor, 14, 11)
    found = monitor.changes("1d", "7d")[0]
    assert "labels that came within 3h" in str(found)
    start, end = ((moment.timestamp() - START) / DAY for moment in (found.start, found.end))
    fast = known - when < 1
    sides = fast & (when >= start) & (when < end), fast & (when < 7)
    assert [found.observed, found.expected] == pytest.approx(
        [roc_auc_score(labels[one], scores[one]) for one in sides]
    )


def test_a_finding_that_ends_with_the_older_labels_says_that_the_failure_may_go_on(local):
    """The newest days have only one label in twenty, so the strongest test leaves them out."""
    for day in range(16):
        ids, when, groups, scores, labels = rows_of(day, 1500, auc=0.9 if day < 9 else 0.7)
        known = when + np.where(ids % 20 == 0, 0.1, 2.5)
        local.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups})
        local.add_labels(ids[known < 16], labels[known < 16], time=START + known[known < 16] * DAY)
    (found,) = local.changes("1d", "7d")
    assert found.end.timestamp() < START + 15 * DAY
    assert str(found).endswith("It may not have ended, since later windows have fewer labels so far.")


def test_a_label_that_was_corrected_later_counts_as_it_was_at_that_age(local):
    """Every row is first reported as negative unless its score is high, and is put right after five days."""
    for day in range(14):
        ids, when, groups, scores, labels = rows_of(day, 1500)
        local.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups})
        local.add_labels(ids, labels * (scores < 0.7), time=START + when * DAY)
        if day < 9:
            local.add_labels(ids, labels, time=START + (when + 5) * DAY)
    assert se.changes(local.windowed("1d"), "7d")
    assert str(local.changes("1d", "7d")).startswith("No findings")


@pytest.mark.parametrize("change", ["late labels", "corrections", "deletion", "earlier predictions"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_what_is_cached_follows_every_write(local, change, is_stored):
    add_days(local, range(10), delay=0.05, labelled=0.6)
    add_days(local, [10, 11], delay=0.05, labelled=0.6, dead=["a", "b", "c"])
    if is_stored:
        local.settle(until=START)
    before = local.changes("1d", "7d")
    ids, when, groups, scores, labels = rows_of(10)
    if change == "late labels":
        local.add_labels(ids, labels, time=START + (when + 0.05) * DAY)
    elif change == "corrections":
        local.add_labels(ids[:99], 1 - labels[:99], time=START + (when[:99] + 0.06) * DAY)
    elif change == "deletion":
        local.delete(ids=ids[:99])
    else:
        local.add_predictions(ids[:99], scores[:99], time=START - DAY, by={"g": groups[:99]})
    after = local.changes("1d", "7d")
    local.configure()  # This builds every cache again from the rows.
    with se.Monitor(location_of(local)) as fresh:
        assert before != after == fresh.changes("1d", "7d")


def test_labels_of_an_unknown_age_are_tested_once_they_have_settled(local):
    for day in range(14):
        ids, when, groups, scores, labels = rows_of(day, dead=["b"] if day >= 8 else [])
        local.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups})
        local.add_labels(ids[1:], labels[1:])
    with pytest.raises(se.InputError, match="not known how long the reference's labels took"):
        local.changes("1d", "7d")
    (incident,) = local.check(at=START + 14 * DAY)
    assert (incident.kind, incident.value) == ("performance", "b")
    assert "provisional" not in incident.text


@pytest.mark.parametrize("is_corrected", [False, True])
def test_windows_that_have_every_label_are_tested_at_once_unless_labels_get_corrected(local, is_corrected):
    for day in range(12):
        ids, when, groups, scores, labels = rows_of(day, dead=["b"] if day >= 9 else [])
        local.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups})
        local.add_labels(ids, labels * (day > 6 or not is_corrected))
        local.add_labels(ids, labels)
    local.settle()
    first_line = str(local.changes("1d", "7d")).splitlines()[0]
    if is_corrected:
        assert first_line.startswith("No findings")
        assert "The rows from 2025-01-07 on were not tested" in first_line
    else:
        assert "from 2025-01-08 through 2025-01-10, against" in first_line


def test_small_windows_that_are_complete_because_of_their_mistakes_raise_no_alarm(tmp_path):
    random, ids = np.random.default_rng(1), np.arange(14 * 96)
    labels, is_wrong = random.integers(0, 2, len(ids)), random.random(len(ids)) < 0.25
    has_label = (ids < 7 * 96) | is_wrong | (random.random(len(ids)) < 0.3)
    with new_monitor(tmp_path / "m.db", by=None, step="1h") as monitor:
        monitor.add_predictions(ids, np.where(labels ^ is_wrong, 0.8, 0.2), time=START + ids * 900)
        monitor.add_labels(ids[has_label], labels[has_label])
        with pytest.raises(se.InputError, match="No window after the reference has settled"):
            monitor.changes("1h", "7d", "accuracy")


def test_an_all_clear_does_not_reach_past_a_window_that_lacks_a_label(local):
    for day in range(11):
        ids, when, groups, scores, labels = rows_of(day, dead=["a", "b", "c"] if day in (8, 9) else [])
        local.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups})
        first = int(day in (8, 9))
        local.add_labels(ids[first:], labels[first:])
    assert "The rows from 2025-01-07 on were not tested" in str(local.changes("1d", "7d")).splitlines()[0]


@pytest.mark.parametrize("erased_by", ["compacting", "replacing"])
def test_corrections_that_left_no_trace_in_the_reference_raise_no_alarm(local, erased_by):
    for day in range(12):
        ids, when, groups, scores, labels = rows_of(day)
        local.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups})
        local.add_labels(ids, labels * (scores < 0.7))
        if day < 8:
            local.add_labels(ids, labels, on_conflict="replace" if erased_by == "replacing" else "raise")
    local.settle(until=START + 8 * DAY)
    if erased_by == "compacting":
        local.compact(START + 7 * DAY)
    assert str(local.changes("1d", "7d")).startswith("No findings")


def test_compacting_spares_a_pinned_reference_so_that_provisional_windows_are_still_tested(local):
    assert add_days(local, range(14), delay=0.05, labelled=0.6).check(at=START + 14 * DAY) == []
    before = local.between(None, None).compute().overall["count"]
    result = invoke("monitor", "compact", location_of(local), "--before", "2025-01-08")
    assert "Compacted 1,200 rows in 2 panes" in result.stdout
    assert "A reference keeps its rows in 7 panes" in result.stderr
    assert local.between(None, None).compute().overall["count"] == before
    add_days(local, [14], delay=0.05, labelled=0.6, dead=["a", "b", "c"])
    assert [one.kind for one in local.check(at=START + 15.1 * DAY)] == ["performance"]


def test_a_time_without_a_zone_gets_no_advice_that_a_monitor_cannot_take(local):
    for call in (
        lambda time: local.add_predictions(["a"], [0.5], time=time, by={"g": "a"}),
        lambda time: local.add_labels(["a"], [1], time=time),
        lambda time: local.between(time, None),
    ):
        with pytest.raises(se.InputError, match=r"no time zone.\nGive it one, such as Z.$"):
            call("2026-01-01T03:00")


def test_labels_that_a_stall_held_up_do_not_pass_for_the_default(tmp_path):
    with new_monitor(tmp_path / "m.db", default_label=0) as monitor:
        for day in range(13):
            ids, when, groups, scores, labels = rows_of(day)
            monitor.add_predictions(ids, scores, time=START + when * DAY, by={"g": groups})
            known = np.where(day in (10, 11), 12, when)[labels == 1]
            monitor.add_labels(ids[labels == 1], labels[labels == 1], time=START + known * DAY)
        assert monitor.changes("1d", "7d", "precision") == []


def test_harder_weekends_raise_no_alarm(local):
    for day in range(21):
        add_days(local, [day], count=4000, auc=0.8 if day % 7 >= 5 else 0.86)
    assert str(local.changes("1d", "14d")).startswith("No findings")


def test_a_requirement_judges_only_settled_windows(local):
    command = "monitor", "report", location_of(local), "--require"
    add_days(local, range(6))
    assert "only settled rows, and there are none" in invoke(*command, "roc_auc>0.6", status=1).stderr
    add_days(local, [6, 7, 8], dead=["a", "b", "c"]).settle()
    assert (
        "judged on the 3,000 rows that are no longer provisional" in invoke(*command, "roc_auc>0.88").stderr
    )
    assert json.loads(invoke(*command, "count==3000", "--json").stdout)["metrics"]["roc_auc"] < 0.8


def test_alpha_and_min_effect_are_flags(local):
    add_days(add_days(local, range(8)), [8, 9], auc=0.78)
    command = "monitor", "report", location_of(local), "--reference", "7d", "--fail-on-findings"
    invoke(*command, status=1)
    invoke(*command, "--min-effect", "0.2")
    invoke(*command, "--alpha", "1e-12", "--min-effect", "0.05")
    assert "alpha is 7" in invoke(*command, "--alpha", "7", status=2).stderr
