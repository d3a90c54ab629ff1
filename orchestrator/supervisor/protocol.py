"""What both ends of the stream agree on.

A frame is two big-endian 32-bit lengths, a JSON object, and raw bytes. Only the controller asks; each request has an
`id` and gets one reply, which the supervisor keeps until a later request lists that id under `done`.
"""

from __future__ import annotations

import json
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    Message = dict[str, Any]
    Frame = tuple[Message, bytes]

    class Reader(Protocol):
        async def readexactly(self, size: int, /) -> bytes: ...


HEADER = struct.Struct(">II")
MAX_FRAME = 32 * 2**20
END = bytes(HEADER.size)  # closes a connection whose other end would not notice otherwise
STDIO = "stdio"  # in place of a listening socket: the first connection is the supervisor's own standard streams
CHUNK = 2**20  # files travel, and are compared, in pieces of this size

ALONE_SECONDS = 300  # for which a sandbox waits for a controller to come back
UNCLAIMED_SECONDS = 600  # and for its first one, as in a pool

WORKSPACE = "/workspace"
HOME = "/home/agent"
DISK_FOLDERS = (WORKSPACE, "/tmp", HOME)
OUTPUTS = "/run/orchestrator"  # long output, which the task can read but not change
SKILLS = "/skills"
RUNTIME = "/.orchestrator"  # the supervisor's own files
START = "lib/supervisor.pyc"  # among them, in a container


class Refused(Exception):
    """A request that cannot be done; the reply carries the reason."""


def encode(message: Message, data: bytes = b"") -> bytes:
    text = json.dumps(message, separators=(",", ":")).encode()
    return b"".join((HEADER.pack(len(text), len(data)), text, data))


async def read_frame(reader: Reader, limit: int = MAX_FRAME) -> Frame:
    text_size, data_size = HEADER.unpack(await reader.readexactly(HEADER.size))
    if not text_size + data_size:
        raise EOFError
    if text_size + data_size > limit:
        raise ValueError(f"a frame of {text_size + data_size} bytes")
    try:
        message = json.loads(await reader.readexactly(text_size))
    except RecursionError:
        raise ValueError("a frame that is nested too deeply") from None
    if not isinstance(message, dict):
        raise ValueError("a frame that is not an object")
    return message, await reader.readexactly(data_size)
