"""Boehm's problem against pyPESTO with AMICI and fides: all nine profiles, and 200 starts.

Times are CPU time. `SENSEMBLE_PETAB_PROBLEMS` names the folder of the problems.
"""

import logging
import time
import warnings

import numpy as np

import sensemble
from sensemble_solvers.machine import cache_directory

from .biology import FOLDER, path_of

NAME, BEST, STARTS = "Boehm_JProteomeRes2014", 138.222, 200
TOLERANCES = {"rtol": 1e-7, "atol": 1e-12}
"""Those of a fit by default. The peer gets the same."""


def timed(function, *args, **options):
    began = time.process_time()
    return function(*args, **options), time.process_time() - began


def peer_problem():
    import amici.sim.sundials  # noqa: F401  A model that is already built needs it loaded.
    from pypesto.petab import PetabImporter

    folder = str(cache_directory() / "amici" / NAME)
    importer = PetabImporter.from_yaml(str(path_of(NAME)), output_folder=folder, model_name=NAME)
    problem = importer.create_problem()
    problem.objective.amici_solver.set_relative_tolerance(TOLERANCES["rtol"])
    problem.objective.amici_solver.set_absolute_tolerance(TOLERANCES["atol"])
    return problem


def peer_fit(problem, starts):
    from pypesto import optimize

    problem.set_x_guesses([problem.get_full_vector(start) for start in starts])
    optimizer = optimize.FidesOptimizer(verbose=logging.ERROR)
    return optimize.minimize(problem, optimizer, len(starts), progress_bar=False), optimizer


def peer_intervals(problem, start):
    """With pyPESTO's default steps, which stop at the 95% threshold."""
    from pypesto import profile

    result, optimizer = peer_fit(problem, [start])
    profile.parameter_profile(problem, result, optimizer, progress_bar=False)
    ratio, found = profile.chi2_quantile_to_ratio(0.95), result.profile_result.list[0]
    return np.array(
        [
            profile.calculate_approximate_ci(found[at].x_path[at], found[at].ratio_path, ratio)
            for at in problem.x_free_indices
        ]
    )


def profiles(problem, peer):
    """Each side fits from the nominal values, and then profiles."""
    job = {"petab": str(path_of(NAME)), "analysis": {"kind": "profile"}, "solver": TOLERANCES}
    runs = [timed(sensemble.run, job) for _ in range(4)]
    ours, seconds = min(runs[1:], key=lambda run: run[1])
    theirs, peer_seconds = timed(peer_intervals, peer, problem.nominal)
    print("| parameter | Sensemble | pyPESTO |\n|---|---|---|")
    for name, *pairs in zip(problem.parameter_ids, ours["interval"], theirs, strict=True):
        print(f"| {name} |", *(f"{low:.3f} to {high:.3f} |" for low, high in pairs))
    print(f"\nProfiles: {seconds:.2f} s, or {runs[0][1]:.1f} s the first time.", end=" ")
    print(f"pyPESTO: {peer_seconds:.1f} s, {peer_seconds / seconds:.0f} times as long.", flush=True)


def starts(problem, peer):
    pairs = zip(problem.parameter_ids, problem.bounds, strict=True)
    sample = {"size": STARTS, "distributions": {name: {"uniform": ends} for name, ends in pairs}}
    job = {"petab": str(path_of(NAME)), "ensemble": {"sample": sample}, "analysis": {"kind": "fit"}}
    ours, seconds = timed(sensemble.run, job)
    (theirs, _), peer_seconds = timed(peer_fit, peer, ours["members"])
    for name, losses, spent in (
        ("Sensemble", ours["loss"], seconds),
        ("fides", theirs.optimize_result.fval, peer_seconds),
    ):
        reached = np.count_nonzero(np.array(losses) < BEST + 0.01)
        print(f"{name}: {reached} of {STARTS} starts reach the optimum, in {spent:.1f} s.")


def main():
    if not FOLDER.is_dir():
        print("SENSEMBLE_PETAB_PROBLEMS names no folder, so the profiles benchmark is left out.")
        return
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    problem, peer = sensemble.load_petab(path_of(NAME)), peer_problem()
    assert [peer.x_names[at] for at in peer.x_free_indices] == list(problem.parameter_ids)
    profiles(problem, peer)
    starts(problem, peer)
