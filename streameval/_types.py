"""Type aliases that every layer shares."""

import os
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
# One number or an array of them, where NumPy treats both alike. A union would need a cast at every use.
Numbers: TypeAlias = Any

Folder: TypeAlias = str | os.PathLike[str] | None
Label: TypeAlias = str | int  # The name or number of a class.
ScoreType: TypeAlias = Literal["probability", "logit", "raw"]
Missing: TypeAlias = Literal["raise", "skip"]  # What to do with a row that has a missing value.
MissingOrWrong: TypeAlias = Literal["raise", "skip", "wrong"]  # "wrong" makes no prediction an error.
State: TypeAlias = dict[str, Any]  # State as it is saved: nested dicts and lists of arrays and JSON values.
