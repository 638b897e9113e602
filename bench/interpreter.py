"""A warm `run_code` from the Python package, and many sandboxes at once."""

import argparse
import importlib
import os
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier, BrokenBarrierError
from typing import Any

from bench.gate import PATIENCE_SECONDS, CannotRun

TARGET_MS = 10
WARM_UP = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--calls", type=int, default=500, help="default: %(default)s")
    parser.add_argument("--sandboxes", type=int, default=50, help="default: %(default)s")


def run(binary: Path, args: argparse.Namespace) -> bool:
    sys.path.insert(0, str(Path(__file__).parent.parent / "sdk/python"))
    sdk = importlib.import_module("portcullis")
    warnings.simplefilter("ignore", sdk.WeakerSandboxWarning)
    runtimes = ["bwrap", "gvisor"] if shutil.which("runsc") else ["bwrap"]
    many = f"{args.sandboxes} at once"
    print(f"| runtime | start, ms | first call, ms | warm, ms | p99, ms | {many}, s | MiB each |")
    print("|---" * 7 + "|")
    is_met = True
    with tempfile.TemporaryDirectory(prefix="bench-") as state:
        os.environ["XDG_STATE_HOME"] = state
        os.environ.pop("PORTCULLIS_CONFIG", None)
        for runtime in runtimes:
            options = {"allowed_domains": ["api.test"], "runtime": runtime, "binary": binary}
            try:
                start, first, warm = alone(sdk, options, args.calls)
                seconds, mib = together(sdk, options, args.sandboxes)
            except (sdk.SandboxError, BrokenBarrierError) as error:
                raise CannotRun(f"under {runtime}: {error!r}") from error
            median = statistics.median(warm)
            p99 = statistics.quantiles(warm, n=100)[98]
            figures = f"{start:.0f} | {first:.0f} | {median:.2f} | {p99:.2f}"
            print(f"| {runtime} | {figures} | {seconds:.1f} | {mib:.0f} |")
            is_met &= median < TARGET_MS
    return is_met


def alone(sdk: Any, options: dict[str, Any], calls: int) -> tuple[float, float, list[float]]:
    """The milliseconds to start, for the first call, and for each warm one."""
    began = time.perf_counter()
    with sdk.secure_sandbox_for_agent(**options) as sandbox:
        start = (time.perf_counter() - began) * 1000
        first = timed(sandbox, "n = 0\nn", "0")
        times = [timed(sandbox, "n += 1\nprint(n)\nn", str(n + 1)) for n in range(WARM_UP + calls)]
    return start, first, times[WARM_UP:]


def together(sdk: Any, options: dict[str, Any], count: int) -> tuple[float, float]:
    """The seconds until each has run code, and the memory that each then takes from the host."""
    before = available_mib()
    began = time.perf_counter()
    measured = []

    def measure() -> None:
        measured.extend([time.perf_counter() - began, (before - available_mib()) / count])

    all_live = Barrier(count, measure, timeout=PATIENCE_SECONDS * 5)

    def use(number: int) -> None:
        with sdk.secure_sandbox_for_agent(**options) as sandbox:
            timed(sandbox, f"mine = {number}\nmine", str(number))
            all_live.wait()
            timed(sandbox, "mine", str(number))

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(use, range(count)))
    return measured[0], measured[1]


def timed(sandbox: Any, code: str, expected: str) -> float:
    began = time.perf_counter()
    execution = sandbox.run_code(code, timeout=PATIENCE_SECONDS)
    milliseconds = (time.perf_counter() - began) * 1000
    if execution.text != expected:
        raise CannotRun(f"{code!r} gave {execution}")
    return milliseconds


def available_mib() -> float:
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields["MemAvailable:"]) / 1024
