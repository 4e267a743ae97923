"""Small smooth models, against Diffrax and heyoka."""

from functools import partial

import numpy as np

from sensemble_solvers.engines import ENGINES

from .contenders import diffrax, heyoka, ours
from .contest import HEAD, Contender, Contest
from .models import GOODWIN, LORENZ
from .reference import error, reference

MEMBERS = 2**15
TOLERANCES = 10 ** np.arange(-5, -12, -0.125)


def race(model, kind):
    solvers = {
        "Sensemble": ours.configurations,
        "Diffrax": diffrax.configurations,
        "heyoka": heyoka.configurations,
        "Sensemble, diffrax engine": partial(ours.configurations, engine="diffrax"),
    }
    if ENGINES["diffeqgpu"].describe().available:
        solvers["Sensemble, diffeqgpu engine"] = partial(ours.configurations, engine="diffeqgpu")
    members = model.members(MEMBERS)
    wanted = reference(model, members, kind)
    contest = Contest.over(f"{model.name} {kind}", members, wanted, error, 1e-7, TOLERANCES)
    contest.run(
        Contender(name, each(model, kind), members[:: 8 if "diffrax" in name.lower() else 1])
        for name, each in solvers.items()
    )


def main():
    print(HEAD)
    for model in (LORENZ, GOODWIN):
        for kind in ("solve", "jacobian"):
            race(model, kind)
