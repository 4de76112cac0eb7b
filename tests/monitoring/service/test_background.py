"""The service's background worker: what it prepares, what it holds back, and how its failures show."""

import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime

import pytest

import streameval as se
from streameval.inputs import times
from streameval.monitoring.alerts import tracking
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.service import app, worker
from streameval.monitoring.store import settling
from streameval.monitoring.store.store import Store
from streameval.statistics.findings.finding import Finding, Findings
from tests.monitoring.service.serving import ask, serving, wait_for_steps
from tests.monitoring.store.traffic import DAY, START, label, predict, traffic
from tests.running import invoke

# The command, in which a view with a start is not computed until a file exists.
SLOW = """
import os, sys, time, streameval.cli, streameval.monitoring.service.dashboard.selection as selection
results_of = selection.monitor_results

def slowly(store, query):
    if query.start is None:
        return results_of(store, query)
    while not os.path.exists(sys.argv[3] + ".go"):
        time.sleep(0.01)
    raise streameval.InputError("It took long.")

selection.monitor_results = slowly
streameval.cli.main()
"""


@pytest.fixture
def monitor(tmp_path):
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), by=["g"], step="1d") as monitor:
        yield monitor


@pytest.fixture
def service(monitor, tmp_path):
    """A service whose worker runs only when a test says so."""
    service = app.Service(Store(tmp_path / "m.db"), AlertOptions(reference="3d"))
    yield service
    service.store.database.close()


def scraped(service):
    """Return the values of the samples that have no labels, and of those that have them by their text."""
    lines = app.application(service, None).test_client().get("/metrics").text.splitlines()
    return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines if line[0] != "#"}


def test_a_scrape_and_the_first_page_are_of_the_last_round(monitor, service, monkeypatch):
    monkeypatch.setattr(tracking, "review", lambda *arguments: tracking.Check([], {}))  # No incident opens.
    rows, client = traffic(600), app.application(service, None).test_client()
    predict(monitor, rows[:500])
    assert {name.partition("{")[0] for name in scraped(service)} == {
        f"streameval_{name}" for name in ("open_incidents", "unacknowledged_incidents", "worker_age_seconds")
    }
    service.worker.run_once()
    assert "Show the newest" not in client.get("/").text
    predict(monitor, rows)
    page = client.get("/").text
    assert ("wait for one: 500." in page, "Show the newest" in page) == (True, True)
    assert scraped(service)["streameval_join_pending"] == 500
    service.worker.run_once()
    page = client.get("/").text
    assert ("wait for one: 600." in page, "Show the newest" in page) == (True, False)
    assert scraped(service)["streameval_join_pending"] == 600


def test_a_failing_step_stops_no_other_and_a_stuck_worker_shows(monitor, service, monkeypatch, caplog):
    predict(monitor, traffic(20))
    client = app.application(service, None).test_client()
    monkeypatch.setattr(settling, "settle", lambda *arguments: 1 / 0)
    service.worker.run_once()
    found = scraped(service)
    ages = {step: found[f'streameval_worker_age_seconds{{step="{step}"}}'] for step in ("settle", "page")}
    assert ages["settle"] > ages["page"]
    assert {"streameval_last_check_age_seconds", "streameval_join_pending"} <= found.keys()
    assert ("ZeroDivisionError" in caplog.text, "stuck: settle." in client.get("/").text) == (True, True)
    assert client.get("/health").json == {"status": "ok"}

    monkeypatch.setattr(worker, "OVERDUE_SECONDS", 0)
    assert "streameval_join_pending" not in scraped(service)
    assert "stuck: settle, page, check" in client.get("/").text
    assert (client.get("/health").status_code, client.get("/health").json) == (200, {"status": "degraded"})


def test_rows_that_came_with_their_labels_have_an_age(monitor, service):
    (panes := monitor.template).update([1], [0.5], time=START, by={"g": "a"})
    monitor.add(panes)
    service.worker.run_once()
    age = pytest.approx(time.time() - START - DAY, abs=60)
    found = scraped(service)
    assert [found[f"streameval_newest_{feed}_age_seconds"] for feed in ("prediction", "label")] == [age, age]


@pytest.mark.parametrize(
    ("kind", "busy_minutes", "opens_in_minute"),
    [("volume", 3, 3), ("labels_stalled", 99, 10), ("join", 1, 1), ("predictions_stalled", 99, 0)],
)
def test_an_incident_that_counts_rows_waits_for_a_pause_in_the_writes(
    monitor, service, monkeypatch, kind, busy_minutes, opens_in_minute
):
    def review(store, options, known, now):
        moment = datetime.now(UTC)
        finding = Finding("labels", None, None, moment, moment, 1, 2, 0, 0, 0, 1, kind=kind)
        incident = se.Incident(0, kind, None, "labels", None, None, moment, 1, 2, "Too few.", moment)
        return tracking.Check([] if known else [incident], {None: Findings([finding])})

    monkeypatch.setattr(tracking, "review", review)
    start, rows = time.time(), traffic(20)
    for minute in range(opens_in_minute + 1):
        monkeypatch.setattr(times, "now", lambda minute=minute: start + 61 * minute)
        if minute < busy_minutes:
            (label if kind == "join" else predict)(monitor, rows[minute : minute + 1])
        service.worker.run_once()
        has_finding = any(name.startswith("streameval_finding{") for name in scraped(service))
        assert len(monitor.incidents()) == has_finding == (minute == opens_in_minute)


@pytest.mark.parametrize(("views", "working"), [(1, 3), (20, 8)])
def test_slow_pages_block_no_other_request(monitor, tmp_path, views, working):
    predict(monitor, traffic(20))
    with serving(tmp_path / "m.db", program=SLOW) as (address, _), ThreadPoolExecutor(20) as pool:
        wait_for_steps(address)
        assert ask(f"{address}/history.html")[0] == 200
        try:
            slow = [pool.submit(ask, f"{address}/?from={START + day % views * DAY}") for day in range(20)]
            first_to_end = as_completed(slow)
            for status, page in (next(first_to_end).result() for _ in range(20 - working)):
                assert (status, "This page reloads" in page, 'id="state"' in page) == (503, True, True)
            others = ["", "incidents.html", "history.html", "metrics", "incidents"]
            others += ["slices.html"] if views == 1 else []  # Only a view that is not cached needs a place.
            assert {ask(f"{address}/{route}")[0] for route in others} == {200}
            assert ask(f"{address}/labels", {"ids": [1], "labels": [1]})[0] == 200
        finally:
            (tmp_path / "m.db.go").touch()
        assert ["It took long." in future.result()[1] for future in first_to_end] == [True] * working


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--alpha=2", "--alpha"),
        ("--min-effect=-1", "--min-effect"),
        ("--metrics=auc", "roc_auc"),
        ("--notify=nowhere", "Apprise"),
        ("--link=ftp://host", "link"),
    ],
)
def test_a_bad_option_is_refused_at_the_start(monitor, tmp_path, flag, named):
    assert named in invoke("monitor", "serve", tmp_path / "m.db", "--port=0", flag, status=2).stderr
