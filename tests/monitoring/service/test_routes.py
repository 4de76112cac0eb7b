"""The real server, on loopback."""

import base64
import contextlib
import http.client
import random

import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.monitoring.service.serving import DIRECT, HOSTILE, ask, serving
from tests.monitoring.store.killing import wait_until
from tests.monitoring.store.traffic import DAY, START, assert_holds, label, predict, traffic

GOOD = {"ids": ["x", "y"], "scores": [0.1, 0.2], "time": START + 5 * DAY, "by": {"g": "a"}}


def created(path, **settings):
    return se.Monitor.create(path, se.BinaryEvaluator(), by=["g"], **{"step": "1d", "ttl": "2d"} | settings)


def test_the_report_takes_a_span_a_window_and_a_slice(broken):
    address, rows = broken
    status, result = ask(f"{address}/report")
    assert (status, result["status"]["joined"]) == (200, len(rows))
    found = [(finding["kind"], finding["value"]) for finding in result["findings"]]
    assert found == [("predictions_stalled", None), ("performance", HOSTILE)]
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
        ("labels", {"labels": [1, 1], "on_conflict": False}, "on_conflict", None),
        ("labels", {"labels": [1, 1], "model_version": "v2"}, "model_version", None),
    ],
)
def test_a_bad_request_names_the_field_and_the_row_and_adds_nothing(broken, route, changes, field, row):
    status, answer = ask(
        f"{broken[0]}/{route}", (GOOD if route == "predictions" else {"ids": [1, 2]}) | changes
    )
    assert (status, answer["field"], answer["row"], field in answer["error"]) == (400, field, row, True)
    assert ask(f"{broken[0]}/report?window=7d")[1]["status"].items() >= {"pending": 0, "early": 0}.items()


def test_a_bad_setting_of_any_type_names_its_field(broken):
    values = [True, False, 0.0, 1.5, "", "\0", "\ud800", "v" * 5000, [], ["keep"], {}, {"keep": 1}]
    cases = [(field, value) for field in ("on_conflict", "model_version") for value in values]
    for field, value in [*cases, ("on_conflict", 0), ("on_conflict", "KEEP"), ("model_version", 10**1001)]:
        status, answer = ask(f"{broken[0]}/predictions", GOOD | {field: value})
        assert (status, answer.get("field")) == (400, field), value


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
    queries = [
        f"{name}={word}"
        for name in ("from", "to", "window", "key", "by.h", "model_version")
        for word in words
    ]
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
    with DIRECT.open(f"{address}/health") as answer:
        assert "Access-Control-Allow-Origin" not in answer.headers
        assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]


def test_with_a_token_every_route_but_health_needs_it(tmp_path):
    created(tmp_path / "m.db").close()
    basic = "Basic " + base64.b64encode(b"anyone:secret").decode()
    with serving(tmp_path / "m.db", token="secret") as (address, process):
        assert ask(f"{address}/health") == (200, {"status": "ok"})
        reads = [(route, None) for route in ("", "report", "metrics", "incidents", "rows", "rows.html")]
        for route, body in (*reads, ("predictions", GOOD)):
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


def test_a_server_settles_and_rows_for_a_settled_pane_count(new_location):
    location, rows = new_location(), traffic()
    first, late = rows[::2], rows[1::2]
    with created(location) as monitor:
        predict(monitor, first)
        label(monitor, first[::2])
        with serving(location, "--settle-after=1d", "--reference=1d") as (address, _):
            wait_until(lambda: not monitor.status()["open"])
            body = rows.to_dict("list")
            assert (
                ask(f"{address}/labels", {"ids": body["id"], "labels": body["y"], "time": body["lts"]})[0]
                == 200
            )
            body = late.to_dict("list")
            body = {"ids": body["id"], "scores": body["p"], "time": body["ts"], "by": {"g": body["g"]}}
            counts = {"added": len(late), "duplicates": 0, "late": 0, "skipped": 0, "notes": []}
            assert ask(f"{address}/predictions", body) == (200, counts)
            assert_holds(monitor, rows, provisional=False)

            monitor.compact(START + 6 * DAY)
            status, answer = ask(f"{address}/predictions", GOOD)
        assert (status, answer["late"], "not counted" in answer["notes"][0]) == (200, 2, True)


def test_a_conflict_gets_409_and_the_body_can_resolve_it(new_location):
    with created(location := new_location()) as monitor, serving(location) as (address, _):

        def post(**fields):
            return ask(f"{address}/predictions", GOOD | fields)

        def scores(**options):
            """Return the number of rows, and the sum of their squared errors."""
            report = monitor.between(None, None, **options).compute().overall
            return report["count"], round(report["brier_score"] * report["count"], 9)

        assert post(on_conflict=None, model_version=None)[1]["added"] == 2
        ask(f"{address}/labels", {"ids": ["x", "y", "z"], "labels": [0, 0, 0]})
        rescored = {"ids": ["z", "y", "x"], "scores": [0.5, 0.9, 0.1]}
        status, answer = post(**rescored)
        assert (status, answer["field"], answer["row"], scores()) == (409, "ids", 1, (2, 0.05))
        assert all(part in answer["error"] for part in ("0.9", "0.2", '"on_conflict": "replace"'))
        assert post(ids=["w", "w"])[0] == 409

        assert (post(**rescored, on_conflict="keep")[1]["conflicts"], scores()) == (1, (3, 0.3))
        assert (post(**rescored, on_conflict="replace")[1]["replaced"], scores()) == (1, (3, 1.07))
        assert post(model_version=2)[1]["added"] == 2
        assert (scores(), scores(model_version="2")) == ((3, 1.07), (2, 0.05))
        correction = {"ids": ["y"], "labels": [1], "on_conflict": "replace"}
        assert (ask(f"{address}/labels", correction)[1]["replaced"], scores()) == (1, (3, 0.27))
