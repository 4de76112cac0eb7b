"""What each of five ranks does. It writes its findings to a file, for the tests to check."""

import datetime
import pickle
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed._tensor import DTensor, init_device_mesh
from torch.utils.data import DistributedSampler

import streameval as se
from streameval.integrations.torch import AllRanks, EvalSampler, OnDevice, sync
from tests.checks import filled
from tests.integrations.tables import JOBS, table

FOUND = {"warnings": {}}


class Unstorable(se.BinaryEvaluator):
    pass


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except se.Error as error:
        return error


def attempt(name, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        FOUND[name] = outcome(lambda: sync(*arguments).compute())
    FOUND["warnings"][name] = [str(own.message) for own in caught]
    return FOUND[name]


def resume(own, folder, pair):
    for name, wrap in {"wrapped": AllRanks, "unwrapped": lambda evaluator: evaluator}.items():
        checkpoint.save({"metrics": wrap(own)}, checkpoint_id=folder / name)
        checkpoint.load({"metrics": wrap(loaded := own.copy())}, checkpoint_id=folder / name)
        attempt(name, loaded)
    attempt("unwrapped, expected", loaded, None, 5 * loaded.compute()["count"])
    if dist.get_rank(pair) >= 0:
        state = {"metrics": AllRanks(loaded := own.fresh(), pair)}
        checkpoint.load(state, checkpoint_id=folder / "wrapped", process_group=pair)
        attempt("on two", loaded, pair)
    for name, state, is_loaded in [
        ("each its own", own.state_dict(), True),
        ("first rank's alone", own.state_dict(), dist.get_rank() == 0),
        ("synced on the first", sync(own).state_dict(), dist.get_rank() == 0),
    ]:
        loaded = own.fresh()
        if is_loaded:
            loaded.load_state_dict(state)
        attempt(name, loaded)


def states_received(own):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append((event, frame.f_code.co_name)))
    sync(own)
    sys.setprofile(None)
    return calls.count(("call", "recv_object_list"))


def main(folder):
    sampler = EvalSampler(range(6))
    dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=2))
    rank = dist.get_rank()
    rows = table()[slice(*[(0, 7), (7, 7), (7, 5000), (5000, 5100), (5100, None)][rank])]
    for name, (template, columns) in JOBS.items():
        named = {"y_true": "label"} | ({} if "y_pred" in columns else {"y_score": "score"}) | columns
        own = template.fresh()
        if len(rows):
            own.update(**{argument: rows[names] for argument, names in named.items()})
        FOUND[name] = attempt(name, own), attempt(name, own)

    padding = se.BinaryEvaluator()
    for index in torch.utils.data.DataLoader(range(6), sampler=sampler):
        padding.update(torch.ones(1), (index >= 3).float())
    attempt("settings", se.BinaryEvaluator(threshold=0.7 if rank == 3 else 0.3))
    attempt("kinds", se.LogLoss() if rank == 0 else se.BinaryEvaluator())
    unstorable = Unstorable()
    unstorable.extra = object() if rank == 1 else None
    attempt("unstorable", unstorable)
    attempt("subgroup", padding, pair := dist.new_group([0, 3]))
    with torch.inference_mode():
        attempt("padding", padding)
    attempt("expected", padding, None, 6)
    attempt("unexpected", padding, None, 7)
    same = filled(se.LogLoss(), [0, 1, 1], [0.2, 0.9, 0.7])
    attempt("same rows", same)
    attempt("same rows, expected", same, None, 15)
    scores = torch.rand(20, generator=torch.Generator().manual_seed(rank % 4))
    attempt("one pair", filled(se.BinaryEvaluator(), torch.arange(20) % 2, scores))
    attempt("equal counts", filled(se.ConfusionMatrix(), [0, 1, 1], [0, 1, 0]))
    attempt("some equal counts", filled(se.ConfusionMatrix(), [0, 1], [0, rank > 0]))
    for name, size, shuffle in [("padded", 11, False), ("even", 15, False), ("shuffled", 11, True)]:
        indices = torch.tensor([*(padder := DistributedSampler(range(size), shuffle=shuffle))])
        attempt(name, sampled := filled(se.BinaryEvaluator(), indices % 2, indices / 20))
        with torch.no_grad():
            attempt(f"{name}, no gradients", sampled)
        (saved := sampled.fresh()).load_state_dict(AllRanks(sampled).state_dict())
        FOUND[f"{name}, saved"] = saved.compute()
        del padder
    attempt("synced twice", filled(sync(padding), 1, rank / 9))
    attempt("late", filled(OnDevice(se.LogLoss()), torch.ones(1), torch.tensor([7 if rank == 3 else 0.5])))
    resume(padding, folder, pair)
    spread = DTensor.from_local(torch.ones(2, 2), init_device_mesh("cpu", (5,)))
    takers = se.LogLoss(), se.LogLoss(2), OnDevice(se.LogLoss(2))
    FOUND["dtensor"] = [outcome(own.update, torch.ones(2), spread) for own in takers]
    FOUND["own"], FOUND["received"] = (padding.compute()["count"], len(sampler)), states_received(padding)
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(FOUND))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
