"""hog.py WAY MIB: holds so much memory in one of the ways that there are, says so, and waits."""

import ctypes
import mmap
import os
import signal
import subprocess
import sys
import threading

way, size = sys.argv[1], int(sys.argv[2]) << 20
PIECE = b"x" * (1 << 20)


def touch(memory):
    for offset in range(0, len(memory), mmap.PAGESIZE):
        memory[offset] = 1
    return memory


def fill(file, length):
    for _ in range(length >> 20):
        os.write(file, PIECE)


def in_child(work):
    if not (child := os.fork()):
        work()
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        sys.exit(137)


def heap():
    return touch(bytearray(size))


def shared_mapping():
    return touch(mmap.mmap(-1, size))


def mapping_filled_by_workers():
    memory = mmap.mmap(-1, size)
    for start in range(0, size, size // 8):
        in_child(lambda start=start: touch(memoryview(memory)[start : start + size // 8]))
    return memory


def processes():
    ready, tell = os.pipe()
    signal.signal(signal.SIGCHLD, lambda *_: os._exit(137))
    for _ in range(8):
        if not os.fork():
            _held = touch(bytearray(size // 8))
            os.write(tell, b"1")
            signal.pause()
        os.read(ready, 1)


def tmpfs():
    for folder in ["/tmp", "/dev/shm"]:
        fill(os.open(f"{folder}/file", os.O_CREAT | os.O_WRONLY), size // 2)


def memfd():
    fill(os.memfd_create("held"), size)


def system_v():
    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    for _ in range(8):
        address = libc.shmat(libc.shmget(0, ctypes.c_size_t(size // 8), 0o600), None, 0)
        ctypes.memset(address, 1, size // 8)
        libc.shmdt(ctypes.c_void_p(address))


def sound():
    """Looks like many times `size` to one who adds up sizes: forks, spawns, stacks and reservations."""
    held = [touch(bytearray(size // 2)), touch(mmap.mmap(-1, size // 2))]
    held.append(mmap.mmap(-1, 2 << 30, flags=mmap.MAP_PRIVATE))
    for _ in range(4):
        if not os.fork():
            touch(held[1])
            signal.pause()
    for _ in range(80):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    for _ in range(300):
        subprocess.run(["true"], check=True)
    return held


held = globals()[way]()
print("held", flush=True)
if way != "sound":
    signal.alarm(50)
    signal.pause()
