"""`python -m benchmarks.sbml_suite FOLDER [CASE ...]` runs cases of the SBML Test Suite.

It prints how many pass, are refused and are wrong, by feature. It exits with 1 if any is wrong.
"""

import csv
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import sensemble

UNSUPPORTED = {"FastReaction": "fast reactions", "fbc": "fbc"}
FEATURES = {
    "reactions": {"Reaction"},
    "compartments of changing size": {"NonConstantCompartment"},
    "boundary and constant species": {"BoundaryCondition", "ConstantSpecies"},
    "local parameters": {"LocalParameters"},
    "function definitions": {"FunctionDefinition"},
    "initial assignments": {"InitialAssignment"},
    "assignment and rate rules": {"AssignmentRule", "RateRule"},
    "stoichiometry by formula": {
        "StoichiometryMath",
        "AssignedConstantStoichiometry",
        "AssignedVariableStoichiometry",
    },
    "conversion factors": {"ConversionFactors"},
    "time, avogadro, rateOf": {"CSymbolTime", "CSymbolAvogadro", "CSymbolRateOf"},
    "events": {"EventNoDelay"},
    "event priorities": {"EventPriority"},
    "events with a delay": {"EventWithDelay"},
    "delay": {"CSymbolDelay"},
    "algebraic rules": {"AlgebraicRule"},
    "comp submodels": {"comp:Submodel"},
}


def fields_of(path):
    pairs = (line.partition(":") for line in path.read_text().splitlines())
    return {
        key.strip(): [w for w in map(str.strip, rest.split(",")) if w] for key, _, rest in pairs
    }


def tags_of(folder):
    return {tag for tags in fields_of(folder / f"{folder.name}-tags.txt").values() for tag in tags}


def known_form(job, output):
    """The settings also call a compartment or a parameter an amount."""
    try:
        sensemble.plan(job | {"outputs": [output]})
    except sensemble.JobError as refusal:
        if refusal.field != "outputs":
            raise
        return output.split("(")[-1].rstrip(")")
    return output


def judge(folder, **solver):
    """`passed`, `refused` or `wrong`, and the details."""
    settings = fields_of(folder / f"{folder.name}-settings.txt")
    start, duration, steps, absolute, relative = (
        float((settings[key] or [1])[0])
        for key in ("start", "duration", "steps", "absolute", "relative")
    )
    outputs = []
    for symbol in settings["variables"]:
        name = f"sbml.{symbol}" if symbol in ("t", "and", "or", "not") else symbol
        form = next((f for f in ("amount", "concentration") if symbol in settings[f]), None)
        outputs.append(f"{form}({name})" if form else name)
    job = {
        "model": {"sbml": next(folder.glob("*-sbml-l*.xml"))},
        "time": {"start": start, "end": start + duration, "save": {"count": int(steps) + 1}},
        "solver": {"rtol": 1e-10, "atol": min(1e-14, absolute * 1e-6), "max_steps": 10**7} | solver,
    }
    try:
        result = sensemble.run(job | {"outputs": [known_form(job, name) for name in outputs]})
    except sensemble.JobError as refusal:
        return "refused", refusal.reason
    with (folder / f"{folder.name}-results.csv").open() as file:
        wanted = np.array([row for row in csv.reader(file) if row][1:], float)[:, 1:]
    agrees = np.isclose(result["y"][0], wanted, relative, absolute, equal_nan=True)
    if agrees.all():
        return "passed", ""
    row, column = np.argwhere(~agrees)[0]
    return "wrong", (
        f"{outputs[column]} at {result['t'][row]:g} is {result['y'][0, row, column]:.8g}, not"
        f" {wanted[row, column]:.8g}; status {result['status'][0]}"
    )


def main(root, *cases):
    folders = [Path(root, case) for case in cases] or sorted(Path(root).glob("[0-9]*"))
    counts = {name: Counter() for name in ("all supported", *FEATURES, *UNSUPPORTED.values())}
    with ProcessPoolExecutor() as pool:
        for folder, (verdict, details) in zip(folders, pool.map(judge, folders), strict=True):
            tags = tags_of(folder)
            beyond = [name for tag, name in UNSUPPORTED.items() if tag in tags]
            own = [name for name, marks in FEATURES.items() if marks & tags]
            for name in beyond or ["all supported", *own]:
                counts[name][verdict] += 1
            if verdict == "wrong" or (verdict == "refused" and not beyond):
                print(f"{folder.name} {verdict}: {details}", file=sys.stderr, flush=True)
    print("| cases with | passed | refused | wrong |\n|---|---|---|---|")
    for name, count in counts.items():
        print(f"| {name} | {count['passed']} | {count['refused']} | {count['wrong']} |")
    sys.exit(any(count["wrong"] for count in counts.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
