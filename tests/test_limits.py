"""Large or odd input, in a process of its own with a cap on memory and time."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")

CAPPED = """
import resource, tracemalloc, numpy as np, streameval as se
{imports}
held = 1024 * int(open("/proc/self/status").read().split("VmSize:")[1].split()[0])
resource.setrlimit(resource.RLIMIT_AS, (held + 1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
random = np.random.default_rng(0)
try:
    {code}
except se.InputError as error:
    print(error)
"""


def capped(*lines, imports=""):
    code = CAPPED.format(imports=imports, code="\n    ".join(lines))
    # Each thread reserves address space.
    env = os.environ | {
        "POLARS_MAX_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
    }
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, env=env
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_too_many_sliding_windows_are_refused():
    said = capped(
        'windowed = se.Windowed(se.BinaryEvaluator(), "1d", None, step="1s")',
        "windowed.update([0, 1], [0.1, 0.2], time=[1, 2])",
        'print(windowed.compute(at=3)["count"])',
        "windowed.history()",
    )
    assert said.startswith("2\nThese rows lie in 86,401 windows, and the limit for 2 panes is 50,200.\nUse a")


def test_too_large_a_matrix_is_refused_and_the_report_still_works():
    said = capped(
        "matrix = se.ConfusionMatrix()",
        "matrix.update(np.arange(100_000), np.arange(100_000))",
        'print(matrix.compute()["accuracy"])',
        "matrix.confusion_matrix()",
    )
    assert said.startswith(
        "1.0\nA matrix of 100,000 classes would take 80 GB, and the limit is 32,768 classes."
    )


def test_one_long_text_does_not_pad_the_others():
    said = capped(
        'texts, scores = ["a"] * 200_000 + ["x" * 20_000], random.random(200_001)',
        "for own in (texts, [1, *texts[1:]], [*zip(texts)], pl.Series(texts), pa.array(texts)):",
        '    print(len(se.Sliced(se.LogLoss()).step(scores < 0.5, scores, by={"ua": own})), end=" ")',
        'print(se.ConfusionMatrix().step(texts, texts)["count"])',
        'se.ConfusionMatrix().update([["a"], texts], texts)',
        imports="import polars as pl, pyarrow as pa",
    )
    assert said.startswith("2 3 2 2 2 200001\ny_true cannot be read as an array: its rows differ in length.")


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_a_long_value_in_parquet_is_not_written_out_for_every_row_at_once(tmp_path, use_dictionary):
    rows = np.arange(25_000)  # Their text would take 250 MB.
    texts = pa.DictionaryArray.from_arrays(np.minimum(rows, 1).astype(np.int32), ["a", "x" * 10_000])
    table = pa.table({"y": rows % 2, "p": rows / len(rows), "ua": texts})
    pq.write_table(table, tmp_path / "f.parquet", store_schema=False, use_dictionary=use_dictionary)
    said = capped(
        f"sliced, path = se.Sliced(se.LogLoss()), {str(tmp_path / 'f.parquet')!r}",
        'sliced = files.evaluate(path, sliced, y_true="y", y_score="p", by="ua")',
        'print(*[own["count"] for own in sliced.compute().values()], end=" ")',
        "print(pa.default_memory_pool().max_memory() < 150e6)",
        imports="import pyarrow as pa; from streameval import files",
    )
    assert said == "1 24999 True"


def test_many_panes_take_little_memory():
    said = capped(
        'windowed, scores = se.Windowed(se.BinaryEvaluator(), "1m", None), random.random(20_000)',
        "windowed.update(scores < 0.3, scores, time=60 * np.arange(20_000))",
        "print(len(windowed.history()), windowed.nbytes < 2e6)",
    )
    assert said == "20000 True"


def test_a_matrix_of_many_cells_peaks_at_three_times_its_state():
    said = capped(
        "matrix, labels = se.ConfusionMatrix(), random.integers(0, 5000, (30, 2, 65_536))",
        "tracemalloc.start()",
        "for batch in labels: matrix.update(*batch)",
        'print(matrix.compute()["count"], tracemalloc.get_traced_memory()[1] < 3.5 * matrix.nbytes)',
    )
    assert said == f"{30 * 65_536} True"


def test_spilling_slices_share_their_files():
    said = capped(
        "sliced, free = (se.Sliced(se.ScoreBuffer(max_memory=own)) for own in (2000, None))",
        "for _ in range(12):",
        '    batch, by = (random.random(30_000) < 0.3, random.random(30_000)), {"g": np.arange(30_000) % 40}',
        "    for own in (sliced, free): own.update(*batch, by=by), own.copy()",
        "print(sliced.compute() == free.compute(), sliced.nbytes < 10**5)",
    )
    assert said == "True True"


def test_running_out_of_files_says_so():
    said = capped(
        "resource.setrlimit(resource.RLIMIT_NOFILE, (8, 8))",
        "try: se.ScoreBuffer(max_memory=2000).update(np.arange(10**5) % 2, random.random(10**5))",
        "except OSError as error: print(error)",
    )
    assert said.endswith("raise the limit on open files (ulimit -n), and repeat it.")
