"""heyoka's batch mode, with its own variational equations for the Jacobian."""

from functools import partial

import heyoka
import numpy as np

BATCHES = (4, 8, 16, 32, 64)


def configurations(model, kind):
    states = heyoka.make_vars(*model.states)
    parameters = [heyoka.par[at] for at in range(len(model.parameters))]
    system = list(zip(states, model.rates(states, parameters, heyoka), strict=True))
    if kind == "jacobian":
        system = heyoka.var_ode_sys(system, heyoka.var_args.params)
    for batch in BATCHES:
        yield f"batches of {batch}", partial(_prepare, model, kind, system, batch)


def _prepare(model, kind, system, batch, tolerance):
    count = len(model.states)
    start = np.repeat(np.array([list(model.states.values())]).T, batch, axis=1)
    integrator = heyoka.taylor_adaptive_batch(system, start, tol=tolerance, fast_math=True)
    state, parameters, initial = integrator.state, integrator.pars, integrator.state.copy()

    def solve(members):
        batches = members.reshape(-1, batch, members.shape[1]).transpose(0, 2, 1)
        finals = np.empty((len(batches), *state.shape))
        for at, values in enumerate(batches):
            state[:], parameters[:] = initial, values
            integrator.set_time(0.0)
            integrator.propagate_until(model.end)
            finals[at] = state
        finals = finals.transpose(0, 2, 1).reshape(len(members), -1)
        return finals if kind == "solve" else finals[:, count:].reshape(len(members), count, -1)

    return solve
