"""`Chart`: a chart that has not been computed yet."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Specification: TypeAlias = dict[str, Any]  # In Vega-Lite, with its data inline. It is strict JSON.


class Chart(NamedTuple):
    """A chart, with the title that a page writes above it and the caption that goes below.

    `build` computes the specification. It returns None if the chart does not suit the model, and the chart
    is then left out.
    """

    title: str
    caption: str
    build: Callable[[], Specification | None]
