"""The HTML pages, in a real browser."""

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver.common.by import By

import streameval as se
from streameval.output.results import Results
from streameval.registry.metrics import describe
from tests.browser import DESKTOP, PHONE, assert_page_is_sound, texts, view_as
from tests.golden.recipes import RECIPES, cook
from tests.output.frames import predictions
from tests.running import run_command
from tests.statistics.findings.worlds import rows_of

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "$x^$ &amp; 猫"]
LONG = "a_name_without_any_space_" * 4
BY_DAY = "--by group --time day --window 1d"
_CUT_OR_CRAMPED = """
const lines = node => {
    const range = document.createRange();
    range.selectNodeContents(node);
    return new Set([...range.getClientRects()].map(box => Math.round(box.top))).size;
};
return [...document.querySelectorAll("td, h1, h2, p, .card > *")].filter(node => node.checkVisibility() && (
    node.scrollWidth > node.clientWidth + 1 || lines(node) > 2 && node.textContent.length / lines(node) < 6
)).map(node => node.outerHTML.slice(0, 120));
"""
_SHOWN_ROWS = """
const table = [...document.querySelectorAll(".table")]
    .find(node => node.textContent.trim().startsWith(arguments[0]));
return [...table.querySelectorAll("tbody tr")].filter(row => row.checkVisibility())
    .map(row => [...row.cells].map(cell => cell.dataset.sort ? Number(cell.dataset.sort) : cell.textContent));
"""


def open_page(browser, path):
    """Open a page, and check that it is sound and has its answer in the first screen of a phone."""
    browser.get(path.as_uri())
    assert texts(browser, "script, iframe, [onerror], a") == []
    assert_page_is_sound(browser)
    for width in (DESKTOP, PHONE):
        view_as(browser, width)
        assert browser.execute_script(_CUT_OR_CRAMPED) == []
    assert (
        browser.execute_script("return document.querySelector('.claim').getBoundingClientRect().bottom") < 700
    )
    assert browser.execute_script("return document.documentElement.scrollHeight") < 8000


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def show(words, *more, status=0):
        run_command(*words.split(), *more, "--html", "page.html", status=status)
        open_page(browser, tmp_path / "page.html")

    rows = predictions(6000).replace({"group": {"x": LONG}})
    rows["broken"] = rows.good.mask((rows.group == LONG) & (rows.day == rows.day.max()), rows.random)
    rows.assign(**{f"{LONG}old": rows.broken, f"{LONG}new": rows.good}).to_csv(tmp_path / "rows.csv")
    return show


def test_the_page_opens_with_the_finding_and_its_chart(browser, show):
    show(f"evaluate rows.csv --label y --score broken {BY_DAY} --reference 2d --title", HOSTILE[0])
    assert [browser.title] == texts(browser, "h1") == [HOSTILE[0]]
    assert texts(browser, ".claim")[0].startswith(f"ROC AUC fell in group = {LONG[:20]}")
    assert texts(browser, ".topic") == ["Changes since the reference", "Verdict", "Weak slices"]
    assert len(texts(browser, ".statement:first-child figure > svg")) == 1
    auc, accuracy = (
        next(card for card in texts(browser, ".card") if key in card) for key in ("AUC", "Accuracy")
    )
    assert ("95% interval" in auc, "In the reference" in auc) == (True, True)
    assert f"Flagging nothing gives {1 - predictions(6000).y.mean():.3f}" in accuracy


def test_a_page_without_findings_says_how_large_a_drop_would_have_shown(browser, show):
    show("evaluate rows.csv --label y --score good --time day --window 1d --reference 2d")
    assert texts(browser, ".claim")[0].startswith("No findings: ROC AUC is not clearly lower")
    assert "would have shown if it was about 0.0" in texts(browser, "#findings")[0]


@pytest.mark.parametrize(
    ("words", "opening"),
    [
        ("evaluate rows.csv --label y --score inverted --by group", "The model is worse than chance"),
        (
            "evaluate rows.csv --label y --label other_y --score good random --multilabel",
            "The model is clearly better",
        ),
        ("evaluate rows.csv --label y --score random --query query", "The model does no better than chance"),
        ("evaluate rows.csv --label target --prediction close --regression", "The model is clearly better"),
        ("evaluate rows.csv --value good --by group", "Mean score is"),
        (
            "evaluate rows.csv --label y --score good --require count>1 --require roc_auc>0.8",
            "Both checks passed",
        ),
        (
            f"compare rows.csv --label y --score {LONG}old {LONG}new {BY_DAY}",
            "The challenger is better than the",
        ),
        (f"compare rows.csv --label y --score broken good {LONG}new", "good is better than broken"),
        (f"drift rows.csv rows.csv --label y --score good {BY_DAY}", "On the whole, the scores have hardly"),
    ],
    ids=["two-class", "multilabel", "ranking", "regression", "mean", "gate", "two models", "three", "drift"],
)
def test_every_kind_of_page_opens_with_its_answer(browser, show, words, opening):
    show(words)
    assert texts(browser, ".claim")[0].startswith(opening)
    assert min(len(texts(browser, ".card")), 2 * len(texts(browser, "figure > svg"))) >= 2


def test_the_page_of_several_outputs_has_a_verdict_and_the_classes_of_each(browser, tmp_path):
    outputs = se.Collection({"names": se.EntityEvaluator(), "intent": se.ConfusionMatrix()})
    tags = [["B-LOC", "O"], ["B-PER", "I-PER"], ["O", "O"]] * 20
    outputs.update({"names": (tags, tags), "intent": (["a", "b", "c"] * 20, ["a", "b", "b"] * 20)})
    Results.of(outputs).to_html(tmp_path / "page.html")
    open_page(browser, tmp_path / "page.html")
    assert texts(browser, ".claim")[0] == "F1 (micro) is 1.000 for the output 'names'."
    assert {"names: By class (2)", "intent: Most confused pairs"} <= {*texts(browser, "h2")}


def test_long_tables_are_short_with_the_worst_first_and_the_rest_a_click_away(browser, tmp_path):
    rows = pd.DataFrame({"y": np.arange(6000) % 1000, "shop": np.arange(6000) // 30})
    rows["guess"] = rows.y.mask(rows.y == 512, 7).mask(rows.index == 5999, 0)
    se.evaluate(rows, label="y", prediction="guess", by="shop", html=tmp_path / "page.html")
    open_page(browser, tmp_path / "page.html")
    pairs = browser.execute_script(_SHOWN_ROWS, "Most confused pairs")
    assert pairs == [["512", "7", 6, 1], ["999", "0", 1, pytest.approx(1 / 6)]]
    classes, shops = (browser.execute_script(_SHOWN_ROWS, title) for title in ("By class", "By slice"))
    assert ([row[0] for row in classes[:4]], len(classes)) == (["512", "7", "999", "0"], 10)
    assert [row[1] for row in shops] == pytest.approx([29 / 30] * 7 + [1] * 3)
    browser.find_element(By.XPATH, "//summary[.='Show all 1,000 rows']").click()
    assert len(browser.execute_script(_SHOWN_ROWS, "By class")) == 1000
    assert browser.execute_script("return document.documentElement.scrollHeight") < 8000


def test_a_theme_can_be_chosen_against_the_systems(browser, tmp_path):
    Results.of(cook("log-loss")).to_html(tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    colours = []
    for system, chosen in (("light", ""), ("dark", ""), ("dark", "light"), ("light", "dark")):
        view_as(browser, DESKTOP, system)
        browser.execute_script("document.documentElement.dataset.theme = arguments[0]", chosen)
        colours.append(browser.execute_script("return getComputedStyle(document.body).backgroundColor"))
    assert colours[0] == colours[2] != colours[1] == colours[3]


def test_the_page_shows_the_results_and_hostile_text_stays_text(browser, show, tmp_path):
    rows = pd.DataFrame([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8], [0.8, 0.1, 0.1]], columns=HOSTILE)
    rows.assign(y=[*HOSTILE, HOSTILE[1]], c=HOSTILE[0], t="2024-03-05").to_csv(tmp_path / "<b>&lt;.csv")
    options = "--label y --by c --time t --window 1d --require accuracy>0.8 --score"
    show(f"evaluate <b>&lt;.csv {options}", *HOSTILE, status=1)
    assert browser.title == "Multiclass evaluation: <b>&lt;.csv"
    assert (texts(browser, ".card span")[0], texts(browser, ".card b")[0]) == ("Accuracy", "0.750")
    assert texts(browser, ".bad .claim") == ["Failed: Accuracy must be over 0.8, and it is 0.75."]
    assert "Times without a zone were read as UTC." in texts(browser, "li")[0]
    assert browser.execute_script(_SHOWN_ROWS, "Most confused pairs") == [[HOSTILE[1], HOSTILE[0], 1, 0.5]]
    assert {*HOSTILE, f"c = {HOSTILE[0]}", "2024-03-05"} <= {*texts(browser, "td:first-child")}


def test_the_names_of_models_stay_text_in_cards_and_headings(browser, tmp_path):
    rows, names = predictions(300), ["<b>nan</b>", "{model} &lt;", '"><i>']
    rows = rows.rename(columns=dict(zip(["good", "inverted", "random"], names, strict=True)))
    se.compare(rows, label="y", score=names, by="group", html=tmp_path / "page.html")
    open_page(browser, tmp_path / "page.html")
    assert texts(browser, ".claim")[0] == f"{names[1]} is worse than chance."
    assert (texts(browser, ".card span"), names[0] in texts(browser, "th")) == (names[1:], True)


def page_of(accumulator):
    return Results.of(accumulator).to_html()


@pytest.mark.parametrize("name", [name for name in RECIPES if not name.startswith("compared")])
def test_every_accumulator_has_a_page_in_plain_words(name):
    page, keys = page_of(cook(name)), Results.of(cook(name)).overall
    assert [key for key in keys if f">{key}</td>" not in page] == []
    assert {key for key in keys if not describe(key).meaning} <= {"missed", "total", "points"}


def test_a_page_of_no_rows_says_so():
    assert "No rows have been counted" in page_of(se.Sliced(se.BinaryEvaluator()))


def test_skipped_rows_are_named_at_the_top():
    assert "5 more had a missing value" in page_of(cook("binary-named")).partition("<h2>")[0]


def test_slices_keep_their_intervals_when_the_first_slice_is_not_in_the_reference(tmp_path):
    labels, scores = rows_of(np.random.default_rng(0), 2000)
    rows = pd.DataFrame({"y": labels, "p": scores, "g": ["a", "b"] * 1000})
    rows[rows.g == "b"].to_csv(reference := tmp_path / "reference.csv")
    rows.to_csv(current := tmp_path / "current.csv")
    options = "--label y --score p --by g --html"
    text = run_command("drift", str(reference), str(current), *options.split(), str(tmp_path / "page.html"))
    _, _, from_slices_on = (tmp_path / "page.html").read_text().partition("By slice")
    assert "95% interval" in from_slices_on.partition("</thead>")[0]
    assert "95% interval" in next(line for line in text.splitlines() if line.startswith("slice"))
