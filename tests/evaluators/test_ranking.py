"""The ranking metrics, from each form of input."""

import math
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score

import streameval as se
from tests.brute_force_ranking import ranking_metrics
from tests.checks import assert_close, filled, more_examples

DENOMINATORS = ("min", "relevant", "retrieved")


def by_lists(relevant, ranked, **settings):
    evaluator = se.RankingEvaluator(**settings)
    evaluator.update_lists(relevant, ranked)
    return evaluator.compute()


def random_queries(queries, items, levels=None, seed=0):
    random = np.random.default_rng(seed)
    grades = random.choice(4, (queries, items), p=[0.85, 0.05, 0.05, 0.05])
    grades[:, 0], grades[:, 1] = 1, 0
    scores = random.normal(size=grades.shape) + grades / 2
    return grades, scores if levels is None else np.round(scores * levels)


@pytest.mark.parametrize("denominator", DENOMINATORS)
@more_examples(4)
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1.0, 2.0, 2.0, -math.inf])), max_size=8))
def test_ties_give_the_mean_over_all_their_orders(denominator, items):
    rules = {"k": [1, 2, 3, 5, 20, None], "ap_denominator": denominator, "empty_queries": "zero"}
    report = se.RankingEvaluator(**rules).step([[g for g, _ in items]], [[s for _, s in items]])
    assert_close(report, ranking_metrics([(items, 1)], **rules))


def test_a_tie_of_a_hundred_thousand_items_has_its_closed_form():
    size, relevant, k = 100_000, 30_000, 2000
    grades, scores = np.arange(size)[None] < relevant, np.zeros((1, size))
    report = se.RankingEvaluator(k=[3, k], ap_denominator="retrieved").step(grades, scores)
    miss = math.comb(size - relevant, 3) / math.comb(size, 3)
    assert_close(report, {"hit_rate_at_3": 1 - miss, "precision_at_2000": 0.3, "ndcg_at_2000": 0.3})
    hits = np.random.default_rng(0).random((2000, k)) < 0.3
    sampled = ((hits * hits.cumsum(1) / np.arange(1, k + 1)).sum(1) / hits.sum(1)).mean()
    assert report["map_at_2000"] == pytest.approx(sampled, abs=1e-3)


def test_it_agrees_with_scikit_learn():
    (grades, scores), weights = random_queries(40, 30), np.arange(40) / 7
    report = se.RankingEvaluator().step(grades, scores, weights)
    for key, oracle in [("map", average_precision_score), ("gauc", roc_auc_score)]:
        values = [oracle(y > 0, s) for y, s in zip(grades, scores, strict=True)]
        assert_close(report, {key: np.average(values, weights=weights)})
    tied = np.round(scores)
    expected = {"ndcg": ndcg_score(2**grades - 1, tied), "ndcg_at_5": ndcg_score(2**grades - 1, tied, k=5)}
    assert_close(se.RankingEvaluator(gain="exponential").step(grades, tied), expected)


@pytest.mark.frameworks
def test_the_retrieved_denominator_is_that_of_torchmetrics():
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("torchmetrics.retrieval")
    grades, scores = random_queries(40, 30)
    columns = (torch.tensor(part).ravel() for part in (scores + 10, grades > 0, np.indices(grades.shape)[0]))
    report = se.RankingEvaluator(ap_denominator="retrieved").step(torch.tensor(grades), torch.tensor(scores))
    assert report["map_at_5"] == pytest.approx(peer.RetrievalMAP(top_k=5)(*columns).item(), abs=1e-6)


@pytest.mark.parametrize("levels", [None, 1, 0], ids=["distinct", "tied", "constant"])
@pytest.mark.parametrize("denominator", DENOMINATORS)
def test_every_form_and_shortcut_gives_one_answer(levels, denominator):
    grades, scores = random_queries(60, 1500, levels)
    scores[::3, 5:], scores[:, 7] = -np.inf, -np.inf
    top = se.RankingEvaluator(k=[1, 10], ap_denominator=denominator)
    whole = se.RankingEvaluator(k=[1, 10, None], ap_denominator=denominator).step(grades, scores)
    expected = {key: whole[key] for key in top.compute()}
    for container in (np.asfortranarray, sparse.csr_matrix, sparse.coo_array, sparse.dok_array, pd.DataFrame):
        assert_close(top.fresh().step(container(grades), scores), expected)
    shards = [top.fresh() for _ in range(3)]
    for at, rows in enumerate(np.array_split(np.random.default_rng(1).permutation(grades.size), 30)):
        shards[at % 3].update(grades.flat[rows], scores.flat[rows], query_id=rows // 1500)
    assert_close(se.merge(se.from_bytes(shard.to_bytes()) for shard in shards).compute(), expected)


def test_the_curve_has_the_reports_value_at_every_cutoff():
    batch = *random_queries(30, 12, levels=1), np.arange(30)
    precision, recall, k = filled(se.RankingEvaluator(k=[15]), *batch).pr_curve()
    report = se.RankingEvaluator(k=range(1, 16)).step(*batch)
    assert k.tolist() == list(range(1, 16))
    assert_close(report, {f"precision_at_{at}": value for at, value in zip(k, precision, strict=True)})
    assert_close(report, {f"recall_at_{at}": value for at, value in zip(k, recall, strict=True)})
    with pytest.raises(se.InputError, match="no cut-off"):
        se.RankingEvaluator(k=None).pr_curve()


@pytest.mark.parametrize("levels", [None, 1], ids=["distinct", "tied"])
def test_memory_follows_the_top_of_each_query_and_not_the_rows(levels):
    with_ids, whole, sizes = se.RankingEvaluator(k=10), se.RankingEvaluator(), []
    for seed in range(40):
        grades, scores = random_queries(50, 400, levels, seed)
        with_ids.update(grades, scores, query_id=np.indices(grades.shape)[0])
        whole.update(grades, scores)
        sizes.append((with_ids.nbytes, whole.nbytes))
    assert (np.max(sizes, axis=0) < [2_000_000, 1000]).all()
    assert len(with_ids.to_bytes()) < 25_000


def test_a_query_with_nothing_relevant_is_left_out_or_counts_zero():
    batch = [[1, 0], [0, 0]], [[2, 1], [2, 1]]
    skipped, zero = (se.RankingEvaluator(empty_queries=rule).step(*batch) for rule in ("skip", "zero"))
    assert (skipped["queries"], skipped["map"], zero["queries"], zero["map"]) == (1, 1, 2, 0.5)
    assert skipped.notes == ["Left out: 1 query with no relevant item."]
    assert zero.notes == ["Counted as 0: 1 query with no relevant item."]


@pytest.mark.parametrize(
    "container", [np.array, pl.Series, pa.array, lambda rows: pd.Series(list(map(np.array, rows))), iter]
)
def test_lists_come_in_any_container(container):
    assert by_lists(container([[7, 9], [1, 2]]), container([[9, 9, 7], [3, 4, 5]]))["map"] == pytest.approx(
        5 / 12
    )


@pytest.mark.frameworks
def test_ids_in_tensors_and_other_objects_match_by_value():
    torch = pytest.importorskip("torch")
    assert by_lists([set(torch.tensor([7]))], torch.tensor([[3, 7]]))["mrr"] == 0.5
    assert by_lists([{uuid.UUID(int=7): np.int8(2)}], [[uuid.UUID(int=3), uuid.UUID(int=7)]])["mrr"] == 0.5


def test_ids_that_do_not_match_get_a_note():
    assert "Check that the ids match" in by_lists([["a"]], [["doc-a"]]).notes[-1]
    assert se.RankingEvaluator().step([1, 1], [0, 0], query_id=[1, "1"])["queries"] == 1


def test_huge_grades_do_not_overflow():
    for gain, grade in [("linear", 1.7e308), ("exponential", 1000)]:
        report = se.RankingEvaluator(gain=gain).step([[grade, grade, 0]], [[3, 1, 2]])
        assert_close(report, {"ndcg": 1.5 / (1 + 1 / math.log2(3))})


@pytest.mark.parametrize(
    ("batch", "ids", "message"),
    [
        (([[1, 0]], [[1, math.nan]]), None, r"y_score\[0, 1\] is nan.*\n.*-inf"),
        (([[1, 0]], [[1, 2, 3]]), None, r"shape \(1, 2\), but y_score has shape \(1, 3\)"),
        (([1, 0], [1, 2]), None, "Pass query_id="),
        (([[1], [0]], [[1], [2]]), None, "Pass query_id="),
        (([[1, "a"]], [[1, 2]]), None, r"y_true\[0, 1\] is 'a'"),
        (([[1, 2000]], [[1, 2]]), None, r"y_true\[0, 1\] is 2000.0, and 2 to that power"),
        ((sparse.csr_array([[0, 0], [math.nan, 1]]), np.eye(2)), None, r"y_true\[1, 0\] is nan"),
        ((np.eye(2), sparse.eye(2)), None, "y_score is sparse"),
        (([[1, 0]], [[1, 2]], [[1, 2]]), None, r"sample_weight\[0, 1\] is 2.0, but another item"),
        (([[1, 0]], [[1, 2]], [1, 1]), None, "one weight per query"),
        (([1, 0], [1, 2], [1, 2]), ["b", "b"], r"sample_weight\[1\] is 2.0, but another item"),
        (([1, 0], [1, 2]), ["b", "a"], r"query_id\[1\] is 'a', which has weight 1.0 here, and had 3.0"),
        (([1, 0], [1, 2]), np.float32([2e7, 2e7 + 1]), "not a query id"),
        ((pd.DataFrame({"a": [1], "b": [0]}), pd.DataFrame({"b": [1], "a": [2]})), None, "in that order"),
        (([1, 0], [1, 2]), ["b"], "one query id per item"),
        (([1, 0], [1, 2]), ["b", None], r"query_id\[1\] is None"),
        (([1, 0], [1, 2]), [0.5, 1], r"query_id\[0\] is 0.5, which is not a query id"),
    ],
)
def test_a_bad_batch_is_named_and_loses_nothing(batch, ids, message):
    evaluator = se.RankingEvaluator(gain="exponential")
    evaluator.update([1, 0], [1, 2], 3, query_id="a")
    before = evaluator.to_bytes()
    with pytest.raises(se.InputError, match=message):
        evaluator.update(*batch, query_id=ids)
    assert evaluator.to_bytes() == before


@pytest.mark.parametrize(
    ("relevant", "ranked", "message"),
    [
        (["ab"], [["ab"]], r"relevant\[0\] is 'ab', where a list belongs"),
        ([["ab"]], ["ab"], r"ranked\[0\] is 'ab', where a list belongs"),
        ("a", "a", "relevant is 'a', where a list belongs"),
        ([7], [[7]], r"relevant\[0\] is 7, where a list belongs"),
        ([[7]], [{7, 8}], r"ranked\[0\] is a set"),
        ([[7]], [{7: 0.9}], r"ranked\[0\] is a dict"),
        ({"q": [7]}, {"q": [7]}, "relevant is a dict"),
        ([[7]], [[(7, 0.9)]], r"ranked\[0, 0\] is \(7, 0.9\), which is not an id"),
        ([[7]], [[7, None]], r"ranked\[0, 1\] is None"),
        ([[7]], [["7"]], "relevant ids are int and the ranked ids are str"),
        ([{"d": "high"}], [["d"]], r"relevant\[0, 'd'\] is 'high', which is not a grade"),
        ([pd.Series({7: 2})], [[7]], "is a Series with an index"),
        ([[7, -1, -1]], [[7]], "looks like padding"),
        (np.array([[7, -100]]), [[7]], "looks like padding"),
        (np.array([[0, 0, 1]]), [[2]], "looks like grades"),
        ([[7], [8]], [[7]], "relevant has 2 entries, but ranked has 1"),
    ],
)
def test_bad_lists_are_named(relevant, ranked, message):
    with pytest.raises(se.InputError, match=message):
        by_lists(relevant, ranked)


def test_shards_that_weigh_a_query_differently_do_not_merge():
    one, other = se.RankingEvaluator(), se.RankingEvaluator()
    one.update(1, 0.5, 2, query_id="q")
    other.update([1, 0], [0.5, 0.9], query_id=["new", "q"])
    with pytest.raises(se.MergeError, match=r"Query 'q' has weight 2\.0 here and 1\.0 there"):
        one.merge(other)
    assert (one.compute()["queries"], one.compute()["map"]) == (1, 1)


@pytest.mark.parametrize(
    "setting", [{"k": 0}, {"k": []}, {"k": "10"}, {"k": [2.5]}, {"min_grade": 0}, {"ap_denominator": "k"}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(se.InputError, match=f"^{next(iter(setting))} is"):
        se.RankingEvaluator(**setting)


class TestPitfalls:
    def test_scores_at_or_below_zero_count(self):
        assert_close(se.RankingEvaluator().step([[1, 0, 1]], [[-1, -2, -3]]), {"map": 5 / 6})

    @pytest.mark.parametrize(("name", "value"), list(zip(DENOMINATORS, [5 / 9, 5 / 12, 5 / 6], strict=True)))
    def test_each_denominator_has_a_name(self, name, value):
        report = se.RankingEvaluator(k=3, ap_denominator=name).step([[1, 0, 1, 1, 1, 0]], [range(6, 0, -1)])
        assert_close(report, {"map_at_3": value})

    @pytest.mark.parametrize("grades", np.eye(3))
    def test_arrival_does_not_break_a_tie(self, grades):
        assert_close(se.RankingEvaluator().step([grades], [[1, 1, 1]]), {"map": 11 / 18})

    def test_a_batch_may_cut_a_query(self):
        evaluator = se.RankingEvaluator()
        for scores in ([0.4, 0.3], [0.9, 0.8]):
            assert evaluator.step([1, 0], scores, query_id=["q", "q"])["map"] == 1
        assert_close(evaluator.compute(), {"map": 5 / 6, "queries": 1})

    def test_an_unanswered_query_stays_in_the_mean(self):
        assert by_lists([["x"], ["y"]], [["x"], []])["map"] == 0.5

    def test_a_relevant_item_counts_though_never_retrieved(self):
        assert by_lists([{"x", "z"}], [["x", "y"]])["map"] == 0.5
        assert se.RankingEvaluator().step([[1, 0, 1]], [[2, 1, -math.inf]])["map"] == 0.5

    @pytest.mark.parametrize("ids", [np.uint64([2**64 - 1, 2**64 - 2]), [2**70, -(2**63)], ["a", "1e9"]])
    def test_ids_are_not_array_positions(self, ids):
        evaluator = se.RankingEvaluator()
        evaluator.update([1, 1], [0.5, 0.5], query_id=ids)
        assert se.from_bytes(evaluator.to_bytes()).compute()["queries"] == 2
        assert evaluator.nbytes < 1000


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize("k", [(2, None), 2])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_excluded_items_are_in_no_key(k, container):
    random = np.random.default_rng(0)
    grades, scores = random.integers(3, size=(40, 12)), random.integers(9, size=(40, 12)).astype(float)
    excluded, queries = random.random((40, 12)) < 0.4, np.arange(40).repeat(12).reshape(40, 12)
    scores[scores == 0], excluded[0], template = -np.inf, True, se.RankingEvaluator(k=k)
    expected = template.fresh().step(grades[~excluded], scores[~excluded], query_id=queries[~excluded])
    before = scores.copy()
    assert_close(template.fresh().step(container(grades), scores, exclude=container(excluded)), expected)
    assert_close(template.fresh().step(grades, scores, query_id=queries, exclude=excluded), expected)
    pair = se.Sliced(se.Compared(template, ["a", "b"]))
    pair.update(grades, {"a": -scores, "b": scores}, exclude=container(excluded), by={"all": [0] * 39 + [1]})
    assert_close(pair.compute().overall["b"], expected)
    assert (scores == before).all()


@pytest.mark.parametrize("exclude", [[[0]], [[0, 1], [1]], [[np.nan, 0]], [[-1, 0]]], ids=str)
def test_exclude_must_be_a_mask(exclude):
    with pytest.raises(se.InputError, match="exclude"):
        se.RankingEvaluator().update([[1, 0]], [[0.2, 0.1]], exclude=exclude)


@pytest.mark.parametrize("gauc_weight", ["rows", "positives", "uniform"])
def test_padding_changes_no_key(gauc_weight):
    grades, scores = [[1, 0], [0, 1, 0, 1], [1], [0, 1, 1]], [[1, 9], [4, 3, 2, 1], [5], [2, 3, -np.inf]]
    template = se.RankingEvaluator(gauc_weight=gauc_weight)
    queries = np.repeat(np.arange(4), [*map(len, grades)])
    expected = template.fresh().step(np.concatenate(grades), np.concatenate(scores), query_id=queries)
    aucs, weights = [0, 0.25, 0.5], {"rows": [2, 4, 3], "positives": [1, 2, 2], "uniform": None}[gauc_weight]
    assert expected["gauc"] == pytest.approx(np.average(aucs, weights=weights))
    padded = [
        np.array([row + [pad] * (6 - len(row)) for row in rows])
        for rows, pad in ((grades, 0), (scores, -np.inf))
    ]
    ranked = [[1, 0, -1, -1], [0, 1, 2, 3], [0, -1, -1, -1], [1, 0, -100, -100]]
    lists = template.fresh()
    lists.update_lists([{0}, {1, 3}, {0}, {1, 2}], np.array(ranked))
    assert_close(lists.compute(), expected)
    assert_close(template.fresh().step(*padded), expected)
    assert_close(template.fresh().step(*map(np.ravel, padded), query_id=np.arange(24) // 6), expected)


def test_a_judged_id_of_minus_one_is_no_padding():
    evaluator = se.RankingEvaluator()
    evaluator.update_lists([{-1}], [[7, -1]])
    assert evaluator.compute()["mrr"] == 0.5


@pytest.mark.parametrize("k", [1, None])
def test_a_query_id_that_comes_as_a_number_and_as_text_is_one_query(k):
    first, second, together = (se.RankingEvaluator(k=k) for _ in range(3))
    first.update([1, 0, 1], [0.5, 0.1, 0.3], query_id=[7, 7, 8])
    second.update([0, 1, 0], [0.9, 0.2, 0.1], query_id=["7", "007", "007"])
    together.update([1, 0, 1, 0, 1, 0], [0.5, 0.1, 0.3, 0.9, 0.2, 0.1], query_id=[7, 7, 8, 7, 9, 9])
    assert (second + first).compute() == together.compute()
