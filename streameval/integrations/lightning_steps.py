"""This module finds the current step of a Lightning run, and drops the rows that its sampler repeated."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DistributedSampler, default_collate

from streameval.errors import InputError
from streameval.integrations.adapting import caller


class Step(NamedTuple):
    """The current step of a Lightning Trainer.

    `run` identifies the pass over the data, and `batches` counts the batches that have started. `loader` and
    `batch` are the indexes of the current data loader and batch.
    """

    is_training: bool
    run: tuple[Any, ...]
    batches: int
    loader: int | None  # These two are None between batches.
    batch: int | None

    @classmethod
    def of(cls, trainer: Any) -> "Step":
        loop = trainer.fit_loop.epoch_loop if trainer.training else trainer._active_loop
        run = trainer.state.stage, trainer.current_epoch, trainer.training or trainer.global_step
        progress = loop.batch_progress.current
        if trainer.training:
            place = (0, loop.batch_idx) if progress.ready > progress.completed else (None, None)
        else:
            variables = caller("_evaluation_step", "_predict_step")
            place = variables.get("dataloader_idx"), variables.get("batch_idx")
        return cls(trainer.training, run, progress.ready, *place)


def running_trainer() -> Any:
    """Return the Trainer whose loop led to this call, if one did."""
    return caller("Trainer._run_stage").get("self")


def without_padding(trainer: Any, step: Step, arguments: Any) -> Any:
    """Return the arguments of `update` without any row that the sampler repeated, or None if none is left.

    To give all ranks as many rows, a `DistributedSampler` ends some with a row that another already has. If
    that row cannot be identified, an evaluation that would reach it raises `InputError`, and a training step
    keeps it, since the model did train on it.
    """
    loaders = (trainer.fit_loop if step.is_training else trainer._active_loop)._combined_loader
    if loaders is None or ((step.loader is None or step.is_training) and len(loaders.flattened) > 1):
        return arguments
    loader = loaders.flattened[step.loader or 0]
    batches = getattr(loader, "batch_sampler", None)
    sampler: Any = getattr(batches, "sampler", getattr(loader, "sampler", None))
    if getattr(sampler, "total_size", 0) <= len(getattr(sampler, "dataset", ())):
        return arguments
    batch_size = 1 if batches is None else getattr(batches, "batch_size", None)
    if obstacle := _obstacle(loader, sampler, step, arguments):
        if step.is_training or not _reaches_the_end(trainer, step, loader):
            return arguments
        # Every rank raises at its first batch, so that no rank waits and no epoch is wasted.
        raise InputError(
            f"Lightning's sampler repeats rows to make the ranks even, and {obstacle}, so they would count "
            "twice.\nGive the DataLoader sampler=streameval.integrations.torch.EvalSampler(dataset)."
        )
    real_rows = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
    batch, kept = divmod(real_rows, batch_size or 1)
    if real_rows == len(sampler) or step.batch != batch:
        return arguments
    return _first_rows(arguments, kept) if kept else None


def _obstacle(loader: Any, sampler: Any, step: Step, arguments: Any) -> str | None:
    """Return why the last row of these arguments may not be the sampler's last row, or None if it is."""
    batches = loader.batch_sampler
    is_known = type(sampler) is DistributedSampler or type(sampler).__name__ == "DistributedSamplerWrapper"
    if (
        not is_known
        or not getattr(loader, "in_order", True)
        or type(batches) not in (BatchSampler, type(None))
    ):
        return "this loader has an order of its own"
    if step.batch is None:
        return "this update is outside a step"
    if batches is None or batches.batch_size == 1:
        return None
    if loader.collate_fn is not default_collate:
        return "this loader's collate_fn may reorder them"
    size = min(batches.batch_size, len(sampler) - step.batch * batches.batch_size)
    return None if _lengths(arguments) == {size} else "this update does not have one entry for each row"


def _reaches_the_end(trainer: Any, step: Step, loader: Any) -> bool:
    if trainer.sanity_checking:  # The check is short, so use the limit of the validation that follows.
        limit = trainer.limit_val_batches
        return bool(limit >= (1 if isinstance(limit, float) else len(loader)))
    return bool(trainer._active_loop.max_batches[step.loader or 0] >= len(loader))


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0


def _lengths(value: Any) -> set[int]:
    if isinstance(value, Mapping):
        return {length for item in value.values() for length in _lengths(item)}
    return {len(value)} if _is_column(value) else set()


def _first_rows(value: Any, count: int) -> Any:
    if isinstance(value, Mapping):
        return {key: _first_rows(item, count) for key, item in value.items()}
    return value[:count] if _is_column(value) else value
