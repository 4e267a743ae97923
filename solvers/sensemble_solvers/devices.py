"""Where arrays live. Every copy between the host and a device is counted here."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import JobError
from .records import Record

HOST = "cpu"
_DLPACK_HOST_KINDS = (1, 3)  # Ordinary and page-locked memory.


@dataclass
class Transfers(Record):
    """Bytes that a job copied between the host and its device."""

    host_to_device: int = 0
    device_to_host: int = 0


def is_host(device: str) -> bool:
    return device in (HOST, "cpu:0")


def canonical(device: str) -> str:
    """One spelling for each device: `gpu` and `cuda:0` are `gpu:0`."""
    platform, _, index = device.partition(":")
    name = f"{'gpu' if platform == 'cuda' else platform}:{int(index or 0)}"
    return device if device == "auto" else HOST if is_host(name) else name


def library_of(array: Any) -> str | None:
    """`jax` or `torch` for an array of theirs. Neither is imported to find out."""
    for library, class_name in (("jax", "Array"), ("torch", "Tensor")):
        array_class = getattr(sys.modules.get(library), class_name, None)
        if array_class and isinstance(array, array_class):
            return library
    return None


def accelerator_holding(array: Any) -> str | None:
    """The name of the accelerator that holds `array`, or None for host memory."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return None
    if array.__dlpack_device__()[0] in _DLPACK_HOST_KINDS:
        return None
    return str(getattr(array, "device", "an accelerator"))


def as_numpy(array: Any) -> NDArray[Any]:
    """A NumPy view of a host array, or a copy of a device's. Masked entries become NaN."""
    if isinstance(array, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(array), np.nan, array.data)
    if library_of(array) == "torch":
        array = array.detach().cpu()
    return np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)


def as_library(array: Any, library: str | None) -> Any:
    """A host array as `library`'s array, in the same precision."""
    if library is None or not isinstance(array, np.ndarray):
        return array
    if library == "torch":
        return sys.modules["torch"].from_numpy(array)
    jax = sys.modules["jax"]
    with jax.enable_x64(True):
        return jax.device_put(array, jax_device(HOST))


def count_upload(size: int, device: str, transfers: Transfers) -> None:
    """For an engine whose arrays are not JAX's, and which makes the copy itself."""
    if not is_host(device):
        transfers.host_to_device += size


def to_device(array: NDArray[Any], device: str, transfers: Transfers) -> Any:
    import jax

    count_upload(array.nbytes, device, transfers)
    return jax.device_put(array, jax_device(device))


def to_host(array: Any, device: str, transfers: Transfers) -> NDArray[Any]:
    if not is_host(device) and not isinstance(array, np.ndarray):
        transfers.device_to_host += array.nbytes
    return np.asarray(array)


def jax_device(name: str) -> Any:
    """The JAX device called `name`, such as `gpu:1`; for `auto`, JAX's first choice."""
    import jax

    platform, _, index = name.partition(":")
    try:
        return jax.local_devices(backend=None if name == "auto" else platform)[int(index or 0)]
    except (RuntimeError, IndexError):
        raise JobError(
            "solver.device",
            f"JAX finds no {name} here, only {', '.join(jax_device_names())}. Choose one of those,"
            " or install the build of JAX for your accelerator.",
        ) from None


def jax_device_name(device: Any) -> str:
    import jax

    return canonical(
        f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"
    )


def jax_device_names() -> list[str]:
    import jax

    found = [*jax.local_devices(), *jax.local_devices(backend="cpu")]
    return list(dict.fromkeys(map(jax_device_name, found)))
