"""What a monitor's report and its overview say, for the command and the service alike."""

import json
from dataclasses import replace

import numpy as np
import pytest

import streameval as se
from streameval.inputs.times import SECOND
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.overview import read_overview
from streameval.monitoring.report import Query, monitor_results
from streameval.monitoring.store.store import Store
from streameval.statistics.findings.finding import trend_of
from tests.monitoring.alerts.days import DAY, START, add_day, add_days, new_monitor


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fraud.db"


def states_on(path, day):
    overview = read_overview(Store(path), AlertOptions(), (START + day * DAY) * SECOND)
    return {feed.name: feed.state for feed in overview.feeds}, overview


def test_the_overview_tells_a_dead_label_feed_from_old_data(path):
    with new_monitor(path) as monitor:
        assert states_on(path, 0)[0] == {}
        add_days(monitor, range(10), count=200)
        assert states_on(path, 10)[0] == {"predictions": "ok", "labels": "ok", "join": "ok"}
        add_days(monitor, range(10, 13), count=200, labelled=0)
    states, overview = states_on(path, 13)
    assert (states["predictions"], states["labels"]) == ("ok", "failing")
    labels = overview.feeds[1]
    assert [count for _, count in labels.counts] == [0] + [200] * 10 + [0] * 3
    assert [count for _, _, count in trend_of(labels.finding).values] == [200] * 10 + [0] * 3
    assert states_on(path, 20)[0]["predictions"] == "failing"


def test_a_prediction_that_took_the_default_did_not_meet_a_label(path):
    with new_monitor(path, default_label=0) as monitor:
        monitor.add_predictions([1, 2, 3], [0.9, 0.2, 0.4], time=START, by={"g": "a"})
        monitor.add_labels([1], [1], time=START)
        monitor.settle(until=START + DAY)
        status = monitor.status()
    assert (status["labelled"], status["defaulted"], status["joined"]) == (1, 2, 3)
    results = monitor_results(Store(path), Query("1d"))
    assert json.loads(results.to_json())["status"]["labelled"] == 1
    (table,) = (section.page_table for section in results.sections if section.page_table)
    shown = {title.lower(): value for title, value, _ in table.rows}
    assert (shown["labelled"], shown["defaulted"], shown.get("joined")) == ("1", "2", None)


@pytest.mark.parametrize("reference", ["7d", None])
def test_a_finding_on_the_main_metric_stands_when_another_is_chosen(path, reference):
    def blurred(scores, groups):  # No score crosses the threshold, so the recall is as it was.
        return (groups != "a") * scores + (groups == "a") * ((scores >= 0.5) + 0.5 - scores)

    with new_monitor(path) as monitor:
        add_days(monitor, range(7), count=1500, scores=None if reference else blurred)
        add_day(monitor, 7, count=1500, scores=blurred)
    store = Store(path)
    on_auc = monitor_results(store, Query("1d", reference=reference)).findings
    on_recall = monitor_results(store, Query("1d", reference=reference, key="recall")).findings
    assert [(one.key, one.value) for one in on_auc if one.kind == "performance"] == [("roc_auc", "a")]
    assert on_recall == on_auc
    checked = AlertOptions(key="recall")
    of_service = monitor_results(store, Query("1d", reference=reference, key="recall", checked=checked))
    assert "roc_auc" not in {one.key for one in of_service.findings}


def test_an_all_clear_names_both_metrics(path):
    with new_monitor(path) as monitor:
        add_days(monitor, range(8))
    findings = monitor_results(Store(path), Query("1d", reference="7d", key="recall")).findings
    first_line = str(findings).splitlines()[0]
    assert first_line.startswith("No findings: ROC AUC is not clearly lower")
    assert "Recall is not clearly lower" in first_line


@pytest.mark.parametrize("key", [None, ("g", "a")])
def test_a_view_is_the_same_without_its_slices_and_follows_new_rows_in_any_window(path, key):
    with new_monitor(path) as monitor:
        add_days(monitor, range(6)).settle()
        store, whole = Store(path), Query("1d", reference="2d", slice=key)
        lean = replace(whole, with_slices=False, with_findings=False, with_sections=False)
        for day in (None, 1, 5):
            if day:
                add_day(monitor, day, count=60, hours=(1, 2), dead=["a"])
            rows = monitor.between(None, None).compute()
            expected = rows.overall if key is None else rows[key]
            full, quick = monitor_results(store, whole), monitor_results(store, lean)
            assert dict(quick.overall) == pytest.approx(dict(expected)) == dict(full.overall)
            assert [one.result["count"] for one in quick.windows] == [
                one.result["count"] for one in full.windows
            ]
            assert (quick.slices, quick.findings, quick.reference.end) == (None, None, full.reference.end)


def test_too_many_windows_are_refused_with_the_limit(path):
    with new_monitor(path, step="1h") as monitor:
        hours = np.arange(1001)
        monitor.add_predictions(hours, hours / 1001, time=START + 3600 * hours, by={"g": "a"})
    with pytest.raises(se.InputError, match=r"1,001 windows, and one report on this monitor takes 1,000"):
        monitor_results(Store(path), Query("1h"))
