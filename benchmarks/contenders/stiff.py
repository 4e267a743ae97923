"""Solvers of a stiff example, each as a function of the job and the kind.

They give [member, state] or [member, state, wrt], and take the absolute tolerance as a share of
the relative one.
"""

import contextlib
import itertools
import shutil
import tempfile
from functools import partial

import numpy as np

import sensemble

from ..stiff_set import rates_of, wrt_of

SHARES = (1e-3, 1e-6)


def ours(job, kind, method="auto", shares=SHARES):
    def solve(share, tolerance, members):
        ensemble = {"columns": list(job["model"]["parameters"]), "tensor": members}
        solver = {"method": method, "rtol": tolerance, "atol": share * tolerance}
        analysis = job["analysis"] if kind == "jacobian" else {}
        result = sensemble.run(job | {"ensemble": ensemble, "analysis": analysis, "solver": solver})
        return result["y" if kind == "solve" else "jacobian"][:, 0]

    for share in shares:
        yield f"method {method}, atol {share:g} of rtol", partial(partial, solve, share)


def cvodes(job, kind, shares=SHARES, linear_solvers=("qr", "csparse")):
    """Through CasADi's `map`, with the model compiled to C where there is a compiler."""
    import casadi

    model = job["model"]
    names, start = list(model["parameters"]), list(model["states"].values())
    y, p = casadi.SX.sym("y", len(start)), casadi.SX.sym("p", len(names))
    rates = casadi.vertcat(*rates_of(model)(casadi.vertsplit(y), casadi.vertsplit(p)))
    chosen = [names.index(name) for name in wrt_of(job)]

    def prepare(*settings):
        # CasADi writes its C files to the working folder.
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            return build(*settings)

    def build(share, linear_solver, tolerance):
        options = {"reltol": tolerance, "abstol": share * tolerance, "max_num_steps": 50_000}
        options |= {"linear_solver": linear_solver, "disable_internal_warnings": True}
        options |= {"show_eval_warnings": False}
        if shutil.which("gcc"):
            flags = {"flags": ["-O2"], "cleanup": False}
            options |= {"jit": True, "compiler": "shell", "jit_options": flags}
            options |= {"jit_cleanup": False}
        dae = {"x": y, "p": p, "ode": rates}
        integrator = casadi.integrator("solve", "cvodes", dae, 0, job["time"]["end"], options)
        given = casadi.MX.sym("p", len(names))
        found = integrator(x0=start, p=given)["xf"]
        if kind == "jacobian":
            found = casadi.jtimes(found, given, casadi.DM(np.eye(len(names))[:, chosen]))
        member = casadi.Function("member", [given], [casadi.vec(casadi.densify(found).T)])

        def solve(members):
            try:
                answers = member.map(len(members))(members.T).full().T
            except RuntimeError:
                return np.nan
            return answers if kind == "solve" else answers.reshape(len(members), len(start), -1)

        return solve

    for share, linear_solver in itertools.product(shares, linear_solvers):
        yield f"{linear_solver}, atol {share:g} of rtol", partial(prepare, share, linear_solver)


def pydiffsol_robertson(job, kind):
    import pydiffsol

    source = """
        in_i { k1 = 0.04, k2 = 10000, k3 = 30000000 }
        u_i { a = 1, b = 0, c = 0 }
        F_i { k2*b*c - k1*a, k1*a - k2*b*c - k3*b*b, k3*b*b }
    """
    ode, end = pydiffsol.Ode(source), np.array([float(job["time"]["end"])])

    def solve(method, share, tolerance, members):
        ode.ode_solver, ode.rtol, ode.atol = method, tolerance, share * tolerance
        try:
            if kind == "solve":
                return np.array([ode.solve_dense(row, end).ys[:, 0] for row in members])
            columns = [ode.solve_fwd_sens(row, end).sens for row in members]
        except RuntimeError:
            return np.nan
        return np.array(columns)[..., 0].transpose(0, 2, 1)

    for name, share in itertools.product(("bdf", "esdirk34"), SHARES):
        prepare = partial(partial, solve, getattr(pydiffsol, name), share)
        yield f"{name}, atol {share:g} of rtol", prepare


def diffrax_kvaerno(job, kind):
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    rates, start = rates_of(job["model"]), np.array(list(job["model"]["states"].values()), float)

    def ensemble(solver):
        def final_state(parameters, rtol, atol):
            return diffrax.diffeqsolve(
                diffrax.ODETerm(lambda _, y, p: jnp.stack(rates(y, p))),
                solver,
                0.0,
                job["time"]["end"],
                None,
                jnp.asarray(start),
                parameters,
                stepsize_controller=diffrax.PIDController(rtol, atol, pcoeff=0.3, icoeff=0.4),
                adjoint=diffrax.ForwardMode(),
                max_steps=10_000,
                throw=False,
            ).ys[0]

        member = final_state if kind == "solve" else jax.jacfwd(final_state)
        solve = jax.jit(jax.vmap(member, (0, None, None)))
        return lambda share, rtol, members: np.asarray(solve(members, rtol, share * rtol))

    for solver in (diffrax.Kvaerno4, diffrax.Kvaerno5):
        solve = ensemble(solver())
        for share in SHARES:
            yield f"{solver.__name__}, atol {share:g} of rtol", partial(partial, solve, share)
