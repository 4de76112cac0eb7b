import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import streameval as se
from tests.checks import assert_close, filled, model_scores, sigmoid

ROW = np.arange(600)
LABELS, LOGITS = model_scores(len(ROW))
SCORES, COUNTRY = sigmoid(LOGITS), np.array(["DE", "FR", "JP"])[ROW % 3]
THREE = np.transpose([SCORES / 2, SCORES / 2, 1 - SCORES])


class Picky(se.Accumulator):
    """Refuses by its state, so a slice can refuse what the whole accepts."""

    def __init__(self):
        super().__init__()
        self.total = 0

    def update(self, amounts):
        if self.total + sum(amounts) < 0:
            raise se.InputError("Overdrawn.")
        self.total += int(sum(amounts))

    def _merge(self, other):
        self.total += other.total

    def compute(self):
        return self.total


def sliced(template, *batch, **named):
    accumulator = se.Sliced(template)
    accumulator.update(*batch, **named)
    return accumulator


def test_slices_may_disagree_with_the_whole():
    result = sliced(
        se.BinaryEvaluator(), [0, 1, 0, 1], [0.1, 0.2, 0.9, 0.8], by={"g": list("AABB")}
    ).compute()
    assert [report["roc_auc"] for report in (*result.values(), result.overall)] == [1, 0, 0.5]


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_each_slice_matches_scikit_learn(container):
    by = {"country": container(COUNTRY.tolist()), "late": container((ROW > 400).tolist())}
    result = sliced(se.BinaryEvaluator(), LABELS, SCORES, ROW % 4, by=by).compute()
    assert repr(list(result)[2:]) == "[('country', 'JP'), ('late', False), ('late', True)]"
    for (column, value), report in result.items():
        rows = (COUNTRY if column == "country" else ROW > 400) == value
        expected = roc_auc_score(LABELS[rows], SCORES[rows], sample_weight=(ROW % 4)[rows])
        assert report["roc_auc"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("template", "batch"),
    [
        (se.MulticlassEvaluator(3), {"y_true": ROW // 7 % 3, "y_score": THREE}),
        (se.MultilabelEvaluator(3), {"y_true": THREE[::-1] > 0.3, "y_score": THREE}),
        (se.RankingEvaluator(), {"y_true": LABELS, "y_score": SCORES, "query_id": ROW // 30}),
        (se.RankingEvaluator(), {"y_true": scipy.sparse.csr_array(THREE[::-1] > 0.3), "y_score": THREE}),
        (se.ScoreDistribution(), {"y_score": SCORES}),
        (se.RollingAUC(50), {"y_true": LABELS, "y_score": SCORES}),
        (se.BinaryEvaluator(exact=True, max_memory=500), {"y_true": LABELS, "y_score": SCORES}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_wraps_every_kind(template, batch):
    restored = pickle.loads(pickle.dumps(sliced(template, **batch, by={"country": COUNTRY})))
    alone = template.fresh()
    alone.update(**{name: column[np.flatnonzero(COUNTRY == "FR")] for name, column in batch.items()})
    assert_close(restored.compute()["country", "FR"], alone.compute())


def test_single_events_equal_a_batch_and_reads_on_the_way_stay_as_they_were():
    events, early = se.Sliced(se.BinaryEvaluator()), None
    for at, (label, score, country) in enumerate(zip(LABELS.tolist(), SCORES.tolist(), COUNTRY, strict=True)):
        events.update(label, score, by={"country": country})
        early = events.copy() if at == 99 else early
    whole = sliced(se.BinaryEvaluator(), LABELS, SCORES, by={"country": COUNTRY})
    assert_close(events.compute().to_dict(), whole.compute().to_dict())
    assert early.compute().overall["count"] == 100


def test_every_missing_value_is_one_slice_and_names_never_clash():
    values = [None, np.nan, pd.NA, 1, "1", "(missing)", "a/b\x1b", ""]
    result = sliced(se.LogLoss(), [1] * 8, [0.5] * 8, by={"v": values}).compute()
    assert result["v", None]["count"] == 3
    assert sum(count for key, count in json.loads(result.to_json()).items() if key.endswith("/count")) == 8
    assert result.to_dict("val_")["val_v/a%2Fb\x1b/count"] == 1
    assert result.to_frame().value.tolist() == [1, "", "(missing)", "1", "a/b\x1b", None]
    assert "\x1b" not in str(result)


@pytest.mark.parametrize(
    ("labels", "by", "message"),
    [
        ([0, 1, 1], {"g": ["a", "b", "c"]}, r"by\['g'\]\[2\] is 'c', one slice more than max_slices \(2\)"),
        ([0, 1, 7], {"g": ["b", "a", "b"]}, r"y_true\[2\] is 7"),
        ([0, 1, 1], {"g": ["a", "b"]}, "2 values, but the batch has 3 rows"),
        ([0, 1, 1], {"g": [1, 0.5, 1]}, r"by\['g'\]\[1\] is 0.5, which is not a slice value"),
        ([0, 1, 1], ["a", "a", "a"], "Pass a dict of columns"),
        ([0, 1, 1], None, "Pass a dict of columns"),
        (1, {"g": ["a", "b", "a"]}, "3 values, but the batch has 1 row\\."),
    ],
)
def test_a_refused_batch_changes_nothing(labels, by, message):
    accumulator = se.Sliced(se.BinaryEvaluator(), max_slices=2)
    accumulator.update(1, 0.5, by={"g": "a"})
    before = accumulator.to_bytes()
    with pytest.raises(se.InputError, match=message):
        accumulator.update(labels, np.full(np.shape(labels), 0.5), by=by)
    assert accumulator.to_bytes() == before


def test_a_refusal_by_one_slice_of_a_users_accumulator_changes_no_other():
    accumulator = sliced(Picky(), [5, 1], by={"g": ["a", "b"]})
    with pytest.raises(se.InputError, match="Overdrawn"):
        accumulator.update([3, -2], by={"g": ["a", "b"]})
    assert se.from_bytes(accumulator.to_bytes()).compute().to_dict() == {
        "result": 6,
        "g/a/result": 5,
        "g/b/result": 1,
    }


def test_a_merge_past_max_slices_or_with_another_template_is_refused():
    one, other = (se.Sliced(se.LogLoss(), max_slices=1) for _ in range(2))
    one.update(1, 0.5, by={"g": "a"})
    other.update(1, 0.5, by={"g": "b"})
    for part in (other, se.Sliced(se.LogLoss(score_type="logit"), max_slices=1)):
        with pytest.raises(se.MergeError):
            one.merge(part)
    assert one.compute().overall["count"] == 1


def test_compute_passes_its_arguments_on_and_a_slice_is_an_accumulator_of_its_own():
    accumulator = sliced(se.BinaryEvaluator(), LABELS, SCORES, by={"country": COUNTRY})
    filled(accumulator.slice("country", "DE"), 1, 0.5)
    alone = filled(se.BinaryEvaluator(), LABELS[::3], SCORES[::3])
    assert accumulator.compute(prevalence=0.01)["country", "DE"] == alone.compute(prevalence=0.01)
    assert accumulator.slice("country", "XX").compute()["count"] == 0


@pytest.mark.parametrize(
    "template", [se.BinaryEvaluator, se.Sliced(se.LogLoss()), se.LabelJoiner(se.LogLoss(), 1)]
)
def test_a_template_that_cannot_work_is_refused(template):
    with pytest.raises(se.InputError, match="template"):
        se.Sliced(template)


@pytest.mark.parametrize(
    "read", [se.Sliced.copy, lambda sliced: sliced + sliced.fresh(), lambda sliced: sliced.slice("g", 3)]
)
def test_batches_over_many_slices_are_all_there_at_any_read(read):
    accumulator, group = se.Sliced(se.BinaryEvaluator()), ROW % 37
    for start in range(0, 600, 50):
        rows = slice(start, start + 50)
        scores = SCORES[rows].copy()
        weights = np.ones(50) if start % 200 == 0 else None
        accumulator.update(
            LABELS[rows], scores, sample_weight=weights, by={"g": group[rows], "c": COUNTRY[rows]}
        )
        scores[:] = 0
    found = read(accumulator)
    found = found.slice("g", 3) if isinstance(found, se.Sliced) else found
    assert_close(found.compute(), filled(se.BinaryEvaluator(), LABELS[3::37], SCORES[3::37]).compute())


def test_a_metric_asked_of_the_slices_points_to_overall():
    with pytest.raises(KeyError, match=r"\.overall"):
        se.Sliced(se.LogLoss()).compute()["log_loss"]


def test_a_slice_of_an_unknown_column_is_refused():
    accumulator = se.Sliced(se.BinaryEvaluator(), cross=True)
    assert accumulator.slice("country", "DE").compute()["count"] == 0  # As in a window without traffic.
    accumulator.update([0, 1], [0.2, 0.8], by={"country": "DE", "os": ["ios", "web"]})
    for key in [("contry", "DE"), (("contry", "os"), ("DE", "ios")), ("DE", "country")]:
        with pytest.raises(se.InputError, match="Pass one of 'country' and 'os'"):
            accumulator.slice(*key)
    assert accumulator.slice("country", "DE").compute()["count"] == 2
    assert accumulator.slice(("country", "os"), ("FR", "ios")).compute()["count"] == 0


def test_a_slice_value_in_the_wrong_type_is_refused():
    accumulator = sliced(se.LogLoss(), [0, 1], [0.2, 0.8], by={"year": 2024, "zip": "10115", "new": True})
    for column, wrong, right in [
        ("year", "2024", 2024),
        ("zip", np.int64(10115), "10115"),
        ("new", "True", True),
    ]:
        with pytest.raises(se.InputError, match=f"Pass {right!r}"):
            accumulator.slice(column, wrong)
        assert accumulator.slice(column, right).compute()["count"] == 2
    assert accumulator.slice("year", "2025").compute()["count"] == 0
