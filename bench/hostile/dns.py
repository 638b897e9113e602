"""A DNS server for which every name is loopback, but for one zone that it never answers for."""

import select
import socket
import struct
from contextlib import suppress
from multiprocessing.connection import Connection

from bench.hostile.site import DNS_PORT, LOOPBACK, SILENT_ZONE

SO_RCVBUFFORCE = 33
HEADER_SIZE = 12
TYPE_A = b"\0\1"


def serve(pipe: Connection) -> None:
    """Answers each message with the number of silent names that it was asked for."""
    server = socket.socket(type=socket.SOCK_DGRAM)
    # A burst of hostile queries must not push the neighbour's out of our own buffer.
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 20)
    with suppress(PermissionError):
        server.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)
    server.bind((LOOPBACK, DNS_PORT))
    zone = b"".join(bytes([len(label)]) + label.encode() for label in SILENT_ZONE.split("."))
    silent: set[bytes] = set()
    pipe.send("ready")
    while True:
        if pipe.fileno() in select.select([server.fileno(), pipe.fileno()], [], [])[0]:
            pipe.recv()
            pipe.send(len(silent))
            continue
        query, client = server.recvfrom(4096)
        name = query[HEADER_SIZE : query.index(0, HEADER_SIZE)].lower()
        if name.endswith(zone):
            silent.add(name)
        else:
            server.sendto(answer(query, len(name)), client)


def answer(query: bytes, name_size: int) -> bytes:
    question = query[HEADER_SIZE : HEADER_SIZE + name_size + 5]
    records = []
    if question[-4:-2] == TYPE_A:
        pointer_to_name = 0xC000 | HEADER_SIZE
        records.append(
            struct.pack("!3HIH", pointer_to_name, 1, 1, 300, 4) + socket.inet_aton(LOOPBACK)
        )
    header = query[:2] + struct.pack("!5H", 0x8180, 1, len(records), 0, 0)
    return b"".join([header, question, *records])
