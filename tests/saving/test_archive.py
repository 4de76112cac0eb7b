"""The file format is plain NumPy, and a damaged or inconsistent file is refused."""

import gc
import io
import json
import random
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import settings

import streameval as se
from streameval.saving.encoding import PoolReader
from tests.golden.recipes import RECIPES, cook


def members_of(name):
    with zipfile.ZipFile(io.BytesIO(cook(name).to_bytes())) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for member, data in members.items():
            archive.writestr(member, data)
    return stream.getvalue()


def changed_pool(header, target, pool, change):
    """Return the pool's bytes with `change` applied to the array of the entry `target`. Update the header."""

    def entries(node):
        if isinstance(node, dict) and "$pooled" in node:
            return [node]
        if isinstance(node, dict):
            node = list(node.values())
        return [entry for child in node for entry in entries(child)] if isinstance(node, list) else []

    reader, arrays = PoolReader(pool), []
    for entry in entries(header):
        array = reader.take(entry["$pooled"])
        arrays.append(change(array) if entry is target else array)
        entry["$pooled"] = [arrays[-1].dtype.name, *arrays[-1].shape]
    return np.frombuffer(b"".join(array.tobytes() for array in arrays), np.uint8)


def altered(name, path, change):
    """Return a file with valid checksums, in which the header entry or array at `path` has been changed."""
    members = members_of(name)
    node = header = json.loads(members["header.json"])
    *parents, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    for step in parents:
        node = node[step]
    if callable(change) and "$pooled" in node[last]:
        stream = io.BytesIO()
        np.save(stream, changed_pool(header, node[last], np.load(io.BytesIO(members["pool.npy"])), change))
        members["pool.npy"] = stream.getvalue()
    elif callable(change):
        member, stream = f"{node[last]['$array']}.npy", io.BytesIO()
        np.save(stream, change(np.load(io.BytesIO(members[member]))))
        members[member] = stream.getvalue()
    else:
        node[last] = change
    return zipped(members | {"header.json": json.dumps(header)})


def test_the_format_is_a_zip_that_numpy_can_read_without_pickle():
    with np.load(io.BytesIO(cook("binary").to_bytes()), allow_pickle=False) as archive:
        header = json.loads(archive["header.json"], parse_constant=pytest.fail)
        matrix = archive[str(header["state"]["outcomes"]["sums"]["$array"])]
    assert (header["version"], header["kind"], header["settings"]["max_bins"]) == (
        3,
        "BinaryEvaluator",
        65536,
    )
    assert matrix.tolist() == cook("binary").confusion_matrix().tolist()


@pytest.mark.parametrize("name", RECIPES)
def test_cut_off_or_bit_flipped_files_are_refused_or_read_true(name, tmp_path):
    whole, chance, path = cook(name).to_bytes(), random.Random(name), tmp_path / "state"
    refused, attempts = 0, 20 * settings().max_examples
    for attempt in range(attempts):
        data = bytearray(whole)
        if attempt % 4 == 0:
            del data[chance.randrange(len(data)) :]
        else:
            for _ in range(attempt % 4):
                data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        path.write_bytes(data)
        try:
            loaded = se.load(path) if attempt % 5 else se.from_bytes(data)
        except se.FormatError:
            refused += 1
        else:
            assert loaded.to_bytes() == whole
    assert refused > 0.7 * attempts


@pytest.mark.parametrize(
    ("name", "path", "change", "message"),
    [
        ("binary", "version", 4, "format version 4.*\nUpgrade"),
        ("binary", "format", "other", "foreign"),
        ("binary", "kind", "os.system", "unknown here"),
        ("binary", "settings.novelty", 1, "newer release"),
        ("binary", "settings.max_bins", 3, "miscounted"),
        ("binary", "settings.threshold", "high", "threshold"),
        ("binary", "state.count", -1, "out of range"),
        ("binary", "state.count", 1.5, "malformed"),
        ("binary", "state.weight", 61.0, "do not add up"),
        ("binary", "state.labels", [7], "labels do not fit"),
        ("binary", "state.losses", None, "does not mention"),
        ("binary", "state.bins.shift", 55, "disagree with its shift"),
        ("binary", "state.bins.shift", 64, "out of range"),
        ("binary", "state.bins.lowest", lambda a: a[::-1], "out of order"),
        ("binary", "state.bins.highest", lambda a: a * np.nan, "out of order"),
        ("binary", "state.bins.positive", lambda a: a[1:], "miscounted"),
        ("binary", "state.bins.positive", lambda a: -a, "negative"),
        ("binary", "state.bins.positive", lambda a: a.astype(int), "malformed"),
        ("binary", "state.bins.positive", lambda a: a.astype(object), "not plain numbers"),
        ("binary", "state.outcomes.sums", lambda a: a.ravel(), "malformed"),
        ("binary", "state.losses.log_loss", lambda a: -a, "losses are negative"),
        ("binary", "state.calibration.probability", lambda a: a + 1, "out of range"),
        ("buffer", "state.runs.positive.0.scores", lambda a: a[::-1], "unsorted"),
        ("buffer", "state.runs.positive.0.scores", lambda a: a[1:], "do not add up"),
        ("binary-named", "state.runs.positive.0.weights", lambda a: a[1:], "weights are malformed"),
        ("multiclass", "state.cells.truth", lambda a: a + 1, "no label"),
        ("multiclass", "state.top_k.sums", lambda a: a * 2, "do not add up"),
        ("sliced-classes", "state.sheets.0.rows.truth", {"$pooled": ["float64", 10**9]}, "past its pool"),
        ("sliced-classes", "state.sheets.0.rows.truth", {"$pooled": ["object", 1]}, "not plain numbers"),
        ("sliced-classes", "state.sheets.0.rows.truth", {"$pooled": ["float64", 0]}, "does not mention"),
        ("sliced-classes", "state.sheets.0.rows.truth", lambda a: a + 1, "rows do not fit"),
        ("sliced-classes", "state.sheets.0.rows.truth", lambda a: a[1:], "miscounted"),
        ("sliced-classes", "state.sheets.0.rows.prediction", lambda a: a[:, 1:], "rows do not fit"),
        ("sliced-classes", "state.sheets.0.rows.prediction", lambda a: a * np.nan, "rows do not fit"),
        ("sliced-classes", "state.sheets.0.weight", lambda a: a + 1, "do not add up"),
        ("sliced-numbers", "state.sheets.0.rows.weights", lambda a: -a, "weights are malformed"),
        ("sliced-numbers", "state.sheets.0.rows.prediction", lambda a: a + np.inf, "rows do not fit"),
        ("sliced-numbers", "state.sheets.0.states.0.count", 0, "weight but no rows"),
        ("sliced-numbers", "state.sheets.0.weight", lambda a: a + np.arange(2), "miscounted"),
        ("sliced", "state.slices.3.1", 0.5, "slice is malformed"),
        ("sliced", "state.slices.0.1", "zebra", "out of order"),
        ("sliced", "state.slices", [], "miscounted"),
        ("sliced", "state.sheets.0.labels", ["a"], "labels do not fit"),
        ("sliced", "state.sheets.0.counted", lambda a: -a, "out of range"),
        ("sliced", "state.sheets.0.weight", lambda a: a + 1, "do not add up"),
        ("sliced", "state.sheets.0.large", lambda a: ~a, "do not add up"),
        ("sliced", "state.sheets.0.skipped", lambda a: a[1:], "malformed"),
        ("sliced", "state.sheets.0.positive.sizes", lambda a: a + 1, "miscounted"),
        ("sliced", "state.sheets.0.positive.scores", lambda a: a * np.nan, "unsorted"),
        ("sliced-adaptive", "state.sheets.0.bins.sizes", lambda a: a[::-1] + 1, "miscounted"),
        ("sliced-adaptive", "state.sheets.0.bins.lowest", lambda a: a[::-1], "out of order"),
        ("sliced-adaptive", "state.sheets.0.bins.positive", lambda a: a.astype(int), "malformed"),
        ("adaptive", "state.bins.trees.0.cell", 1, "no group"),
        ("adaptive", "state.bins.trees.0.lowest", lambda a: a + 1, "tree is malformed"),
        ("adaptive", "state.bins.trees.0.positive", lambda a: 2 * a, "do not add up"),
        ("compared-grouped", "state.distinct.0.keys", lambda a: a[::-1], "distinct rows are malformed"),
        ("compared-grouped", "state.distinct.0.weights", lambda a: -a, "distinct rows are malformed"),
        ("compared-grouped", "state.distinct.0.shift", 31, "out of range"),
        ("compared-grouped", "state.disagreements.0.counts", lambda a: -a, "disagreements are malformed"),
        ("windowed", "state.first", 99, "pane is malformed"),
        ("rolling", "settings.window", 2, "events are malformed"),
        ("joiner", "state.tallies.pending", 99, "disagree"),
        ("multiclass", "settings.classes", 4, "classes are miscounted"),
        ("multilabel", "state.label_outcomes.sums", lambda a: a[1:], "malformed"),
        ("matrix", "state.cells.truth", lambda a: a + 1, "no label"),
        ("matrix", "state.cells.truth", lambda a: a - 1, "out of range"),
        ("matrix", "state.cells.truth", lambda a: a[::-1], "out of order"),
        ("matrix", "state.labels", ["a", "a", "b"], "labels do not fit"),
        ("matrix-binary", "settings.classes", 10**12, "classes"),
    ],
)
def test_inconsistent_state_is_refused_even_with_valid_checksums(name, path, change, message):
    with pytest.raises(se.FormatError, match=message):
        se.from_bytes(altered(name, path, change))


def test_claimed_sizes_are_checked_before_memory_is_taken():
    members, stream = members_of("buffer"), io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**9,)})
    oversized = bytearray(zipped(members))
    at = oversized.rindex(b"PK\x01\x02") + 24  # The last member's size, in the directory.
    oversized[at : at + 4] = (2**31).to_bytes(4, "little")
    files = [
        zipped(members | {"0.npy": stream.getvalue()}),
        zipped(members | {"0.npy": bytes(20_000_000)}, zipfile.ZIP_DEFLATED),
        oversized,
    ]
    tracemalloc.start()
    try:
        for data in files:
            with pytest.raises(se.FormatError):
                se.from_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "data", [b"", b"label,score\n", "text", zipped({}), zipped({"header.json": "[" * 10**5})], ids=range(5)
)
def test_other_data_is_refused(data):
    with pytest.raises(se.FormatError, match="not whole streameval state"):
        se.from_bytes(data)


def test_saving_and_loading_run_no_finaliser_that_could_drop_a_ctrl_c():
    ev, called, previous = se.BinaryEvaluator(), set(), sys.getprofile()
    ev.update([0, 1], [0.1, 0.9])
    gc.collect()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_name))
    try:
        se.from_bytes(ev.to_bytes())
    finally:
        sys.setprofile(previous)
    assert "writestr" in called
    assert "__del__" not in called
