"""Start to exit of a sandbox with no gate running, against `codex sandbox` and sandbox-runtime."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.gate import CannotRun
from bench.race import positive
from bench.race.isolation import isolate
from bench.race.report import number, table
from bench.race.track import installed

WARM_UP = 3
US, CODEX = "portcullis run", "codex sandbox"
CODEX_CONFIG = """
features.network_proxy = true
permissions.agent.filesystem = { ":root" = "read" }
permissions.agent.network = { enabled = true, domains = { "api.openai.com" = "allow" } }
"""
SRT_SETTINGS = {
    "network": {"allowedDomains": ["api.openai.com"], "deniedDomains": []},
    "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
}
REFUSED = 'curl --silent --output /dev/null --write-out %{http_code} --proxy "$HTTP_PROXY" http://unlisted.test/'
ALLOWED = 'curl --silent --output /dev/null --write-out %{http_connect} --proxy "$HTTP_PROXY" https://api.openai.com/; true'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=positive, default=40, help="default: %(default)s")
    parser.add_argument("--markdown", action="store_true", help="print the table as Markdown")


def run(binary: Path, args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as name:
        home = Path(name)
        isolate(home)
        commands = prepare(shutil.copy(binary, home / "portcullis"), home)
        path = f"{os.environ['PATH']}:{installed('helpers/usr/bin')}"
        env = {"PATH": path, "HOME": name, "OPENAI_API_KEY": "made-up-4Tq8Zm1xVb72"}
        for who, command in commands.items():
            _, answer = timed([*command, "sh", "-c", REFUSED], home, env)
            if answer != "403":
                raise CannotRun(f"under {who}, an unlisted host got {answer!r}")
        # A gate that refuses everything must not look fast. With no network, it grants only a tunnel.
        _, answer = timed([*commands[US], "sh", "-c", ALLOWED], home, env)
        if answer != "200":
            raise CannotRun(f"under {US}, the allowed host got {answer!r}")
        rounds = [
            [timed([*command, "true"], home, env)[0] for command in commands.values()]
            for _ in range(WARM_UP + args.rounds)
        ]
    times = dict(zip(commands, zip(*rounds[WARM_UP:], strict=True), strict=True))
    medians = {who: statistics.median(each) for who, each in times.items()}
    lines = [["", "median, ms", "least", "most", "ours is, times"]]
    for who, each in times.items():
        figures = (medians[who], min(each), max(each), medians[US] / medians[who])
        lines.append([who, *map(number, figures)])
    print(table(lines, args.markdown), end="")
    return bool(medians[US] <= medians[CODEX])


def prepare(binary: str | Path, home: Path) -> dict[str, list[str | Path]]:
    """Codex is started by its own binary, and not by the Node script that npm puts on the PATH."""
    (home / "project").mkdir()
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text('default_permissions = "agent"' + CODEX_CONFIG)
    (home / ".srt-settings.json").write_text(json.dumps(SRT_SETTINGS))
    codex = next(installed("node_modules/@openai").glob("codex-linux-*/vendor/*/*/codex"))
    return {
        US: [binary, "run", "--preset", "openai", "--"],
        CODEX: [codex, "sandbox", "-P", "agent", "--"],
        "sandbox-runtime": [installed("node_modules/.bin/srt"), "--"],
    }


def timed(command: Sequence[str | Path], home: Path, env: Mapping[str, str]) -> tuple[float, str]:
    """Its milliseconds, and its output."""
    start = time.perf_counter()
    done = subprocess.run(
        command,
        cwd=home / "project",
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    milliseconds = (time.perf_counter() - start) * 1000
    if done.returncode != 0:
        raise CannotRun(
            f"{command[0]} ended with {done.returncode}: {done.stderr.decode()[-2000:]}"
        )
    return milliseconds, done.stdout.decode()
