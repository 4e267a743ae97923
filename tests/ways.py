"""The ways to differentiate a job, and closed forms to hold them to.

A test that takes `way` runs on `fused`, whose kernels compile quickly: forward among the quick
tests, and with the adjoint of `auto` and of the stiff method among the slow ones. The mark
`every_engine` adds the other engines, and `pytest --all-ways` runs every way for every test.
"""

from typing import NamedTuple

import numpy as np
import pytest

import sensemble
from tests.conformance import MODES
from tests.jobs import TIGHT

STIFF_METHODS = {"fused": "rodas5p", "diffrax": "kvaerno5", "diffeqgpu": "rodas5p"}


class Way(NamedTuple):
    engine: str
    mode: str
    method: str

    def run(self, model, save, values=None, wrt=None, outputs=None, start=0, **solver):
        """A Jacobian job's arrays. The adjoint gets a copy of each member for each entry of y."""
        job = {
            "model": model,
            "ensemble": values and {"values": values},
            "time": {"start": start, "save": save},
            "outputs": outputs,
            "solver": TIGHT | {"engine": self.engine, "method": self.method} | solver,
        }
        if self.mode == "forward":
            return sensemble.run(job | {"analysis": {"kind": "jacobian", "wrt": wrt}})
        members = len(next(iter(values.values()))) if values else 1
        shape = (len(save), len(outputs or model["states"]))
        copies, first = np.prod(shape), next(iter(model["parameters"]))
        values = values or {first: [model["parameters"][first]]}
        cotangent = np.tile(np.eye(copies).reshape(-1, *shape), (members, 1, 1))
        job["ensemble"] = {"values": {k: np.repeat(v, copies) for k, v in values.items()}}
        job["analysis"] = {"kind": "vjp", "mode": "adjoint", "wrt": wrt, "cotangent": cotangent}
        result = sensemble.run(job)
        found = {name: result[name][::copies] for name in result if name != "t"}
        jacobian = result["gradient"].reshape(members, *shape, -1)
        found["status"] = result["status"].reshape(members, -1).max(axis=1)
        return found | {"jacobian": np.where(np.isnan(found["y"])[..., None], np.nan, jacobian)}

    def check(self, model, save, exact, values=None, rtol=2e-6, atol=2e-7, status=0, **options):
        """`exact(t, **parameters)` gives the outputs, also for complex parameters."""
        found = self.run(model, save, values, list(model["parameters"]), **options)
        np.testing.assert_array_equal(found["status"], status)
        for member in range(len(found["y"])):
            own = model["parameters"] | {k: v[member] for k, v in (values or {}).items()}
            nudged = [own | {name: own[name] + 1e-30j} for name in own]
            wanted = np.array([[exact(t, **given) for given in nudged] for t in save], complex)
            wanted = wanted.reshape(len(save), len(own), -1).transpose(0, 2, 1)
            np.testing.assert_allclose(found["y"][member], wanted[..., 0].real, rtol, atol)
            slopes = np.where(np.isnan(wanted.real), np.nan, wanted.imag * 1e30)
            np.testing.assert_allclose(found["jacobian"][member], slopes, rtol, atol)
        return found


def ways(every_engine, all_ways):
    found = []
    for param in MODES:
        engine, mode = param.values
        methods = ["auto"] if every_engine else []
        if (engine, mode) == ("fused", "forward"):
            methods = ["auto"]
        if (engine, mode) == ("fused", "adjoint") or all_ways:
            methods = ["auto", STIFF_METHODS[engine]]
        if engine == "fused" and all_ways:
            methods += ["dop853", "taylor"]
        for way in (Way(engine, mode, method) for method in methods):
            is_quick = way == ("fused", "forward", "auto")
            marks = param.marks if is_quick else [*param.marks, pytest.mark.slow]
            found.append(pytest.param(way, marks=marks, id="-".join(way)))
    return found
