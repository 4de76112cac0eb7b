"""`--regression` and `--value`, from the command and from `se.evaluate`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import streameval as se
from streameval import files, plots
from tests.checks import assert_close, filled

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"y": RANDOM.gamma(9, 4, 300), "city": np.tile(["Oslo", "Rome", "Lima"], 100)})
ROWS["old"] = ROWS.y + RANDOM.normal(size=300) * np.where(ROWS.city == "Rome", 9, 3)
ROWS["new"] = ROWS.y + RANDOM.normal(size=300)
CSV = ROWS.to_csv(index=False)


@pytest.mark.parametrize("flag", ["--prediction", "--score"])
def test_a_regression_is_read_from_a_file_and_its_weak_slice_is_found(call, flag):
    found = call(f"evaluate a.csv --regression --label y {flag} old --quantile 0.9 --by city --json", csv=CSV)
    pinball = metrics.mean_pinball_loss(ROWS.y, ROWS.old, alpha=0.9)
    assert_close(found["metrics"], {"r2": metrics.r2_score(ROWS.y, ROWS.old), "pinball_at_0_9": pinball})
    assert [finding["value"] for finding in found["findings"]] == ["Rome"]
    evaluator = files.evaluate("a.csv", se.RegressionEvaluator(0.9), y_true="y", y_pred="old")
    assert_close(evaluator.compute(), found["metrics"])


def test_two_regressions_are_compared_and_gated_on_their_error(call):
    line = "compare a.csv --regression --label y --require 'delta_mae<0' --prediction"
    assert call(f"{line} old new", csv=CSV).startswith("new is better than old on Mean absolute error")
    assert call(f"{line} new old", status=1).startswith("old is worse than new")


@pytest.mark.parametrize(("flags", "verdict"), [("", "better"), ("--lower-is-better", "worse")])
def test_two_columns_of_values_are_compared_in_the_given_direction(call, flags, verdict):
    old, new = np.arange(20) % 5, np.arange(20) % 5 + np.arange(20) % 3
    text = pd.DataFrame({"old": old, "new": new, "question": range(20)}).to_json(orient="records", lines=True)
    found = call(f"compare a.jsonl --value old new --unit question {flags} --json", jsonl=text)[
        "differences"
    ][0]
    assert (found["key"], found["verdict"]) == ("mean", verdict)
    assert found["p_value"] == pytest.approx(stats.ttest_rel(new, old).pvalue)


def test_a_judges_verdicts_may_be_true_and_false_with_some_missing(call):
    text = "id,right\n1,true\n2,TRUE\n3,false\n4,\n"
    assert "line 5: column 'right'" in call("evaluate a.csv --value right", status=2, csv=text)
    found = call("evaluate a.csv --value right --skip-missing --json")
    assert_close(found["metrics"], {"mean": 2 / 3, "skipped": 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--value p w", "--value takes one column. For a column per model, use streameval compare."),
        ("--value p --label y", "--label does not apply with --value"),
        ("--value p --regression", "Pass either --value or --regression"),
        ("--label y --score p --lower-is-better", "for each row. It needs --value."),
        ("--regression --label y --score p --threshold 0.5", "--threshold does not apply with --regression"),
        ("--regression --label y --score y", "name the same column"),
        ("--regression --label name --score p", "line 2: column 'name' is 'ham', which is not a real number"),
    ],
)
def test_options_that_do_not_fit_are_refused(call, options, message):
    assert message in call(f"evaluate a.csv {options}", status=2)


def test_the_page_of_a_regression_has_its_cards_and_the_chart_of_its_errors():
    page = se.evaluate(ROWS, regression=True, label="y", prediction="old").to_html()
    assert f"Mean absolute error is {metrics.mean_absolute_error(ROWS.y, ROWS.old):.3f} (95% interval" in page
    assert f"Predicting the mean gives {ROWS.y.std(ddof=0):.3f}" in page
    assert "Absolute errors" in page


def test_the_chart_of_values_is_their_cumulative_distribution():
    from matplotlib.figure import Figure

    ax = plots.cumulative(filled(se.Mean(), [4, 1, 2, 2]), Figure().add_subplot())
    assert ax.lines[0].get_xydata().tolist() == [[1, 0], [1, 0.25], [2, 0.75], [4, 1]]
