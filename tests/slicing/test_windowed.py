import math
import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from sklearn.metrics import roc_auc_score

import streameval as se
from tests import brute_force
from tests.checks import assert_close, more_examples
from tests.interrupts import lines_of

events = st.tuples(
    st.integers(0, 1),
    st.sampled_from([0.1, 0.5, 0.7]),
    st.sampled_from([1, 1, 1, 0, 2]),
    st.integers(-8, 16) | st.floats(-8, 16) | st.just(math.nextafter(4, 0)),
)


class AgainstBruteForce(RuleBasedStateMachine):
    @initialize(
        step=st.sampled_from([0.5, 1, 2]), span=st.integers(1, 3), keep=st.sampled_from([None, 0, 3, 9])
    )
    def start(self, step, span, keep):
        self.windowed, self.rows = se.Windowed(se.BinaryEvaluator(), step * span, keep, step=step), []
        self.stride, self.size, self.keep = step, step * span, keep

    @rule(event=events)
    def add_event(self, event):
        self.windowed.update(*event[:3], time=event[3])
        self.rows.append(event)

    @rule(batch=st.lists(events, max_size=6), merged=st.booleans())
    def add_batch(self, batch, merged):
        part = self.windowed.fresh() if merged else self.windowed
        labels, scores, weights, times = ([row[at] for row in batch] for at in range(4))
        part.update(labels, scores, sample_weight=weights, time=times)
        self.windowed = part + self.windowed if merged else part
        self.rows += batch

    @rule(event=events)
    def add_a_bad_batch(self, event):
        with pytest.raises(se.InputError, match=r"y_score\[1\]"):
            self.windowed.update([1, 1, 0], [0.5, 3, 4], time=[99, event[3], -9])

    @rule()
    def restart(self):
        self.windowed = se.from_bytes(self.windowed.to_bytes())

    def is_evicted(self, start):
        newest = max((moment for _, _, weight, moment in self.rows if weight), default=-math.inf)
        return self.keep is not None and start + self.stride + self.keep <= newest

    def window(self, start):
        rows = [row[:3] for row in self.rows if start <= row[3] < start + self.size]
        return [] if self.is_evicted(start) else rows

    @rule(at=st.floats(-9, 24))
    def read_a_window(self, at):
        rows = self.window(at // self.stride * self.stride - self.size)
        assert_close(self.windowed.compute(at), brute_force.curve_metrics(rows) | {"count": len(rows)})

    @rule()
    def read_the_history(self):
        starts = [at * self.stride for at in range(-40, 40) if self.window(at * self.stride)]
        assert [
            (a.timestamp(), z.timestamp(), report["count"]) for a, z, report in self.windowed.history()
        ] == [(start, start + self.size, len(self.window(start))) for start in starts]

    @invariant()
    def dropped_counts_the_evicted_rows(self):
        assert self.windowed.dropped == sum(
            self.is_evicted(row[3] // self.stride * self.stride) for row in self.rows
        )


TestAgainstBruteForce = AgainstBruteForce.TestCase
TestAgainstBruteForce.settings = more_examples(3, stateful_step_count=25)

BERLIN = ZoneInfo("Europe/Berlin")
MOMENTS = [datetime(2024, 1, 5, 0, 59, 59, 999999, BERLIN), datetime(2024, 7, 5, 2, tzinfo=BERLIN)]
NAIVE = [moment.replace(tzinfo=None) for moment in MOMENTS]


def hours_of(times, **options):
    hourly = se.Windowed(se.LogLoss(), "1h", None, **options)
    hourly.update([1, 1], [0.5, 0.5], time=times)
    return [start for start, _, _ in hourly.history()]


@pytest.mark.parametrize(
    "times",
    [
        MOMENTS,
        [moment.timestamp() for moment in MOMENTS],
        [moment.isoformat() for moment in MOMENTS],
        pd.Series(MOMENTS),
        pd.DatetimeIndex(MOMENTS).as_unit("ns") + pd.Timedelta(999),
        pd.Series(pa.array(MOMENTS), dtype=pd.ArrowDtype(pa.array(MOMENTS).type)),
        pl.Series(MOMENTS),
        pa.chunked_array([MOMENTS]),
    ],
    ids=range(8),
)
def test_times_with_a_zone_come_from_any_container(times):
    assert hours_of(times) == [datetime(2024, 1, 4, 23, tzinfo=UTC), datetime(2024, 7, 5, tzinfo=UTC)]


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, pa.array, lambda t: np.array(t, "M8[ns]")])
def test_naive_times_need_a_zone(container):
    assert hours_of(container(NAIVE), naive_timezone=BERLIN) == hours_of(MOMENTS)
    with pytest.raises(se.InputError, match=r"time\[0\] is .*no time zone.\n.*naive_timezone"):
        hours_of(container(NAIVE))


@pytest.mark.parametrize(
    ("moment", "message"),
    [
        (time.time() * 1000, "not milliseconds"),
        (time.time() + 7200, "max_future"),
        ([5, math.nan], r"time\[1\] is nan"),
        ([5, None], "missing"),
        ([5, 6, 7], "3 values"),
        (date(2024, 1, 1), "no time zone"),
        ("yesterday", "not a time"),
        (True, "not a time"),
        (-math.inf, "too long ago"),
        (np.float32(1.7e9), "float32"),
    ],
    ids=range(10),
)
def test_a_bad_time_evicts_nothing(moment, message):
    hourly = se.Windowed(se.LogLoss(), "1h", "2h")
    hourly.update(1, 0.5, time=5)
    with pytest.raises(se.InputError, match=message):
        hourly.update([1, 1], [0.5, 0.5], time=moment)
    assert (hourly.compute(3600)["count"], hourly.dropped) == (1, 0)


@pytest.mark.parametrize(
    "options", [{"size": "1 month"}, {"size": 0}, {"step": "7m"}, {"keep": "-1d"}, {"naive_timezone": "Mars"}]
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(se.InputError, match=f"^{next(iter(options))} is"):
        se.Windowed(se.LogLoss(), **{"size": timedelta(hours=1), "keep": None} | options)


def test_results_go_empty_when_traffic_stops():
    quick = se.Windowed(se.LogLoss(), "1d", "7d")
    assert quick.step(1, 0.5)["count"] == quick.compute(time.time() + 86400)["count"] == 1
    assert quick.compute(time.time() + 2 * 86400)["count"] == 0


def test_a_window_with_one_class_is_nan_with_a_note_and_harms_no_other():
    hourly = se.Windowed(se.BinaryEvaluator(), "1h", "1d")
    hourly.update([0, 0, 0, 1], [0.1, 0.2, 0.3, 0.4], time=[0, 1, 3600, 3601])
    quiet, busy = (result for _, _, result in hourly.history())
    assert math.isnan(quiet["roc_auc"])
    assert "no row is positive" in quiet.notes[0]
    assert busy["roc_auc"] == 1


def test_max_slices_holds_for_each_pane_and_never_fails_a_read():
    windowed = se.Windowed(se.Sliced(se.LogLoss(), max_slices=1), 2, 9, step=1)
    windowed.update([1, 1], [0.5, 0.5], time=[0, 1], by={"g": ["a", "b"]})
    before = windowed.to_bytes()
    with pytest.raises(se.InputError, match=r"by\['g'\]\[2\] is 'c', one slice more"):
        windowed.update([1] * 3, [0.5] * 3, time=[0, 50, 1], by={"g": ["a", "a", "c"]})
    assert windowed.to_bytes() == before
    assert list(se.from_bytes(windowed.window(2).to_bytes()).copy().compute()) == [("g", "a"), ("g", "b")]


@pytest.mark.parametrize("wrap", [lambda template: template, se.Sliced])
def test_a_third_label_in_another_pane_is_refused(wrap):
    one, other = (se.Windowed(wrap(se.BinaryEvaluator(pos_label="spam")), 2, 9, step=1) for _ in range(2))
    by = {"by": {"g": "a"}} if wrap is se.Sliced else {}
    for label, moment in [("ham", 0), ("spam", 1)]:
        one.update(label, 0.5, time=moment, **by)
    other.update("eggs", 0.5, time=1, **by)
    with pytest.raises(se.InputError, match="'ham' and 'eggs'"):
        one.update("eggs", 0.5, time=1, **by)
    with pytest.raises(se.MergeError, match="'ham' and 'eggs'"):
        one.merge(other)
    assert one.compute(2).to_dict()["count"] == 2


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_of_scores_keeps_its_column_names_across_panes(frame):
    windowed = se.Windowed(se.MulticlassEvaluator(["a", "b"]), 2, None, step=1)
    windowed.update(["a", "b"], frame({"a": [0.9, 0.2], "b": [0.1, 0.8]}), time=[1, 0])
    with pytest.raises(se.InputError, match="order"):
        windowed.update(["a", "b"], frame({"b": [0.1, 0.8], "a": [0.9, 0.2]}), time=[1, 0])
    assert windowed.compute(2)["accuracy"] == 1


def test_buffered_rows_take_no_more_memory_than_the_bins():
    windowed = se.Windowed(se.BinaryEvaluator(max_bins=512), 1, None)
    for seed in range(50):
        windowed.update(np.arange(1000) % 2, np.random.default_rng(seed).random(1000), time=0)
    assert windowed.nbytes < 100 * 512


def test_a_replay_of_the_census_finds_the_drop(real_data):
    rows = pd.read_csv(real_data / "nannyml_employment_ma.csv.gz").query("year >= 2016")
    windowed = se.Windowed(se.BinaryEvaluator(), 5000, None)
    for start in range(0, len(rows), 7777):
        batch = rows[start : start + 7777]
        windowed.update(batch.employed, batch.predicted_probability, time=start + np.arange(len(batch)))
    aucs = [result["roc_auc"] for _, _, result in windowed.history()]
    assert (np.argmin(aucs), min(aucs)) == (27, pytest.approx(0.803474838408, abs=1e-12))


def test_daily_windows_of_taxi_rides_match_scikit_learn(real_data):
    rows = pd.read_csv(real_data / "numenta_nyc_taxi.csv", parse_dates=["timestamp"]).sample(
        frac=1, random_state=0
    )
    daily = se.Windowed(se.BinaryEvaluator(), "1d", None, naive_timezone="UTC")
    daily.update(rows.label, rows.anomaly_score, time=rows.timestamp)
    expected = {
        day: roc_auc_score(rides.label, rides.anomaly_score) if rides.label.nunique() == 2 else math.nan
        for day, rides in rows.groupby(rows.timestamp.dt.date)
    }
    assert sum(map(math.isfinite, expected.values())) >= 5
    assert_close({start.date(): result["roc_auc"] for start, _, result in daily.history()}, expected)


def test_a_refused_merge_names_the_setting_however_deep_it_is():
    one, other = (se.Windowed(se.Sliced(se.BinaryEvaluator(max_bins=bins)), 1, None) for bins in (8, 9))
    with pytest.raises(se.MergeError, match=r"template\.template\.max_bins is 8 here and 9 there"):
        one.merge(other)


def test_a_query_may_have_another_weight_in_another_pane():
    windowed = se.Windowed(se.RankingEvaluator(), 10, None)
    windowed.update([1, 1], [0.5, 0.5], [2, 3], query_id="q", time=[0, 10])
    with pytest.raises(
        se.InputError, match=r"sample_weight\[2\] is 3.0, but another item of that query has 2"
    ):
        windowed.update([1, 1, 0], [0.5] * 3, [1, 2, 3], query_id="q", time=[20, 30, 30])
    assert [report["queries"] for _, _, report in windowed.history()] == [1, 1]


def test_one_row_of_many_labels_is_dropped_as_one():
    windowed = se.Windowed(se.MultilabelEvaluator(3), 1, keep=1)
    for moment in (0, 9):
        windowed.update([0, 1, 1], [0.1, 0.2, 0.3], time=moment)
    assert windowed.dropped == 1


@pytest.mark.parametrize(
    ("template", "batch"),
    [
        (se.BinaryEvaluator(pos_label="a"), lambda at: {"y_true": ["a", "b"], "time": [at, at]}),
        (se.RankingEvaluator(), lambda at: {"y_true": [0, 1], "query_id": [at, at], "time": [0, 1]}),
    ],
    ids=["panes", "queries"],
)
def test_an_update_does_no_more_work_after_many_than_after_few(template, batch):
    windowed, work = se.Windowed(template, 1, None), []
    for at in range(400):
        work.append(len(lines_of(lambda at=at: windowed.update(y_score=[0.1, 0.2], **batch(at)))))
    assert sum(work[300:]) < 1.2 * sum(work[:100])
