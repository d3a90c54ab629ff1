"""The supervisor's standard streams as a connection, which spares a container the exec of a relay."""

from __future__ import annotations

import asyncio
import os

from .protocol import END


class StandardOutput(asyncio.StreamWriter):
    incoming: asyncio.BaseTransport

    def close(self) -> None:
        """Docker keeps its side open for as long as the container runs."""
        if not self.is_closing():
            self.write(END)
        self.incoming.close()
        super().close()


async def standard_streams() -> tuple[asyncio.StreamReader, StandardOutput]:
    """They move to other descriptors, so that neither the worker nor a stray print can get at them."""
    source, target = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    with open(os.devnull, "r+b") as nowhere:
        for descriptor in (0, 1):
            os.dup2(nowhere.fileno(), descriptor)
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(2**20)
    incoming, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), source)
    writer = StandardOutput(*await loop.connect_write_pipe(asyncio.Protocol, target), reader, loop)
    writer.incoming = incoming
    return reader, writer
