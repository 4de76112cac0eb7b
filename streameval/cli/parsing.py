"""A click command whose options come from `Options`, and may take several words after one flag."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from streameval._passwords import hide_passwords
from streameval.cli import exit_statuses
from streameval.cli.terminal import errors_as_messages
from streameval.evaluation.options import SECTIONS, Option, Options, flag_of, misuse, options_of
from streameval.files.remote import is_url

_CLASS_FLAGS = "--score", "--classes", "--average-over"  # The words after these are often classes.
_MAX_OPTIONS_WITHOUT_SECTIONS = 12


class PathOrUrl(click.Path):
    """The type of an argument that is a path which exists, or a URL, which stays text."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if is_url(value) else super().convert(value, param, ctx)


INPUT_PATH = PathOrUrl(exists=True, allow_dash=True, path_type=Path)


class Group(click.Group):
    """A group that sets our exit statuses for Ctrl-C, a closed pipe and a crash, where click would use 1."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with exit_statuses():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with exit_statuses():
            try:
                return super().invoke(ctx)
            except click.ClickException as error:  # It may repeat an argument, such as a database's URL.
                error.message = hide_passwords(error.message)  # type: ignore[misc]
                raise


class Command(click.Command):
    """A command that takes the options declared for its name, and hands them to its function as `options`."""

    def __init__(
        self, name: str, callback: Callable[..., None], declared_as: str | None = None, **details: Any
    ) -> None:
        """`declared_as` is its name in the options' declarations, if another command has its own name."""
        self.declared_as = declared_as or name
        self._options = options_of(self.declared_as)

        def run(**given: Any) -> None:
            with errors_as_messages():
                values = {key: given.pop(key) for key in self._options}
                options = Options.parse(
                    self.declared_as, {key: value for key, value in values.items() if value != ()}
                )
                if (
                    options.title is not None
                    and not (options.html or options.markdown)
                    and "html" in self._options
                ):
                    raise misuse("--title needs --html or --markdown.")
                callback(**given, options=options)

        super().__init__(name, callback=run, **details)
        self.params += [_click_option(*item) for item in self._options.items()]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded = self._with_flags_repeated(args)
        try:
            rest = super().parse_args(ctx, expanded.copy())
        except click.MissingParameter as error:
            if len(expanded) > len(args):
                hint = "None of the words after an option's value names a file that exists."
                raise click.MissingParameter(hint, ctx, error.param) from error
            raise
        except click.BadParameter as error:
            if "not exist" in error.message and _has_word_after_value(expanded):
                hint = f"{error.message} If it is a column or a value, repeat its flag before it."
                raise click.BadParameter(hint, ctx, error.param) from error
            raise
        self._check_repeats(ctx, expanded)
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in (*SECTIONS, "Options")}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                declared = self._options.get(parameter.name or "")
                section = declared.section if declared else SECTIONS[-1]
                rows[section if len(self._options) > _MAX_OPTIONS_WITHOUT_SECTIONS else "Options"].append(row)
        for title in filter(rows.get, rows):
            with formatter.section(title):
                formatter.write_dl(rows[title], col_max=24)

    def _check_repeats(self, ctx: click.Context, args: list[str]) -> None:
        """Refuse or warn of an option that takes one value and has several, of which click keeps the last."""
        _, _, given = self.make_parser(ctx).parse_args(args)
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, click.Option) and not option.multiple and not option.is_flag:
                flag = option.opts[0]
                # A later setting overrides an earlier one, but two columns or sheets are both meant to count.
                if option.metavar == "COL" or flag in ("--sheet", "--cost"):
                    remedy = " Evaluate each with --save, and merge the states." if flag == "--sheet" else ""
                    message = f"{flag} is given more than once, and takes one value.{remedy}"
                    raise click.UsageError(message, ctx)
                click.echo(f"Warning: {flag} is given more than once, and only the last counts.", err=True)

    def _with_flags_repeated(self, args: list[str]) -> list[str]:
        """Turn `--by a b` into `--by a --by b` for click. A word that names a file ends the list."""
        flags = [flag_of(name) for name, option in self._options.items() if option.repeat == "words"]
        expanded: list[str] = []
        for word in args:
            # The word before this one is a value either after its flag, or in the form --flag=value.
            before = [*expanded[-2:-1], *(last.partition("=")[0] for last in expanded[-1:] if "=" in last)]
            flag = next((earlier for earlier in before if earlier in flags), None)
            is_flag = word.startswith("-") and not re.fullmatch(r"-\d+", word)
            if flag and not is_flag and not self._is_argument(word, flag, args):
                expanded.append(flag)
            expanded.append(word)
        return expanded

    def _is_argument(self, word: str, flag: str, args: list[str]) -> bool:
        """Return whether a word after a flag's value is the command's argument, and not another value."""
        are_options_first = args[0].startswith("--")
        if flag in _CLASS_FLAGS:
            # A class often shares its name with a folder of images, so a folder counts only if it must.
            if os.path.isdir(word):  # noqa: PTH112  pathlib raises on a word that is too long for a path.
                return are_options_first and word == args[-1]
        elif are_options_first and self.name == "init":  # Its file does not exist yet.
            return True
        return is_url(word) or os.path.exists(word)  # noqa: PTH110


def _click_option(name: str, option: Option) -> click.Option:
    """Return an option that click only collects. `Options.parse` checks its value and knows its default."""
    flag = flag_of(name)
    if option.metavar is not None:
        may_repeat = option.repeat is not None
        return click.Option([flag, name], metavar=option.metavar, multiple=may_repeat, help=option.help)
    if getattr(Options, name, False) is not False:  # It is not off by default, so it needs a --no- form.
        flag = f"{flag}/--no-{flag[2:]}"
    return click.Option([flag, name], is_flag=True, default=None, help=option.help)


def _has_word_after_value(args: list[str]) -> bool:
    """Return whether a bare word follows an option's value, as `b` does in `--na a b`."""
    return any(word[:2] == "--" and args[at + 2][:1] != "-" for at, word in enumerate(args[:-2]))
