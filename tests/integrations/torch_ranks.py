"""The script that each of five ranks runs. It pickles its results, for test_torch.py to check."""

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
from tests.integrations.tables import TEMPLATES, arguments_of, table

RESULTS = {"warnings": {}}


class Unstorable(se.BinaryEvaluator):
    """An evaluator to which one rank adds an attribute that cannot be saved."""


def result_or_error(call, *arguments):
    try:
        return call(*arguments)
    except se.Error as error:
        return error


def record_sync(name, *arguments):
    """Call `sync`, and record its report or error and its warnings under this name."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        RESULTS[name] = result_or_error(lambda: sync(*arguments).compute())
    RESULTS["warnings"][name] = [str(warning.message) for warning in caught]
    return RESULTS[name]


def record_resumes(local, folder, pair):
    """Save and load the evaluator in right and wrong ways, and record what `sync` then makes of it."""
    for name, wrap in {"wrapped": AllRanks, "unwrapped": lambda evaluator: evaluator}.items():
        checkpoint.save({"metrics": wrap(local)}, checkpoint_id=folder / name)
        checkpoint.load({"metrics": wrap(loaded := local.copy())}, checkpoint_id=folder / name)
        record_sync(name, loaded)
    record_sync("unwrapped, expected", loaded, None, 5 * loaded.compute()["count"])
    if dist.get_rank(pair) >= 0:
        state = {"metrics": AllRanks(loaded := local.fresh(), pair)}
        checkpoint.load(state, checkpoint_id=folder / "wrapped", process_group=pair)
        record_sync("on two", loaded, pair)
    for name, state, is_loaded in [
        ("each its own", local.state_dict(), True),
        ("first rank's alone", local.state_dict(), dist.get_rank() == 0),
        ("synced on the first", sync(local).state_dict(), dist.get_rank() == 0),
    ]:
        loaded = local.fresh()
        if is_loaded:
            loaded.load_state_dict(state)
        record_sync(name, loaded)


def count_states_received(local):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append((event, frame.f_code.co_name)))
    sync(local)
    sys.setprofile(None)
    return calls.count(("call", "recv_object_list"))


def main(folder):
    sampler = EvalSampler(range(6))
    dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=2))
    rank = dist.get_rank()
    rows = table()[slice(*[(0, 7), (7, 7), (7, 5000), (5000, 5100), (5100, None)][rank])]
    for name, (template, columns) in TEMPLATES.items():
        local = template.fresh()
        if len(rows):
            local.update(**arguments_of(rows, columns))
        RESULTS[name] = record_sync(name, local), record_sync(name, local)

    unpadded = se.BinaryEvaluator()
    for index in torch.utils.data.DataLoader(range(6), sampler=sampler):
        unpadded.update(torch.ones(1), (index >= 3).float())
    record_sync("settings", se.BinaryEvaluator(threshold=0.7 if rank == 3 else 0.3))
    record_sync("kinds", se.LogLoss() if rank == 0 else se.BinaryEvaluator())
    unstorable = Unstorable()
    unstorable.extra = object() if rank == 1 else None
    record_sync("unstorable", unstorable)
    record_sync("subgroup", unpadded, pair := dist.new_group([0, 3]))
    with torch.inference_mode():
        record_sync("padding", unpadded)
    record_sync("expected", unpadded, None, 6)
    record_sync("unexpected", unpadded, None, 7)
    same = filled(se.LogLoss(), [0, 1, 1], [0.2, 0.9, 0.7])
    record_sync("same rows", same)
    record_sync("same rows, expected", same, None, 15)
    scores = torch.rand(20, generator=torch.Generator().manual_seed(rank % 4))
    record_sync("one pair", filled(se.BinaryEvaluator(), torch.arange(20) % 2, scores))
    record_sync("equal counts", filled(se.ConfusionMatrix(), [0, 1, 1], [0, 1, 0]))
    record_sync("some equal counts", filled(se.ConfusionMatrix(), [0, 1], [0, rank > 0]))
    for name, size, shuffle in [("padded", 11, False), ("even", 15, False), ("shuffled", 11, True)]:
        indices = torch.tensor([*(padding_sampler := DistributedSampler(range(size), shuffle=shuffle))])
        record_sync(name, sampled := filled(se.BinaryEvaluator(), indices % 2, indices / 20))
        with torch.no_grad():
            record_sync(f"{name}, no gradients", sampled)
        (saved := sampled.fresh()).load_state_dict(AllRanks(sampled).state_dict())
        RESULTS[f"{name}, saved"] = saved.compute()
        del padding_sampler
    record_sync("synced twice", filled(sync(unpadded), 1, rank / 9))
    record_sync(
        "late", filled(OnDevice(se.LogLoss()), torch.ones(1), torch.tensor([7 if rank == 3 else 0.5]))
    )
    record_resumes(unpadded, folder, pair)
    spread = DTensor.from_local(torch.ones(2, 2), init_device_mesh("cpu", (5,)))
    evaluators = se.LogLoss(), se.LogLoss(2), OnDevice(se.LogLoss(2))
    RESULTS["dtensor"] = [
        result_or_error(evaluator.update, torch.ones(2), spread) for evaluator in evaluators
    ]
    RESULTS["local"], RESULTS["received"] = (
        (unpadded.compute()["count"], len(sampler)),
        count_states_received(unpadded),
    )
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(RESULTS))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
