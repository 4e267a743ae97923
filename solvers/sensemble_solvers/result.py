"""What a job returns."""

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .devices import Transfers, as_numpy
from .result_data import Labels, ResultData, Route, Timings, Verification, axes_of, facts_of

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

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` with labelled axes. Generated columns are coordinates of `member`."""
        xarray = _optional("xarray")
        arrays = {name: as_numpy(array) for name, array in self.items()}
        variables = {name: (axes_of(name, array.ndim), array) for name, array in arrays.items()}
        axes = {axis for names, _ in variables.values() for axis in names}
        coordinates = {axis: self.labels[axis] for axis in self.labels if axis in axes}
        if "t" in variables:
            coordinates["time" if arrays["t"].ndim == 1 else "t"] = variables.pop("t")
        columns = self.labels.column if "members" in arrays else []
        taken = {*variables, *coordinates, *axes}
        names = [f"member_{name}" if name in taken else name for name in columns]
        coordinates |= {name: ("member", arrays["members"][:, at]) for at, name in enumerate(names)}
        facts = {name: value for name, value in self.route.items() if value is not None}
        # A netCDF attribute is one text, and SciPy's writer takes `mode` for that of its file.
        facts = {"derivatives" if name == "mode" else name: x for name, x in facts.items()}
        facts |= {"reasons": "\n".join(self.route.reasons), "version": self.version}
        dataset = xarray.Dataset(variables, coordinates, facts)
        for name in names:
            dataset = dataset.set_xindex(name)
        return dataset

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
