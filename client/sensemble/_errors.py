"""The errors of talking to a server."""

from sensemble_solvers.errors import JobFailedError, SensembleError


class JobCancelledError(JobFailedError):
    """The job was cancelled, so it has no result."""


class UnreachableError(SensembleError):
    """The server gave no answer, also after the retries."""


class ServerError(SensembleError):
    """The server answered with an error: HTTP `status`, and the `code` of the cause."""

    def __init__(self, detail: str, status: int, code: str) -> None:
        super().__init__(detail, status, code)
        self.status, self.code = status, code

    def __str__(self) -> str:
        return str(self.args[0])


class AuthenticationError(ServerError):
    """The key is missing or wrong."""


class NotFoundError(ServerError):
    """You have no such job or tensor, or it has expired or was lost."""


class ConflictError(ServerError):
    """The job has not ended, or what you would delete is in use."""


class LimitError(ServerError):
    """The request passes a limit on size, storage or rate, or the server's disk is full."""
