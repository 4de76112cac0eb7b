"""What `drift` says of many classes, and of a few rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

THREE = "--label y --score p0 p1 p2"


def three_classes(confidence, right):
    """Return 30 rows, of which `right` in each ten have the predicted label."""
    top = np.repeat([0, 1, 2], 10)
    scores = np.where(np.eye(3)[top], confidence, (1 - confidence) / 2)
    labels = (top + np.tile([0] * right + [1, 2] * ((10 - right) // 2), 3)) % 3
    return pd.DataFrame(scores, columns=["p0", "p1", "p2"]).assign(y=labels)


def test_the_estimated_accuracy_is_the_whole_models(call):
    three_classes(0.8, right=8).to_csv("a.csv")
    found = call(f"drift a.csv a.csv {THREE} --json --require estimated_accuracy>=0.85", 1)
    assert found["metrics"]["estimated_accuracy"] == pytest.approx(0.8)
    assert "Accuracy is estimated at 0.800" in call(
        f"drift a.csv a.csv {THREE} --require estimated_accuracy>=0.75"
    )


@pytest.mark.parametrize("key", ["estimated_roc_auc", "estimated_recall", "estimated_log_loss"])
def test_a_key_that_only_one_class_has_an_estimate_of_is_no_gate(call, key):
    three_classes(0.8, right=8).to_csv("a.csv")
    assert "the report has no" in call(f"drift a.csv a.csv {THREE} --require {key}>0", 2)


def test_each_slice_and_window_has_the_whole_models_estimate(call):
    easy = three_classes(0.8, right=8).assign(kind="easy", day="2026-03-01")
    hard = three_classes(0.4, right=4).assign(kind="hard", day="2026-03-02")
    (rows := pd.concat([easy, hard] * 10)).to_csv("a.csv")
    rows.drop(columns="y").to_csv("b.csv")
    found = call(f"drift a.csv b.csv {THREE} --by kind --time day --window 1d --json --html page.html")
    estimates = [
        part["metrics"]["estimated_accuracy"] for part in (found, *found["slices"], *found["windows"])
    ]
    assert estimates == pytest.approx([0.6, 0.8, 0.4, 0.8, 0.4])
    low, high = found["intervals"]["estimated_accuracy"]
    assert 0.5 < low < 0.6 < high < 0.7
    assert "Accuracy (estimated)" in Path("page.html").read_text("utf-8")


def test_an_ignored_class_does_not_take_the_unlabelled_rows_with_it(call):
    three_classes(0.8, right=8).to_csv("a.csv")
    found = call(f"drift a.csv a.csv {THREE} --ignore-label 0 --json")["metrics"]
    assert (found["count"], found["estimated_accuracy"]) == pytest.approx((30, 0.8))


def test_a_few_rows_are_not_said_to_have_moved(call):
    random = np.random.default_rng(0)
    pd.DataFrame({"p": random.random(2000), "shop": "old"}).to_csv("a.csv")
    pd.DataFrame({"p": random.random(21), "shop": ["old"] * 20 + ["new"]}).to_csv("b.csv")
    printed = call("drift a.csv b.csv --score p --by shop --html page.html")
    assert "There are too few rows to say whether the scores have moved." in printed
    assert "moved a lot" not in printed
    assert "1 slice had no rows in the reference" in printed


@pytest.mark.parametrize(("copies", "verdict"), [(1, "not clearly moved"), (10, "moved a little")])
def test_a_moderate_psi_is_called_a_move_only_beyond_chance(call, copies, verdict):
    pd.DataFrame({"p": np.linspace(0, 1, 2000)}).to_csv("a.csv")
    pd.DataFrame({"p": np.tile(np.linspace(0, 1, 120) ** 1.5, copies)}).to_csv("b.csv")
    assert verdict in call("drift a.csv b.csv --score p")
