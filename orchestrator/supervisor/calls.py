"""System calls of the task that the filter has handed to the supervisor."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import struct

from .processes import proc

RECEIVE, SEND, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
NOTIFICATION = struct.Struct("QIIiIQ6Q")
PROCEED = None
MAX_ARGUMENT_BYTES = 2**21 + 2**17  # the kernel's own limit with the usual stack


class Call:
    """A system call of the task, held until it is answered."""

    def __init__(self, listener: int) -> None:
        self.listener = listener
        received = fcntl.ioctl(listener, RECEIVE, bytes(NOTIFICATION.size))
        self.id, self.pid, _, self.number, _, _, *self.arguments = NOTIFICATION.unpack(received)
        self.memory: int | None = None

    def read(self, address: int, size: int) -> bytes:
        if self.memory is None:
            self.memory = os.open(f"{self.pid}/mem", os.O_RDONLY, dir_fd=proc())
        return os.pread(self.memory, size, address)

    def text(self, address: int) -> str:
        for size in (256, 4096, 2**17):
            text, ended, _ = self.read(address, size).partition(b"\0")
            if ended:
                return os.fsdecode(text)
        raise OSError(errno.E2BIG, "argument too long")

    def texts(self, address: int) -> list[str]:
        found: list[str] = []
        size = 0
        while address and size < MAX_ARGUMENT_BYTES:
            if not (pointer := int.from_bytes(self.read(address + 8 * len(found), 8), "little")):
                break
            found.append(self.text(pointer))
            size += len(found[-1]) + 9
        if size >= MAX_ARGUMENT_BYTES:
            raise OSError(errno.E2BIG, "too many arguments")
        return found or [""]

    def answer(self, error: int | None) -> None:
        with contextlib.suppress(OSError):  # the caller was killed meanwhile
            fcntl.ioctl(self.listener, SEND, struct.pack("QqiI", self.id, 0, -(error or 0), error is PROCEED))

    def replace_descriptor(self, theirs: int, ours: int) -> None:
        fcntl.ioctl(self.listener, ADD_DESCRIPTOR, struct.pack("QIIII", self.id, 1, ours, theirs, os.O_CLOEXEC))

    def close(self) -> None:
        if self.memory is not None:
            os.close(self.memory)
