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
    """The argument takes the place of the job's ensemble. Of its analysis only `mode` counts.

    A solve's arrays are the table, then for `vjp` the cotangent, and last any shared values.
    """

    def __init__(
        self,
        job: JobLike,
        columns: Sequence[str] | None,
        shared: Iterable[str] | None,
        status: bool,
        client: "Client | None",
    ) -> None:
        given = as_job(job)
        if client is not None and not hasattr(client, "__enter__"):
            raise JobError("client", "the function waits for its answer. Give a sensemble.Client.")
        self.gives_status = status
        self.client, self.solver, self._mode = client, given.solver, given.analysis.mode
        self._parts = {name: getattr(given, name) for name in given.model_fields_set - {"keep"}}
        if given.petab:
            raise JobError("petab", "it has an objective of its own. Use sensemble.load_petab.")
        if given.solver.verify:
            reason = (
                "the function has no result to report it in. Verify the job with sensemble.run."
            )
            raise JobError("solver.verify", reason)
        self._shared = [shared] if isinstance(shared, str) else list(shared or ())
        self._stored = functools.cache(lambda id: client.tensor(id).numpy()) if client else None
        self._kept: Memo[list[tuple[Task, Route]]] = Memo(capacity=16)
        if columns is None:
            columns = given.ensemble.names if given.ensemble else None
        if columns is None and not (given.records or given.model.sbml_text):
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
        rows = 1 if self._saves is None else len(self._saves)
        rows = plain.members.size if given.records else rows
        shapes = declare(given.model, Operands(self._stored)).shapes
        table = np.zeros((rows, sum(math.prod(shapes.get(name, ())) for name in self._names)))
        task = self._lower(self.job("solve" if self._shared else "jacobian", table))
        self.columns, self.shape = task.origin.labels(task.members.names), task.solved_shapes["y"]
        self._is_kept = bool(shapes or self._shared) and not (client or given.records)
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

    def require_shape(self, shape: Sequence[int]) -> None:
        wanted = [*([] if self._saves is None else [len(self._saves)]), len(self.columns)]
        if list(shape[-len(wanted) :]) != wanted or not math.prod(shape):
            members = "members" if self._saves is None else len(self._saves)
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
        if self.shared:
            return True
        if self._mode != "auto":
            return self._mode == "adjoint"
        entries = members * math.prod(self.shape) * len(self.columns)
        return len(self.columns) > _MOST_FORWARD_COLUMNS or entries > _MOST_JACOBIAN_ENTRIES

    def kind_when_differentiated(self, members: int) -> str:
        """Of the first solve. A status must cover the derivatives, which a plain one never sees."""
        if not self.uses_adjoint(members):
            return "jacobian"
        return "vjp" if self.gives_status else "solve"

    def job(self, kind: str, table: Any, cotangent: Any = None, **solver: str) -> Job:
        parts = self._parts | {"ensemble": {"columns": self._names, "tensor": table}}
        parts["analysis"] = {"kind": kind} | ({} if kind == "solve" else {"wrt": self._names})
        if kind == "vjp":
            parts["analysis"] |= {"cotangent": {"tensor": cotangent}, "mode": self._mode}
            parts["analysis"] |= {"shared": self._shared} if self._shared else {}
        if self._saves is not None:
            saves = np.tile(self._saves, (table.shape[0] // len(self._saves), 1))
            parts["time"] = self._parts["time"].model_copy(update={"save": saves})
        return Job.model_validate(parts | {"solver": self.solver.model_copy(update=solver)})

    def task(self, kind: str, shape: tuple[int, ...], solver: Mapping[str, str]) -> Task:
        """For a table of that shape, with zeros that take no memory."""
        zero = np.zeros((), solver.get("dtype", float))
        arrays = (np.broadcast_to(zero, each) for each in (shape, (shape[0], *self.shape)))
        return self._lower(self.job(kind, *arrays, **solver))

    def split(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The members' arrays, and the shared values by the names that a task has for them."""
        if not self.shared:
            return arrays, {}
        values = self.shared.unpack(arrays[-1]).values()
        return arrays[:-1], dict(zip(self._inner_names, values, strict=True))

    def run(self, kind: str, *arrays: Any, **solver: str) -> Result:
        """Checking, lowering and routing cost more than a network's solve, so they are kept."""
        if not self._is_kept or any(map(devices.is_resident, arrays)):
            return self._run_afresh(kind, arrays, solver)
        arrays = tuple(map(devices.as_numpy, arrays))
        if kept := self._kept.get((kind, shape := arrays[0].shape, *solver.items()), list):
            (task, route), ((table, *data), values) = kept[0], self.split(arrays)
            task = replace(task.with_values(values), members=task.members.held_as(table), data=data)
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
        return self.client._run_and_forget(job) if self.client else run(job)


def _as_default(value: Any) -> Any:
    if devices.is_resident(value):
        return Tensor(tensor=value)
    return devices.as_numpy(value) if value.shape else float(value)


def second_derivative() -> SensembleError:
    return SensembleError(
        "Sensemble gives first derivatives only. For curvature, use the Gauss-Newton product of"
        " the Jacobian with itself, or differences of gradients."
    )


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
