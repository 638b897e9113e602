"""Runs one benchmark, `race` by default. Exit status: 0 within its target, 1 past it, 2 could not run."""

import argparse
import http.client
import json
import subprocess
import sys
from pathlib import Path

from bench import api, hostile, interpreter, logs, private, race, rules, scan, sessions, start, work
from bench.gate import CannotRun

BENCHMARKS = {
    "api": api,
    "hostile": hostile,
    "interpreter": interpreter,
    "logs": logs,
    "private": private,
    "race": race,
    "rules": rules,
    "scan": scan,
    "sessions": sessions,
    "start": start,
    "work": work,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="BENCHMARK")
    for name, module in BENCHMARKS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--binary", type=Path, help="default: a release build, made now")
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    words = sys.argv[1:]
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words.insert(0, "race")
    args = parser.parse_args(words)
    try:
        return 0 if args.run(args.binary or build_release(), args) else 1
    except (CannotRun, OSError, http.client.HTTPException, subprocess.SubprocessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


def build_release() -> Path:
    build = "cargo build --profile dist --locked --workspace --bin portcullis"
    command = [*build.split(), "--message-format=json-render-diagnostics"]
    output = subprocess.check_output(command, cwd=Path(__file__).parent.parent)
    for message in map(json.loads, output.splitlines()):
        if message.get("executable") and message["target"]["name"] == "portcullis":
            return Path(message["executable"])
    raise CannotRun("cargo built no portcullis")


if __name__ == "__main__":
    sys.exit(main())
