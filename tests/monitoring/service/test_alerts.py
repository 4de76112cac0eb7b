"""The example's rules, under a real Prometheus server on loopback."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.parse
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.checks import filled
from tests.monitoring.service.serving import HOSTILE, TOKEN, ask, serving
from tests.monitoring.store.traffic import DAY, START, traffic, with_chargebacks

EXAMPLE = Path(__file__).parents[3] / "examples" / "monitor"
pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs prometheus and promtool")


def test_prometheus_fires_on_the_planted_failure_and_on_an_inverted_model(broken, tmp_path):
    """The inverted model has chargebacks only, and its day is not settled. A healthy twin stays quiet.

    All three feeds stopped long ago.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = f"127.0.0.1:{free.getsockname()[1]}"

    def query(expression, rows):
        for _ in range(480):
            with contextlib.suppress(OSError, TypeError):
                answer = ask(f"http://{server}/api/v1/query?query={urllib.parse.quote(expression)}")[1]
                if len(result := answer["data"]["result"]) >= rows:
                    return result
            time.sleep(0.25)
        pytest.fail(f"Prometheus has no answer to {expression}")

    for name in ("healthy", "inverted"):
        rows = traffic(12_000)
        rows.loc[(rows.ts >= START + 5 * DAY) & (name == "inverted"), "p"] = 1 - rows.p
        with se.Monitor.create(
            tmp_path / name, se.BinaryEvaluator(), by=["g"], ttl="1d", default_label=0
        ) as monitor:
            with_chargebacks(monitor, rows, START + 6 * DAY)
    with contextlib.ExitStack() as stack:
        addresses = {
            name: stack.enter_context(serving(tmp_path / name, "--reference=3d"))[0]
            for name in ("healthy", "inverted")
        }
        names = {
            address.split("/")[-1]: name for name, address in (addresses | {"planted": broken[0]}).items()
        }
        subprocess.run(
            ["promtool", "check", "metrics"], input=ask(f"{broken[0]}/metrics")[1].encode(), check=True
        )
        config = (EXAMPLE / "prometheus.yml").read_text().replace("1m", "2s")
        (tmp_path / "prometheus.yml").write_text(config.replace('["127.0.0.1:8000"]', str(list(names))))
        (tmp_path / "streameval.token").write_text(TOKEN + "\n")
        (tmp_path / "alerts.yml").write_text(
            (EXAMPLE / "alerts.yml").read_text().replace("for: 5m", "for: 1s")
        )
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={server}"]
        stack.callback(stack.enter_context(subprocess.Popen(["prometheus", *flags], cwd=tmp_path)).kill)
        counts = {
            names[series["metric"]["instance"]]: series["value"][1]
            for series in query("streameval_findings", 3)
        }
        alerts = [
            series["metric"] for series in query('ALERTS{alertname="ModelIncident", key!="predictions"}', 2)
        ]
        query('ALERTS{alertname="ModelIncident", kind="predictions_stalled"}', 3)
        query('ALERTS{alertname="PredictionsStopped"}', 3)
        (auc,) = query(f'streameval_roc_auc{{value="b", instance="{broken[0].split("/")[-1]}"}}', 1)
        assert query('ALERTS{alertname="ScoresDrifted"}', 1)[0]["metric"]["instance"] in addresses["inverted"]
    assert counts == {"healthy": "0", "inverted": "1", "planted": "1"}
    assert {names[alert["instance"]]: (alert["kind"], alert.get("value")) for alert in alerts} == {
        "inverted": ("scores", None),
        "planted": ("performance", HOSTILE),
    }
    last = broken[1].query("g == 'b' and ts >= @START + 5 * @DAY")
    assert float(auc["value"][1]) == pytest.approx(roc_auc_score(last.y, last.p))


def test_the_rules_are_valid(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "streameval.token").write_text(TOKEN)
    checked = subprocess.check_output(["promtool", "check", "config", tmp_path / "prometheus.yml"], text=True)
    assert "8 rules found" in checked


def test_the_simulated_traffic_shows_its_planted_failure(tmp_path):
    output = subprocess.check_output([sys.executable, EXAMPLE / "simulate.py", tmp_path / "m.db"], text=True)
    assert output.startswith("ROC AUC fell in country = BR, device = android")


def test_drift_from_a_tiny_reference_is_no_alert(tmp_path):
    def case(reference_rows, alerts):
        sides = np.linspace(0, 1, reference_rows), np.linspace(0.15, 1, 5000)
        psi = se.drift(*(filled(se.ScoreDistribution(), side) for side in sides))["psi"]
        series = [{"series": "streameval_drift_psi", "values": " ".join([str(psi)] * 10)}]
        test = {"expr": 'count(ALERTS{alertname="ScoresDrifted"}) or vector(0)', "eval_time": "8m"}
        test["exp_samples"] = [{"value": alerts}]
        return {"interval": "1m", "input_series": series, "promql_expr_test": [test]}

    tests = {"rule_files": [str(EXAMPLE / "alerts.yml")], "tests": [case(30, 0), case(5000, 1)]}
    (tmp_path / "tests.yml").write_text(json.dumps(tests))
    assert "SUCCESS" in subprocess.check_output(
        ["promtool", "test", "rules", tmp_path / "tests.yml"], text=True
    )


@pytest.mark.parametrize(("alert", "count"), [("RowsCameLate", "late"), ("RowsInConflict", "conflicts")])
def test_rows_that_are_set_apart_give_one_alert_and_deleting_some_gives_none(tmp_path, alert, count):
    def case(values, alerts):
        names = [f'streameval_join_{count}{{model_version="{version}"}}' for version in "ab"]
        test = {"expr": f'count(ALERTS{{alertname="{alert}"}}) or vector(0)', "eval_time": "3m"}
        test["exp_samples"] = [{"value": alerts}]
        series = [{"series": name, "values": values} for name in names]
        return {"interval": "1m", "input_series": series, "promql_expr_test": [test]}

    tests = {"rule_files": [str(EXAMPLE / "alerts.yml")], "tests": [case("9 9 4 4", 0), case("4 4 9 9", 1)]}
    (tmp_path / "tests.yml").write_text(json.dumps(tests))
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yml"], check=True)


def test_acknowledging_ends_an_alert_and_a_stuck_worker_or_a_silent_service_gives_one(tmp_path):
    def case(alert, name, values, alerts):
        test = {"expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'}
        test |= {"eval_time": "15m", "exp_samples": [{"value": alerts}]}
        series = [{"series": f"streameval_{name}", "values": values}]
        return {"interval": "1m", "input_series": series, "promql_expr_test": [test]}

    cases = [
        case("ModelIncident", "incident", "1+0x15", 1),
        case("ModelIncident", "incident", "1+0x13 0 0", 0),
        case("MonitorStuck", "worker_age_seconds", "0+60x15", 1),
        case("MonitorStuck", "worker_age_seconds", "70+0x15", 0),
        case("MonitorDown", "open_incidents", "0 0 stale", 1),
        case("MonitorDown", "open_incidents", "0+0x15", 0),
    ]
    (tmp_path / "tests.yml").write_text(
        json.dumps({"rule_files": [str(EXAMPLE / "alerts.yml")], "tests": cases})
    )
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yml"], check=True)


def test_the_service_gives_the_names_that_are_asked_for(broken):
    lines = ask(f"{broken[0]}/metrics?name[]=streameval_drift_reference_rows")[1].splitlines()
    assert [line.split()[0] for line in lines if line[0] != "#"] == ["streameval_drift_reference_rows"]
