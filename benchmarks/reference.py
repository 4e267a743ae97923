"""The answers that errors are measured against, from SciPy alone."""

import numpy as np
from scipy.integrate import solve_ivp

_COMPLEX_STEP = 1e-30


def reference(model, members, kind):
    """[member, state] for `solve`; [member, state, parameter] for `jacobian`."""
    if kind == "solve":
        return np.array([_final_state(model, row) for row in members])
    nudges = 1j * _COMPLEX_STEP * np.eye(members.shape[1])
    columns = [[_final_state(model, row + nudge).imag for nudge in nudges] for row in members]
    return np.array(columns).transpose(0, 2, 1) / _COMPLEX_STEP


def error(found, wanted):
    """The worst entry of the worst member: absolute below 1 and relative above."""
    return float(np.max(np.abs(found - wanted) / np.maximum(1, np.abs(wanted))))


def _final_state(model, parameters):
    start = np.array(list(model.states.values()), parameters.dtype)
    return solve_ivp(
        lambda _, y: model.rates(y, parameters, np),
        (0, model.end),
        start,
        method="DOP853",
        rtol=1e-13,
        atol=1e-13,
    ).y[:, -1]
