"""Run a program apart from the clock and the working folder, and turn its results into JSON values."""

import datetime
import json
import os
import tempfile
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from .data import NOW, Draw

MAX_ARRAY_LENGTH = 100  # A longer array is recorded as a sample and a checksum.
# The documented attributes of reports, curves, calibrators, mistakes, differences and findings.
ATTRIBUTES = (
    *("bounds", "intervals", "notes", "overall", "fpr", "tpr", "precision", "recall", "thresholds", "k"),
    *("prob_true", "prob_pred", "weight", "scores", "probabilities", "id", "label", "predicted", "score"),
    *("key", "model", "baseline", "model_value", "baseline_value", "value", "low", "high", "level"),
    *("p_value", "verdict", "column", "start", "end", "observed", "expected", "rows", "related"),
)


class Recorder:
    """The description and the named results of one program."""

    def __init__(self, seed: str):
        self.seed = seed
        self.description: list[str] = []
        self.results: dict[str, Any] = {}
        self._calls: Counter[str] = Counter()

    def call(self, name: str, function: Callable, /, *arguments: Any, **keywords: Any) -> None:
        """Record what a call returns or raises, and any warnings."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", ResourceWarning)  # These come whenever garbage is collected.
            try:
                result = function(*arguments, **keywords)
                outcome = {"result": to_json_value(result)}
                if hasattr(result, "to_json"):
                    outcome |= {"to_json": json.loads(result.to_json()), "str": str(result)}
            except Exception as error:
                outcome = {"raises": type(error).__name__, "message": str(error)}
        if caught:
            outcome["warnings"] = [str(warning.message) for warning in caught]
        self._calls[name] += 1
        self.results[f"{name} #{self._calls[name]}"] = outcome


def to_json_value(value: Any) -> Any:
    """Return a result as JSON values, with its keys in order and without the names of its classes."""
    if isinstance(value, np.ndarray) and value.size > MAX_ARRAY_LENGTH:
        sample = value.ravel()[:: value.size // 20].tolist()
        return {"shape": list(value.shape), "sample": sample, "checksum": zlib.crc32(value.tobytes())}
    if isinstance(value, np.ndarray | np.generic):
        return to_json_value(value.tolist())
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, datetime.date | datetime.timedelta):
        return str(value)
    if type(value) in (list, tuple):
        return [to_json_value(item) for item in value]
    converted = {}
    if isinstance(value, dict):
        converted = {repr(key): to_json_value(item) for key, item in value.items()}
    elif isinstance(value, list):
        converted = {"items": to_json_value(list(value))}
    if type(value) is not dict:
        converted |= {
            name: to_json_value(getattr(value, name)) for name in ATTRIBUTES if hasattr(value, name)
        }
    return converted


def stopped_clock() -> float:
    return float(NOW)


def run_isolated(program: Callable[[Draw, Recorder], None], seed: str) -> dict[str, Any]:
    """Run a program in an empty folder with the clock stopped, and return its description and results."""
    recorder, home = Recorder(seed), Path.cwd()
    with tempfile.TemporaryDirectory() as folder, mock.patch("time.time", stopped_clock):
        os.chdir(folder)
        recorder.call("program", program, Draw(seed), recorder)
        text = json.dumps(recorder.results).replace(str(Path.cwd()), "FOLDER")
        os.chdir(home)
    # An error may name the module of a class that is defined here, which depends on how this tool was run.
    results = json.loads(text.replace("bench.programs.", "programs."))
    return {"description": "; ".join(recorder.description), "results": results}
