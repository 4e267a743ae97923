"""A job's large arrays, found and checked against the shapes that the job needs."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from .. import devices
from ..errors import JobError, quote
from ..spec import Tensor

TensorSource = Callable[[str], NDArray[Any] | None]
"""The array that a tensor id stands for, or None for an unknown id."""


def resolve(given: Any, field: str, tensors: TensorSource | None) -> NDArray[Any]:
    if isinstance(given, Tensor):
        given = given.tensor
    if given is None:
        raise JobError(field, "the tensor is null. Give an array or a tensor's id.")
    if not isinstance(given, str):
        return devices.as_numpy(given)
    if tensors is None:
        raise JobError(
            field,
            f"{quote(given)} reads as the id of a tensor on a server. Run the job through a"
            " Client, or give the array itself.",
        )
    if (array := tensors(given)) is None:
        raise JobError(field, f"there is no tensor {quote(given)}. Upload it, and give its id.")
    return array


def require_shape(array: NDArray[Any], field: str, *allowed: dict[str, int]) -> None:
    """Each of `allowed` gives the length of each axis by its name."""
    if all(array.shape != tuple(axes.values()) for axes in allowed):
        wanted = " or ".join(f"[{', '.join(axes)}] = {list(axes.values())}" for axes in allowed)
        raise JobError(field, f"its shape is {list(array.shape)}. Give {wanted}.")
