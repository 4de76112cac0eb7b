"""A new metric and a new kind of model, each registered from one file, work everywhere."""

import json
import runpy
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import streameval as se
from streameval.core.user_adapter import task_of
from streameval.evaluators.summary_task import SummaryTask
from streameval.registry import kinds
from streameval.registry import metrics as registry

ROWS, DAY = 6000, 86_400


class Extension(NamedTuple):
    file: str
    key: str
    title: str
    evaluator: str  # The name of the class, in the file or else in streameval.
    output: str  # The option that names the model's column.
    flags: dict  # The options that select the kind of model.
    truth: object  # An independent function of the labels and the outputs.


METRIC = Extension(
    "new_metric.py",
    "youden_j",
    "Youden&#39;s J",
    "BinaryEvaluator",
    "score",
    {},
    lambda labels, scores: metrics.balanced_accuracy_score(labels, scores >= 0.5, adjusted=True),
)
KIND = Extension(
    "new_kind.py",
    "forecast_error",
    "Forecast error",
    "ForecastEvaluator",
    "prediction",
    {"forecast": True},
    metrics.mean_absolute_error,
)


@pytest.fixture(params=[METRIC, KIND], ids=["metric", "kind"])
def extension(request):
    return request.param


@pytest.fixture
def evaluator(extension):
    """Run the extension's file, and take its entries out of the registry afterwards."""
    tables = registry.METRICS, registry.HEADLINES, kinds.KINDS
    before = [dict(table) for table in tables]
    yield (vars(se) | runpy.run_path(str(Path(__file__).with_name(extension.file))))[extension.evaluator]()
    for table, entries in zip(tables, before, strict=True):
        table.clear()
        table.update(entries)
    registry.formulas_reading.cache_clear()


@pytest.fixture
def frame(extension):
    """Six days of rows. The model `new` beats `old`, but in France it fails on the last two days."""
    random, day = np.random.default_rng(0), np.arange(ROWS) // 1000
    country, target = random.choice(["DE", "FR", "US"], ROWS), (random.random(ROWS) < 0.4) * 1.0
    errors = {"old": 0.8, "new": np.where((country == "FR") & (day >= 4), 1.5, 0.3)}
    outputs = {name: target + size * random.normal(size=ROWS) for name, size in errors.items()}
    if extension is METRIC:
        outputs = {name: values.clip(0.01, 0.99) for name, values in outputs.items()}
    else:
        offset = random.normal(100, 20, ROWS)
        target, outputs = target + offset, {name: values + offset for name, values in outputs.items()}
    return pd.DataFrame({"y": target, **outputs, "country": country, "ts": 1_772_323_200 + day * DAY})


def test_it_runs_on_the_engine_and_not_through_the_adapter_for_users_classes(evaluator):
    assert isinstance(task_of(evaluator), SummaryTask)


def test_it_works_in_slices_and_windows_after_a_merge_and_a_save(extension, evaluator, frame):
    shards = []
    for rows in (frame[::2], frame[1::2]):
        shards.append(shard := se.Windowed(se.Sliced(evaluator), "1d", None))
        shard.update(rows.y, rows.new, by={"country": rows.country}, time=rows.ts)
    history = se.from_bytes(se.merge(shards).to_bytes()).history()
    assert len(history) == 6
    for start, _, result in history:
        rows = frame[(frame.ts == start.timestamp()) & (frame.country == "FR")]
        assert result["country", "FR"][extension.key] == pytest.approx(extension.truth(rows.y, rows.new))


def test_its_interval_is_as_wide_as_the_bootstrap_says(extension, evaluator, frame):
    (resampled := se.Resampled(evaluator, groups=200)).update(frame.y, frame.old)
    low, high = resampled.compute().intervals[extension.key]
    columns = frame.y.to_numpy(), frame.old.to_numpy()
    bootstrap = stats.bootstrap(
        columns,
        extension.truth,
        paired=True,
        vectorized=False,
        n_resamples=200,
        method="percentile",
        random_state=0,
    )
    assert low < extension.truth(*columns) < high
    assert high - low == pytest.approx(2 * 1.96 * bootstrap.standard_error, rel=0.2)


def test_models_are_compared_on_it_in_its_direction(extension, evaluator, frame):
    result = se.compare(frame, label="y", **{extension.output: ["old", "new"]}, **extension.flags)
    difference = result.difference(extension.key)
    assert difference.value == pytest.approx(
        extension.truth(frame.y, frame.new) - extension.truth(frame.y, frame.old)
    )
    assert difference.verdict == "better"


def test_its_findings_and_its_page_come_from_one_call(extension, evaluator, frame):
    options = {"label": "y", extension.output: "new", "by": "country", "key": extension.key} | extension.flags
    assert [(finding.key, finding.value) for finding in se.evaluate(frame, **options).findings] == [
        (extension.key, "FR")
    ]
    result = se.evaluate(frame, **options, time="ts", window="1d", reference="4d")
    assert result.overall[extension.key] == pytest.approx(extension.truth(frame.y, frame.new))
    assert [(finding.value, finding.start.day) for finding in result.findings] == [("FR", 5)]
    page = result.to_html()
    assert (
        f'<p class="claim">{extension.title} {"fell" if extension is METRIC else "rose"} in country = FR'
        in page
    )
    assert f"<span>{extension.title}</span>" in page
    assert f'<p class="chart-title">{extension.title} over time</p>' in page
    assert ("<h1>Forecast evaluation</h1>" in page) == (extension is KIND)


def test_it_works_in_a_monitor(extension, evaluator, frame, tmp_path):
    with se.Monitor.create(tmp_path / "m.db", se.Resampled(evaluator), by=["country"], step="1d") as monitor:
        (rows := monitor.template).update(frame.y, frame.new, by={"country": frame.country}, time=frame.ts)
        monitor.add(rows)
        monitor.settle(until=frame.ts.max() + DAY)
        assert [finding.value for finding in monitor.changes("1d", "4d", key=extension.key)] == ["FR"]


def test_the_command_offers_it(extension, frame, tmp_path):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    file = Path(__file__).with_name(extension.file)
    program = f"import runpy; runpy.run_path({str(file)!r}); from streameval.cli import main; main()"
    words = ["evaluate", "rows.csv", "--label", "y", f"--{extension.output}", "new", "--json"]
    words += [f"--{flag}" for flag in extension.flags]
    printed = subprocess.run(
        [sys.executable, "-c", program, *words], cwd=tmp_path, capture_output=True, check=True
    )
    assert json.loads(printed.stdout)["metrics"][extension.key] == pytest.approx(
        extension.truth(frame.y, frame.new)
    )


def test_a_key_cannot_be_registered_twice():
    with pytest.raises(ValueError, match="already registered"):
        registry.register_metrics(registry.describe("f1"))


@pytest.mark.parametrize("extension", [METRIC])
def test_a_threshold_is_chosen_by_a_new_metric(evaluator, frame):
    evaluator.update(frame.y, frame.old)
    fpr, tpr, _ = metrics.roc_curve(frame.y, frame.old)
    assert evaluator.best_threshold("youden_j")["youden_j"] == pytest.approx((tpr - fpr).max())
