"""Panes that were filled elsewhere, spans of time, the reference, and eviction."""

import numpy as np
import pytest

import streameval as se
from tests.checks import assert_close, filled
from tests.golden.recipes import RECIPES, feed
from tests.monitoring.store.traffic import DAY, START, assert_holds, label, predict, traffic, with_chargebacks
from tests.statistics.findings.worlds import assert_rare, trials


def filled_with(rows, windowed):
    return filled(windowed, rows.y, rows.p, time=rows.ts, by={"g": rows.g})


def test_a_source_counts_once_and_merges_into_open_and_settled_panes(create):
    monitor, rows = create(), traffic()
    predict(monitor, rows[::2])
    label(monitor, rows[::2])
    monitor.settle()
    for _ in range(2):
        for part in range(1, 24, 2):
            monitor.add(filled_with(rows[part::24], monitor.template), source=f"part {part}")
    with pytest.raises(se.InputError, match=r"'part 1' was added before, with other rows"):
        monitor.add(filled_with(rows[3::24], monitor.template), source="part 1")
    assert_holds(monitor, rows)
    monitor.settle(until=START + 9 * DAY)
    assert_holds(monitor, rows, provisional=False)


def test_any_panes_that_fit_are_taken_and_others_refused(create):
    monitor, rows, plain = create(), traffic(), se.BinaryEvaluator()
    for windowed, message in [
        (se.Windowed(se.Sliced(plain), "1d", None), "spans several of the monitor's"),
        (se.Windowed(se.Sliced(plain), "1h", "1d"), "has dropped"),
        (se.Windowed(se.Sliced(se.BinaryEvaluator(max_bins=9)), "1h", None), "max_bins"),
    ]:
        with pytest.raises(se.Error, match=message):
            monitor.add(filled_with(rows, windowed), "one")
    with pytest.raises(se.InputError, match="by no column"):
        monitor.add(filled(se.Windowed(plain, "1h", None), 1, 0.5))
    monitor.add(filled_with(rows, se.Sliced(se.Windowed(plain, "2h", None))), "one")
    assert_holds(monitor, rows)


@pytest.mark.parametrize("name", ["multilabel", "ranking-ids", "matrix", "compared", "user", "binary-named"])
def test_any_template_that_merges_works_through_add(create, name):
    template, *batch = RECIPES[name]
    named, monitor = batch.pop() if isinstance(batch[-1], dict) else {}, create(template, by=None)
    (panes := monitor.template).update(*batch, **named, time=START)
    monitor.add(panes)
    monitor.add(panes)
    monitor.settle()
    expected = (once := feed(template.fresh(), name)) + once
    assert_close(monitor.between(None, None).overall.compute().to_dict(), expected.compute().to_dict())


def test_windows_follow_the_zone_and_never_cut_a_pane(create):
    monitor, rows = create(step="1h", timezone="Asia/Kolkata"), traffic()
    predict(monitor, rows)
    label(monitor, rows)
    expected = filled_with(
        rows, se.Windowed(se.Sliced(se.BinaryEvaluator()), "1d", None, timezone="Asia/Kolkata")
    )
    assert [window[:2] for window in monitor.windowed("1d").history()] == [
        window[:2] for window in expected.history()
    ]
    span = "2025-01-02", "2025-01-04"
    assert_close(monitor.between(*span).compute().to_dict(), expected.between(*span).compute().to_dict())
    with pytest.raises(se.InputError, match="multiple of its step, which is 1h"):
        monitor.windowed("90m")
    with pytest.raises(se.InputError, match="A pane cannot be cut"):
        monitor.between("2025-01-02T00:00Z", None)


def test_an_inverted_model_is_found_on_provisional_chargebacks_alone(create):
    rows = traffic(14_000, days=7)
    rows.loc[rows.ts >= START + 5 * DAY, "p"] = 1 - rows.p
    monitor = with_chargebacks(create(default_label=0), rows, START + 7 * DAY)
    finding, of_scores = findings = monitor.changes("1d", "3d")
    assert (finding.kind, finding.column, finding.start.day, of_scores.kind) == (
        "performance",
        None,
        6,
        "scores",
    )
    assert "These rows are provisional, so both values count only the labels that came within" in str(finding)
    assert findings.notes[-1].startswith("The rows from 2025-01-07 on were not tested")


def test_labels_that_are_yet_to_come_raise_no_alarm(create):
    worlds = (traffic(20_000, seed=seed) for seed in range(trials(1) // 3))
    monitors = [
        with_chargebacks(create(default_label=0, step="1d"), rows, START + 5.6 * DAY) for rows in worlds
    ]
    assert all(se.changes(monitor.windowed("1d"), "3d") for monitor in monitors)  # At unequal label ages.
    assert_rare([bool(monitor.changes("1d", "3d")) for monitor in monitors], 0.01)


def test_the_reference_is_pinned_and_never_evicted(create):
    monitor, rows = create(keep="3d"), traffic(12_000, 12)
    monitor.add(
        filled_with(traffic(1, first=-900), monitor.template)
    )  # A stray does not start the reference.
    monitor.add(filled_with(rows[rows.ts < START + 3 * DAY], monitor.template))
    assert "(from 2025-01-01 through 2025-01-02)" in str(monitor.changes("1d", "2d"))
    monitor.add(filled_with(traffic(first=-6, seed=1), monitor.template))
    monitor.add(filled_with(rows[rows.ts >= START + 3 * DAY], monitor.template))
    monitor.settle()
    assert [start.day for start, *_ in monitor.windowed("1d").history()] == [1, 2, 10, 11, 12]
    assert "(from 2025-01-01 through 2025-01-02)" in str(monitor.changes("6h", "2d"))
    assert monitor.status()["dropped"] + monitor.between(None, None).compute().overall["count"] == 15_001
    with pytest.raises(se.InputError, match="were evicted"):
        monitor.between("2025-01-02", None)
    with pytest.warns(RuntimeWarning, match="not counted"):
        monitor.add(filled_with(rows[5000:5010], monitor.template))


def test_drift_and_the_estimate_need_no_labels_open_or_settled(create):
    monitor, old, new = create(), traffic(days=2), traffic(days=2, seed=1, first=2)
    predict(monitor, old)
    label(monitor, old)
    predict(monitor, new := new.assign(p=np.sqrt(new.p)))
    label(monitor, new[:100])
    sides = filled(se.BinaryEvaluator(), old.y, old.p), filled(se.ScoreDistribution(), new.p)
    expected = {"count": 3000, **se.drift(*sides), "estimated_roc_auc": se.estimate(*sides)["roc_auc"]}
    for _ in ("open", "settled"):
        assert_close(monitor.drift("2d"), expected, 1e-9)
        monitor.settle(until=START + 9 * DAY)
