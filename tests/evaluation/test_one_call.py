"""`se.evaluate` and `se.compare`, against scikit-learn and against the command."""

import html
import inspect
import json
import math
import pickle
import re
from datetime import timedelta

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import streameval as se
from tests.running import run_command


@pytest.fixture(scope="module")
def frame():
    """Six days of rows. The new model is the better one, until it turns to noise in France on day 5."""
    random, size = np.random.default_rng(0), 6000
    label, day = random.random(size) < 0.3, np.arange(size) // 1000
    country = random.choice(["DE", "FR", "US"], size)
    old, new = (1 / (1 + np.exp(1 - shift * label - random.normal(size=size))) for shift in (1, 2.5))
    animal = random.choice(["cat", "dog", "emu"], size)
    chances = random.dirichlet([1, 1, 1], size)
    return pd.DataFrame(
        {
            "y": label.astype(int),
            "old": old,
            "new": np.where((country == "FR") & (day >= 4), random.permutation(new), new),
            "country": country,
            "tier": random.integers(1, 3, size),
            "amount": random.exponential(50, size),
            "w": random.uniform(0.5, 2, size),
            "ts": pd.Timestamp("2026-03-01T12:00Z") + pd.to_timedelta(day, "D"),
            "animal": animal,
            **{name: chances[:, column] for column, name in enumerate(["cat", "dog", "emu"])},
        }
    )


@pytest.fixture(scope="module")
def file(frame, tmp_path_factory):
    frame.to_parquet(path := tmp_path_factory.mktemp("rows") / "rows.parquet")
    return path


@pytest.fixture(scope="module")
def result(frame):
    return se.evaluate(
        frame, label="y", score="new", by=["country", "tier"], time="ts", window="1d", reference="3d"
    )


def test_one_call_gives_the_metrics_and_the_finding(frame, result):
    assert result.overall["roc_auc"] == pytest.approx(metrics.roc_auc_score(frame.y, frame.new))
    french = frame[frame.country == "FR"]
    assert result.slices["country", "FR"]["log_loss"] == pytest.approx(metrics.log_loss(french.y, french.new))
    assert [window.result["count"] for window in result.windows] == [1000] * 6
    assert [(finding.column, finding.value, finding.start.day) for finding in result.findings[:1]] == [
        ("country", "FR", 5)
    ]
    assert str(result).startswith("ROC AUC fell in country = FR")


def test_the_frame_has_a_row_for_each_window_slice_and_metric(frame, result):
    table = result.to_frame()
    assert list(table) == ["model", "window", "column", "value", "class", "metric", "estimate", "low", "high"]
    aucs = table[table.metric == "roc_auc"]
    assert len(aucs) == (1 + 6) * (1 + 3 + 2)
    for row in aucs.itertuples():
        rows = frame if pd.isna(row.window) else frame[frame.ts.dt.floor("D") == row.window]
        rows = rows if row.column is None else rows[rows[row.column] == row.value]
        assert row.estimate == pytest.approx(metrics.roc_auc_score(rows.y, rows.new))
    assert {type(value) for value in table.value} == {str, int, type(None)}


def test_the_frame_has_each_class_and_each_model(frame):
    table = (
        se.evaluate(frame, label="animal", score=["cat", "dog", "emu"])
        .to_frame()
        .set_index(["class", "metric"])
    )
    assert table.estimate["dog", "roc_auc"] == pytest.approx(
        metrics.roc_auc_score(frame.animal == "dog", frame.dog)
    )
    compared = se.compare(frame, label="y", score=["old", "new"])
    row = compared.to_frame().set_index(["model", "metric"]).loc["new", "delta_roc_auc"]
    difference = compared.difference("roc_auc")
    assert (row.estimate, row.low, row.high) == (difference.value, difference.low, difference.high)
    assert difference.verdict == "better"


@pytest.mark.parametrize(
    ("command", "flags", "keywords"),
    [
        ("evaluate", "--label y --score new", {"label": "y", "score": "new"}),
        (
            "evaluate",
            "--label y --score new --by country --ranges amount=10,100 --cross --time ts --window 1d "
            "--reference 2026-03-01..2026-03-04 --timezone Europe/Berlin",
            {"label": "y", "score": "new", "by": "country", "ranges": {"amount": [10, 100]}, "cross": True}
            | {"time": "ts", "window": timedelta(days=1), "reference": ("2026-03-01", "2026-03-04")}
            | {"timezone": "Europe/Berlin"},
        ),
        (
            "evaluate",
            "--label y --score new --weight w --intervals --cost fp=1,fn=5 --calibration --beta 2 --id tier",
            {"label": "y", "score": "new", "weight": "w", "intervals": True, "cost": {"fp": 1, "fn": 5}}
            | {"calibration": True, "beta": 2, "id": "tier"},
        ),
        (
            "evaluate",
            "--label animal --score cat dog emu --top-k 2 --ignore-label emu",
            {"label": "animal", "score": pd.Index(["cat", "dog", "emu"]), "top_k": 2, "ignore_label": "emu"},
        ),
        (
            "evaluate",
            "--label y --prediction tier --pos-label 1 --ignore-label 0",
            {"label": "y", "prediction": "tier", "pos_label": 1, "ignore_label": 0},
        ),
        (
            "evaluate",
            "--label y --score new --query country -k 5",
            {"label": "y", "score": "new", "query": "country", "k": 5},
        ),
        (
            "evaluate",
            "--label y --score new --exact --max-memory 100000000",
            {"label": "y", "score": "new", "exact": True, "max_memory": 10**8},
        ),
        (
            "compare",
            "--label y --score old new --by country",
            {"label": "y", "score": ["old", "new"], "by": "country"},
        ),
        (
            "compare",
            "--label y --model a=old --model b=new",
            {"label": "y", "model": {"a": "old", "b": ["new"]}},
        ),
    ],
)
def test_the_function_and_the_command_give_the_same_result(frame, file, command, flags, keywords):
    printed = json.loads(run_command(command, str(file), *flags.split(), "--json"))
    assert json.loads(getattr(se, command)(frame, **keywords).to_json()) == printed


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda rows: pl.from_pandas(rows).lazy(), duckdb.from_df]
)
def test_any_frame_gives_the_result_of_the_file(frame, file, convert):
    options = {"label": "y", "score": "new", "by": "country"}
    assert (
        se.evaluate(convert(frame.drop(columns="ts")), **options).to_json()
        == se.evaluate(file, **options).to_json()
    )


def test_files_from_a_glob_are_named_as_the_source(file):
    assert se.evaluate(file.parent.glob("*.parquet"), label="y", score="new").source == file.name


def test_weak_slices_of_weighted_rows_are_found_without_changing_the_state(frame):
    result = se.evaluate(frame, label="y", score="new", weight="w", by="country")
    assert [finding.value for finding in result.findings] == ["FR"]
    result.accumulator.merge(se.Sliced(se.BinaryEvaluator()))


def test_the_page_is_the_commands_and_a_notebook_shows_it(file, tmp_path):
    run_command(
        "evaluate", str(file), "--label", "y", "--score", "new", "--html", str(tmp_path / "command.html")
    )
    result = se.evaluate(file, label="y", score="new", html=tmp_path / "python.html")
    page = (tmp_path / "python.html").read_text("utf-8")
    assert page == (tmp_path / "command.html").read_text("utf-8")
    assert html.unescape(re.search('srcdoc="(.*)"', result._repr_html_(), re.DOTALL)[1]) == page


def test_the_state_saves_and_the_results_pickle(result, tmp_path):
    result.accumulator.save(tmp_path / "today.state")
    assert (
        json.loads(run_command("merge", str(tmp_path / "today.state"), "--json"))["metrics"] == result.overall
    )
    assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()


def test_requirements_become_checks(frame):
    result = se.evaluate(frame, label="y", score="new", require=["roc_auc>0.8", "accuracy>0.99"])
    assert ([check.passed for check in result.checks], result.passed) == ([True, False], False)
    assert "Failed: accuracy must be > 0.99" in str(result)
    assert se.evaluate(frame, label="y", score="new", require="roc_auc>0.8").passed


def test_a_reference_that_cannot_be_tested_is_no_all_clear(frame):
    with pytest.raises(se.InputError, match="no later window"):
        se.evaluate(frame, label="y", score="new", time="ts", window="1d", reference="30d")


def test_advice_names_the_keywords(frame):
    holes = frame.assign(new=frame.new.mask(frame.index == 7))
    with pytest.raises(se.InputError, match="skip_missing=True") as refusal:
        se.evaluate(holes, label="y", score="new")
    assert "--" not in str(refusal.value)
    assert se.evaluate(holes, label="y", score="new", skip_missing=True).overall["skipped"] == 1


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"scores": "new"}, TypeError, "no keyword 'scores'.\nDid you mean score"),
        ({"y_true": "y"}, TypeError, "Did you mean label"),
        ({"score": np.array([0.2, 0.7])}, se.InputError, "Pass the name, and not the values"),
        ({"time": "ts", "window": 7}, se.InputError, "`window`: 7 is no length of time"),
        ({"time": "ts", "window": "1d", "reference": 3}, se.InputError, "`reference`: 3 is no span of time"),
        ({"maximize": "f1", "require": "fp<10"}, se.InputError, "not at the best threshold"),
        ({"json": True}, TypeError, r"Call to_json\(\)"),
        ({"label": None}, se.InputError, "Missing option `label`"),
        ({"time": "ts"}, se.InputError, '`time` and `window` go together, as in time="created", window="1d"'),
        ({"label": pd.Series([0, 1])}, se.InputError, "`label`: it is a Series. Pass text"),
        ({"score": {"cat", "dog"}}, se.InputError, "`score`: it is a set"),
        ({"exact": "no"}, se.InputError, "`exact`: 'no' is not True or False"),
        ({"top_k": 1.5}, se.InputError, "`top_k`: 1.5 is not a whole number"),
        ({"id": "tier", "worst": True}, se.InputError, "`worst`: True is not a whole number"),
        ({"min_precision": True}, se.InputError, "`min_precision`: True is not a number"),
        ({"cost": {}}, se.InputError, "`cost`: .* needs the cost of"),
        ({"threshold": math.nan}, se.InputError, "threshold is nan"),
        ({"micro": True}, se.InputError, "`micro` does not apply with one score for each row"),
        ({"score": "y"}, se.InputError, "same column"),
    ],
)
def test_a_bad_keyword_is_refused_by_name(frame, keywords, error, message):
    with pytest.raises(error, match=message):
        se.evaluate(frame, **{"label": "y", "score": "new"} | keywords)


@pytest.mark.parametrize("command", ["evaluate", "compare"])
def test_the_keywords_are_the_commands_flags(command):
    flags = set(re.findall(r"^  -+([\w-]+)", run_command(command, "--help"), re.MULTILINE)) - {"h", "json"}
    keywords = set(inspect.signature(getattr(se, command)).parameters) - {"data"}
    assert keywords == {flag.replace("-", "_") for flag in flags}
    assert {"label", "by", "skip_missing"} < keywords


def test_arrays_in_place_of_a_table_are_refused_with_the_way_to_pass_them(frame):
    with pytest.raises(TypeError, match="names of its columns as keywords"):
        se.evaluate(frame.y, frame.new)
    with pytest.raises(se.InputError, match="Make a data frame"):
        se.evaluate({"y": [0], "p": [0.5]}, label="y", score="p")


def test_a_cell_may_hold_the_one_row_matrix_that_predict_proba_gives():
    rows = pd.DataFrame({"y": [0, 1], "p": [np.array([[0.8, 0.2]]), np.array([[0.3, 0.7]])]})
    result = se.evaluate(rows, label="y", score="p")
    assert result.overall["log_loss"] == pytest.approx(metrics.log_loss([0, 1], [0.2, 0.7]))
    with pytest.raises(se.InputError, match="column 'p'"):
        se.evaluate(rows.assign(p=[np.full((2, 2), 0.5)] * 2), label="y", score="p")


@pytest.mark.parametrize(("week_start", "day"), [(None, "Monday"), ("sunday", "Sunday")])
def test_weeks_begin_on_monday_or_on_the_chosen_day(week_start, day):
    rows = pd.DataFrame({"y": [0, 1], "p": [0.2, 0.7], "t": "2026-03-04T12:00Z"})
    result = se.evaluate(rows, label="y", score="p", time="t", window="1w", week_start=week_start)
    assert [f"{window.start:%A}" for window in result.windows] == [day]
