"""The PSI's interval holds the true value, and an alarm of drift needs the rows to support it."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import streameval as se
from streameval.output.drift_statements import drift_tone
from streameval.statistics.unlabelled.drift_report import drift_report
from tests.running import run_command

RUNS = 100


def drift_reports(reference_rows, current_rows, shift):
    """Return reports on normal scores, of which the current ones are shifted."""
    random, reports = np.random.default_rng(current_rows), []
    for _ in range(RUNS):
        reference, current = se.ScoreDistribution(score_type="raw"), se.ScoreDistribution(score_type="raw")
        reference.update(random.normal(size=reference_rows))
        current.update(random.normal(shift, size=current_rows))
        reports.append(drift_report(None, reference, current, None))
    return reports


def true_psi(shift):
    shares = np.diff(stats.norm.cdf(stats.norm.ppf(np.linspace(0, 1, 11)) - shift))
    return ((shares - 0.1) * np.log(shares / 0.1)).sum()


@pytest.mark.parametrize(("rows", "shift"), [(150, 0), (150, 0.5), (1000, 0.3), (1000, 1)])
def test_the_interval_holds_the_true_psi(rows, shift):
    intervals = np.array([report.intervals["psi"] for report in drift_reports(1000, rows, shift)])
    held = (intervals[:, 0] <= true_psi(shift) + 1e-12) & (true_psi(shift) <= intervals[:, 1])
    assert held.sum() >= stats.binom.ppf(0.005, RUNS, 0.95)


@pytest.mark.parametrize(
    ("rows", "shift", "tones"),
    [
        (20, 0, {"plain", "good"}),
        (20, 3, {"warning"}),
        (120, 0, {"plain", "good"}),
        (120, 0.3, {"plain", "good", "warning"}),  # The true PSI is 0.09, and a sample's is often over 0.25.
        (1000, 0, {"good"}),
        (1000, 1, {"bad"}),
    ],
)
def test_an_alarm_takes_a_large_shift_and_enough_rows(rows, shift, tones):
    assert {*map(drift_tone, drift_reports(1000, rows, shift))} <= tones


def test_each_slice_is_held_to_its_own_reference_and_only_one_that_moved_is_named(tmp_path):
    random, shop = np.random.default_rng(0), np.arange(12_000) % 100
    for name, moved in (("reference", 0), ("current", 2)):
        scores = random.normal(shop / 10 + moved * (shop == 7))  # The shops differ, but always have.
        pd.DataFrame({"p": scores, "shop": shop}).to_csv(tmp_path / f"{name}.csv")
    command = ["drift", str(tmp_path / "reference.csv"), str(tmp_path / "current.csv")]
    command += ["--score", "p", "--score-type", "raw", "--by", "shop"]
    first, second, *_ = run_command(*command).splitlines()
    assert first == "The scores have moved a lot (PSI over 0.25) in 1 of 100 slices: shop = 7."
    assert second.startswith("On the whole, the scores have hardly moved")
    slices = json.loads(run_command(*command, "--json"))["slices"]
    assert sum(entry["metrics"]["psi"] is None or entry["metrics"]["psi"] > 0.25 for entry in slices) > 5
