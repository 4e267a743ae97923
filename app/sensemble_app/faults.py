"""Why the service cannot do what was asked: a code for programs and a sentence for people."""

import errno

from sensemble_solvers.errors import SensembleError, quote

STATUSES = {
    "invalid_request": 422,
    "invalid_job": 422,
    "invalid_tensor": 422,
    "idempotency_key_reused": 422,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "not_finished": 409,
    "no_result": 409,
    "in_use": 409,
    "expired": 410,
    "lost": 410,
    "too_large": 413,
    "storage_limit": 413,
    "queue_full": 429,
    "rate_limit": 429,
    "internal_error": 500,
    "unavailable": 503,
    "disk_full": 507,
}
"""The HTTP status of each code."""


class UsageError(SensembleError):
    """A flag or a setting is wrong."""


class Fault(SensembleError):  # noqa: N818
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


def not_found(kind: str, identifier: str) -> Fault:
    return Fault("not_found", f"There is no {kind} {quote(identifier)}. Check the id and the key.")


def disk_full() -> Fault:
    return Fault("disk_full", "The server's disk is full. Delete jobs or tensors, and try again.")


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
