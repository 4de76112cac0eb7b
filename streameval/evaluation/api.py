"""`evaluate` and `compare`: the whole report on a frame or some files, from one call."""

import inspect
from collections.abc import Callable
from typing import Any, Never

from streameval._extras import needs_extra
from streameval._flags import about_options
from streameval.errors import InputError, message_of
from streameval.evaluation import kinds  # noqa: F401  This registers the built-in kinds of model.
from streameval.evaluation.options import Options, options_of
from streameval.evaluation.wording import with_keywords
from streameval.output.results import Results


def evaluate(data: Any, *misplaced: Never, **options: Any) -> Results:
    """Evaluate one model's predictions: every metric, by class, slice and window, with any findings.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"y": [0, 1, 0, 1], "p": [0.1, 0.8, 0.6, 0.4], "os": ["a", "a", "b", "b"]})
    >>> result = evaluate(frame, label="y", score="p", by="os")
    >>> result.overall["roc_auc"], result.slices["os", "b"]["roc_auc"]
    (0.75, 0.0)

    It needs the `cli` extra.

    Args:
        data: A pandas or Polars frame, a DuckDB result or any Arrow stream. Or the path or the URL of a
            file, a folder or a Delta table, or a list of those. `labels` takes the same.
        options: The flags of `streameval evaluate`, with underscores, such as `label="y"`, `score="p"`,
            `by=["country", "device"]`, `time="ts"`, `window="1d"` and `reference="7d"`.
    """
    return _run("evaluate", data, misplaced, options)


def compare(data: Any, *misplaced: Never, **options: Any) -> Results:
    """Compare models on the same rows, with a paired test. The first is the baseline.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"y": [0, 1, 0, 1], "old": [0.1, 0.4, 0.6, 0.9], "new": [0.1, 0.6, 0.6, 0.9]})
    >>> compare(pd.concat([frame] * 100), label="y", score=["old", "new"]).difference("roc_auc").verdict
    'better'

    Args:
        data: As in `evaluate`. Or, with `id`, a list of paths that are one model each, or a dict from each
            model's name to its path or frame.
        options: The flags of `streameval compare`, with underscores. `score` or `prediction` lists a column
            for each model. With a column for each class, `model` is a dict from each name to its columns.
    """
    return _run("compare", data, misplaced, options)


def _run(command: str, data: Any, misplaced: tuple[object, ...], keywords: dict[str, Any]) -> Results:
    """Run `evaluate` or `compare`, whose errors and notes then name keywords in place of flags."""
    with needs_extra("cli"):
        from streameval.evaluation.conclusions import write_outputs
        from streameval.evaluation.predictions import evaluate_predictions

    if misplaced:
        raise TypeError(
            f"{command}() takes one table, and the names of its columns as keywords.\n"
            f'Call {command}(frame, label="y", score=...), or for arrays use an evaluator\'s update.'
        )
    if "json" in keywords:
        raise TypeError(
            f"{command}() prints nothing, so it has no keyword 'json'.\nCall to_json() on its result."
        )
    try:
        options = Options.parse(command, keywords)
        results = evaluate_predictions(data, options, is_comparison=command == "compare", for_page=True)
    except InputError as error:
        raise InputError(with_keywords(message_of(error))) from None
    results.wording = with_keywords
    write_outputs(results, options)
    if results.findings_error is not None:  # Returning no findings would pass for an all-clear.
        raise InputError(with_keywords(results.findings_error))
    return results


def _show_keywords(function: Callable[..., Results]) -> None:
    """List a function's keywords in its signature and its docstring, for `help` and for a notebook."""
    options = {name: option for name, option in options_of(function.__name__).items() if name != "json"}
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=getattr(Options, name, False))
        for name in options
    ]
    lines = [f"    {name}: {about_options(option.help)}" for name, option in options.items()]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keyword Args:", *lines])
    signature = inspect.signature(function)
    function.__signature__ = signature.replace(parameters=[signature.parameters["data"], *keywords])  # type: ignore[attr-defined]


_show_keywords(evaluate)
_show_keywords(compare)
