"""What a job returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import __version__
from .devices import Transfers
from .errors import quote, suggest
from .records import Record

_AXES = {
    "y": ("member", "time", "output"),
    "y_final": ("member", "output"),
    "members": ("member", "column"),
    "jacobian": ("member", "time", "output", "wrt"),
    "gradient": ("member", "wrt"),
}


@dataclass(frozen=True)
class Route(Record):
    """What really ran, and why. `mode` is None where no derivative was asked for."""

    engine: str
    method: str
    mode: str | None
    device: str
    dtype: str
    reasons: list[str]


@dataclass(frozen=True)
class Labels(Record):
    """The names of the entries of each axis, and of the methods that `result["method"]` indexes."""

    member: Sequence[int]
    output: list[str]
    wrt: list[str]
    column: list[str]
    method: list[str]


@dataclass
class Timings(Record):
    """Seconds spent getting the kernel, running it, and on the whole job."""

    compile: float = 0.0
    solve: float = 0.0
    total: float = 0.0


@dataclass(eq=False, repr=False)
class Result(Mapping[str, Any]):
    """A job's arrays by name, as in `result["y"]`, and the facts of the run."""

    arrays: dict[str, Any]
    route: Route
    labels: Labels
    timings: Timings
    transfers: Transfers
    warnings: list[str] = field(default_factory=list)
    version: str = __version__

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> Any:
        if name not in self.arrays:
            raise KeyError(f"the result has no array {quote(name)}. {suggest(name, self.arrays)}")
        return self.arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in self.arrays.items())
        head = f"<Result from {self.route.engine} on {self.route.device}: {shapes}>"
        return "\n".join([head, *self.warnings])


def axes_of(name: str, ndim: int) -> tuple[str, ...]:
    """The names of the axes of the result's array `name`."""
    if name == "t":
        return ("member", "time")[-ndim:]
    return _AXES.get(name) or ("member", *(f"{name}_{axis}" for axis in range(1, ndim)))
