"""State of an older format is upgraded as it loads. test_golden.py checks that every old file opens whole."""

import math
from pathlib import Path

import pytest

import streameval as se
from streameval.saving import migrations
from tests.golden.recipes import cook, feed

GOLDEN = Path(__file__).parents[1] / "golden" / "v1"


def test_each_step_gets_every_accumulator_of_an_older_file_only(monkeypatch):
    kinds = []

    def step(stored):
        kinds.append(stored.kind)
        return stored._replace(
            settings=stored.settings | {"max_slices": 7} if stored.kind == "Sliced" else stored.settings
        )

    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, step])
    loaded = se.load(GOLDEN / "windowed.state")
    assert "max_slices=7" in repr(loaded.window(60))
    se.from_bytes(loaded.to_bytes())
    assert kinds == ["LogLoss", "Sliced", "Windowed"]


def with_newer_rows(name):
    """Return a golden file of version 1, alone and mixed with newer rows in each possible way."""
    old, new = se.load(GOLDEN / f"{name}.state"), cook(name)
    return [old, old + new, new + old, se.from_bytes((new + old).to_bytes()), feed(old.copy(), name)]


def test_a_metric_that_an_older_file_lacks_is_nan_until_a_reset():
    for evaluator in with_newer_rows("multilabel"):
        report = evaluator.compute()
        assert math.isnan(report["f1_samples"])
        assert math.isnan(report["log_loss"])
        assert report["f1_macro"] > 0
        assert report.notes[-1].endswith("nan because some rows were saved by a release that lacked it.")
        evaluator.reset()
        assert feed(evaluator, "multilabel").compute() == cook("multilabel").compute()


def test_a_curve_that_an_older_file_lacks_is_refused():
    for evaluator in with_newer_rows("multiclass"):
        with pytest.raises(se.InputError, match="kept only 15 equal bins"):
            evaluator.calibration_curve(bins=5)
