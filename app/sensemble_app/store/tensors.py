"""Tensors: a record, and the host copy that outlives any worker."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from ..faults import Fault, not_found
from .accounts import charge, require_room, stored_by
from .arrays.files import Files
from .ids import derived_id, is_id, key_reused
from .sql.database import Database
from .sql.schema import tensor_uses, tensors

TensorRow = sa.Row[Any]


def tensor_record(
    tensor_id: str, owner: str, device: str, shape: Sequence[int], dtype: str
) -> dict[str, Any]:
    now = time.time()
    return {
        "id": tensor_id,
        "owner": owner,
        "shape": list(shape),
        "dtype": np.dtype(dtype).name,
        "device": device,
        "stored_bytes": math.prod(shape) * np.dtype(dtype).itemsize,
        "created_at": now,
        "used_at": now,
    }


def find_tensor(connection: sa.Connection, owner: str, tensor_id: str) -> TensorRow:
    query = sa.select(tensors).where(tensors.c.id == tensor_id, tensors.c.owner == owner)
    if not is_id(tensor_id) or (row := connection.execute(query).first()) is None:
        raise not_found("tensor", tensor_id)
    if row.expired_at:
        raise Fault("expired", f"Tensor {tensor_id} has expired. Upload it again.")
    return row


def _keyed(owner: str, key: str | None) -> sa.ColumnElement[bool]:
    return (tensors.c.owner == owner) & (tensors.c.idempotency_key == key)


class Tensors:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def require_room(self, owner: str, key: str | None, wanted: int, limit: int) -> None:
        """An early answer, before an upload is read. `add` decides."""
        with self._database.reading() as connection:
            if not (key and connection.scalar(sa.select(tensors.c.id).where(_keyed(owner, key)))):
                require_room(stored_by(connection, owner), wanted, limit)

    def add(self, record: dict[str, Any], limit: int) -> TensorRow:
        """Record a tensor whose file is written, or return the earlier one with its key."""
        owner, key, written = record["owner"], record["idempotency_key"], record["id"]
        tensor_id = derived_id(owner, key, record["digest"]) if key else written
        try:
            with self._database.writing() as connection:
                stored = charge(connection, owner, 0)
                touch = sa.update(tensors).where(_keyed(owner, key)).values(used_at=time.time())
                row = connection.execute(touch.returning(tensors)).first() if key else None
                if row is None:
                    require_room(stored, record["stored_bytes"], limit)
                    charge(connection, owner, record["stored_bytes"])
                    connection.execute(
                        sa.delete(tensors).where(tensors.c.id == tensor_id)
                    )  # A marker.
                    insert = sa.insert(tensors).returning(tensors)
                    row = connection.execute(insert, record | {"id": tensor_id}).one()
                elif row.digest != record["digest"]:
                    raise key_reused()
                # Also over an earlier copy, which mends it if it was damaged.
                self._files.rename_tensor(written, tensor_id)
        except BaseException as error:
            # A commit that got no answer may have happened. If not, the sweep takes the file.
            if getattr(error, "code", None) != "unavailable":
                self._files.remove_tensor(written)
            raise
        return row

    def get(self, owner: str, tensor_id: str) -> TensorRow:
        with self._database.reading() as connection:
            return find_tensor(connection, owner, tensor_id)

    def page(self, owner: str, after: str, limit: int) -> list[TensorRow]:
        mine = (tensors.c.owner == owner) & tensors.c.expired_at.is_(None) & (tensors.c.id > after)
        query = sa.select(tensors).where(mine).order_by(tensors.c.id).limit(limit)
        with self._database.reading() as connection:
            return list(connection.execute(query))

    def remove(self, owner: str, tensor_id: str, unused_since: float | None = None) -> bool:
        """Delete it; or, if it is `unused_since` that time, let it expire and leave a marker."""
        this = tensors.c.id == tensor_id

        def change(connection: sa.Connection) -> bool:
            charge(connection, owner, 0)
            row = find_tensor(connection, owner, tensor_id)
            uses = sa.select(tensor_uses.c.job_id).where(tensor_uses.c.tensor_id == tensor_id)
            if job_id := connection.scalar(uses.limit(1)):
                raise Fault("in_use", f"Job {job_id} uses this tensor. Wait for it, or cancel it.")
            if unused_since is None:
                connection.execute(sa.delete(tensors).where(this))
            elif row.used_at <= unused_since:
                marker = {"expired_at": time.time(), "stored_bytes": 0, "idempotency_key": None}
                connection.execute(sa.update(tensors).where(this).values(marker))
            else:
                return False
            charge(connection, owner, -row.stored_bytes)
            # Inside the transaction, since the next upload may give this id a new file.
            self._files.remove_tensor(tensor_id)
            return True

        was_removed = self._database.freeing(change)
        self._database.keep_reserve()
        return was_removed
