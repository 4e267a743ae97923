"""The server's settings. Each is also the variable `SENSEMBLE_` plus its name in capitals."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Self

import platformdirs
from pydantic import ByteSize, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from sensemble_solvers import limits
from sensemble_solvers.spec.caption import OWNER

from .faults import UsageError

_KEY = re.compile(r"[!-~]+")
_Size = Annotated[ByteSize, Field(gt=0)]
_Count = Annotated[int, Field(gt=0)]
_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SENSEMBLE_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("sensemble"))
    api_keys: Annotated[dict[str, str], NoDecode] = Field(default={}, repr=False)
    """The owner of each key."""
    allow_no_keys: bool = False

    database_url: str | None = Field(default=None, repr=False)
    no_worker: bool = False
    worker_metrics_port: int | None = Field(default=None, ge=0, le=65535)
    ray_address: str | None = None
    results_url: str | None = Field(default=None, repr=False)

    max_job_bytes: _Size = ByteSize(64 * 10**6)
    max_tensor_bytes: _Size = ByteSize(16 * 10**9)
    max_nesting: int = Field(default=limits.FILE_DEPTH, ge=8, le=500)
    max_members: _Count = 100_000_000
    max_result_bytes: _Size = ByteSize(64 * 10**9)
    max_unstored_bytes: _Size = ByteSize(8 * 10**6)
    max_stored_bytes: _Size = ByteSize(10**12)
    max_queued_jobs: _Count = 10_000
    max_downloads: _Count = 64
    max_requests_per_second: _Amount = 2_000

    job_retention_days: _Amount | None = None
    tensor_retention_days: _Amount | None = None

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("api_keys", mode="before")
    @classmethod
    def _parse_keys(cls, pairs: Any) -> Any:
        if not isinstance(pairs, str):
            return pairs
        owners: dict[str, str] = {}
        for number, pair in enumerate(pairs.strip().removesuffix(",").split(","), 1):
            owner, _, key = (part.strip() for part in pair.partition(":"))
            if not (OWNER.fullmatch(owner) and _KEY.fullmatch(key)):
                raise ValueError(f"entry {number} is not owner:key, with a plain name and key")
            if owners.setdefault(key, owner) != owner:
                raise ValueError(f"{owners[key]} and {owner} have the same key")
        return owners

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """From the flags that were given, then the environment. No error repeats a value."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            faults = {f["loc"][0]: f["msg"].removeprefix("Value error, ") for f in error.errors()}
            lines = (f"SENSEMBLE_{str(name).upper()}: {cause}." for name, cause in faults.items())
            raise UsageError("\n".join(lines)) from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
