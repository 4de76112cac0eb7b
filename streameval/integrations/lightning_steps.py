"""The current step of a Lightning run, and the removal of the row that its sampler repeats as padding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, default_collate

from streameval.errors import InputError
from streameval.inputs.members import arguments_by_member
from streameval.inputs.schema import MEMBERS, Schema
from streameval.integrations.call_stack import locals_of_caller

if TYPE_CHECKING:
    from lightning import Trainer


def running_trainer() -> Trainer | None:
    """Return the Trainer whose loop led to this call, if one did."""
    # Lightning gives its Trainer only to callbacks, to the LightningModule, and to LightningModules directly
    # inside that. A child cannot add a callback, and cannot find its parent: PyTorch's hook for registering
    # a module does not run when a model is copied or unpickled, as under strategy="ddp_spawn".
    return locals_of_caller("Trainer._run_stage").get("self")


class Step(NamedTuple):
    """The position of a Lightning Trainer in its training, validation, test or prediction loop."""

    is_training: bool
    pass_id: tuple[object, ...]  # This is the same for all the steps of one pass over the data.
    batches_started: int  # In this pass, over all its dataloaders.
    loader_index: int | None  # Both indexes are None between batches.
    batch_index: int | None

    @classmethod
    def current(cls, trainer: Trainer) -> Step:
        pass_id: tuple[object, ...] = (trainer.state.stage, trainer.current_epoch)
        loader_index = batch_index = None
        if trainer.training:
            progress = trainer.fit_loop.epoch_loop.batch_progress.current
            if progress.ready > progress.completed:
                loader_index, batch_index = 0, trainer.fit_loop.epoch_loop.batch_idx
        else:
            progress = trainer._active_loop.batch_progress.current
            pass_id += (trainer.global_step,)  # Validation may run several times in one epoch.
            # These loops pass their indexes only to the hooks of callbacks and of the LightningModule.
            step = locals_of_caller("_evaluation_step", "_predict_step")
            loader_index, batch_index = step.get("dataloader_idx"), step.get("batch_idx")
        return cls(trainer.training, pass_id, progress.ready, loader_index, batch_index)


class UpdateArguments(NamedTuple):
    """The arguments of one call of `update`."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def with_named_members(self, schema: Schema) -> UpdateArguments:
        """Return a `Collection`'s batch with a dict for each member, since a tuple would pass for rows."""
        if self.positional:
            members, *others = self.positional
            return self._replace(positional=(arguments_by_member(members, schema), *others))
        return self._replace(
            named=self.named | {MEMBERS: arguments_by_member(self.named.get(MEMBERS), schema)}
        )

    def lengths(self) -> set[int]:
        """Return the distinct lengths of the arguments that have an entry for each row."""
        return {length for value in (*self.positional, self.named) for length in _lengths(value)}

    def first_rows(self, count: int) -> UpdateArguments:
        positional = tuple(_first_rows(value, count) for value in self.positional)
        return UpdateArguments(positional, _first_rows(self.named, count))


def without_padding(trainer: Trainer, step: Step, arguments: UpdateArguments) -> UpdateArguments | None:
    """Return the arguments of `update` without any row that the sampler repeated, or None if none is left.

    To give all ranks as many rows, a `DistributedSampler` ends some with a row that another already has. If
    that row cannot be identified, an evaluation that would reach it raises `InputError`, and a training step
    keeps it, since the model did train on it.
    """
    loader = _current_loader(trainer, step)
    if loader is None:
        return arguments
    batch_sampler = getattr(loader, "batch_sampler", None)
    sampler: DistributedSampler = getattr(batch_sampler, "sampler", getattr(loader, "sampler", None))
    is_padded = getattr(sampler, "total_size", 0) > len(getattr(sampler, "dataset", ()))
    if not is_padded:
        return arguments
    if reason := _why_padding_is_unidentifiable(loader, sampler, step, arguments):
        if step.is_training or not _reaches_last_batch(trainer, step, loader):
            return arguments
        # Every rank raises at its first batch, so that no rank waits and no epoch is wasted.
        raise InputError(
            f"Lightning's sampler repeats rows to make the ranks even, and {reason}, so they would count "
            "twice.\nGive the DataLoader sampler=streameval.integrations.torch.EvalSampler(dataset)."
        )
    real_rows = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
    batch_size = 1 if batch_sampler is None else batch_sampler.batch_size
    padded_batch, real_rows_in_batch = divmod(real_rows, batch_size)
    if real_rows == len(sampler) or step.batch_index != padded_batch:
        return arguments
    return arguments.first_rows(real_rows_in_batch) if real_rows_in_batch else None


def _current_loader(trainer: Trainer, step: Step) -> DataLoader | None:
    """Return the dataloader that this step's rows came from, or None if that is not known."""
    combined = (trainer.fit_loop if step.is_training else trainer._active_loop)._combined_loader
    if combined is None:
        return None
    # A training step gets a batch from each of its loaders at once.
    if len(combined.flattened) > 1 and (step.is_training or step.loader_index is None):
        return None
    return combined.flattened[step.loader_index or 0]


def _why_padding_is_unidentifiable(
    loader: DataLoader, sampler: DistributedSampler, step: Step, arguments: UpdateArguments
) -> str | None:
    """Return why the last row of these arguments may not be the sampler's last row, or None if it is."""
    batch_sampler = loader.batch_sampler
    has_usual_order = (
        (type(sampler) is DistributedSampler or type(sampler).__name__ == "DistributedSamplerWrapper")
        and getattr(loader, "in_order", True)
        and (batch_sampler is None or type(batch_sampler) is BatchSampler)
    )
    if not has_usual_order:
        return "this loader has an order of its own"
    if step.batch_index is None:
        return "this update is outside a step"
    if batch_sampler is None or batch_sampler.batch_size == 1:
        return None
    if loader.collate_fn is not default_collate:
        return "this loader's collate_fn may reorder them"
    rows_in_batch = min(batch_sampler.batch_size, len(sampler) - step.batch_index * batch_sampler.batch_size)
    if arguments.lengths() != {rows_in_batch}:
        return "this update does not have one entry for each row"
    return None


def _reaches_last_batch(trainer: Trainer, step: Step, loader: DataLoader) -> bool:
    """Return whether this evaluation reads its loader to the end, where the padding is."""
    if trainer.sanity_checking:  # The check is short, so use the limit of the validation that follows.
        limit = trainer.limit_val_batches  # A float is a fraction of the batches, and an int their number.
        return bool(limit >= (1 if isinstance(limit, float) else len(loader)))
    return bool(trainer._active_loop.max_batches[step.loader_index or 0] >= len(loader))


def _has_rows(value: object) -> bool:
    """Return whether an argument has an entry for each row, as opposed to one value for the whole batch."""
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0


def _lengths(value: Any) -> set[int]:
    """Return the numbers of rows that a value has, or that the values nested in a mapping have."""
    if isinstance(value, Mapping):
        return {length for item in value.values() for length in _lengths(item)}
    return {len(value)} if _has_rows(value) else set()


def _first_rows(value: Any, count: int) -> Any:
    if isinstance(value, Mapping):
        return {key: _first_rows(item, count) for key, item in value.items()}
    return value[:count] if _has_rows(value) else value
