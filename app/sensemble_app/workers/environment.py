"""The variables of the processes that a server starts. They need none of its secrets."""

import os

_SECRETS = ("SENSEMBLE_API_KEYS", "SENSEMBLE_DATABASE_URL", "PGPASSWORD")


def child_environment() -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if k.upper() not in _SECRETS}
    return {"MALLOC_ARENA_MAX": "2"} | inherited  # Or each thread would hoard the memory it freed.
