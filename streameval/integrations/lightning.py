"""Metrics for a LightningModule, which `log_dict` takes as it takes a torchmetrics collection.

Lightning logs one torchmetrics `Metric` for each name. So `Metrics` offers a `_KeyMetric` for each report
key, and all of those read one accumulator, which `_SharedState` holds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from streameval._extras import needs_extra
from streameval.core.accumulator import Accumulator
from streameval.core.checkpoints import unpack_state_dict
from streameval.errors import InputError
from streameval.integrations.call_stack import locals_of_caller, locals_of_callers
from streameval.integrations.key_selection import KeySelection

with needs_extra("lightning"):
    import torch
    from torch import Tensor
    from torchmetrics import Metric

    from streameval.integrations.lightning_steps import (
        Step,
        UpdateArguments,
        running_trainer,
        without_padding,
    )
    from streameval.integrations.torch import AllRanks, sync_distinct

if TYPE_CHECKING:
    from lightning import Trainer

__all__ = ["Metrics"]

# The names of the two entries that a `Metrics` adds to a state dict.
_STATE_ENTRY, _EPOCH_ENTRY = "streameval", "streameval_epoch"
_NOT_TRAINING = -1  # This stands for the epoch of rows that come from no training epoch.
_USE_ONE_EACH = "Use one Metrics for each, as clone() makes."


class Metrics(torch.nn.Module):  # type: ignore[misc]
    """A collection of metrics for one stage and one dataloader of a LightningModule.

    Make it an attribute of the module, `update` it in a step, and pass it to `self.log_dict`. Lightning then
    syncs it at the end of each epoch, logs it and resets it. The Trainer's checkpoints keep the rows of an
    unfinished training epoch.

    Args:
        template: Any accumulator that merges. Only its kind and settings are used.
        keys: The report keys to log. The default is all. `*` stands for any text without a slash.
        prefix: Text to put before each logged key, such as `val_`.
    """

    def __init__(
        self, template: Accumulator, keys: str | Iterable[str] | None = None, prefix: str = ""
    ) -> None:
        super().__init__()
        self._selection, self._prefix = KeySelection(template, keys), prefix
        if not (self._selection.initial_keys or self._selection.slice_patterns):
            raise InputError("This accumulator has no result while it is empty.\nName what to log in keys=.")
        self._shared = _SharedState(self._selection)
        keys = self._selection.initial_keys
        self._keys = torch.nn.ModuleList(_KeyMetric(self._shared, key) for key in keys)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def update(self, *batch: Any, **named: Any) -> None:
        """Add a batch, given as for the template's `update`: labels first, then scores."""
        arguments = self._shared.begin_update(UpdateArguments(batch, named))
        if arguments is not None:
            self._shared.accumulator.update(*arguments.positional, **arguments.named)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *batch: Any, **named: Any) -> dict[str, Tensor]:
        """Add a batch, and return this rank's values for that batch alone, which `on_step=True` logs."""
        shared = self._shared
        arguments = shared.begin_update(UpdateArguments(batch, named))
        if arguments is None:  # The batch is only padding. It gets values, but does not count in the epoch.
            result = self._selection.template.fresh().step(*batch, **named)
        else:
            result = shared.accumulator.step(*arguments.positional, **arguments.named)
        shared.step_values = self._selection.values_to_log(result, is_step=True)
        return _BatchValues(self, self._as_named_tensors(shared.step_values))

    def compute(self) -> dict[str, Tensor]:
        """Return the values to log for the rows so far, as tensors. Every rank must call it."""
        return self._as_named_tensors(self._selection.values_to_log(self.synced().compute()))

    def synced(self) -> Any:
        """Return an accumulator with all ranks' rows, for its notes and curves. Every rank must call it."""
        return self._shared.synced()

    def reset(self) -> None:
        """Forget every row. Lightning does this itself for metrics that were passed to `log_dict`."""
        self._shared.reset()

    def clone(self, prefix: str | None = None) -> Metrics:
        """Return an empty `Metrics` with the same template and keys, as for another stage."""
        prefix = self._prefix if prefix is None else prefix
        return Metrics(self._selection.template, self._selection.keys, prefix)

    def items(self) -> list[tuple[str, Metric]]:
        """Return the logged name and a torchmetrics metric for each key, as `log_dict` asks for them."""
        if patterns := self._selection.slice_patterns:
            raise InputError(
                f"Lightning must know every key in advance, and {patterns[0]!r} depends on the rows.\n"
                "Call self.log_dict(self.metrics.compute()) in on_validation_epoch_end."
            )
        return [(self._prefix + metric.key, metric) for metric in self._keys]

    def __getitem__(self, key: str) -> Metric:
        """Return one key's metric, for `self.log`. The key may come with or without the prefix."""
        metrics = dict(self.items())
        return metrics[key if key in metrics else self._prefix + key]

    def __repr__(self) -> str:
        selection = self._selection
        return f"Metrics({selection.template!r}, keys={selection.keys!r}, prefix={self._prefix!r})"

    def _as_named_tensors(self, values: dict[str, float]) -> dict[str, Tensor]:
        return {self._prefix + key: _as_tensor(value) for key, value in values.items()}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Save all ranks' rows in a Trainer's checkpoint, and this rank's rows outside a LightningModule.

        A LightningModule's `state_dict()` gets no rows. One rank alone may ask for that, so it cannot sync.
        """
        shared = self._shared
        # Lightning calls on_save_checkpoint only on callbacks and on the LightningModule. To a child, a
        # checkpoint looks like any other call of state_dict().
        if locals_of_caller("dump_checkpoint"):
            accumulator = shared.accumulator.fresh() if shared.is_logged else shared.synced()
        elif _is_inside_lightning_module():
            return
        else:
            accumulator = shared.accumulator
        has_rows = accumulator.to_bytes() != accumulator.fresh().to_bytes()
        if has_rows:
            state = np.frombuffer(unpack_state_dict(accumulator.state_dict()), np.uint8)
            destination[prefix + _STATE_ENTRY] = torch.from_numpy(state.copy())
            destination[prefix + _EPOCH_ENTRY] = torch.tensor(shared.epoch)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: object) -> None:
        """Load the rows that `_save_to_state_dict` saved, if it saved any."""
        state = state_dict.pop(prefix + _STATE_ENTRY, None)
        if state is not None:
            shared = self._shared
            shared.reset()
            # A LightningModule's checkpoint holds the rows of all ranks, and any other holds this rank's.
            target = AllRanks(shared.accumulator) if _is_inside_lightning_module() else shared.accumulator
            target.load_state_dict({_STATE_ENTRY: state.cpu().numpy().tobytes()})
            shared.epoch = int(state_dict.pop(prefix + _EPOCH_ENTRY))
            shared.is_just_loaded = True
        super()._load_from_state_dict(state_dict, prefix, *others)


def _is_inside_lightning_module() -> bool:
    """Return whether the state dict that is being saved or loaded is that of a whole LightningModule."""
    # PyTorch's state dict hooks get only a prefix, which does not tell a LightningModule from another parent.
    modules = (call.get("self") for call in locals_of_callers("state_dict", "load_state_dict"))
    # The LightningModule of either package, `lightning` or `pytorch_lightning`, has this method.
    return any(hasattr(type(module), "log_dict") for module in modules)


class _SharedState:
    """The accumulator that all the keys of one `Metrics` read, and its place in the Trainer's run."""

    def __init__(self, selection: KeySelection) -> None:
        self.selection = selection
        self.accumulator = selection.template.fresh()
        # A Trainer may have one process within a larger job, as when one rank tests by itself.
        self._trainer_has_one_process = False
        self.reset()

    def reset(self) -> None:
        self.accumulator.reset()
        self.epoch = _NOT_TRAINING  # The training epoch that the rows belong to.
        self.is_just_loaded = False  # The rows came from a checkpoint, and no update has followed.
        self.is_logged = False  # Lightning has read the epoch's values, and no update has followed.
        self.step_values: dict[str, float] = {}  # The last batch's values, if it came through `forward`.
        self._last_step: Step | None = None  # The last step that added rows.
        self._is_resumed_epoch = False
        self._unread_values: dict[str, float] = {}  # The values of the last sync that are yet to be logged.

    def begin_update(self, arguments: UpdateArguments) -> UpdateArguments | None:
        """Get ready for an update. Return its arguments without padding, or None if no row is left."""
        if self.selection.schema.members:
            arguments = arguments.with_named_members(self.selection.schema)
        unpadded: UpdateArguments | None = arguments
        trainer = running_trainer()
        if trainer is not None:
            step = self._advance_to_current_step(trainer)
            # A resumed loader may start again, so a batch's number no longer tells which rows it has.
            if not self._is_resumed_epoch:
                unpadded = without_padding(trainer, step, arguments)
        self.is_just_loaded = self.is_logged = False
        self.step_values, self._unread_values = {}, {}
        return unpadded

    def _advance_to_current_step(self, trainer: Trainer) -> Step:
        """Return the Trainer's step. Reset if it starts a new pass, and raise if it mixes two sets of rows.

        Lightning resets only the metrics that it has seen logged, so its resets are not enough.
        """
        last, step = self._last_step, Step.current(trainer)
        epoch = trainer.current_epoch if step.is_training else _NOT_TRAINING
        if last is None:
            # Loaded rows count only if Lightning goes on with the training epoch that they belong to.
            is_in_mid_epoch = step.is_training and trainer.fit_loop.epoch_loop.batch_idx > 0
            if self.is_just_loaded and not (is_in_mid_epoch and epoch == self.epoch):
                self.reset()
            self._is_resumed_epoch = self.is_just_loaded
        elif last.is_training and not step.is_training and trainer.state.fn == "fit":
            problem = "This Metrics has rows of training, and gets those of validation."
            raise InputError(f"{problem}\n{_USE_ONE_EACH}")
        elif last.pass_id != step.pass_id or step.batches_started < last.batches_started:
            self.reset()
        elif last.loader_index != step.loader_index and None not in (last.loader_index, step.loader_index):
            raise InputError(f"This Metrics gets the rows of several dataloaders.\n{_USE_ONE_EACH}")
        self._last_step, self.epoch = step, epoch
        self._trainer_has_one_process = trainer.world_size == 1
        return step

    def synced(self) -> Accumulator:
        """Return a new accumulator with the rows of all the Trainer's ranks."""
        return self.accumulator.copy() if self._trainer_has_one_process else sync_distinct(self.accumulator)

    def read_epoch_value(self, key: str) -> float:
        """Return one key's value for all ranks. Lightning asks for each in turn, and one sync serves all."""
        if key not in self._unread_values:
            self._unread_values = self.selection.values_to_log(self.synced().compute())
        self.is_logged = True
        return self._unread_values.pop(key, math.nan)


class _KeyMetric(Metric):  # type: ignore[misc]
    """The torchmetrics `Metric` that Lightning logs for one report key. It keeps no rows itself."""

    full_state_update = False

    def __init__(self, shared: _SharedState, key: str) -> None:
        super().__init__()
        self.shared, self.key = shared, key
        del self.compute  # The base has wrapped `compute`, to sync and cache in its own way.

    def update(self, *batch: Any, **named: Any) -> None:
        raise InputError(f"{self.key} shares its rows with the other keys.\nUpdate the Metrics itself.")

    def compute(self) -> Tensor:
        return _as_tensor(self.shared.read_epoch_value(self.key))

    def reset(self) -> None:
        self.shared.reset()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        del self.compute  # The base has wrapped it again.

    @property
    def _forward_cache(self) -> Tensor | None:
        """The last batch's value, which Lightning reads whenever the key is logged, and logs for the step."""
        if self.key in self.shared.step_values:
            return _as_tensor(self.shared.step_values[self.key])
        self._log_epoch_in_place_of_step()
        return None

    @_forward_cache.setter
    def _forward_cache(self, _: object) -> None:
        """Ignore the base's attempts to clear the value, which follows from the shared state."""

    def _log_epoch_in_place_of_step(self) -> None:
        """Log the epoch's value, if the user logs only steps but calls `update`, which gives a step no value.

        Logging only steps is the default in `training_step`, where nothing would be logged otherwise.
        """
        # Lightning tells a metric nothing of how it is being logged, and has no hook for logging.
        call = locals_of_caller("_ResultCollection.log")
        if call.get("value") is not self or call["on_epoch"]:
            return
        option_names = "prog_bar", "logger", "add_dataloader_idx", "metric_attribute"
        options = {name: call[name] for name in option_names}
        # One hook cannot log a name in two ways, so this call claims to come from a hook with another name.
        call["self"].log(f"{call['fx']}.epoch", call["name"], self, on_step=False, on_epoch=True, **options)


class _BatchValues(dict[str, Any]):
    """The dict of one batch's values that calling a `Metrics` returns.

    `log_dict` would average such values over the batches, so it alone gets their metrics from `items`.
    """

    def __init__(self, metrics: Metrics, values: dict[str, Tensor]) -> None:
        self._original_values = {name: value.as_subclass(_BatchValue) for name, value in values.items()}
        super().__init__(self._original_values)
        self._owner = metrics

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def items(self) -> Any:
        # `log_dict` calls `items` just as a user would, and has no hook.
        if locals_of_caller("LightningModule.log_dict").get("dictionary") is not self:
            return super().items()
        # A value that the user has added or replaced is logged as it is.
        metrics = dict(self._owner.items())
        return [
            (name, metrics.get(name, value) if value is self._original_values.get(name) else value)
            for name, value in super().items()
        ]

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


class _BatchValue(Tensor):  # type: ignore[misc]
    """One batch's value, as a tensor that refuses to be logged as a mean over the batches."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # Operations on it give plain tensors.

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def clone(self, **options: Any) -> Tensor:
        # `log` has no hook, but it clones each tensor that it gets, so its arguments can be checked here.
        call = locals_of_caller("LightningModule.log")
        if call and _logs_mean_over_batches(call["self"]._current_fx_name or "", call.get("on_epoch")):
            raise InputError(
                f"{call['name']} is one batch's value, and the mean over batches is not the epoch's value.\n"
                "Log the metric itself, as in self.log(name, self.metrics[key])."
            )
        return super().clone(**options)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.detach())


def _logs_mean_over_batches(hook: str, on_epoch: bool | None) -> bool:
    """Return whether `self.log(..., on_epoch=on_epoch)` averages the batches, when called in this hook."""
    if on_epoch is None:  # Under torch.compile, the default that Lightning has filled in is not visible.
        return hook in ("validation_step", "test_step")
    return on_epoch and "epoch" not in hook


def _as_tensor(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float64, device="cpu")
