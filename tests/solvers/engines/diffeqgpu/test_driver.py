"""Our Julia code against known answers, on stand-ins for its packages. This needs Julia alone."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.jobs import ROOT

JULIA = shutil.which(os.environ.get("PYTHON_JULIACALL_EXE", "julia"))
# The code is interpreted, so these are cases of few steps. Each has the number of its members that
# `vectorized_asolve` cannot take: those with jumps, the stiff ones, and one that is NaN.
CASES = {
    "core/gradient-beside-a-failed-member": 1,
    "core/save-times-per-member": 0,
    "equations/delayed-event": 1,
    "jumps/bounce": 2,
    "traps/bell-in-time-over-a-level": 1,
    "traps/denominator-crosses-harmlessly": 0,
    "traps/long-step-after-a-dose": 1,
    "traps/smooth-source-along-a-path": 0,
    "traps/three-roots-in-a-step": 1,
    "stiff/fast-relaxation": 1,
}


@pytest.mark.slow
@pytest.mark.skipif(not JULIA, reason="Julia is not on the path")
def test_cases_on_stand_ins():
    module = "tests.solvers.engines.diffeqgpu.on_stand_ins"
    code = f"import {module} as driver; driver.main({JULIA!r}, {list(CASES)!r})"
    run = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.splitlines() == [f"{path} {driven}" for path, driven in CASES.items()]
