"""A comparison's `--require` cannot be passed by skipping rows, or by breaking a slice."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streameval as se
from tests.checks import filled, sigmoid

GUESSES = "compare a.csv --label y --prediction old --prediction new --skip-missing"
ANSWERED = "y,old,new\n" + "a,a,a\n" * 45 + "a,b,a\n" * 15 + "b,b,b\n" * 60
SCORES = "compare a.csv --label y --score old new --by country"


def write_scores(gap_in_de, rows=6000):
    """The new model separates the classes better than the old one, except perhaps in DE."""
    random = np.random.default_rng(0)
    labels, is_de = random.random(rows) < 0.3, random.random(rows) < 0.1
    gaps = 1.0, np.where(is_de, gap_in_de, 1.6)
    old, new = (sigmoid(random.normal(size=rows) + gap * labels) for gap in gaps)
    frame = pd.DataFrame({"y": labels, "old": old, "new": new, "country": np.where(is_de, "DE", "US")})
    frame.assign(day="2026-03-01").to_csv("a.csv")
    return frame


@pytest.mark.parametrize(
    ("more", "status"),
    [("", 1), ("--require skipped<=80", 0), ("--require skipped<=79", 1), ("--require count>9", 1)],
)
def test_rows_that_one_model_lacks_fail_the_gate_unless_it_allows_them(call, more, status):
    text = ANSWERED + "a,a,\n" * 40 + "b,b,\n" * 40
    printed = call(f"{GUESSES} --require delta_accuracy>0 {more}", status, csv=text)
    assert printed.startswith(
        "The comparison leaves out 80 rows that some model lacks: old lacks 0 and new lacks 80."
    )
    assert ('add --require "skipped<=80"' in printed) == ("skipped" not in more)


@pytest.mark.parametrize(
    "rows", ["", ",a,a\n" * 9, "a,,\n" * 9], ids=["none", "no label", "no answer from either"]
)
def test_rows_that_every_model_lacks_do_not_fail_the_gate(call, rows):
    assert call(f"{GUESSES} --require delta_accuracy>0", csv=ANSWERED + rows).startswith("new is better")


def test_as_many_rows_are_not_the_same_rows(call):
    text = ANSWERED + "a,,b\n" * 5 + "a,a,\n" * 5
    assert "old lacks 5 and new lacks 5" in call(f"{GUESSES} --require delta_accuracy>0", 1, csv=text)
    assert "old lacks 5" in call(f"{GUESSES} --json")["notes"][0]  # Without a gate, nothing fails.


def test_a_segment_without_scores_fails_the_gate_also_from_a_saved_state(call):
    frame = write_scores(gap_in_de=1.6)
    frame.assign(new=frame.new.mask(is_de := frame.country == "DE")).to_csv("a.csv")
    opening, gate = f"old lacks 0 and new lacks {is_de.sum()}.", "--require delta_roc_auc>0"
    assert opening in call(f"{SCORES} --skip-missing {gate} --save a.state --html a.html", 1)
    assert opening in Path("a.html").read_text("utf-8")
    assert opening in call(f"merge a.state {gate}", 1)
    allowed = call(f"merge a.state {gate} --require skipped<1000")
    assert "1 slice had too little data to test: country = DE." in allowed


def test_the_rows_that_each_model_lacks_add_up_over_batches_and_merges():
    pair = se.Compared(se.BinaryEvaluator(missing="skip"), ["old", "new"])
    filled(pair, [0, 1], {"old": [0.1, 0.9], "new": [0.2, 0.8]})
    filled(pair, [0, 1, 1], {"old": [np.nan, 0.9, 0.7], "new": [0.2, np.nan, np.nan]})
    result = (pair + se.from_bytes(pair.to_bytes())).compute().copy()
    assert str(result).startswith(
        "The comparison leaves out 6 rows that some model lacks: old lacks 2 and new lacks 4."
    )


@pytest.mark.parametrize("more", ["", "--time day --window 1d"])
@pytest.mark.parametrize("requirement", ["delta_roc_auc>=0", "delta_error_rate<=0.05"])
def test_a_broken_slice_fails_the_gate_unless_it_is_for_all_rows_alone(call, requirement, more):
    write_scores(gap_in_de=-1.0)
    assert "new clearly falls short in country = DE (" in call(f"{SCORES} {more} --require {requirement}", 1)
    assert "every slice" not in call(f"{SCORES} {more} --require overall/{requirement}")


def test_a_slice_that_is_only_unclear_passes(call):
    write_scores(gap_in_de=1.0)
    assert "falls short in none of the 2 tested" in call(f"{SCORES} --require delta_roc_auc>0")


def test_a_slice_where_the_models_agree_passes(call):
    frame = write_scores(gap_in_de=1.0)
    frame.assign(new=frame.new.mask(frame.country == "DE", frame.old)).to_csv("a.csv")
    call(f"{SCORES} --require delta_roc_auc>0")


def test_the_gate_allows_for_the_number_of_slices(call):
    """The models are equally good in each of 60 slices, so by chance some look worse at the usual level."""
    random = np.random.default_rng(0)
    labels = random.random(6000) < 0.5
    old, new = sigmoid(random.normal(size=(2, 6000)) + labels)
    pd.DataFrame({"y": labels, "old": old, "new": new, "country": np.arange(6000) % 60}).to_csv("a.csv")
    slices = call(f"{SCORES} --json")["slices"]
    differences = [row for part in slices for row in part["differences"] if row["key"] == "roc_auc"]
    assert any(row["high"] < -0.04 for row in differences)
    assert "none of the 60 tested" in call(f"{SCORES} --require delta_roc_auc>=-0.04")
