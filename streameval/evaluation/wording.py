"""Rewords the library's messages, which name an evaluator's settings, in terms of the options."""

import shlex

from streameval._flags import about_options, flag_or_keyword
from streameval._sentences import Advice, Mention, Setting, reworded
from streameval._text import printable
from streameval.evaluation.options import OPTIONS, flag_of

# The settings whose option has another name.
_OPTION_OF = {"missing": "skip_missing", "y_pred": "prediction", "labels": "classes", "quantiles": "quantile"}
# After these flags a message gives the value that it advises. After the others it gives none.
_SHOWN_WITH_VALUE = {"score_type", "quotes", "prediction", "confidence", "timezone", "on_conflict"}
# What to say in place of advice that only a user of the accumulators could follow.
_OTHER_ADVICE = {
    "max_slices": about_options("Cut numbers into --ranges, or group"),
    "classes": about_options(
        "Name the classes with --classes, in the order of their scores, or name each --score column for its "
        "class. With two classes, you can pass the positive one's column alone. For a column per model, use "
    )
    + flag_or_keyword("streameval compare.", "compare()."),
    "labels": about_options("Name every label with --classes, in the order of their scores."),
    "multilabel": about_options(" For several labels to a row, pass --multilabel."),
    "entities": about_options("For a sentence's entity tags, pass --entities."),
    "mask": flag_or_keyword("pass --classes 0 1.", "pass classes=[0, 1]."),
    "one_hot": about_options("For one-hot labels, pass --one-hot."),
    "vectors": about_options(
        "Name the classes of such vectors with --classes, in place of any --pos-label. "
        "A monitor takes them at init."
    ),
    "calibration": flag_or_keyword(
        " The table of evaluate --calibration can.", " The table of calibration=True can."
    ),
    "regression": about_options(" For a model that predicts a number, pass --regression."),
    "scores": about_options(" For scores, use --score."),
}


def with_flags(message: str) -> str:
    """Return a message or a note as the command prints it."""
    return reworded(message, _as_flag)


def with_keywords(message: str) -> str:
    """Return a message or a note in terms of the keywords of `evaluate` and `compare`."""
    return reworded(message, _as_keyword)


def _as_flag(mention: Mention) -> str | Mention:
    """Reword a setting or a piece of advice for the command, where an option is a flag."""
    if isinstance(mention, Advice):
        return with_flags(_advice_for_options(mention))
    if not isinstance(mention, Setting):
        return mention
    if (name := _option_of(mention)) not in OPTIONS:
        return mention
    flag, value = flag_of(name), mention.value
    if name == "escape_char" and isinstance(value, str):
        return f"{flag} '{value}'"
    if name == "ranges" and isinstance(value, dict):
        ((column, edges),) = value.items()
        return f"{flag} " + printable(shlex.quote(f"{column}={','.join(map(str, edges))}"))
    if name == "header" and value is False:
        return "--no-header"
    return f"{flag} {shlex.quote(value)}" if name in _SHOWN_WITH_VALUE and isinstance(value, str) else flag


def _as_keyword(mention: Mention) -> str | Mention:
    """Reword a setting or a piece of advice for `se.evaluate`, where an option is a keyword."""
    if isinstance(
        mention, Advice
    ):  # "keyword" marks one from `flag_or_keyword`, whose text is for Python already.
        return mention if mention.setting == "keyword" else with_keywords(_advice_for_options(mention))
    if isinstance(mention, Setting) and mention.name in _OPTION_OF:
        return Setting(_option_of(mention), True if mention.value in ("skip", "wrong") else mention.value)
    return mention


def _option_of(setting: Setting) -> str:
    """Return the name of the option that stands for a setting with its value."""
    return (
        "missing_is_wrong" if setting == ("missing", "wrong") else _OPTION_OF.get(setting.name, setting.name)
    )


def _advice_for_options(advice: Advice) -> str:
    """Return the form of the advice that suits a user who has only the options, and no evaluator."""
    if advice.setting in _OTHER_ADVICE:
        return _OTHER_ADVICE[advice.setting]
    return advice.text if _OPTION_OF.get(advice.setting, advice.setting) in OPTIONS else advice.otherwise
