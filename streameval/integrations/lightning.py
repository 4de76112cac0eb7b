"""Metrics for a LightningModule, which `log_dict` takes as it takes a torchmetrics collection."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from streameval._extras import needs_extra
from streameval.core.accumulator import Accumulator
from streameval.core.checkpoints import unpacked
from streameval.errors import InputError
from streameval.integrations.adapting import Readout, caller, callers

with needs_extra("lightning"):
    import torch
    from torchmetrics import Metric

    from streameval.integrations.lightning_steps import Step, running_trainer, without_padding
    from streameval.integrations.torch import AllRanks, sync_distinct

__all__ = ["Metrics"]

_ROWS, _EPOCH = "streameval", "streameval_epoch"
_ONE_EACH = "Use one Metrics for each, as clone() makes."


class Metrics(torch.nn.Module):  # type: ignore[misc]
    """Make it an attribute of the module, `update` it in a step, and pass it to `self.log_dict`.

    Lightning then syncs it at the end of each epoch, logs it and resets it. The Trainer's checkpoints keep
    the rows of an unfinished training epoch. Each stage and each dataloader needs one of its own.

    Args:
        template: Any accumulator that merges. Only its kind and settings are used.
        keys: The report keys to log. The default is all.
        prefix: Goes before each logged key, as `val_` would.
    """

    def __init__(
        self, template: Accumulator, keys: str | Iterable[str] | None = None, prefix: str = ""
    ) -> None:
        super().__init__()
        self._readout, self._prefix = Readout(template, keys), prefix
        if not self._readout.first_keys:
            raise InputError("This accumulator has no result while it is empty.\nName what to log in keys=.")
        self._rows = _Rows(self._readout)
        self._keys = torch.nn.ModuleList(_Key(self._rows, key) for key in self._readout.first_keys)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def update(self, *batch: Any, **named: Any) -> None:
        """The template's `update`: labels first, then scores."""
        if (arguments := self._rows.prepare(batch, named)) is not None:
            self._rows.accumulator.update(*arguments[0], **arguments[1])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *batch: Any, **named: Any) -> dict[str, Any]:
        """`update`, and this rank's values for this batch alone, which `on_step=True` logs."""
        rows = self._rows
        if (arguments := rows.prepare(batch, named)) is None:
            result = self._readout.template.fresh().step(*batch, **named)
        else:
            result = rows.accumulator.step(*arguments[0], **arguments[1])
        rows.of_step = self._readout(result, is_step=True)
        return _BatchValues(self, self._tensors(rows.of_step))

    def compute(self) -> dict[str, Any]:
        """The logged values so far, as tensors. Every rank must call it."""
        return self._tensors(self._readout(self.synced().compute()))

    def synced(self) -> Any:
        """The template with the rows of all ranks, for its report and curves. Every rank must call it."""
        return self._rows.synced()

    def reset(self) -> None:
        """Forget every row. Lightning does this itself for metrics that were passed to `log_dict`."""
        self._rows.reset()

    def clone(self, prefix: str | None = None) -> "Metrics":
        """An empty one like it, as for another stage."""
        return Metrics(self._readout.template, self._readout.keys, self._prefix if prefix is None else prefix)

    def items(self) -> list[tuple[str, Any]]:
        """A torchmetrics metric for each key, which is what `log_dict` asks for."""
        return [(self._prefix + own.key, own) for own in self._keys]

    def __getitem__(self, key: str) -> Any:
        """One key's metric, for `self.log`."""
        metrics = dict(self.items())
        return metrics[key if key in metrics else self._prefix + key]

    def __repr__(self) -> str:
        return f"Metrics({self._readout.template!r}, keys={self._readout.keys!r}, prefix={self._prefix!r})"

    def _tensors(self, values: dict[str, float]) -> dict[str, Any]:
        return {self._prefix + key: _tensor(own) for key, own in values.items()}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """A model's own `state_dict` stays its weights, since one rank alone may ask for those."""
        rows = self._rows
        if caller("dump_checkpoint"):  # Which every rank calls.
            accumulator = rows.accumulator.fresh() if rows.are_logged else rows.synced()
        elif not _is_part_of_a_model():
            accumulator = rows.accumulator
        else:
            return
        if accumulator.to_bytes() != accumulator.fresh().to_bytes():
            state = np.frombuffer(unpacked(accumulator.state_dict()), np.uint8)
            destination[prefix + _ROWS] = torch.from_numpy(state.copy())
            destination[prefix + _EPOCH] = torch.tensor(rows.epoch)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        if (state := state_dict.pop(prefix + _ROWS, None)) is not None:
            rows = self._rows
            rows.reset()
            # A model's checkpoint holds the rows of all ranks, and our own holds this rank's.
            target = AllRanks(rows.accumulator) if _is_part_of_a_model() else rows.accumulator
            target.load_state_dict({_ROWS: state.cpu().numpy().tobytes()})
            rows.epoch, rows.are_restored = int(state_dict.pop(prefix + _EPOCH)), True
        super()._load_from_state_dict(state_dict, prefix, *others)


class _BatchValues(dict[str, Any]):
    """One batch's values. `log_dict` gets their metrics instead, since it would average the batches."""

    def __init__(self, metrics: Metrics, values: dict[str, Any]) -> None:
        self._originals = {name: value.as_subclass(_BatchValue) for name, value in values.items()}
        super().__init__(self._originals)
        self._metrics = dict(metrics.items())

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def items(self) -> Any:
        if caller("LightningModule.log_dict").get("dictionary") is not self:
            return super().items()
        return [
            (name, self._metrics.get(name, value) if value is self._originals.get(name) else value)
            for name, value in super().items()
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _BatchValue(torch.Tensor):  # type: ignore[misc]
    """One batch's value, which refuses to be logged as a mean over batches. Lightning clones what it logs."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # Operations on it give plain tensors.

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def clone(self, **options: Any) -> Any:
        call = caller("LightningModule.log")
        hook = (call["self"]._current_fx_name or "") if call else ""
        # Under torch.compile, on_epoch is still None where Lightning has filled in its default.
        is_default_mean = call.get("on_epoch") is None and hook in ("validation_step", "test_step")
        if is_default_mean or (call.get("on_epoch") and "epoch" not in hook):
            raise InputError(
                f"{call['name']} is one batch's value, and the mean over batches is not the epoch's value.\n"
                "Log the metric itself, as in self.log(name, self.metrics[key])."
            )
        return super().clone(**options)

    def __deepcopy__(self, memo: object) -> Any:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.detach())


class _Rows:
    """What the keys of one `Metrics` share."""

    def __init__(self, readout: Readout) -> None:
        self.readout, self.accumulator = readout, readout.template.fresh()
        self._is_alone = False  # Whether the last Trainer had one process, as when one rank tests by itself.
        self.reset()

    def reset(self) -> None:
        self.accumulator.reset()
        self.epoch = -1  # The training epoch of the rows, if they are of one.
        self._step: Step | None = None  # The last that added rows.
        self._is_resumed = False
        self.are_restored = self.are_logged = False
        self.of_step: dict[str, float] = {}
        self._unread: dict[str, float] = {}

    def prepare(self, batch: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, Any] | None:
        """Get ready for an update. Return its arguments less any repeated row, or None if no row is left."""
        arguments: Any = {"batch": dict(enumerate(batch)), "named": named}
        if (trainer := running_trainer()) is not None:
            step = self._follow(trainer)
            if not self._is_resumed:
                arguments = without_padding(trainer, step, arguments)
        self.are_restored = self.are_logged = False
        self.of_step, self._unread = {}, {}
        return None if arguments is None else (arguments["batch"].values(), arguments["named"])

    def _follow(self, trainer: Any) -> Step:
        """Start each epoch afresh, also where Lightning has not logged the last one, and so not reset it."""
        last, now = self._step, Step.of(trainer)
        epoch = trainer.current_epoch if now.is_training else -1
        is_in_mid_epoch = now.is_training and trainer.fit_loop.epoch_loop.batch_idx > 0
        if last is None:
            # Lightning resumes only a training epoch, and resets nothing that it has not seen logged.
            if self.are_restored and not (is_in_mid_epoch and epoch == self.epoch):
                self.reset()
            # A resumed loader may start again, so a batch's number no longer tells its rows.
            self._is_resumed = self.are_restored
        elif last.is_training and not now.is_training and trainer.state.fn == "fit":
            raise InputError(f"This Metrics has rows of training, and gets those of validation.\n{_ONE_EACH}")
        elif last.run != now.run or now.batches < last.batches:
            self.reset()
        elif last.loader != now.loader and None not in (last.loader, now.loader):
            raise InputError(f"This Metrics gets the rows of several dataloaders.\n{_ONE_EACH}")
        self._step, self.epoch, self._is_alone = now, epoch, trainer.world_size == 1
        return now

    def synced(self) -> Accumulator:
        return self.accumulator.copy() if self._is_alone else sync_distinct(self.accumulator)

    def value(self, key: str) -> float:
        """Lightning asks for each key in turn, and one sync serves them all."""
        if key not in self._unread:
            self._unread = self.readout(self.synced().compute())
        self.are_logged = True
        return self._unread.pop(key, math.nan)


class _Key(Metric):  # type: ignore[misc]
    full_state_update = False

    def __init__(self, rows: _Rows, key: str) -> None:
        super().__init__()
        self.rows, self.key = rows, key
        del self.compute  # The base's wrapper would sync and cache for itself.

    def update(self, *batch: Any, **named: Any) -> None:
        raise InputError(f"{self.key} shares its rows with the other keys.\nUpdate the Metrics itself.")

    def compute(self) -> Any:
        return _tensor(self.rows.value(self.key))

    def reset(self) -> None:
        self.rows.reset()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        del self.compute

    @property
    def _forward_cache(self) -> Any:
        """Lightning reads this whenever the key is logged, and logs it as the step's value."""
        if self.key in self.rows.of_step:
            return _tensor(self.rows.of_step[self.key])
        # After update() a step has no value. If only steps were to be logged, as they are by default in
        # training_step, the epoch is logged instead. Lightning keeps the two apart by their hooks' names.
        call = caller("_ResultCollection.log")
        if call.get("value") is self and not call["on_epoch"]:
            options = {
                name: call[name] for name in ("prog_bar", "logger", "add_dataloader_idx", "metric_attribute")
            }
            call["self"].log(
                f"{call['fx']}.epoch", call["name"], self, on_step=False, on_epoch=True, **options
            )
        return None

    @_forward_cache.setter
    def _forward_cache(self, _: Any) -> None:
        """The base clears it, but it follows from the rows."""


def _tensor(value: float) -> Any:
    return torch.tensor(value, dtype=torch.float64, device="cpu")


def _is_part_of_a_model() -> bool:
    """Return whether the state that is being saved or loaded is that of a whole LightningModule."""
    # Modules of either package, `lightning` or `pytorch_lightning`, have this method.
    return any(
        hasattr(type(call.get("self")), "log_dict") for call in callers("state_dict", "load_state_dict")
    )
