"""A job under way: which of its members are left, and how large its next chunk is."""

import bisect
import math
import time
from dataclasses import dataclass, field
from typing import Any

from sensemble_solvers import devices
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.routing import Place

from ...store.arrays.files import Span
from ...store.jobs import JobRow

MOST_CRASHES = 3
"""In a row, with no chunk finished between them, and the last with the worker to itself."""
MOST_SHARED_CRASHES = 10
_CHUNK_SECONDS = 0.5
_CHUNK_BYTES = 64_000_000
_FIRST_CHUNK, _SMALLEST_CHUNK = 256, 16
_MOST_SMALL_STATES = 1024
"""Members with more states take so long that their chunks shrink in proportion, down to one."""
_MOST_GROWTH = 32
_FEWEST_ROUNDS = 3
_SHORT_SECONDS = 1.0
_TELLING_SECONDS = 0.05
"""A shorter chunk is mostly overhead, and says little of the time left."""
_OUTAGE_SECONDS, _OUTAGE_PAUSE_SECONDS = 120.0, 2.0


@dataclass(eq=False)
class Flight:
    """A chunk under way. A job has at most one on each node."""

    job: "Pending"
    span: Span
    node: str
    ticket: int
    since: float = field(default_factory=time.monotonic)
    solving_since: float = math.inf
    done: int = 0
    """Of its own members."""

    @property
    def is_overdue(self) -> bool:
        """It may never end, so nothing should wait for it."""
        return time.monotonic() - self.since > _SHORT_SECONDS


@dataclass(eq=False)
class Pending:
    """A job that has not ended, as far as this dispatcher knows."""

    row: JobRow
    chunks: list[Span] | None = None
    """Those stored, in order, once the job is claimed."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The columns of its record that change as it runs."""
    was_resumed: bool = False
    seconds_left: float = 0.0
    """For one node: an estimate from its last chunk."""
    flights: list[Flight] = field(default_factory=list)
    home: str | None = None
    """The node of its last chunk, which has its kernel and the arrays that it keeps."""
    helped_by: set[str] = field(default_factory=set)
    """The nodes that stored any of its chunks."""
    unlike: set[str] = field(default_factory=set)
    """Nodes whose last digits could differ from those of its chunks."""
    failed_on: set[str] = field(default_factory=set)
    """Since its last chunk."""

    def __post_init__(self) -> None:
        self.id: str = self.row.id
        self.owner: str = self.row.owner
        self._gaps: list[Span] = []
        """What is neither stored nor under way, in order."""
        self._stored, self._counted_at, self._setup_seconds = 0, -math.inf, 0.0
        self._is_worth_spreading = False
        self._outage_began, self._paused_until = math.inf, -math.inf
        self._read(self.row)
        share = 1 << ((self.routing.get("states", 1) - 1) // _MOST_SMALL_STATES).bit_length()
        self._smallest: int = max(1, _SMALLEST_CHUNK // share)
        self.chunk_size: int = max(1, _FIRST_CHUNK // share)

    def adopt(self, row: JobRow, chunks: list[Span]) -> None:
        """Go on from what the store has."""
        self._read(row)
        self.chunks, self.was_resumed = sorted(chunks), bool(chunks)
        edges = [0, *(edge for span in self.chunks for edge in span), row.members]
        self._gaps = [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
        self._stored = sum(stop - start for start, stop in chunks)

    def _read(self, row: JobRow) -> None:
        names = ("phase", "members_done", "run_seconds", "crashes", "route", "build")
        self.row, self.fields = row, {name: getattr(row, name) for name in names}
        self.place = Place(row.engine, row.device)

    @property
    def routing(self) -> dict[str, Any]:
        reasons = [f"{self.place.engine}: chosen when the job was accepted"]
        return self.row.routing or {"reasons": reasons, "fallbacks": [], "failures": []}

    @property
    def seconds(self) -> float:
        """On the clock so far, while any worker had it."""
        now = time.monotonic()
        began = max(self._counted_at, min((each.since for each in self.flights), default=now))
        return float(self.fields["run_seconds"] + now - began)

    @property
    def is_long(self) -> bool:
        return self.seconds_left > _SHORT_SECONDS

    @property
    def is_suspect(self) -> bool:
        return bool(self.fields["crashes"] >= MOST_CRASHES - 1)

    @property
    def is_spread(self) -> bool:
        """Whether more nodes would repay the compiling that each must do first."""
        slow = time.monotonic() - _SHORT_SECONDS
        return not self.is_suspect and (
            self._is_worth_spreading or any(each.solving_since < slow for each in self.flights)
        )

    @property
    def has_work(self) -> bool:
        if time.monotonic() < self._paused_until:
            return False
        if not self.flights:
            return True
        # The first chunk settles the route and the build, for all the others.
        is_settled = self.fields["build"] is not None
        return is_settled and bool(self._gaps) and self._gaps[0][0] < self._tail and self.is_spread

    @property
    def _tail(self) -> int:
        """The last members wait for all others, since their order sums the job up."""
        return int(self.row.members - 1) // self._smallest * self._smallest

    def take_off(self, node: str, ticket: int, nodes: int, threads: int) -> Flight:
        """Its next chunk, for a node with so many `threads`, of the `nodes` that could share it."""
        # Fewer members would take as long, and leave lanes idle.
        has_lanes = ENGINES[self.place.engine].capabilities(self.place.device).has_lanes
        least = self._smallest * (threads if has_lanes else 1)
        size = max(least, self._wanted_size(nodes, least))
        start, end = self._gaps[0]
        size = min(size, max(1, _CHUNK_BYTES // self.row.member_bytes))
        size = self.row.members if self.routing.get("is_one_chunk") else size
        stop = min(start + size, end, self._tail if self.flights else end)
        self._gaps[:1] = [(stop, end)] if stop < end else []
        self.flights.append(flight := Flight(self, (start, stop), node, ticket))
        return flight

    def _wanted_size(self, nodes: int, least: int) -> int:
        size = self.chunk_size
        if nodes > 1 and self.routing.get("kind") == "fit" and not self.helped_by:
            # A start is many solves, so even a few are worth sharing, if that repays the last
            # chunk, which runs alone. An accelerator takes hundreds as fast as one.
            if devices.is_host(self.place.device) and self.row.members > _FEWEST_ROUNDS * least:
                return min(size, math.ceil(self.row.members / nodes / least) * least)
        elif nodes > 1 and self.is_spread:  # Smaller toward the end, so that all finish together.
            left = sum(b - a for a, b in self._gaps)
            while size * nodes > left and size > max(self.chunk_size // 4, 2 * self._smallest):
                size //= 2
        return size

    def advance(self, flight: Flight, phase: str, position: int) -> None:
        """`position` is the member that the chunk has reached."""
        start, stop = flight.span
        flight.done = min(max(position, start), stop) - start
        if phase == "solving":
            flight.solving_since = min(flight.solving_since, time.monotonic())
        others = (each for each in self.flights if each is not flight)
        is_solving = any(each.solving_since < math.inf for each in others)
        self.fields["phase"] = "solving" if is_solving else phase
        self._count_members()

    def count_seconds(self) -> None:
        self.fields["run_seconds"], self._counted_at = self.seconds, time.monotonic()

    def give_back(self, flight: Flight) -> None:
        """Its members must be solved again."""
        self.flights.remove(flight)
        self._gaps, gaps = [], sorted([*self._gaps, flight.span])
        for start, stop in gaps:
            joins = self._gaps and self._gaps[-1][1] == start
            self._gaps.append((self._gaps.pop()[0] if joins else start, stop))

    def waits_out_outage(self) -> bool:
        """Pause after the store failed a chunk, unless none has been stored for too long."""
        now = time.monotonic()
        self._outage_began = min(self._outage_began, now)
        self._paused_until = now + _OUTAGE_PAUSE_SECONDS
        return now - self._outage_began < _OUTAGE_SECONDS

    def land(self, flight: Flight, seconds: float) -> None:
        """Its chunk is stored, after so many `seconds` of solving."""
        assert self.chunks is not None
        self.flights.remove(flight)
        bisect.insort(self.chunks, flight.span)
        members = flight.span[1] - flight.span[0]
        self._stored += members
        self._count_members()
        self.home, self.failed_on, self._outage_began = flight.node, set(), math.inf
        self.helped_by.add(flight.node)
        self._setup_seconds = max(self._setup_seconds, time.monotonic() - flight.since - seconds)
        self._learn_speed(members, seconds)

    def _count_members(self) -> None:
        self.fields["members_done"] = self._stored + sum(each.done for each in self.flights)

    def _learn_speed(self, members: int, seconds: float) -> None:
        wanted = int(members * min(_CHUNK_SECONDS / max(seconds, 1e-9), _MOST_GROWTH))
        multiple = _FIRST_CHUNK if wanted >= _FIRST_CHUNK else self._smallest
        self.chunk_size = max(1, wanted // multiple) * multiple
        if not devices.is_host(self.place.device):  # There each new size compiles a little.
            self.chunk_size = 1 << self.chunk_size.bit_length() - 1
        self.seconds_left = seconds * (self.row.members - self._stored) / members
        if seconds > _TELLING_SECONDS and self.is_long and self.seconds_left > self._setup_seconds:
            self._is_worth_spreading = True
