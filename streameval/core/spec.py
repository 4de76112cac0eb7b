"""`Spec` describes an evaluation, so that the code above the engine need not look at any wrapper."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from streameval.core.accumulator import Accumulator, settings_of
from streameval.registry.kinds import ModelKind, kind_of
from streameval.registry.metrics import DELTA, Metric, describe


class Wrapper(NamedTuple):
    """A class such as `Sliced`, and its settings other than the template."""

    wrapper_class: type[Accumulator]
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Spec:
    """The model's evaluator with its settings, and any intervals, compared models, slices and windows.

    >>> from streameval import BinaryEvaluator, Compared, Sliced
    >>> spec = Spec(BinaryEvaluator()).wrapped_in(Compared, models=["old", "new"]).wrapped_in(Sliced)
    >>> same = Spec.of(spec.build())
    >>> same.models, same.has_slices, same.has_windows
    (('old', 'new'), True, False)

    Attributes:
        evaluator: An empty accumulator of one model, without any wrapper. Nobody may update it.
        wrappers: The wrappers around it, innermost first.
    """

    evaluator: Accumulator
    wrappers: tuple[Wrapper, ...] = ()

    @classmethod
    def of(cls, accumulator: Accumulator) -> "Spec":
        """Return the description of any accumulator, full or empty."""
        if accumulator._wrapper_role is None:
            return cls(accumulator.fresh())
        settings = dict(settings_of(accumulator))
        return cls.of(settings.pop("template")).wrapped_in(type(accumulator), **settings)

    def build(self) -> Accumulator:
        """Return a new, empty accumulator that fits this description."""
        accumulator = self.evaluator.fresh()
        for wrapper_class, settings in self.wrappers:
            accumulator = wrapper_class(template=accumulator, **settings)
        return accumulator

    def wrapped_in(self, wrapper_class: type[Accumulator], **settings: Any) -> "Spec":
        """Return this description with one more wrapper on the outside."""
        return replace(self, wrappers=(*self.wrappers, Wrapper(wrapper_class, settings)))

    def of_one_group(self) -> "Spec":
        """Return this description without slices and windows, which describes one slice of one window."""
        kept = (wrapper for wrapper in self.wrappers if wrapper.wrapper_class._wrapper_role == "intervals")
        return replace(self, wrappers=tuple(kept))

    def describe(self, key: str) -> Metric:
        """Return the registry's entry for a key, with the direction that the evaluator's settings give it.

        >>> from streameval.evaluators.mean import Mean
        >>> Spec(Mean(higher_is_better=False)).describe("p90").higher_is_better
        False
        """
        member = str(key).removeprefix(DELTA).partition("/")[0]  # In a `Collection`, it has the settings.
        evaluator = (
            self.settings["members"].get(member) if isinstance(self.settings.get("members"), dict) else None
        )
        settings = settings_of(evaluator) if isinstance(evaluator, Accumulator) else self.settings
        metric, direction = describe(key), settings.get("higher_is_better")
        if metric.has_direction_of_scores and isinstance(direction, bool):
            return replace(metric, higher_is_better=direction)
        return metric

    @property
    def kind(self) -> ModelKind | None:
        """The registry's entry for the evaluator, or None for an accumulator that is not registered."""
        return kind_of(self.evaluator)

    @property
    def settings(self) -> Mapping[str, Any]:
        """The arguments of the evaluator's constructor."""
        return settings_of(self.evaluator)

    @property
    def has_classes(self) -> bool:
        """Whether the results include a report for each class. A positive label makes a model two-class."""
        return bool(self.kind and self.kind.has_classes and self.settings.get("pos_label") is None)

    @property
    def has_intervals(self) -> bool:
        """Whether it keeps jackknife groups, as `Resampled` and `Compared` do."""
        return "intervals" in self._settings_by_role

    @property
    def models(self) -> tuple[str, ...]:
        """The names of the compared models, with the baseline first. It is empty for a single model."""
        return tuple(self._settings_by_role.get("intervals", {}).get("models", ()))

    @property
    def has_slices(self) -> bool:
        return "slices" in self._settings_by_role

    @property
    def has_windows(self) -> bool:
        return "windows" in self._settings_by_role

    @property
    def timezone(self) -> str:
        """The time zone in which the windows begin."""
        return self._settings_by_role.get("windows", {}).get("timezone") or "UTC"

    @property
    def _settings_by_role(self) -> dict[str | None, Mapping[str, Any]]:
        """The settings of each wrapper, keyed by its role, such as "slices" or "windows"."""
        return {wrapper_class._wrapper_role: settings for wrapper_class, settings in reversed(self.wrappers)}
