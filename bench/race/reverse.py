"""nginx and HAProxy: one thread that ends TLS, checks the host, sets the key, verifies the origin and logs."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.race.process import started
from bench.race.rules import HOST, MODEL_HOST
from bench.race.runner import Runner, Terms
from bench.race.track import ORIGINS, Track, installed

NGINX = """
daemon off;
master_process off;
pid {folder}/nginx.pid;
events {{ worker_connections 16384; }}
http {{
    access_log {folder}/access.log combined buffer=64k flush=50ms;
    client_body_temp_path {folder}/body;
    proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi;
    uwsgi_temp_path {folder}/uwsgi;
    scgi_temp_path {folder}/scgi;
    keepalive_requests 100000000;
    ssl_protocols TLSv1.3;
    ssl_certificate {top}/origin.pem;
    ssl_certificate_key {top}/origin.key;
    upstream origin {{
        server 127.0.0.1:{origin_port};
        keepalive 128;
        keepalive_requests 100000000;
    }}
    server {{
        listen 127.0.0.1:{port} ssl default_server;
        return 403;
    }}
    server {{
        listen 127.0.0.1:{port} ssl;
        server_name {host};
        location / {{
            proxy_pass https://origin;
            proxy_http_version 1.1;
            proxy_buffering off;
            proxy_buffer_size {buffer};
            proxy_buffers 4 {buffer};
            proxy_set_header Connection "";
            proxy_set_header Host $http_host;
            proxy_set_header x-api-key {key};
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_name {host};
            proxy_ssl_verify on;
            proxy_ssl_trusted_certificate {top}/ca.pem;
        }}
    }}
}}
"""

HAPROXY = """
global
    nbthread 1
    maxconn 8000
    tune.bufsize {haproxy_buffer}
    log stdout format raw local0
defaults
    mode http
    log global
    option httplog
    http-reuse always
    timeout connect 10s
    timeout client 10m
    timeout server 10m
frontend gate
    bind 127.0.0.1:{port} ssl crt {folder}/both.pem
    http-request deny unless {{ hdr(host),field(1,:) -i {host} }}
    http-request set-header x-api-key {key}
    default_backend origin
backend origin
    server origin 127.0.0.1:{origin_port} ssl ca-file {top}/ca.pem verifyhost {host}
"""


@contextmanager
def nginx(track: Track, terms: Terms) -> Iterator[Runner]:
    command: list[str | Path] = [installed("nginx/usr/sbin/nginx"), "-e", "stderr", "-p", "."]
    with reverse_proxy(track, terms, "nginx", NGINX, [*command, "-c"]) as runner:
        yield runner
    runner.check_records(runner.process.output.with_name("access.log").read_text().count('" 200 '))


@contextmanager
def haproxy(track: Track, terms: Terms) -> Iterator[Runner]:
    command: list[str | Path] = [installed("haproxy/usr/sbin/haproxy"), "-db", "-f"]
    with reverse_proxy(track, terms, "haproxy", HAPROXY, command) as runner:
        yield runner
    runner.check_records(runner.process.output.read_text().count(" 200 "))


@contextmanager
def reverse_proxy(
    track: Track, terms: Terms, name: str, template: str, command: list[str | Path]
) -> Iterator[Runner]:
    """It serves the origin's own certificate. The command ends with the flag for its config."""
    folder, port = track.place(name)
    host = MODEL_HOST if terms.preset else HOST
    keys = [(track.folder / f"origin.{kind}").read_text() for kind in ("pem", "key")]
    (folder / "both.pem").write_text("".join(keys))
    config = template.format(
        folder=folder,
        top=track.folder,
        port=port,
        host=host,
        origin_port=ORIGINS["model" if terms.preset else "https"],
        key=track.api_key,
        # Its default would pass a download on in pieces of 4 KiB.
        buffer="4k" if terms.preset else "64k",
        haproxy_buffer=(16 if terms.preset else 64) << 10,
    )
    (folder / "config").write_text(config)
    libraries = ":".join(map(str, installed(name).glob("**/lib/*-linux-gnu*")))
    env = {"LD_LIBRARY_PATH": libraries}
    command = [*command, folder / "config"]
    with started(command, [track.proxy_core], folder / f"{name}.out", env=env) as process:
        request = {"over": {"direct_tls": track.folder / "ca.pem"}}
        runner = Runner(track, process, port, [host], request=request)
        runner.await_refusal(ssl.create_default_context(cafile=track.folder / "ca.pem"))
        yield runner
        # So that the last lines of its log are written.
        process.cpu_at_rest()
