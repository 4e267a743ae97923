"""The files of a data folder. Workers use these too, so nothing here needs the database."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensemble_solvers.formats.atomic import sync_directory
from sensemble_solvers.formats.results import is_shared

from ..faults import Fault
from .array_file import ArrayFile, DamagedFileError, writing

Span = tuple[int, int]
"""A first member, and the one after the last."""


@dataclass(frozen=True)
class Files:
    root: Path

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def tensors(self) -> Path:
        return self.root / "tensors"

    def write_tensor(
        self,
        tensor_id: str,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        pieces: Iterable[NDArray[Any]],
        order: str = "C",
    ) -> dict[str, Any]:
        """Returns the file's entry for the array, which tells its content from others."""
        with writing(self.tensors / tensor_id) as writer:
            writer.add("tensor", shape, dtype, pieces, order)
        return writer.arrays["tensor"]

    def read_tensor(self, tensor_id: str, verify: bool = True) -> NDArray[Any]:
        try:
            return ArrayFile(self.tensors / tensor_id).read("tensor", verify)
        except DamagedFileError as error:
            detail = f"Tensor {tensor_id} is lost: {error}. Upload it again."
            raise Fault("lost", detail) from None

    def rename_tensor(self, old_id: str, new_id: str) -> None:
        if old_id != new_id:
            (self.tensors / old_id).replace(self.tensors / new_id)
            sync_directory(self.tensors)

    def remove_tensor(self, tensor_id: str) -> None:
        (self.tensors / tensor_id).unlink(missing_ok=True)

    def write_chunk(
        self, job_id: str, span: Span, arrays: dict[str, NDArray[Any]], facts: dict[str, Any]
    ) -> None:
        folder = self.results / job_id
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            sync_directory(self.results)
        with writing(self._chunk_path(job_id, span)) as writer:
            writer.facts = facts
            for name, array in arrays.items():
                writer.add(name, array.shape, array.dtype, [array])

    def chunk(self, job_id: str, span: Span) -> ArrayFile:
        return ArrayFile(self._chunk_path(job_id, span))

    def blocks(
        self,
        job_id: str,
        chunks: Sequence[Span],
        members: range,
        names: Sequence[str],
        verify: bool = True,
    ) -> Iterator[dict[str, NDArray[Any]]]:
        """The named arrays of `members`, a chunk at a time."""
        for start, stop in chunks:
            if start < members.stop and members.start < stop:
                rows = slice(max(members.start - start, 0), members.stop - start)
                try:
                    file = self.chunk(job_id, (start, stop))
                    arrays = {name: file.read(name, verify) for name in names}
                except DamagedFileError as error:
                    detail = f"The result of members {start} to {stop - 1} is lost: {error}."
                    raise Fault("lost", f"{detail} Run the job again.") from None
                yield {n: a if is_shared(n, a.shape) else a[rows] for n, a in arrays.items()}

    def remove_result(self, job_id: str) -> None:
        shutil.rmtree(self.results / job_id, ignore_errors=True)

    def _chunk_path(self, job_id: str, span: Span) -> Path:
        return self.results / job_id / f"{span[0]}-{span[1]}"
