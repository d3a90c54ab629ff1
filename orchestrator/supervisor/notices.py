"""What the supervisor has to tell. It travels in replies, so a reconnect neither loses nor repeats any."""

from __future__ import annotations

from . import loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .protocol import Message

BATCH, BATCH_SECONDS = 500, 0.2


class Notices:
    def __init__(self) -> None:
        self.waiting: list[Message] = []
        self.due, self.room = loop.Event(), loop.Event()
        self.room.set()
        self.timer: loop.Timer | None = None

    def add(self, notice: Message, urgent: bool = True) -> None:
        self.waiting.append(notice)
        if len(self.waiting) >= BATCH:
            self.room.clear()
        if urgent or not self.room.is_set:
            self.due.set()
        elif not self.timer:
            self.timer = loop.Timer(BATCH_SECONDS, self.due.set)

    def take(self) -> list[Message]:
        if self.timer:
            self.timer.cancel()
        taken, self.waiting, self.timer = self.waiting, [], None
        self.due.clear()
        self.room.set()
        return taken
