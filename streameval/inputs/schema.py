"""What an accumulator takes, for whatever feeds it: a file, a frame, a wrapper or a joiner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from streameval._types import Label, ScoreType
from streameval.inputs.times import TimeReader


class Role(Enum):
    LABEL = auto()
    SCORE = auto()
    GRADE = auto()
    WEIGHT = auto()
    ID = auto()
    UNIT = auto()
    SLICE = auto()
    TIME = auto()
    LABEL_OR_NUMBER = auto()
    NUMBER = auto()


# The roles that the names of a user's own arguments give them. Any other holds numbers.
_BY_NAME = {
    "y_true": Role.LABEL_OR_NUMBER,
    "y_pred": Role.LABEL_OR_NUMBER,
    "query_id": Role.ID,
    "by": Role.SLICE,
    "time": Role.TIME,
}


class Argument(NamedTuple):
    role: Role
    required: bool = True


WEIGHT = {"sample_weight": Argument(Role.WEIGHT, required=False)}
LABELS_AND_SCORES = {"y_true": Argument(Role.LABEL), "y_score": Argument(Role.SCORE)} | WEIGHT


class Reduction(NamedTuple):
    """That each row of class scores may come as its `RowSums`."""

    class_axis: int
    ranks: bool


@dataclass(frozen=True)
class Schema:
    arguments: Mapping[str, Argument]  # Those of `update`, in order.
    takes_any: bool = False  # It has **kwargs too.
    labels: Sequence[Label] = ()  # The labels that the settings name.
    columns: Sequence[Label] = ()  # What each column of a matrix of scores stands for.
    example: tuple[Any, ...] = ()  # The required arguments of one valid row, if known.
    score_type: ScoreType | None = None
    reduction: Reduction | None = None
    skips_missing: bool = False
    learns_negative: bool = False  # Beside pos_label it takes one label: the first that comes.
    merges: bool = True
    resamples: bool = False
    models: Sequence[str] = ()  # Those that it compares. The argument `model_argument` has an entry for each.
    model_argument: str = ""
    times: TimeReader | None = None  # These two are those of its windows.
    keep: float | None = None

    def takes(self, name: str) -> bool:
        return self.takes_any or name in self.arguments

    @property
    def positive(self) -> Label:
        """Of two classes, the one whose score it takes."""
        return self.labels[0] if self.learns_negative else 1

    @property
    def is_multilabel(self) -> bool:
        return bool(self.example) and isinstance(self.example[0], list)

    def role(self, name: str) -> Role:
        return self.arguments[name].role if name in self.arguments else _BY_NAME.get(name, Role.NUMBER)

    def also(self, name: str, argument: Argument, **changes: Any) -> "Schema":
        return replace(self, arguments={**self.arguments, name: argument}, **changes)
