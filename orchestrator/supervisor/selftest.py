"""Tries each protection from where the task will stand, since one that is configured may still not be in force."""

from __future__ import annotations

import errno
import fcntl
import os
import socket
from collections.abc import Callable

from .kernel import PR_SET_DUMPABLE, prctl
from .protocol import OUTPUTS

PROBE_PATH = "/orchestrator-exec-probe"
PROBE_ANSWER = errno.EXDEV  # which only the observer gives, and only when it could read the path
SIOCGIFFLAGS, IFF_UP = 0x8913, 1


def fails(action: Callable[[], object], *codes: int) -> bool:
    try:
        action()
    except OSError as error:
        return error.errno in codes
    return False


def exec_is_seen() -> bool:
    if not (child := os.fork()):
        prctl(PR_SET_DUMPABLE, 1)
        os._exit(fails(lambda: os.execv(PROBE_PATH, ["probe"]), PROBE_ANSWER))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def only_loopback() -> bool:
    """Some kernels put tunnel devices, which are down, into every network namespace."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        names = [name.encode().ljust(40, b"\0") for _, name in socket.if_nameindex() if name != "lo"]
        return not any(fcntl.ioctl(probe, SIOCGIFFLAGS, name)[16] & IFF_UP for name in names)


def protections() -> dict[str, bool]:
    with open("/proc/self/status") as file:
        status = {name: value.strip() for name, _, value in (line.partition(":") for line in file)}
    denied = (errno.EPERM, errno.EACCES)
    return {
        "unprivileged": os.getuid() != 0 and not int(status["CapPrm"], 16) and status.get("NoNewPrivs", "1") == "1",
        "readOnlyRoot": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
        "noNetwork": only_loopback(),
        "syscallFilter": fails(lambda: os.sched_setaffinity(1, os.sched_getaffinity(0)), errno.EPERM),
        "fileRules": fails(lambda: open(f"{OUTPUTS}/.probe", "w").close(), *denied),
        "execTracking": exec_is_seen(),
        "supervisorShield": fails(lambda: os.kill(1, 0), *denied)
        and fails(lambda: open("/proc/1/mem", "rb").close(), *denied),
    }
