"""Records where the task tries to connect. It is the empty network namespace that stops it, not this."""

from __future__ import annotations

import contextlib
import errno
import re
import socket
import struct

from . import loop
from .calls import PROCEED, Call
from .notices import Notices
from .seccomp import NUMBERS

DNS_PORT = 53
LOOPBACK = re.compile(r"(::ffff:)?127\..*|::1?|0\.0\.0\.0").fullmatch
WITHOUT_PEER = re.compile(rb" *\d+: \w+:(\w+) \w+:0000 ").match


class Connections:
    def __init__(self, notices: Notices) -> None:
        self.notices = notices
        self.opened: set[int] = set()  # ports that something in the sandbox has bound
        self.served: set[int] = set()  # those whose first use is on the record
        self.unanswered: dict[int, str] = {}
        self.resolver = socket.socket(type=socket.SOCK_DGRAM)
        self.resolver.bind(("127.0.0.1", 0))
        self.resolver.setblocking(False)
        loop.watch(self.resolver.fileno(), self.refuse_lookup)

    def on_bind(self, call: Call) -> None:
        """The kernel's tables would miss a server that comes and goes between two looks at them."""
        with contextlib.suppress(OSError, OverflowError, ValueError):
            self.opened.add(internet_address(call.read(call.arguments[1], 24))[1])
        call.answer(PROCEED)

    def on_attempt(self, call: Call) -> None:
        connecting = call.number == NUMBERS["connect"]
        try:
            host, port = internet_address(call.read(call.arguments[1 if connecting else 4], 24))
            name = "" if connecting or port != DNS_PORT else queried_name(call.read(call.arguments[1], 512))
        except (OSError, OverflowError, ValueError):
            self.report("direct", "(unreadable address)")
            return call.answer(PROCEED)
        if port == DNS_PORT and connecting and self.divert_to_resolver(call):
            return call.answer(0)
        if name:
            self.report("dns", name)
        elif host and not LOOPBACK(host):
            self.report("direct", host, port)
        else:
            if port and port not in self.served:
                self.on_loopback(host, port)
            return call.answer(PROCEED)
        return call.answer(errno.ENETUNREACH)

    def on_loopback(self, host: str, port: int) -> None:
        if port not in self.opened and port not in self.unanswered:
            self.opened |= bound_ports()
        if port in self.opened:
            self.conclude(host, port)
        else:
            self.unanswered[port] = host

    def settle(self) -> None:
        """Waiting for one's own server to come up is no attempt on the host's; a port that never opened may be."""
        if self.unanswered:
            self.opened |= bound_ports()
        for port, host in list(self.unanswered.items()):
            self.conclude(host, port)

    def conclude(self, host: str, port: int) -> None:
        self.unanswered.pop(port, None)
        if is_own := port in self.opened:
            self.served.add(port)
        self.report("direct", host, port, allowed=is_own)

    def divert_to_resolver(self, call: Call) -> bool:
        """Swaps the task's socket for one that leads here, to learn which name it wants."""
        with socket.socket(type=socket.SOCK_DGRAM) as substitute, contextlib.suppress(OSError, struct.error):
            substitute.setblocking(False)
            substitute.connect(self.resolver.getsockname())
            call.replace_descriptor(call.arguments[0], substitute.fileno())
            return True
        return False

    def refuse_lookup(self) -> None:
        with contextlib.suppress(OSError):
            query, sender = self.resolver.recvfrom(512)
            if self.notices.room.is_set:
                self.report("dns", queried_name(query) or "(unreadable query)")
                self.resolver.sendto(query[:2] + b"\x81\x83" + query[4:], sender)  # no such name

    def report(self, via: str, host: str, port: int | None = None, allowed: bool = False) -> None:
        self.notices.add({"kind": "connect", "via": via, "host": host, "port": port, "allowed": allowed}, urgent=False)


def bound_ports() -> set[int]:
    """For the ports of services, and those that the kernel has chosen."""
    ports: set[int] = set()
    for table in ("tcp", "tcp6", "udp", "udp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}", "rb") as rows:
            ports.update(int(found[1], 16) for found in map(WITHOUT_PEER, rows) if found)
    return ports


def internet_address(raw: bytes) -> tuple[str, int]:
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
    if family not in (socket.AF_INET, socket.AF_INET6):
        return "", 0
    return socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24]), port


def queried_name(query: bytes) -> str:
    labels, at = [], 12
    while at < len(query) and 0 < query[at] < 64:
        labels.append(query[at + 1 : at + 1 + query[at]].decode("ascii", "replace"))
        at += query[at] + 1
    return ".".join(labels)
