"""The library's errors and advice, in the command line's own terms."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

import click

from streameval._sentences import Advice, Mention, Setting, reworded
from streameval._text import printable
from streameval.errors import Error, message_of

# The settings that the command offers.
_FLAGS = {"missing": "--skip-missing", "y_pred": "--prediction"} | {
    name: f"--{name.replace('_', '-')}"
    for name in (
        *("adaptive", "exact", "max_bins", "max_memory", "score_type", "threshold", "min_grade"),
        *("pos_label", "default_label", "ignore_label", "class_names", "average_over", "ordinal"),
        *("at_fpr", "at_top", "top_k", "beta", "reference", "key"),
        *("encoding", "escape_char", "label_separator", "na", "sheet"),
        *("header", "quotes", "allow_duplicates"),
        *("match_case", "ignore_case", "confidence", "ranges"),
        *("maximize", "min_precision", "min_recall", "max_fpr", "cost"),
    )
}
_TAKE_THEIR_VALUE = {"score_type", "quotes", "y_pred", "confidence"}
_IN_PLACE_OF = {
    "max_slices": "Cut numbers into --ranges, or group",
    "classes": "Name the classes with --classes, in the order of their scores, or name each --score column "
    "for its class. With two classes, you can pass the positive one's column alone. For a column per "
    "model, use streameval compare.",
    "labels": "Name every label with --classes, in the order of their scores.",
    "multilabel": " For several labels to a row, pass --multilabel.",
    "mask": "pass --classes 0 1.",
    "one_hot": "For one-hot labels, pass --one-hot.",
    "vectors": "Name the classes of such vectors with --classes, in place of any --pos-label. A monitor "
    "takes them at init.",
    "calibration": " The table of evaluate --calibration can.",
    "scores": " For scores, use --score.",
}


class Refusal(click.ClickException):
    exit_code = 2


@contextmanager
def refusals(context: str = "") -> Iterator[None]:
    """Turn a refusal into a short message and exit status 2."""
    try:
        yield
    except (Error, ImportError) as error:
        raise Refusal(context + with_flags(message_of(error))) from error
    except MemoryError as error:
        raise Refusal("Out of memory.\nDrop --exact or --query, or use fewer slices and windows.") from error
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Refusal(f"{error.filename!r}: {error.strerror}." if error.filename else str(error)) from error


def with_flags(message: str) -> str:
    return reworded(message, _as_flag)


def _as_flag(mention: Mention) -> str | Mention:
    if isinstance(mention, Advice):
        is_offered = mention.setting in _FLAGS
        return (
            with_flags(mention.text) if is_offered else _IN_PLACE_OF.get(mention.setting, mention.otherwise)
        )
    if isinstance(mention, Setting) and mention.name in ("classes", "labels"):
        return "--classes"
    if isinstance(mention, Setting) and (flag := _FLAGS.get(mention.name)):
        if mention.name == "escape_char" and isinstance(mention.value, str):
            return f"{flag} '{mention.value}'"
        if mention.name == "ranges" and isinstance(mention.value, dict):
            ((column, edges),) = mention.value.items()
            return f"{flag} " + printable(shlex.quote(f"{column}={','.join(map(str, edges))}"))
        if mention.value is False and mention.name == "header":
            return "--no-header"
        has_value = mention.name in _TAKE_THEIR_VALUE and isinstance(mention.value, str)
        return f"{flag} {shlex.quote(mention.value)}" if has_value else flag
    return mention
