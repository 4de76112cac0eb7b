"""`Schema`: a description of what an accumulator's `update` takes, for the code that feeds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from streameval._types import Label, ScoreType
from streameval.inputs.times import TimeReader


class Role(Enum):
    """What an argument of `update` holds. It decides how a file's column for that argument is parsed."""

    LABEL = auto()  # A true or a predicted class.
    SCORE = auto()
    GRADE = auto()  # An item's relevance to a query.
    WEIGHT = auto()
    ID = auto()  # The id of a query or of a row.
    UNIT = auto()  # What dependent rows share, such as a user or a patient.
    SLICE = auto()  # The columns to slice by.
    TIME = auto()
    LABEL_OR_NUMBER = auto()  # The truth or prediction of a user's accumulator, which may do regression.
    NUMBER = auto()


# The role of an argument that no schema lists follows from its name. Any other name holds numbers.
_ROLE_BY_NAME = {
    "y_true": Role.LABEL_OR_NUMBER,
    "y_pred": Role.LABEL_OR_NUMBER,
    "query_id": Role.ID,
    "by": Role.SLICE,
    "time": Role.TIME,
}


class Argument(NamedTuple):
    """The description of one argument of `update`."""

    role: Role
    required: bool = True


MEMBERS = "members"  # The one argument of a `Collection`.
SAMPLE_WEIGHT = {"sample_weight": Argument(Role.WEIGHT, required=False)}
LABELS_AND_SCORES = {"y_true": Argument(Role.LABEL), "y_score": Argument(Role.SCORE)} | SAMPLE_WEIGHT


class Reduction(NamedTuple):
    """How a device, such as a GPU, may reduce each row of class scores to `RowSums` before `update`."""

    class_axis: int
    ranks: bool  # Whether the rank of the true class is needed.


@dataclass(frozen=True)
class Schema:
    """What an accumulator's `update` takes. File readers, adapters, wrappers and joiners all consult it.

    Attributes:
        arguments: The arguments of `update` by name, in order. Each wrapper adds one at the end.
        takes_any: Whether `update` also has `**kwargs`.
        labels: The labels that the settings name, `ignore_label` included.
        columns: The class that each column of a matrix of scores stands for. It is empty for a single score.
        example: The required arguments of one valid row, or () if none is known.
        score_type: What the scores are, or None if there are none or their type is unknown.
        reduction: How class scores may be reduced on a device, or None if they must come whole.
        skips_missing: Whether a row with a missing value is skipped rather than refused.
        learns_negative: Whether `pos_label` is set and the first other label becomes the negative class.
        takes_tag_lists: Whether each row is a sentence, with a list of tags in `y_true` and in `y_pred`.
        merges: Whether two such accumulators can be merged.
        resamples: Whether the rows are assigned to jackknife groups, as by `Resampled` and `Compared`.
        models: The names of the models that are compared, if any.
        model_argument: The name of the argument, such as "y_score", that has an entry for each model.
        members: For a `Collection`, the schema of each member by name.
        times: The reader of the argument `time`, or None if there are no windows.
        keep: For how many seconds windows are kept, or None if there are none or all are kept.
    """

    arguments: Mapping[str, Argument]
    takes_any: bool = False
    labels: Sequence[Label] = ()
    columns: Sequence[Label] = ()
    example: tuple[Any, ...] = ()
    score_type: ScoreType | None = None
    reduction: Reduction | None = None
    skips_missing: bool = False
    learns_negative: bool = False
    takes_tag_lists: bool = False
    merges: bool = True
    resamples: bool = False
    models: Sequence[str] = ()
    model_argument: str = ""
    members: Mapping[str, "Schema"] = field(default_factory=dict)
    times: TimeReader | None = None
    keep: float | None = None

    def takes(self, name: str) -> bool:
        """Return whether `update` accepts an argument of this name."""
        return self.takes_any or name in self.arguments

    @property
    def positive_label(self) -> Label:
        """The label of the positive class, whose score a two-class accumulator takes."""
        return self.labels[0] if self.learns_negative else 1

    @property
    def is_multilabel(self) -> bool:
        """Whether each row of y_true has a 0 or 1 for every label."""
        return bool(self.example) and isinstance(self.example[0], list)

    @property
    def is_regression(self) -> bool:
        """Whether y_true holds numbers to predict, and not classes or grades."""
        return "y_true" in self.arguments and self.role("y_true") is Role.NUMBER

    @property
    def output_argument(self) -> str | None:
        """The argument that holds a model's output: one with a usual name, or else the second."""
        names = list(self.arguments)
        candidates = "y_score", "y_pred", "values", *([MEMBERS] if self.members else []), *names[1:2]
        return next((name for name in candidates if name in names), None)

    def member(self, name: str) -> "Schema":
        """Return the schema of a member of a `Collection`. In a comparison, it takes each model's output."""
        member = self.members[name]
        return replace(member, models=self.models, model_argument=member.output_argument or "")

    def role(self, name: str) -> Role:
        """Return the role of an argument, guessing it from the name if the schema does not list it."""
        return self.arguments[name].role if name in self.arguments else _ROLE_BY_NAME.get(name, Role.NUMBER)

    def with_argument(self, name: str, argument: Argument, **changes: Any) -> "Schema":
        """Return the schema with one more argument at the end, and with `changes` to its other fields."""
        return replace(self, arguments={**self.arguments, name: argument}, **changes)
