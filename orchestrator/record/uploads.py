"""Archives that were sent to a server as inputs. They lie in the database, where every replica finds them."""

import contextlib
import itertools
import secrets
import tempfile
import time
from collections.abc import Collection, Iterator

from orchestrator.errors import InvalidInput, TooMuch
from orchestrator.record.database import Database
from orchestrator.spec.units import format_size

KEPT_SECONDS = 3600  # after the last Run that needs it


class Uploads:
    """One tenant's. Each piece has a transaction of its own, so that a large upload holds up no Run."""

    def __init__(self, database: Database, tenant: str) -> None:
        self.database, self.tenant = database, tenant

    def reserve(self, size: int, quota: int) -> str:
        with self.database.transaction(alone=True):
            used = self.database.value("SELECT sum(size) FROM uploads WHERE namespace = ?", self.tenant)
            if int(used or 0) + size > quota:
                expiry = "each goes an hour after the last Run that needs it"
                raise TooMuch(f"uploads may take {format_size(quota)} in all; {expiry}")
            self.database.insert("uploads", [(upload := secrets.token_hex(16), self.tenant, size, time.time())])
        return upload

    def add(self, upload: str, piece: int, data: bytes) -> None:
        with self.database.transaction():
            self.claim(upload)  # A sender may stall until its upload has expired.
            self.database.insert("upload_pieces", [(upload, piece, data)])

    def remove(self, upload: str) -> None:
        for (piece,) in self.database.rows("SELECT piece FROM upload_pieces WHERE id = ?", upload):
            self.database.change("DELETE FROM upload_pieces WHERE id = ? AND piece = ?", upload, piece)
        self.database.change("DELETE FROM uploads WHERE id = ?", upload)

    def claim(self, upload: str) -> int:
        """Its size. From now it is kept for another hour."""
        statement = "UPDATE uploads SET used = ? WHERE id = ? AND namespace = ?"
        if not self.database.change(statement, time.time(), upload, self.tenant):
            raise InvalidInput(f"there is no upload {upload}; one is kept for an hour after its last use")
        return int(self.database.value("SELECT size FROM uploads WHERE id = ?", upload))

    @contextlib.contextmanager
    def fetched(self, upload: str) -> Iterator[str]:
        """The path of a copy."""
        size, query = self.claim(upload), "SELECT data FROM upload_pieces WHERE id = ? AND piece = ?"
        with tempfile.NamedTemporaryFile() as file:
            for piece in itertools.takewhile(lambda _: file.tell() < size, itertools.count()):
                if (data := self.database.value(query, upload, piece)) is None:
                    raise InvalidInput(f"the upload {upload} is not whole; send it again")
                file.write(data)
            file.flush()
            yield file.name


def expire(database: Database, needed: Collection[str]) -> None:
    for upload, tenant, used in database.rows("SELECT id, namespace, used FROM uploads"):
        if upload in needed:
            Uploads(database, tenant).claim(upload)
        elif used < time.time() - KEPT_SECONDS:
            Uploads(database, tenant).remove(upload)
