"""Studies for mixed-effects fits: theophylline's model, and a stiff target-mediated one."""

import numpy as np
from scipy.integrate import solve_ivp

THEOPHYLLINE = {
    "model": {
        "states": {"gut": 0, "central": 0},
        "parameters": {"ka": 1.5, "cl": 2.7, "v": 30, "add": 0.7}
        | dict.fromkeys(("eta_ka", "eta_cl", "eta_v"), 0),
        "definitions": {"cp": "central/(v*exp(eta_v))"},
        "reactions": [
            {"equation": "gut -> central", "rate": "ka*exp(eta_ka)*gut"},
            {"equation": "central ->", "rate": "cl*exp(eta_cl)*cp"},
        ],
    },
    "population": {
        "random": {"eta_ka": 0.6, "eta_cl": 0.3, "eta_v": 0.1},
        "observation": {"mean": "cp", "sd": "add"},
    },
    "analysis": {"kind": "population_fit"},
}

TRUTH = {"cl": 0.2, "v": 3.0, "q": 0.5, "vp": 2.5, "r0": 20.0, "kint": 0.5, "prop": 0.15}
VARIANCES = {"eta_cl": 0.09, "eta_v": 0.04, "eta_r0": 0.09}
BINDING = {"kon": 50.0, "koff": 10.0, "kdeg": 0.2}
"""In days, litres and nanomoles. Binding is up to 50,000 times as fast as elimination."""
DOSES, TIMES = (300, 1000, 3000), [0.04, 0.25, 1, 2, 4, 7, 14, 21, 28, 42]
STARTS = {"cl": 0.3, "v": 4.0, "q": 0.3, "vp": 4.0, "r0": 14.0, "kint": 0.7, "prop": 0.3}


def target_mediated(subjects, seed=0):
    """A job that fits an antibody's total level, to data that SciPy simulated."""
    rng, rows = np.random.default_rng(seed), []
    for subject in range(subjects):
        eta = rng.normal(size=3) * np.sqrt([*VARIANCES.values()])
        dose = DOSES[subject % len(DOSES)]
        seen = _levels(dose, eta) * (1 + TRUTH["prop"] * rng.normal(size=len(TIMES)))
        rows.append({"ID": subject + 1, "TIME": 0, "AMT": dose, "DV": None})
        rows += [{"ID": subject + 1, "TIME": t, "DV": y} for t, y in zip(TIMES, seen, strict=True)]
    model = {
        "states": {"central": 0, "tissue": 0, "target": "R0", "bound": 0},
        "parameters": STARTS | BINDING | dict.fromkeys(VARIANCES, 0),
        "definitions": {
            "V": "v*exp(eta_v)",
            "R0": "r0*exp(eta_r0)",
            "free": "central/V",
            "binding": "kon*free*target - koff*bound",
            "flow": "q*(free - tissue/vp)",
        },
        "equations": {
            "central": "-cl*exp(eta_cl)*free - flow - V*binding",
            "tissue": "flow",
            "target": "kdeg*(R0 - target) - binding",
            "bound": "binding - kint*bound",
        },
    }
    return {
        "model": model,
        "records": {"rows": rows},
        "population": {
            "random": dict.fromkeys(VARIANCES, 0.2),
            "observation": {"mean": "free + bound", "sd": "prop*(free + bound)"},
        },
        "analysis": {"kind": "population_fit", "wrt": [*STARTS]},
    }


def _levels(dose, eta):
    cl, v, r0 = np.exp(eta) * [TRUTH[name] for name in ("cl", "v", "r0")]
    (kon, koff, kdeg), (q, vp, kint) = BINDING.values(), (TRUTH[n] for n in ("q", "vp", "kint"))

    def rates(_, y):
        free, tissue, target, bound = y
        binding, flow = kon * free * target - koff * bound, q * (free - tissue / vp)
        drug = -(cl * free + flow) / v - binding
        return drug, flow, kdeg * (r0 - target) - binding, binding - kint * bound

    y = solve_ivp(
        rates, (0, TIMES[-1]), [dose / v, 0, r0, 0], "LSODA", TIMES, rtol=1e-7, atol=1e-10
    ).y
    return y[0] + y[3]
