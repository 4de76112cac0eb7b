"""Small training jobs on 101 rows. As a script, it runs them on one of two ranks and pickles the results."""

import os
import pickle
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
import transformers
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import streameval as se
from streameval.integrations.lightning import Metrics
from streameval.integrations.torch import AllRanks, EvalSampler, OnDevice, sync
from streameval.integrations.transformers import compute_metrics

SEEDED = torch.Generator().manual_seed(0)
FEATURES = torch.randn(101, 1, generator=SEEDED)
LABELS = (FEATURES[:, 0] + torch.randn(101, generator=SEEDED) > 0).long()
DATA = TensorDataset(FEATURES, LABELS)
TEMPLATE = se.BinaryEvaluator(score_type="logit")
KEYS = ["count", "roc_auc", "log_loss", "mcc"]
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Module(lightning.LightningModule):
    """A model that never learns, so each row's logit is its feature. It keeps the rows that it trains on."""

    def __init__(self, template=TEMPLATE):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))
        self.train_metrics = Metrics(template, KEYS, prefix="train_")
        self.val_metrics = self.train_metrics.clone("val_")
        self.rows, self.epochs = [], []

    def train_dataloader(self):
        return DataLoader(TensorDataset(FEATURES[:96], LABELS[:96]), batch_size=8)

    def val_dataloader(self):
        return DataLoader(DATA, batch_size=10, sampler=EvalSampler(DATA))

    def training_step(self, batch):
        self.train_metrics.update(batch[1], batch[0][:, 0])
        self.log_dict(self.train_metrics, on_step=False, on_epoch=True)
        self.rows.append((self.current_epoch, *batch))
        return 0 * self.unused

    def validation_step(self, batch):
        self.val_metrics.update(batch[1], batch[0][:, 0])
        self.log_dict(self.val_metrics)

    def on_train_epoch_end(self):
        self.epochs.append({key: float(value) for key, value in self.trainer.callback_metrics.items()})

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Unsharded(Module):
    """A model that leaves the sharding to Lightning, and trains on an odd number of rows too."""

    def train_dataloader(self):
        return DataLoader(DATA, batch_size=8)

    def val_dataloader(self):
        return DataLoader(DATA, batch_size=16)


def fit(module, checkpoint=None, *callbacks, **settings):
    """Fit a module, and return what it logged in each epoch and the rows that it trained on."""
    trainer = lightning.Trainer(
        **QUIET | {"devices": int(os.environ.get("WORLD_SIZE", 1)), "max_epochs": 2} | settings,
        callbacks=[*callbacks],
        enable_checkpointing=any(isinstance(callback, ModelCheckpoint) for callback in callbacks),
    )
    trainer.fit(module, ckpt_path=checkpoint)
    return {"epochs": module.epochs, "rows": module.rows}


def checkpoint_every_step(folder):
    return ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)


class Classifier(torch.nn.Module):
    """A model for Hugging Face's Trainer, whose logit for the second class is the row's feature."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x, labels):
        return {"loss": 0 * self.unused, "logits": torch.cat([0 * x, x], 1), "hidden": x}


class Stream(IterableDataset):
    """The rows as a dataset that has no length and no index."""

    def __iter__(self):
        return ({"x": x, "labels": label} for x, label in DATA)


class SizedStream(Stream):
    """The rows as a dataset that has a length, but no index."""

    def __len__(self):
        return len(DATA)


def hugging_face_trainer(folder, metrics, **settings):
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        per_device_eval_batch_size=16,
        disable_tqdm=True,
        ddp_backend="gloo" if dist.is_initialized() else None,
        **settings,
    )
    rows = [{"x": x, "labels": label} for x, label in DATA]
    return transformers.Trainer(
        Classifier(), arguments, train_dataset=rows, eval_dataset=rows, compute_metrics=metrics
    )


def result_and_warnings(call):
    """Return a call's result or its streameval error, and the messages of its warnings about metrics."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except se.Error as error:
            result = error
    relevant = [
        warning
        for warning in caught
        if warning.category is RuntimeWarning or "metric" in str(warning.message).lower()
    ]
    return result, [str(warning.message) for warning in relevant]


def lightning_jobs(folder):
    """Yield the name and the function of each job. The other frameworks' jobs below take the same form."""
    yield "fit", lambda: fit(Module(), None, checkpoint_every_step(folder))
    yield "on device", lambda: fit(Module(OnDevice(TEMPLATE)), max_epochs=1)
    yield "resumed", lambda: fit(Module(), folder / "step=4.ckpt")
    yield "resumed from one", lambda: fit(Module(), folder / "alone" / "step=4.ckpt", max_epochs=1)
    yield "default sampler", lambda: fit(Unsharded(), max_epochs=1)
    yield "no sampler", lambda: fit(Unsharded(), max_epochs=1, use_distributed_sampler=False)
    yield (
        "one rank alone",
        lambda: fit(Unsharded(), max_epochs=1, devices=1) if dist.get_rank() == 0 else None,
    )
    yield "weights alone", lambda: [*Module().state_dict()] if dist.get_rank() == 0 else None


def accelerate_jobs(folder):
    accelerator = Accelerator(cpu=True)

    def loop(evaluator, *, prepared, sampler=None, gathered=False, batches=slice(None)):
        loader = DataLoader(DATA, batch_size=16, sampler=sampler)
        for at, (x, y) in enumerate(accelerator.prepare(loader) if prepared else loader):
            batch = accelerator.gather_for_metrics((y, x[:, 0])) if gathered else (y, x[:, 0])
            if at in range(99)[batches]:
                evaluator.update(*batch)
        return evaluator

    yield "gathered", lambda: loop(TEMPLATE.fresh(), prepared=True, gathered=True).compute()
    yield "sampled", lambda: sync(loop(TEMPLATE.fresh(), prepared=False, sampler=EvalSampler(DATA))).compute()
    yield "padded", lambda: sync(loop(TEMPLATE.fresh(), prepared=True))
    yield "sharded twice", lambda: sync(loop(TEMPLATE.fresh(), prepared=True, sampler=EvalSampler(DATA)))
    yield "gathered and synced", lambda: sync(loop(TEMPLATE.fresh(), prepared=True, gathered=True))

    shared, per_rank, unwrapped = (TEMPLATE.fresh() for _ in range(3))
    accelerator.register_for_checkpointing(shared, AllRanks(per_rank), unwrapped)

    def run_batches(batches):
        loop(shared, prepared=True, gathered=True, batches=batches)
        for evaluator in (per_rank, unwrapped):
            loop(evaluator, prepared=False, sampler=EvalSampler(DATA), batches=batches)

    run_batches(slice(2))
    accelerator.save_state(folder / "accelerate")
    accelerator.wait_for_everyone()
    run_batches(slice(1))  # Rows that the resume must forget.
    accelerator.load_state(folder / "accelerate")
    run_batches(slice(2, None))
    yield "gathered, resumed", shared.compute
    yield "sampled, resumed", lambda: sync(per_rank).compute()
    yield "unwrapped, resumed", lambda: sync(unwrapped).compute()


def hugging_face_jobs(folder):
    for by_batch in (False, True):

        def train(checkpoint=None, by_batch=by_batch):
            settings = {"max_steps": 4, "save_steps": 2, "eval_steps": 2, "eval_strategy": "steps"}
            metrics = compute_metrics(TEMPLATE, KEYS)
            trainer = hugging_face_trainer(
                folder / f"{by_batch}", metrics, batch_eval_metrics=by_batch, **settings
            )
            trainer.train(checkpoint)
            return [entry for entry in trainer.state.log_history if "eval_count" in entry]

        yield f"trainer {by_batch}", train
        dist.barrier()
        yield f"trainer {by_batch}, resumed", lambda at=folder / f"{by_batch}": train(f"{at}/checkpoint-2")

        for stream, dispatch in product((Stream, SizedStream), (None, False)):
            settings = {"batch_eval_metrics": by_batch, "accelerator_config": {"dispatch_batches": dispatch}}
            trainer = hugging_face_trainer(folder, compute_metrics(TEMPLATE, KEYS), **settings)
            yield f"{stream.__name__} {by_batch} {dispatch}", partial(trainer.evaluate, stream())


if __name__ == "__main__":
    output_folder = Path(sys.argv[1])
    jobs = (lightning_jobs, accelerate_jobs, hugging_face_jobs)
    results = {name: result_and_warnings(call) for job in jobs for name, call in job(output_folder)}
    (output_folder / f"{dist.get_rank()}.pickle").write_bytes(pickle.dumps(results))
    dist.barrier()
    dist.destroy_process_group()
