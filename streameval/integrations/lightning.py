"""Metrics for a LightningModule, which `log_dict` takes as it takes a torchmetrics collection."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from streameval._extras import needs_extra
from streameval.core.accumulator import Accumulator
from streameval.core.checkpoints import unpacked
from streameval.errors import InputError, warn
from streameval.integrations.adapting import Readout, callers

with needs_extra("lightning"):
    import torch
    from torchmetrics import Metric

    from streameval.integrations.torch import AllRanks, sync

__all__ = ["Metrics"]

_ROWS, _EPOCH = "streameval", "streameval_epoch"
_ONE_EACH = "Use one for each, as clone() makes."


class Metrics(torch.nn.Module):  # type: ignore[misc]
    """Make it an attribute of the module, `update` it in a step, and pass it to `self.log_dict`.

    Lightning then syncs it at the end of each epoch, logs it and resets it. The Trainer's checkpoints keep
    the rows of an unfinished training epoch. A key that is undefined is logged as a model with no skill
    would score, so that `EarlyStopping` and `ModelCheckpoint` go on.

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
        self._rows.add(lambda accumulator: accumulator.update(*batch, **named))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *batch: Any, **named: Any) -> dict[str, Any]:
        """`update`, and this rank's values for this batch alone, which `on_step=True` logs."""
        result = self._rows.add(lambda accumulator: accumulator.step(*batch, **named))
        self._rows.of_step = self._readout(result, is_step=True)
        return self._tensors(self._rows.of_step)

    def compute(self) -> dict[str, Any]:
        """The logged values so far, as tensors. Every rank must call it."""
        return self._tensors(self._readout(self.synced().compute()))

    def synced(self) -> Any:
        """The template with the rows of all ranks, for its report and curves. Every rank must call it."""
        return sync(self._rows.accumulator)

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
        rows, calls = self._rows, [*callers()]
        if any(name == "dump_checkpoint" for name, _ in calls):  # Which every rank calls.
            accumulator = rows.accumulator.fresh() if rows.are_logged else sync(rows.accumulator)
        elif not any(_is_lightning_module(own) for _, own in calls):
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
            is_whole = any(_is_lightning_module(own) for _, own in callers())
            target = AllRanks(rows.accumulator) if is_whole else rows.accumulator
            target.load_state_dict({_ROWS: state.cpu().numpy().tobytes()})
            rows.epoch, rows.are_restored = int(state_dict.pop(prefix + _EPOCH)), True
        super()._load_from_state_dict(state_dict, prefix, *others)


class _Step(NamedTuple):
    is_training: bool
    run: tuple[Any, ...]
    loader: int | None
    batches: int

    @classmethod
    def of(cls, trainer: Any) -> "_Step":
        loop = trainer.fit_loop.epoch_loop if trainer.training else trainer._active_loop
        run = trainer.state.stage, trainer.current_epoch, trainer.training or trainer.global_step
        loader = getattr(trainer._results, "dataloader_idx", None) if not trainer.predicting else None
        return cls(trainer.training, run, loader, loop.batch_progress.current.ready)


def _is_padded(trainer: Any, number: int) -> bool:
    loaders = trainer._active_loop._combined_loader
    sampler = None if loaders is None else getattr(loaders.flattened[number], "sampler", None)
    return bool(getattr(sampler, "total_size", 0) > len(getattr(sampler, "dataset", ())))


class _Rows:
    """What the keys of one `Metrics` share."""

    def __init__(self, readout: Readout) -> None:
        self.readout, self.accumulator = readout, readout.template.fresh()
        self.reset()

    def reset(self) -> None:
        self.accumulator.reset()
        self.epoch = -1  # The training epoch of the rows, if they are of one.
        self._step: _Step | None = None  # The last that added rows.
        self.are_restored = self.are_logged = False
        self.of_step: dict[str, float] = {}
        self._unread: dict[str, float] = {}

    def add(self, change: Callable[[Accumulator], Any]) -> Any:
        module = next((own for _, own in callers() if _is_lightning_module(own)), None)
        if (trainer := getattr(module, "_trainer", None)) is not None and trainer.state.stage is not None:
            epoch = trainer.current_epoch if trainer.training else -1
            # Lightning resumes only a training epoch, and resets nothing that it has not seen logged.
            goes_on = trainer.training and epoch == self.epoch and trainer.fit_loop.epoch_loop.batch_idx > 0
            if self.are_restored and not goes_on:
                self.reset()
            self._follow(trainer)
            self.epoch = epoch
        self.are_restored = self.are_logged = False
        self.of_step, self._unread = {}, {}
        return change(self.accumulator)

    def _follow(self, trainer: Any) -> None:
        """A new epoch starts afresh, also where Lightning has not logged the last, and so not reset it."""
        last, now = self._step, _Step.of(trainer)
        if last is not None and last.is_training and not now.is_training and trainer.state.fn == "fit":
            warn(f"This Metrics has rows of training, and now gets those of validation. {_ONE_EACH}")
        elif last is not None and (last.run != now.run or now.batches < last.batches):
            self.reset()
        elif last is not None and last.loader != now.loader and None not in (last.loader, now.loader):
            warn(f"This Metrics gets the rows of several dataloaders, and pools them. {_ONE_EACH}")
        if self._step is None and not now.is_training and _is_padded(trainer, now.loader or 0):
            warn(
                "Lightning's sampler repeats rows to make the ranks even, and they count twice. "
                "Give the DataLoader sampler=streameval.integrations.torch.EvalSampler(dataset)."
            )
        self._step = now

    def value(self, key: str) -> float:
        """Lightning asks for each key in turn, and one sync serves them all."""
        if key not in self._unread:
            self._unread = self.readout(sync(self.accumulator).compute())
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
        return _tensor(self.rows.of_step[self.key]) if self.key in self.rows.of_step else None

    @_forward_cache.setter
    def _forward_cache(self, _: Any) -> None:
        """The base clears it, but it follows from the rows."""


def _tensor(value: float) -> Any:
    return torch.tensor(value, dtype=torch.float64, device="cpu")


def _is_lightning_module(value: object) -> bool:
    """From `lightning` or from `pytorch_lightning`."""
    return isinstance(value, torch.nn.Module) and hasattr(type(value), "log_dict")
