"""A server in the race, and one measured turn of it."""

import http.client
import json
import random
import ssl
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from bench.gate import PATIENCE_SECONDS
from bench.race.process import Process
from bench.race.rules import FEW, HOST, Rules
from bench.race.track import ORIGINS, Track

# Enough to keep two cores busy.
BATCHES_AT_ONCE = 4

Figures = dict[str, float]
Job = Mapping[str, object]
"""Fields of `Job` in bench/load/src/callers.rs. With `held`, requests open streams that stay idle.
With `events`, the cost is for each of so many in an answer."""


@dataclass(frozen=True)
class Terms:
    """What a row asks of a proxy."""

    rules: Rules = FEW
    hosts: Sequence[str] = ()
    """The names to ask for, in place of the proxy's one."""
    check_hello: bool = False
    inject: bool = False
    preset: bool = False
    """Anthropic's, in place of the rules."""
    second_core: bool = False


@dataclass
class Runner:
    track: Track
    process: Process
    port: int
    hosts: Sequence[str] = (HOST,)
    caches_dns: bool = True
    request: Job = field(default_factory=dict)
    """Fields of `Requests` in bench/load/src/requests.rs that are this server's own."""
    batch: int = 1
    """How many callers' work one request does."""
    start_seconds: float = 0
    served: int = 0

    def await_refusal(self, tls: ssl.SSLContext | None = None) -> None:
        """A proxy is ready when it answers, and in the race only if its rules are in force."""
        start = time.monotonic()

        def refuses() -> bool:
            client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
            with closing(client):
                if tls:
                    client.connect()
                    client.sock = tls.wrap_socket(client.sock, server_hostname=HOST)
                client.request("GET", f"http://unlisted.test:{ORIGINS['http']}/")
                status = client.getresponse().status
            if status != 403:
                raise self.process.failure(f"answered {status} for a host that no rule allows")
            return True

        self.process.wait_until(refuses)
        self.start_seconds = time.monotonic() - start

    def check_records(self, records: int) -> None:
        if records < self.served:
            raise self.process.failure(f"logged only {records} of {self.served} answers")

    def warm(self, job: Job) -> None:
        if len(self.hosts) > 1 and self.caches_dns:
            self.turn({**job, "count": len(self.hosts)}, PATIENCE_SECONDS)
        else:
            self.turn(job, 0.2)

    def turn(self, job: Job, seconds: float) -> Figures:
        hosts = random.sample(self.hosts, len(self.hosts))
        work = job["work"]
        is_idle = work == "idle" or "held" in job
        if isinstance(work, dict):
            request = {"headers": {}, "times": self.batch, **work, **self.request}
            request["target"] = request["target"].format(host=hosts[0])
            work = {"streams" if is_idle else "requests": request}
        terms = {"callers": 16, "count": 2**32, **job, "work": work}
        if self.batch > 1:
            terms["callers"] = BATCHES_AT_ONCE
        terms |= {"via": self.port, "hosts": hosts, "seconds": seconds}

        with self.track.play("callers", terms) as callers:
            callers.wait_until(lambda: callers.output.read_text() == "ready\n")
            held, before = self.process.kib(), self.process.cpu_at_rest()
            print(file=callers.child.stdin, flush=True)
            if is_idle:
                callers.wait_until(lambda: callers.output.read_text().endswith("}\n"))
                self.process.cpu_at_rest()
                held = self.process.kib() - held
            callers.child.communicate()
            if callers.child.returncode != 0:
                raise callers.failure(f"got a wrong answer from {self.process.output.stem}")
        cpu = self.process.cpu_at_rest() - before

        done = json.loads(callers.output.read_text().splitlines()[-1])
        done["count"] *= self.batch
        self.served += done["count"]
        if is_idle:
            if done["count"] != job["count"]:
                raise self.process.failure(f"opened only {done['count']} in time")
            return {"memory": held / done["count"]}
        if "events" in job:
            return {"cpu": cpu / done["count"] / int(str(job["events"])) * 1e6}
        if "count" in job and job.get("callers") == 1:
            return {"cpu_ms": cpu / done["count"] * 1e3, "p50": done["p50"] * 1e3}
        return {
            "cpu": cpu / done["count"] * 1e6,
            "rate": done["count"] / done["seconds"],
            "p50": done["p50"] * 1e3,
            "p99": done["p99"] * 1e3,
        }
