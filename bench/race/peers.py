"""The other proxies: one worker, no cache of pages, the same rules, and an access log."""

import json
import os
import resource
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.race.isolation import LISTED_HOST
from bench.race.process import started
from bench.race.rules import HOST
from bench.race.runner import Runner, Terms
from bench.race.track import ORIGINS, Track, certify, installed, listens

SQUID = """
acl hosts dstdomain -n "{folder}/hosts"
acl regexes dstdom_regex -n "{folder}/regexes"
acl ports port {ports}
acl private dst 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 fc00::/7 fe80::/10
http_access deny !localhost
http_access deny !ports
http_access allow hosts !private
http_access allow regexes !private
http_access deny all
cache deny all
cache_mem 0
ipcache_size 32768
max_filedescriptors {descriptors}
access_log stdio:{folder}/access.log
buffered_logs on
cache_log /dev/null
pid_filename none
netdb_filename none
pinger_enable off
shutdown_lifetime 0 seconds
visible_hostname squid.test
mime_table {debian}/usr/share/squid/mime.conf
icon_directory {debian}/usr/share/squid/icons
error_directory {debian}/usr/share/squid-langpack/templates
unlinkd_program {debian}/usr/lib/squid/unlinkd
logfile_daemon {debian}/usr/lib/squid/log_file_daemon
sslcrtd_program {debian}/usr/lib/squid/security_file_certgen
sslcrtd_children 1 startup=0
"""

SQUID_BUMP = """
http_port 127.0.0.1:{port} ssl-bump tls-cert={folder}/ca.pem tls-key={folder}/ca.key
acl first at_step SslBump1
ssl_bump peek first
ssl_bump bump all
tls_outgoing_options cafile={track.folder}/ca.pem
request_header_access x-api-key deny all
request_header_add x-api-key {track.api_key} all
"""

TINYPROXY = """
Port {port}
Listen 127.0.0.1
Allow 127.0.0.1
MaxClients 10000
Timeout 600
LogFile "{folder}/access.log"
LogLevel Connect
Filter "{folder}/filter"
FilterType ere
FilterDefaultDeny Yes
"""


@contextmanager
def floor(track: Track, terms: Terms) -> Iterator[Runner]:
    port = next(track.ports)
    with track.play("floor", {"port": port}) as process:
        process.wait_until(lambda: listens(port))
        yield Runner(track, process, port)


@contextmanager
def squid(track: Track, terms: Terms) -> Iterator[Runner]:
    folder, port = track.place("squid")
    debian, env = unpacked(track)
    (folder / "hosts").write_text("".join(f"{it.lstrip('*')}\n" for it in terms.rules.hosts))
    (folder / "regexes").write_text("".join(f"{it}\n" for it in terms.rules.regexes))
    ports = " ".join(map(str, ORIGINS.values()))
    descriptors = min(20000, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    config = SQUID.format(folder=folder, debian=debian, ports=ports, descriptors=descriptors)
    request = {}
    if terms.inject:
        certify(folder, "ca")
        config += SQUID_BUMP.format(folder=folder, port=port, track=track)
        request = {"over": {"tls": folder / "ca.pem"}}
    else:
        config += f"http_port 127.0.0.1:{port}\n"
    (folder / "squid.conf").write_text(config)
    if os.getuid() == 0:
        subprocess.run(["chown", "-R", "proxy", folder], check=True)
    command: list[str | Path] = [debian / "usr/sbin/squid", "-N", "-d1", "-f", "squid.conf"]
    with started(command, [track.proxy_core], folder / "squid.out", env=env) as process:
        runner = Runner(track, process, port, terms.hosts or [HOST], request=request)
        runner.await_refusal()
        yield runner
    runner.check_records((folder / "access.log").read_text().count(".origin.test"))


@contextmanager
def tinyproxy(track: Track, terms: Terms) -> Iterator[Runner]:
    folder, port = track.place("tinyproxy")
    debian, env = unpacked(track)
    (folder / "filter").write_text("".join(f"{it}\n" for it in terms.rules.as_regexes()))
    ports = "".join(f"ConnectPort {it}\n" for it in ORIGINS.values())
    (folder / "tinyproxy.conf").write_text(TINYPROXY.format(folder=folder, port=port) + ports)
    command: list[str | Path] = [debian / "usr/bin/tinyproxy", "-d", "-c", "tinyproxy.conf"]
    with started(command, [track.proxy_core], folder / "tinyproxy.out", env=env) as process:
        hosts, request = terms.hosts or [LISTED_HOST], {"reconnect": True}
        runner = Runner(track, process, port, hosts, caches_dns=False, request=request)
        runner.await_refusal()
        yield runner
    runner.check_records((folder / "access.log").read_text().count("Established connection"))


@contextmanager
def mitmproxy(track: Track, terms: Terms) -> Iterator[Runner]:
    folder, port = track.place("mitmproxy")
    allowed = "|".join(terms.rules.as_regexes()).replace("\\.", "[.]")
    options = {
        "listen_host": "127.0.0.1",
        "listen_port": port,
        "block_list": [f'/!(~d "{allowed}")/403'],
        "modify_headers": [f"/~q/x-api-key/{track.api_key}"],
        "ssl_verify_upstream_trusted_ca": str(track.folder / "ca.pem"),
    }
    (folder / "config.yaml").write_text(json.dumps(options))
    command: list[str | Path] = [installed("venv/bin/mitmdump"), "--set", f"confdir={folder}"]
    with started(command, [track.proxy_core], folder / "mitmproxy.out") as process:
        request = {"over": {"tls": folder / "mitmproxy-ca-cert.pem"}}
        runner = Runner(track, process, port, [LISTED_HOST], caches_dns=False, request=request)
        runner.await_refusal()
        yield runner
    runner.check_records(process.output.read_text().count("200 OK"))


def unpacked(track: Track) -> tuple[Path, dict[str, str]]:
    """Debian's packages where squid's user can read them, and the environment that they need."""
    debian = track.folder / "debian"
    if not debian.exists():
        shutil.copytree(installed("debian"), debian, symlinks=True)
    return debian, {"LD_LIBRARY_PATH": ":".join(map(str, debian.glob("**/lib/*-linux-gnu*")))}
