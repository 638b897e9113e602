"""The work of each row, who does it, and the targets."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from bench.race import peers, reverse, tokens
from bench.race.ours import portcullis
from bench.race.rules import FEW, MODEL_HOST, alternatives, many
from bench.race.runner import Job, Runner, Terms
from bench.race.track import ORIGINS, Track

US, FEW_RULES, TWO_CORES = "portcullis", "portcullis, 4 rules", "portcullis, two cores"
PEERS = ["floor", "nginx", "haproxy", "squid", "tinyproxy", "mitmproxy", "vault", "vault-batched"]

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
REVERSE: dict[str, Start] = {US: portcullis, "nginx": reverse.nginx, "haproxy": reverse.haproxy}
TUNNEL = {"work": "tunnel", "port": ORIGINS["echo"]}
PLAIN = {"over": "tcp", "target": f"http://{{host}}:{ORIGINS['http']}/v1", "expect": "the origin"}
OPENED = {"target": "/v1", "headers": {"x-api-key": "placeholder"}, "expect": "the origin"}
#: As in bench/load/src/bodies.rs.
EVENTS = 200
CALL = {
    "model": "m",
    "max_tokens": 999,
    "stream": True,
    "messages": [{"role": "user", "content": "Hi"}],
}
HEADERS = {"x-api-key": "placeholder", "content-type": "application/json"}
STREAM = {
    "target": "/v1/messages",
    "headers": HEADERS,
    "body": json.dumps(CALL),
    "answer": "events",
}
MODEL = Terms(hosts=[MODEL_HOST], inject=True, preset=True)

ROWS = {
    "tunnel": Row(
        "Open a tunnel, one exchange, close",
        TUNNEL,
        RELAYS,
        (cost(1.2, "floor"), cost(0.65, "squid")),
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
    "branches": Row(
        "A tunnel under 10,000 regexes with no shared text",
        TUNNEL,
        {US: portcullis, FEW_RULES: with_few_rules},
        (cost(1.5, FEW_RULES),),
        Terms(*alternatives()),
    ),
    "bulk": Row(
        "1 GiB through a tunnel",
        {"work": "bulk", "port": ORIGINS["bulk"], "callers": 1, "count": 1},
        RELAYS,
        (Target("cpu_ms", "at most", 1.1, "floor"),),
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
        {**REVERSE, "squid": peers.squid, "mitmproxy": peers.mitmproxy},
        (cost(0.9, "nginx"), cost(0.9, "haproxy"), cost(0.5, "squid"), cost(0.1, "mitmproxy")),
        Terms(inject=True),
    ),
    "download": Row(
        "256 MiB under TLS interception, with a key injected",
        {
            "work": {**OPENED, "target": "/download", "answer": "download"},
            "port": ORIGINS["https"],
            "callers": 1,
            "count": 1,
        },
        REVERSE,
        (Target("cpu_ms", "at most", 1, "nginx"), Target("cpu_ms", "at most", 1, "haproxy")),
        Terms(inject=True),
        figure="cpu_ms",
    ),
    "events": Row(
        "An event of a model's stream, under its preset",
        {"work": STREAM, "port": ORIGINS["model"], "callers": 32, "count": 32, "events": EVENTS},
        REVERSE,
        (cost(1.3, "nginx"),),
        MODEL,
    ),
    "streams": Row(
        "An idle stream of a model, of 5,000",
        {
            "work": {**STREAM, "headers": {**HEADERS, "x-hold": "1"}},
            "port": ORIGINS["model"],
            "count": 5000,
            "held": True,
        },
        REVERSE,
        (Target("memory", "at most", 64),),
        MODEL,
        figure="memory",
    ),
    "tokens": Row(
        "Tokens, for 64 callers",
        {"work": {}, "port": 80, "callers": 64},
        {**SIGNERS, "vault-batched": partial(tokens.vault, batch=64)},
        (Target("rate", "at least", 0.6, "vault-batched"),),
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
