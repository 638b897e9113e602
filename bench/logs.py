"""The time and memory that `log verify`, `log report --html` and `learn` need for a large log."""

import argparse
import json
import re
import tempfile
from pathlib import Path

from bench.gate import CannotRun
from bench.history import SCOPES, WORST_HOST, History
from bench.terminal import measure

TARGET_MIB = 128

CONFIG = """
policy = "policy.toml"
state_dir = "state"
credentials.billing = { kind = "jwt", audience = "https://billing.example" }
"""

BAR = re.compile(r"([\d.]+ \w*B) of [\d.]+ \w*B, \w+ left")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mib", type=int, default=1024, help="the log's size; default: 1024")


def run(binary: Path, args: argparse.Namespace) -> bool:
    if args.mib < 1:
        raise CannotRun("--mib must be 1 or more")
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = Path(name)
        (folder / "portcullis.toml").write_text(CONFIG)
        (folder / "policy.toml").write_text("")
        log = History(folder / "state/audit")
        log.write(args.mib << 20)
        records, sessions = log.types.total(), log.types["session.created"]
        print(f"{log.bytes / 2**20:,.0f} MiB, {records:,} records, {sessions:,} sessions\n")
        print(f"{'':<20}{'seconds':>8}{'MiB/s':>8}{'peak RSS, MiB':>16}{'bar positions':>16}")
        heads = ",".join(chain.head() for chain in log.chains)
        within = True
        for command, flags, check in [
            ("log verify", ["--json", "--head", heads], check_verdict),
            ("log report --html", [], check_page),
            ("learn", [], check_proposal),
        ]:
            ran = measure(
                [binary, "--config", folder / "portcullis.toml", *command.split(), *flags]
            )
            check(ran.stdout, log)
            positions = len(set(BAR.findall(ran.screen)))
            expect(positions > 1, f"{command} drew no moving progress bar")
            peak = f"{'at most ' if ran.peak_is_bound else ''}{ran.peak_mib:.1f}"
            speed = log.bytes / 2**20 / ran.seconds
            print(f"{command:<20}{ran.seconds:>8.1f}{speed:>8.0f}{peak:>16}{positions:>16}")
            within &= ran.peak_mib < TARGET_MIB
    print(f"\nThe highest peak is {'within' if within else 'over'} the target of {TARGET_MIB} MiB.")
    return within


def check_verdict(verdict: str, log: History) -> None:
    found = {it["log"]: (it["records"], it["vouched"]) for it in json.loads(verdict)["logs"]}
    written = {chain.name: (chain.records, chain.records) for chain in log.chains}
    expect(found == written, f"log verify found {found} and not {written}")


def check_page(page: str, log: History) -> None:
    text = " ".join(re.sub(r"<[^>]*>", " ", page).split())
    count = {kind: f"{number:,}" for kind, number in log.types.items()}
    for words in [
        f"Audit report {log.types.total():,} records",
        f"Allowed {count['egress.allowed']} ",
        f"Refused {count['egress.denied']} and {count['egress.reported']} reported",
        f"Tokens {count['token.issued']} {count['token.denied']} refused",
        f"Quarantines {count['session.quarantined']} ",
        f"Last seen {WORST_HOST} host_not_allowed {log.worst_refusals:,} ",
        "agent-1 quarantined",
    ]:
        expect(words in text, f"the page lacks {words!r}")


def check_proposal(proposal: str, log: History) -> None:
    rule = r'^# port 443: ([\d,]+) request.*\n\[\[allow\]\]\nhost = "(.*)"'
    found = {host: int(n.replace(",", "")) for n, host in re.findall(rule, proposal, re.MULTILINE)}
    busy = {host: count for host, count in found.items() if not host.endswith(".cdn.example")}
    expect(busy == log.busy_hosts, "learn's hosts or counts are not those that were allowed")
    expect(len(found) > len(busy), "learn proposed no host that was only reported")
    expect(f"\nscopes = {json.dumps(SCOPES)}\n" in proposal, "learn's grant has the wrong scopes")


def expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CannotRun(otherwise)
