"""What the dashboard's pages say, for every state and kind of monitor. These tests need no browser."""

import html
import os
import re
import shlex
import subprocess
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval.inputs import times
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.service import app
from streameval.monitoring.store.store import Store
from tests.monitoring.alerts.outage import (
    BROKEN_FROM,
    FOUND_AT,
    MARKUP,
    MENDED_AT,
    add_days,
    broken_monitor,
    mend,
)
from tests.monitoring.service.browsing import claims, specifications
from tests.monitoring.service.serving import TOKEN, ask, serving
from tests.monitoring.store.traffic import DAY, START, label, location_of, predict, query, traffic
from tests.postgres import PASSWORD
from tests.running import invoke

VIEWS = ["", "slices.html", "history.html", "metrics.html", "rows.html", "feeds.html", "incidents.html"]
NOW = START + 400 * DAY + DAY // 2
ALL_CLEAR = "No incident is open, and the last check found nothing wrong."


@pytest.fixture
def serve():
    """Gives a function that returns a monitor's `get`, and its worker, which runs only when told to."""
    stores = []

    def serve(location, **options):
        stores.append(Store(location_of(location) if isinstance(location, se.Monitor) else location))
        service = app.Service(stores[-1], AlertOptions(**{"reference": "5d"} | options))
        return app.application(service, None).test_client().get, service.worker

    yield serve
    for store in stores:
        store.database.close()


@pytest.fixture
def monitor(tmp_path, monkeypatch):
    monkeypatch.setattr(times, "now", lambda: NOW)
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), by=["g"], step="1d", ttl="1d") as monitor:
        yield monitor


def traffic_until(days_ago, count=4000):
    """Return ten days of rows that end so many days before now."""
    rows = traffic(count, days=10)
    shift = NOW - days_ago * DAY - rows.ts.max() - 1
    return rows.assign(ts=rows.ts + shift, lts=rows.ts + shift)


def leading_value(page):
    return re.search('id="figures".*?<b>(.*?)</b>', page, re.DOTALL)[1]


def test_the_all_clear_waits_for_the_first_check(monitor, serve):
    predict(monitor, rows := traffic_until(0))
    label(monitor, rows)
    get, worker = serve(monitor)
    page = get("/").text
    assert claims(page) == ["The first check has not finished yet."]
    assert leading_value(page) == f"{roc_auc_score(rows.y, rows.p):.3f}"
    worker.run_once()
    assert claims(get("/").text) == [ALL_CLEAR]


@pytest.mark.parametrize(
    ("count", "ends_days_ago", "labelled_share", "at_first", "after_a_check"),
    [
        (4000, 0, 0.6, "Labels have stopped", "Labels have stopped"),  # Its incident waits for a pause.
        (4000, 0, 0, "No labels have come,", "No labels have come,"),
        (4000, 300, 1, "Predictions have stopped", "1 incident is open"),
        (12, 4, 1, "No predictions have come lately", "No predictions have come lately"),
        (12, 0, 0.5, "No labels have come lately", "No labels have come lately"),
        (30, 0, 1, "The first check", "The model has not been tested"),
    ],
)
def test_there_is_no_all_clear_with_a_dead_feed_or_old_rows_or_too_few(
    monitor, serve, count, ends_days_ago, labelled_share, at_first, after_a_check
):
    predict(monitor, rows := traffic_until(ends_days_ago, count))
    label(monitor, rows[: int(labelled_share * count)])
    get, worker = serve(monitor)
    for headline in (at_first, after_a_check):
        for view in ("/", "/?key=recall", "/?by.g=a"):
            page = get(view).text
            assert claims(page)[0].startswith(headline)
            assert ("No findings" in page, "statement good" in page) == (False, False)
        worker.run_once()


def test_the_chart_of_a_feed_that_stopped_long_ago_shows_where_it_stopped(monitor, serve):
    predict(monitor, rows := traffic(900))
    label(monitor, rows)
    monitor.check(reference="3d")
    get, _ = serve(monitor, reference="3d")
    (chart,) = specifications(get("/incident.html?id=1").text)
    assert f"Count: {(rows.ts >= START + 5 * DAY).sum()}" in str(chart)


def test_an_inverted_model_says_so_first_and_gets_no_all_clear(monitor, serve):
    predict(monitor, (rows := traffic_until(0)).assign(p=1 - rows.p))
    label(monitor, rows)
    get, worker = serve(monitor)
    worker.run_once()
    assert "worse than chance" in claims(page := get("/").text)[0]
    assert "statement good" not in page


def test_a_resolved_incident_keeps_its_page_even_without_its_rows(tmp_path, serve):
    with broken_monitor(tmp_path / "m.db") as monitor:
        monitor.check(at=FOUND_AT)
        mend(monitor)
        assert monitor.check(at=MENDED_AT) == []
        get, _ = serve(monitor)
        assert re.search(
            "1: ROC AUC fell in g = .*Resolved.*2025-01-10.*2025-01-13.*2025-01-21",
            get("/incidents.html").text,
        )
        page = get("/incident.html?id=1").text
        assert (len(specifications(page)), "Resolved 2025-01-21" in page, "<button" in page) == (
            2,
            True,
            False,
        )
        monitor.configure(by=[])
        assert claims(get("/incident.html?id=1").text) == ["Its rows cannot be shown."]
        assert {get(f"/incident.html?id={bad}").status_code for bad in ("", 0, 2, "x", "²", 10**30)} == {404}


def test_the_first_page_is_of_a_version_that_is_in_use(monitor, serve):
    old, new = traffic(300, seed=1), traffic_until(0, 300)
    for name, rows in (("old", old), ("new", new)):
        monitor.add_predictions(rows.id, rows.p, time=rows.ts, by={"g": rows.g}, model_version=name)
        label(monitor, rows)
    get, _ = serve(monitor)
    assert leading_value(page := get("/").text) == f"{roc_auc_score(new.y, new.p):.3f}"
    assert 'value="new" selected' in page
    assert "no labelled id in common" in claims(page := get("/versions.html").text)[0]
    assert re.search("old.*Retired.*new.*In use", page, re.DOTALL)


def text_of(answer):
    return html.unescape(" ".join(re.sub("<[^>]+>", " ", answer.text).split()))


def test_a_card_does_not_pass_off_the_last_windows_as_all_since_the_reference(monitor, serve):
    predict(monitor, rows := traffic(3000, days=30))
    label(monitor, rows)
    get, _ = serve(monitor)
    day = (rows.ts - START) // DAY
    before, since, last = (roc_auc_score(rows.y[at], rows.p[at]) for at in (day < 5, day >= 5, day >= 16))
    assert f"In the reference: {before:.3f} Change: {last - before:+z.3f}" in (page := text_of(get("/")))
    assert "The reference is the rows from 2025-01-01 through 2025-01-05." in page
    assert f"Since then: {since:.3f}" in text_of(get("/?from=2025-01-01"))


def test_a_page_counts_only_the_waiting_predictions_of_its_own_dates(new_location, serve):
    with se.Monitor.create(new_location(), se.BinaryEvaluator(), by=["g"], step="1d") as monitor:
        predict(monitor, rows := traffic(600, days=3))
        label(monitor, rows[::2])
        get, _ = serve(monitor)
        first_day = (rows.ts[1::2] < START + DAY).sum()
        for _ in range(2):  # Settling stores the counts that were made on the fly before.
            assert re.search("300 rows of this monitor, [^.]*. 300 more wait for a label", text_of(get("/")))
            assert f" {first_day} more wait for a label." in text_of(get("/history.html?to=2025-01-02"))
            for view in ("/?from=2025-02-01", "/?by.g=a", "/?by.g=none"):
                assert not re.search("wait for (one|a label)", text_of(get(view)))
            monitor.settle()
        monitor.configure(default_label=0)
        assert re.search("600 rows of this monitor, [^.]*. 300 of them still wait", text_of(get("/")))


def test_the_first_rows_are_not_called_usual_and_no_note_shows_an_escape(monitor, serve):
    monitor.add_predictions([1, 2], [0.2, 0.8], time=NOW, by={"g": "a"})
    monitor.add_labels([1, 2], [0, 1], time=NOW)
    get, worker = serve(monitor)
    worker.run_once()
    page = text_of(get("/?key=recall"))
    assert ("Predictions Arriving" in page, "As usual" in page) == (True, False)
    assert (page.count("has closed. Choose later dates"), "\\n" in page) == (2, False)


def test_an_incident_has_one_value_which_is_that_of_its_failing_days(tmp_path, serve):
    with broken_monitor(tmp_path / "m.db") as monitor:
        add_days(monitor, 12, 3, is_broken=True)
        (incident,) = monitor.check(at=FOUND_AT + 3 * DAY)
        failing = monitor.between(incident.start, None).compute()["g", MARKUP]["roc_auc"]
        assert "The test took the rows" in incident.text  # Those are other days than the failure's.
        assert (incident.start.timestamp(), incident.observed) == (BROKEN_FROM, pytest.approx(failing))
        get, _ = serve(monitor)
        assert f"It is {failing:.3f} in the failing windows" in text_of(get("/"))


def test_a_steady_estimate_says_that_the_labels_show_a_failure(tmp_path, serve):
    with broken_monitor(tmp_path / "m.db") as monitor:
        predict(monitor, traffic(600, days=1, seed=99, first=12))
        get, _ = serve(monitor)
        for is_open in (False, True):
            page = text_of(get("/feeds.html"))
            assert ("is estimated at" in page, "The labels show that" in page) == (True, is_open)
            monitor.check(at=FOUND_AT)


def test_the_incidents_of_one_check_are_listed_with_the_strongest_first(monitor, serve):
    rows = traffic_until(0, 9000)
    is_late = rows.ts > NOW - 4 * DAY
    rows.loc[is_late & (rows.g == "a"), "p"] = 1 - rows.p
    rows.loc[is_late & (rows.g == "b"), "p"] = rows.p.to_numpy()[::-1][is_late & (rows.g == "b")]
    predict(monitor, rows)
    label(monitor, rows)
    monitor.check(reference="5d")
    get, _ = serve(monitor)
    assert re.findall(r"Incident (\d): ROC AUC fell in g = (\w)", get("/").text) == [("1", "a"), ("2", "b")]
    assert "also lists the 1 outside this slice." in get("/?by.g=a").text


def test_a_comparison_says_that_it_takes_only_the_ids_of_both_versions(monitor, serve):
    predict(monitor, rows := traffic(300))
    label(monitor, rows)
    some = rows[200:]
    monitor.add_predictions(some.id, some.p, time=some.ts, by={"g": some.g}, model_version="v2")
    get, _ = serve(monitor)
    assert "100 rows of both versions. They are the labelled ids that both" in text_of(get("/versions.html"))
    assert "100 rows of the version 'v2', from" in text_of(get("/?model_version=v2"))


def test_pages_ignore_unknown_parameters_but_not_unknown_slices_and_json_refuses_both(monitor, serve):
    predict(monitor, rows := traffic(300))
    label(monitor, rows)
    get, _ = serve(monitor)
    for view in VIEWS:
        tracked = get(f"/{view}?utm_source=mail&fbclid=1")
        assert (tracked.status_code, tracked.text) == (200, get(f"/{view}").text)
    assert claims(get("/history.html?by.h=a").text) == ["The monitor has no slice column 'h'."]
    for route in ("report?form=2025-01-02", "rows?utm_source=mail", "report?by.h=a"):
        assert "There is no parameter" in get(f"/{route}").json["error"]


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        ("from=2025-02-30", "\"from\" is '2025-02-30', which does not exist (day "),
        ("to=2025-13-01", "\"to\" is '2025-13-01', which does not exist (month must be in 1..12"),
        ("from=01/02/2025", "\"from\" is '01/02/2025', which is not a date."),
        ("from=yesterday", "\"from\" is 'yesterday', which is not a date."),
        ("from=nan", "\"from\" is 'nan', which is not a date."),
        ("to=9999-12-31", "\"to\" is '9999-12-31', which is too far from today."),
        (
            "to=1735689600000",
            "\"to\" is '1735689600000', in seconds since 1970, which is too far from today.",
        ),
        (
            "from=2025",
            "\"from\" is '2025', in seconds since 1970, which falls inside one of the monitor's steps",
        ),
        ("from=2025-01-02T12:00Z", "The nearest times that it can take are 2025-01-02 and 2025-01-03."),
        ("from=2025-01-04&to=2025-01-02", "The end, 2025-01-02, is before the start, 2025-01-04."),
    ],
)
def test_a_bad_date_is_named_with_its_fault_and_stays_in_the_form(monitor, serve, dates, message):
    predict(monitor, traffic(20))
    get, _ = serve(monitor)
    answer = get(f"/?{dates}&key=recall")
    assert (answer.status_code, message in html.unescape(answer.text)) == (400, True)
    assert f'value="{dates.split("=")[-1]}"' in answer.text
    assert 'value="recall" selected' in answer.text
    assert message in get(f"/report?{dates}").json["error"]


def test_a_time_may_lack_its_zone_or_have_an_unescaped_offset(monitor, serve):
    predict(monitor, rows := traffic(300))
    label(monitor, rows)
    get, _ = serve(monitor)
    for start in (
        "2025-01-03",
        "2025-01-03T00:00",
        "2025-01-03T02:00+02:00",
        "2025-01-03 00:00",
        START + 2 * DAY,
    ):
        assert get(f"/report?from={start}").json["metrics"]["count"] == (rows.ts >= START + 2 * DAY).sum()


def test_a_year_by_the_hour_is_shown_by_the_day_and_says_so(tmp_path, serve):
    rows = traffic(600, days=365)
    with se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), by=["g"]) as monitor:
        predict(monitor, rows)
        label(monitor, rows)
        get, _ = serve(monitor)
        page = get("/history.html?from=2025-01-01&window=1h").text
        assert f"By window ({(rows.ts // DAY).nunique()})" in page
        assert ('value="1d" selected' in page, "too many windows of 1h" in page) == (True, True)
        assert 'value="1h" selected' in get("/history.html?from=2025-12-01&window=1h").text


def test_a_view_follows_what_another_process_changes(monitor, serve):
    rows, (get, _) = traffic(600, days=3), serve(monitor)

    def assert_shows(rows):
        assert leading_value(get("/?window=1d").text) == f"{roc_auc_score(rows.y, rows.p):.3f}"
        return re.findall("<td.*?>(.*?)</td>", get("/history.html").text + get("/feeds.html").text)

    predict(monitor, rows)
    label(monitor, rows[50:])
    assert "Duplicates" not in assert_shows(rows[50:])
    predict(monitor, rows[:7])
    assert "Duplicates" in assert_shows(rows[50:])
    monitor.delete(ids=rows.id[400:])
    assert_shows(rows[50:400])
    monitor.configure(default_label=1)
    rows.loc[:49, "y"] = 1
    assert "2025-01-01 (provisional)" in assert_shows(rows[:400])
    monitor.compact(START + DAY)
    assert "2025-01-01" in assert_shows(rows[:400])
    monitor.delete(start=START, end=START + DAY)
    assert "2025-01-01" not in assert_shows(rows[:400].query("ts >= @START + @DAY"))


def test_a_damaged_database_gives_a_page_that_says_so(monitor, serve):
    predict(monitor, traffic(20))
    get, _ = serve(monitor)
    query(monitor, "DROP TABLE incidents")
    answer = get("/")
    assert (answer.status_code, "is damaged" in claims(answer.text)[0]) == (500, True)


_Y = np.arange(240) % 2
_P = (0.3 * _Y + 0.7 * np.random.default_rng(0).random(240)).round(3)
_TAGS = [["B-PER", "O"] if y else ["O", "O"] for y in _Y]
KINDS = {
    "with intervals": (se.Resampled(se.BinaryEvaluator()), (_Y, _P)),
    "multiclass": (se.MulticlassEvaluator(3), (_Y, np.c_[1 - _P, _P / 2, _P / 2])),
    "multilabel": (se.MultilabelEvaluator(2), (np.c_[_Y, 1 - _Y], np.c_[_P, 1 - _P])),
    "predicted labels": (se.ConfusionMatrix(), (_Y, _P.round().astype(int))),
    "regression": (se.RegressionEvaluator(), (_Y, _P)),
    "ranking": (se.RankingEvaluator(), (np.c_[_Y, 1 - _Y], np.c_[_P, 1 - _P])),
    "values": (se.Mean(), (_P,)),
    "entities": (se.EntityEvaluator(), (_TAGS, _TAGS[:200] + _TAGS[:199:-1])),
    "scores alone": (se.ScoreDistribution(), (_P,)),
    "compared": (se.Compared(se.BinaryEvaluator(), ["a", "b"]), (_Y, {"a": _P, "b": _P**2})),
    "collection": (
        se.Collection({"x": se.BinaryEvaluator(), "y": se.Mean()}),
        ({"x": (_Y, _P), "y": (_P,)},),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_view_serves_every_kind_of_model(tmp_path, serve, kind):
    template, arguments = KINDS[kind]
    with se.Monitor.create(tmp_path / "m.db", template, by=["g"], step="1d") as monitor:
        get, worker = serve(monitor, reference="1d")
        assert "holds no rows yet" in get("/").text
        when, panes = time.time() - np.arange(240) // 80 * DAY, monitor.template
        panes.update(*arguments, time=when, by={"g": np.arange(240) // 2 % 2})
        monitor.add(panes)
        worker.run_once()
        assert worker.failing_steps() == []
        first = get("/").text
        tabs = re.findall(r'<a href="\.(/\w*\.?\w*)"', re.search("<nav.*</nav>", first, re.DOTALL)[0])
        pages = {tab: get(tab) for tab in [*tabs, "/?by.g=1", f"/?from={date.today() - timedelta(9)}"]}
        assert {tab: page.status_code for tab, page in pages.items()} == dict.fromkeys(pages, 200)
        assert ('class="card' in first.partition('id="figures"')[2], bool(specifications(first))) == (
            True,
            True,
        )
        assert "By slice (2)" in pages["/slices.html"].text
        assert "By window (3)" in pages["/history.html"].text


def _shell(commands, folder, **variables):
    (folder / "streameval").write_text(f'#!/bin/sh\nexec {sys.executable} -m streameval "$@"\n')
    (folder / "streameval").chmod(0o700)
    root, path = Path(se.__file__).parents[1], f"{folder}:{os.environ['PATH']}"
    variables |= {"PATH": path, "PYTHONPATH": str(root), "no_proxy": "*"}
    # Without a terminal, curl reads a password from its input.
    options = {
        "cwd": folder,
        "env": variables,
        "start_new_session": True,
        "capture_output": True,
        "text": True,
    }
    for command in commands:
        done = subprocess.run(command, shell=True, input=f"{TOKEN}\n", **options)
        assert (done.returncode, '"error"' in done.stdout) == (0, False), done


def _commands(page):
    return [*map(html.unescape, re.findall("<pre>(.*?)</pre>", page))]


def test_the_commands_of_an_empty_monitor_work_as_pasted_in_a_shell(new_location, tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    (folder := tmp_path / "another folder").mkdir()
    with (
        se.Monitor.create(location := new_location(), se.BinaryEvaluator(), by=["it's"]) as monitor,
        serving(location) as (address, _),
    ):
        page = ask(address)[1]
        assert (PASSWORD in page, TOKEN in html.unescape(page)) == (False, False)
        assert ("PGPASSWORD" in page) == ("://" in location)
        prediction, *others = _commands(page)
        others, deletions = others[:-2], others[-2:]
        _shell([prediction], folder)
        _shell(others, folder, STREAMEVAL_TOKEN=TOKEN, PGPASSWORD=PASSWORD)
        assert monitor.between(None, None).compute().overall["count"] == 2
        for command in deletions:
            invoke(*shlex.split(command)[1:])
        assert (monitor.model_versions, monitor.status()["early"]) == ([], 0)
        assert "holds no rows yet" in ask(address)[1]


@pytest.mark.parametrize(
    "model",
    [
        "--pos-label spam --by country --ranges age=20,40",
        "--id key --label y --score p --time ts --label-time known --weight w",
        "--label y --prediction guess --confidence sure --pos-label spam",
        "--score-type logit --intervals --unit user",
        "--score cat dog emu",
        "--classes cat dog emu",
        "--label a b c --one-hot --score a1 b1 c1",
        "--multilabel --label a b --score a1 b1",
        "--multilabel --classes a b --label tags --prediction guess --label-separator ;",
        "--prediction guess",
        "--regression",
        "--regression --prediction guess",
        "--query q",
        "--value rating",
        "--entities --prediction guess",
        *("multilabel", "scores alone", "compared"),  # These are made in Python, and have no named columns.
    ],
)
def test_the_commands_of_an_empty_monitor_suit_every_kind_of_model(
    new_location, serve, tmp_path, monkeypatch, model
):
    location = new_location()
    if model in KINDS:
        se.Monitor.create(location, KINDS[model][0]).close()
    else:
        invoke("monitor", "init", location, *model.split())
    get, _ = serve(location)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    page, added = get("/").text, 0
    for command in _commands(page):
        program, *words = shlex.split(command)
        if program == "curl":
            answer = get.__self__.post(words[0], data=words[-1], content_type="application/json")
            assert answer.json["added"] == 1
        elif program == "printf":
            subprocess.run(command, shell=True, check=True)
        else:
            added += invoke(*words).stdout.count("Added 1 ")
            if words[1] == "ingest" and "://" not in location:  # One database is enough for this.
                assert "<b>" in get("/").text.partition('id="figures"')[2]
    assert (added > 0, PASSWORD in page, "holds no rows yet" in get("/").text) == (True, False, True)
