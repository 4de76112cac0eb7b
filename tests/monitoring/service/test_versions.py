"""What the service shows of several versions of a model."""

import shutil
import subprocess
import time
from urllib.parse import quote

import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.monitoring.service.serving import (
    HOSTILE,
    HURRIED,
    ask,
    samples,
    serving,
    wait_for_round,
    wait_for_steps,
)
from tests.monitoring.store.traffic import DAY, START, label, traffic

ODD = HOSTILE + "\\\n"


def predict(monitor, rows, version):
    monitor.add_predictions(rows.id, rows.p, time=rows.ts, by={"g": rows.g}, model_version=version)


def by_version(address, name):
    """Return the values of a metric for all rows, by the label `model_version`."""
    found = samples(address, name)
    return {
        sample.labels.get("model_version"): sample.value for sample in found if "column" not in sample.labels
    }


def test_reports_and_metrics_tell_versions_apart(new_location):
    rows = traffic(6000)
    versions = {"v1": rows, ODD: rows.assign(p=rows.p.where(rows.ts < START + 4 * DAY, 1 - rows.p))}
    with (
        se.Monitor.create(location := new_location(), se.BinaryEvaluator(), by=["g"], step="1d") as monitor,
        serving(location, "--reference=3d", program=HURRIED) as (address, _),
    ):
        predict(monitor, rows, "v1")
        label(monitor, rows)
        wait_for_round(address)
        assert by_version(address, "streameval_findings") == {None: 0}
        predict(monitor, versions[ODD], ODD)
        predict(monitor, traffic(100, first=-30), "retired")

        for parameter, scored in [("", rows), *versions.items()]:
            report = ask(f"{address}/report?model_version={quote(parameter)}")[1]
            assert report["metrics"]["roc_auc"] == pytest.approx(roc_auc_score(scored.y, scored.p))
            assert any(finding["kind"] == "performance" for finding in report["findings"]) == (
                parameter == ODD
            )
        status, answer = ask(f"{address}/report?model_version=v3")
        assert (status, "'retired'" in answer["error"]) == (400, True)

        last = {name: scored[scored.ts >= START + 5 * DAY] for name, scored in versions.items()}
        expected = {name: roc_auc_score(scored.y, scored.p) for name, scored in last.items()}
        wait_for_round(address)
        assert by_version(address, "streameval_roc_auc") == pytest.approx(expected)
        assert by_version(address, "streameval_findings") == {"v1": 0, ODD: 2}  # Its scores moved too.
        text = ask(f"{address}/metrics")[1]
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)


def test_a_version_is_recent_though_its_long_pane_ends_in_the_future(tmp_path):
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), step="1000d") as monitor:
        for version, years_ago in [("retired", 20), ("live", 0), ("with a bad clock", -20)]:
            monitor.add_predictions("a", 0.5, time=time.time() - years_ago * 365 * DAY, model_version=version)
    with serving(tmp_path / "m.db", "--reference=1000d") as (address, _):
        wait_for_steps(address)
        assert by_version(address, "streameval_join_pending") == {"live": 1}
