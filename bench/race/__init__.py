"""Our cost beside that of nginx, HAProxy, squid, tinyproxy, mitmproxy, Vault and a bare relay."""

import argparse
import json
import signal
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from bench.gate import PATIENCE_SECONDS
from bench.race import report
from bench.race.chart import chart
from bench.race.rows import PEERS, ROWS, US, Row
from bench.race.track import Track, build_load, prepared

TURN_SECONDS = 0.6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    add("--rounds", type=positive, default=5, help="default: %(default)s")
    add("--json", type=Path, metavar="FILE", help="save every round, and the verdicts")
    add("--chart", type=Path, metavar="FILE", help="draw the medians as SVG")
    add("--markdown", action="store_true", help="print the tables as Markdown")
    add("--profile", choices=ROWS, metavar="ROW", help="load only us, and print our pids")
    add("--seconds", type=positive, default=10, help="of --profile; default: %(default)s")
    add("--load", type=Path, metavar="FILE", help="default: a build of bench/load, made now")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def run(binary: Path, args: argparse.Namespace) -> bool:
    # As an exit, so that every process and file of the race goes with it.
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: sys.exit(2))
    results = {}
    with prepared(binary, args.load or build_load()) as track:
        if args.profile:
            profile(track, args.profile, args.seconds)
            return True
        for name in args.only:
            results[name] = race(track, ROWS[name], args.peers, args.rounds)
            print(report.row_table(name, results[name], args.markdown), flush=True)

    verdicts = [report.judge(row, it, results[row]) for row in results for it in ROWS[row].targets]
    if verdicts:
        print(report.verdict_table(verdicts, args.markdown), end="")
    if args.json:
        saved = {"version": 1, "rows": results, "targets": list(map(asdict, verdicts))}
        args.json.write_text(json.dumps(saved, indent=1) + "\n")
    if args.chart:
        args.chart.write_text(chart(results))
    return all(it.verdict != "missed" for it in verdicts)


def race(track: Track, row: Row, peers: list[str], rounds: int) -> report.Turns:
    names = [name for name in row.runners if name in peers or name not in PEERS]
    turns: report.Turns = {name: [] for name in names}
    with ExitStack() as stack:
        runners = {it: stack.enter_context(row.runners[it](track, row.terms)) for it in names}
        if row.figure == "memory":
            # Once only: a second round would reuse the memory that the first one freed.
            for name, runner in runners.items():
                runner.turn({**row.job, "count": 16}, PATIENCE_SECONDS)
                turns[name].append(runner.turn(row.job, PATIENCE_SECONDS))
            return turns
        for runner in runners.values():
            runner.warm(row.job)
        timed_start = any(target.figure == "start" for target in row.targets)
        for _ in range(rounds):
            for name in names:
                start = {"start": runners[name].start_seconds} if timed_start else {}
                turns[name].append(runners[name].turn(row.job, TURN_SECONDS) | start)
            names = names[1:] + names[:1]
    return turns


def profile(track: Track, name: str, seconds: int) -> None:
    row = ROWS[name]
    job = row.job if row.figure == "memory" else {**row.job, "count": 2**32}
    with row.runners[US](track, row.terms) as runner:
        if row.figure != "memory":
            runner.warm(row.job)
        print(f"pids: {','.join(map(str, runner.process.family()))}", flush=True)
        turn = runner.turn(job, seconds)
    print(report.row_table(name, {US: [turn]}, markdown=False), end="")
