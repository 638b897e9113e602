"""What a very large policy costs to load, to hold and to check."""

import argparse
import http.client
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bench.gate import PATIENCE_SECONDS, CannotRun, Gate, serve
from bench.race.isolation import isolate
from bench.race.report import number, table

PORT = 8888
CONFIG = f'policy = "policy.toml"\nproxy.listen = ["127.0.0.1:{PORT}"]\n'
LABEL = r"^[a-z0-9-]+\.hN\.example\.com$"
BRANCHES = r"^([a-z0-9-]+\.)*(hN\.example\.com|cdnN\.example\.net)$"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--markdown", action="store_true", help="print the table as Markdown")


def run(binary: Path, args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        isolate(Path(folder))
        rows = load(binary, policy(LABEL, 100_000))
        seconds = check(binary, Path(folder, "policy.toml"), policy(BRANCHES, 10_000))
        rows.append(("`check` of 10,000 regexes with no shared text, s", seconds, 5))
    lines = [["figure", "measured", "at most", "verdict"]]
    for name, value, bound in rows:
        lines.append([name, number(value), number(bound), "met" if value <= bound else "missed"])
    print(table(lines, args.markdown), end="")
    return all(value <= bound for _, value, bound in rows)


def policy(shape: str, count: int) -> str:
    regexes = (shape.replace("N", str(it)) for it in range(count))
    return "".join(f"[[allow]]\nhost_regex = '{regex}'\n" for regex in regexes)


def load(binary: Path, text: str) -> list[tuple[str, float, float]]:
    began = time.monotonic()
    with serve(binary, CONFIG, text) as gate:
        started = time.monotonic() - began
        if is_refused("a.h99999.example.com") or not is_refused("a.new.example.com"):
            raise CannotRun("the rules are not in force")
        held = largest(gate, "VmRSS")
        (gate.folder / "new.toml").write_text(text.replace("h99999", "new"))
        began = time.monotonic()
        (gate.folder / "new.toml").rename(gate.folder / "policy.toml")
        while not is_refused("a.h99999.example.com"):
            if time.monotonic() - began > PATIENCE_SECONDS:
                raise CannotRun("the new policy was not loaded")
            time.sleep(0.02)
        reloaded = time.monotonic() - began
        # The mediator may be a little behind.
        time.sleep(reloaded)
        return [
            ("100,000 regexes: from starting `serve` until it is ready, s", started, 2),
            ("from saving a change until it is in force, s", reloaded, 2),
            ("the larger service's memory, MiB", held, 150),
            ("the same at its peak, with the reload, MiB", largest(gate, "VmHWM"), 300),
        ]


def is_refused(host: str) -> bool:
    """With the wrong Host, an allowed name is refused too, but for another reason and with no lookup."""
    with closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=PATIENCE_SECONDS)) as proxy:
        proxy.request("GET", f"http://{host}/", headers={"Host": "other.test"})
        return "host_not_allowed" in proxy.getresponse().headers.get("Proxy-Status", "")


def largest(gate: Gate, field: str) -> float:
    def mib(pid: int) -> float:
        status = Path(f"/proc/{pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024

    return max(map(mib, gate.processes().values()))


def check(binary: Path, file: Path, text: str) -> float:
    file.write_text(text)
    began = time.monotonic()
    subprocess.run([binary, "check", file], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began
