"""`portcullis serve`, with every guard and the audit log on."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.race.process import started
from bench.race.rules import HOST
from bench.race.runner import Runner, Terms
from bench.race.track import ORIGINS, Track

# One caller stands for many here, so the limits for each caller are raised.
CONFIG = """
policy = "policy.toml"
proxy.listen = ["127.0.0.1:{port}"]
proxy.internal = {{ "*.origin.test" = ["127.0.0.0/8"], "api.anthropic.com" = ["127.0.0.0/8"] }}
proxy.upstream_ca = "../ca.pem"
mediator.socket = "mediator.sock"
limits.connections_per_caller = 10000
limits.tokens_per_minute = 100000000
limits.audit_log_size = "64 GiB"
"""
CREDENTIAL = 'credentials.anthropic = { kind = "file", path = "api-key", header = "x-api-key" }\n'


@contextmanager
def portcullis(track: Track, terms: Terms) -> Iterator[Runner]:
    folder, port = track.place("portcullis")
    config = folder / "portcullis.toml"
    config.write_text(CONFIG.format(port=port) + (CREDENTIAL if terms.inject else ""))
    (folder / "policy.toml").write_text(policy(terms))
    request = {}
    if terms.inject:
        (folder / "api-key").write_text(track.api_key)
        ca = subprocess.check_output([track.binary, "ca", "--config", config])
        (folder / "ca.pem").write_bytes(ca)
        request = {"over": {"tls": folder / "ca.pem"}}
    cores = [track.proxy_core, *([track.load_core] if terms.second_core else [])]
    command: list[str | Path] = [track.binary, "serve", "--config", config]
    with started(command, cores, folder / "portcullis.out") as process:
        runner = Runner(track, process, port, terms.hosts or [HOST], request=request)
        runner.await_refusal()
        yield runner
    runner.check_records(audited(folder, "proxy", "egress.allowed"))
    shutil.rmtree(folder)


def policy(terms: Terms) -> str:
    if terms.preset:
        return 'presets = ["anthropic-pinned"]\n'
    shared = f"ports = {list(ORIGINS.values())}\n"
    if terms.inject:
        shared += 'inject = "anthropic"\n'
    elif not terms.check_hello:
        shared += 'tunnel = "tcp"\n'
    hosts = [f"host = '{host}'" for host in terms.rules.hosts]
    regexes = [f"host_regex = '{regex}'" for regex in terms.rules.regexes]
    return "".join(f"[[allow]]\n{line}\n{shared}\n" for line in hosts + regexes)


def audited(folder: Path, service: str, kind: str) -> int:
    """How many decisions of this kind the service's logs hold."""
    record = re.compile(rf'"type":"{re.escape(kind)}".*"count":(\d+)'.encode())
    segments = (folder / "state/audit" / service).glob("*.jsonl")
    return sum(int(count) for it in segments for count in record.findall(it.read_bytes()))
