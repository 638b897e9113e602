"""What `--work` adds to a run in a large repository, against `git status` there."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

TARGET_RATIO = 3
FILES_IN_A_FOLDER = 10
#: A file that has changed more lately than this is read again at every run.
SETTLING_SECONDS = 2.5
SOURCE = "def function_{0}(value):\n    return value + {0}\n\n\n" * 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--files", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=15, help="default: %(default)s")


def run(binary: Path, args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as name:
        project = Path(name, "project")
        os.environ["XDG_STATE_HOME"] = str(Path(name, "state"))
        make_repository(project, args.files)
        plain = [str(binary), "run", "--network=none"]
        work = [*plain, "--work=."]
        commands = {
            "git status": ["git", "status"],
            "run": [*plain, "--", "true"],
            "run --work": [*work, "--", "true"],
            "run --work, an edit": [*work, "--", "sh", "-c", "echo >>0/0/0.py"],
        }
        first = milliseconds(commands["run --work"], project)
        rounds = [
            [milliseconds(it, project) for it in commands.values()] for _ in range(args.rounds)
        ]
        state = subprocess.check_output(["du", "-sm", Path(name, "state")], text=True).split()[0]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"{'median':<22}{'ms':>6}")
    for label, median in zip(commands, medians, strict=True):
        print(f"{label:<22}{median:>6.0f}")
    status, bare, unchanged, edited = medians
    ratios = [(it - bare) / status for it in (unchanged, edited)]
    print(f"\nThe first run took {first:.0f} ms. The state folder ends at {state} MiB.")
    print(f"--work adds {ratios[0]:.2f} times git status, and {ratios[1]:.2f} with an edit.")
    print(f"The target is {TARGET_RATIO}.")
    return bool(max(ratios) <= TARGET_RATIO)


def make_repository(project: Path, files: int) -> None:
    """With an ignored `.env`, as most projects have."""
    for number in range(files):
        folder = number // FILES_IN_A_FOLDER
        file = project / str(folder // 100) / str(folder % 100) / f"{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(SOURCE.format(number))
    (project / ".gitignore").write_text(".env\n")
    (project / ".env").write_text("KEY=made-up\n")
    time.sleep(SETTLING_SECONDS)
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@yourcompany.test"]
    for words in ("init -q", "add .", "-c gc.auto=0 commit -qm first", "gc -q"):
        subprocess.run(["git", *identity, *words.split()], cwd=project, check=True)


def milliseconds(command: Sequence[str], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return (time.perf_counter() - start) * 1000
