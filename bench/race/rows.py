"""The work of each row, who does it, and the targets."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from bench.race import peers, tokens
from bench.race.ours import portcullis
from bench.race.rules import FEW, many
from bench.race.runner import Job, Runner, Terms
from bench.race.track import ORIGINS, Track

US, FEW_RULES, TWO_CORES = "portcullis", "portcullis, 4 rules", "portcullis, two cores"
PEERS = ["floor", "squid", "tinyproxy", "mitmproxy", "vault", "vault-batched"]

Start = Callable[[Track, Terms], AbstractContextManager[Runner]]


@dataclass(frozen=True)
class Target:
    """A bound on our figure: alone, or divided by or less another's."""

    figure: str
    side: Literal["at most", "at least"]
    bound: float
    against: str | None = None
    by: Literal["ratio", "difference"] = "ratio"


@dataclass(frozen=True)
class Row:
    title: str
    job: Job
    runners: Mapping[str, Start]
    targets: tuple[Target, ...] = ()
    terms: Terms = field(default_factory=Terms)
    figure: str = "cpu"
    """The one that the chart shows."""


def cost(bound: float, against: str) -> Target:
    return Target("cpu", "at most", bound, against)


def with_few_rules(track: Track, terms: Terms) -> AbstractContextManager[Runner]:
    return portcullis(track, replace(terms, rules=FEW))


def with_two_cores(track: Track, terms: Terms) -> AbstractContextManager[Runner]:
    return portcullis(track, replace(terms, second_core=True))


PROXIES: dict[str, Start] = {US: portcullis, "squid": peers.squid, "tinyproxy": peers.tinyproxy}
RELAYS: dict[str, Start] = {**PROXIES, "floor": peers.floor}
SIGNERS: dict[str, Start] = {US: tokens.mediator, "vault": tokens.vault}
TUNNEL = {"work": "tunnel", "port": ORIGINS["echo"]}
PLAIN = {"over": "tcp", "target": f"http://{{host}}:{ORIGINS['http']}/v1", "expect": "the origin"}
OPENED = {"target": "/v1", "headers": {"x-api-key": "placeholder"}, "expect": "the origin"}

ROWS = {
    "tunnel": Row(
        "Open a tunnel, one exchange, close",
        TUNNEL,
        RELAYS,
        (cost(1.3, "floor"), cost(0.65, "squid")),
    ),
    "hello": Row(
        "The same, with the ClientHello checked",
        {**TUNNEL, "work": "hello"},
        RELAYS,
        terms=Terms(check_hello=True),
    ),
    "rules": Row(
        "A tunnel under 10,000 rules",
        TUNNEL,
        {US: portcullis, FEW_RULES: with_few_rules, **PROXIES},
        (cost(1.15, FEW_RULES), Target("start", "at most", 1)),
        Terms(*many()),
    ),
    "bulk": Row(
        "1 GiB through a tunnel",
        {"work": "bulk", "port": ORIGINS["bulk"], "callers": 1, "count": 1},
        RELAYS,
        (Target("cpu_ms", "at most", 1.15, "floor"),),
        figure="cpu_ms",
    ),
    "plain": Row(
        "A plain request, kept alive",
        {"work": PLAIN, "port": ORIGINS["http"]},
        PROXIES,
        (cost(0.4, "squid"),),
    ),
    "idle": Row(
        "An idle tunnel, of 8,000",
        {**TUNNEL, "work": "idle", "count": 8000},
        PROXIES,
        (Target("memory", "at most", 4),),
        figure="memory",
    ),
    "opened": Row(
        "A request under TLS interception, with a key injected",
        {"work": OPENED, "port": ORIGINS["https"]},
        {US: portcullis, "squid": peers.squid, "mitmproxy": peers.mitmproxy},
        (cost(0.5, "squid"), cost(0.1, "mitmproxy")),
        Terms(inject=True),
    ),
    "tokens": Row(
        "Tokens, for 64 callers",
        {"work": {}, "port": 80, "callers": 64},
        {**SIGNERS, "vault-batched": partial(tokens.vault, batch=64)},
        (Target("rate", "at least", 5, "vault"),),
        figure="rate",
    ),
    "lone": Row(
        "A token, for a lone caller",
        {"work": {}, "port": 80, "callers": 1},
        SIGNERS,
        (Target("p50", "at most", 0.5, "vault", "difference"),),
        figure="p50",
    ),
    "cores": Row(
        "Tunnels, with a second core",
        {**TUNNEL, "callers": 64},
        {US: portcullis, TWO_CORES: with_two_cores},
        figure="rate",
    ),
}
