"""Archives that were sent to a server as inputs. They lie in the database, where every replica finds them."""

import contextlib
import itertools
import secrets
import tempfile
import time
from collections.abc import Collection, Iterator

import sqlalchemy as sql

from orchestrator.errors import InvalidInput, TooMuch
from orchestrator.record.database import Database
from orchestrator.record.tables import upload_pieces, uploads
from orchestrator.spec.units import format_size

KEPT_SECONDS = 3600  # after the last Run that needs it


class Uploads:
    """One tenant's. Each piece has a transaction of its own, so that a large upload holds up no Run."""

    def __init__(self, database: Database, tenant: str) -> None:
        self.transaction, self.tenant = database.transaction, tenant

    def reserve(self, size: int, quota: int) -> str:
        with self.transaction(writes=True) as connection:
            used = connection.scalar(sql.select(sql.func.sum(uploads.c.size)).where(uploads.c.namespace == self.tenant))
            if int(used or 0) + size > quota:
                raise TooMuch(
                    f"uploads may take {format_size(quota)} in all; each goes an hour after the last Run that needs it"
                )
            row = {"id": secrets.token_hex(16), "namespace": self.tenant, "size": size, "used": time.time()}
            connection.execute(uploads.insert(), row)
        return str(row["id"])

    def add(self, upload: str, piece: int, data: bytes) -> None:
        with self.transaction() as connection:
            connection.execute(upload_pieces.insert(), {"id": upload, "piece": piece, "data": data})

    def remove(self, upload: str) -> None:
        with self.transaction() as connection:
            connection.execute(upload_pieces.delete().where(upload_pieces.c.id == upload))
            connection.execute(uploads.delete().where(uploads.c.id == upload))

    def claim(self, upload: str) -> int:
        """Its size. From now it is kept for another hour."""
        mine = uploads.update().where(uploads.c.id == upload, uploads.c.namespace == self.tenant)
        with self.transaction() as connection:
            size = connection.scalar(mine.values(used=time.time()).returning(uploads.c.size))
        if size is None:
            raise InvalidInput(f"there is no upload {upload}; one is kept for an hour after its last use")
        return int(size)

    @contextlib.contextmanager
    def fetched(self, upload: str) -> Iterator[str]:
        """The path of a copy."""
        size, query = self.claim(upload), sql.select(upload_pieces.c.data).where(upload_pieces.c.id == upload)
        with tempfile.NamedTemporaryFile() as file:
            for piece in itertools.takewhile(lambda _: file.tell() < size, itertools.count()):
                with self.transaction() as connection:
                    data = connection.scalar(query.where(upload_pieces.c.piece == piece))
                if data is None:
                    raise InvalidInput(f"the upload {upload} is not whole; send it again")
                file.write(data)
            file.flush()
            yield file.name


def expire(database: Database, needed: Collection[str]) -> None:
    with database.transaction() as connection:
        known = connection.execute(uploads.select()).all()
    for row in known:
        if row.id in needed:
            Uploads(database, row.namespace).claim(row.id)
        elif row.used < time.time() - KEPT_SECONDS:
            Uploads(database, row.namespace).remove(row.id)
