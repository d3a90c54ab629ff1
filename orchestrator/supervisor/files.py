"""The file tools. They run in the worker, so the task's file rules hold for them."""

from __future__ import annotations

import os
import stat

from .protocol import Refused

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

    from .protocol import Frame, Message

MAX_EDITED = 16 * 2**20


def open_regular(path: str, flags: int, mode: str) -> BinaryIO:
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    details = os.fstat(descriptor)
    # Under /proc/self these tools would be the supervisor.
    if not stat.S_ISREG(details.st_mode) or details.st_dev == os.stat("/proc").st_dev:
        os.close(descriptor)
        raise Refused("it is a folder" if stat.S_ISDIR(details.st_mode) else "it is not a regular file")
    return os.fdopen(descriptor, mode)  # type: ignore[return-value]


def resolve(request: Message, _: bytes) -> Frame:
    return {"path": os.path.realpath(request["path"])}, b""


def read(request: Message, _: bytes) -> Frame:
    with open_regular(request["path"], os.O_RDONLY, "rb") as file:
        return page(file, request["line"], request["size"])


def page(file: BinaryIO, line: int, size: int) -> Frame:
    """Up to `size` bytes from the start of that line."""
    to_skip = line - 1
    while to_skip and (block := file.read(2**16)):
        if block.count(b"\n") >= to_skip:
            file.seek(-len(block.split(b"\n", to_skip)[-1]), os.SEEK_CUR)
            break
        to_skip -= block.count(b"\n")
    data = file.read(size)
    return {"more": bool(file.read(1)), "size": file.seek(0, os.SEEK_END)}, data


def write(request: Message, data: bytes) -> Frame:
    os.makedirs(os.path.dirname(request["path"]), exist_ok=True)
    with open_regular(request["path"], os.O_WRONLY | os.O_CREAT, "wb") as file:
        overwrite(file, data)
    return {}, b""


def edit(request: Message, _: bytes) -> Frame:
    old, new = request["old"].encode(), request["new"].encode()
    with open_regular(request["path"], os.O_RDWR, "r+b") as file:
        if len(content := file.read(MAX_EDITED + 1)) > MAX_EDITED:
            raise Refused(f"it is larger than {MAX_EDITED >> 20} MiB; use sed")
        if b"\r\n" in content and content.count(b"\r\n") == content.count(b"\n"):
            old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
        if not (count := content.count(old)):
            spaced = b" ".join(old.split()) in b" ".join(content.split())
            raise Refused("`old` is not in the file" + ("; it differs only in white space" if spaced else ""))
        if count > 1 and not request["all"]:
            raise Refused(f"`old` is there {count} times; include more of the text around it, or set `all`")
        if len(content) + count * (len(new) - len(old)) > 2 * MAX_EDITED:
            raise Refused(f"the result would be larger than {2 * MAX_EDITED >> 20} MiB")
        overwrite(file, content.replace(old, new))
    return {"count": count}, b""


def overwrite(file: BinaryIO, data: bytes) -> None:
    if data:  # A full disk then fails the call before the old content is touched.
        os.posix_fallocate(file.fileno(), 0, len(data))
    file.seek(0)
    file.write(data)
    file.truncate()
