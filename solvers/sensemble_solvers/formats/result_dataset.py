"""A result as an xarray dataset: its flat arrays, and views of the model's arrays within them."""

import itertools
from collections.abc import Iterator
from typing import Any

import xarray

from ..devices import as_numpy
from ..result_data import NAMED_AXES, SECOND_AXES, Labels, ResultData, axes_of, parts_along

_Variable = tuple[tuple[str, ...], Any]


class Dataset(xarray.Dataset):  # type: ignore[no-untyped-call]
    """Its attributes are the route's own, which not every netCDF writer can save as they are."""

    __slots__ = ()

    def to_netcdf(self, *args: Any, **options: Any) -> Any:
        # A netCDF 3 attribute is one text, and SciPy's writer takes `mode` for that of its file.
        plain = self.copy()
        plain.attrs.pop("mode", None)
        if isinstance(reasons := plain.attrs.get("reasons"), list):
            plain.attrs["reasons"] = "\n".join(reasons)
        return xarray.Dataset.to_netcdf(plain, *args, **options)


def dataset_of(result: ResultData) -> Dataset:
    labels = result.labels
    arrays = {name: as_numpy(array) for name, array in result.items() if all(array.shape)}
    variables = {name: (axes_of(name, array.ndim), array) for name, array in arrays.items()}
    axes = {axis for names, _ in variables.values() for axis in names}
    coordinates = {axis: labels[axis] for axis in labels if axis in axes}
    coordinates |= {axis: list(labels[axis]) for axis in ("entry", *SECOND_AXES) if axis in axes}
    if "t" in variables:
        coordinates["time" if arrays["t"].ndim == 1 else "t"] = variables.pop("t")
    if "stratum" in variables:
        coordinates["stratum"] = ("bin", [labels.stratum[at] for at in variables.pop("stratum")[1]])
    taken = {*variables, *coordinates, *axes}
    for name, variable in [*variables.items()] if labels.shapes else ():
        for own, view in _views(variable, labels):
            is_bare = name == "y" and own not in taken
            variables[own if is_bare else f"{name}_{own}"] = view
    taken |= {*variables}
    columns = {
        f"member_{name}" if name in taken else name: ("member", arrays["members"][:, at])
        for name, at, shape in (parts_along(labels, "column") if "members" in arrays else ())
        if not shape
    }
    facts = {**result.route, "derivatives": result.route.mode, "version": result.version}
    facts = {name: value for name, value in facts.items() if value is not None}
    dataset = Dataset(variables, coordinates | columns, facts)
    for name in columns:
        dataset = dataset.set_xindex(name)
    return dataset


def _views(variable: _Variable, labels: Labels) -> Iterator[tuple[str, _Variable]]:
    """`W` has the dimensions `W_0` and `W_1`, or `wrt_W_0` where it meets itself in a Jacobian."""
    axes, array = variable
    named = [at for at, axis in enumerate(axes) if axis in NAMED_AXES]
    for parts in itertools.product(*(parts_along(labels, axes[at]) for at in named)):
        if any(part.shape for part in parts):
            dimensions, view = list(axes), array
            for at, part in reversed([*zip(named, parts, strict=True)]):
                is_second = at != named[0] and part.name == parts[0].name
                stem = f"{axes[at]}_{part.name}" if is_second else part.name
                dimensions[at : at + 1] = [f"{stem}_{axis}" for axis in range(len(part.shape))]
                view = part.of(view, at)
            yield "_".join(part.name for part in parts), (tuple(dimensions), view)
