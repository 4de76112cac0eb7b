"""Finds the examples on a page of the docs, runs them, and compares their output with what the page shows.

The `python` and `sh` blocks of a page run from top to bottom, in one folder and one Python namespace. A
`text` block is the output of the block before it, and `...` in it stands for any text. Python that has no
such block must print nothing. A command must succeed, unless it ends in `# exits with status 1`.

Any other block needs a comment on the line above it. `<!-- tested in PATH -->` names the file that runs it,
for an example that needs a framework or a server. `<!-- not an example -->` marks a diagram or a layout.
"""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from tests.running import invoke

RELEASED = Path(__file__).parent / "golden" / "docs-0.2.0"  # The examples of an earlier release.
EXIT_STATUS = re.compile(r" +# exits with status (\d+)$", re.MULTILINE)


@dataclass
class Block:
    """A block of code on a page, with the comment above it and the output that is shown below it."""

    place: str
    language: str
    code: str
    comment: str
    output: str | None = None

    @property
    def runs_here(self):
        return self.language in ("python", "sh") and not self.comment


def blocks_of(page):
    found, tokens = [], MarkdownIt().parse(page.read_text("utf-8"))
    for previous, token in zip([None, *tokens], tokens, strict=False):
        if token.type not in ("fence", "code_block"):
            continue
        comment = previous and previous.type == "html_block" and re.match("<!-- (.*) -->", previous.content)
        if token.info == "text" and not comment and found and found[-1].output is None:
            found[-1].output = token.content
        else:
            place = f"{page.name}:{token.map[0] + 1}"
            found.append(Block(place, token.info, token.content, comment[1] if comment else ""))
    return found


def run_python(block, module):
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile(block.code, block.place, "exec"), vars(module))
    return printed.getvalue()


def run_bash(script, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, **variables}
    return subprocess.run(["bash", "-e", "-c", script], env=environment, capture_output=True, text=True)


def run_shell(block):
    """Run a block's commands, and return what they print. Plain calls of ours run in this process."""
    commands = [line for line in block.code.replace("\\\n", "").splitlines() if shlex.split(line, True)]
    unquoted = re.sub(r"\"[^\"$]*\"|'[^']*'", "", block.code)
    is_plain = all(line.startswith("streameval ") for line in commands) and not re.search(
        "[|<>$*&;]", unquoted
    )
    printed = ""
    for command in commands if is_plain else [block.code]:
        status = int(match[1]) if (match := EXIT_STATUS.search(command)) else 0
        if is_plain:
            result = invoke(*shlex.split(command, comments=True)[1:], status=status)
        else:
            result = run_bash(command)
            assert result.returncode == status, f"{block.place}: {result.stderr}"
        printed += result.stdout + result.stderr
    return printed


def is_shown_as(printed, shown):
    printed, shown = (re.sub(r" +$", "", text, flags=re.MULTILINE) for text in (printed, shown))
    return re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL) is not None
