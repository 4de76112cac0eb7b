"""`Chart`: a chart that has not been computed yet."""

from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeAlias

from streameval._text import printable
from streameval.errors import InputError

P = ParamSpec("P")
Specification: TypeAlias = dict[str, Any]  # In Vega-Lite, with its data inline. It is strict JSON.


class Chart(NamedTuple):
    """A chart, with the title that a page writes above it and the caption that goes below.

    `build` computes the specification. It returns None if the chart does not suit the model, and the chart
    is then left out.
    """

    title: str
    caption: str
    build: Callable[[], Specification | None]


def lazy_chart(
    title: str, caption: str, build: Callable[P, Specification | None], *args: P.args, **keywords: P.kwargs
) -> Chart:
    """Return a chart that calls `build` with these arguments, and is left out if they do not suit it."""

    def build_if_suited() -> Specification | None:
        try:
            return build(*args, **keywords)
        except InputError:
            return None

    return Chart(printable(title), caption, build_if_suited)
