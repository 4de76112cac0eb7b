"""Healthy traffic differs from day to day, and in its mix of slices, by more than sampling explains."""

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import recall_score, roc_auc_score

import streameval as se
from tests.statistics.findings.worlds import assert_rare, daily, trials

DAY = 86_400


def filled(aucs, rows=2000, seed=0, burst=1, live=None, step=DAY, base_rates=0.3):
    """`aucs` has a row for each window and a column for each slice. `rows` may have that shape too."""
    random, live = np.random.default_rng(seed), daily() if live is None else live
    cells = np.arange(aucs.size).repeat(np.broadcast_to(rows, aucs.shape).ravel() // burst)
    base_rate = np.broadcast_to(base_rates, aucs.shape).ravel()[cells]
    labels = random.random(len(cells)) < base_rate
    signal = random.normal(size=len(cells)) + 2**0.5 * special.ndtri(aucs.ravel()[cells]) * labels
    columns = labels, special.expit(signal + special.logit(base_rate)), *np.divmod(cells, aucs.shape[1])
    labels, scores, window, group = (column.repeat(burst) for column in columns)
    live.update(labels, scores, time=window * step, by={"g": group})
    return live, (labels, scores, window, group)


def pattern(name, random, days=20, slices=6):
    """Return the AUCs of some healthy days, and the length of a burst. The last two days are a weekend."""
    noise = {
        "harder weekends": -0.08 * (np.arange(days) % 7 >= 5)[np.arange(days) - 6, None],
        "a daily wobble": random.normal(0, 0.03, (days, 1)),
        "a wobble in each slice": random.normal(0, 0.04, (days, slices)),
    }.get(name, 0)
    return np.full((days, slices), 0.85) + noise, 8 if name == "bursts" else 1


@pytest.mark.parametrize("key", ["roc_auc", "recall"])
@pytest.mark.parametrize("name", ["harder weekends", "a daily wobble", "a wobble in each slice", "bursts"])
def test_days_that_vary_raise_no_alarm_and_a_dead_slice_still_does(name, key):
    alarms, found = [], []
    for seed in range(max(trials(1) // 6, 3)):
        aucs, burst = pattern(name, np.random.default_rng(seed), days=22)
        aucs[-2:, 3] = 0.5
        live, _ = filled(aucs, 1200, seed, burst)
        alarms.append(bool(se.changes(live, "14d", key, at=20 * DAY)))
        found.append([finding.value for finding in se.changes(live, "14d", key)] == [3])
    assert_rare(alarms, 0.01)
    assert np.mean(found) > 0.65


def test_a_weekly_pattern_does_not_hide_a_drop_that_is_smaller_than_it():
    aucs = 0.85 - 0.1 * (np.arange(28) % 7 >= 5)[:, None] - 0.035 * (np.arange(28) >= 21)[:, None]
    (finding,) = se.changes(filled(aucs, 8000)[0], "21d")
    assert (finding.end - finding.start).days == 7


def test_harder_nights_raise_no_alarm_in_hourly_windows():
    hours = np.arange(4 * 24 + 8)
    aucs = 0.85 - 0.1 * (hours % 24 < 8)[:, None]
    aucs[-1] = 0.5
    live, _ = filled(aucs, 800, live=se.Windowed(se.Sliced(se.BinaryEvaluator()), "1h", None), step=3600)
    assert se.changes(live, "3d", at=hours[-1] * 3600) == []
    assert len(se.changes(live, "3d")) == 1


@pytest.mark.parametrize("broken_days", [[3], [9, 10, 11]], ids=["in the reference", "after it"])
def test_an_earlier_failure_does_not_hide_a_later_one(broken_days):
    aucs = np.full((30, 2), 0.85)
    aucs[broken_days] = 0.5
    aucs[-1] = 0.7
    findings = se.changes(filled(aucs)[0], "7d")
    assert [(finding.column, finding.start.day) for finding in findings] == [(None, 30)]
    assert any("far from its usual value on 1970-01-04" in note for note in findings.notes) == (
        broken_days == [3]
    )


def test_a_short_reference_gets_a_note():
    live, _ = filled(np.full((15, 1), 0.85))
    assert "known from only 3 windows" in se.changes(live, "3d", at=4 * DAY).notes[-1]
    assert not any("known from only" in note for note in se.changes(live, "14d").notes)


@pytest.mark.parametrize("key", ["roc_auc", "recall"])
@pytest.mark.parametrize(
    "template", [se.BinaryEvaluator(), se.BinaryEvaluator(exact=True)], ids=["bins", "exact"]
)
def test_a_move_toward_a_harder_slice_is_a_note_and_a_drop_beyond_it_is_a_finding(template, key):
    rows, aucs = np.array([[40_000, 10_000], [10_000, 40_000]]), np.array([[0.92, 0.7], [0.92, 0.7]])
    live, (labels, scores, day, group) = filled(aucs, rows, live=daily(template), base_rates=[0.4, 0.1])
    findings = se.changes(live, "1d", key)
    assert findings == []
    assert any(note.startswith("The mix of slices has moved: g = 0 went from 80%") for note in findings.notes)

    # The smallest drop that would show is what reweighting the reference gives, and a little for chance.
    truth = {"roc_auc": roc_auc_score, "recall": lambda y, p, **named: recall_score(y, p >= 0.5, **named)}[
        key
    ]
    reference, weights = (labels[day == 0], scores[day == 0]), np.array([0.25, 4])[group[day == 0]]
    of_mix = truth(*reference) - truth(*reference, sample_weight=weights)
    assert 0.02 < of_mix < float(findings.notes[0].split("about ")[1].split()[0]) < of_mix + 0.035

    aucs[1] -= 0.08
    assert se.changes(filled(aucs, rows, live=daily(template), base_rates=[0.4, 0.1])[0], "1d", key)


@pytest.mark.parametrize("cross", [False, True])
def test_the_slices_of_another_column_are_not_blamed_for_the_mix(cross):
    rows, aucs = np.array([[40_000, 10_000], [10_000, 40_000]]), np.array([[0.92, 0.7], [0.92, 0.7]])
    _, (labels, scores, day, group) = filled(aucs, rows)
    (live := daily(cross=cross)).update(
        labels, scores, time=day * DAY, by={"g": group, "h": np.arange(len(day)) % 2}
    )
    assert se.changes(live, "1d") == []
