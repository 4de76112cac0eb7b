"""A finding's headline names the window in which the failure began, wherever its test began."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval.monitoring.report import Query, monitor_results
from streameval.monitoring.store.store import Store
from tests.statistics.findings.worlds import rows_of

HOUR, DAY = 3600, 86_400


def failing(seed, fails_at, per_day, days=14, skill=0.0):
    """Return labels, scores and times. From `fails_at` on, the model has only this skill."""
    random = np.random.default_rng(seed)
    times = np.sort(random.uniform(0, days * DAY, per_day * days))
    return *rows_of(random, len(times), skill=np.where(times < fails_at, 2.0, skill)), times


def finding_of(size, labels, scores, times):
    live = se.Windowed(se.BinaryEvaluator(), size, None)
    live.update(labels, scores, time=times)
    (finding,) = se.changes(live, "7d")
    return finding


@pytest.mark.parametrize("day", [8, 9, 11, 13])
@pytest.mark.parametrize("hour", [0.5, 3, 15])
def test_the_headline_names_the_day_on_which_the_failure_began(day, hour):
    labels, scores, times = rows = failing(day, day * DAY + hour * HOUR, per_day=4000)
    finding, is_since = finding_of("1d", *rows), times >= day * DAY
    headline = str(finding).partition(", against")[0]
    value, when = headline.removeprefix("ROC AUC fell in all rows: ").split(" ", 1)
    assert when == ("on 1970-01-14" if day == 13 else f"from 1970-01-{day + 1:02} through 1970-01-14")
    assert float(value) == pytest.approx(roc_auc_score(labels[is_since], scores[is_since]), abs=1e-3)
    assert finding.onset.timestamp() == day * DAY


@pytest.mark.parametrize(("per_day", "hours_off"), [(12_000, 0), (1200, 1)])
def test_with_hourly_windows_it_names_the_hour_even_if_one_hour_is_too_small_to_measure(per_day, hours_off):
    for seed, fails_at in enumerate([11 * DAY + HOUR, 9 * DAY + 5 * HOUR]):
        finding = finding_of("1h", *failing(seed, fails_at, per_day))
        assert abs(finding.onset.timestamp() - fails_at) <= hours_off * HOUR


@pytest.mark.parametrize(("start", "end"), [(11, None), (9, 13), (13, None), (8, 10)])
def test_the_chosen_dates_do_not_move_the_first_day(tmp_path, start, end):
    labels, scores, times = failing(0, 9 * DAY + HOUR, per_day=600)
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), step="1d") as monitor:
        windowed = monitor.template
        windowed.update(labels, scores, time=times)
        monitor.add(windowed)
    query = Query("1d", start * DAY, end and end * DAY, reference="7d")
    found = monitor_results(Store(tmp_path / "m.db"), query).findings
    (finding,) = (finding for finding in found if finding.kind == "performance")
    assert " 1970-01-10" in str(finding).partition(", against")[0].partition(" through")[0]
