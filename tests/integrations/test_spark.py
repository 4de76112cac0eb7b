"""Tests of `evaluate` on a real local Spark session."""

import os
import re
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import streameval as se
from streameval import files
from tests.examples import RELEASED
from tests.integrations.heads import COLUMNS_OF_HEADS, HEADS, SENTENCES, assert_heads_are_as_in_one_process
from tests.integrations.tables import (
    MONITOR,
    TEMPLATES,
    assert_equal_to_the_bit,
    assert_monitored_as_in_one_process,
    example_in,
    in_one_process,
    run_recipe,
    table,
)

pyspark = pytest.importorskip("pyspark")
if not shutil.which("java"):
    pytest.skip("Spark needs Java", allow_module_level=True)

from pyspark.ml.linalg import Vectors  # noqa: E402
from pyspark.mllib.evaluation import RankingMetrics  # noqa: E402
from pyspark.sql import SparkSession, functions  # noqa: E402

from streameval.integrations import spark as integration  # noqa: E402
from streameval.integrations.spark import evaluate  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning", "ignore::FutureWarning"
)

LOGITS = se.BinaryEvaluator(score_type="logit", missing="skip")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {
        "spark.ui.enabled": "false",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "1000",
        # For short jobs on few rows, compiling and spreading the work cost more than the work.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms1g",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    # Two threads, and two attempts per task.
    session = SparkSession.builder.master("local[2,2]").config(map=settings).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="module")
def frame(spark, tmp_path_factory):
    path = tmp_path_factory.mktemp("spark") / "rows.parquet"
    pq.write_table(pa.Table.from_pandas(table()), path)
    return spark.read.parquet(str(path))


@pytest.mark.parametrize(("template", "columns"), TEMPLATES.values(), ids=TEMPLATES)
def test_it_equals_one_process(frame, template, columns):
    parts = frame.repartition(5, "guess")  # Three values, so some partitions are empty.
    assert_equal_to_the_bit(evaluate(parts, template, **columns).compute(), in_one_process(template, columns))


def test_more_partitions_than_one_branch_takes(frame):
    template, columns = TEMPLATES["binned"]
    report = evaluate(frame.repartition(integration._FAN_IN + 3), template, **columns).compute()
    assert_equal_to_the_bit(report, in_one_process(template, columns))


def test_no_rows_give_an_empty_accumulator(frame):
    assert evaluate(frame.where("label > 1"), se.BinaryEvaluator()).compute()["count"] == 0


def test_a_retried_task_counts_no_row_twice(frame, tmp_path):
    marker = tmp_path / "failed"

    class FailsOnce(se.BinaryEvaluator):
        def update(self, y_true, y_score):
            super().update(y_true, y_score)
            if self.compute()["count"] == 3000 and not marker.exists():
                marker.touch()
                raise RuntimeError("a passing fault")

    report = evaluate(frame.repartition(3), FailsOnce()).compute()
    assert marker.exists()
    assert_equal_to_the_bit(report, in_one_process(se.BinaryEvaluator(), {}))


def test_it_takes_the_vectors_of_spark_ml(spark):
    rows = [(1.0, Vectors.dense(0.2, 0.8)), (0.0, Vectors.sparse(2, {0: 1})), (0.0, None)]
    predictions = spark.createDataFrame(rows, ["label", "probability"]).coalesce(1)
    report = evaluate(predictions, se.BinaryEvaluator(missing="skip"), y_score="probability").compute()
    assert (report["roc_auc"], report["count"], report["skipped"]) == (1, 2, 1)


@pytest.fixture(scope="module")
def raw_predictions(spark):
    """Return a frame with the kinds of rawPrediction that Spark ML's models give, and one row of nulls."""
    logits = np.array([-1.0, 0.5, 2.0])
    columns = {
        "rawPrediction": np.column_stack([-logits, logits]),  # As from logistic regression.
        "renamed": np.column_stack([-logits, logits]),
        "forest_rawPrediction": np.array([[9.0, 1], [6, 4], [2, 8]]),
        "network_rawPrediction": np.column_stack([[1.0, 0, 1], logits]),
    }
    rows = [*zip([0, 0, 1], *(map(Vectors.dense, values) for values in columns.values()), strict=True)]
    return spark.createDataFrame([*rows, (0, None, None, None, None)], ["label", *columns]).coalesce(1)


@pytest.mark.parametrize("column", ["rawPrediction", "renamed", "forest_rawPrediction"])
def test_raw_predictions_that_are_no_logits_are_refused(raw_predictions, column):
    with pytest.raises(se.InputError, match="'probability'"):
        evaluate(raw_predictions, LOGITS, y_score=column)


def test_raw_predictions_that_are_logits_give_their_loss(raw_predictions):
    report = evaluate(raw_predictions, LOGITS, y_score="network_rawPrediction").compute()
    assert report["log_loss"] == pytest.approx(log_loss([0, 0, 1], expit([-2, 0.5, 1])))


def test_only_the_named_columns_are_read(frame):
    trap = frame.withColumn("trap", functions.raise_error(functions.col("query")))
    assert evaluate(trap, se.BinaryEvaluator()).compute()["count"] == frame.count()


def test_a_null_gives_our_own_message(frame):
    gaps = frame.withColumn("p", functions.when(frame.score < 0.9, frame.score))
    with pytest.raises(se.InputError, match=r"^In column 'p', a value is nan, which is a missing value"):
        evaluate(gaps, se.BinaryEvaluator(), y_score="p")


def test_the_min_denominator_is_that_of_spark(spark):
    ranked, relevant = [[1, 2, 3, 4, 5], [1, 2, 3], [1]], [[1, 3, 4, 5], [2, 9], []]
    theirs = RankingMetrics(spark.sparkContext.parallelize(list(zip(ranked, relevant, strict=True))))
    ours = se.RankingEvaluator(k=3, empty_queries="zero")
    ours.update_lists(relevant, ranked)
    assert ours.compute()["map_at_3"] == pytest.approx(theirs.meanAveragePrecisionAt(3))


def test_windows_and_slices_go_through(frame):
    assert_monitored_as_in_one_process(evaluate(frame.repartition(3), MONITOR, time="when", by="guess"))


def test_the_guides_example_prints_what_it_shows(spark, capsys):
    exec((example := example_in("many-workers.md", "integrations.spark")).code, {"spark": spark})
    assert capsys.readouterr().out == example.output


@pytest.mark.parametrize("recipe", ["spark.read.", "foreachBatch"])
def test_the_recipes_fill_a_monitor_once(spark, tmp_path, recipe):
    run_recipe(recipe, tmp_path, spark=spark)


def test_the_examples_of_an_earlier_release_still_run(spark, tmp_path, capsys):
    run_recipe("foreachBatch", tmp_path, RELEASED, spark=spark)
    frame = spark.createDataFrame([(0, 0.1), (0, 0.6), (1, 0.4), (1, 0.9)], ["clicked", "probability"])
    exec(example_in("many-workers.md", "integrations.spark", RELEASED).code, {"se": se, "frame": frame})
    assert re.search(r"roc_auc +0\.75", capsys.readouterr().out)


def test_a_large_state_travels_in_pieces(spark):
    rows = spark.range(1_500_000, numPartitions=3).select(
        (functions.col("id") % 2).alias("label"), functions.rand(0).alias("score")
    )
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "50000")
    try:
        found = evaluate(rows, se.BinaryEvaluator(exact=True))
    finally:
        spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "1000")
    assert len(found.to_bytes()) > 2 * integration._PIECE_BYTES
    assert found.compute()["roc_auc"] == pytest.approx(roc_auc_score(*rows.toArrow().columns), abs=1e-12)


def test_a_streams_folder_gives_the_files_that_its_log_lists(spark, tmp_path):
    spark.range(8).selectExpr("id % 2 as label", "id / 9 as score").write.parquet(
        rows := str(tmp_path / "in")
    )
    stream = spark.readStream.schema("label long, score double").parquet(rows).writeStream
    stream = stream.option("checkpointLocation", str(tmp_path / "checkpoint")).trigger(availableNow=True)
    stream.start(str(out := tmp_path / "out")).awaitTermination()
    for log in (out / "_spark_metadata", tmp_path / "checkpoint" / "commits"):  # As a crash leaves them.
        for path in log.iterdir():
            path.unlink()
    stream.start(str(out)).awaitTermination()
    assert files.evaluate(out, se.LogLoss()).compute()["count"] == spark.read.parquet(str(out)).count() == 8
    parts = [*out.glob("part*")]
    assert sum(files.evaluate(part, se.LogLoss()).compute()["count"] for part in parts) == 16
    with pytest.raises(se.InputError, match="does not list"):
        files.evaluate(parts, se.LogLoss())


def test_sparks_timestamps_are_instants_on_both_routes(spark, tmp_path):
    rows = spark.sql("select 1 as label, 0.5d as score, timestamp'2025-07-01 00:30:00Z' as at")
    rows.write.parquet(path := str(tmp_path / "rows"))
    template = se.Windowed(se.LogLoss(), "1h", None, naive_timezone="Europe/Berlin")
    for found in (files.evaluate(path, template, time="at"), evaluate(rows, template, time="at")):
        assert [start.isoformat() for start, _, _ in found.history()] == ["2025-07-01T00:00:00+00:00"]


@pytest.mark.parametrize(("kind", "options"), [("json", {}), ("csv", {"escape_char": "\\"})])
def test_sparks_text_files_read_whole(spark, tmp_path, kind, options):
    """One part is empty, and in another every value of a column is null."""
    texts = """case id when 4 then 'a "b, c"' when 5 then 'd' end as g"""
    rows = spark.range(2, 6, numPartitions=2).selectExpr("id % 2 as label", "id / 9 as score", texts)
    rows = spark.range(1).selectExpr("id", "0d", "''").where("rand() > 2").toDF(*rows.columns).union(rows)
    rows.write.save(str(tmp_path / "rows"), kind, compression="gzip", header=True)
    rows.where("false").write.save(str(tmp_path / "rows"), kind, "append", compression="gzip")
    report = files.evaluate(tmp_path / "rows", se.Sliced(se.LogLoss()), by="g", **options).compute()
    assert {value: of_slice["count"] for (_, value), of_slice in report.items()} == {
        None: 2,
        'a "b, c"': 1,
        "d": 1,
    }


def test_entities_and_collections_equal_one_process(spark, tmp_path):
    SENTENCES.to_parquet(path := str(tmp_path / "sentences.parquet"))
    found = evaluate(spark.read.parquet(path).repartition(3), HEADS, **COLUMNS_OF_HEADS)
    assert_heads_are_as_in_one_process(found)
