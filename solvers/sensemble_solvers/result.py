"""What a job returns."""

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .devices import Transfers, as_numpy
from .result_data import (
    NAMED_AXES,
    Labels,
    ResultData,
    Route,
    Timings,
    Verification,
    axes_of,
    facts_of,
    parts_along,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "Labels",
    "Result",
    "Route",
    "Timings",
    "Verification",
    "axes_of",
    "facts_of",
    "from_facts",
]


class Result(ResultData):
    """A job's arrays by name, as in `result["y"]`, and the facts of the run."""

    def _repr_html_(self) -> str:
        from .reports.layout import as_html
        from .reports.summary import summary

        return as_html(summary(self))

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        outputs: str | Sequence[str] | None = None,
        member: int | None = None,
        figure: "Figure | None" = None,
    ) -> "Figure":
        """Draw the picture that suits the analysis, and return it as a Matplotlib figure.

        Args:
            path: Save it there too, as `.png`, `.svg` or `.pdf`.
            outputs: Show only these.
            member: Show only the member at this position.
            figure: Draw on this one. Give `pyplot.figure()` for a window.
        """
        from .reports.plots import Choice, plot

        outputs = [outputs] if isinstance(outputs, str) else outputs
        return plot(self, Choice(outputs or (), () if member is None else [member]), path, figure)

    def unpack(self, name: str) -> dict[str, Any]:
        """The array `name`, split by the model's names into views that have their own shapes.

        `unpack("gradient")["W"]` is [member, *shape of W]. Where two axes have names, so have the
        keys: `unpack("jacobian")["u"]["W"]` is [member, time, *shape of u, *shape of W].
        """
        array = self[name]
        axes = axes_of(name, len(array.shape))
        named = [at - len(axes) for at, axis in enumerate(axes) if axis in NAMED_AXES]
        if not named:
            raise ValueError(f"{name} has no axis of the model's names. Read it as it is.")
        parts = {at: parts_along(self.labels, axes[at]) for at in named}

        def split(whole: Any, at: int, *later: int) -> dict[str, Any]:
            views = {part.name: part.of(whole, whole.ndim + at) for part in parts[at]}
            return {key: split(view, *later) for key, view in views.items()} if later else views

        return split(array if hasattr(array, "reshape") else as_numpy(array), *named)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` with labelled axes. Generated columns are coordinates of `member`."""
        _optional("xarray")
        from .formats.result_dataset import dataset_of

        return dataset_of(self)

    def to_pandas(self) -> Any:
        """A tidy `pandas.DataFrame`, with a row for each entry of its main axes."""
        from .formats.result_source import Source
        from .formats.result_tables import tables

        pandas = _optional("pandas")
        return pandas.concat([t.to_pandas() for t in tables(Source.of(self))], ignore_index=True)


def from_facts(arrays: Mapping[str, Any], facts: Mapping[str, Any], members: range) -> Result:
    return Result(
        arrays,
        Route.from_json(facts["route"]),
        Labels.from_json({"member": members, **facts["labels"]}),
        Timings.from_json(facts["timings"]),
        Transfers.from_json(facts["transfers"]),
        list(facts["warnings"]),
        facts["version"],
        verification=Verification.from_json(found)
        if (found := facts.get("verification"))
        else None,
        notes=list(facts.get("notes", ())),
        curves=[
            curve | {"member": curve["member"] - members.start}
            for curve in facts.get("curves", ())
            if curve["member"] in members
        ],
    )


def _optional(library: str) -> Any:
    try:
        return importlib.import_module(library)
    except ImportError as error:
        raise ImportError(f"This needs {library}. Install it: pip install {library}") from error
