"""A sandbox's time from start to exit under bwrap, on running services, against bare bubblewrap."""

import argparse
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from bench.gate import serve

TARGET_RATIO = 3
WARM_UP = 5

CONFIG = """
policy = "policy.toml"
proxy.listen = ["127.0.0.1:0"]
mediator.admin_socket = "admin.sock"
"""
POLICY = '[[allow]]\nhost = "api.yourcompany.com"\n'

LEAST = """bwrap --unshare-all --unshare-user --uid 1001 --gid 1001 --cap-drop ALL --new-session
    --die-with-parent --ro-bind /usr /usr --ro-bind-try /bin /bin --ro-bind-try /lib /lib
    --ro-bind-try /lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp --tmpfs /home/agent/work"""
END = ["--remount-ro", "/", "--", "/bin/true"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=100, help="default: %(default)s")


def run(binary: Path, args: argparse.Namespace) -> bool:
    with serve(binary, CONFIG, POLICY) as gate:
        config = str(gate.folder / "portcullis.toml")
        ours = [str(binary), "run", "--config", config, "--"]
        commands = {
            "bwrap, only /usr": [*LEAST.split(), *END],
            "bwrap, same files": [*LEAST.split(), *same_settings(ours), *END],
            "portcullis run": [*ours, "/bin/true"],
        }
        rounds = [list(map(milliseconds, commands.values())) for _ in range(WARM_UP + args.rounds)]
    times = list(zip(*rounds[WARM_UP:], strict=True))
    print(f"{'ms':<18}{'median':>8}{'p90':>8}")
    for name, each in zip(commands, times, strict=True):
        print(
            f"{name:<18}{statistics.median(each):>8.1f}{statistics.quantiles(each, n=10)[8]:>8.1f}"
        )
    least, same, whole = map(statistics.median, times)
    print(
        f"\n{whole / same:.2f} times bubblewrap with the same files; the target is {TARGET_RATIO}."
    )
    print(f"{whole / least:.2f} times bubblewrap with only /usr.")
    return bool(whole <= TARGET_RATIO * same)


def same_settings(run: Sequence[str]) -> list[str]:
    """The flags that show as much of /etc as our sandbox sees."""
    mounts = subprocess.check_output([*run, "cat", "/proc/self/mounts"], text=True)
    shown = [line.split()[1] for line in mounts.splitlines()]
    # Some are files that only the sandbox has.
    of_host = [it for it in shown if it.startswith("/etc/") and Path(it).exists()]
    return [word for it in of_host for word in ("--ro-bind", it, it)]


def milliseconds(command: Sequence[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - start) * 1000
