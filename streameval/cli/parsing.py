"""What click lacks: options of several words, a word on repeats, and help in sections."""

import os
import re
from collections import Counter
from typing import Any

import click

from streameval.cli import quiet_ends

_OF_CLASSES = "--score", "--classes", "--average-over"  # Their words are often the names of classes.
_SEVERAL_WORDS = *_OF_CLASSES, "--label", "--prediction", "--confidence", "--by"
_SECTIONS = {
    "Columns": "--id --label --score --prediction --confidence --model --weight --unit --query --label-time",
    "Classes and labels": "--pos-label --classes --multilabel --label-separator --one-hot --ignore-label "
    "--match-case --ignore-case",
    "Metrics": "--score-type --threshold --top-k --at-fpr --at-top --beta --average-over --micro --ordinal "
    "-k --min-grade --intervals",
    "Decisions": "--maximize --cost --min-precision --max-fpr --min-recall --calibration --worst",
    "Precision and memory": "--exact --adaptive --max-bins --max-memory",
    "Slices and time": "--by --ranges --cross --time --window --timezone --from --to --step --keep",
    "Reading files": "--predictions --labels --skip-missing --na --encoding --escape-char --sheet "
    "--header --quotes --allow-duplicates --complete",
    "Findings and checks": "--key --reference --fail-on-findings --require",
    "Output": "--json --html --title --save --per-query",
}


class QuietGroup(click.Group):
    """Click itself would end with status 1."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with quiet_ends():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with quiet_ends():
            return super().invoke(ctx)


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread = self._spread(args)
        try:
            rest = super().parse_args(ctx, spread.copy())
        except click.MissingParameter as error:
            if isinstance(error.param, click.Argument) and len(spread) > len(args):
                hint = "None of the words after an option's value names a file that exists."
                raise click.MissingParameter(hint, ctx, error.param) from error
            raise
        except click.BadParameter as error:
            if (
                isinstance(error.param, click.Argument)
                and "not exist" in error.message
                and _has_strays(spread)
            ):
                hint = f"{error.message} If it is a column or a value, repeat its flag before it."
                raise click.BadParameter(hint, ctx, error.param) from error
            raise
        for option, times in Counter(self.make_parser(ctx).parse_args(spread)[2]).items():
            if times > 1 and isinstance(option, click.Option) and not option.multiple and not option.is_flag:
                flag = option.opts[0]
                # A later setting overrides an earlier one, but two columns or sheets are both meant to count.
                if option.metavar == "COL" or flag in ("--sheet", "--cost"):
                    remedy = " Evaluate each with --save, and merge the states." if flag == "--sheet" else ""
                    raise click.UsageError(
                        f"{flag} is given more than once, and takes one value.{remedy}", ctx
                    )
                click.echo(f"Warning: {flag} is given more than once, and only the last counts.", err=True)
        return rest

    def _spread(self, args: list[str]) -> list[str]:
        """Repeats the flag before each further word. One that names a file ends them."""
        flags = [own.opts[0] for own in self.params if own.multiple and own.opts[0] in _SEVERAL_WORDS]
        spread: list[str] = []
        for word in args:
            before = [*spread[-2:-1], *(own.partition("=")[0] for own in spread[-1:] if "=" in own)]
            is_flag = word.startswith("-") and not re.fullmatch(r"-\d+", word)
            flag = next((earlier for earlier in before if earlier in flags), None)
            if flag and not is_flag and not self._is_argument(word, flag, args):
                spread.append(flag)
            spread.append(word)
        return spread

    def _is_argument(self, word: str, flag: str, args: list[str]) -> bool:
        """Return whether a word after a flag's value is the command's own argument, and not another value."""
        are_options_first = args[0].startswith("--")
        if flag in _OF_CLASSES:
            # A class often shares its name with a folder of images, so a folder counts only if it must.
            if os.path.isdir(word):  # noqa: PTH112  (pathlib can raise)
                return are_options_first and word == args[-1]
        elif are_options_first and self.name == "init":  # Its file does not exist yet.
            return True
        return os.path.exists(word)  # noqa: PTH110

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [own for own in self.get_params(ctx) if isinstance(own, click.Option)]
        records = {own.opts[0]: row for own in options if (row := own.get_help_record(ctx))}
        for title, flags in _SECTIONS.items() if len(records) > 12 else ():
            if rows := [records.pop(flag) for flag in flags.split() if flag in records]:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=24)
        with formatter.section("Other options" if len(records) < len(options) else "Options"):
            formatter.write_dl([*records.values()], col_max=24)


def _has_strays(args: list[str]) -> bool:
    """Whether a bare word follows an option's value."""
    return any(own[:2] == "--" and args[at + 2][:1] != "-" for at, own in enumerate(args[:-2]))
