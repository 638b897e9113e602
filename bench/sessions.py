"""The memory that live sessions cost, each used once through both of its sockets."""

import argparse
import time
from pathlib import Path

from bench.gate import CannotRun, Gate, call, serve
from bench.memory import Memory
from bench.origin import origin

TARGET_MIB = 64

CONFIG = """
policies.agent = "policy.toml"
proxy.listen = ["127.0.0.1:0"]
dns = { servers = ["127.0.0.1"], hosts = { "origin.test" = ["127.0.0.1"] } }
mediator.admin_socket = "admin.sock"
credentials.api = { kind = "jwt", audience = "https://origin.test", claims = ["tenant"] }
"""

POLICY = """
[[allow]]
host = "origin.test"
ports = [{port}]
addresses = ["127.0.0.0/8"]

[[grant]]
credential = "api"
scopes = ["read"]
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sessions", type=int, default=1000, help="default: %(default)s")


def run(binary: Path, args: argparse.Namespace) -> bool:
    with origin() as port, serve(binary, CONFIG, POLICY.format(port=port)) as gate:
        admin = gate.folder / "admin.sock"
        before = measure(gate)
        start = time.monotonic()
        sessions = [call(admin, "/v1/sessions", spec(n), expect=201) for n in range(args.sessions)]
        seconds = time.monotonic() - start
        for session in sessions:
            call(Path(session["proxy_socket"]), f"http://origin.test:{port}/")
            call(Path(session["mediator_socket"]), "/v1/token", {"credential": "api"})
        after = measure(gate)
        live = len(call(admin, "/v1/sessions")["sessions"])
        if live != args.sessions:
            raise CannotRun(f"only {live} of {args.sessions} sessions were live at the end")

    print(f"{live} live sessions, created one by one in {seconds:.1f} s\n")
    print(f"{'MiB':<10}{'PSS, idle':>12}{'PSS':>8}{'RSS':>8}")
    for name, memory in after.items():
        print(f"{name:<10}{before[name].pss:>12.1f}{memory.pss:>8.1f}{memory.rss:>8.1f}")
    within = after["total"].pss <= TARGET_MIB
    print(f"\nThe total PSS is {'within' if within else 'over'} the target of {TARGET_MIB} MiB.")
    return within


def spec(number: int) -> dict[str, object]:
    """A host of its own, so that no two sessions can share one policy."""
    return {
        "policy": "agent",
        "allow": [f"tenant-{number}.test"],
        "labels": {"tenant": f"tenant-{number}"},
        "ttl": 3600,
    }


def measure(gate: Gate) -> dict[str, Memory]:
    each = {name: Memory.of(pid) for name, pid in gate.processes().items()}
    total = Memory(sum(it.pss for it in each.values()), sum(it.rss for it in each.values()))
    return each | {"total": total}
