"""Robertson's reactions, against pydiffsol, CVODES and Diffrax."""

import numpy as np

from .contenders import stiff
from .contest import HEAD, Contender, Contest
from .stiff_set import by_scipy, load

TOLERANCES = 10 ** np.arange(-2.5, -10, -0.25)


def members(size):
    return np.column_stack([np.linspace(0.04, 0.08, size), np.full((size, 2), [1e4, 3e7])])


def main():
    print(HEAD)
    job, checked = load("robertson"), members(16)
    answers = zip(*(by_scipy(job, row, 1e-9) for row in checked), strict=True)
    for kind, wanted in zip(("solve", "jacobian"), answers, strict=True):

        def error(found, wanted=wanted):
            return np.max(np.abs(found / np.array(wanted) - 1))

        Contest(f"Robertson {kind}", checked, error, 1e-5, TOLERANCES).run(
            [
                Contender("Sensemble", stiff.ours(job, kind), members(16384)),
                Contender("pydiffsol", stiff.pydiffsol_robertson(job, kind), members(256)),
                Contender("CVODES", stiff.cvodes(job, kind), members(256)),
                Contender("Diffrax", stiff.diffrax_kvaerno(job, kind), members(128)),
            ]
        )
