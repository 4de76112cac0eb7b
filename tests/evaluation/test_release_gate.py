"""`baseline=` and requirements on slices fail what is clearly worse, and never pass on nothing."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import recall_score, roc_auc_score

import streameval as se
from tests.evaluation.releases import NOISY, passes_gate, release, state_of
from tests.running import invoke

SMALL = {"rows": 3000, "slices": 3, "prevalence": 0.3}
BEFORE, SAME = release(0, **SMALL), release(1, **SMALL)
BROKEN = release(1, **SMALL, gap_in_noisy=0.0)
NO_DROP = "delta_roc_auc>=-0.01"


def gate(rows, require, **options):
    return se.evaluate(rows, **{"label": "y", "score": "p", "by": "country", "require": require} | options)


def saved(rows=BEFORE, **options):
    return gate(rows, (), **options).accumulator


def reasons(result):
    return " ".join(check.reason for check in result.checks)


def delong(rows):
    """Return the AUC and its variance, from every pair of a positive and a negative."""
    wins = rows.p[rows.y].to_numpy()[:, None] > rows.p[~rows.y].to_numpy()
    return wins.mean(), sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))


def test_unchanged_releases_pass_and_those_with_one_slice_of_noise_fail():
    assert all(passes_gate(seed) for seed in range(3))
    assert not any(passes_gate(seed, change={"gap_in_noisy": 0.0}) for seed in range(3))


def test_the_interval_of_a_difference_is_that_of_two_independent_aucs():
    (new, new_variance), (old, old_variance) = delong(SAME), delong(BEFORE)
    margin = 1.96 * math.sqrt(new_variance + old_variance)
    overall = gate(SAME, NO_DROP, baseline=saved()).checks[0]
    assert overall.value == pytest.approx(new - old)
    ends = overall.details["low"], overall.details["high"]
    assert ends == pytest.approx((new - old - margin, new - old + margin), abs=margin / 30)
    assert f"A drop of about {0.01 + margin * (1.96 + 0.84) / 1.96:.2g} would have shown." in overall.reason


def test_a_slice_s_interval_is_wilson_s_for_the_number_of_slices():
    rows = BROKEN[(BROKEN.country == NOISY) & BROKEN.y]
    test = stats.binomtest(int((rows.p >= 0.5).sum()), len(rows))
    for requirement, level in (("country/*/recall>=0.6", 1 - 0.05 / 3), ("country/c0/recall>=0.6", 0.95)):
        (check,) = gate(BROKEN, requirement).checks
        assert (check.passed, check.details["failed"]) == (False, [{"column": "country", "value": NOISY}])
        assert check.value == pytest.approx(recall_score(rows.y, rows.p >= 0.5))
        ends = check.details["low"], check.details["high"]
        assert ends == pytest.approx(test.proportion_ci(level, "wilson"), abs=1e-5)


def test_many_slices_exactly_at_the_limit_pass_though_half_of_them_look_short():
    rows, limit = release(0, rows=20_000, slices=100, prevalence=0.5), f"{stats.norm.cdf(0.75):.4f}"
    result = gate(rows, f"country/*/recall>={limit}")
    assert result.passed
    assert not gate(
        rows, f"country/{result.checks[0].reason.split('country = ')[1].split('.')[0]}/recall>={limit}"
    ).passed


@pytest.mark.parametrize(
    ("requirement", "outcomes"),
    [
        (NO_DROP, [False, False]),
        ("delta_roc_auc>=-0.15", [True, False]),
        ("overall/delta_roc_auc>=-0.15", [True]),
        ("country/*/delta_roc_auc>=-0.15", [False]),
        ("country/c1/delta_roc_auc>=-0.01", [True]),
        ("delta_error_rate<=0.1", [True, False]),
        ("delta_selection_rate<=0.5", [True, True]),
        ("*/*/roc_auc>0.8", [False]),
        ("country/c1/roc_auc>0.8", [True]),
        ("country/*/error_rate<0.25", [False]),
        ("country/*/f1>0.5", [False]),
        ("country/*/count>=900", [True]),
        ("country/*/count>=1001", [False]),
        ("country/*/recall>=60", [False]),
    ],
)
def test_a_requirement_covers_the_rows_that_it_names(requirement, outcomes):
    checks = gate(BROKEN, requirement, baseline=state_of(BEFORE)).checks
    assert [(check.requirement, check.passed) for check in checks] == [(requirement, it) for it in outcomes]


@pytest.mark.parametrize("value", ["a/b", ">=65", "[10, 100)", "5%", "*", "x y"])
def test_a_slice_may_have_any_name(value):
    rows = BROKEN.assign(overall=BROKEN.country.astype(str).replace(NOISY, value))
    (check,) = gate(rows, f"overall/{value.replace('*', '%2A')}/recall>=0.6", by="overall").checks
    assert check.details["failed"] == [{"column": "overall", "value": value}]


def test_slices_match_the_baseline_s_as_numbers_or_as_text():
    before = state_of(BEFORE.assign(country=BEFORE.country.cat.codes.astype(str)))
    (check,) = gate(BROKEN.assign(country=BROKEN.country.cat.codes), f"*/*/{NO_DROP}", baseline=before).checks
    assert (check.details["failed"], check.details["untested"]) == ([{"column": "country", "value": 0}], [])


def test_small_new_and_vanished_slices_are_named():
    tiny = BEFORE[:20].assign(country="tiny")
    rows = pd.concat([SAME.assign(country=SAME.country.astype(str).replace("c2", "new")), tiny])
    result = gate(rows, NO_DROP, baseline=saved(pd.concat([BEFORE, tiny])))
    assert result.passed
    assert "1 slice had too little data to test: country = tiny." in reasons(result)
    assert "1 slice had no rows in the baseline: country = new." in reasons(result)
    assert "1 slice had rows in the baseline, and none now: country = c2." in result.notes


@pytest.mark.parametrize(
    ("rows", "requirement", "reason"),
    [
        (SAME[:40], f"overall/{NO_DROP}", "A test takes 30 rows of each class"),
        (SAME[:150], NO_DROP, "nothing could be tested"),
        (SAME[:150], "country/*/recall>=0.1", "nothing could be tested"),
        (SAME[:150], "country/c1/recall>=0.1", "nothing could be tested"),
        (SAME, "country/C1/recall>=0.1", "there is no such slice. Did you mean"),
        (SAME.assign(country=SAME.country.str.upper()), NO_DROP, "the baseline has none of those of country"),
    ],
    ids=range(6),
)
def test_a_gate_that_can_test_nothing_fails(rows, requirement, reason):
    result = gate(rows, requirement, baseline=state_of(BEFORE))
    assert not result.passed
    assert reason in reasons(result)


@pytest.mark.parametrize("requirement", ["country/*/precision>=0.3", "*/*/delta_precision>=-0.2"])
def test_a_large_slice_in_which_nothing_is_flagged_fails(requirement):
    rows = SAME.assign(p=SAME.p.mask(SAME.country == NOISY, 0.01))
    result = gate(rows, requirement, baseline=state_of(BEFORE))
    assert not result.passed
    assert "country = c0 (undefined, because no row is predicted positive)" in reasons(result)


def test_skipping_the_hard_rows_does_not_pass_the_gate():
    rows = BROKEN.assign(p=BROKEN.p.mask(BROKEN.country == NOISY))
    options = {"baseline": state_of(BEFORE), "skip_missing": True}
    assert "more of the rows were skipped" in reasons(result := gate(rows, NO_DROP, **options))
    assert not result.passed
    assert gate(rows, [NO_DROP, "skipped<1100"], **options).passed


@pytest.mark.parametrize(
    ("make_baseline", "options", "message"),
    [
        (lambda: "nowhere.state", {}, "There is no saved state at 'nowhere.state'"),
        (lambda: BEFORE, {}, "it is a DataFrame"),
        (lambda: se.Sliced(se.BinaryEvaluator()), {}, "has no rows"),
        (lambda: se.MulticlassEvaluator(2), {}, "is a MulticlassEvaluator"),
        (lambda: se.Compared(se.BinaryEvaluator(), ["a", "b"]), {}, "is a comparison"),
        (lambda: saved(pos_label=0), {}, "pos_label is 0 there and None here"),
        (lambda: saved(ignore_label=-1), {}, "ignore_label is -1 there"),
        (lambda: saved(by=None), {}, "no slices of 'country'"),
        (saved, {"require": "delta_log_loss<=0"}, "Save it again with `intervals`"),
        (saved, {"require": "delta_f2>=0", "beta": 2}, "has no 'delta_f2'|has no 'f2'"),
        (saved, {"require": "delta_count>=0"}, "cannot be tested"),
        (saved, {"require": "region/*/recall>0"}, "no slices of 'region'"),
        (saved, {"require": "country/recall>0"}, "is no requirement"),
        (saved, {"weight": "w"}, "This run has weights, and the baseline has none"),
        (saved, {"unit": "user"}, "This run has units, and the baseline has none"),
        (lambda: None, {}, "there is no other model"),
    ],
)
def test_a_baseline_that_is_not_comparable_is_refused(make_baseline, options, message):
    with pytest.raises(se.InputError, match=message):
        gate(
            SAME.assign(w=2.0, user=SAME.index // 5),
            **{"require": NO_DROP} | options,
            baseline=make_baseline(),
        )


def test_a_baseline_may_differ_in_what_changes_no_metric_s_meaning():
    logits = BEFORE.assign(p=np.log(BEFORE.p / (1 - BEFORE.p)), day=BEFORE.index % 2 * 86_400.0)
    before = saved(logits, score_type="logit", exact=True, pos_label=1, beta=2, time="day", window="1d")
    result = gate(SAME, NO_DROP, baseline=before)
    assert result.checks[0].value == pytest.approx(roc_auc_score(SAME.y, SAME.p) - delong(BEFORE)[0])
    assert "The threshold is 0.5, and the baseline's was 0.0." in result.notes


def test_rows_of_one_unit_are_not_taken_for_independent_evidence():
    """Each of 150 users has 20 equal rows, and by chance the new ones look worse."""
    old, new = (release(seed, 150, 1, 0.5).reset_index(names="user") for seed in (2, 3))
    if roc_auc_score(new.y, new.p) > roc_auc_score(old.y, old.p):
        old, new = new, old
    old, new = pd.concat([old] * 20), pd.concat([new.assign(user=new.user + 150)] * 20)
    for unit, passed in ((None, False), ("user", True)):
        options = {"by": None, "unit": unit}
        assert gate(new, "delta_roc_auc>=0", baseline=saved(old, **options), **options).passed == passed


def test_a_baseline_with_intervals_serves_any_metric():
    before = saved(intervals=True)
    assert [gate(rows, "delta_log_loss<=0.01", baseline=before).passed for rows in (SAME, BROKEN)] == [
        True,
        False,
    ]


def test_a_baseline_without_a_requirement_on_it_says_that_it_decides_nothing():
    result = gate(BROKEN, (), baseline=state_of(BEFORE))
    assert "The baseline decides nothing, since `require` names no delta_ key." in result.notes
    assert f"against {delong(BEFORE)[0]:.3f} in the baseline" in repr(result)


def test_the_command_fails_a_release_and_says_why_in_every_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    BEFORE.to_csv("old.csv"), BROKEN.to_parquet("new.parquet")
    columns = ["--label", "y", "--score", "p", "--by", "country"]
    invoke("evaluate", "old.csv", *columns, "--save", "old.state")
    checks = ["--baseline", "old.state", "--require", "roc_auc>=0.7", "--require", "delta_roc_auc>=-0.15"]
    outputs = "--json", "--markdown", "out.md", "--save", "new.state"
    printed = invoke("evaluate", "new.parquet", *columns, *checks, *outputs, status=1)
    lines = [line for line in printed.stderr.splitlines() if not line.startswith("Note")]
    assert [line[:6] for line in lines] == ["Passed", "Passed", "Failed"]
    output = json.loads(printed.stdout)
    assert [line[8:] for line in lines] == [entry["reason"] for entry in output["requirements"]]
    noisy = [rows[rows.country == NOISY] for rows in (BROKEN, BEFORE)]
    drop = delong(noisy[0])[0] - delong(noisy[1])[0]
    assert output["requirements"][2]["value"] == pytest.approx(drop)
    assert output["baseline"]["differences"][1]["difference"] == pytest.approx(drop)
    assert (tmp_path / "out.md").read_text("utf-8").splitlines()[0].endswith(": failed 1 of 3 checks")
    assert invoke("merge", "new.state", *checks, status=1).stderr.splitlines()[-3:] == lines

    for flag in ("--save", "--markdown"):
        refusal = invoke("evaluate", "new.parquet", *columns, *checks, flag, "old.state", status=2)
        assert "it would overwrite the baseline" in refusal.stderr


@pytest.mark.parametrize(
    ("requirement", "passed"),
    [("country/c0/delta_roc_auc>=0", False), ("country/c1/delta_roc_auc>=0", True), ("*/*/count>=900", True)],
)
def test_a_comparison_takes_requirements_on_slices_too(requirement, passed):
    rows = SAME.assign(new=BROKEN.p)
    assert se.compare(rows, label="y", score=["p", "new"], by="country", require=requirement).passed == passed


def test_a_comparison_fails_if_none_of_its_slices_can_be_tested():
    rows = SAME[:200].assign(new=lambda rows: rows.y * 0.5 + rows.p / 2, country=lambda rows: rows.y)
    result = se.compare(rows, label="y", score=["p", "new"], by="country", require="delta_roc_auc>=0")
    assert [check.passed for check in result.checks] == [True, False]


def test_a_mean_of_scores_is_held_to_its_baseline_by_welch_s_test():
    random = np.random.default_rng(0)
    old, new = (pd.DataFrame({"ms": random.normal(mean, 10, 2000)}) for mean in (100, 103))
    options = {"value": "ms", "lower_is_better": True}
    before = se.evaluate(old, **options).accumulator
    checks = se.evaluate(new, **options, baseline=before, require=["delta_mean<=1", "delta_mean<=3"]).checks
    assert [check.passed for check in checks] == [False, True]
    interval = stats.ttest_ind(new.ms, old.ms, equal_var=False).confidence_interval()
    assert (checks[0].details["low"], checks[0].details["high"]) == pytest.approx(interval, abs=0.01)
    with pytest.raises(se.InputError, match="higher_is_better is False there"):
        se.evaluate(new, value="ms", baseline=before)


def test_a_member_of_a_collection_is_named_with_its_key(tmp_path):
    for name, rows in (("old", BEFORE), ("new", BROKEN)):
        sliced = se.Sliced(se.Collection({"click": se.BinaryEvaluator()}))
        sliced.update({"click": (rows.y, rows.p)}, by={"country": rows.country})
        sliced.save(tmp_path / name)
    requirements = "click/roc_auc>0.7", "country/*/click/count>900", "country/*/click/count>1001"
    flags = [word for requirement in requirements for word in ("--require", requirement)]
    output = json.loads(invoke("merge", tmp_path / "new", *flags, "--json", status=1).stdout)
    assert [entry["passed"] for entry in output["requirements"]] == [True, True, False]
