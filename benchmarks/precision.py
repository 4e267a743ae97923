"""Work against precision on the classic stiff problems, drawn to `docs/work-precision.png`."""

import time
from pathlib import Path

import numpy as np

from .contenders import stiff
from .stiff_set import NAMES, load, reference, wrt_of

PICTURE = Path(__file__).parents[1] / "docs" / "work-precision.png"
TOLERANCES = 10.0 ** np.arange(-3, -11, -1)
TITLES = ("Robertson", "HIRES", "Oregonator", "Van der Pol, μ = 1000", "POLLU")
STYLES = {"rodas4": ("#56B4E9", "s"), "rodas5p": ("#0072B2", "o"), "CVODES": ("#D55E00", "^")}


def curve(prepare, members, error):
    for tolerance in TOLERANCES:
        solve, times = prepare(tolerance), []
        for _ in range(3):
            began, found = time.perf_counter(), solve(members)
            times.append((time.perf_counter() - began) / len(members) * 1e6)
        yield error(found), min(times)


def curves(name, kind):
    """An error is relative to its state, and a derivative is by the logarithm of its parameter."""
    job, (states, jacobian) = load(name), reference(name)
    parameters = job["model"]["parameters"]
    wanted, scale = states, 1 / (abs(states) + 1e-9)
    if kind == "jacobian":
        wanted, scale = jacobian, scale[:, None] * [parameters[p] for p in wrt_of(job)]

    def error(found):
        return np.max(abs(found - wanted) * scale)

    members = np.tile(np.array(list(parameters.values()), float), (128, 1))
    for label in STYLES:
        if label == "CVODES":
            ((_, prepare),) = stiff.cvodes(job, kind, [1e-4], ["qr"])
        else:
            ((_, prepare),) = stiff.ours(job, kind, label, [1e-4])
        yield (
            label,
            np.array(list(curve(prepare, members[: 1 if label == "CVODES" else None], error))),
        )


def main():
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 6), layout="constrained")
    for kind, row in zip(("solve", "jacobian"), figure.subplots(2, len(NAMES)), strict=True):
        for name, title, axes in zip(NAMES, TITLES, row, strict=True):
            for label, points in curves(name, kind):
                colour, marker = STYLES[label]
                axes.loglog(*points.T, color=colour, marker=marker, markersize=4, label=label)
            what = "states" if kind == "solve" else "sensitivities"
            axes.set(title=title if kind == "solve" else "", xlabel=f"error in the {what}")
            axes.grid(alpha=0.3)
        row[0].set_ylabel("µs a member, on one core")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(PICTURE, dpi=90)
    print(f"Drew docs/{PICTURE.name}.")
