"""Which errors are an engine's own, so that another engine might succeed."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import JobFailedError, SensembleError
from ..progress import Monitor

_LONGEST_CAUSE = 200


class EngineError(Exception):
    """It stands for any error from an engine or its device, and describes it."""


@contextmanager
def blaming_the_engine(monitor: Monitor) -> Iterator[None]:
    """A fault of the job, the caller or the host passes through, since any engine would meet it."""
    try:
        yield
    except (EngineError, SensembleError, MemoryError):
        raise
    except Exception as error:
        if error is monitor.interruption:
            raise
        raise EngineError(describe_failure(error)) from error


def is_engine_failure(error: Exception) -> bool:
    if isinstance(error, JobFailedError):
        return error.code not in ("timeout", "compile_limit")
    return isinstance(error, EngineError)


def describe_failure(error: Exception) -> str:
    kind = "" if isinstance(error, SensembleError | EngineError) else f"{type(error).__name__}: "
    return kind + str(error).strip().partition("\n")[0][:_LONGEST_CAUSE]
