"""What a result holds. Writers and reports read this, and `Result` adds the ways to call them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import __version__
from .array_labels import EntryLabels, Part, parts_of
from .devices import Transfers
from .errors import quote, suggest
from .records import Record

_AXES: dict[str, tuple[str, ...]] = {
    "y": ("member", "time", "output"),
    "y_final": ("member", "output"),
    "members": ("member", "column"),
    "jacobian": ("member", "time", "output", "wrt"),
    "sensitivity": ("member", "time", "output", "wrt"),
    "hessian": ("member", "wrt", "by"),
    "covariance": ("member", "wrt", "by"),
    "hessian_product": ("member", "wrt"),
    "status_counts": ("status",),
}
_AXES |= dict.fromkeys(("shared_gradient", "shared_estimate", "shared_standard_error"), ("entry",))
_AXES |= dict.fromkeys(("interval", "interval_end"), ("wrt", "bound")) | {"threshold": ("wrt",)}
_AXES |= dict.fromkeys(("profile_value", "profile_loss"), ("wrt", "point"))
_AXES["profile_estimate"] = ("wrt", "point", "by")
NAMED_AXES = ("output", "wrt", "by", "column", "entry")
"""Those along which the model's names stand."""
_CELL = ("time", "output")
_WITH_INTERVALS = ("first_order", "total_order", "mu_star", "dgsm", "total_order_bound")
_AXES |= dict.fromkeys(("gradient", "estimate", "standard_error", "confounded"), ("member", "wrt"))
_AXES |= dict.fromkeys(("fitted", "observed"), ("member", "time", "series"))
_AXES |= dict.fromkeys(("mean", "std", "variance", "count"), _CELL)
_AXES |= dict.fromkeys(("quantiles", "quantile_error"), (*_CELL, "quantile"))
_AXES |= dict.fromkeys((*_WITH_INTERVALS, "mu", "sigma"), (*_CELL, "column"))
_AXES |= {f"{name}_interval": (*_CELL, "column", "bound") for name in _WITH_INTERVALS}
_AXES |= dict.fromkeys(("dv", "cens", "pred", "ipred", "iwres", "cwres"), ("member", "time"))
_AXES["endpoint"] = ("member", "time")
_AXES |= dict.fromkeys(("eta", "eta_error"), ("member", "random"))
_AXES |= dict.fromkeys(("theta", "theta_error"), ("wrt",)) | {"theta_covariance": ("wrt", "by")}
_AXES |= dict.fromkeys(("omega", "omega_error"), ("random", "random_by"))
_AXES["shrinkage"] = ("random",)
_AXES |= dict.fromkeys(("bin_time", "bin_count", "stratum"), ("bin",))
_AXES |= dict.fromkeys(("bin_edges", "limits"), ("bin", "bound"))
_AXES |= dict.fromkeys(("point_time", "point_value", "point_bin"), ("observation",))
_CHECKED = {"quantiles": ("bin", "quantile"), "below": ("bin",), "above": ("bin",)}
_AXES |= {f"{x}_{n}": axes for n, axes in _CHECKED.items() for x in ("observed", "simulated")}
_AXES |= {f"simulated_{name}_interval": (*axes, "bound") for name, axes in _CHECKED.items()}
SCALARS = ("objective", "residual_shrinkage", "iterations", "ending")
"""A population fit has one of each. A tensor has an axis, so none of these can be kept."""
SECOND_AXES = {"by": "wrt", "random_by": "random"}
"""A square matrix's second axis has a name of its own, and the labels of its first."""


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
    """The names of the entries of each axis, and those that codes such as `ending` index."""

    member: Sequence[Any]
    output: list[str]
    wrt: list[str]
    column: list[str]
    method: list[str]
    series: list[str] = field(default_factory=list)
    ending: list[str] = field(default_factory=list)
    quantile: list[float] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)
    """The shared parameters, whose entries make up the axis `entry`."""
    shapes: dict[str, list[int]] = field(default_factory=dict)
    """Of the model's arrays."""
    interval_end: list[str] = field(default_factory=list)
    random: list[str] = field(default_factory=list)
    """A population's random effects."""
    stratum: list[str] = field(default_factory=list)
    plotted: list[str] = field(default_factory=list)
    """What a predictive check has across, and upward."""
    endpoint: list[str] = field(default_factory=list)
    """What a population's observations measure, if that is several things."""

    @property
    def entry(self) -> Sequence[str]:
        """Those of the shared parameters' entries, which are made as they are read."""
        return EntryLabels(self.shared, self.shapes)

    def __getitem__(self, name: str) -> Any:
        if name == "entry":
            return self.entry
        return super().__getitem__(SECOND_AXES.get(name, name))


def parts_along(labels: Labels, axis: str) -> list[Part]:
    return parts_of(labels[axis], labels.shapes)


@dataclass(frozen=True)
class Verification(Record):
    """What `solver.verify` found: the largest relative errors, and how the second solve ran."""

    members: int
    engine: str
    method: str
    rtol: float
    asked: float
    states: float | None
    derivatives: float | None
    worst_member: int | None
    inaccurate: int | None = None
    """How many of the members are off by more than 100 times the tolerance asked."""


@dataclass
class Timings(Record):
    """Seconds spent getting the kernel, running it, and on the whole job."""

    compile: float = 0.0
    solve: float = 0.0
    total: float = 0.0


@dataclass(eq=False, repr=False)
class ResultData(Mapping[str, Any]):
    arrays: Mapping[str, Any]
    route: Route
    labels: Labels
    timings: Timings
    transfers: Transfers
    warnings: list[str] = field(default_factory=list)
    version: str = __version__
    tensors: dict[str, str] = field(default_factory=dict)
    """From a server, the id of each array that the job asked it to `keep`."""
    verification: Verification | None = None
    notes: list[str] = field(default_factory=list)
    """How the analysis read the job, where it had a choice."""
    curves: list[dict[str, Any]] = field(default_factory=list)
    """For a fit's plot: the model between the data. Each has `member`, `series`, `t` and `y`."""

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
        # A kept array is fetched when it is first read, which showing the result must not do.
        shapes = ", ".join(
            f"{name} (kept)" if name in self.tensors else f"{name}{list(self[name].shape)}"
            for name in self
        )
        head = f"<Result from {self.route.engine} on {self.route.device}: {shapes}>"
        return "\n".join([head, *self.warnings])


def facts_of(result: ResultData) -> dict[str, Any]:
    """Everything but the arrays, for JSON. Members that are only numbered get no labels."""
    labels = {axis: names for axis, names in result.labels.items() if not isinstance(names, range)}
    return {
        "version": result.version,
        "route": dict(result.route),
        "labels": labels,
        "timings": dict(result.timings),
        "transfers": dict(result.transfers),
        "warnings": result.warnings,
        "notes": result.notes,
        "verification": result.verification and dict(result.verification),
    } | ({"curves": result.curves} if result.curves else {})


def axes_of(name: str, ndim: int) -> tuple[str, ...]:
    """The names of the axes of the result's array `name`."""
    if not ndim:
        return ()
    if name == "t":
        return ("member", "time")[-ndim:]
    return _AXES.get(name) or ("member", *(f"{name}_{axis}" for axis in range(1, ndim)))
