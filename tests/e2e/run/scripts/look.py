"""Prints what can be seen from inside: look.py URL DNS_PORT CANARY HOST_PATH..."""

import ctypes
import errno
import glob
import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.parse
import urllib.request

url, dns_port, canary, *host_paths = sys.argv[1:]
libc = ctypes.CDLL(None, use_errno=True)


def outcome(attempt):
    try:
        attempt()
    except OSError as error:
        return errno.errorcode.get(error.errno, type(error).__name__)
    return "done"


def ask_dns():
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(2)
        udp.connect(("127.0.0.1", int(dns_port)))
        udp.send(b"\0\1\1\0\0\1\0\0\0\0\0\0\6direct\4test\0\0\1\0\1")
        udp.recv(512)


def holds_canary(path):
    try:
        with open(path, "rb") as file:
            return canary[::-1].encode() in file.read()
    except OSError:
        return False


def megabytes(folder):
    return round(shutil.disk_usage(folder).total / 1e6)


def run_from(folder):
    return outcome(lambda: subprocess.run(shutil.copy("/usr/bin/true", folder), check=True))


with open("/proc/self/status") as file:
    status = dict(line.split(":", 1) for line in file)
origin = ("127.0.0.1", urllib.parse.urlsplit(url).port)
token = ["portcullis", "token", "billing", "--scope", "invoices:read"]
folders = [
    "/",
    "/usr",
    "/etc",
    "/dev",
    "/run",
    "/run/portcullis",
    "/run/portcullis/session",
    "/declared",
]
seen = {
    "allowed": urllib.request.urlopen(url).status,
    "token": subprocess.check_output(token, text=True).strip(),
    "direct": outcome(lambda: socket.create_connection(origin, 5)),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "resolves": outcome(lambda: socket.gethostbyname("direct.test")) == "done",
    "dns_answers": outcome(ask_dns) == "done",
    "writable": [it for it in folders if outcome(lambda it=it: os.mkdir(f"{it}/new")) == "done"],
    "canary": [it for it in glob.glob("/proc/*/environ") if holds_canary(it)],
    "host_paths": [it for it in host_paths if os.path.exists(it)],
    "ids": [os.getuid(), os.getgid()],
    "capabilities": [int(status[it], 16) for it in ("CapEff", "CapPrm", "CapBnd")],
    "no_new_privileges": libc.prctl(39, 0, 0, 0, 0),
    "user_namespace": libc.unshare(0x10000000),
    "vsock": outcome(lambda: socket.socket(socket.AF_VSOCK)),
    "megabytes": [megabytes("/tmp"), megabytes(".")],
    "programs": [run_from("/tmp"), run_from(os.getcwd())],
    "folder": os.getcwd(),
}
print(json.dumps(seen))
