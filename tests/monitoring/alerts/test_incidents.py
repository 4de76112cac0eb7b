"""Incidents are stored: they open once and resolve once, whoever checks and whatever happens meanwhile."""

import json
import math
import pickle
import time
from dataclasses import replace

import pytest

import streameval as se
from streameval.monitoring.alerts import checking, tracking
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.store.store import Store
from tests.monitoring.alerts.outage import FOUND_AT, MARKUP, MENDED_AT, add_days, broken_monitor, mend
from tests.monitoring.store.traffic import DAY, location_of, query
from tests.running import invoke, run_command


@pytest.fixture
def meanwhile(monkeypatch):
    """Takes a function to call once, between the next check's review and its taking the write lock."""

    def plan(action):
        def review_and_act(*arguments, review=tracking.review):
            monkeypatch.setattr(tracking, "review", review)
            result = review(*arguments)
            action()
            return result

        monkeypatch.setattr(tracking, "review", review_and_act)

    return plan


def test_an_incident_opens_once_and_resolves_once_and_a_copy_has_it(broken, new_location):
    (opened,) = broken.check(at=FOUND_AT)
    assert isinstance(opened, se.Incident)
    assert (opened.id, opened.kind, opened.by, opened.resolved) == (1, "performance", {"g": MARKUP}, None)
    assert (opened.opened.timestamp(), opened.observed < 0.7 < opened.expected) == (FOUND_AT, True)
    assert str(opened).startswith("Incident 1 (opened 2025-01-13): ROC AUC fell in g = <b>")
    with pickle.loads(pickle.dumps(broken)) as restarted:
        assert [(again.id, again.opened) for again in restarted.check(at=FOUND_AT + 60)] == [
            (1, opened.opened)
        ]
    acknowledged = broken.acknowledge(1).acknowledged
    assert broken.acknowledge(1).acknowledged == acknowledged is not None

    mend(broken)
    assert broken.check(at=MENDED_AT) == broken.check(at=MENDED_AT + 60) == []
    (resolved,) = broken.incidents()
    assert (resolved.resolved.timestamp(), resolved.acknowledged) == (MENDED_AT, acknowledged)
    (row,) = query(broken, "SELECT * FROM incident_history").itertuples()
    assert (row.id, json.loads(row.slices), row.opened, row.resolved) == (
        1,
        {"g": MARKUP},
        FOUND_AT,
        MENDED_AT,
    )
    assert (row.observed, row.acknowledged) == (resolved.observed, acknowledged.timestamp())
    broken.copy(location := new_location())
    with se.Monitor(location) as copy:
        assert copy.incidents() == [resolved]
        assert query(copy, "SELECT id FROM incident_history").id.tolist() == [1]


def test_a_check_that_loses_the_race_changes_nothing(broken, meanwhile):
    meanwhile(lambda: broken.check(at=FOUND_AT + 60))
    (incident,) = broken.check(at=FOUND_AT)
    assert (broken.incidents(), incident.opened.timestamp()) == ([incident], FOUND_AT + 60)
    status = json.loads(run_command("monitor", "status", location_of(broken), "--json"))
    assert (status["last_check"], status["open_incidents"]) == ("2025-01-13T00:01:00+00:00", 1)


def test_an_acknowledgement_during_a_check_is_kept(broken_file, meanwhile):
    broken_file.check(at=FOUND_AT)
    mend(broken_file)
    meanwhile(lambda: broken_file.acknowledge(1))
    broken_file.check(at=MENDED_AT, history=False)
    (incident,) = broken_file.incidents()
    assert None not in (incident.resolved, incident.acknowledged)


@pytest.mark.parametrize(
    "change",
    [lambda m: m.delete(model_version="default"), lambda m: m.configure(by=[])],
    ids=["version", "slice"],
)
def test_no_incident_stays_open_in_a_version_or_a_slice_that_is_gone(broken_file, meanwhile, change):
    broken_file.check(at=FOUND_AT)
    meanwhile(lambda: change(broken_file))
    broken_file.check(at=FOUND_AT + 60)
    assert 1 not in [incident.id for incident in broken_file.check(at=FOUND_AT + 120)]
    first = broken_file.incidents()[0]
    assert first.resolved
    assert first.text.count("closed without being mended") == 1


def test_a_version_that_is_deleted_during_a_check_gets_no_incident(broken, meanwhile):
    meanwhile(lambda: broken.delete(model_version="default"))
    assert broken.check(at=FOUND_AT) == broken.incidents() == []


def test_an_incident_that_is_held_back_opens_in_a_later_check(broken_file):
    store, now = Store(location_of(broken_file)), FOUND_AT * 10**6
    held = checking.check(
        store, AlertOptions(), now, may_open=lambda incident: incident.kind != "performance"
    )
    assert (held.open, len(held.findings["default"])) == ([], 1)
    assert [incident.id for incident in checking.check(store, AlertOptions(), now).changed] == [1]


def test_every_field_of_an_incident_survives_the_database(broken, monkeypatch):
    (found,) = broken.check(at=FOUND_AT)
    broken.configure(by=["g", "h"], cross=True)
    odd = [
        replace(
            found, id=0, column=("g", "h"), value=('"\\', None), observed=math.inf, _memo={"a": [1.5, None]}
        ),
        replace(found, id=0, kind="join", model_version=None, column=None, value=None, expected=math.nan),
    ]
    monkeypatch.setattr(tracking, "review", lambda *arguments: tracking.Check(odd, {}))
    _, crossed, of_feed = broken.check(at=FOUND_AT, history=False)
    assert (crossed, repr(of_feed)) == (replace(odd[0], id=2), repr(replace(odd[1], id=3)))
    assert (crossed.by, of_feed.by) == ({"g": '"\\', "h": None}, {})


@pytest.mark.parametrize("incident_id", [0, 1, 2**70, "1", True, None])
def test_acknowledging_an_incident_that_does_not_exist_is_an_error(broken_original, incident_id):
    with pytest.raises(se.InputError, match="incident"):
        broken_original.acknowledge(incident_id)


@pytest.mark.parametrize(("step", "window"), [("6h", "1d"), ("1w", "7d"), ("1mo", "1mo")])
def test_the_default_window_suits_any_step(tmp_path, step, window):
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), by=["g"], step=step) as monitor:
        assert monitor.check() == []
        add_days(monitor, 0, 1)
        assert monitor.check(at=FOUND_AT - 11 * DAY) == []
        assert {*query(monitor, "SELECT window_length FROM metric_history").window_length} == {window}


def test_the_command_fails_until_the_incident_is_acknowledged(tmp_path, webhook, monkeypatch):
    path, today = tmp_path / "fraud.db", int(time.time()) // DAY * DAY
    broken_monitor(path, shift=today - FOUND_AT).close()
    assert "never been checked" in invoke("monitor", "incidents", path).stderr
    monkeypatch.setenv("STREAMEVAL_NOTIFY", f" {webhook.url}\n")
    assert "ROC AUC fell in g = <b>" in run_command("monitor", "check", path, status=1)
    listed = json.loads(run_command("monitor", "incidents", path, "--json"))["incidents"]
    assert [incident["value"] for incident in listed if incident["kind"] == "performance"] == [MARKUP]
    # Late in the day, the feeds have stalled too, since the rows end at midnight.
    assert webhook.events == [f"Opened: Incident {incident['id']}" for incident in listed]

    (incident_id,) = (incident["id"] for incident in listed if incident["value"])
    rows = json.loads(run_command("monitor", "rows", path, incident_id, "--worst=3", "--json"))["rows"]
    assert [row["slices"] for row in rows] == [{"g": MARKUP}] * 3
    assert min(row["time"] for row in rows) >= listed[incident_id - 1]["start"]
    for incident in listed:
        assert "acknowledged" in run_command("monitor", "acknowledge", path, incident["id"])
    assert len(json.loads(run_command("monitor", "check", path, "--json"))["incidents"]) == len(listed)

    webhook.status = 500
    printed = invoke("monitor", "check", path, "--notify", f"{webhook.url}/new", status=2)
    assert "A message to URL 1 (JSON) could not be delivered" in printed.stderr
    assert "secret-path" not in printed.stderr


def test_the_command_says_what_it_could_not_test(tmp_path):
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator()) as monitor:
        monitor.add_predictions([1], [0.5], time=time.time())
    printed = invoke("monitor", "check", tmp_path / "m.db")
    assert (printed.stdout, "could not be tested" in printed.stderr) == ("No incident is open.\n", True)
    assert "no incident 4" in invoke("monitor", "acknowledge", tmp_path / "m.db", 4, status=2).stderr
