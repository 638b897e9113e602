"""Runs as the agent, and prints what it can do. Each argument is a HOST:PORT in the test's network."""

import errno
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
import termios
import threading
from pathlib import Path


def outcome(action):
    try:
        action()
    except OSError as error:
        # Which of the two a filter gives depends on the version of Docker.
        if error.errno in (errno.ENOSYS, errno.EPERM):
            return "refused"
        return errno.errorcode.get(error.errno, "failed")
    return "ok"


def reaches(address):
    host, port = address.split(":")
    return outcome(lambda: socket.create_connection((host, int(port)), timeout=1).close()) == "ok"


thread = threading.Thread(target=int)
thread.start()
thread.join()
shutil.copy("/bin/busybox", "/tmp/true")
status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
pipe, _ = os.pipe()
seen = {
    "uid": os.getuid(),
    "capabilities": int(status["CapBnd"], 16),
    "no_new_privileges": status.get("NoNewPrivs", "").strip(),
    "gvisor": "gvisor" in subprocess.getoutput("busybox dmesg").lower(),
    "write_root": outcome(lambda: os.mkdir("/demo/new")),
    "run_from_tmp": outcome(lambda: subprocess.run(["/tmp/true"], check=True)),
    "uevent_socket": outcome(lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)),
    "ordinary_ioctl": outcome(lambda: fcntl.ioctl(pipe, termios.FIONREAD, b"1234")),
    "typing_ioctl": outcome(lambda: fcntl.ioctl(pipe, termios.TIOCSTI, b"x")),
    "sockets": os.listdir("/run/portcullis"),
    "reaches": [address for address in sys.argv[1:] if reaches(address)],
}
print(json.dumps(seen))
