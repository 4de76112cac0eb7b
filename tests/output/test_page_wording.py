"""What a reader who has only the page can learn from it, and that none of it misleads."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streameval as se
from streameval.output.charts import Charts
from tests.output.frames import predictions
from tests.output.test_charts import labels, marks
from tests.output.test_verdicts import BY_DAY, REGRESSION, ROWS, page_of
from tests.running import run_command


def test_a_model_that_is_surely_close_to_chance_gets_no_green_verdict():
    rows, random = predictions(20_000), np.random.default_rng(1)
    rows["weak"] = rows.good.where(random.random(len(rows)) < 0.15, random.permutation(rows.good))
    rows["guess"] = rows["class"].where(random.random(len(rows)) < 0.1, "a")
    rows["faint"] = 10 + 0.01 * (rows.target - 10) + random.normal(0, 0.2, len(rows))
    assert 0.555 < metrics.roc_auc_score(rows.y, rows.weak) < 0.58
    for options in (
        {"label": "y", "score": "weak"},
        {"label": "class", "prediction": "guess"},
        {"prediction": "faint", **REGRESSION},
    ):
        verdict = page_of(se.evaluate(rows, **options)).statements[0]
        assert (verdict.text.startswith("The model is barely better"), verdict.tone) == (True, "warning")


@pytest.mark.parametrize(
    ("threshold", "ending"),
    [(1, "its recall is only 0.000."), (0, "its false positive rate is 1.000."), (0.5, "chance gives 0.5.")],
)
def test_the_verdict_says_when_the_threshold_wastes_good_scores(threshold, ending):
    results = se.evaluate(ROWS, label="y", score="good", threshold=threshold)
    assert page_of(results).statements[0].detail.endswith(ending)


def test_a_page_names_its_columns_and_its_reference_and_shows_what_a_change_is_from():
    page = page_of(se.evaluate(ROWS, label="y", score="good", weight="weight", **BY_DAY))
    assert "It uses 'y' for the labels, 'good' for the scores and 'weight' for the weights." in page.scope
    assert "The reference is the rows from 2026-03-01 through 2026-03-02." in page.scope
    before, since = (
        metrics.roc_auc_score(part.y, part.good, sample_weight=part.weight)
        for part in (ROWS[:1000], ROWS[1000:])
    )
    assert page.cards[0].lines[-2:] == [
        f"In the reference: {before:.3f}",
        f"Since then: {since:.3f} ({since - before:+z.3f})",
    ]


def test_a_change_in_a_tiny_error_is_not_rounded_to_nothing():
    rows = ROWS.assign(target=0.0, close=np.where(ROWS.index < 1000, 1e-5, 3e-5) * (1 + ROWS.index % 2))
    card = page_of(se.evaluate(rows, prediction="close", **REGRESSION, **BY_DAY)).cards[0]
    assert card.lines[-1] == "Since then: 4.500e-5 (+3.000e-5)"


def test_a_rounded_value_lies_in_its_interval():
    rows = ROWS.assign(near=ROWS.target + 0.08 * (ROWS.close - ROWS.target))
    page = page_of(se.evaluate(rows, prediction="near", **REGRESSION))
    value, low, high = map(float, re.findall(r"0\.\d+", page.statements[0].detail)[:3])
    assert low <= value <= high
    assert value == float(next(card.value for card in page.cards if card.title == "R²"))


@pytest.mark.parametrize(("shops", "drawn"), [(12, 12), (30, 4)])
def test_many_weak_slices_are_counted_and_none_is_drawn_as_healthy(shops, drawn):
    shop = np.arange(4800) // (4800 // shops)
    column = "the_shop_that_took_the_order"
    rows = pd.DataFrame({"y": np.arange(4800) % 2, column: shop})
    rows["guess"] = rows.y.where(np.arange(4800) % 10 >= np.where(shop < 4, 5, 1), 1 - rows.y)
    results = se.evaluate(rows, label="y", prediction="guess", by=column)
    assert page_of(results).statements[1].topic == "Weak slices: 4 findings"
    chart = Charts(results).of_finding(results.findings[0]).build()
    assert len(labels(chart, "y")) == drawn
    flagged = marks(chart, "point", shape="diamond").y.astype(int)
    assert sorted(labels(chart, "y")[row] for row in flagged) == ["0", "1", "2", "3"]
    assert column in "".join(chart["title"]["text"])


def test_a_comparison_of_prices_has_distinct_headings_and_no_idle_digits():
    rows = pd.DataFrame({"target": ROWS.target, "p": ROWS.close, "q": ROWS.too_high}) * 1e5
    options = {**REGRESSION, "by": "group"}
    page = se.compare(rows.assign(group=ROWS.group), prediction=["p", "q"], **options).to_html()
    assert re.findall(r"<th [^>]*>([pq](?:-value)?)<", page)[:4] == ["p", "q", "p-value", "q-value"]
    page += se.evaluate(rows, prediction="p", **REGRESSION).to_html()
    assert not re.search(r">[\d,]+,\d{3}\.\d{4}", page)


def test_the_slice_that_a_page_of_drift_names_is_marked_in_its_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = predictions(9000)
    rows.to_csv("before.csv")
    rows.assign(random=rows.random.mask(rows.group == "y", rows.random**1.6)).to_csv("after.csv")
    run_command(
        "drift", "before.csv", "after.csv", "--score", "random", "--by", "group", "--html", "page.html"
    )
    page = (tmp_path / "page.html").read_text()
    assert "clearly moved (PSI over 0.1) in 1 of 3 slices: group = y." in page
    assert re.findall(r'<tr class="marked"><td[^>]*>([^<]*)', page) == ["group = y"]
