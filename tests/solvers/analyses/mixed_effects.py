"""FOCE and Laplace's approximation for a closed form, a subject at a time and by differences."""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm

from benchmarks.population_models import THEOPHYLLINE

TIMES = np.array([0.3, 0.8, 2, 4, 8, 14, 24])
TRUTH = {"ka": 1.5, "cl": 2.7, "v": 30, "add": 0.15, "prop": 0.12, "power": 0.75}
OMEGA = np.array([[0.25, 0, 0], [0, 0.09, 0.03], [0, 0.03, 0.04]])


def oral(theta, eta, subject):
    """The mean and the standard deviation."""
    ka, cl, v = (theta[name] * np.exp(x) for name, x in zip(("ka", "cl", "v"), eta, strict=True))
    k, t = cl * (subject["WT"] / 70) ** theta.get("power", 0) / v, subject["TIME"]
    mean = subject["AMT"] / v * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t))
    return mean, np.sqrt(theta["add"] ** 2 + (theta.get("prop", 0) * mean) ** 2)


def study(size, seed, omega=OMEGA, least=-np.inf):
    """Values below `least` are censored."""
    rng, subjects = np.random.default_rng(seed), []
    for eta in rng.multivariate_normal(np.zeros(3), omega, size):
        own = {"WT": rng.uniform(40, 120), "AMT": 320, "TIME": TIMES[rng.random(len(TIMES)) < 0.9]}
        seen = rng.normal(*oral(TRUTH, eta, own))
        subjects.append(own | {"DV": np.maximum(seen, least), "CENS": (seen < least) * 1})
    return subjects


def job_for(subjects, **analysis):
    rows = []
    for at, own in enumerate(subjects, 1):
        rows.append({"ID": at, "TIME": 0, "AMT": own["AMT"], "WT": own["WT"]})
        names = [name for name in ("TIME", "DV", "CENS", "LIMIT") if name in own]
        values = zip(*(own[name] for name in names), strict=True)
        rows += [{"ID": at, **dict(zip(names, row, strict=True))} for row in values]
    model = THEOPHYLLINE["model"]
    flows = [model["reactions"][0], {"equation": "central ->", "rate": "CL*cp"}]
    starts = {"ka": 1, "cl": 2, "v": 40, "add": 0.4, "prop": 0.2, "power": 0, "WT": 70}
    return {
        "model": model
        | {"parameters": model["parameters"] | starts, "reactions": flows}
        | {"definitions": model["definitions"] | {"CL": "cl*exp(eta_cl)*(WT/70)^power"}},
        "records": {"rows": rows},
        "population": {
            "random": dict.fromkeys(("eta_ka", "eta_cl", "eta_v"), 0.1),
            "blocks": [["eta_cl", "eta_v"]],
            "observation": {"mean": "cp", "sd": "sqrt(add^2 + (prop*cp)^2)"},
        },
        "analysis": {"kind": "population_fit"} | analysis,
    }


def deviance(theta, eta, subject):
    mean, sd = oral(theta, eta, subject)
    z, side = (subject["DV"] - mean) / sd, subject.get("CENS", 0)
    terms = np.log(sd**2) + z**2
    if np.any(side):
        beyond = norm.cdf(side * (subject["LIMIT"] - mean) / sd) if "LIMIT" in subject else 0
        terms[side != 0] = -2 * np.log((norm.cdf(side * z) - beyond)[side != 0])
    return terms.sum()


def derivatives(function, x, h=1e-3):
    """The gradient and the Hessian."""
    steps = np.diag(h * np.ones(len(x)))
    near, far = ([function(x + n * a) - function(x - n * a) for a in steps] for n in (0.5, 1))
    hessian = np.zeros(steps.shape)
    for i, j in zip(*np.triu_indices(len(x)), strict=True):
        corners = (
            p * q * function(x + p * steps[i] + q * steps[j]) for p in (1, -1) for q in (1, -1)
        )
        hessian[i, j] = hessian[j, i] = sum(corners) / (4 * steps[i, i] * steps[j, j])
    return (8 * np.array(near) - far) / (6 * steps.diagonal()), hessian


def share(theta, omega, subject, laplace=False, start=None):
    """The subject's share of the objective, and its mode. From a `start`, Newton will do."""
    precision = np.linalg.inv(omega)

    def joint(eta):
        return deviance(theta, eta, subject) + eta @ precision @ eta

    eta = minimize(joint, np.zeros(3), method="SLSQP").x if start is None else start
    for _ in range(2):
        gradient, hessian = derivatives(joint, eta)
        eta = eta - np.linalg.solve(hessian, gradient)
    if laplace:
        curvature = derivatives(joint, eta)[1] / 2
    else:
        a, c = slopes(theta, eta, subject) / oral(theta, eta, subject)[1]
        curvature = precision + a @ a.T + 2 * c @ c.T
    return joint(eta) + np.log(np.linalg.det(omega @ curvature)), eta


def slopes(theta, eta, subject):
    """[mean or sd, random effect, time]"""
    found = [oral(theta, eta + 1e-30j * by, subject) for by in np.eye(3)]
    return np.imag(found).swapaxes(0, 1) * 1e30
