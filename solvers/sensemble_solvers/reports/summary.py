"""A result in a few paragraphs and tables."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..devices import as_numpy
from ..result_data import ResultData, axes_of, parts_along
from ..status import FIRST_FAILURE
from .layout import Block, duration, printable
from .populations import check_blocks, fit_blocks
from .reading import MEASURES, are_starts, near_the_best, rows_of

_MOST_MEMBERS, _MOST_OUTPUTS, _MOST_WRT, _MOST_ENTRIES = 3, 8, 5, 12
_MOST_SUBJECTS, _MOST_RANKED, _MOST_RANKINGS, _MOST_ESTIMATES = 12, 10, 3, 30
_BY_WRT = {"gradient", "hessian", "hessian_product"}


def summary(result: ResultData) -> list[Block]:
    """Kept arrays are not read, since that would fetch them."""
    here = {name: result[name] for name in result if name not in result.tensors}
    lines = [
        route_line(result.route),
        "Arrays: " + ", ".join(f"{name}{list(array.shape)}" for name, array in here.items()),
    ]
    if "method" in here and (stiff := np.count_nonzero(as_numpy(here["method"]))):
        lines.insert(1, f"Stiff: {stiff:,} members, solved with {result.labels.method[-1]}.")
    lines += result.notes
    lines += [f"Kept: {name} as tensor {tensor}" for name, tensor in result.tensors.items()]
    try:
        lines.insert(0, _headline(result, here))
        body = _body(result, here)
    except KeyError:  # Only some of the arrays were asked for.
        body = []
    warnings = [f"Warning: {warning}" for warning in result.warnings]
    return ["\n".join(lines), *body, *_verification(result), *warnings]


def route_line(route: Mapping[str, Any]) -> str:
    mode = f", {route['mode']} derivatives" if route["mode"] else ""
    return "Route: {engine} on {device}, {method}, {dtype}".format_map(route) + f"{mode}."


def _headline(result: ResultData, here: dict[str, Any]) -> str:
    counts = (
        as_numpy(here["status_counts"])
        if "status_counts" in here
        else np.bincount(as_numpy(here["status"]))
    )
    done, verb = counts[:FIRST_FAILURE].sum(), "members solved"
    solving, compiling = duration(result.timings.solve), duration(result.timings.compile)
    took = f"{solving} (and {compiling} to get the kernel)."
    if result.labels.random:
        ending, count = result.labels.ending[int(here["ending"])], int(here["iterations"])
        subjects = f"{done:,} of " * bool(done < counts.sum()) + f"{counts.sum():,} subjects"
        return f"Fit of {subjects}: {ending} after {count:,} iterations, in {took}"
    if "ending" in here:
        done, verb = np.count_nonzero(as_numpy(here["ending"]) == 0), "members converged"
    verb = "simulated subjects solved" if result.labels.stratum else verb
    return f"{done:,} of {counts.sum():,} {verb} in {took}"


def _body(result: ResultData, here: dict[str, Any]) -> list[Block]:
    if result.labels.stratum:
        return check_blocks(result, here)
    if result.labels.random:
        return fit_blocks(result, here)
    if "status_counts" in here:
        arrays = {name: as_numpy(array) for name, array in here.items()}
        t = arrays["t"]
        latest = int(np.nanargmax(np.abs(t - t[0]))) if len(t) > 1 else 0
        return (_rankings if here.keys() & MEASURES else _bands)(result, arrays, latest)
    if "ending" in here:
        return _fit(result, {n: as_numpy(here[n]) for n in ("loss", "ending")})
    size = len(here["status"])
    rows = np.arange(min(size, _MOST_MEMBERS))
    own = (n for n, a in here.items() if n == "t" or "member" in axes_of(n, len(a.shape)))
    arrays = {name: rows_of(result, name, rows) for name in own}
    blocks = [block for member in range(len(rows)) for block in _member(result, arrays, member)]
    blocks += [f"... and {size - len(rows):,} more members."] * (size > len(rows))
    return blocks + _shared(result, {"shared_gradient": "gradient, summed over the members"})


def _shared(result: ResultData, titles: dict[str, str]) -> list[Block]:
    """These arrays, by entry. A large one of the model's is told by its range."""
    arrays = {
        x: as_numpy(result[n]) for n, x in titles.items() if n in result.keys() - result.tensors
    }
    rows: list[list[Any]] = []
    labels = result.labels.entry
    for name, start, shape in parts_along(result.labels, "entry"):
        if (size := math.prod(shape)) <= _MOST_ENTRIES:
            rows += [
                [labels[at], *(a[at] for a in arrays.values())] for at in range(start, start + size)
            ]
        else:
            own = (a[start : start + size] for a in arrays.values())
            rows.append([f"{name} {shape}", *(f"{a.min():.4g} to {a.max():.4g}" for a in own)])
    table = [["shared", *arrays], *rows[:_MOST_ESTIMATES]]
    return [table, *["(and more)"] * (len(rows) > _MOST_ESTIMATES)] if arrays else []


def _member(result: ResultData, arrays: dict[str, Any], member: int) -> list[Block]:
    """The member at the latest of its save times."""
    labels, times = result.labels, arrays["t"][member]
    end = arrays["t_final"][member] if "t_final" in arrays else times[-1]
    at = int(np.argmin(np.nan_to_num(np.abs(times - end), nan=np.inf))) if len(times) > 1 else 0
    slopes = arrays.get("sensitivity", arrays.get("jacobian"))
    wrt = labels.wrt[:_MOST_WRT] if slopes is not None or arrays.keys() & _BY_WRT else []
    rows = [
        [name, arrays["y"][member, at, row]]
        + ([""] * len(wrt) if slopes is None else [*slopes[member, at, row, :_MOST_WRT]])
        for row, name in enumerate(labels.output[:_MOST_OUTPUTS] if "y" in arrays else [])
    ]
    rows += [["dv", arrays["dv"][member, at]]] if "dv" in arrays else []
    if "gradient" in arrays:
        loss = ["loss", arrays["loss"][member]] if "loss" in arrays else ["vjp", ""]
        rows.append([*loss, *arrays["gradient"][member, :_MOST_WRT]])
    if "hessian" in arrays:
        own = zip(wrt, arrays["hessian"][member, :, :_MOST_WRT], strict=False)
        rows += [[f"d/d {name}", "", *row] for name, row in own]
    if "hessian_product" in arrays:
        rows.append(
            ["slope", arrays["slope"][member], *arrays["hessian_product"][member, :_MOST_WRT]]
        )
    failed = f" (status {code})" if (code := arrays["status"][member]) else ""
    by = "d ln/d ln" if "sensitivity" in arrays else "d/d"
    header = [
        f"member {printable(labels.member[member])}{failed}",
        f"at t = {times[at]:g}" if "y" in arrays else "",
        *(f"{by} {name}" for name in wrt),
    ]
    more = len(labels.output) > _MOST_OUTPUTS or len(labels.wrt) > _MOST_WRT
    return [[header, *rows], *["(and more)"] * more]


def _bands(result: ResultData, arrays: dict[str, Any], at: int) -> list[Block]:
    levels, outputs = result.labels.quantile[:_MOST_OUTPUTS], result.labels.output
    header = [f"at t = {arrays['t'][at]:g}", "mean", "std", *(f"{100 * q:g}%" for q in levels)]
    values = np.column_stack([arrays[name][at] for name in ("mean", "std", "quantiles")])
    rows = [
        [name, *(f"{x:.5g}" for x in own[: 2 + len(levels)])]
        for name, own in zip(outputs[:_MOST_OUTPUTS], values, strict=False)
    ]
    return [[header, *rows], *["(and more)"] * (len(outputs) > _MOST_OUTPUTS)]


def _rankings(result: ResultData, arrays: dict[str, Any], at: int) -> list[Block]:
    labels, measures = result.labels, [name for name in MEASURES if name in arrays]

    def cell(name: str, place: tuple[int, int, int]) -> str:
        value, ends = arrays[name][place], arrays.get(f"{name}_interval")
        digits = ".3f" if name.endswith("order") else ".3g"
        return f"{value:{digits}}" + (
            "" if ends is None else f" +- {ends[place][1] - value:{digits}}"
        )

    blocks: list[Block] = []
    for output, name in enumerate(labels.output[:_MOST_RANKINGS]):
        order = np.argsort(-arrays.get("total_order", arrays[measures[0]])[at, output])
        rows = [
            [labels.column[column], *(cell(measure, (at, output, column)) for measure in measures)]
            for column in order[:_MOST_RANKED]
        ]
        blocks.append([[f"{name} at t = {arrays['t'][at]:g}", *map(MEASURES.get, measures)], *rows])
    more = len(labels.output) > _MOST_RANKINGS or len(labels.column) > _MOST_RANKED
    return blocks + ["(and more)"] * more


def _fit(result: ResultData, arrays: dict[str, Any]) -> list[Block]:
    labels, loss, endings = result.labels, arrays["loss"], arrays["ending"]
    if np.isnan(loss).all() or "estimate" in result.tensors or "observed" in result.tensors:
        return []
    is_race = are_starts(result)
    blocks = _shared(
        result, {"shared_estimate": "estimate", "shared_standard_error": "standard error"}
    )
    if labels.shared:
        blocks.insert(
            0, f"Loss {np.nansum(loss):.7g} in all ({labels.ending[endings[np.nanargmin(loss)]]})."
        )
        if not labels.wrt:
            return blocks
    rows = np.array([np.nanargmin(loss)]) if is_race else np.arange(min(len(loss), _MOST_SUBJECTS))
    estimates, errors = (rows_of(result, name, rows) for name in ("estimate", "standard_error"))
    if is_race:
        best, reached = rows[0], np.count_nonzero(near_the_best(result, loss))
        head = f"Loss {loss[best]:.7g} ({labels.ending[endings[best]]})"
        if len(loss) > 1:
            head += f" at member {printable(labels.member[best])}."
            head += f" {reached:,} of {len(loss):,} starts reached it"
        own = zip(labels.wrt[:_MOST_ESTIMATES], estimates[0], errors[0], strict=False)
        table = [["", "estimate", "standard error"], *([n, x, f"{e:.3g}"] for n, x, e in own)]
        if {"interval", "interval_end"} <= result.keys() - result.tensors:
            table = [[*row, *ends] for row, ends in zip(table, _intervals(result), strict=False)]
        return [f"{head}.", table, *["(and more)"] * (len(labels.wrt) > _MOST_ESTIMATES)]
    table = [["member", *labels.wrt[:_MOST_WRT], "loss", "ending"]] + [
        [
            printable(labels.member[row]),
            *(
                f"{x:.5g} +- {e:.2g}"
                for x, e in [*zip(estimates[row], errors[row], strict=True)][:_MOST_WRT]
            ),
            f"{loss[row]:.5g}",
            labels.ending[endings[row]],
        ]
        for row in rows
    ]
    return [
        *blocks,
        table,
        *["(and more)"] * (len(loss) > len(rows) or len(labels.wrt) > _MOST_WRT),
    ]


def _intervals(result: ResultData) -> list[list[str]]:
    """With a header. An open end says why it is open."""
    ends, why = (as_numpy(result[name]) for name in ("interval", "interval_end"))
    marks = ["", *(f" ({name})" for name in result.labels.interval_end[1:])]
    rows = (
        [f"{x:.5g}{marks[code]}" for x, code in zip(*pair, strict=True)]
        for pair in zip(ends, why, strict=True)
    )
    return [["from", "to"], *rows]


def _verification(result: ResultData) -> list[Block]:
    if not (found := result.verification) or found.states is None:
        return []
    derivatives = (
        "" if found.derivatives is None else f" and {found.derivatives:.1e} in derivatives"
    )
    return [
        f"Verified: {found.members:,} members have errors up to {found.states:.1e} in states"
        f"{derivatives}, against {found.method} on {found.engine} at rtol {found.rtol:g}."
    ]
