"""Inputs at URLs, and Delta tables. Every server is on loopback, and is started here."""

import functools
import http.server
import json
import os
import shutil
import struct
import threading
import traceback

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

import streameval as se
from streameval import files
from tests import s3
from tests.running import invoke

SCORED = {"label": "y", "score": "p"}
FLAGS = "--label", "y", "--score", "p"
pytestmark = pytest.mark.xdist_group("remote")  # So that the S3 server starts once.


def scored(size=200, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, size)
    columns = {"id": seed * size + np.arange(size), "y": y, "p": 0.2 * y + 0.8 * random.random(size)}
    return pd.DataFrame(columns | {"country": random.choice(["DE", "FR"], size)})


def assert_holds(report, rows):
    expected = len(rows), metrics.log_loss(rows.y, rows.p)
    assert (report["count"], report["log_loss"]) == pytest.approx(expected)


@pytest.fixture
def memory():
    """Gives a function that puts bytes at a URL of fsspec's file system in memory."""
    system = fsspec.filesystem("memory")
    system.mkdir("/top")
    yield lambda name, data: system.pipe(f"/top/{name}", data if isinstance(data, bytes) else data.encode())
    system.rm("/top", recursive=True)


@pytest.fixture(scope="module")
def s3_endpoint(tmp_path_factory):
    pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("install SeaweedFS")
    with s3.running_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def upload(s3_endpoint, monkeypatch, tmp_path):
    """Points clients at the server. Gives a function that copies the temporary folder to s3://models."""
    for name in [*os.environ]:
        if name.upper().startswith("AWS_") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name, value in s3.client_environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    settings = {"key": s3.KEY, "secret": s3.SECRET, "endpoint_url": s3_endpoint, "skip_instance_cache": True}
    system = fsspec.filesystem("s3", **settings)
    system.makedirs("models", exist_ok=True)
    return lambda: system.pipe(
        {
            f"models/{path.relative_to(tmp_path)}": path.read_bytes()
            for path in tmp_path.rglob("*")
            if path.is_file()
        }
    )


@pytest.fixture
def website(tmp_path):
    """Serves the temporary folder with Python's own server, which cannot send ranges. Gives its address."""
    pytest.importorskip("aiohttp")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def deltalake():
    return pytest.importorskip("deltalake")


def test_a_parquet_folder_is_read_from_an_s3_server(upload, tmp_path):
    rows = scored(100_000)
    rows.to_parquet(tmp_path / "run", partition_cols=["country"], row_group_size=20_000)
    (tmp_path / "run/_SUCCESS").touch()
    upload()
    result = se.evaluate("s3://models/run", by="country", **SCORED)
    assert_holds(result.overall, rows)
    assert_holds(result.slices["country", "DE"], rows[rows.country == "DE"])

    scored(10, 1).drop(columns="country").to_parquet(tmp_path / "run/country=DE/late.parquet")
    upload()
    printed = invoke("evaluate", *FLAGS, "s3://models/run/", "--json")
    assert json.loads(printed.stdout)["metrics"]["count"] == 100_010


def test_labels_on_an_s3_server_are_joined_and_errors_name_their_url(upload, tmp_path):
    rows = scored()
    rows[["id", "y"]].to_csv(tmp_path / "labels.csv.gz", index=False)
    upload()
    options = {"labels": "s3://models/labels.csv.gz", "id": "id"} | SCORED
    assert_holds(se.evaluate(rows[["id", "p"]][::-1], **options).overall, rows)
    with pytest.raises(se.InputError, match=r"The first is in 's3://models/labels\.csv\.gz', line 2\."):
        se.evaluate(rows[["id", "p"]][1:], **options)


def test_an_s3_server_that_refuses_is_an_error_with_the_reason(upload, tmp_path, monkeypatch):
    assert "it does not exist" in invoke("evaluate", "s3://models/absent", *FLAGS, status=2).stderr
    scored().to_csv(tmp_path / "a.csv")
    upload()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy")
    error = invoke("evaluate", "s3://models/a.csv", *FLAGS, status=2).stderr
    assert error.startswith("Error: 's3://models/a.csv' cannot be read: Forbidden.")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet"])
def test_a_file_is_read_from_a_web_server_and_no_output_shows_its_secrets(website, tmp_path, name):
    rows = scored()
    (rows.to_parquet if name == "a.parquet" else rows.to_csv)(tmp_path / name)
    url = f"http://ann:hunter2@{website}/{name}?signature=hunter2"
    result = se.evaluate(url, **SCORED)
    assert_holds(result.overall, rows)
    assert_holds(se.evaluate(rows[["id", "p"]], labels=url, id="id", **SCORED).overall, rows)
    assert name in result.source
    assert "hunter2" not in result.source + result.to_json()
    for bad_url, columns in ((url, "z"), (url.replace(name, "absent"), "p")):
        with pytest.raises(se.InputError, match=rf"'http://\*\*\*@{website}/a") as caught:
            files.evaluate(bad_url, se.BinaryEvaluator(), "y", columns)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "arguments",
    [
        "evaluate URL --label y --score p",
        "evaluate - --labels URL --id id --label y --score p",
        "compare URL URL --id id --label y --score p",
        "drift URL URL --score p",
        "trec URL URL",
        "merge URL",
    ],
)
@pytest.mark.parametrize("url", ["memory://ann:hun@ter/2@top/a.csv", "unknown://ann:hunter2@top/a.csv"])
def test_no_error_shows_the_password_of_a_url(arguments, url):
    error = invoke(*arguments.replace("URL", url).split(), status=2).stderr
    assert "hun" not in error
    assert "ter" not in error.replace("after", "")


def test_a_remote_folder_has_the_rules_of_a_local_one(memory):
    first, second = scored(), scored(seed=1)
    memory("run/day=1/a.csv", first.to_csv())
    memory("run/day=2/b.parquet", second.to_parquet())
    memory("run/day=2/.b.parquet.crc", "checksum")
    memory("run/day=2/empty.parquet", "")
    assert_holds(se.evaluate("memory://top/run", by="day", **SCORED).slices["day", 2], second)
    assert_holds(se.evaluate("memory://top/run/*/*.csv", **SCORED).overall, first)
    with pytest.raises(se.InputError, match=r"'memory://top/run/day=1/a\.csv' is given twice"):
        se.evaluate(["memory://top/run", "memory://top/run/day=1/a.csv"], **SCORED)
    memory("run/_spark_metadata/0", 'v1\n{"path": "s3://elsewhere/b.parquet"}')
    assert_holds(se.evaluate("memory://top/run", **SCORED).overall, second)
    memory("run/_temporary/0/c.csv", "y,p\n")
    with pytest.raises(se.InputError, match="'memory://top/run' still holds '_temporary"):
        se.evaluate("memory://top/run/day=1", **SCORED)


@pytest.mark.parametrize("marker", ["_delta_log/0.json", "metadata/1.metadata.json"])
@pytest.mark.parametrize("url", ["memory://top/table/data", "memory://top/table/data/*.parquet"])
def test_the_files_of_a_remote_table_that_keeps_deleted_rows_are_refused(memory, marker, url):
    for seed in range(2):
        memory(f"table/data/{seed}.parquet", scored(5, seed).to_parquet())
    memory(f"table/{marker}", "{}")
    with pytest.raises(se.InputError, match=r"'memory://top/table' is an? \w+ table"):
        se.evaluate(url, **SCORED)


def test_trec_and_drift_take_urls_and_a_monitor_refuses_them(memory, tmp_path):
    memory("qrels", "q 0 a 1\n")
    memory("run", "q Q0 b 1 0.9 x\nq Q0 a 2 0.1 x\n")
    printed = invoke("trec", "memory://top/qrels", "memory://top/run", "--json")
    assert json.loads(printed.stdout)["metrics"]["mrr"] == 0.5
    memory("a.csv", scored().to_csv())
    scored().to_csv(tmp_path / "b.csv")
    printed = invoke("drift", "memory://top/a.csv", (tmp_path / "b.csv").as_uri(), "--score", "p", "--json")
    assert json.loads(printed.stdout)["metrics"]["psi"] == 0
    invoke("monitor", "init", tmp_path / "m.db", *FLAGS, "--time", "id")
    printed = invoke("monitor", "ingest", tmp_path / "m.db", "memory://top/a.csv", status=2)
    assert "takes local files" in printed.stderr


def write_and_delete(deltalake, location):
    """Write a table in two commits, delete some of its rows, and return the others."""
    rows = pd.concat([scored(), scored(seed=1)])
    for half in (rows[:200], rows[200:]):
        deltalake.write_deltalake(location, pa.table(half), mode="append", partition_by=["country"])
    deltalake.DeltaTable(location).delete("p > 0.7")
    return rows[rows.p <= 0.7]


def test_a_delta_table_with_deleted_rows_gives_only_its_current_rows(deltalake, tmp_path):
    current = write_and_delete(deltalake, tmp_path)
    assert sum(len(pd.read_parquet(path)) for path in tmp_path.glob("country=*/*.parquet")) > 400
    result = se.evaluate(tmp_path, by="country", intervals=True, **SCORED)
    assert_holds(result.overall, current)
    assert_holds(result.slices["country", "FR"], current[current.country == "FR"])
    assert result.to_json() == se.evaluate(tmp_path, by="country", intervals=True, **SCORED).to_json()
    assert_holds(se.evaluate(current[["id", "p"]], labels=tmp_path, id="id", **SCORED).overall, current)
    assert_holds(se.evaluate(deltalake.DeltaTable(tmp_path, version=0), **SCORED).overall, scored())


def test_a_delta_table_is_read_from_an_s3_server(deltalake, upload, tmp_path):
    current = write_and_delete(deltalake, tmp_path / "table")
    upload()
    assert_holds(se.evaluate("s3://models/table", **SCORED).overall, current)


def test_rows_that_a_deletion_vector_marks_are_left_out(deltalake, tmp_path):
    rows, deleted = scored(20), [0, 3, 19]
    settings = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path, pa.table(rows), configuration=settings)
    # deltalake cannot write such a vector, so this follows Delta's protocol: one Roaring bitmap, in Z85.
    bitmap = struct.pack("<IQIIIHHI3H2x", 1681511377, 1, 0, 12346, 1, 0, len(deleted) - 1, 16, *deleted)
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    text = "".join(
        digits[word // 85**at % 85] for (word,) in struct.iter_unpack(">I", bitmap) for at in range(4, -1, -1)
    )
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap) - 2, "cardinality": 3}
    (log,) = tmp_path.glob("_delta_log/*.json")
    (added,) = (action["add"] for action in map(json.loads, log.read_text().splitlines()) if "add" in action)
    actions = (
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    )
    log.with_stem(f"{1:020}").write_text("\n".join(map(json.dumps, actions)))
    assert_holds(se.evaluate(tmp_path, **SCORED).overall, rows.drop(deleted))


def test_a_delta_table_that_has_lost_a_file_is_refused(deltalake, tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table(scored()), partition_by=["country"])
    shutil.rmtree(tmp_path / "country=FR")
    assert "is a Delta table that cannot be read" in invoke("evaluate", tmp_path, *FLAGS, status=2).stderr
