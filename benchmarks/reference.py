"""The answers that errors are measured against, from SciPy alone."""

from functools import partial

import numpy as np
from scipy.integrate import solve_ivp

_COMPLEX_STEP = 1e-30
_AT_ONCE = 512


def reference(model, members, kind):
    """[member, state] for `solve`; [member, state, parameter] for `jacobian`."""
    solve = partial(final_states, partial(_rates, model), [*model.states.values()], model.end)
    return solve(members) if kind == "solve" else complex_steps(solve, members)


def complex_steps(function, members):
    """The derivatives of a function of [member, parameter], with the parameter last."""
    nudges = 1j * _COMPLEX_STEP * np.eye(members.shape[1])
    return np.stack([function(members + by).imag for by in nudges], -1) / _COMPLEX_STEP


def final_states(rates, start, end, members):
    """[member, state]. `rates` takes states and parameters with the member last.

    Many members are solved as one system. Its error is a mean, which could hide a factor of 23.
    """

    def together(parameters):
        first = np.repeat(np.array(start, parameters.dtype)[:, None], parameters.shape[1], axis=1)
        found = solve_ivp(
            lambda _, y: np.ravel(rates(y.reshape(first.shape), parameters)),
            (0, end),
            first.ravel(),
            method="DOP853",
            rtol=1e-13,
            atol=1e-13,
        )
        return found.y[:, -1].reshape(first.shape).T

    return np.vstack(
        [together(part.T) for part in np.array_split(members, -(-len(members) // _AT_ONCE))]
    )


def error(found, wanted):
    """The worst entry of the worst member: absolute below 1 and relative above."""
    return float(np.max(np.abs(found - wanted) / np.maximum(1, np.abs(wanted))))


def _rates(model, y, parameters):
    return model.rates(y, parameters, np)
