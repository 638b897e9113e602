"""A real Vault, asked to sign directly or through the mediator."""

import base64
import json
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL

from bench.gate import CannotRun
from bench.race import ours
from bench.race.process import Process, started
from bench.race.runner import Runner, Terms
from bench.race.track import CACHE, Track

CONFIG = """
vault = {{ address = "http://127.0.0.1:{port}", token_file = "vault-token" }}
credentials.api = {{ kind = "jwt", audience = "https://api.origin.test" }}
"""
POLICY = '[[grant]]\ncredential = "api"\nscopes = ["read"]\n'
# About as long as the part of a JWT that is signed.
CLAIMS = base64.b64encode(b"c" * 400).decode()


@contextmanager
def vault(track: Track, terms: Terms, batch: int = 1) -> Iterator[Runner]:
    one = {"input": CLAIMS}
    inputs = one if batch == 1 else {"batch_input": [one] * batch}
    with prepared_vault(track) as (process, port, config):
        request = {
            "over": "tcp",
            "target": "/v1/transit/sign/portcullis",
            "headers": {"x-vault-token": (config.parent / "vault-token").read_text().strip()},
            "body": json.dumps({**inputs, "marshaling_algorithm": "jws"}),
            "expect": '"signature":"vault:v1:',
        }
        yield Runner(track, process, port, request=request, batch=batch)


@contextmanager
def mediator(track: Track, terms: Terms) -> Iterator[Runner]:
    with prepared_vault(track) as (_, port, config):
        folder = config.parent
        request = {
            "over": {"unix": folder / "mediator.sock"},
            "target": "/v1/token",
            "headers": {"content-type": "application/json"},
            "body": json.dumps({"credential": "api"}),
            "expect": '"access_token":"ey',
        }
        command: list[str | Path] = [track.binary, "serve", "--config", config]
        with started(command, [track.proxy_core], folder / "portcullis.out") as process:
            ask: list[str | Path] = [track.binary, "token", "api", "--config", config]
            process.wait_until(lambda: subprocess.call(ask, stdout=DEVNULL, stderr=DEVNULL) == 0)
            runner = Runner(track, process, port, request=request)
            yield runner
        runner.check_records(ours.audited(folder, "mediator", "token.issued"))


@contextmanager
def prepared_vault(track: Track) -> Iterator[tuple[Process, int, Path]]:
    """A Vault on both cores, its port, and the config for which `vault-setup` has prepared it."""
    program = shutil.which("vault") or shutil.which("vault", path=CACHE / "portcullis-tests/bin")
    if not program:
        raise CannotRun("there is no vault on the PATH; tests/run installs one")
    folder, proxy_port = track.place("vault")
    # Vault also takes the port after its own.
    port, _ = next(track.ports), next(track.ports)
    config = folder / "portcullis.toml"
    config.write_text(ours.CONFIG.format(port=proxy_port) + CONFIG.format(port=port))
    (folder / "policy.toml").write_text(POLICY)
    root = secrets.token_hex()
    command = [program, "server", "-dev", f"-dev-listen-address=127.0.0.1:{port}"]
    cores, env = [track.load_core, track.proxy_core], {"VAULT_DEV_ROOT_TOKEN_ID": root}
    with started(command, cores, folder / "vault.out", env=env) as process:
        process.wait_until(lambda: "Root Token:" in process.output.read_text())
        setup: list[str | Path] = [track.binary, "vault-setup", "--apply", "--config", config]
        as_root = os.environ | {"VAULT_TOKEN": root}
        subprocess.run(setup, env=as_root, check=True, stdout=DEVNULL)
        yield process, port, config
