"""Which columns each model of `compare` has."""

from typing import Any

import click

from streameval._text import show, show_all
from streameval.inputs.names import stems


def models_given(
    scores: tuple[str, ...], predictions: tuple[str, ...], named: tuple[str, ...]
) -> dict[str, Any]:
    """The fields of a `Model`. Its own columns are the baseline's."""
    if sum(map(bool, (scores, predictions, named))) != 1:
        raise click.UsageError("Name the models with one of --score, --prediction and --model.")
    pairs = [*map(_named, named), *((column, (column,)) for column in scores + predictions)]
    if len(models := dict(pairs)) < len(pairs):
        raise click.UsageError("A model is named twice.")
    if len(models) < 2:
        raise click.UsageError("It takes two models or more, as in --score champion challenger.")
    first = pairs[0][1]
    if len({*map(len, models.values())}) > 1:
        raise click.UsageError("The models have different numbers of columns. Give each one for every class.")
    if len(first) > 1:
        models = {name: _in_order_of(first, name, own) for name, own in models.items()}
    return {
        "models": models,
        "scores": () if predictions else first,
        "prediction": first if predictions else (),
    }


def _named(text: str) -> tuple[str, tuple[str, ...]]:
    name, _, columns = text.partition("=")
    if not (name and columns):
        advice = "Write a name and its columns, as in old=p_cat,p_dog."
        raise click.BadParameter(f"{show(text)} is no model. {advice}", param_hint="--model")
    return name, tuple(columns.split(","))


def _in_order_of(first: tuple[str, ...], name: str, columns: tuple[str, ...]) -> tuple[str, ...]:
    classes, by_class = stems(first), dict(zip(stems(columns), columns, strict=True))
    if by_class.keys() != set(classes):
        raise click.UsageError(
            f"The columns of {show(name)} are for {show_all(list(by_class))}, and the baseline's for "
            f"{show_all(classes)}. Name each column for its class, after a prefix for its model."
        )
    return tuple(by_class[own] for own in classes)
