"""The registry of kinds of model, such as two-class or ranking, with one entry for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ModelKind:
    """All that `se.evaluate`, the command and the pages know about one kind of model.

    Attributes:
        name: An identifier. If the kind has `flag_help`, this is also the name of its flag.
        title: The heading of its page.
        evaluator: The class of its evaluator.
        flag_help: The help of an on-off option, such as `--regression`, that selects this kind.
        matches: For a kind without a flag, says whether some `Options` describe such a model.
        selected_by: Completes the message "--beta does not apply with ...". The default is the flag.
        build: Makes the evaluator, if its class should not simply be called. Whichever makes it gets the
            settings that the user gave, and an option that it has no parameter for is refused.
        ignores: Settings that mean nothing to this kind and do no harm, so they are dropped and not refused.
        has_classes: Whether the evaluator's `per_class()` belongs in the results.
        has_mistakes: Whether `Mistakes` takes the same rows, so that the worst can be listed.
    """

    name: str
    title: str
    evaluator: type
    flag_help: str | None = None
    matches: Callable[[Any], bool] = lambda options: False
    selected_by: str = ""
    build: Callable[..., Any] | None = None
    ignores: tuple[str, ...] = ()
    has_classes: bool = False
    has_mistakes: bool = False


KINDS: dict[str, ModelKind] = {}


def register_kinds(*kinds: ModelKind) -> None:
    """Add kinds of model to the registry. If several match the same options, the earliest is used."""
    for kind in kinds:
        if kind.name in KINDS:
            raise ValueError(f"The kind {kind.name!r} is already registered.\nChoose another name.")
        KINDS[kind.name] = kind


def kind_of(evaluator: object) -> ModelKind | None:
    """Return the entry of an evaluator's class or of its parent, or None if it has neither."""
    return next((kind for kind in KINDS.values() if isinstance(evaluator, kind.evaluator)), None)
