"""System calls that the standard library lacks."""

from __future__ import annotations

import ctypes
import os
import struct

PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS = 4, 38
CAP_SYS_PTRACE = 19
libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(*arguments: int | bytes | None) -> int:
    return checked(libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))


def prctl(option: int, value: int) -> None:
    checked(libc.prctl(*map(ctypes.c_ulong, (option, value, 0, 0, 0))))


def hide_memory() -> None:
    """Keeps other processes of the same user from tracing this one, or opening its memory and descriptors."""
    prctl(PR_SET_DUMPABLE, 0)


def drop_tracing_capability() -> None:
    """Beside a root task the supervisor holds CAP_SYS_PTRACE, to read the arguments of its execs."""
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    sets = (ctypes.c_uint32 * 6)()
    checked(libc.capget(header, sets))
    for index in range(3):
        sets[index] &= ~(1 << CAP_SYS_PTRACE)
    checked(libc.capset(header, sets))
