"""What both bridges share: the jobs behind a function and its derivatives."""

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sensemble_solvers import devices
from sensemble_solvers.analyses import lower
from sensemble_solvers.errors import JobError, SensembleError
from sensemble_solvers.result import Result
from sensemble_solvers.spec import Analysis, Job, Tensor
from sensemble_solvers.status import FIRST_FAILURE

from .._jobs import JobLike, as_job
from .._run import run

if TYPE_CHECKING:
    from .._remote.blocking import Client

_MOST_FORWARD_COLUMNS = 8
_MOST_JACOBIAN_ENTRIES = 100_000_000


class JobFunction:
    """The argument takes the place of the job's ensemble. Of its analysis only `mode` counts."""

    def __init__(
        self, job: JobLike, columns: Sequence[str] | None, status: bool, client: "Client | None"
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
        if columns is None:
            columns = given.ensemble.names if given.ensemble else None
        if columns is None and not (given.records or given.model.sbml_text):
            columns = list(given.model.parameters)
        if columns is None or given.records:
            analysis = Analysis(kind="jacobian" if columns is None else "solve")
            plain = lower(given.model_copy(update={"ensemble": None, "analysis": analysis}))
            columns = plain.origin.labels(plain.outline.wrt) if columns is None else columns
        self.columns = [columns] if isinstance(columns, str) else columns
        if given.ensemble and (dropped := set(given.ensemble.names).difference(self.columns)):
            note = f"The ensemble varies {min(dropped)}, which the function leaves at its default."
            warnings.warn(f"{note} Add it to columns, or remove the ensemble.", stacklevel=3)
        self._saves = self._saves_by_member(given)
        rows = 1 if self._saves is None else len(self._saves)
        rows = plain.members.size if given.records else rows
        task = lower(self.job("jacobian", np.zeros((rows, len(self.columns)))))
        self.columns, self.shape = task.origin.labels(task.members.names), task.solved_shapes["y"]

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
        parts = self._parts | {"ensemble": {"columns": self.columns, "tensor": table}}
        parts["analysis"] = {"kind": kind} | ({} if kind == "solve" else {"wrt": self.columns})
        if kind == "vjp":
            parts["analysis"] |= {"cotangent": {"tensor": cotangent}, "mode": self._mode}
        if self._saves is not None:
            saves = np.tile(self._saves, (table.shape[0] // len(self._saves), 1))
            parts["time"] = self._parts["time"].model_copy(update={"save": saves})
        return Job.model_validate(parts | {"solver": self.solver.model_copy(update=solver)})

    def run(self, kind: str, table: Any, cotangent: Any = None, **solver: str) -> Result:
        job = self.job(kind, table, cotangent, **solver)
        return self.client._run_and_forget(job) if self.client else run(job)


def second_derivative() -> SensembleError:
    return SensembleError(
        "Sensemble gives first derivatives only. For curvature, use the Gauss-Newton product of"
        " the Jacobian with itself, or differences of gradients."
    )


def without_gaps(xp: Any, jacobian: Any, status: Any) -> Any:
    """Padding and times after a stop add nothing to a gradient. Those after a failure spoil it."""
    is_gap = xp.isnan(jacobian) & (status < FIRST_FAILURE.value)[:, None, None, None]
    return xp.where(is_gap, 0, jacobian)


def push_forward(xp: Any, jacobian: Any, tangent: Any) -> Any:
    return _products(xp, jacobian, tangent[:, None, None, :]).sum(3)


def pull_back(xp: Any, jacobian: Any, cotangent: Any) -> Any:
    return _products(xp, jacobian, cotangent[..., None]).sum((1, 2))


def _products(xp: Any, a: Any, b: Any) -> Any:
    """Zero wins over NaN, so a failed member that is masked out does no harm."""
    return xp.where((a == 0) | (b == 0), 0, a * b)
