"""What both bridges share: the jobs behind a function and its derivatives."""

import functools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sensemble_solvers import devices, execution
from sensemble_solvers.analyses import lower
from sensemble_solvers.analyses.hessian import MAGNIFIED
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.errors import JobError, SensembleError
from sensemble_solvers.lowering import Task
from sensemble_solvers.lowering.arrays import Operands
from sensemble_solvers.lowering.model.declarations import declare
from sensemble_solvers.lowering.model.entries import array_name
from sensemble_solvers.memo import Memo
from sensemble_solvers.progress import Monitor
from sensemble_solvers.result import Result, Route
from sensemble_solvers.routing import Place, named_route
from sensemble_solvers.spec import Analysis, Job, Tensor
from sensemble_solvers.status import FIRST_FAILURE

from .._jobs import JobLike, as_job
from .._run import run
from .shared_values import SharedValues

if TYPE_CHECKING:
    from .._remote.blocking import Client

_MOST_FORWARD_COLUMNS = 8
_MOST_JACOBIAN_ENTRIES = 100_000_000


class JobFunction:
    """The argument takes the place of the job's ensemble.

    A solve's arrays are the table, then for `vjp` and `hvp` the cotangent, then for `hvp` the
    direction, and last any shared values. A loss stands in `y`, as its one time and output.
    """

    is_routed = True
    """Whether the platform that JAX compiles for decides where it is solved."""

    def __init__(
        self,
        job: JobLike,
        columns: Sequence[str] | None,
        shared: Iterable[str] | None,
        status: bool,
        client: "Client | None",
        loss: bool = False,
    ) -> None:
        given = as_job(job)
        if client is not None and not hasattr(client, "__enter__"):
            raise JobError("client", "the function waits for its answer. Give a sensemble.Client.")
        self.gives_status = status
        self.client, self.solver, self._mode = client, given.solver, given.analysis.mode
        self._parts = {name: getattr(given, name) for name in given.model_fields_set - {"keep"}}
        self.gives_loss = bool(loss or given.petab)
        self.has_own_rows = bool(given.records or given.model.noise)
        """Whether a row's place says which subject it is, or which path."""
        if given.ensemble and given.ensemble.replicates > 1:
            reason = "the function's argument has the members. Repeat its rows instead."
            raise JobError("ensemble.replicates", reason)
        if given.population:
            raise JobError(
                "population",
                "the function's argument has the members, so it draws nothing. Remove population,"
                " and pass the random effects as columns.",
            )
        if loss and not (given.analysis.loss or given.petab):
            raise JobError("analysis.loss", "it is missing. Add it, or leave out loss=True.")
        if given.solver.verify:
            reason = (
                "the function has no result to report it in. Verify the job with sensemble.run."
            )
            raise JobError("solver.verify", reason)
        self._shared = [shared] if isinstance(shared, str) else list(shared or ())
        if self._shared and self.gives_loss:
            reason = "a loss by shared values is not derived. Give them as columns"
            raise JobError("shared", f"{reason}, or compute the loss from y.")
        self._stored = functools.cache(lambda id: client.tensor(id).numpy()) if client else None
        self._kept: Memo[list[tuple[Task, Route]]] = Memo(capacity=16)
        if columns is None:
            columns = given.ensemble.names if given.ensemble else None
        if columns is None and not (given.records or given.model.sbml_text or given.petab):
            columns = [name for name in given.model.parameters if name not in self._shared]
            columns = columns or list(given.model.states if self._shared else ())
        if columns is None or given.records:
            analysis = Analysis(kind="jacobian" if columns is None else "solve")
            plain = self._lower(given.model_copy(update={"ensemble": None, "analysis": analysis}))
            if columns is None:
                columns = [
                    n for n in plain.origin.labels(plain.outline.wrt) if n not in self._shared
                ]
        self._names = [columns] if isinstance(columns, str) else columns
        varied = given.ensemble.names if given.ensemble else ()
        if dropped := {name for name in varied if {name, array_name(name)}.isdisjoint(self._names)}:
            note = f"The ensemble varies {min(dropped)}, which the function leaves at its default."
            warnings.warn(f"{note} Add it to columns, or remove the ensemble.", stacklevel=3)
        self._saves = self._saves_by_member(given)
        self._loss = given.analysis.loss if self.gives_loss else None
        self._data = dict(given.analysis.data or {}) if self.gives_loss else {}
        self._data_by_member = self._by_member(self._data)
        own_rows = [self._saves, *self._data_by_member.values()]
        self._rows = next((len(each) for each in own_rows if each is not None), None)
        rows = self._rows or 1
        rows = plain.members.size if given.records else rows
        shapes = {} if given.petab else declare(given.model, Operands(self._stored)).shapes
        table = np.zeros((rows, sum(math.prod(shapes.get(name, ())) for name in self._names)))
        task = self._lower(self.job("solve" if self._shared else "jacobian", table))
        self.columns = task.origin.labels(task.members.names)
        self.shape = (1, 1) if self.gives_loss else task.solved_shapes["y"]
        self.returned_shape = () if self.gives_loss else self.shape
        is_costly = bool(shapes or self._shared or given.records)
        self._is_kept = is_costly and not (given.population or loss)
        self.shared, self._inner_names = None, list[str]()
        if self._shared:
            self._inner_names += self.task("vjp", table.shape, {}).outline.shared
            own = {name: shapes.get(name, ()) for name in self._shared}
            self.shared = SharedValues(own, given.model.parameters)

    def _lower(self, job: Job) -> Task:
        return lower(job, self._stored)

    def _saves_by_member(self, job: Job) -> Any:
        save: Any = job.time.save
        if isinstance(save, Tensor):
            is_stored = isinstance(save.tensor, str) and self.client
            save = self.client.tensor(save.tensor).numpy() if is_stored else save.tensor  # type: ignore[union-attr]
            if not isinstance(save, str):
                save = devices.as_numpy(save)
                self._parts["time"] = job.time.model_copy(update={"save": save})
        return save if isinstance(save, np.ndarray) and save.ndim == 2 else None

    def _by_member(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Those that have a row for each member, which a larger ensemble must repeat."""
        found = {}
        for name, given in data.items():
            array: Any = given.tensor if isinstance(given, Tensor) else given
            array = self._stored(array) if isinstance(array, str) and self._stored else array
            if len(getattr(array, "shape", ())) > 1 and array.shape[0] > 1:
                found[name] = devices.as_numpy(array)
        return found

    def require_shape(self, shape: Sequence[int]) -> None:
        wanted = [*([self._rows] if self._rows else []), len(self.columns)]
        if list(shape[-len(wanted) :]) != wanted or not math.prod(shape):
            members = self._rows or "members"
            raise JobError(
                "parameters",
                f"its shape is {list(shape)}. Give [{members}, {len(self.columns)}], with a column"
                f" for each of {', '.join(self.columns[:10])}{', ...' * (len(self.columns) > 10)}.",
            )

    def precision(self, given: str) -> str:
        """That of the solve, for an argument of the type `given`."""
        if self.solver.dtype != "auto":
            return self.solver.dtype
        return "float64" if given == "float64" else "float32"

    def uses_adjoint(self, members: int) -> bool:
        """If not, one solve gives the values and a Jacobian, which serves every cotangent."""
        if self.shared or self.gives_loss:
            return not self.gives_loss
        if self._mode != "auto":
            return self._mode == "adjoint"
        entries = members * math.prod(self.shape) * len(self.columns)
        return len(self.columns) > _MOST_FORWARD_COLUMNS or entries > _MOST_JACOBIAN_ENTRIES

    def kind_when_differentiated(self, members: int) -> str:
        """Of the first solve. A status must cover the derivatives, which a plain one never sees."""
        if not self.uses_adjoint(members):
            return "jacobian"
        return "vjp" if self.gives_status else "solve"

    def job(
        self, kind: str, table: Any, cotangent: Any = None, direction: Any = None, **solver: str
    ) -> Job:
        parts = self._parts | {"ensemble": {"columns": self._names, "tensor": table}}
        analysis: dict[str, Any] = {"kind": kind}
        if self.gives_loss:
            analysis = {"kind": "gradient", "mode": self._mode}
            analysis |= (
                {"loss": self._loss, "data": self._data_for(len(table))} if self._loss else {}
            )
        elif kind in ("vjp", "hvp"):
            analysis |= {"cotangent": {"tensor": cotangent}, "mode": self._mode}
            analysis |= {"shared": self._shared} if self._shared else {}
        if kind == "hvp":
            analysis |= {"kind": "hessian", "direction": {"tensor": direction}}
        parts["analysis"] = analysis | ({} if analysis["kind"] == "solve" else {"wrt": self._names})
        if self._saves is not None:
            saves = np.tile(self._saves, (table.shape[0] // len(self._saves), 1))
            parts["time"] = self._parts["time"].model_copy(update={"save": saves})
        return Job.model_validate(parts | {"solver": self.solver.model_copy(update=solver)})

    def _data_for(self, members: int) -> dict[str, Any] | None:
        own = self._data_by_member.items()
        repeated = {name: np.concatenate([x] * max(1, members // len(x))) for name, x in own}
        return self._data | repeated or None

    def task(self, kind: str, shape: tuple[int, ...], solver: Mapping[str, str]) -> Task:
        """For a table of that shape, with zeros that take no memory."""
        zero = np.zeros((), solver.get("dtype", float))
        arrays = (np.broadcast_to(zero, each) for each in (shape, (shape[0], *self.shape), shape))
        return self._lower(self.job(kind, *arrays, **solver))

    def split(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The members' arrays, and the shared values by the names that a task has for them."""
        if not self.shared:
            return arrays, {}
        values = self.shared.unpack(arrays[-1]).values()
        return arrays[:-1], dict(zip(self._inner_names, values, strict=True))

    def run(self, kind: str, *arrays: Any, **solver: str) -> Result:
        """Checking, lowering and routing cost more than a network's solve, so they are kept."""
        if kind == "hvp" or self.client or any(map(devices.is_resident, arrays)):
            return self._run_afresh(kind, arrays, solver)
        arrays = tuple(map(devices.as_numpy, arrays))
        if (
            not self._is_kept
        ):  # `sensemble.run` keeps a small job itself, if its arrays are NumPy's.
            return self._run_afresh(kind, arrays, solver)
        if kept := self._kept.get((kind, shape := arrays[0].shape, *solver.items()), list):
            (task, route), ((table, *data), values) = kept[0], self.split(arrays)
            if values or data:
                members = task.members.held_as(table)
                task = replace(task.with_values(values), members=members, data=data)
            else:
                task = task.with_numbers([table], None)
            monitor = Monitor(len(table), None, self.solver.timeout)
            return execution.solve_whole(task, route, monitor)[0]
        result = self._run_afresh(kind, arrays, solver)
        place = Place(result.route.engine, result.route.device)
        if devices.is_host(place.device) and not ENGINES[place.engine].needs_own_process:
            task = self.task(kind, shape, solver)
            kept.append((task, named_route(task, place, [])))
        return result

    def _run_afresh(self, kind: str, arrays: Sequence[Any], solver: Mapping[str, str]) -> Result:
        job = self.job(kind, *self.split(arrays)[0], **solver)
        if self.shared:
            values = self.shared.unpack(arrays[-1]).items()
            own = job.model.parameters | {name: _as_default(value) for name, value in values}
            job = job.model_copy(update={"model": job.model.model_copy(update={"parameters": own})})
        result = self.client._run_and_forget(job) if self.client else run(job)
        warn_of_magnified_errors(result)
        if self.gives_loss and kind != "hvp":
            y, jacobian = (result[name][:, None, None] for name in ("loss", "gradient"))
            result.arrays = {**result.arrays, "y": y, "jacobian": jacobian}
        return result


def warn_of_magnified_errors(result: Result) -> None:
    """No status shows them, and the caller never sees the result."""
    if MAGNIFIED in result.warnings:
        warnings.warn(MAGNIFIED, stacklevel=4)


def _as_default(value: Any) -> Any:
    if devices.is_resident(value):
        return Tensor(tensor=value)
    return devices.as_numpy(value) if value.shape else float(value)


def third_derivative() -> SensembleError:
    return SensembleError(
        "Third derivatives are not derived. Take differences of Hessians, or of their products."
    )


def second_derivative_with_shared() -> SensembleError:
    return SensembleError(
        "Second derivatives of a function with shared= are not derived. Give those parameters as"
        " columns, or take differences of gradients."
    )


def weighted(xp: Any, function: JobFunction, product: Any, cotangent: Any, direction: Any) -> Any:
    """From what `hvp` gave. A member with no cotangent or no direction has 0, even if it failed."""
    product = product * cotangent[:, 0] if function.gives_loss else product
    is_read = (cotangent != 0).reshape(len(product), -1).any(1) & (direction != 0).any(1)
    return xp.where(is_read[:, None], product, 0)


def without_gaps(xp: Any, jacobian: Any, status: Any) -> Any:
    """Padding and times after a stop add nothing to a gradient. Those after a failure spoil it."""
    is_gap = xp.isnan(jacobian) & (status < FIRST_FAILURE.value)[:, None, None, None]
    return xp.where(is_gap, 0, jacobian)


def with_failures(xp: Any, shared_gradient: Any, status: Any, cotangent: Any) -> Any:
    """A solve leaves failed members out of the sum. One that the loss reads spoils it."""
    is_read = (cotangent != 0).reshape(len(status), -1).any(1)
    return xp.where((is_read & (status >= FIRST_FAILURE.value)).any(), math.nan, shared_gradient)


def push_forward(xp: Any, jacobian: Any, tangent: Any) -> Any:
    return _products(xp, jacobian, tangent[:, None, None, :]).sum(3)


def pull_back(xp: Any, jacobian: Any, cotangent: Any) -> Any:
    return _products(xp, jacobian, cotangent[..., None]).sum((1, 2))


def _products(xp: Any, a: Any, b: Any) -> Any:
    """Zero wins over NaN, so a failed member that is masked out does no harm."""
    return xp.where((a == 0) | (b == 0), 0, a * b)
