"""A job's large arrays: found, checked against the shapes that the job needs, and on one device."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from .. import devices
from ..errors import JobError, quote
from ..spec import Tensor

TensorSource = Callable[[str], NDArray[Any] | None]
"""The array that a tensor id stands for, or None for an unknown id."""


class Operands:
    """NumPy's arrays and lists are plain numbers. Any other library's array has a device."""

    def __init__(self, tensors: TensorSource | None) -> None:
        self._tensors = tensors
        self._holder: tuple[str, str] | None = None
        self.transfers = devices.Transfers()

    @property
    def resident(self) -> tuple[str, str] | None:
        """The field of an array that is not on the host, and its device."""
        return self._holder if self._holder and not devices.is_host(self._holder[1]) else None

    def resolve(self, given: Any, field: str) -> Any:
        """A NumPy array, or another device's array as it was given."""
        if isinstance(given, Tensor):
            given = given.tensor
        if given is None:
            raise JobError(field, "the tensor is null. Give an array or a tensor's id.")
        if isinstance(given, str):
            return self._stored(given, field)
        if (is_resident := devices.is_resident(given)) or devices.library_of(given):
            self._note(field, devices.holders_of(given)[0])
        return given if is_resident else devices.as_numpy(given)

    def on_host(self, given: Any, field: str) -> NDArray[Any]:
        """It must not be on a second device, but draws no job to its own."""
        holder, array = self._holder, self.resolve(given, field)
        self._holder = holder
        return devices.to_host(array, devices.holders_of(array)[0], self.transfers)

    def _note(self, field: str, device: str) -> None:
        other, there = self._holder = self._holder or (field, device)
        if there != device:
            raise JobError(
                field,
                f"this array is on {device}, but {other} is on {there}. Put them on one device.",
            )

    def _stored(self, tensor_id: str, field: str) -> NDArray[Any]:
        if self._tensors is None:
            raise JobError(
                field,
                f"{quote(tensor_id)} reads as the id of a tensor on a server. Run the job through"
                " a Client, or give the array itself.",
            )
        if (array := self._tensors(tensor_id)) is None:
            reason = f"there is no tensor {quote(tensor_id)}. Upload it, and give its id."
            raise JobError(field, reason)
        return array


def require_shape(array: Any, field: str, *allowed: dict[str, int]) -> None:
    """Each of `allowed` gives the length of each axis by its name."""
    if all(tuple(array.shape) != tuple(axes.values()) for axes in allowed):
        wanted = " or ".join(f"[{', '.join(axes)}] = {list(axes.values())}" for axes in allowed)
        raise JobError(field, f"its shape is {list(array.shape)}. Give {wanted}.")


def is_by_member(data: Any) -> bool:
    """If not, a loss's data are [time] or [1, time, entry], and serve every member."""
    return len(data.shape) > 1 and data.shape[0] > 1
