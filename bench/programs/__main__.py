"""The entry point of `python -m bench.programs` and of `python bench/programs`."""

import argparse
import json
import sys
from importlib import import_module
from pathlib import Path

if not __package__:  # Run as a script, where `bench` may be that of an older checkout on PYTHONPATH.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
PACKAGE = __package__ or "programs"
LARGE_SHARE = 0.02


def record(arguments: argparse.Namespace) -> int:
    """Run the programs, and write their results to a JSON file."""
    import streameval

    count = arguments.programs
    counts = {"library": count, "large": round(count * LARGE_SHARE), "command": count}
    seeds = arguments.only or [f"{kind}-{number}" for kind in counts for number in range(counts[kind])]
    run = import_module(f"{PACKAGE}.recording").run_isolated
    library, command = (import_module(f"{PACKAGE}.{name}").run for name in ("library", "command"))
    recording = {seed: run(command if seed.startswith("command") else library, seed) for seed in seeds}
    arguments.out.write_text(json.dumps(recording))
    outcomes = [outcome for program in recording.values() for outcome in program["results"].values()]
    print(f"Recorded {len(recording)} programs against {Path(streameval.__file__).parent}.")
    print(f"Of their {len(outcomes)} calls, {sum('raises' in outcome for outcome in outcomes)} raised.")
    return 0


def compare(arguments: argparse.Namespace) -> int:
    """Print the differences between two recordings, and return 1 if there is any."""
    old, new = (json.loads(path.read_text()) for path in (arguments.old, arguments.new))
    return int(import_module(f"{PACKAGE}.differences").print_differences(old, new, arguments.limit) > 0)


parser = argparse.ArgumentParser(
    description=import_module(PACKAGE).__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
actions = parser.add_subparsers(required=True)
recorder = actions.add_parser("record", help=record.__doc__)
recorder.add_argument("out", type=Path)
recorder.add_argument("--programs", type=int, default=300, help="How many for the library, and the command.")
recorder.add_argument("--only", nargs="+", metavar="SEED", help="Run only these, such as command-17.")
recorder.set_defaults(action=record)
comparer = actions.add_parser("compare", help=compare.__doc__)
comparer.add_argument("old", type=Path)
comparer.add_argument("new", type=Path)
comparer.add_argument("--limit", type=int, default=12, help="How many groups to print of each category.")
comparer.set_defaults(action=compare)
parsed = parser.parse_args()
sys.exit(parsed.action(parsed))
