import copy
import json
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import streameval as se
from streameval.report import combine_reports

REPORT = se.Report(
    {"count": np.int64(12345), "auc": np.float64(0.9040351), "tiny": 3e-9, "loss": math.inf, "ks": math.nan},
    bounds={"auc": (0.9039969, 0.9040741), "tiny": (3e-9, 3e-9), "ks": (math.nan, math.nan)},
    notes=["<b>A note</b>."],
)


def test_it_prints_as_a_table_with_bounds_rounded_outward():
    assert str(REPORT).splitlines() == [
        "count    12,345",
        "auc    0.904035  [0.903996, 0.904075]",
        "tiny   3.000e-9  exact",
        "loss        inf",
        "ks          nan",
        "Note: <b>A note</b>.",
    ]


def test_json_is_strict():
    parsed = json.loads(REPORT.to_json(), parse_constant=pytest.fail)
    assert parsed == {"count": 12345, "auc": 0.9040351, "tiny": 3e-9, "loss": None, "ks": None}


def test_to_dict_is_plain_and_takes_a_prefix():
    plain = REPORT.to_dict(prefix="val_")
    assert (type(plain), type(plain["val_count"]), type(plain["val_auc"])) == (dict, int, float)


def test_text_stays_text_in_a_notebook():
    assert "&lt;b&gt;A note" in REPORT._repr_html_()
    assert "<td>0.904035</td>" in REPORT._repr_html_()


@pytest.mark.parametrize(
    "duplicate", [se.Report.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))]
)
def test_copies_keep_bounds_and_notes(duplicate):
    assert str(duplicate(REPORT)) == str(REPORT)


def test_the_core_loads_nothing_but_its_two_dependencies():
    program = (
        "import sys, numpy; before = set(sys.modules); import streameval as se;"
        "e = se.BinaryEvaluator(); e.update([0, 1], [0.1, 0.9]); se.from_bytes(e.to_bytes()).compute();"
        "loaded = {name.split('.')[0] for name in set(sys.modules) - before};"
        "print(*loaded - sys.stdlib_module_names - {'numpy', '_missing_stdlib_info'})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert sorted(loaded) == ["sortedcontainers", "streameval"]


def test_a_threshold_is_printed_in_full():
    assert str(se.Report({"threshold": 0.9999998})) == "threshold  0.9999998"


def test_a_wrong_key_names_the_close_ones():
    with pytest.raises(KeyError, match="closest keys are f1_macro and f1_weighted"):
        se.MulticlassEvaluator(3).compute()["f1"]


def test_to_dict_chooses_keys_and_replaces_or_drops_nan():
    batch = [0, 1], [0.1, 0.2]
    plain = se.BinaryEvaluator().step(*batch)
    assert plain.to_dict("val_", keys=["mcc", "count"], nan=0.0) == {"val_mcc": 0.0, "val_count": 2}
    assert plain.to_dict(keys=["mcc", "count"], nan="drop") == plain.to_dict(keys="count") == {"count": 2}
    sliced = se.Sliced(se.BinaryEvaluator()).step(*batch, by={"g": "a"})
    assert sliced.to_dict("x_", keys=["g/a/mcc"], nan=-1) == {"x_g/a/mcc": -1}
    pair = se.Compared(se.BinaryEvaluator(), ["a", "b"]).step(batch[0], dict.fromkeys("ab", batch[1]))
    assert pair.to_dict(keys=["b/count", "b/mcc"], nan="drop") == {"b/count": 2}
    with pytest.raises(KeyError, match="roc_auc"):
        plain.to_dict(keys=["rocauc"])
    with pytest.raises(se.InputError, match="drop"):
        plain.to_dict(nan="zero")


def test_joined_reports_keep_their_intervals_and_level():
    evaluator = se.Resampled(se.BinaryEvaluator())
    evaluator.update([0, 1, 0, 1] * 100, [0.1, 0.4, 0.6, 0.9] * 100)
    resampled = evaluator.compute(level=0.9)
    whole = combine_reports(REPORT, resampled, se.Report({"other": 1}))
    assert (whole.intervals, "90% interval" in str(whole)) == (resampled.intervals, True)
    assert not combine_reports(REPORT, REPORT).intervals
