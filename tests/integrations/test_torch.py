"""Tests of `sync`, `AllRanks` and `EvalSampler` on real processes, which run torch_ranks.py."""

import os
import re
import runpy
import subprocess
import sys

import pytest

import streameval as se
from tests.checks import blocks, filled
from tests.integrations.launching import GLOO, ROOT, free_port, results_of_ranks, run_ranks
from tests.integrations.tables import TEMPLATES, assert_equal_to_the_bit, example_in, in_one_process

torch = pytest.importorskip("torch")

from torch.distributed import checkpoint  # noqa: E402

from streameval.integrations.torch import AllRanks, EvalSampler, sync  # noqa: E402


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def ranks(folder):
    """Return each rank's results, by the name of the job."""
    return results_of_ranks("torch_ranks", folder, 5)


@pytest.mark.parametrize("job", TEMPLATES)
def test_uneven_and_empty_ranks_all_get_the_one_process_result_twice(ranks, job):
    assert_equal_to_the_bit(ranks[0][job][0], in_one_process(*TEMPLATES[job]))
    assert repr([rank[job] for rank in ranks]) == repr([(ranks[0][job][0],) * 2] * 5)


def test_the_sampler_adds_no_padding_and_sync_leaves_its_input_alone(ranks):
    assert {(rank["padding"]["accuracy"], rank["padding"]["count"]) for rank in ranks} == {(0.5, 6)}
    assert [rank["local"] for rank in ranks] == [(2, 2), *[(1, 1)] * 4]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("settings", "threshold is"), ("kinds", "LogLoss"), ("unstorable", "Rank 1 could not")],
)
def test_every_rank_gets_a_merge_error_and_none_hangs(ranks, fault, message):
    assert [(type(rank[fault]), message in str(rank[fault])) for rank in ranks] == [(se.MergeError, True)] * 5


def test_a_subgroup_merges_only_its_members(ranks):
    assert [(ranks[at]["subgroup"]["count"], ranks[at]["subgroup"]["tp"]) for at in (0, 3)] == [(3, 2)] * 2
    assert "not in the group" in str(ranks[1]["subgroup"])


def test_no_rank_receives_more_than_the_logarithm_of_the_ranks(ranks):
    assert [rank["received"] for rank in ranks] == [3, 0, 1, 0, 0]


def test_another_count_than_the_expected_one_raises_on_every_rank(ranks):
    for rank in ranks:
        assert rank["expected"]["count"] == 6
        assert re.match("There are 6 rows, but expect_count is 7.\n.*EvalSampler", str(rank["unexpected"]))
    for template in (se.LogLoss(), se.Resampled(se.LogLoss()), se.BinaryEvaluator(missing="skip")):
        with pytest.raises(se.InputError, match="There are 2 rows"):
            sync(filled(template, [0, 1], [0.5, 0.5]), expect_count=3)
    assert sync(filled(se.BinaryEvaluator(missing="skip"), [0, None], [0.5, 0.5]), expect_count=2)


def test_a_late_refusal_on_one_rank_reaches_all(ranks):
    assert {str(rank["late"]).partition(" was")[0] for rank in ranks} == {"On rank 3: Batch 1"}


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("same rows", "Ranks 0, 1, 2, 3 and 4 hold the same rows"),
        ("one pair", "Ranks 0 and 4 hold the same rows"),
        ("synced twice", "from one result of sync"),
        ("unwrapped", "from one checkpoint's rows"),
        ("first rank's alone", "Only some ranks loaded"),
        ("padded", "hold 15 rows, but the dataset has 11"),
        ("shuffled, no gradients", "hold 15 rows, but the dataset has 11"),
    ],
)
def test_rows_that_would_count_twice_or_are_lost_raise_on_every_rank(ranks, job, cause):
    for error in (rank[job] for rank in ranks):
        assert (type(error), cause in str(error), "expect_count" in str(error)) == (se.InputError, True, True)


@pytest.mark.parametrize(
    ("job", "count"),
    [
        ("same rows, expected", 15),
        ("equal counts", 15),
        ("some equal counts", 10),
        ("even", 15),
        ("even, no gradients", 15),
        ("shuffled", 15),
        ("padded, saved", 15),
    ],
)
def test_ranks_that_only_look_wrong_are_merged(ranks, job, count):
    assert [rank[job]["count"] for rank in ranks] == [count] * 5


def test_an_expected_count_overrules_a_checkpoint_that_all_ranks_loaded(ranks):
    assert [rank["unwrapped, expected"]["count"] in (5, 10) for rank in ranks] == [True] * 5


def test_only_equal_states_that_are_too_small_to_judge_bring_a_warning(ranks):
    assert {job for rank in ranks for job, messages in rank["warnings"].items() if messages} == {
        "equal counts"
    }


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_resumes_on_any_number_of_ranks(ranks, folder):
    alone = se.BinaryEvaluator()
    checkpoint.load({"metrics": AllRanks(alone)}, checkpoint_id=folder / "wrapped")
    resumed = [rank[job] for rank in ranks for job in ("wrapped", "each its own", "synced on the first")]
    for report in [alone.compute(), *resumed, *(ranks[at]["on two"] for at in (0, 3))]:
        assert (report["count"], report["accuracy"]) == (6, 0.5)
    with pytest.warns(RuntimeWarning, match="of 5, and there are fewer ranks now"):
        checkpoint.load({"metrics": alone}, checkpoint_id=folder / "unwrapped")
    with pytest.raises(se.InputError, match="one of 5 that the ranks saved"):
        sync(alone)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_the_documented_checkpoint_holds_the_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(example_in("many-workers.md", "AllRanks").code, {"evaluator": filled(se.LogLoss(), 1, 0.5)})
    checkpoint.load({"metrics": (loaded := se.LogLoss())}, checkpoint_id="step-1000")
    assert loaded.compute()["count"] == 1


def test_under_torch_2_4_a_checkpoint_holds_no_bytes(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.4.1"))
    state, loaded = filled(se.LogLoss(), [1], [0.5]).state_dict(), se.LogLoss()
    loaded.load_state_dict(state)
    assert ({*map(type, state.values())}, loaded.compute()["count"]) == ({str}, 1)


def test_a_dtensor_is_refused_with_the_way_out(ranks):
    assert ["full_tensor()" in str(error) for error in ranks[0]["dtensor"]] == [True] * 3


def test_a_sampler_takes_its_place_in_a_data_parallel_group():
    assert [[*EvalSampler(range(5), rank=at, num_replicas=2)] for at in (0, 1)] == [[0, 2, 4], [1, 3]]
    for wrong in ({"rank": 2, "num_replicas": 2}, {"rank": 0}):
        with pytest.raises(se.InputError, match="num_replicas"):
            EvalSampler(range(5), **wrong)


def test_without_a_process_group_one_process_has_everything():
    evaluator = filled(se.BinaryEvaluator(), [0, 1], [0.2, 0.9])
    assert filled(sync(evaluator), 1, 0.7).compute()["count"] == evaluator.compute()["count"] + 1 == 3
    assert list(EvalSampler("abc")) == [0, 1, 2]


def test_the_documented_accumulator_of_ones_own_syncs(tmp_path):
    the_class = blocks(ROOT / "docs" / "guides/extending.md", "python")[1]
    (tmp_path / "script.py").write_text(the_class + (example := example_in("extending.md", "sync")).code)
    assert run_ranks(tmp_path / "script.py", tmp_path, ranks=2) == example.output


def test_the_guides_example_prints_what_it_shows_on_two_ranks(tmp_path):
    (tmp_path / "script.py").write_text((example := example_in("many-workers.md", "EvalSampler")).code)
    assert run_ranks(tmp_path / "script.py", tmp_path, ranks=2) == example.output


def test_the_example_prints_the_same_on_one_process_and_on_two(tmp_path, capsys):
    script = str(ROOT / "examples" / "evaluate_torchrun.py")
    with torch.random.fork_rng():
        runpy.run_path(script, run_name="__main__")
    alone = capsys.readouterr().out
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address, script]
    together = subprocess.check_output(command, cwd=tmp_path, env=os.environ | GLOO, text=True, timeout=240)
    assert re.search(r"count +1,797\n", alone)
    assert alone == together


def test_a_launched_rank_without_a_process_group_is_refused_unless_it_has_every_row(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    evaluator = filled(se.LogLoss(), [1], [0.5])
    with pytest.raises(se.InputError, match="no process group"):
        sync(evaluator)
    assert sync(evaluator, expect_count=1).compute()["count"] == 1
