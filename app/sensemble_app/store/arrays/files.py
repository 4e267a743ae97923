"""The arrays of results and tensors. Workers use these too, so nothing here needs the database."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensemble_solvers.formats.atomic import PARTIAL_SUFFIX
from sensemble_solvers.formats.result_source import is_shared

from ...faults import Fault
from ..ids import is_id, new_id
from .array_file import ArrayFile, DamagedFileError, writing
from .folder import Folder, LocalFolder

Span = tuple[int, int]
"""A first member, and the one after the last."""
POOLED: Span = (0, 0)
"""Names the file of the arrays that speak for all members. Chunks hold only sums toward them."""
_PARTS = ("results", "tensors")


@dataclass(frozen=True)
class Files:
    root: Path
    results_url: str | None = field(default=None, repr=False)
    """An fsspec URL that holds results and tensors in place of `root`."""

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def tensors(self) -> Path:
        return self.root / "tensors"

    @cached_property
    def folder(self) -> Folder:
        if self.results_url is None:
            return LocalFolder(self.root)
        from .remote_folder import folder_at

        return folder_at(self.results_url)

    def __reduce__(self) -> tuple[Any, ...]:
        return Files, (self.root, self.results_url)

    def prepare(self) -> None:
        """Make the folders. Raises `UsageError` if that fails."""
        self.folder.prepare(_PARTS)

    def check(self) -> None:
        """Raises a `Fault` unless files can be written."""
        self.folder.check(_PARTS)

    def leave_mark(self) -> str:
        """An empty file, by which another machine can tell that it sees these same files."""
        mark = f"results/.{new_id()}{PARTIAL_SUFFIX}"
        with self.folder.create(mark):
            return mark

    def require_mark(self, mark: str) -> None:
        if self.folder.content(mark) is None:
            raise Fault(
                "unavailable",
                f"It does not see the server's files in {self.folder}. Set SENSEMBLE_RESULTS_URL"
                " to a store that every node reaches, or mount that folder on each.",
            )
        self.check()

    def remove_mark(self, mark: str) -> None:
        self.folder.remove(mark)

    def write_tensor(
        self,
        tensor_id: str,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        pieces: Iterable[NDArray[Any]],
        order: str = "C",
    ) -> dict[str, Any]:
        """Returns the file's entry for the array, which tells its content from others."""
        with self.folder.create(f"tensors/{tensor_id}") as file, writing(file) as writer:
            writer.add("tensor", shape, dtype, pieces, order)
        return writer.arrays["tensor"]

    def read_tensor(self, tensor_id: str, verify: bool = True) -> NDArray[Any]:
        name = f"tensors/{tensor_id}"
        try:
            return ArrayFile(self.folder.mapped(name)).read("tensor", verify)
        except DamagedFileError as error:
            self.folder.forget(name)
            detail = f"Tensor {tensor_id} is lost: {error}. Upload it again."
            raise Fault("lost", detail) from None

    def rename_tensor(self, old_id: str, new_id: str) -> None:
        if old_id != new_id:
            self.folder.rename(f"tensors/{old_id}", f"tensors/{new_id}")

    def remove_tensor(self, tensor_id: str) -> None:
        self.folder.remove(f"tensors/{tensor_id}")

    def write_chunk(
        self, job_id: str, span: Span, arrays: dict[str, NDArray[Any]], facts: dict[str, Any]
    ) -> None:
        self.folder.make(f"results/{job_id}")
        with self.folder.create(_chunk_name(job_id, span)) as file, writing(file) as writer:
            writer.facts = facts
            for name, array in arrays.items():
                writer.add(name, array.shape, array.dtype, [array])

    def chunk(self, job_id: str, span: Span) -> ArrayFile:
        return ArrayFile(self.folder.content(_chunk_name(job_id, span)))

    def chunks(self, job_id: str, spans: Sequence[Span]) -> Iterator[ArrayFile]:
        """In order. A distant store is asked for several at once."""
        return map(ArrayFile, self.folder.contents([_chunk_name(job_id, s) for s in spans]))

    def blocks(
        self,
        job_id: str,
        chunks: Sequence[Span],
        members: range,
        names: Sequence[str],
        verify: bool = True,
    ) -> Iterator[dict[str, NDArray[Any]]]:
        """The named arrays of `members`, a few at a time, so that a slow reader holds little."""
        at_once = self.folder.bytes_at_once
        for (start, stop), file in self._holding(job_id, chunks, members):
            with _lost_if_damaged(start, stop):
                for name in names if verify else ():
                    file.verify(name, at_once)
                shared = {n: file.read(n) for n in names if is_shared(n, file.arrays[n]["shape"])}
                size = sum(file.size(name) for name in names if name not in shared)
                step = max(1, at_once * (stop - start) // max(size, 1))
                end = min(members.stop, stop) - start
                for first in range(max(members.start - start, 0), end, step):
                    last = min(first + step, end)
                    yield {
                        n: shared[n] if n in shared else file.rows(n, first, last) for n in names
                    }

    def verify(
        self, job_id: str, chunks: Sequence[Span], members: range, names: Sequence[str]
    ) -> None:
        for span, file in self._holding(job_id, chunks, members):
            with _lost_if_damaged(*span):
                for name in names:
                    file.verify(name, self.folder.bytes_at_once)

    def pick(self, job_id: str, span: Span, name: str, rows: Any, verify: bool) -> NDArray[Any]:
        """Some rows of one chunk's array. To `verify` them, all of it is read."""
        with _lost_if_damaged(*span):
            file = ArrayFile(self.folder.mapped(_chunk_name(job_id, span)))
            picked: NDArray[Any] = file.read(name, verify)[rows]
            return picked

    def _holding(
        self, job_id: str, chunks: Sequence[Span], members: range
    ) -> Iterator[tuple[Span, ArrayFile]]:
        wanted = [span for span in chunks if span[0] < members.stop and members.start < span[1]]
        files = self.chunks(job_id, wanted)
        for span in wanted:
            with _lost_if_damaged(*span):
                file = next(files)
            yield span, file

    def remove_chunks(self, job_id: str, spans: Iterable[Span]) -> None:
        for span in spans:
            self.folder.discard(_chunk_name(job_id, span))

    def remove_result(self, job_id: str) -> None:
        """What cannot be removed now is left for `sweep`."""
        self.folder.discard(f"results/{job_id}")

    def sweep(self, wanted: Collection[str], before: float) -> None:
        """Remove what was last changed `before` that time, unless its id is `wanted`."""
        names = [name for part in _PARTS for name in self.folder.names(part)]
        for name in (*names, *self.folder.partial_files("results")):
            last = name.rpartition("/")[2]
            is_stray = (is_id(last) and last not in wanted) or last.endswith(PARTIAL_SUFFIX)
            if is_stray and self.folder.changed_at(name) < before:
                self.folder.discard(name)

    def copy_to(self, target: Path) -> None:
        """Into a data folder. A file that is deleted meanwhile is left out."""
        for part in _PARTS:
            (target / part).mkdir()
            for name in self.folder.files(part):
                if not name.endswith(PARTIAL_SUFFIX):
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    self.folder.fetch(name, target / name)


@contextmanager
def _lost_if_damaged(start: int, stop: int) -> Iterator[None]:
    try:
        yield
    except DamagedFileError as error:
        detail = f"The result of members {start} to {stop - 1} is lost: {error}."
        raise Fault("lost", f"{detail} Run the job again.") from None


def _chunk_name(job_id: str, span: Span) -> str:
    return f"results/{job_id}/{span[0]}-{span[1]}"
