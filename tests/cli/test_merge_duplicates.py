"""`merge`, given states that hold the same rows."""

import shutil
from pathlib import Path

import pytest

import streameval as se
from tests.checks import filled, model_scores, sigmoid


@pytest.fixture(autouse=True)
def _states(call):
    for seed, day in enumerate(["monday", "tuesday"]):
        labels, logits = model_scores(50, seed)
        filled(se.BinaryEvaluator(), labels, sigmoid(logits)).save(f"{day}.state")
    shutil.copy("monday.state", "monday (1).state")


def test_a_state_and_its_copy_are_refused_by_name_and_nothing_is_saved(call):
    said = call("merge monday.state tuesday.state 'monday (1).state' --save week.state", status=2)
    assert "'monday.state' and 'monday (1).state' hold the same rows" in said
    assert "--allow-duplicates" in said
    assert not Path("week.state").exists()


def test_states_of_other_rows_merge_and_so_do_copies_that_are_allowed(call):
    for states in ("tuesday.state", "'monday (1).state' --allow-duplicates"):
        assert call(f"merge monday.state {states} --json")["metrics"]["count"] == 100


def test_counts_that_are_equal_by_chance_and_empty_states_merge(call):
    filled(se.ConfusionMatrix(), [0, 1, 1], [0, 1, 0]).save("a.state")
    filled(se.ConfusionMatrix(), [1, 1, 0], [0, 1, 0]).save("b.state")
    for name in ("c.state", "d.state"):
        se.ConfusionMatrix().save(name)
    assert call("merge a.state b.state c.state d.state --json")["metrics"]["count"] == 6
