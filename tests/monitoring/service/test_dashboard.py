"""The dashboard, in a real browser."""

import os
import subprocess
from urllib.parse import quote

from selenium.webdriver.common.by import By
from selenium.webdriver.support.expected_conditions import url_contains
from selenium.webdriver.support.ui import Select, WebDriverWait
from sklearn.metrics import recall_score, roc_auc_score

import streameval as se
from tests.monitoring.service.serving import HOSTILE, TOKEN, serving
from tests.monitoring.store.traffic import DAY, START, label, predict, traffic
from tests.output.looking import assert_reads_well, texts


def follow(browser, element, to):
    element.click()
    WebDriverWait(browser, 60).until(url_contains(to))


def test_from_a_finding_to_its_slice_and_on_to_other_dates(browser, broken):
    address, rows = broken
    browser.get(f"{address}/?token={quote(TOKEN)}")
    assert browser.current_url == f"{address}/"
    assert_reads_well(browser)
    stalled, finding, drift = texts(browser, ".claim")
    assert stalled.startswith("The predictions have stalled")
    assert finding.startswith(f"ROC AUC fell in g = {HOSTILE}: ")
    assert "does not have all its labels yet" in drift
    assert {"2025-01-04", "2025-01-06 (provisional)", "Settled until"} <= set(texts(browser, "td"))
    assert (texts(browser, ".marked a"), texts(browser, "script, td b")) == ([f"g = {HOSTILE}"], [])

    follow(browser, browser.find_element(By.LINK_TEXT, "Open this slice"), "by.g=")
    shown = rows[rows.g == HOSTILE]
    assert (texts(browser, "h1"), texts(browser, ".claim")[1:]) == ([f"g = {HOSTILE}"], [finding])
    assert texts(browser, ".card b")[0] == f"{roc_auc_score(shown.y, shown.p):.3f}"

    for name, date in (("from", "2025-01-02"), ("to", "2025-01-05")):
        browser.execute_script("arguments[0].value = arguments[1]", browser.find_element(By.NAME, name), date)
    Select(browser.find_element(By.NAME, "window")).select_by_visible_text("Six hours")
    Select(browser.find_element(By.NAME, "key")).select_by_visible_text("Recall")
    follow(browser, browser.find_element(By.XPATH, "//button[.='Show']"), "key=recall")
    shared, shown = browser.current_url, shown[shown.ts.between(START + DAY, START + 4 * DAY, "left")]
    browser.get("about:blank")
    browser.get(shared)
    assert_reads_well(browser)
    assert texts(browser, ".card b")[0] == f"{recall_score(shown.y, shown.p >= 0.5):.3f}"
    assert ("By window (12)" in texts(browser, "h2"), texts(browser, ".claim")) == (
        True,
        ["No findings in this slice."],
    )

    back = browser.find_element(By.LINK_TEXT, "All rows")
    assert "by." not in back.get_attribute("href")
    browser.get(back.get_attribute("href"))
    follow(browser, browser.find_element(By.LINK_TEXT, "g = b"), "by.g=b")
    assert browser.find_element(By.NAME, "from").get_attribute("value") == "2025-01-02"


def test_a_bad_address_keeps_the_form_and_says_what_is_wrong(browser, broken):
    browser.get(f"{broken[0]}/?window=<i>&token={quote(TOKEN)}")
    assert (texts(browser, ".claim")[0][:15], texts(browser, "form:not([method]) button")) == (
        "window is '<i>'",
        ["Show"],
    )
    browser.get_log("browser")  # It has the status 400.


def test_an_empty_store_says_how_to_send_data_and_the_page_is_live(browser, tmp_path):
    se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), by=["it's"]).close()
    with serving(tmp_path / "m.db") as (address, _):
        browser.get(f"{address}/?token={quote(TOKEN)}")
        shell = {"shell": True, "env": os.environ | {"STREAMEVAL_TOKEN": TOKEN}}
        assert_reads_well(browser)
        for line, expected in zip(
            texts(browser, "pre"), ["that wait for one: 1.", "1 row of m.db"], strict=False
        ):
            subprocess.run(f"{line} --fail --noproxy '*'", check=True, capture_output=True, **shell)
            browser.get(f"{address}/?window=1d")
            assert expected in texts(browser, "body")[0]


def test_a_menu_of_versions_appears_and_their_names_stay_text(browser, tmp_path):
    rows, name = traffic(600), f"</option></select><script>{HOSTILE}"
    with (
        se.Monitor.create(tmp_path / "m.db", se.BinaryEvaluator(), by=["g"], step="1d") as monitor,
        serving(tmp_path / "m.db") as (address, _),
    ):
        predict(monitor, rows)
        label(monitor, rows)
        browser.get(f"{address}/?token={quote(TOKEN)}")
        assert browser.find_elements(By.NAME, "model_version") == []
        monitor.add_predictions(rows.id, 1 - rows.p, time=rows.ts, by={"g": rows.g}, model_version=name)
        browser.get(f"{address}/?window=1d")
        menu = Select(browser.find_element(By.NAME, "model_version"))
        assert [option.text for option in menu.options] == ["default", name]
        assert texts(browser, ".card b")[0] == f"{roc_auc_score(rows.y, rows.p):.3f}"

        menu.select_by_index(1)
        follow(browser, browser.find_element(By.XPATH, "//button[.='Show']"), "model_version=%3C")
        follow(browser, browser.find_element(By.LINK_TEXT, "g = b"), "by.g=b")
        shown = rows[rows.g == "b"]
        assert texts(browser, ".card b")[0] == f"{roc_auc_score(shown.y, 1 - shown.p):.3f}"
        assert Select(browser.find_element(By.NAME, "model_version")).first_selected_option.text == name
        assert texts(browser, "script, select b") == []


def test_a_view_follows_what_another_process_changes(browser, tmp_path):
    rows = traffic(600, days=3)

    def assert_shows(rows):
        browser.get(f"{address}/?token={quote(TOKEN)}&window=1d")
        assert texts(browser, ".card b")[0] == f"{roc_auc_score(rows.y, rows.p):.3f}"
        return texts(browser, "td")

    with (
        se.Monitor.create(
            location := tmp_path / "m.db", se.BinaryEvaluator(), by=["g"], step="1d"
        ) as monitor,
        serving(location) as (address, _),
    ):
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
