"""The real server, on loopback."""

import base64
import contextlib
import http.client
import random
import time

import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval.monitoring.store import settling
from streameval.monitoring.store.database import Database
from streameval.monitoring.store.store import Store
from tests.monitoring.service.serving import HOSTILE, ask, serving
from tests.monitoring.store import killing
from tests.monitoring.store.killing import WRITERS, acknowledged, batches_of, started
from tests.monitoring.store.traffic import DAY, START, assert_holds, label, predict, traffic

GOOD = {"ids": ["x", "y"], "scores": [0.1, 0.2], "time": START + 5 * DAY, "by": {"g": "a"}}


def created(path, **settings):
    return se.Monitor.create(path, se.BinaryEvaluator(), by=["g"], **{"step": "1d", "ttl": "2d"} | settings)


def test_the_report_takes_a_span_a_window_and_a_slice(broken):
    address, rows = broken
    status, result = ask(f"{address}/report")
    assert (status, result["findings"][0]["value"], result["status"]["joined"]) == (200, HOSTILE, len(rows))
    result = ask(f"{address}/report?from=2025-01-02&to=2025-01-04&window=12h&by.g=b")[1]
    chosen = rows[rows.ts.between(START + DAY, START + 3 * DAY, "left") & (rows.g == "b")]
    assert result["metrics"]["roc_auc"] == pytest.approx(roc_auc_score(chosen.y, chosen.p))
    assert len(result["windows"]) == 4


@pytest.mark.parametrize(
    ("route", "changes", "field", "row"),
    [
        ("predictions", {"scores": [0.1, 7]}, "scores", 1),
        ("predictions", {"scores": [0.1, "high"]}, "scores", 1),
        ("predictions", {"scores": [0.1]}, "scores", None),
        ("predictions", {"ids": ["x", {}]}, "ids", 1),
        ("predictions", {"time": [0, "soon"]}, "time", 1),
        ("predictions", {"time": None}, "time", None),
        ("predictions", {"weights": [1, -1]}, "weights", 1),
        ("predictions", {"by": {"g": ["a", 0.5]}}, "by", 1),
        ("predictions", {"by": {}}, "by", None),
        ("predictions", {"score": []}, "score", None),
        ("labels", {"labels": [1, 2]}, "labels", 1),
    ],
)
def test_a_bad_request_names_the_field_and_the_row_and_adds_nothing(broken, route, changes, field, row):
    status, answer = ask(
        f"{broken[0]}/{route}", (GOOD if route == "predictions" else {"ids": [1, 2]}) | changes
    )
    assert (status, answer["field"], answer["row"], field in answer["error"]) == (400, field, row, True)
    assert ask(f"{broken[0]}/report?window=7d")[1]["status"].items() >= {"pending": 0, "early": 0}.items()


def test_no_body_and_no_query_gives_a_server_error(broken):
    address, chance = broken[0], random.Random(0)
    odd = [
        {},
        {"g": {}},
        [[]],
        [[1], 2],
        [[0.1, 0.9], [0.5, 0.5], [1]],
        "",
        "\ud800",
        10**1001,
        [10**1001] * 2,
        [None, []],
        {"g": [[1], [2]]},
        [1e999] * 2,
        [{}, {}],
    ]
    bodies = [GOOD | {"scores": [7, 7], name: value} for name in (*GOOD, "weights", "units") for value in odd]
    bodies += [GOOD | {"ids": ["", ""], "scores": value} for value in odd] + [
        b"",
        b"[",
        b"\xff",
        b"[" * 100_000,
        [],
        7,
    ]
    assert [body for body in bodies if ask(f"{address}/predictions", body)[0] != 400] == []
    bodies = [
        {"ids": [1, 2], "labels": [1, 1], name: value} for name in ("ids", "labels", "time") for value in odd
    ]
    assert [body for body in bodies if ask(f"{address}/labels", body)[0] != 400] == []
    words = [
        "",
        "0",
        "-1",
        "nan",
        "1e400",
        "1ms",
        "999mo",
        "9999-12-31",
        "0001-01-01",
        "%ff",
        "%00",
        "99999w",
    ]
    queries = [f"{name}={word}" for name in ("from", "to", "window", "key", "by.h") for word in words]
    assert [
        query
        for query in queries
        if ask(f"{address}/{chance.choice(['', 'report'])}?{query}")[0] not in (200, 400)
    ] == []


def test_limits_are_refused_quickly(tmp_path):
    predict(monitor := created(tmp_path / "m.db", step="1m"), traffic())
    monitor.close()
    with serving(tmp_path / "m.db") as (address, _):
        status, answer = ask(f"{address}/labels", b" " * 16_000_001)
        assert (status, "16 MB" in answer["error"]) == (413, True)
        assert "takes 1,000" in ask(f"{address}/report?window=1m")[1]["error"]
        many = {"ids": list(range(10_001)), "scores": [0.5] * 10_001, "by": {"g": list(range(10_001))}}
        assert "one slice more" in ask(f"{address}/predictions", GOOD | many)[1]["error"]


def test_another_sites_page_can_neither_post_nor_read(broken):
    address = broken[0]
    assert ask(f"{address}/predictions", GOOD, Origin="http://example.invalid")[0] == 403
    assert ask(f"{address}/predictions", GOOD, **{"Content-Type": "text/plain"})[0] == 415
    assert ask(f"{address}/report", Host="example.invalid", Authorization=None)[0] == 401
    with killing.DIRECT.open(f"{address}/health") as answer:
        assert "Access-Control-Allow-Origin" not in answer.headers
        assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]


def test_with_a_token_every_route_but_health_needs_it(tmp_path):
    created(tmp_path / "m.db").close()
    basic = "Basic " + base64.b64encode(b"anyone:secret").decode()
    with serving(tmp_path / "m.db", token="secret") as (address, process):
        assert ask(f"{address}/health") == (200, {"status": "ok"})
        for route, body in (("", None), ("report", None), ("metrics", None), ("predictions", GOOD)):
            headers = [
                {"Authorization": None},
                *({"Authorization": value} for value in ("Bearer wröng", "Bearer secret", basic)),
            ]
            statuses = [ask(f"{address}/{route}", body, **header)[0] for header in headers]
            assert statuses == [401, 401, 200, 200]
        process.terminate()
        assert process.wait(30) == 0


def test_without_a_token_in_its_environment_it_makes_one_and_prints_it(tmp_path):
    created(tmp_path / "m.db").close()
    with serving(tmp_path / "m.db", token="") as (printed, _):
        address, token = printed.split("/?token=")
        for route in ("", "?token=", "?token=wrong", "report", "metrics"):
            for header in (None, "Bearer", "Bearer ", "Basic Og==", "Digest a=b"):
                assert ask(f"{address}/{route}", Authorization=header)[0] == 401
        assert ask(f"{address}/predictions", GOOD, Authorization=f"Bearer {token}")[0] == 200

        with contextlib.closing(http.client.HTTPConnection(address.removeprefix("http://"))) as connection:
            connection.request("GET", f"/?window=1d&token={token}")
            answer = connection.getresponse()
        cookie = answer.headers["Set-Cookie"].split(";")[0]
        assert (answer.status, answer.headers["Location"], token in cookie) == (303, "./?window=1d", False)
        assert ask(f"{address}/report", Authorization=None, Cookie=cookie)[0] == 200
        assert ask(f"{address}/report", Authorization=None, Cookie=cookie + "0")[0] == 401
        assert ask(f"{address}/predictions", GOOD, Authorization=None, Cookie=cookie)[0] == 401
    with serving(tmp_path / "m.db", token="") as (printed_again, _):
        assert token not in printed_again


def test_no_token_serves_loopback_names_only(tmp_path):
    created(tmp_path / "m.db").close()
    with serving(tmp_path / "m.db", "--no-token", token="") as (address, _):
        assert ask(f"{address}/predictions", GOOD, Authorization=None)[0] == 200
        assert ask(f"{address}/report", Authorization=None, Host="example.invalid")[0] == 403


def test_a_server_does_not_settle_what_came_in_the_last_hour(tmp_path):
    with created(tmp_path / "m.db") as monitor:
        predict(monitor, rows := traffic())
        label(monitor, rows.assign(id=rows.id.replace("0-0", "an orphan")))
        store = Store(Database(tmp_path / "m.db"))
        assert settling.settle(store, None, settling.SettlePolicy(busy_since=time.time() - 3600)) == {
            "panes": 0,
            "rows": 0,
            "unmatched": 0,
        }
        with store.database.writing() as session:
            session.execute("UPDATE panes SET touched = touched - 3601")
        with serving(tmp_path / "m.db", "--settle-after=1d") as (address, _):
            deadline = time.monotonic() + 60
            while monitor.status()["open"]:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            status, answer = ask(f"{address}/predictions", GOOD)
        assert (status, answer["late"], "not counted" in answer["notes"][0]) == (200, 2, True)


def test_what_was_answered_counts_once_though_the_server_is_killed(tmp_path):
    monitor, rows, chance = created(tmp_path / "0.db"), traffic(4000, days=16), random.Random(0)
    writers, port = [], 0
    for kill in range(5):
        with serving(tmp_path / "0.db", f"--port={port}") as (address, _):
            port, deadline = address.rpartition(":")[2], time.monotonic() + 120
            writers = writers or [
                started(killing.write, tmp_path, number, batches_of(rows, number), address)
                for number in range(WRITERS)
            ]
            while min(acknowledged(tmp_path, number) for number in range(WRITERS)) < min(11 * (kill + 1), 50):
                assert time.monotonic() < deadline
                time.sleep(0.002)
            time.sleep(chance.random() / 50)
        monitor.settle()
    for writer in writers:
        writer.join(60)
    assert monitor.status()["settled_until"].timestamp() > START + 8 * DAY
    assert_holds(monitor, rows)
