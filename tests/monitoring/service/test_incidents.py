"""The incidents that the service opens, and who may acknowledge them."""

import base64
import contextlib
import http.client
import re
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlencode

import pytest
from selenium.webdriver.common.by import By

import streameval as se
from tests.browser import PHONE, assert_page_is_sound, texts, view_as
from tests.monitoring.service.browsing import claims, follow, sign_in
from tests.monitoring.service.serving import HOSTILE, TOKEN, ask, samples, serving, wait_for_steps
from tests.monitoring.store.killing import wait_until
from tests.monitoring.store.traffic import DAY, START, label, predict, query, traffic


class OtherSite(BaseHTTPRequestHandler):
    """Serves its server's `page`, and keeps the bodies that are posted to it."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(self.server.page.encode())

    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def other_site():
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as server:
        server.page, server.bodies = "", []
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def served(tmp_path_factory, other_site):
    """A monitor with traffic up to now, in which one slice has been inverted since three days ago."""
    now, path = time.time(), tmp_path_factory.mktemp("live") / "m.db"
    rows = traffic(9000, days=9, first=int(now - START) // DAY - 8).query("ts < @now").replace("7", HOSTILE)
    rows.loc[(rows.ts >= (now // DAY - 3) * DAY) & (rows.g == HOSTILE), "y"] = 1 - rows.y
    with se.Monitor.create(path, se.BinaryEvaluator(), by=["g"], step="1d", ttl="1d") as monitor:
        predict(monitor, rows)
        label(monitor, rows[rows.lts < now])
        options = "--reference=5d", f"--notify=json://127.0.0.1:{other_site.server_port}", "--metrics=count"
        with serving(path, *options) as (address, _):
            wait_for_steps(address)
            yield address, monitor, rows


@pytest.fixture
def live(served):
    """That monitor, with its incident not acknowledged."""
    query(served[1], "UPDATE incidents SET acknowledged = NULL")
    return served


def is_acknowledged(monitor):
    (incident,) = monitor.incidents()
    return incident.acknowledged is not None


def send(address, path, body=None, **headers):
    """Send a request that follows no redirect, and has only these headers."""
    with contextlib.closing(http.client.HTTPConnection(address.removeprefix("http://"))) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection.getresponse()


def test_the_service_opens_the_incident_and_sends_one_message_with_its_own_address(live, other_site):
    address, monitor, _ = live
    answer = ask(f"{address}/incidents?state=open")[1]
    (incident,) = answer["incidents"]
    assert (incident["kind"], incident["value"], incident["resolved"]) == ("performance", HOSTILE, None)
    assert answer["last_check"] >= incident["opened"]
    wait_until(lambda: len(query(monitor, "SELECT * FROM metric_history")))
    (message,) = other_site.bodies
    status, page = ask(re.search(f'{address}/[^"\\s\\\\]*', message)[0])
    assert (status, 'id="incident-1"' in page) == (200, True)
    assert [ask(f"{address}/incidents?{bad}")[0] for bad in ("state=new", "open=1")] == [400, 400]


def test_a_program_acknowledges_and_the_next_scrape_shows_it(live):
    address, monitor, _ = live
    names = "streameval_open_incidents", "streameval_unacknowledged_incidents", "streameval_incident"
    before = samples(address, *names)
    place = {"key": "roc_auc", "kind": "performance", "column": "g", "value": HOSTILE}
    assert ([sample.value for sample in before], before[-1].labels) == ([1, 1, 1], place | {"incident": "1"})
    assert [sample.labels for sample in samples(address, "streameval_finding")] == [place]
    statuses = [ask(f"{address}/incidents/{bad}/acknowledge", b"")[0] for bad in (0, 2, 10**30, "x")]
    assert (statuses, is_acknowledged(monitor)) == ([404] * 4, False)
    first, again = (ask(f"{address}/incidents/1/acknowledge", b"") for _ in range(2))
    assert first == again
    assert first[1]["acknowledged"] == monitor.incidents()[0].acknowledged.isoformat()
    assert [sample.value for sample in samples(address, *names)] == [1, 0, 0]


def test_slices_have_only_the_main_key_and_those_that_were_named_and_nothing_is_a_counter(live):
    found = samples(live[0])
    of_slices = {re.sub("settled_|_(lower|upper)_bound", "", s.name) for s in found if "column" in s.labels}
    assert of_slices == {f"streameval_{name}" for name in ("roc_auc", "rows", "finding", "incident")}
    assert {"streameval_log_loss", "streameval_join_joined"} <= {s.name for s in found if not s.labels}
    assert not re.search("^# TYPE .* counter|_total", ask(f"{live[0]}/metrics")[1], re.MULTILINE)


def test_ages_are_by_the_clock_at_the_scrape(live):
    address, monitor, rows = live
    newest = {
        "newest_prediction": rows.ts.max(),
        "newest_label": rows.lts[rows.lts <= monitor.status()["newest_label"].timestamp()].max(),
    }
    for name, moment in newest.items():
        before, (age,) = time.time(), samples(address, f"streameval_{name}_age_seconds")
        assert before - moment - 1e-3 < age.value < time.time() - moment + 1e-3
    (age,) = samples(address, "streameval_last_check_age_seconds")
    assert 0 < age.value < time.time() - monitor.incidents()[0].opened.timestamp()


def test_the_worst_rows_are_those_with_the_greatest_loss(live):
    address, monitor, rows = live
    since = int(rows.ts.iloc[3000])
    rows = rows[
        (rows.g == HOSTILE) & (rows.ts >= since) & (rows.lts <= monitor.status()["newest_label"].timestamp())
    ]
    worst = rows.loc[(rows.y - rows.p).abs().nlargest(7).index]
    answer = ask(f"{address}/rows?{urlencode({'from': since, 'by.g': HOSTILE, 'worst': 7})}")[1]
    assert [row["id"] for row in answer["rows"]] == worst.id.tolist()
    words = "0", "-1", "nan", "1e400", "²", "9" * 5000, "9999-12-31", "0001-01-01", "\0"
    for name in ("from", "to", "worst", "by.g", "by.h", "model_version"):
        statuses = {ask(f"{address}/rows?{urlencode({name: word})}")[0] for word in words}
        assert statuses <= ({200, 400} if name in ("from", "to", "by.g") else {400}), name


def test_only_the_dashboards_own_form_acknowledges_with_what_a_browser_adds(live):
    address, monitor, _ = live
    cookie = {"Cookie": send(address, f"/?token={quote(TOKEN)}").headers["Set-Cookie"].split(";")[0]}
    password = {"Authorization": "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()}
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    signed = {"id": 1, "signature": re.search('"signature" value="(.*?)"', ask(address)[1])[1]}

    def post(path, fields, headers):
        return send(address, path, urlencode(fields), **headers)

    for added in (form | cookie, form | password):
        for fields in ({}, {"id": 1}, signed | {"signature": "é"}, signed | {"id": 2}):
            assert post("/acknowledge", fields, added).status == 403
        assert post("/acknowledge", signed, added | {"Sec-Fetch-Site": "same-site"}).status == 403
    assert post("/acknowledge", signed, form).status == 401
    refused = [cookie, password | form, password | {"Origin": address}]
    assert [post("/incidents/1/acknowledge", {}, added).status for added in refused] == [401, 415, 403]
    assert not is_acknowledged(monitor)
    # A proxy's public name is not the Host that the service sees.
    answer = post("/acknowledge?by.g=b", signed, form | cookie | {"Origin": "https://example.invalid"})
    assert (answer.status, answer.headers["Location"], is_acknowledged(monitor)) == (303, "./?by.g=b", True)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])  # Only the first gets the dashboard's cookie.
def test_a_page_of_another_origin_cannot_acknowledge_by_form_script_or_frame(browser, live, other_site, host):
    address, monitor, _ = live
    sign_in(browser, address)
    form = browser.find_element(By.CSS_SELECTOR, "#incident-1 form").get_attribute("outerHTML")
    form = form.replace('action=".', f'action="{address}')
    other_site.page = f'<link rel="icon" href="data:,">{form}<iframe src="{address}/"></iframe>'
    browser.get(f"http://{host}:{other_site.server_port}")

    browser.switch_to.frame(0)
    assert browser.find_elements(By.CSS_SELECTOR, "#incident-1") == []
    browser.switch_to.default_content()

    script = """
    const [address, done] = arguments, credentials = "include", post = {method: "POST", credentials};
    const body = new URLSearchParams(new FormData(document.forms[0]));
    Promise.allSettled([
        fetch(`${address}/`, {credentials}).then(answer => answer.text()),
        fetch(`${address}/acknowledge`, {...post, body}),
        // The cookie does not suffice here, so the browser waits for its user to give a password.
        fetch(`${address}/incidents/1/acknowledge`, {...post, signal: AbortSignal.timeout(2000)}),
    ]).then(outcomes => done(outcomes.map(outcome => outcome.status)));
    """
    assert browser.execute_async_script(script, address) == ["rejected"] * 3

    follow(browser, browser.find_element(By.TAG_NAME, "button"))
    assert (browser.current_url, is_acknowledged(monitor)) == (f"{address}/acknowledge", False)
    browser.get_log("browser")  # It has the refusals.


def test_from_the_first_page_to_the_incident_its_rows_and_its_acknowledgement(browser, live):
    address, monitor, _ = live
    (incident,) = monitor.incidents()
    sign_in(browser, address)
    assert_page_is_sound(browser)
    title = f"Incident 1: ROC AUC fell in g = {HOSTILE}"
    assert texts(browser, ".claim")[:2] == ["1 incident is open.", title]
    assert texts(browser, "#feeds .card b")[:2] == ["As usual", "As usual"]

    view_as(browser, PHONE)
    follow(browser, "Open the incident")
    assert_page_is_sound(browser)
    assert (texts(browser, "h1"), texts(browser, "#incident-1 p")[1]) == ([title], incident.text)
    assert {"Reference", "Finding"} <= set(texts(browser, "figure svg text"))
    expected = monitor.rows(start=incident.start, by={"g": HOSTILE})
    assert texts(browser, "td:first-child") == [row.id for row in expected[:10]]

    follow(browser, browser.find_element(By.CSS_SELECTOR, "#incident-1 button"))
    assert (browser.current_url, is_acknowledged(monitor)) == (f"{address}/incident.html?id=1", True)
    assert ("Acknowledged" in texts(browser, "#incident-1")[0], texts(browser, "#incidents button")) == (
        True,
        [],
    )

    follow(browser, "The worst rows")
    assert texts(browser, "td:first-child") == [row.id for row in expected]
    assert (texts(browser, "td:last-child"), texts(browser, "main b")) == ([HOSTILE] * 20, [])

    follow(browser, browser.find_element(By.PARTIAL_LINK_TEXT, "Incidents"))
    assert_page_is_sound(browser)
    assert texts(browser, ".claim")[0] == "1 incident is open, and acknowledged."
    assert texts(browser, "td")[:2] == [title.removeprefix("Incident "), "Acknowledged"]


@pytest.mark.parametrize("view", ["?key=recall", "?by.g=b", "?to=2020-01-01", "?window=7d&key=log_loss"])
def test_no_choice_of_metric_slice_or_dates_hides_an_open_incident(live, view):
    page = ask(f"{live[0]}/{view}")[1]
    assert (claims(page)[0], "statement good" in page) == ("1 incident is open.", False)
    assert ("No incident is in this slice." in page) == ('id="incident-1"' not in page) == ("by.g" in view)
    if "key=recall" in view:
        assert any(claim.startswith("ROC AUC fell") for claim in claims(page))
