"""A population whose measurements have a closed form: y = dose*exp(-k t), seen as y + a + error."""

import numpy as np

MODEL = {
    "states": {"y": 0},
    "parameters": {"k": 0.5, "a": 0, "b": 0, "s": 0.3},
    "equations": {"y": "-k*exp(b)*y"},
}
OBSERVATION = {"mean": "y + a", "sd": "s"}
TIMES = np.array([1.0, 2.0, 4.0])
SPREAD = 0.5
"""Of a measurement: the root of 0.16 + 0.3^2."""


def level(dose, times=TIMES):
    return dose * np.exp(-0.5 * times)


def study(doses, times=TIMES, **columns):
    """Rows with a DV from the model. Each of `columns` has a value for each subject."""
    rng, rows = np.random.default_rng(1), []
    for at, dose in enumerate(doses):
        own = {"ID": f"s{at}"} | {name: values[at] for name, values in columns.items()}
        seen = level(dose, times) + 0.4 * rng.normal() + 0.3 * rng.normal(size=len(times))
        rows.append(own | {"TIME": 0, "AMT": dose})
        rows += [own | {"TIME": t, "DV": dv} for t, dv in zip(times, seen, strict=True)]
    return rows


def population(rows, replicates=None, **analysis):
    job = {"model": MODEL, "records": {"rows": rows}, "analysis": analysis}
    job["population"] = {"random": {"a": 0.16}, "observation": OBSERVATION}
    return job | ({"ensemble": {"replicates": replicates}} if replicates else {})
