"""Solves a family's members, and scores them."""

from collections import defaultdict

import numpy as np

import sensemble
from sensemble_solvers.devices import as_numpy

from . import jumping, kinds, smooth
from .family import CHUNK
from .measure import ATOL_PER_RTOL, Score, Truth

FAMILIES = {family.name: family for group in (jumping, smooth, kinds) for family in group.FAMILIES}
TOLERANCES = (1e-4, 1e-6, 1e-9)


def _run(truth, **fields):
    """With its arrays on the host, wherever it ran."""
    return {n: as_numpy(array) for n, array in sensemble.run(truth.members.job(**fields)).items()}


def _states(truth, solver):
    result, error = _run(truth, solver=solver), np.zeros_like(truth.exact)
    error[..., 0] = result["y"] - truth.exact[..., 0]
    return result, error


def _forward(truth, solver):
    result = _run(truth, solver=solver, analysis={"kind": "jacobian"})
    return result, np.concatenate([result["y"][..., None], result["jacobian"]], -1) - truth.exact


def _adjoint(truth, solver):
    """Each member's cotangent picks one row of its Jacobian, so that no error hides in a sum."""
    count, times, states, _ = truth.exact.shape
    rows = np.arange(count)
    picked = rows, rows % times, rows // times % states
    cotangent, error = np.zeros((count, times, states)), np.zeros_like(truth.exact)
    cotangent[picked] = 1
    analysis = {"kind": "vjp", "mode": "adjoint", "cotangent": cotangent}
    result = _run(truth, solver=solver, analysis=analysis)
    error[..., 0] = result["y"] - truth.exact[..., 0]
    error[(*picked, slice(1, None))] = result["gradient"] - truth.exact[picked][:, 1:]
    return result, error


KINDS = {"states": _states, "forward": _forward, "adjoint": _adjoint}


def sweep(family, counts, tolerances=TOLERANCES, seed=0, **solver):
    """A `Score` for each (kind, rtol). `counts` has each kind's number of members, and `solver`
    further fields of the job's."""
    scores = defaultdict(Score)
    for chunk, members in enumerate(family.members(max(counts.values()), seed)):
        whole = Truth(members)
        for kind, count in counts.items():
            if (left := count - chunk * CHUNK) <= 0 or (
                kind == "adjoint" and not family.has_adjoint
            ):
                continue
            truth = whole if left >= len(members) else Truth(members[:left])
            for rtol in tolerances:
                tolerance = {"rtol": rtol, "atol": rtol * ATOL_PER_RTOL}
                result, error = KINDS[kind](truth, solver | tolerance)
                truth.judge(scores[kind, rtol], rtol, error, result["status"], result["steps"])
    return dict(scores)
