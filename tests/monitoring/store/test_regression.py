"""A monitor of a regression, whose labels are joined by id, and one of scores for each example."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, r2_score

import streameval as se
from tests.checks import assert_close, filled
from tests.monitoring.service.serving import HURRIED, ask, serving, wait_for_round
from tests.monitoring.store.traffic import DAY, START, query
from tests.running import invoke, run_command


def deliveries(count=900, days=3):
    """Return rows of a model that is far worse in one slice on the last day."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": np.arange(count), "ts": START + np.arange(count) * days * DAY // count})
    rows = rows.assign(y=random.gamma(9, 4, count), g=random.choice(["a", "b"], count))
    is_broken = (rows.g == "b") & (rows.ts >= START + (days - 1) * DAY)
    return rows.assign(p=rows.y + random.normal(size=count) * np.where(is_broken, 9, 3))


def overall(monitor):
    return monitor.between(None, None).compute().overall


def test_late_labels_are_joined_to_the_last_digit_and_survive_compaction(create):
    monitor, rows = create(se.RegressionEvaluator()), deliveries()
    rows = rows.assign(y=rows.y + 1e9, p=rows.p + 1e9)
    labelled = rows.sample(600, random_state=0)
    monitor.add_labels(labelled.id[:100], labelled.y[:100])
    monitor.add_predictions(rows.id, rows.p, time=rows.ts, by={"g": rows.g})
    monitor.add_labels(labelled.id[100:], labelled.y[100:], time=labelled.ts[100:] + 60)
    expected = {"count": 600, "mae": mean_absolute_error(labelled.y, labelled.p)}
    expected["r2"] = r2_score(labelled.y - 1e9, labelled.p - 1e9)
    assert_close(overall(monitor), expected)
    assert monitor.status()["pending"] == 300
    stored = query(monitor, "SELECT label FROM scored_rows WHERE label IS NOT NULL")
    assert sorted(map(float, stored["label"])) == sorted(labelled.y)
    monitor.configure(template=se.RegressionEvaluator(0.5))
    assert overall(monitor)["pinball_at_0_5"] == pytest.approx(expected["mae"] / 2)
    monitor.compact(START + 3 * DAY)
    assert_close(overall(monitor), expected)


def test_a_corrected_target_wins_and_a_tie_goes_to_the_higher_number(create):
    monitor = create(se.RegressionEvaluator(missing="skip"), by=None, default_label=0)
    monitor.add_predictions(["late", "tie", "none", "negative"], [0, 0, 0, 0], time=START)
    monitor.add_labels(["late", "late"], [100.5, 1.25], time=[START + 1, START + 2])
    monitor.add_labels(["tie", "tie", "negative", "negative"], [10.5, 9.5, -0.5, -2], time=START + 1)
    assert monitor.add_labels(["negative", "none"], [-2.0, None], time=START + 1) == {
        "added": 0,
        "duplicates": 1,
        "late": 0,
        "skipped": 1,
    }
    assert_close(overall(monitor), {"count": 4, "bias": -(1.25 + 10.5 + 0 - 0.5) / 4})


def test_bad_rows_and_other_kinds_of_model_are_refused(create):
    monitor = create(se.RegressionEvaluator(), by=None)
    monitor.add_predictions("a", 1_700_000_000, time=START)
    with pytest.raises(se.ConflictError):
        monitor.add_predictions("a", 1_700_000_060, time=START)
    with pytest.raises(se.InputError, match=r"y_score\[1\] is inf"):
        monitor.add_predictions(["b", "c"], [1, np.inf], time=START)
    with pytest.raises(se.InputError, match=r"y_true\[0\] is 'soon', which is not a real number"):
        monitor.add_labels(["a"], ["soon"])
    with pytest.raises(se.InputError, match="Make a new monitor for another kind of model"):
        monitor.configure(template=se.BinaryEvaluator(score_type="raw"))
    with pytest.raises(se.InputError, match="Drift needs two-class scores"):
        monitor.drift("1d")
    assert monitor.status()["pending"] == 1


def test_versions_of_a_regression_are_compared_on_the_same_ids(create):
    monitor, rows = create(se.RegressionEvaluator(), by=None), deliveries(300)
    predictions = {"old": rows.p, "new": (rows.p + rows.y) / 2}
    for version, column in predictions.items():
        monitor.add_predictions(rows.id, column, time=rows.ts, model_version=version)
    monitor.add_labels(rows.id, rows.y)
    expected = filled(se.Compared(se.RegressionEvaluator(), list(predictions)), rows.y, predictions).compute()
    found = monitor.compare("old", "new").difference()
    assert (found.key, found.verdict) == ("mae", "better")
    assert found.high == pytest.approx(expected.difference().high)


@pytest.mark.parametrize(
    ("options", "claim"),
    [
        ("--regression --label y --prediction p --id id", "Mean absolute error rose in g = b"),
        ("--regression --label y --score p", "Mean absolute error rose in g = b"),
        ("--value error --lower-is-better", "Mean score rose in g = b"),
    ],
)
def test_the_command_fills_a_monitor_and_finds_where_it_got_worse(new_location, tmp_path, options, claim):
    location, rows, path = new_location(), deliveries(), tmp_path / "rows.csv"
    rows.assign(error=abs(rows.p - rows.y)).to_csv(path, index=False)
    invoke("monitor", "init", location, "--by", "g", "--time", "ts", "--step", "1d", *options.split())
    for _ in range(2):
        invoke("monitor", "ingest", location, path, "--settle-after", "1d")
    command = "monitor", "report", location, "--reference", "1d", "--fail-on-findings", "--json"
    report = json.loads(run_command(*command, status=1))
    assert report["findings"][0]["text"].startswith(claim)
    metrics = report["metrics"]
    assert metrics["count"] == len(rows)
    assert metrics.get("mae", metrics.get("mean")) == pytest.approx(mean_absolute_error(rows.y, rows.p))


def test_the_service_takes_a_regressions_rows_and_shows_them(tmp_path):
    rows = deliveries()
    se.Monitor.create(tmp_path / "m.db", se.RegressionEvaluator(), by=["g"], step="1d").close()
    predictions = {"ids": rows.id.tolist(), "scores": rows.p.tolist(), "time": rows.ts.tolist()}
    with serving(tmp_path / "m.db", "--reference=1d", program=HURRIED) as (address, _):
        assert ask(address + "/predictions", predictions | {"by": {"g": rows.g.tolist()}})[0] == 200
        assert ask(address + "/labels", {"ids": rows.id.tolist(), "labels": rows.y.tolist()})[0] == 200
        status, refusal = ask(
            address + "/predictions", {"ids": [1], "scores": ["x"], "time": 0, "by": {"g": "a"}}
        )
        assert (status, refusal["field"], refusal["row"]) == (400, "scores", 0)
        wait_for_round(address)
        assert f"{mean_absolute_error(rows.y, rows.p):.3f}" in ask(address)[1]
        assert re.search(r'(?m)^streameval_\w*mae\{.*"b".*\} \d', ask(address + "/metrics")[1])


def test_a_regression_has_incidents_and_the_rows_behind_them(create):
    monitor, rows = create(se.RegressionEvaluator()), deliveries(3000, 9)
    monitor.add_predictions(rows.id, rows.p, time=rows.ts, by={"g": rows.g})
    monitor.add_labels(rows.id, rows.y, time=rows.ts)
    (incident,) = monitor.check(at=START + 9 * DAY)
    assert (incident.key, incident.by) == ("mae", {"g": "b"})
    worst = rows[rows.g == "b"].assign(error=(rows.p - rows.y).abs()).nlargest(3, "error")
    found = monitor.rows(by=incident.by, worst=3)
    assert [(row.id, row.label, row.loss) for row in found] == [
        *zip(map(str, worst.id), worst.y, worst.error, strict=True)
    ]
