"""Helpers that run a script on several real processes, which talk through gloo over loopback."""

import multiprocessing
import os
import pickle
import runpy
import socket
import sys
from contextlib import redirect_stdout
from multiprocessing import forkserver
from pathlib import Path

ROOT = Path(__file__).parents[2]
GLOO = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
# Workers are forked from one process that has imported these, which takes longer than all their work.
PRELOADED = [
    "dask.dataframe",
    "distributed",
    "lightning",
    "tests.integrations.tables",
    "torch.distributed.checkpoint",
    "transformers.trainer",
]


def fork_server():
    """Return a multiprocessing context whose processes start with the frameworks imported."""
    forkserver.set_forkserver_preload(PRELOADED)
    forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_ranks(script, folder, ranks):
    """Run a script in `folder` with the variables that torchrun would set, and return what it printed."""
    context = fork_server()
    shared = GLOO | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "TORCHELASTIC_RUN_ID": "test"}
    shared |= {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "GROUP_RANK": 0}
    processes = [
        context.Process(target=_run_rank, args=(script, folder, rank, shared)) for rank in range(ranks)
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(300)
            assert process.exitcode == 0
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
    return "".join((folder / f"{rank}.txt").read_text() for rank in range(ranks))


def _run_rank(script, folder, rank, variables):
    import torch

    torch.set_num_threads(1)
    variables |= {"RANK": rank, "LOCAL_RANK": rank}
    os.environ.update({name: str(value) for name, value in variables.items()})
    os.chdir(folder)
    sys.argv = [str(script), str(folder)]
    with (folder / f"{rank}.txt").open("w") as output, redirect_stdout(output):
        runpy.run_path(str(script), run_name="__main__")


def results_of_ranks(module, folder, ranks):
    """Run a module of this folder on several ranks, and return what each rank has pickled."""
    run_ranks(Path(__file__).with_name(f"{module}.py"), folder, ranks)
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(ranks)]
