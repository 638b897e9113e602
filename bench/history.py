"""A busy gate's audit log, made up from a fixed seed, and the sums of what is in it."""

import random
import time
import uuid
from collections import Counter
from pathlib import Path

from bench.chain import Chain

START = 1_767_225_600
SECONDS = 7 * 86_400
RECORDS_PER_SESSION = 200
BUSY_HOSTS = [f"api.service-{number}.example" for number in range(200)]
WORST_HOST = "drop.attacker.example"
SCOPES = ["invoices:list", "invoices:read"]

Fields = dict[str, object]


class History:
    def __init__(self, audit: Path) -> None:
        names = ("proxy/traffic", "proxy/evidence", "mediator/evidence")
        self.chains = [Chain(audit, name) for name in names]
        self.bytes = 0
        self.types: Counter[str] = Counter()
        self.busy_hosts: Counter[str] = Counter()
        self.worst_refusals = 0
        self._random = random.Random(1)
        self._time = 0.0

    def write(self, size: int) -> None:
        sessions = 0
        while self.bytes < size:
            self._time = START + SECONDS * self.bytes / size
            sessions += 1
            self._session(sessions)
        for chain in self.chains:
            chain.close()

    def _session(self, number: int) -> None:
        chance = self._random
        labels = {"team": f"team-{number % 40}", "task": f"task-{number}"}
        who: Fields = {
            "session": f"agent-{number}",
            "caller": f"10.0.0.{number % 250}",
            "labels": labels,
        }
        self._record("session.created", "info", who, detail="policy agent")
        for _ in range(RECORDS_PER_SESSION):
            draw, unique = chance.random(), f"{chance.getrandbits(96):024x}"
            if draw < 0.65:
                host = BUSY_HOSTS[int(len(BUSY_HOSTS) * chance.random() ** 3)]
                self.busy_hosts[host] += 1
                self._passed("egress.allowed", "info", who, host, rule="policy.toml:3")
            elif draw < 0.70:
                host = f"{unique}.cdn.example"
                self._passed("egress.reported", "low", who, host, reason="host_not_allowed")
            elif draw < 0.90:
                host = WORST_HOST if draw < 0.72 else f"{unique * 2}.attacker.example"
                self.worst_refusals += host == WORST_HOST
                reason = "host_denied" if draw > 0.88 else "host_not_allowed"
                target = {"method": "CONNECT", "host": host, "port": 443}
                self._record("egress.denied", "high", who, reason=reason, **target)
            elif draw < 0.98:
                token = {"credential": "billing", "scope": chance.choice(SCOPES), "ttl": 30}
                self._record("token.issued", "info", who, jti=unique, **token)
            else:
                asked = {"credential": "billing", "scope": f"admin:{unique}"}
                self._record("token.denied", "high", who, reason="scope_not_granted", **asked)
        if number % 100 == 1:
            self._record("session.quarantined", "critical", who, detail="too many denials")
        self._record("session.ended", "info", who, detail="deleted")

    def _passed(self, kind: str, severity: str, who: Fields, host: str, **more: object) -> None:
        sent, received = self._random.getrandbits(14), self._random.getrandbits(20)
        more |= {"bytes_sent": sent, "bytes_received": received, "duration_ms": sent // 8}
        self._record(kind, severity, who, method="CONNECT", host=host, port=443, **more)

    def _record(self, kind: str, severity: str, who: Fields, **more: object) -> None:
        self._time += 0.01
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(self._time))
        event: Fields = {
            "version": 1,
            "id": str(uuid.UUID(int=self._random.getrandbits(128), version=4)),
            "timestamp": f"{second}.{int(self._time % 1 * 1000):03}Z",
            "type": kind,
            "severity": severity,
            "reason": None,
            "rule": None,
            "count": 1,
        }
        traffic, evidence, mediator = self.chains
        proxy = evidence if kind == "egress.denied" else traffic
        self.bytes += (proxy if kind.startswith("egress.") else mediator).append(event | who | more)
        self.types[kind] += 1
