"""Arrays on the wire. A job's large ones are taken out of its body, to travel as binary."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensemble_solvers import devices
from sensemble_solvers.spec import Job, Tensor
from sensemble_solvers.spec.arrays import precision_of
from sensemble_solvers.spec.model_values import SparseMatrix

_MOST_INLINE_NUMBERS, _MOST_UNSTORED_NUMBERS = 2048, 100_000
_MOST_UNSTORED_NUMBERS_IN_ALL = 1_000_000
_Path = tuple[str, ...]


def from_base64(arrays: dict[str, str], layout: dict[str, Any]) -> dict[str, NDArray[Any]]:
    """The arrays of a result that came inline with its job."""

    def array(text: str, shape: list[int], dtype: str, **_: Any) -> NDArray[Any]:
        stored = np.frombuffer(b64decode(text), np.dtype(dtype).newbyteorder("<"))
        return stored.astype(dtype).reshape(shape)

    return {name: array(text, **layout[name]) for name, text in arrays.items()}


def split(
    job: Job, store: bool = True
) -> tuple[dict[str, Any], list[tuple[dict[str, Any], NDArray[Any]]]]:
    """The fields that were set, as JSON; and each array to upload, with the place for its id.

    A job that is not to be stored keeps more of its arrays in its body.
    """
    binary: dict[_Path, NDArray[Any]] = {}
    left_out: dict[str, Any] = {}
    columns, room = [], 0 if store else _MOST_UNSTORED_NUMBERS_IN_ALL
    for path, given in _arrays(job):
        given = given.tensor if isinstance(given, Tensor) else given
        if given is None or isinstance(given, str):
            continue
        array = devices.as_numpy(given)
        columns += [array] * (path[0] == "ensemble")
        if not _is_binary(array):
            continue
        is_modest = array.size <= min(room, _MOST_UNSTORED_NUMBERS) and not np.isinf(array).any()
        if is_modest and path[0] != "time":
            room -= array.size
        else:
            binary[path] = array
            *above, name = path[:3]
            _reach(left_out, tuple(above))[name] = True
    document = job.model_dump(mode="json", exclude_unset=True, exclude=left_out)
    # A sparse matrix was left out whole, and some of its parts stay in the body.
    for name in {path[2] for path in binary if len(path) > 3}:
        place = "model", "constants", name
        sent = {path[3] for path in binary if path[:3] == place}
        _reach(document, place).update(
            job.model.constants[name].model_dump(mode="json", exclude=sent)
        )
    if not store and columns and job.solver.dtype == "auto" and precision_of(columns) == "float32":
        _reach(document, ("solver",))["dtype"] = "float32"
    if ("ensemble", "values") in binary and job.ensemble:
        document["ensemble"]["columns"] = list(job.ensemble.values or ())
    uploads = [
        (_reach(document, path[:1] if path[0] == "ensemble" and len(path) == 2 else path), array)
        for path, array in binary.items()
    ]
    # The order of the names is that of the result's axes.
    for part, section in {path[:2] for path in binary if len(path) > 2}:
        names = getattr(getattr(job, part), section)
        document[part][section] = {name: document[part][section][name] for name in names}
    return document, uploads


def _arrays(job: Job) -> Iterator[tuple[_Path, Any]]:
    for section in ("states", "parameters", "constants"):
        for name, value in getattr(job.model, section).items():
            if isinstance(value, SparseMatrix):
                for part in ("rows", "columns", "values"):
                    yield ("model", section, name, part), getattr(value, part)
            elif isinstance(value, Tensor | np.ndarray):
                yield ("model", section, name), value
    if ensemble := job.ensemble:
        yield ("ensemble", "tensor"), ensemble.tensor
        values = ensemble.values or {}
        if any(isinstance(x, Tensor) or len(x.shape) > 1 for x in values.values()):
            # In one table, the server could not check their shapes.
            yield from ((("ensemble", "values", name), x) for name, x in values.items())
        elif values:
            columns = [devices.as_numpy(column) for column in values.values()]
            yield ("ensemble", "values"), np.stack(columns, 1, dtype=precision_of(columns))
    if isinstance(job.time.save, Tensor | np.ndarray):
        yield ("time", "save"), job.time.save
    yield ("analysis", "cotangent"), job.analysis.cotangent
    yield ("analysis", "direction"), job.analysis.direction
    for name, column in (job.analysis.data or {}).items():
        yield ("analysis", "data", name), column


def _is_binary(array: NDArray[Any]) -> bool:
    """JSON would also lose the precision of float32, and infinities."""
    if not (array.ndim and array.size):
        return False
    return (
        array.size > _MOST_INLINE_NUMBERS
        or array.dtype.name == "float32"
        or bool(np.isinf(array).any())
    )


def _reach(document: dict[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
    for key in path:
        document = document.setdefault(key, {})
    return document
