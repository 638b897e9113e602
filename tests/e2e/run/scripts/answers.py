"""Plays a terminal that answers questions, then again with the output piped: answers.py LAUNCHER..."""

import os
import pty
import select
import subprocess
import sys
import tty

INSIDE = r"printf 'hello\033]52;c;TUFSS0VS\007\033[6n' >&2"
ANSWERS = {b"\033[6n": b"\033[1;1R", b"\033[5n": b"\033[0n"}

for is_piped in (False, True):
    terminal, device = pty.openpty()
    output = subprocess.PIPE if is_piped else device
    command = [*sys.argv[1:], "--", "sh", "-c", INSIDE]
    run = subprocess.Popen(
        command, stdin=device, stdout=output, stderr=device, start_new_session=True
    )
    screen, unanswered = b"", dict(ANSWERS)
    while select.select([terminal], [], [], 0.05)[0] or run.poll() is None:
        if select.select([terminal], [], [], 0)[0]:
            screen += os.read(terminal, 4096)
        for question in [it for it in unanswered if it in screen]:
            os.write(terminal, unanswered.pop(question))
    tty.setcbreak(device, 0)
    left = os.read(device, 99) if select.select([device], [], [], 0.1)[0] else b""
    print("shown", b"hello" in screen, "clipboard", b"]52;" in screen, "left", left)
