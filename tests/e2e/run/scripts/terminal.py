"""Plays a person at a terminal: terminal.py LAUNCHER..."""

import fcntl
import os
import pty
import struct
import sys
import termios

INSIDE = """
read -r _; test -t 0 && test -t 1 && echo "size $(stty size)"
read -r name; echo "hello $name"
trap 'echo "now $(stty size)"' WINCH; trap 'exit 9' INT; echo waiting
while :; do sleep 0.1; done
"""

pid, terminal = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    os.execvp(sys.argv[1], [*sys.argv[1:], "--", "sh", "-c", "echo started" + INSIDE])


def expect(words):
    seen = b""
    while words not in seen:
        seen += os.read(terminal, 1)
        os.write(2, seen[-1:])


expect(b"started")
os.write(terminal, b"\r")
expect(b"size 31 97")
os.write(terminal, b"agent\r")
expect(b"hello agent")
expect(b"waiting")
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
expect(b"now 40 120")
os.write(terminal, b"\x03")
status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
print("status", status, "echo", bool(termios.tcgetattr(terminal)[3] & termios.ECHO))
