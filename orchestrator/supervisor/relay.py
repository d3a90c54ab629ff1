"""Joins an exec's standard streams to the supervisor's socket.

PID 1's own streams serve at best for the first connection: a pod logs them, and half a frame would survive in them.
"""

import _socket
import _thread
import os
import time

from .kernel import hide_memory

ADDRESS = "\0orchestrator"


def copy(source: int, target: int) -> None:
    try:
        while data := os.read(source, 2**18):
            while data:
                data = data[os.write(target, data) :]
    finally:
        os._exit(0)


def relay() -> None:
    hide_memory()
    hello = os.read(0, 2**18)  # For a warm pod it may be long in coming, and the supervisor would not wait.
    stream = _socket.socket(_socket.AF_UNIX)
    give_up = time.monotonic() + 30
    while stream.connect_ex(ADDRESS):
        if time.monotonic() > give_up:
            raise SystemExit("the supervisor does not listen")
        time.sleep(0.003)
    stream.sendall(hello)
    _thread.start_new_thread(copy, (0, stream.fileno()))
    copy(stream.fileno(), 1)
