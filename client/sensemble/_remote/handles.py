"""What a client knows of a job or a tensor, whichever way it waits."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

Fetch = Callable[[str], Any]
"""Downloads a tensor at once."""


class JobHandle:
    """`info` is the server's latest description, with any fields that this SDK does not know."""

    def __init__(self, info: dict[str, Any]) -> None:
        self.id: str = info["id"]
        self.info = info

    @property
    def state(self) -> str:
        """As last seen: queued, running, succeeded, failed or cancelled."""
        return str(self.info["state"])

    @property
    def name(self) -> str | None:
        return self.info.get("name")

    @property
    def tags(self) -> list[str]:
        return list(self.info.get("tags", ()))

    @property
    def tensors(self) -> dict[str, str]:
        """The id of each array that the job kept."""
        return dict(self.info.get("tensors", {}))

    def __repr__(self) -> str:
        return f"<job {self.id}: {self.state}>"


class TensorHandle:
    def __init__(self, info: dict[str, Any]) -> None:
        self.id: str = info["id"]
        self.device: str = info["device"]
        self.shape: tuple[int, ...] = tuple(info["shape"])
        self.dtype: str = info["dtype"]

    def __repr__(self) -> str:
        return f"<tensor {self.id}: {self.dtype}{list(self.shape)} on {self.device}>"


class ArraysOnDemand(Mapping[str, Any]):
    """A result's arrays, of which the kept ones stay on the server until they are read."""

    def __init__(self, job: JobHandle, here: dict[str, Any], fetch: Fetch) -> None:
        self._here, self._kept, self._fetch = here, job.tensors, fetch
        self._names = list(job.info["arrays"])

    def __getitem__(self, name: str) -> Any:
        if name not in self._here:
            self._here[name] = self._fetch(self._kept[name])
        return self._here[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> Any:
        return dict, (dict(self),)
