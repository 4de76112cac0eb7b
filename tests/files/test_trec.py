import gzip
import json
import random
import re
from collections import defaultdict

import numpy as np
import pytest

import streameval as se
from streameval.files import evaluate_trec, source, trec
from streameval.files.parts import single_file
from tests.checks import assert_close

K = (1, 5, 10, 100, None)
NAMES = {"map": "map", "Rprec": "r_precision", "recip_rank": "mrr", "ndcg": "ndcg"} | {
    f"{theirs}_{k}": f"{ours}_at_{k}"
    for theirs, ours in [
        ("P", "precision"),
        ("recall", "recall"),
        ("map_cut", "map"),
        ("ndcg_cut", "ndcg"),
        ("success", "hit_rate"),
    ]
    for k in K[:-1]
}
QRELS, RUN = "a 0 x 1\na 0 y -1\na 0 z 2\n", "a Q0 x 1 3 t\na Q0 y 2 2 t\na Q0 z 3 1 t\n"


@pytest.fixture
def files(tmp_path):
    def write(qrels, run):
        for name, content in [("qrels", qrels), ("run", run)]:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "qrels", tmp_path / "run"

    return write


@pytest.mark.parametrize(
    ("qrels", "run", "output", "level"),
    [
        ("qrels.test", "results.test", "out.test.aq", 1),
        ("qrels.test", "results.trunc", "out.test.aqc", 1),
        ("qrels.rel_level", "results.test", "out.test.aql", 2),
    ],
)
def test_each_query_has_trec_evals_published_values(real_data, qrels, run, output, level):
    paths, published = (real_data / "trec" / qrels, real_data / "trec" / run), defaultdict(dict)
    for name, query, value, *_ in map(str.split, (real_data / "trec" / output).read_text().splitlines()):
        if name in NAMES:
            published[query][NAMES[name]] = float(value)
    evaluator = evaluate_trec(*paths, k=K, min_grade=level)
    reports = dict(trec.TrecPair(*map(single_file, paths)).per_query(evaluator)) | {
        "all": evaluator.compute()
    }
    assert reports.keys() == published.keys() == {"301", "302", "303", "all"}
    for query, values in published.items():
        assert len(values) == 19
        assert_close(reports[query], values, 5.01e-5)


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_results_agree_with_pytrec_eval_on_random_runs(files, monkeypatch, seed, level):
    peer = pytest.importorskip("pytrec_eval")
    monkeypatch.setattr(trec, "_DOCUMENTS_PER_BATCH", 200)
    dice, documents = random.Random(seed), [f"{prefix}{n}" for prefix in ("d", "D-", "é#") for n in range(50)]

    def some(most, values):
        return {name: dice.choice(values) for name in dice.sample(documents, dice.randint(1, most))}

    qrels = {f"q{n}": some(30, [0, 0, 1, 2, 3]) for n in range(30)}
    run = {f"q{n}": some(130, range(-9, 9)) for n in range(3, 32)}
    texts = [
        [form.format(query, *pair) for query, documents in table.items() for pair in documents.items()]
        for form, table in [("{} 0 {} {}\n", qrels), ("{} Q0 {} 0 {} tag\n", run)]
    ]
    report = evaluate_trec(*files(*("".join(dice.sample(t, len(t))) for t in texts)), K, level).compute()
    measures = {re.sub(r"_\d+", ".1,5,10,100", name) for name in NAMES}
    found = peer.RelevanceEvaluator(qrels, measures, relevance_level=level).evaluate(run)
    means = {
        ours: np.sum([metrics[theirs] for metrics in found.values()]) / 30 for theirs, ours in NAMES.items()
    }
    assert_close(report, means | {"queries": 30})
    assert report.notes[-2:] == [
        "Counted as 0: 3 queries in the qrels but not the run.",
        "Left out: 2 queries in the run but not the qrels.",
    ]


@pytest.mark.parametrize("piece_bytes", [4, 7, 1000])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(" ", " \t  "),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " and more words\n\n  # a comment\n"),
        lambda text: "\ufeff" + text.strip(),
        lambda text: "".join(text.splitlines(keepends=True)[::-1]),
        lambda text: text.replace("x", 'x#"\xa0,\u2028\x85'),
        lambda text: text.replace("x", "é").encode("latin-1"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_every_ordinary_form_reads_as_the_clean_one(files, monkeypatch, change, piece_bytes):
    monkeypatch.setattr(source, "_PIECE_BYTES", piece_bytes)
    expected = {"map": 5 / 6, "ndcg": 2 / (2 + 1 / np.log2(3)), "queries": 1}
    assert_close(evaluate_trec(*files(change(QRELS), change(RUN))).compute(), expected)


@pytest.mark.parametrize(
    ("qrels", "run", "message"),
    [
        (QRELS, RUN + "a Q0 x 4 0 t", "run', line 4: document 'x' is listed again for query 'a'"),
        ("\n#\r\n" + QRELS * 2, RUN, "qrels', line 6: document 'x' is listed again"),
        (QRELS, RUN + "a Q0 w 4 0.", "run', line 4: it has 5 of the 6 fields"),
        (RUN, QRELS, "line 1: it has 4 of the 6 fields.\n.*qrels come before the run"),
        (QRELS, "a Q0 x 1 nan t", "line 1: the score is 'nan', which is not a number"),
        (QRELS, "a Q0 x 1 1_0 t", "line 1: the score is '1_0'"),
        ("a 0 x yes", RUN, "qrels', line 1: the grade is 'yes'"),
        (RUN, RUN, "line 1: it is a line of a run"),
        ("# nothing", RUN, "holds no judgements"),
    ],
)
def test_a_fault_is_named_by_file_and_line(files, qrels, run, message):
    with pytest.raises(se.InputError, match=message):
        evaluate_trec(*files(qrels, run))


def test_the_notes_survive_saving_and_merging(files):
    evaluator = evaluate_trec(*files(QRELS + "b 0 x 1", RUN))
    report = (se.from_bytes(evaluator.to_bytes()) + evaluator).compute()
    assert_close(report, {"map": 5 / 12, "queries": 4})
    assert report.notes == ["Counted as 0: 2 queries in the qrels but not the run."]


def test_a_score_of_minus_infinity_ranks_last_as_in_trec_eval(files):
    paths = files("q 0 a 1\nq 0 b 1\n", "q Q0 a 1 -2.5 t\nq Q0 c 2 -3 t\nq Q0 b 3 -inf t\n")
    assert evaluate_trec(*paths).compute()["map"] == pytest.approx((1 + 2 / 3) / 2)
    pytrec_eval = pytest.importorskip("pytrec_eval")
    theirs = pytrec_eval.RelevanceEvaluator({"q": {"a": 1, "b": 1}}, {"map"})
    assert theirs.evaluate({"q": {"a": -2.5, "c": -3.0, "b": -np.inf}})["q"]["map"] == pytest.approx(5 / 6)


JUDGED = {"q 1": {"a": 2, 'say "b"': 1, "c": 0}, "q2": {"d": 1}, "q3": {}}
RETRIEVED = {"q 1": {"c": 3, "a": 2.5, "e": -1e-3}, "q2": {"d": float("-inf")}, "q4": {"a": 1}}
BEIR_QRELS = 'query-id\tcorpus-id\tscore\r\nq 1\ta\t2\r\nq 1\t"say ""b"""\t1\r\nq 1\tc\t0\r\nq2\td\t1\r\n'


@pytest.mark.parametrize("qrels", [BEIR_QRELS, json.dumps(JUDGED, indent=2)], ids=["BEIR", "JSON"])
def test_beir_qrels_and_json_give_what_trec_lines_give(files, qrels):
    report = evaluate_trec(*files(qrels, json.dumps(RETRIEVED))).compute()
    run = "q1 Q0 c 1 3 x\nq1 Q0 a 2 2.5 x\nq1 Q0 e 3 -1e-3 x\nq2 Q0 d 1 -inf x\nq4 Q0 a 1 1 x\n"
    expected = evaluate_trec(*files("q1 0 a 2\nq1 0 b 1\nq1 0 c 0\nq2 0 d 1\n", run)).compute()
    assert_close(report, expected)
    assert (report["map"], report.notes) == ((1 / 4 + 1) / 2, expected.notes)


@pytest.mark.parametrize(
    ("qrels", "run", "message"),
    [
        (BEIR_QRELS, '{"q": {"a": 1, "a": 2}}', "query 'q' lists document 'a' again"),
        (BEIR_QRELS, '{"q": {"a": 1}, "q": {"b": 2}}', "lists query 'q' again"),
        (BEIR_QRELS, '{"q": {"a": NaN}}', "the score of document 'a' for query 'q' is not a number"),
        (BEIR_QRELS, '{"q": {"a": true}}', "is not a number"),
        (BEIR_QRELS, '{"q": ["a", "b"]}', "query 'q' does not hold an object"),
        (BEIR_QRELS, '{"q": {"a": 1},\n"r": {', "line 2: it is not valid JSON"),
        ('{"q": {"a": Infinity}}', "{}", "the grade of document 'a' for query 'q' is not a number"),
        (json.dumps(JUDGED), BEIR_QRELS, "line 1: it is the header of BEIR's qrels"),
        (BEIR_QRELS + "q\t0\ta\t1\n", "{}", "line 6: it has over 3 fields"),
        ("q\ta\t1\n", "{}", "three fields need their header"),
    ],
)
def test_a_fault_in_beir_qrels_or_json_is_named(files, qrels, run, message):
    with pytest.raises(se.InputError, match=message):
        evaluate_trec(*files(qrels, run))
