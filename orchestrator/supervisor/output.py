"""Collects what a command prints, in bounded memory and bounded files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

from . import loop
from .protocol import OUTPUTS

SHOWN_WHOLE = 12 * 1024
EDGE = 8 * 1024  # more than the model is shown, so that a secret across the cut can still be redacted
BACKGROUND_BYTES = 2**20


class Files:
    """The folder of long outputs. When it is full, the oldest give way."""

    def __init__(self) -> None:
        self.folder = os.open(OUTPUTS, os.O_DIRECTORY)
        self.names: list[str] = []

    def create(self, name: str) -> int:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.folder)
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o444, dir_fd=self.folder)
        self.names.append(name)
        return descriptor

    def append(self, descriptor: int, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except OSError:
                if len(self.names) < 2:
                    return
                with contextlib.suppress(OSError):
                    os.unlink(self.names.pop(0), dir_fd=self.folder)


class Output:
    def __init__(
        self, files: Files, pipe: int, name: str, limits: tuple[int, int], on_limit: Callable[[], None]
    ) -> None:
        self.files, self.pipe, self.name, self.on_limit = files, pipe, name, on_limit
        self.whole, self.limit = limits
        self.head = self.tail = b""
        self.size = 0
        self.file: int | None = None
        self.open = True
        self.take = self.keep
        os.set_blocking(pipe, False)
        loop.watch(pipe, self.read)

    def read(self) -> bool:
        try:
            data = os.read(self.pipe, 2**16)
        except BlockingIOError:
            return False
        if data:
            self.take(data)
        else:
            self.open = False
            loop.forget(self.pipe)
            os.close(self.pipe)
            self.close_file()
        return self.open

    def keep(self, data: bytes) -> None:
        before, self.size = self.size, self.size + len(data)
        if self.size > self.whole and self.file is None:
            self.file = self.files.create(f"{self.name}.log")
            self.files.append(self.file, self.head)
        if self.file is not None and before < self.limit:
            self.files.append(self.file, data)
        self.head += data[: SHOWN_WHOLE - len(self.head)]
        self.tail = (self.tail + data[-EDGE:])[-EDGE:]
        if before <= self.limit < self.size:
            self.on_limit()

    def keep_latest(self, data: bytes) -> None:
        assert self.file is not None
        if os.fstat(self.file).st_size > BACKGROUND_BYTES:
            os.ftruncate(self.file, 0)
        self.files.append(self.file, data)

    def close_file(self) -> None:
        if self.file is not None:
            os.close(self.file)
            self.file = None

    async def closing(self) -> None:
        for _ in range(100):
            if self.open:
                await loop.sleep(0.005)

    def finish(self) -> tuple[dict[str, object], bytes]:
        """The shell has exited. Whatever still holds the pipe runs on in the background."""
        for _ in range(20):  # enough for the largest pipe, and an end to it if something keeps writing
            if not (self.open and self.read()):
                break
        self.close_file()
        summary: dict[str, object] = {"size": self.size}
        if self.open:
            self.file, self.take = self.files.create(f"{self.name}.background.log"), self.keep_latest
            summary["background"] = f"{OUTPUTS}/{self.name}.background.log"
        if self.size <= self.whole:
            return summary, self.head
        return {**summary, "path": f"{OUTPUTS}/{self.name}.log"}, self.head[:EDGE] + self.tail
