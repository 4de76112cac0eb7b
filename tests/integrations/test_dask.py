"""Tests of `evaluate` on a real Dask cluster of worker processes."""

import os
import signal

import numpy as np
import pytest

import streameval as se
from tests.integrations.heads import COLUMNS_OF_HEADS, HEADS, SENTENCES, assert_heads_are_as_in_one_process
from tests.integrations.launching import fork_server
from tests.integrations.tables import (
    MONITOR,
    ROWS,
    TEMPLATES,
    assert_equal_to_the_bit,
    assert_monitored_as_in_one_process,
    example_in,
    in_one_process,
    run_recipe,
    table,
)

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

from streameval.integrations.dask import evaluate  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(scope="module", autouse=True)
def client():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    start = {"distributed.worker.multiprocessing-method": fork_server().get_start_method()}
    with (
        dask.config.set({"dataframe.convert-string": False} | start),
        distributed.LocalCluster(**settings) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


@pytest.mark.parametrize(("template", "columns"), TEMPLATES.values(), ids=TEMPLATES)
def test_it_equals_one_process(template, columns):
    frame = dd.from_pandas(table(), npartitions=11)
    frame = dd.concat([frame, frame[frame.label > 1].repartition(npartitions=2)])  # Two empty partitions.
    assert_equal_to_the_bit(evaluate(frame, template, **columns).compute(), in_one_process(template, columns))


def test_a_worker_killed_in_mid_job_changes_nothing(tmp_path):
    def die_once(rows, partition_info=None):
        if partition_info["number"] == 13 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

    frame = dd.from_pandas(table(), npartitions=20)
    template, columns = TEMPLATES["binned"]
    report = evaluate(frame.map_partitions(die_once, meta=frame._meta), template, **columns).compute()
    assert (tmp_path / "died").exists()
    assert_equal_to_the_bit(report, in_one_process(template, columns))


def test_only_the_named_columns_are_read(tmp_path):
    def read(part, columns=None):
        (tmp_path / "+".join(sorted(columns or ["all"]))).touch()
        return part[columns or part.columns]

    frame = dd.from_map(read, [table()], meta=table()[:0])
    assert evaluate(frame, se.BinaryEvaluator()).compute()["count"] == ROWS
    assert [path.name for path in tmp_path.iterdir()] == ["label+score"]


def test_a_users_own_accumulator_travels_to_the_workers():
    class Total(se.Accumulator):
        def __init__(self):
            super().__init__()
            self.total = 0

        def update(self, amount):
            self.total += int(amount.sum())

        def _merge(self, other):
            self.total += other.total

        def compute(self):
            return self.total

    frame = dd.from_pandas(table(), npartitions=3)
    assert evaluate(frame, Total(), amount="my.weight").compute() == 1.5 * ROWS


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y_score": "gap"}, "In column 'gap', a value is nan, which is a missing value"),
        ({"y_score": "my.weight"}, "In column 'my.weight', a value is 2, which is not a probability"),
        ({"y_score": "vector"}, "y_score is column 'vector'"),
        ({"y_score": "Scores"}, "no column 'Scores'.*\nDid you mean 'score'"),
        ({"weight": "a"}, "no argument weight.\nName columns for y_true, y_score and sample_weight"),
        ({"y_true": None}, "needs y_true"),
        ({"y_true": table()["label"]}, "the column's name, not its values"),
    ],
)
def test_a_fault_names_its_column(columns, message):
    rows = table().assign(gap=np.where(np.arange(ROWS) == 15_000, np.nan, 0.5))
    with pytest.raises(se.InputError, match=message):
        evaluate(dd.from_pandas(rows, npartitions=2), se.BinaryEvaluator(), **columns)


def test_class_columns_in_another_order_are_refused():
    with pytest.raises(se.InputError, match="columns in that order"):
        evaluate(dd.from_pandas(table()), TEMPLATES["columns"][0], "animal", ["b", "a", "c"])


def test_windows_and_slices_go_through():
    frame = dd.from_pandas(table(), npartitions=5)
    assert_monitored_as_in_one_process(evaluate(frame, MONITOR, time="when", by="guess"))


def test_the_guides_example_prints_what_it_shows(capsys):
    exec((example := example_in("many-workers.md", "integrations.dask")).code, {})
    assert capsys.readouterr().out == example.output


def test_the_recipe_fills_a_monitor_once(tmp_path):
    run_recipe("integrations.dask", tmp_path)


def test_entities_and_collections_equal_one_process():
    found = evaluate(dd.from_pandas(SENTENCES, npartitions=5), HEADS, **COLUMNS_OF_HEADS)
    assert_heads_are_as_in_one_process(found)
