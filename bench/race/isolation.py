"""Moves this process to a network of its own, which has only loopback and the race's DNS."""

import ctypes
import fcntl
import os
import resource
import socket
import struct
from pathlib import Path

from bench.gate import CannotRun

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

# For the proxies that have no DNS cache: a line in /etc/hosts is the nearest thing to a warm one.
LISTED_HOST = "listed.origin.test"

SETTINGS = {
    "ip_unprivileged_port_start": "0",
    "ip_local_port_range": "10000 65000",
    # Sockets left in TIME_WAIT would make each turn pay for the one before it.
    "tcp_max_tw_buckets": "0",
}


def isolate(folder: Path) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def check(what: str, result: int) -> None:
        if result != 0:
            raise CannotRun(f"cannot {what}: {os.strerror(ctypes.get_errno())}")

    def mount(source: str, target: str, kind: bytes | None, flags: int) -> None:
        result = libc.mount(source.encode(), target.encode(), kind, ctypes.c_ulong(flags), None)
        check(f"mount {target}", result)

    uid, gid = os.getuid(), os.getgid()
    check("make namespaces", libc.unshare(CLONE_NEWNS | CLONE_NEWNET | (uid and CLONE_NEWUSER)))
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")

    mount("none", "/", None, MS_REC | MS_PRIVATE)
    mount("none", "/dev/shm", b"tmpfs", 0)
    files = {"resolv.conf": "nameserver 127.0.0.1", "hosts": f"127.0.0.1 localhost {LISTED_HOST}"}
    for name, text in files.items():
        (folder / name).write_text(text + "\n")
        mount(str(folder / name), f"/etc/{name}", None, MS_BIND)

    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    for name, value in SETTINGS.items():
        Path("/proc/sys/net/ipv4", name).write_text(value)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
