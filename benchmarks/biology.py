"""Published PEtab problems: solves against libroadrunner, and gradients against AMICI.

`SENSEMBLE_PETAB_PROBLEMS` names a folder with the problems of the PEtab benchmark collection.
"""

import logging
import os
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import sensemble
from sensemble_solvers.machine import cache_directory

from .contest import HEAD, Contender, Contest

NAMES = ("Boehm_JProteomeRes2014", "Zheng_PNAS2012", "Bachmann_MSB2011")
FOLDER = Path(os.environ.get("SENSEMBLE_PETAB_PROBLEMS", "../shared/data/petab-problems"))
TOLERANCES = 10 ** np.arange(-3, -11, -0.5)
SHARE = 1e-4
"""Of the relative tolerance, for the absolute one."""
_SECONDS_TO_WARM_UP = 5
"""A narrower kernel is compiled once idle lanes have cost as much."""
VECTORS, COPIES = 8, 32
"""AMICI takes seconds for each reference, so a batch holds the same vectors many times."""


def path_of(name):
    return FOLDER / name / f"{name}.yaml"


def solves(name, petab_problem):
    """The model under the condition with most measurements, saved at 20 times."""
    import roadrunner

    text, rows = petab_problem.model.to_sbml_str(), petab_problem.measurement_df
    runner, end = roadrunner.RoadRunner(text), float(rows["time"].max())
    condition = petab_problem.condition_df.loc[rows["simulationConditionId"].mode()[0]]
    values = dict(petab_problem.parameter_df["nominalValue"])
    values |= {target: values.get(value, value) for target, value in condition.items()}
    columns = [each for each in runner.model.getGlobalParameterIds() if each in values]
    species = runner.model.getFloatingSpeciesIds()
    runner.timeCourseSelections = [f"[{each}]" for each in species]
    runner.integrator.maximum_num_steps = 10**6
    job = {"model": {"sbml_text": text}, "time": {"end": end, "save": {"count": 20}}}
    job["outputs"] = [f"concentration({each})" for each in species]

    def ours(tolerance, members):
        solver = {"rtol": tolerance, "atol": SHARE * tolerance}
        ensemble = {"columns": columns, "tensor": members}
        return sensemble.run(job | {"ensemble": ensemble, "solver": solver})["y"]

    # Setting `init(k)` would recompile the model, so first values come from our side, untimed.
    def starts(members):
        first = job | {"time": {"end": 0}, "outputs": [f"amount({each})" for each in species]}
        return sensemble.run(first | {"ensemble": {"columns": columns, "tensor": members}})["y"][
            :, 0
        ]

    places = np.array([runner.model.getGlobalParameterIds().index(c) for c in columns], np.int32)

    def peer(tolerance, members):
        runner.integrator.relative_tolerance = tolerance
        runner.integrator.absolute_tolerance = SHARE * tolerance
        found = []
        for row in members:
            runner.reset()
            runner.model.setGlobalParameterValues(places, row)
            runner.model.setFloatingSpeciesAmounts(known[row.tobytes()])
            found.append(np.array(runner.simulate(0, end, 20)))
        return np.array(found)

    spread = np.random.default_rng(0).normal(0, 0.1, (2048, len(columns)))
    members = np.array([float(values[each]) for each in columns]) * np.exp(spread)
    known = dict(zip(map(np.ndarray.tobytes, members), starts(members), strict=True))
    wanted, label = peer(1e-12, members), f"{name.partition('_')[0]} solve"
    floor = 1e-6 * abs(wanted).max()

    def error(found, wanted):
        return np.max(abs(found - wanted) / (abs(wanted).max(axis=1, keepdims=True) + floor))

    Contest.over(label, members, wanted, error, 1e-5, TOLERANCES, few=16).run(
        [
            Contender("Sensemble", [("method auto", partial(partial, ours))], members),
            Contender("libroadrunner", [("CVODE", partial(partial, peer))], members[:128]),
        ]
    )


class Timed:
    """AMICI's own count of its time in C++, which leaves out its Python layer for PEtab."""

    def __init__(self, function):
        self.function, self.seconds = function, None

    def __call__(self, members):
        found, self.seconds = self.function(members)
        return found


def gradients(name, petab_problem):
    from amici.importers.petab.v1 import import_petab_problem
    from amici.sim.sundials import SensitivityMethod, SensitivityOrder
    from amici.sim.sundials.petab.v1 import simulate_petab

    began, output = time.perf_counter(), cache_directory() / "amici" / name
    was_built = output.is_dir()
    model = import_petab_problem(petab_problem, output, model_name=name, verbose=False)
    built = "" if was_built else f"AMICI built {name} in {time.perf_counter() - began:.0f} s."
    problem = sensemble.load_petab(path_of(name))

    def ours(tolerance, at_once=False):
        solver = {"rtol": tolerance, "atol": SHARE * tolerance}
        own = sensemble.load_petab(path_of(name), solver=solver)
        if at_once:
            return lambda members: np.column_stack(own.objective(members))
        return lambda members: np.array([np.append(*own.objective(row)) for row in members])

    def peer(method, tolerance, members):
        solver, rows, seconds = model.create_solver(), [], 0
        solver.set_relative_tolerance(tolerance)
        solver.set_absolute_tolerance(SHARE * tolerance)
        solver.set_max_steps(10**5)
        solver.set_sensitivity_order(SensitivityOrder.first)
        solver.set_sensitivity_method(method)
        for row in members:
            found = simulate_petab(
                petab_problem,
                amici_model=model,
                solver=solver,
                problem_parameters=dict(zip(problem.parameter_ids, row, strict=True)),
                scaled_parameters=True,
                scaled_gradients=True,
            )
            slopes = found["sllh"] or {}
            rows.append([found["llh"], *(slopes.get(p, np.nan) for p in problem.parameter_ids)])
            seconds += sum(each.cpu_time_total for each in found["rdatas"]) / 1e3
        return -np.array(rows), seconds

    spread = np.random.default_rng(0).normal(0, 0.05, (VECTORS, len(problem.nominal)))
    members = problem.nominal + spread
    wanted = peer(SensitivityMethod.forward, 1e-10, members)[0]

    def error(found, wanted):
        """Of the loss, and of the gradient beside its largest entry."""
        misses = abs(found - wanted)
        return np.max(
            [misses[:, 0] / abs(wanted[:, 0]), misses[:, 1:].max(1) / abs(wanted[:, 1:]).max(1)]
        )

    modes = [
        (
            mode,
            lambda tolerance, mode=mode: Timed(
                partial(peer, getattr(SensitivityMethod, mode), tolerance)
            ),
        )
        for mode in ("forward", "adjoint")
    ]
    label, batch = f"{name.partition('_')[0]} gradient", np.tile(members, (COPIES, 1))
    alone, began = ours(1e-4), time.perf_counter()
    while time.perf_counter() - began < _SECONDS_TO_WARM_UP:
        alone(members)
    Contest.over(label, members, wanted, error, 1e-4, TOLERANCES, few=2).run(
        [
            Contender("Sensemble", [("one vector a call", ours)], members),
            Contender("Sensemble", [("256 vectors a call", partial(ours, at_once=True))], batch),
            Contender("AMICI", modes, members[:2]),
        ]
    )
    return built


def main():
    if not FOLDER.is_dir():
        print("SENSEMBLE_PETAB_PROBLEMS names no folder, so the biology benchmark is left out.")
        return
    import petab.v1

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(HEAD)
    remarks = []
    for name in NAMES:
        petab_problem = petab.v1.Problem.from_yaml(path_of(name))
        solves(name, petab_problem)
        remarks.append(gradients(name, petab_problem))
    print("", *remarks, sep="\n")
