"""Noise, algebraic equations, delays and steady states, each against the tool made for it."""

import contextlib
import itertools
import tempfile
import warnings
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import sensemble

from .contest import HEAD, Contender, Contest, Entry, medians_of
from .stiff import members as robertson_members
from .stiff_set import by_scipy, load

TOLERANCES = 10 ** np.arange(-2.5, -11, -0.25)
PATHS, STEP = 100_000, 0.01


def ours(job, columns, atols=(1,)):
    def solve(share, tolerance, members):
        solver = {"rtol": tolerance, "atol": share * tolerance}
        ensemble = {"columns": columns, "tensor": members}
        return sensemble.run(job | {"ensemble": ensemble, "solver": solver})["y"][:, -1]

    return [(f"atol {share:g} rtol", partial(partial, partial(solve, share))) for share in atols]


def relative(found, wanted):
    return np.max(np.abs(found / wanted - 1))


def noise(name, model, drift, diffusion, mean_slope):
    """Both take Euler's steps of one length. The error is that of the mean of the first slope."""
    start, parameters = (
        jnp.array([*model[part].values()], float) for part in ("states", "parameters")
    )
    sources, last = diffusion(start, parameters).shape[1], [*model["states"]][-1]

    def own(members):
        job = {"model": model, "time": {"end": 1}, "ensemble": {"replicates": len(members)}}
        job["analysis"] = {"kind": "gradient", "loss": {"final": last}}
        return sensemble.run(job | {"solver": {"method": "euler", "step": STEP}})["gradient"]

    def peer(chunk):
        def final(p, key):
            path = diffrax.UnsafeBrownianPath((sources,), key)
            terms = diffrax.MultiTerm(
                diffrax.ODETerm(lambda _, y, p: drift(y, p)),
                diffrax.ControlTerm(lambda _, y, p: diffusion(y, p), path),
            )
            options = {"adjoint": diffrax.ForwardMode(), "throw": False}
            return diffrax.diffeqsolve(terms, diffrax.Euler(), 0, 1, STEP, start, p, **options).ys[
                0, -1
            ]

        def member(number):
            return jax.jacfwd(final)(parameters, jax.random.key(number))

        compiled = jax.jit(lambda members: jax.lax.map(member, members, batch_size=chunk))
        return lambda members: np.asarray(compiled(members))

    def entry(solver, label, solve):
        error = abs(solve(members := np.arange(PATHS))[:, 0].mean() / mean_slope - 1)
        return Entry(Contender(solver, [], members), label, STEP, error, solve)

    peers = [entry("Diffrax", f"Euler, chunks of {n}", peer(n)) for n in (250, 1000, 5000)]
    entries = [entry("Sensemble", "euler", own), min(peers, key=Entry.microseconds)]
    Contest.show(name, entries, medians_of(entries))


def geometric():
    model = {"states": {"y": 1}, "parameters": {"mu": 0.5, "sigma": 0.3}}
    model |= {"equations": {"y": "mu*y"}, "noise": {"y": "sigma*y"}}
    parts = (lambda y, p: p[0] * y), (lambda y, p: p[1] * y[:, None])
    noise("Geometric Brownian gradient", model, *parts, np.exp(0.5))


def langevin():
    """Transcription, translation and two decays."""
    flows = {"a": "k", "b": "g*m", "c": "r*m", "d": "h*p"}
    roots = {name: f"sqrt(abs({flow}))" for name, flow in flows.items()}
    model = {
        "states": {"m": 50, "p": 100},
        "parameters": {"k": 100, "g": 1, "r": 5, "h": 2},
        "equations": {"m": "k - g*m", "p": "r*m - h*p"},
        "noise": {
            "m": {"a": roots["a"], "b": f"-{roots['b']}"},
            "p": {"c": roots["c"], "d": f"-{roots['d']}"},
        },
    }
    changes = jnp.array([[1.0, -1, 0, 0], [0, 0, 1, -1]])

    def rates(y, p):
        return p * jnp.stack([1, y[0], y[0], y[1]])

    parts = (
        (lambda y, p: changes @ rates(y, p)),
        (lambda y, p: changes * jnp.sqrt(abs(rates(y, p)))),
    )
    noise("Chemical Langevin gradient", model, *parts, 2.5 * (1 - np.exp(-1)) ** 2)


def robertson():
    import casadi

    plain, checked = load("robertson"), robertson_members(16)
    end, model = (
        plain["time"]["end"],
        {part: plain["model"][part] for part in ("states", "parameters")},
    )
    model["equations"] = {"A": "k2*B*C - k1*A", "B": "k1*A - k2*B*C - k3*B^2"}
    model["algebraic"] = {"C": "A + B + C - 1"}

    def idas(share, tolerance):
        x, z, k = (casadi.SX.sym(name, size) for name, size in (("x", 2), ("z", 1), ("k", 3)))
        net = k[0] * x[0] - k[1] * x[1] * z
        system = {"x": x, "z": z, "p": k, "alg": x[0] + x[1] + z - 1}
        system["ode"] = casadi.vertcat(-net, net - k[2] * x[1] ** 2)
        options = {"reltol": tolerance, "abstol": share * tolerance, "max_num_steps": 10**5}
        solver = casadi.integrator(
            "robertson", "idas", system, 0, end, options | {"disable_internal_warnings": True}
        )

        def solve(members):
            try:
                found = solver.map(len(members))(x0=[1, 0], z0=0, p=members.T)
            except RuntimeError:
                return np.nan
            return np.vstack([found["xf"], found["zf"]]).T

        return solve

    wanted = np.array([by_scipy(plain, row, 1e-9)[0] for row in checked]).reshape(
        len(checked), -1, 3
    )[:, -1]
    shares, job = (1e-3, 1e-6), {"model": model, "time": {"end": end}}
    peers = [(f"atol {share:g} rtol", partial(idas, share)) for share in shares]
    Contest("Robertson as a DAE", checked, partial(relative, wanted=wanted), 1e-5, TOLERANCES).run(
        [
            Contender(
                "Sensemble", ours(job, [*model["parameters"]], shares), robertson_members(16384)
            ),
            Contender("IDAS", peers, robertson_members(256)),
        ]
    )


def mackey_glass(lag=17, intervals=12):
    import jitcdde
    import symengine

    def rate(y, old, beta):
        return beta * old / (1 + old**10) - 0.1 * y

    def by_steps(beta):
        """Each interval is an ordinary equation, forced by the one before."""
        before, y = lambda _: [0.9], [0.9]
        for _ in range(intervals):
            found = solve_ivp(
                lambda t, y, before=before: rate(y, before(t)[0], beta),
                (0, lag), y, "DOP853", dense_output=True, rtol=1e-12, atol=1e-12, max_step=0.5,
            )  # fmt: skip
            before, y = found.sol, found.y[:, -1]
        return y

    beta = symengine.Symbol("beta")
    field = [rate(jitcdde.y(0), jitcdde.y(0, jitcdde.t - lag), beta)]
    peer = jitcdde.jitcdde(field, control_pars=[beta], max_delay=lag, verbose=False)
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):  # It runs setuptools.
        peer.compile_C()

    def by_jitcdde(propagations, tolerance, members):
        found = []
        for row in members:
            peer.purge_past()
            peer.constant_past([0.9])
            peer.set_parameters(*row)
            peer.set_integration_parameters(rtol=tolerance, atol=tolerance)
            peer.step_on_discontinuities(propagations=propagations)
            found.append(peer.integrate(lag * intervals))
        return np.array(found)

    def members(count):
        return np.linspace(0.15, 0.25, count)[:, None]

    model = {"states": {"y": 0.9}, "parameters": {"beta": 0.2}}
    model |= {
        "definitions": {"old": f"delay(y, {lag})"},
        "equations": {"y": "beta*old/(1 + old^10) - 0.1*y"},
    }
    error = partial(relative, wanted=np.array([by_steps(*row) for row in members(16)]))
    peers = [(f"{n} kinks", partial(partial, partial(by_jitcdde, n))) for n in (1, 3)]
    Contest("Mackey-Glass", members(16), error, 1e-5, TOLERANCES).run(
        [
            Contender(
                "Sensemble",
                ours({"model": model, "time": {"end": lag * intervals}}, ["beta"]),
                members(8192),
            ),
            Contender("JiTCDDE", peers, members(64)),
        ]
    )


def cascade_sbml():
    """Three cycles of Goldbeter and Koshland, each of which drives the next."""
    import libsbml

    from tests.solvers.formats.sbml_models import adder

    document = libsbml.SBMLDocument(3, 2)
    add = adder(document.createModel())
    add("Compartment", Id="cell", Size=1, Constant=True)
    add("Parameter", Id="on0", Value=1, Constant=True)
    flags = {"Constant": False, "BoundaryCondition": False, "HasOnlySubstanceUnits": False}
    for tier, (source, target) in itertools.product((1, 2, 3), (("off", "on"), ("on", "off"))):
        first = float(source == "off")
        add(
            "Species", Id=f"{source}{tier}", Compartment="cell", InitialConcentration=first, **flags
        )
        reaction = add("Reaction", Id=f"to_{target}{tier}", Reversible=False)
        for side, name in (("Reactant", source), ("Product", target)):
            add(side, reaction, Species=f"{name}{tier}", Stoichiometry=1, Constant=True)
        law = f"{f'on{tier - 1}' if first else 0.5}*{source}{tier}/(0.3 + {source}{tier})"
        add("KineticLaw", reaction, Math=law)
    return libsbml.writeSBMLToString(document)


def dose_response():
    import roadrunner

    text, doses = cascade_sbml(), np.geomspace(0.01, 10, 4000)[:, None]
    wanted = doses
    for _ in range(3):
        b = 0.5 - wanted + 0.3 * (0.5 + wanted)
        wanted = 0.6 * wanted / (b + np.sqrt(b * b - 1.2 * (0.5 - wanted) * wanted))
    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
    peer = roadrunner.RoadRunner(text)
    peer.conservedMoietyAnalysis = True

    def by_roadrunner(is_fresh, tolerance, members):
        peer.reset()
        peer.steadyStateSolver.relative_tolerance = tolerance
        peer.steadyStateSolver.allow_presimulation = is_fresh
        found = []
        for (dose,) in members:
            if is_fresh:
                peer.reset()
            peer["on0"] = dose
            try:
                peer.steadyState()
            except RuntimeError:
                return np.nan
            found.append([peer["on3"]])
        return np.array(found)

    job = {"model": {"sbml_text": text}, "time": {"steady": True}, "outputs": ["on3"]}
    contest = Contest(
        "Dose and response",
        doses,
        partial(relative, wanted=wanted),
        1e-6,
        10.0 ** np.arange(-4, -15, -2),
    )
    ways = {"libroadrunner": True, "libroadrunner, from the last dose's state": False}
    peers = [
        Contender(name, [("Newton", partial(partial, partial(by_roadrunner, is_fresh)))], doses)
        for name, is_fresh in ways.items()
    ]
    contest.run([Contender("Sensemble", ours(job, ["on0"], [1e-3]), doses), *peers])


def main():
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    print(HEAD)
    for contest in (geometric, langevin, robertson, mackey_glass, dose_response):
        contest()
