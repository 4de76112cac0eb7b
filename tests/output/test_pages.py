"""The HTML pages, in a real browser."""

import base64
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver.common.by import By

import streameval as se
from streameval.output.results import Results
from streameval.registry.metrics import describe
from tests.golden.recipes import RECIPES, cook
from tests.output.looking import assert_reads_well, texts
from tests.running import run_command
from tests.statistics.findings.worlds import rows_of

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "$x^$ &amp; 猫"]
LONG = "a_name_without_any_space_" * 4


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def show(words, *more, status=0):
        run_command(*words.split(), *more, "--html", "page.html", status=status)
        browser.get((tmp_path / "page.html").as_uri())
        assert texts(browser, "script, iframe, [onerror], a") == []
        assert_reads_well(browser)

    random, row = np.random.default_rng(0), np.arange(24_000)
    labels, scores = rows_of(random, 24_000, 0.1, 2)
    rows = pd.DataFrame(
        {"y": labels, "old": scores, "g": np.array([LONG, "b", "c"])[row % 3], "q": row // 12}
    )
    rows["t"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(row // 6000, "D")
    rows["new"] = np.where((row >= 18_000) & (row % 3 == 0), random.permutation(scores), scores)
    rows.to_csv(tmp_path / "rows.csv")
    return show


def test_the_page_opens_with_the_finding_and_its_chart(browser, show):
    options = "--label y --score new --by g --time t --window 1d --reference 2d --title"
    show(f"evaluate rows.csv {options}", HOSTILE[0])
    assert [browser.title] == texts(browser, "h1") == [HOSTILE[0]]
    (claim,) = texts(browser, "#findings .bad .claim")
    assert claim.startswith(f"ROC AUC fell in g = {LONG[:20]}")
    assert len(texts(browser, "#findings .bad img")) == 1
    auc, accuracy = (
        next(card for card in texts(browser, ".card") if key in card) for key in ("AUC", "Accuracy")
    )
    assert ("95% interval" in auc, "Since the reference" in auc) == (True, True)
    assert "Flagging nothing scores 0.899" in accuracy


def test_a_page_without_findings_says_how_large_a_drop_would_have_shown(browser, show):
    show("evaluate rows.csv --label y --score old --time t --window 1d --reference 2d")
    assert texts(browser, ".claim")[0].startswith("No findings: ROC AUC is not clearly lower")
    assert "would have shown if it was about 0.0" in texts(browser, "#findings")[0]


@pytest.mark.parametrize(
    ("words", "opening"),
    [
        ("compare rows.csv --label y --score old new --by g --time t --window 1d", "new is worse than old"),
        ("evaluate rows.csv --label y --score new --query q -k 5", "nDCG"),
        ("drift rows.csv rows.csv --label y --score new --by g --time t --window 1d", "On the whole"),
    ],
)
def test_every_kind_of_page_opens_with_a_verdict(browser, show, words, opening):
    show(words)
    assert texts(browser, ".claim")[0].startswith(opening)
    assert len(texts(browser, ".card")) >= 3 <= len(texts(browser, "img")) + 2


def test_the_page_shows_the_results_and_hostile_text_stays_text(browser, show, tmp_path):
    rows = pd.DataFrame([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8], [0.8, 0.1, 0.1]], columns=HOSTILE)
    rows.assign(y=[*HOSTILE, HOSTILE[1]], c=HOSTILE[0], t="2024-03-05").to_csv(tmp_path / "<b>&lt;.csv")
    options = "--label y --by c --time t --window 1d --require accuracy>0.8 --score"
    show(f"evaluate <b>&lt;.csv {options}", *HOSTILE, status=1)
    assert browser.title == "Multiclass evaluation: <b>&lt;.csv"
    assert (texts(browser, ".card span")[0], texts(browser, ".card b")[0]) == ("Accuracy", "0.750")
    assert texts(browser, ".bad .claim") == ["Failed: accuracy must be > 0.8, and it is 0.75."]
    assert "Times without a zone were read as UTC." in texts(browser, "li")[0]
    assert texts(browser, "td:first-child")[-5:] == [*HOSTILE, f"c = {HOSTILE[0]}", "2024-03-05"]

    images = {image.get_attribute("alt"): image for image in browser.find_elements(By.TAG_NAME, "img")}
    assert len(images) == 8
    assert all(image.get_property("naturalWidth") > 300 for image in images.values())
    svg = ElementTree.fromstring(
        base64.b64decode(images["Confusion matrix"].get_attribute("src").split(",")[1])
    )
    assert set(HOSTILE) <= set(svg.itertext())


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
