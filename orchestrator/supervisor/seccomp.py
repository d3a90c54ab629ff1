"""The task's system call filter: it refuses some calls, and shows execs and connections to the supervisor."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from .kernel import syscall

# fmt: off
NUMBERS_BY_MACHINE = {  # x86_64, aarch64
    "seccomp": (317, 277), "execve": (59, 221), "execveat": (322, 281), "connect": (42, 203), "sendto": (44, 206),
    "socket": (41, 198), "clone": (56, 220), "clone3": (435, 435), "kill": (62, 129), "tkill": (200, 130),
    "tgkill": (234, 131), "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240), "prlimit64": (302, 261),
    "sched_setaffinity": (203, 122), "sched_setscheduler": (144, 119), "sched_setattr": (314, 274),
    "pidfd_open": (434, 434), "pidfd_send_signal": (424, 424), "io_uring_setup": (425, 425), "unshare": (272, 97),
    "setns": (308, 268), "mount": (165, 40), "umount2": (166, 39), "pivot_root": (155, 41), "chroot": (161, 51),
    "open_tree": (428, 428), "move_mount": (429, 429), "fsopen": (430, 430), "keyctl": (250, 219),
    "add_key": (248, 217), "request_key": (249, 218), "bpf": (321, 280), "perf_event_open": (298, 241),
    "userfaultfd": (323, 282), "syslog": (103, 116), "open_by_handle_at": (304, 265), "bind": (49, 200),
}
FORBIDDEN = [
    "unshare", "setns", "mount", "umount2", "pivot_root", "chroot", "open_tree", "move_mount", "fsopen", "keyctl",
    "add_key", "request_key", "bpf", "perf_event_open", "userfaultfd", "syslog", "open_by_handle_at",
]
AIMED_AT_A_PROCESS = [
    "kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_open", "prlimit64",
    "sched_setaffinity", "sched_setscheduler", "sched_setattr",
]
# fmt: on
# A filter cannot see these calls' real arguments. Programs fall back to older calls when told that they are absent.
ABSENT = ["clone3", "io_uring_setup", "pidfd_send_signal"]
IS_ARM = os.uname().machine == "aarch64"
NUMBERS = {name: numbers[IS_ARM] for name, numbers in NUMBERS_BY_MACHINE.items()}
ARCHITECTURE = 0xC00000B7 if IS_ARM else 0xC000003E
X32_CALLS = 0x40000000
SOCKET_FAMILIES = (1, 2, 10, 16)  # Unix, IPv4, IPv6, netlink. Others, such as vsock, ignore network namespaces.
NAMESPACES_AND_PARENT = 0x7E020000 | 0x8000  # flags of clone

LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
ALLOW, NOTIFY, ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
NEW_LISTENER, WAIT_KILLABLE = 8, 32


def instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> list[bytes]:
    return [struct.pack("HBBI", code, skip_if_true, skip_if_false, value & 0xFFFFFFFF)]


def result(action: int) -> list[bytes]:
    return instruction(RETURN, action)


def when(test: int, value: int, then: list[bytes]) -> list[bytes]:
    return instruction(test, value, 0, len(then)) + then


def argument(index: int, high: bool = False) -> list[bytes]:
    return instruction(LOAD, 16 + 8 * index + 4 * high)


def one_of(values: list[int], then: int, otherwise: int) -> list[bytes]:
    return [part for value in values for part in when(IF_EQUAL, value, result(then))] + result(otherwise)


def program(shielded: list[int], observe: bool) -> bytes:
    refuse, absent = ERRNO | errno.EPERM, result(ERRNO | errno.ENOSYS)
    targets = [*shielded, *(-pid for pid in shielded)]  # a negative id is a group, and -1 is everyone
    rules = {name: result(refuse) for name in FORBIDDEN}
    rules.update(dict.fromkeys(ABSENT, absent))
    rules.update(dict.fromkeys(AIMED_AT_A_PROCESS, argument(0) + one_of(targets, refuse, ALLOW)))
    rules["socket"] = argument(0) + one_of(list(SOCKET_FAMILIES), ALLOW, ERRNO | errno.EAFNOSUPPORT)
    rules["clone"] = argument(0) + when(IF_ANY_BIT, NAMESPACES_AND_PARENT, result(refuse)) + result(ALLOW)
    if observe:
        rules.update(dict.fromkeys(("execve", "execveat", "connect", "bind"), result(NOTIFY)))
        rules["sendto"] = argument(5) + one_of([0], ALLOW, NOTIFY)  # with an address
    code = instruction(LOAD, 4) + instruction(IF_EQUAL, ARCHITECTURE, 1, 0) + absent
    code += instruction(LOAD, 0) + when(IF_AT_LEAST, X32_CALLS, absent)
    for name, rule in rules.items():
        code += when(IF_EQUAL, NUMBERS[name], rule)
    return b"".join(code + result(ALLOW))


def install(shielded: list[int]) -> int | None:
    """Installs the strongest filter that the kernel takes, and returns its listener if it has one."""
    for flags in (NEW_LISTENER | WAIT_KILLABLE, NEW_LISTENER, 0):
        code = program(shielded, observe=bool(flags))
        buffer = ctypes.create_string_buffer(code)
        try:
            listener = syscall(
                NUMBERS["seccomp"], 1, flags, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
            )
        except OSError:
            continue
        return listener if flags else None
    return None
