"""A later release is played by adding a step, and a summary, to this one."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import streameval as se
from streameval.evaluators.log_loss import LogLossTask
from streameval.saving import migrations
from streameval.summaries.grouped_summary import Totals, one_group
from streameval.summaries.report_columns import ReportColumns
from tests.checks import filled

GOLDEN = Path(__file__).parents[1] / "golden" / "v1"


@dataclass(frozen=True, eq=False)
class Folds(Totals):
    name, stored, since, reports = "folds", ("count",), migrations.current_version() + 1, ("folds",)
    count: np.ndarray = one_group(dtype=np.int64)

    def _of(self, rows):
        return replace(self, count=np.ones_like(rows.sizes))

    def check(self, weight):
        pass


@pytest.fixture
def later_release(monkeypatch):
    """It gives a `Sliced` that this release saved, with a large slice and a small one."""
    sliced = se.Sliced(se.LogLoss())
    sliced.update([1] * 99, [0.5] * 99, by={"large": np.arange(99) > 0})
    data, summaries, tallied = sliced.to_bytes(), LogLossTask.summaries, LogLossTask.tallied

    def with_folds(task, sheet, metrics, why_undefined):
        return tallied(task, sheet, metrics | ReportColumns({"folds": sheet[Folds].count}), why_undefined)

    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, lambda stored: stored])
    monkeypatch.setattr(LogLossTask, "summaries", lambda task: [*summaries(task), Folds()])
    monkeypatch.setattr(LogLossTask, "tallied", with_folds)
    return se.from_bytes(data)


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


@pytest.mark.usefixtures("later_release")
def test_a_summary_that_an_older_file_lacks_is_nan_for_good():
    old, new = se.load(GOLDEN / "log-loss.state"), filled(se.LogLoss(), 1, 0.5)
    assert (new.compute()["folds"], new.compute().notes) == (1, [])
    for mixed in (
        old,
        old + new,
        new + old,
        se.from_bytes((new + old).to_bytes()),
        filled(old.copy(), 1, 0.5),
    ):
        report = mixed.compute()
        assert math.isnan(report["folds"])
        assert report["log_loss"] > 0
        assert report.notes[-1] == "folds is nan because some rows were saved by a release that lacked it."
    old.reset()
    assert filled(old, 1, 0.5).compute()["folds"] == 1


def test_only_the_cells_that_an_older_file_summarized_lack_it(later_release):
    later_release.update([1, 1], [0.5, 0.5], by={"large": [True, None]})
    result = se.from_bytes(later_release.to_bytes()).compute()
    assert repr([own["folds"] for own in result.values()]) == "[1, nan, 1]"
    assert [len(own.notes) for own in result.values()] == [0, 1, 0]
    assert math.isnan(later_release.slice("large", True).compute()["folds"])
