"""Trust is earned on the card: a few short jobs there must agree with the CPU.

The outcome is kept in the cache folder, for as long as the card, its driver and our code stay
the same. An error may have a passing cause, such as a full card, so it is kept only for a while.
"""

import contextlib
import hashlib
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from .. import devices
from ..engines import DEFAULT_ENGINE, ENGINES
from ..engines.fused.targets.cuda import driver
from ..errors import KernelFaultError
from ..formats.atomic import atomic_file
from ..formats.disk_cache import code_version
from ..machine import cache_directory
from ..result import Result
from ..spec import Job

Runner = Callable[[Job], Result]
_MEMBERS = 300
_MODEL = {
    "states": {"gut": 0, "blood": 0.1},
    "parameters": {"ka": 1.2, "vmax": 0.8},
    "equations": {"gut": "-ka*gut", "blood": "ka*gut - vmax*atan(blood)*exp(-t/9)"},
    "doses": [{"state": "gut", "amount": 2, "at": 0.5}],
}
_WITH_A_ROOT = _MODEL | {"events": [{"when": "gut < 1.9", "set": {"blood": "blood + gut/4"}}]}
_LINKS = 22
"""With its derivatives, a chain of so many states is too large for a thread's registers."""
_CHAIN = {
    "states": {f"y{i}": 1 / (1 + i) for i in range(_LINKS)},
    "parameters": _MODEL["parameters"],
    "equations": {f"y{i}": f"ka*(y{i - 1} - y{i})" if i else "-vmax*y0" for i in range(_LINKS)},
}
_TOLERANCES = {"float32": 1e-5, "float64": 1e-9}
_SLACK = 300
"""Two solvers may differ by this many tolerances."""
_REFERENCE = {"engine": DEFAULT_ENGINE, "device": devices.HOST, "rtol": 1e-11, "atol": 1e-11}
_LEAST_SECONDS_KEPT, _DURATIONS_KEPT = 60, 20
"""So repeating a test that keeps raising takes at most a twentieth of the time."""


class _Outcome(BaseModel):
    fault: str | None
    until: float | None = None

    def holds(self) -> bool:
        return self.until is None or time.time() < self.until


_outcomes: dict[Path, _Outcome] = {}


def check(engine: str, device: str, run: Runner, is_brief: bool = False) -> str | None:
    """Run the test, and keep its outcome. Gives what went wrong, if anything did."""
    began = time.monotonic()
    try:
        jobs = itertools.islice(_jobs(engine, device), 1 if is_brief else None)
        outcome = _Outcome(fault=next(_disagreements(jobs, run), None))
    except Exception as error:
        fault = str(error).strip().partition("\n")[0] or type(error).__name__
        seconds = max(_LEAST_SECONDS_KEPT, _DURATIONS_KEPT * (time.monotonic() - began))
        would_crash_again = isinstance(error, KernelFaultError)
        outcome = _Outcome(fault=fault, until=None if would_crash_again else time.time() + seconds)
    if path := _path(engine, device):
        _outcomes[path] = outcome
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_file(path) as file:
                file.write(outcome.model_dump_json().encode())
    return outcome.fault


def distrust(engine: str, device: str, run: Runner | None = None) -> str | None:
    """Why `auto` must avoid the place. With `run`, a place that was never tested is tested now."""
    if not (path := _path(engine, device)):
        return None
    if path not in _outcomes or _outcomes[path].fault:  # Another process may have seen it pass.
        with contextlib.suppress(OSError, ValidationError):
            _outcomes[path] = _Outcome.model_validate_json(path.read_bytes())
    if (outcome := _outcomes.get(path)) and outcome.holds():
        fault = outcome.fault
    else:
        is_brief = not ENGINES[engine].compiles_quickly
        fault = check(engine, device, run, is_brief) if run else None
    return fault and f"it failed its self-test, which sensemble engines check repeats: {fault}"


def _path(engine: str, device: str) -> Path | None:
    """Only a place on an NVIDIA card has one."""
    cards = driver.cards() if devices.platform_of(device) == "gpu" else []
    if not (card := next((card for card in cards if card.device == device), None)):
        return None
    subject = f"{engine}, {ENGINES[engine].build()}, {code_version()}, {device}, {card}"
    return cache_directory() / "self-tests" / hashlib.sha256(subject.encode()).hexdigest()[:32]


def _disagreements(jobs: Iterator[dict[str, Any]], run: Runner) -> Iterator[str]:
    for job in jobs:
        solver, slack = job["solver"], _SLACK * job["solver"]["rtol"]
        found = run(Job.model_validate(job))
        wanted = run(Job.model_validate(job | {"solver": _REFERENCE}))
        for name in ("status", "y", "jacobian", "gradient"):
            if name in wanted:
                got, want = (devices.as_numpy(result[name]) for result in (found, wanted))
                if not np.allclose(got, want, slack, slack):
                    yield f"its {name} in {solver['dtype']} differs from the cpu's."


def _jobs(engine: str, device: str) -> Iterator[dict[str, Any]]:
    """Jacobians in single precision, and a stiff method's gradient across a root in double."""
    own, jacobian = ENGINES[engine], {"kind": "jacobian"}
    gradient = {"kind": "gradient", "mode": own.modes[-1], "loss": {"sum": "blood^2"}}
    kinds: list[tuple[Any, str, str, Any]] = [
        (model, "float32", "tsit5", jacobian) for model in (_MODEL, _CHAIN)
    ]
    if devices.platform_of(device) in ("cpu", "gpu"):
        kinds.append((_WITH_A_ROOT, "float64", own.stiff_methods[0], gradient))
    for model, dtype, method, analysis in kinds:
        solver = {"engine": engine, "device": device, "dtype": dtype, "method": method}
        yield {
            "model": model,
            "ensemble": {"values": {"ka": np.geomspace(0.2, 20, _MEMBERS)}},
            "time": {"save": [1, 4]},
            "analysis": analysis,
            "solver": solver | dict.fromkeys(("rtol", "atol"), _TOLERANCES[dtype]),
        }
