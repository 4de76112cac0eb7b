"""Ways to make a call fail part of the way through."""

import contextlib
import linecache
import sys

import pytest


def _traced(action, on_line, within):
    def on_call(frame, *_):
        if not (module := frame.f_globals.get("__name__", "")).startswith(within):
            return None
        entered = set()

        def trace(frame, event, _):
            if event == "line" and frame.f_lineno not in entered:
                # A `with` line comes up again on the way out, where Python handles no signal.
                if linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with "):
                    entered.add(frame.f_lineno)
                on_line((module, frame.f_lineno))
            return trace

        return trace

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        action()
    finally:
        sys.settrace(previous)


def lines_of(action, within="streameval"):
    """Run it. Each (module, line) of the package or module that it reached, in order and with repeats."""
    lines = []
    _traced(action, lines.append, within)
    return lines


def handle(action, line, visit, handler):
    """Run it, and call `handler` before its `visit`th run of this line. Whether it got there."""
    left = [visit]

    def on_line(reached):
        left[0] -= reached == line
        if reached == line and not left[0]:
            handler()

    _traced(action, on_line, within=line[0])
    return left[0] <= 0


def interrupt(action, line, visit, error):
    """The same, with a handler that raises `error`."""

    def fail():
        raise error

    try:
        assert not handle(action, line, visit, fail), f"{error.__name__} at {line} was swallowed"
    except error:
        return True
    return False


@contextlib.contextmanager
def full_disk(room=1000):
    """The system really refuses the writes, part of the way through."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
