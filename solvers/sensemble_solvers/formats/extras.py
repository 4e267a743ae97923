"""Libraries that only some formats need."""

import importlib
from typing import Any

from ..errors import JobError


def require(module: str, field: str, extra: str = "bio") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        reason = (
            f"this needs {module.partition('.')[0]}. Install it: pip install 'sensemble[{extra}]'"
        )
        raise JobError(field, reason) from None
