"""The seam between the dispatcher and whatever runs chunks: local processes, or a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sensemble_solvers.engines.contract import EngineInfo
from sensemble_solvers.routing import Observation, Place

from ..store.arrays.files import Files, Span

HERE = "here"
"""The one node of an executor that has no cluster."""


@dataclass(frozen=True)
class Order:
    """Solve these members and store them. Running it twice gives the same file."""

    ticket: int
    job_id: str
    spec: bytes
    place: Place
    files: Files
    span: Span
    earlier: list[Span] | None
    """With the last chunk, all the others in order, for the summary. They are stored by then."""
    was_resumed: bool
    reasons: list[str]
    route: dict[str, Any] | None
    build: str | None
    """The route and the software that the earlier chunks ran on."""
    node: str = HERE
    owner: str = ""


@dataclass(frozen=True)
class Event:
    """News of an order. Each order ends with exactly one event other than `Progressed`."""

    ticket: int


@dataclass(frozen=True)
class Progressed(Event):
    phase: str
    done: int
    route: dict[str, Any]
    build: str


@dataclass(frozen=True)
class Finished(Event):
    seconds: float
    """Spent on solving and storing, without compiling."""
    route: dict[str, Any]
    build: str
    summary: dict[str, Any] | None
    observation: Observation
    held: frozenset[str]
    """The tensors that the worker now has on its device."""


@dataclass(frozen=True)
class Failed(Event):
    code: str
    message: str
    is_engines_fault: bool = False
    may_pass: bool = False
    """The store did not answer, so the order is worth another try."""


@dataclass(frozen=True)
class Outdated(Event):
    """The earlier chunks cannot be built on here."""

    is_unlike: bool = False
    """They are sound, but from other software or hardware, which another node may have."""


@dataclass(frozen=True)
class Dropped(Event):
    """The order was aborted, or lost through no fault of its own."""


@dataclass(frozen=True)
class Crashed(Event):
    cause: str
    alone: bool
    """No other order was in the worker."""


class Executor(Protocol):
    """No method but `engines` may block. Events may come from any thread."""

    def start(self, listener: Callable[[Event], None], lost: Callable[[Place, str], None]) -> None:
        """`lost` is told the place and node of each worker that ends, with all that it held."""

    def engines(self) -> list[EngineInfo]: ...

    def nodes(self, place: Place) -> Sequence[str]:
        """Those that have such a place now, in a steady order."""

    def capacity(self, place: Place) -> int:
        """How many orders can run there at once, on each node."""

    def threads(self, node: str) -> int:
        """How many an order may keep busy there."""

    def submit(self, order: Order) -> None: ...

    def abort(self, ticket: int) -> None:
        """End the order within about a second, by force if need be."""

    def is_ready(self) -> bool: ...

    def close(self) -> None: ...
