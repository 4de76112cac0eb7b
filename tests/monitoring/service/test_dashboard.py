"""The dashboard's main paths, in a real browser."""

import gzip
import re
from urllib.request import Request

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select
from sklearn.metrics import recall_score, roc_auc_score

import streameval as se
from tests.browser import DESKTOP, PHONE, assert_page_is_sound, texts, view_as, wait_for_charts
from tests.monitoring.service.browsing import follow, sign_in
from tests.monitoring.service.serving import DIRECT, HOSTILE, TOKEN, ask, serving
from tests.monitoring.store.traffic import DAY, START, label, traffic

MARKUP = "<img src=x onerror=alert(1)>"
SECOND = f"</option></select>{MARKUP}'\""


@pytest.fixture(scope="module")
def shadowed(tmp_path_factory):
    """A served monitor with 200 slices, and a second version whose scores are inverted."""
    rows, path = traffic(4000), tmp_path_factory.mktemp("shadowed") / "m.db"
    rows["g"] = [f"shop {row % 199}" if row % 5 else MARKUP for row in range(len(rows))]
    rows.loc[rows.g == MARKUP, "p"] = 1 - rows.p
    with se.Monitor.create(path, se.BinaryEvaluator(), by=["g"], step="1d") as monitor:
        monitor.add_predictions(rows.id, rows.p, time=rows.ts, by={"g": rows.g}, model_version="v1")
        few = rows[rows.g.isin(["shop 1", "shop 2", "shop 3"])]
        monitor.add_predictions(few.id, 1 - few.p, time=few.ts, by={"g": few.g}, model_version=SECOND)
        label(monitor, rows)
    with serving(path, "--reference=3d", f"--title={MARKUP}") as (address, _):
        yield address, rows, few


def leading_value(browser):
    return texts(browser, "#figures .card b")[0]


def controls(browser):
    return dict(browser.execute_script("return [...new FormData(document.querySelector('.controls'))]"))


def choose(browser, **choices):
    for name, value in choices.items():
        browser.execute_script(
            "arguments[0].value = arguments[1]", browser.find_element(By.NAME, name), value
        )
    follow(browser, browser.find_element(By.XPATH, "//button[.='Show']"))


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_from_the_slices_to_one_slice_its_history_and_other_dates_and_back(browser, broken, width):
    address, rows = broken
    view_as(browser, width)
    sign_in(browser, address, "slices.html")
    assert browser.current_url == f"{address}/slices.html"
    assert texts(browser, ".marked a") == [f"g = {HOSTILE}"]

    follow(browser, f"g = {HOSTILE}")
    shown, at_first = rows[rows.g == HOSTILE], controls(browser)
    assert texts(browser, "h1") == [f"g = {HOSTILE}"]
    assert leading_value(browser) == f"{roc_auc_score(shown.y, shown.p):.3f}"

    choices = {"from": "2025-01-02", "to": "2025-01-05", "window": "6h", "key": "recall"}
    choose(browser, **choices)
    shown = shown[shown.ts.between(START + DAY, START + 4 * DAY, "left")]
    assert leading_value(browser) == f"{recall_score(shown.y, shown.p >= 0.5):.3f}"
    browser.back()
    wait_for_charts(browser)
    assert controls(browser) == at_first
    browser.forward()
    wait_for_charts(browser)
    assert controls(browser) == choices | {"by.g": HOSTILE}

    follow(browser, "History")
    assert (texts(browser, "h2"), controls(browser)) == (["By window (12)"], choices | {"by.g": HOSTILE})
    follow(browser, "All rows")
    assert (texts(browser, "h1"), controls(browser)) == (["History"], choices)


@pytest.mark.parametrize("view", ["", "slices", "history", "metrics", "rows", "feeds", "versions"])
def test_every_view_is_sound_and_short_on_a_phone_and_users_text_is_text(browser, shadowed, view):
    sign_in(browser, shadowed[0], view and f"{view}.html")
    assert_page_is_sound(browser)
    assert texts(browser, ".masthead a") == [MARKUP]
    assert browser.find_elements(By.CSS_SELECTOR, "body img, body script") == []
    assert len(texts(browser, "figure")) == len(texts(browser, "figure svg")) >= (view != "rows")
    view_as(browser, PHONE)
    screens = browser.execute_script("return document.documentElement.scrollHeight / innerHeight")
    assert screens < {"metrics": 6, "versions": 5}.get(view, 3.5)


def test_a_chart_has_tooltips_and_links_in_which_users_text_is_text(browser, shadowed):
    address, rows, _ = shadowed
    view_as(browser, DESKTOP)
    sign_in(browser, address, "slices.html")
    assert "<img src=x" in " ".join(texts(browser, "figure svg text"))
    dot = browser.find_element(By.CSS_SELECTOR, "figure .mark-symbol path")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", dot)
    ActionChains(browser, duration=0).move_to_element(dot).perform()
    tooltip, worst = browser.find_element(By.ID, "tooltip"), rows[rows.g == MARKUP]
    assert MARKUP in tooltip.text
    assert f"{roc_auc_score(worst.y, worst.p):.3f}"[:-1] in tooltip.text
    assert browser.find_elements(By.CSS_SELECTOR, "body img") == []
    ActionChains(browser).send_keys(Keys.ESCAPE).perform()
    assert not tooltip.is_displayed()
    follow(browser, browser.find_element(By.CSS_SELECTOR, "figure .mark-rect path"))
    assert texts(browser, "h1") == [f"g = {MARKUP}"]
    assert "inverted" in " ".join(texts(browser, "#state .statement:first-child"))


def test_a_table_sorts_and_filters_by_keyboard(browser, shadowed):
    address, rows, _ = shadowed
    sign_in(browser, address, "slices.html")

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    def visible(column):
        script = "return [...document.querySelectorAll(arguments[0])].filter(cell => cell.checkVisibility())"
        return browser.execute_script(f"{script}.map(cell => cell.textContent)", f"td:nth-child({column})")

    browser.find_element(By.CSS_SELECTOR, ".filter input").send_keys("SHOP 19")
    names = {f"g = {name}" for name in rows.g if "19" in name}
    assert (set(visible(1)), texts(browser, ".filter span")) == (names, [f"{len(names)} of 200 rows"])
    press(Keys.BACKSPACE * 7, Keys.TAB, Keys.TAB, Keys.ENTER)  # The first stop is the box that scrolls.
    assert visible(1) == [f"g = {MARKUP}", *(f"g = shop {number}" for number in range(9))]
    column = texts(browser, "th").index("Rows")
    press(Keys.TAB * column, Keys.SPACE, Keys.SPACE)
    assert visible(column + 1) == [f"{size:,}" for size in rows.groupby("g").size().nlargest(10)]
    assert texts(browser, "[aria-sort=descending]") == ["Rows"]


def test_the_theme_follows_the_system_until_it_is_switched_and_then_lasts(browser, shadowed):
    def is_dark():
        colours = browser.execute_script("""return [
            getComputedStyle(document.body).color, getComputedStyle(document.querySelector("svg text")).fill
        ]""")
        (is_text_light,) = {int(colour[4:].split(",")[0]) > 128 for colour in colours}
        return is_text_light

    def switch_to(theme):
        Select(browser.find_element(By.ID, "theme")).select_by_value(theme)

    sign_in(browser, shadowed[0])
    assert [view_as(browser, DESKTOP, theme) or is_dark() for theme in ("dark", "light")] == [True, False]
    switch_to("dark")
    follow(browser, "History")
    assert is_dark()
    switch_to("system")
    assert not is_dark()


def test_versions_are_shown_one_at_a_time_and_compared(browser, shadowed):
    address, rows, few = shadowed
    sign_in(browser, address)
    assert [option.text for option in Select(browser.find_element(By.NAME, "model_version")).options] == [
        "v1",
        SECOND,
    ]
    assert leading_value(browser) == f"{roc_auc_score(rows.y, rows.p):.3f}"
    choose(browser, model_version=SECOND)
    assert leading_value(browser) == f"{roc_auc_score(few.y, 1 - few.p):.3f}"

    follow(browser, "Versions")
    difference = roc_auc_score(few.y, 1 - few.p) - roc_auc_score(few.y, few.p)
    for verdict, sign in (("worse", 1), ("better", -1)):
        value, word = leading_value(browser).split()
        assert (float(value), word) == (pytest.approx(sign * difference, abs=0.006), verdict)
        choose(browser, baseline=SECOND, challenger="v1")


def test_the_policy_allows_no_inline_script_and_no_eval(browser, shadowed):
    sign_in(browser, shadowed[0], "incidents.html")
    inline = "document.head.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))"
    browser.execute_script(f"{inline}; setTimeout('window.ran = 2')")
    wait_for_charts(browser)
    assert browser.execute_script("return window.ran") is None
    assert len(browser.get_log("browser")) == 2
    assert ask(f"{shadowed[0]}/static/dashboard.js", Authorization=None)[0] == 401


def test_browsers_may_keep_the_scripts_but_not_the_pages(shadowed):
    def get(path, **headers):
        request = Request(shadowed[0] + path, headers=headers | {"Authorization": f"Bearer {TOKEN}"})
        with DIRECT.open(request) as answer:
            return answer.headers["Cache-Control"], answer.read()

    caching, page = get("/incidents.html")
    style, script, vega = map(get, re.findall(r'"\.(/static/.*?\?v=\w+)"', page.decode()))
    assert caching == "no-store"
    assert all("immutable" in caching for caching, _ in (style, script, vega))
    assert gzip.decompress(get("/static/vega.js", **{"Accept-Encoding": "gzip"})[1]) == vega[1]
    assert ask(f"{shadowed[0]}/static/assets.py")[0] == 404
