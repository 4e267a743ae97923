"""Timing every engine on every device, for the router."""

from collections.abc import Iterator
from typing import Any

import sensemble
from sensemble_solvers import devices
from sensemble_solvers.engines import ENGINES

_LONG_ENOUGH_SECONDS = 0.1
_MOST_MEMBERS = 1 << 22
_TIMED_RUNS = 4
_LORENZ = {
    "states": {"x": 1, "y": 0, "z": 0},
    "parameters": {"sigma": 10, "rho": 28, "beta": "8/3"},
    "equations": {"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"},
}


def calibrate() -> Iterator[str]:
    """The router learns from these jobs as from any others."""
    for name, engine in ENGINES.items():
        for device in engine.describe().devices:
            dtype = "float64" if devices.platform_of(device) in ("cpu", "gpu") else "float32"
            solver, members = {"engine": name, "device": device, "dtype": dtype}, 256
            while _seconds(solver, members) < _LONG_ENOUGH_SECONDS and members < _MOST_MEMBERS:
                members *= 4
            seconds = min(_seconds(solver, members) for _ in range(_TIMED_RUNS))
            yield f"{name} on {device}: {members / seconds:,.0f} Lorenz Jacobians a second"


def _seconds(solver: dict[str, Any], members: int) -> float:
    ensemble = {"grid": {"rho": {"linspace": [0, 21, members]}}}
    job = {"model": _LORENZ, "ensemble": ensemble, "time": {"end": 2}, "solver": solver}
    return sensemble.run(job | {"analysis": {"kind": "jacobian"}}).timings.solve
