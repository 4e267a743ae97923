"""Ids of jobs and tensors. They name files, so only the server makes them."""

import hashlib
import re
import secrets

from ..faults import Fault

_ID = re.compile(r"[0-9a-f]{32}")


def new_id() -> str:
    return secrets.token_hex(16)


def derived_id(*parts: str) -> str:
    """The same each time, so that work which is repeated leaves one tensor, under one id."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def key_reused() -> Fault:
    detail = "This Idempotency-Key was first sent with another body. Use a new key."
    return Fault("idempotency_key_reused", detail)
