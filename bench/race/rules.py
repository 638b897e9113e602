"""Allowlists that each proxy can express, and names that they allow."""

import random
import string
from dataclasses import dataclass
from functools import cache

HOST = "api.origin.test"
#: A preset's. In the race's own network, it too leads to loopback.
MODEL_HOST = "api.anthropic.com"


@dataclass(frozen=True)
class Rules:
    hosts: tuple[str, ...]
    """Names, or `*.` and a name."""
    regexes: tuple[str, ...]
    """In the syntax that POSIX and Rust share."""

    def as_regexes(self) -> list[str]:
        hosts = (host.replace(".", r"\.").replace("*", ".+") for host in self.hosts)
        return [*(f"^{host}$" for host in hosts), *self.regexes]


FEW = Rules(
    ("*.origin.test", "docs.vendor.test"),
    (r"^(api|cdn)-[0-9]+\.vendor\.test$", r"^[a-z0-9-]+\.storage\.test$"),
)

# A regex, and a name that it matches. W is a word of the rule's own, and N is a number.
SHAPES = [
    (r"^(api|cdn)-[0-9]+\.W\.origin\.test$", "cdn-N.W.origin.test"),
    (r"^[a-z0-9-]+\.W\.origin\.test$", "bucket-N.W.origin.test"),
    (r"^W-(eu|us|ap)-[a-z]+[0-9]+\.origin\.test$", "W-us-westN.origin.test"),
    (r"^([a-z]+\.)?W[0-9]{2,4}\.origin\.test$", "files.WN.origin.test"),
]


@cache
def many() -> tuple[Rules, list[str]]:
    """10,000 rules, and a name for each. FEW allows those names too."""
    seeded = random.Random(1)
    hosts, regexes, names = [], [], []

    def word() -> str:
        return "".join(seeded.choices(string.ascii_lowercase, k=seeded.randint(7, 12)))

    for _ in range(5000):
        hosts.append(f"{word()}.origin.test")
        (regex, name), own = seeded.choice(SHAPES), word()
        regexes.append(regex.replace("W", own))
        names.append(name.replace("W", own).replace("N", str(seeded.randint(10, 9999))))
    return Rules(tuple(hosts), tuple(regexes)), hosts + names


@cache
def alternatives() -> tuple[Rules, list[str]]:
    """10,000 regexes whose two branches share no text, and a name for each."""
    shape = r"^([a-z0-9-]+\.)*(hN\.east\.origin\.test|cdnN\.origin\.example)$"
    regexes = tuple(shape.replace("N", str(number)) for number in range(10_000))
    return Rules((), regexes), [f"files.h{number}.east.origin.test" for number in range(10_000)]
