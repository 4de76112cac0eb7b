"""Findings, crossed slices, ranges, time zones and drift, through the command."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.checks import filled
from tests.statistics.findings.worlds import rows_of

EVALUATE = "evaluate", "rows.csv", "--label", "y", "--score", "p"
DAILY = *EVALUATE, "--time", "t", "--window", "1d"


@pytest.fixture(scope="module")
def rows_and_text():
    """BR on the web is noise on the last of four days, which span a change to summer time."""
    random, row = np.random.default_rng(0), np.arange(24_000)
    labels, scores = rows_of(random, 24_000)
    rows = pd.DataFrame({"y": labels * 1, "p": scores, "amount": row % 200, "w": 1 + row % 2})
    rows["country"], rows["os"] = (
        random.choice(["BR", "DE", "US"], 24_000),
        random.choice(["ios", "web"], 24_000),
    )
    rows["t"] = pd.Timestamp("2026-03-27 00:30") + pd.to_timedelta(row // 6000, "D")
    is_dead = (row >= 18_000) & (rows.country == "BR") & (rows.os == "web")
    rows.loc[is_dead, "p"] = random.permutation(scores[is_dead])
    return rows, rows.to_csv(index=False)


@pytest.fixture
def rows(rows_and_text, tmp_path):
    rows, text = rows_and_text
    (tmp_path / "rows.csv").write_text(text)
    return rows


@pytest.mark.parametrize("reference", ["2d", "2026-03-27..2026-03-29"])
def test_findings_come_first_and_can_fail_the_command(run, rows, reference):
    options = *DAILY, "--by", "os", "--by", "country", "--cross", "--reference", reference
    assert run(*options).stdout.startswith("ROC AUC fell in country = BR, os = web: ")
    output = run(*options, "--timezone", "Europe/Berlin", "--json", "--fail-on-findings", status=1)
    (finding,) = (result := json.loads(output.stdout))["findings"]
    assert list(result)[:2] == ["requirements", "findings"]
    assert (finding["column"], finding["value"]) == (["country", "os"], ["BR", "web"])
    assert finding["start"] == "2026-03-30T00:00:00+02:00"
    dead = rows[18_000:].query("country == 'BR' and os == 'web'")
    assert finding["observed"] == pytest.approx(roc_auc_score(dead.y, dead.p))
    assert "Failed: there is 1 finding." in output.stderr


def test_a_healthy_file_passes_and_says_what_would_have_shown(run, rows, tmp_path):
    rows[:18_000].to_csv(tmp_path / "rows.csv", index=False)
    output = run(*DAILY, "--by", "os", "--reference", "2d", "--fail-on-findings")
    assert output.stdout.startswith("No findings: ")
    assert "would have shown" in output.stderr


def test_a_gate_that_could_test_nothing_fails(run):
    output = run(
        "evaluate", "a.csv", "--label", "y", "--score", "p", "--by", "w", "--fail-on-findings", status=1
    )
    assert "Failed: there are too few rows" in output.stderr


@pytest.mark.parametrize("more", [("--key", "average_precision"), ("--weight", "w")])
def test_the_command_brings_the_jackknife_by_itself(run, rows, more):
    output = run(*DAILY, "--by", "country", "--reference", "2d", "--json", *more)
    assert json.loads(output.stdout)["findings"][0]["value"] == "BR"


def test_weak_slices_are_found_without_a_reference_and_in_merged_states(run, rows):
    output = run(*EVALUATE, "--by", "country", "--by", "os", "--cross", "--save", "a.state")
    assert output.stdout.startswith("ROC AUC is lower in country = BR, os = web: ")
    assert run("merge", "a.state", "--fail-on-findings", status=1).stdout == output.stdout


def test_a_reference_that_cannot_be_used_is_an_error_and_costs_no_result(run, rows):
    output = run(*DAILY, "--reference", "9d", "--save", "a.state", status=2)
    assert ("roc_auc" in output.stdout, "no later window" in output.stderr) == (True, True)


def test_ranges_slice_a_number_at_their_edges(run, rows):
    slices = json.loads(run(*EVALUATE, "--ranges", "amount=10,100", "--json").stdout)["slices"]
    expected = {"[-inf, 10)": 1200, "[10, 100)": 10_800, "[100, inf]": 12_000}
    assert [(entry["value"], entry["metrics"]["count"]) for entry in slices] == list(expected.items())


def test_drift_needs_no_labels_in_the_current_files(run, rows, tmp_path):
    current = rows[rows.p < 0.5].drop(columns="y")
    current.to_parquet(tmp_path / "now.parquet")
    command = "drift", "rows.csv", "now.parquet", "--score", "p"
    result = json.loads(run(*command, "--label", "y", "--by", "os", "--json").stdout)
    sides = filled(se.BinaryEvaluator(), rows.y, rows.p), filled(se.ScoreDistribution(), current.p)
    assert result["metrics"]["psi"] == pytest.approx(se.drift(*sides)["psi"], abs=1e-2)
    assert result["metrics"]["estimated_roc_auc"] == pytest.approx(se.estimate(*sides)["roc_auc"], abs=1e-4)
    assert result["reference"]["metrics"]["roc_auc"] == pytest.approx(roc_auc_score(rows.y, rows.p))
    assert any("cannot see" in note for note in result["notes"])
    assert [entry["metrics"]["count"] for entry in result["slices"]] == current.groupby("os").size().tolist()
    output = run(*command, "--require", "psi<0.25", status=1)
    assert output.stdout.startswith("On the whole, the scores have moved a lot")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--reference 2d", "--reference needs windows"),
        ("--time t --window 1d --reference soon", "--reference"),
        ("--time t --window 1d --timezone Berlin", "--timezone"),
        ("--fail-on-findings", "needs --by or --reference"),
        ("--by os --cross", "--cross"),
        ("--by os --key auc", "roc_auc"),
        ("--ranges amount=100,10", "--ranges"),
        ("--ranges os=1,2", "'os'"),
        ("--title T", "--title needs --html"),
    ],
)
def test_each_mistake_is_named(run, rows, options, message):
    assert message in run(*EVALUATE, *options.split(), status=2).stderr
